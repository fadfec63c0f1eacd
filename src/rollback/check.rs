//! The comparison of a new life of Postgres with Redis. If nothing was lost, it reads no buyer and
//! changes no order.

use chrono::TimeDelta;
use futures_util::future::try_join_all;

use super::turn::Turn;
use super::{ids, lines, orders, repairs, standing};
use crate::domain::{OrderId, RepairKind, Shard, Tick};
use crate::gate::{EntryId, GateEvidence, GateId, Gates, Stores, Witness};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};
use crate::voucher::heal::restore;

/// Longer than it can take from counting Postgres's events to noting that in Redis.
const WITNESS_DELAY: TimeDelta = TimeDelta::seconds(10);

#[derive(Default)]
pub struct Evidence {
    pub witness: Option<Witness>,
    /// The latest of each shard.
    stored_orders: Vec<OrderId>,
    paid_orders: Vec<OrderId>,
    /// By shard: the latest change of a line that Postgres has had, and how far the outbox is stored.
    stored_entries: Vec<Tick>,
    stored_through: Vec<Tick>,
    pub gates: Vec<GateEvidence>,
}

impl Evidence {
    async fn gather(gates: &Gates, life: &str) -> Result<Self, Fault> {
        let ids = gates.all().await?;
        let shards =
            try_join_all(Shard::all().map(|shard| gates.evidence(shard, life, &ids))).await?;
        let witness = gates.witness(None).await?;
        let mut all = Self { witness, ..Self::default() };
        for (shard, found) in Shard::all().zip(shards) {
            if found.stored_order != Tick::default() {
                all.stored_orders.push(OrderId::new(found.stored_order, shard));
            }
            all.stored_entries.push(found.stored_entry);
            all.stored_through.push(found.stored_through);
            all.paid_orders.extend(found.paid_order);
            all.gates.extend(found.gates);
        }
        Ok(all)
    }

    /// Goes only by what Redis has and Postgres lacks. What Redis lacks may be its own loss.
    async fn shows_rollback(&self, turn: &Turn<'_>, gates: &Gates) -> Result<bool, Fault> {
        let mut transaction = turn.begin().await?;
        let events = standing(&mut *transaction).await?.events;
        let query = sqlx::query_scalar(sql!(
            "SELECT was_rolled_back OR cardinality($1::bigint[]) > (SELECT count(*) FROM orders WHERE id = ANY($1))
                 OR EXISTS (SELECT FROM orders WHERE id = ANY($2) AND paid_at IS NULL)
                 OR EXISTS (SELECT FROM fences WHERE last_entry < ($3::bigint[])[shard + 1])
             FROM rollback_check"
        ));
        let is_plain = self.witness.is_some_and(|witness| witness.events > events)
            || timely(
                query
                    .bind(&self.stored_orders)
                    .bind(&self.paid_orders)
                    .bind(&self.stored_entries)
                    .fetch_one(&mut *transaction),
            )
            .await?
            || timely(restore::is_any_ahead(&mut transaction, &self.gates)).await?;
        timely(transaction.commit()).await?;

        // Postgres has all that the witness saw, so only what has ended since can be missing.
        let since =
            self.witness.map_or(EntryId::START, |seen| EntryId::at(seen.at - WITNESS_DELAY));
        Ok(is_plain || orders::has_forgotten_an_ending(turn, gates, since).await?)
    }
}

pub async fn run(stores: &Stores) -> Result<(), Fault> {
    let turn = Turn::take(&stores.db).await?;
    let outcome = compare(&turn, &stores.gates).await;
    turn.give_up().await;
    outcome
}

async fn compare(turn: &Turn<'_>, gates: &Gates) -> Result<(), Fault> {
    let evidence = turn.kept_during(Evidence::gather(gates, &turn.life)).await?;
    if evidence.shows_rollback(turn, gates).await? {
        tracing::error!("Postgres has gone back in time; restoring what Redis knows");
        repair(turn, gates, &evidence).await?;
        try_join_all(Shard::all().map(|shard| gates.forget_latest_orders(shard))).await?;
    }

    let mut transaction = turn.begin().await?;
    timely(ids::skip_those_that_may_be_used(&mut transaction, &evidence)).await?;
    let finish =
        sql!("UPDATE rollback_check SET checked_life = postgres_life(), was_rolled_back = false");
    timely(sqlx::query(finish).execute(&mut *transaction)).await?;
    timely(transaction.commit()).await?;
    tracing::info!("Postgres has been compared with Redis, and is in use");
    Ok(())
}

/// Ending comes before restoring, since the restored orders may hold the same units.
async fn repair(turn: &Turn<'_>, gates: &Gates, evidence: &Evidence) -> Result<(), Fault> {
    let found = &evidence.gates;
    let mut transaction = turn.begin().await?;
    let remember = sqlx::query(sql!("UPDATE rollback_check SET was_rolled_back = true"));
    timely(remember.execute(&mut *transaction)).await?;
    timely(transaction.commit()).await?;

    // A campaign comes before its vouchers, which are in the same shard.
    for gate in found {
        let mut transaction = turn.begin().await?;
        match gate.id {
            GateId::Campaign(id) => timely(restore::campaign(&mut transaction, id, gate)).await?,
            GateId::Voucher(id) => {
                if timely(restore::voucher(&mut transaction, gates, id, gate)).await? {
                    repairs::note(&mut transaction, RepairKind::RestoredVoucher, [(id, None)])
                        .await?;
                }
            }
        }
        timely(transaction.commit()).await?;
    }
    let vouchers: Vec<_> =
        found.iter().filter_map(|gate| Some((gate.id.voucher()?, gate))).collect();
    orders::end_released(turn, gates).await?;
    for &(id, gate) in &vouchers {
        orders::end_unheld(turn, gates, id, gate).await?;
    }
    for &(id, gate) in &vouchers {
        let mut transaction = turn.begin().await?;
        timely(restore::terms(&mut transaction, id, gate)).await?;
        timely(transaction.commit()).await?;
        orders::restore_held(turn, gates, id, gate).await?;
        lines::restore(turn, gates, id, gate, evidence.stored_through[id.shard().index()]).await?;
    }
    orders::lift_deadlines(turn).await
}
