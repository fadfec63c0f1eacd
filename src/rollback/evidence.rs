//! What Redis knows that Postgres has had, and whether Postgres lacks any of it.

use chrono::TimeDelta;
use futures_util::future::try_join_all;

use super::shift::Shift;
use super::{headway, orders, vouchers};
use crate::domain::{OrderId, Shard, Tick, VoucherId};
use crate::gate::{GateEvidence, Gates, Stores, StreamId, Witness};
use crate::infra::{Fault, sql};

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
    pub stored_through: Vec<Tick>,
    pub gates: Vec<GateEvidence>,
}

impl Evidence {
    pub async fn gather(Stores { db, gates }: &Stores, life: &str) -> Result<Self, Fault> {
        let mut ids = gates.all().await?;
        // A gate outlives its voucher until the update that drops it.
        let deleted = sqlx::query_scalar(sql!(
            "SELECT voucher_id FROM voucher_history WHERE voucher_id = ANY($1) AND what = 'deleted'"
        ));
        let known = Vec::from_iter(ids.iter().filter_map(|id| id.voucher()));
        let deleted: Vec<VoucherId> = deleted.bind(known).fetch_all(db).await?;
        deleted.into_iter().for_each(|id| _ = ids.remove(&id.into()));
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
    pub async fn shows_rollback(&self, shift: &Shift<'_>, gates: &Gates) -> Result<bool, Fault> {
        let mut tx = shift.begin().await?;
        let events = headway(&mut tx).await?.events;
        let query = sqlx::query_scalar(sql!(
            "SELECT was_rolled_back OR cardinality($1::bigint[]) > (SELECT count(*) FROM orders WHERE id = ANY($1))
                 OR EXISTS (SELECT FROM orders WHERE id = ANY($2) AND paid_at IS NULL)
                 OR EXISTS (SELECT FROM fences WHERE last_entry < ($3::bigint[])[shard + 1])
             FROM rollback_check"
        ));
        let is_plain = self.witness.is_some_and(|witness| witness.events > events)
            || query
                .bind(&self.stored_orders)
                .bind(&self.paid_orders)
                .bind(&self.stored_entries)
                .fetch_one(&mut tx)
                .await?
            || vouchers::is_any_ahead(&mut tx, &self.gates).await?;
        tx.commit().await?;

        // Postgres has all that the witness saw, so only what has ended since can be missing.
        let since =
            self.witness.map_or(StreamId::START, |seen| StreamId::at(seen.at - WITNESS_DELAY));
        Ok(is_plain || orders::has_forgotten_an_ending(shift, gates, since).await?)
    }
}
