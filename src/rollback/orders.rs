//! Puts orders right after a rollback, a chunk for each transaction.

use std::collections::BTreeMap;

use serde_json::json;

use super::repairs;
use super::shift::Shift;
use crate::domain::step::{Outcome, Request};
use crate::domain::{Currency, OrderId, OrderStatus, RepairKind, Shard, UserId, VoucherId};
use crate::gate::{
    EndedOrder, GateEvidence, Gates, Holding, OfGates, Position, ScanCursor, StreamId,
};
use crate::infra::postgres::schema::FORMAT;
use crate::infra::postgres::{column, refused_data};
use crate::infra::{Fault, rows, sql};
use crate::order::pipeline::parked::park;
use crate::order::store::{self, Command, IfLocked, NewOrder};

const CHUNK: usize = 2000;

/// Goes through the orders that Redis remembers to have ended.
struct EndedOrders<'a> {
    gates: &'a Gates,
    places: Vec<(Shard, StreamId)>,
    read: Vec<EndedOrder>,
}

impl<'a> EndedOrders<'a> {
    fn since(gates: &'a Gates, start: StreamId) -> Self {
        Self { gates, places: Shard::all().map(|shard| (shard, start)).collect(), read: Vec::new() }
    }

    async fn next_chunk(&mut self) -> Result<Option<Vec<EndedOrder>>, Fault> {
        while self.read.len() < CHUNK
            && let Some((shard, after)) = self.places.pop()
        {
            if let Some((orders, last)) = self.gates.ended_after(shard, after).await? {
                self.read.extend(orders);
                self.places.push((shard, last));
            }
        }
        let chunk = self.read.split_off(self.read.len().saturating_sub(CHUNK));
        Ok((!chunk.is_empty()).then_some(chunk))
    }
}

pub async fn has_forgotten_an_ending(
    shift: &Shift<'_>,
    gates: &Gates,
    since: StreamId,
) -> Result<bool, Fault> {
    let mut ended = EndedOrders::since(gates, since);
    while let Some(chunk) = ended.next_chunk().await? {
        let mut tx = shift.begin().await?;
        let query = sqlx::query_scalar(sql!(
            "SELECT EXISTS (
                 SELECT FROM unnest($1::bigint[]) AS ended
                 WHERE NOT EXISTS (SELECT FROM orders WHERE id = ended AND NOT is_live(status))
             )"
        ));
        let query = query.bind(column(&chunk, |order| order.id));
        let is_forgotten = query.fetch_one(&mut tx).await?;
        tx.commit().await?;
        if is_forgotten {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Those that Postgres lacks are stored as dead, so that no copy in a queue brings them to life.
pub async fn end_those_that_came_back(shift: &Shift<'_>, gates: &Gates) -> Result<(), Fault> {
    let mut ended = EndedOrders::since(gates, StreamId::START);
    while let Some(chunk) = ended.next_chunk().await? {
        let endings = column(&chunk, |order| Command::new(order.id, Request::EndAs(order.status)));
        repair(shift, RepairKind::EndedOrder, &endings).await?;
        let found =
            column(&chunk, |order| (order.voucher, &order.user, order.holding, order.status));
        restore(shift, RepairKind::EndedOrder, &found).await?;
    }
    Ok(())
}

/// Ends those that the gate has had and no longer has, longer ago than Redis remembers endings.
pub async fn end_unheld(
    shift: &Shift<'_>,
    gates: &Gates,
    voucher: VoucherId,
    gate: &GateEvidence,
) -> Result<(), Fault> {
    let mut after = OrderId::default();
    loop {
        let mut tx = shift.begin().await?;
        let query = sqlx::query_as(sql!(
            "SELECT id, user_id FROM orders
             WHERE voucher_id = $1 AND id > $2 AND is_live(status)::integer = 1 AND (generation, seq) <= ($3, $4)
             ORDER BY id LIMIT {CHUNK}"
        ));
        let query = query.bind(voucher).bind(after);
        let query = query.bind(gate.position.generation).bind(gate.position.seq);
        let live: Vec<(OrderId, UserId)> = query.fetch_all(&mut tx).await?;
        tx.commit().await?;

        let users = column(&live, |(_, user)| user.as_str());
        let holders = gates.holders_among(OfGates::Whole, gate.id, &users).await?;
        let (Some(holders), Some((last, _))) = (holders, live.last()) else { return Ok(()) };
        let unheld =
            live.iter().filter(|(id, user)| holders.of(user.as_str(), id.tick()).is_none());
        let endings =
            unheld.map(|(id, _)| Command::new(*id, Request::EndAs(OrderStatus::Cancelled)));
        repair(shift, RepairKind::EndedOrder, &Vec::from_iter(endings)).await?;
        after = *last;
    }
}

/// Takes these steps, and lists the orders that they change.
async fn repair(shift: &Shift<'_>, kind: RepairKind, commands: &[Command]) -> Result<(), Fault> {
    let mut tx = shift.begin().await?;
    let outcomes = store::take_steps(&mut tx, commands, IfLocked::Wait).await?.outcomes;
    let changed = outcomes.into_iter().filter_map(|outcome| match outcome? {
        Outcome::Made(order) => Some((order.voucher_id, Some(order.id))),
        _ => None,
    });
    repairs::note(&mut tx, kind, changed.collect()).await?;
    tx.commit().await
}

/// Stores the orders that the gate's buyers hold, but for those that are still in the outbox.
pub async fn restore_held(
    shift: &Shift<'_>,
    gates: &Gates,
    voucher: VoucherId,
    gate: &GateEvidence,
) -> Result<(), Fault> {
    let mut cursor = Some(ScanCursor::default());
    while let Some(from) = cursor {
        let holders = gates.scan_holders(OfGates::Whole, gate.id, &from, CHUNK).await?;
        let Some(holders) = holders else { break };
        let held: Vec<(UserId, Holding)> = (holders.iter())
            .filter_map(|(user, holding)| {
                Some((user.to_owned().try_into().ok().map(UserId)?, holding?))
            })
            .filter(|(_, holding)| holders.has_left_queue(holding.tick))
            .collect();

        let held = column(&held, |(user, holding)| {
            (voucher, user, *holding, OrderStatus::once_stored(holding.price))
        });
        // Postgres's refusal of one of the orders must not stop the repair.
        let refusal_of =
            async |orders| match restore(shift, RepairKind::RestoredOrder, orders).await {
                Err(fault) if refused_data(&fault) => Ok(Some(fault.to_string())),
                all => all.map(|all| (!all).then(|| "its buyer has another live order".to_owned())),
            };
        if let Some(refusal) = refusal_of(&held).await? {
            tracing::warn!(%voucher, refusal, "restoring orders one at a time");
            for one @ &(_, user, holding, _) in &held {
                let Some(reason) = refusal_of(std::slice::from_ref(one)).await? else { continue };
                let mut tx = shift.begin().await?;
                park(&mut tx, voucher.shard(), as_record(gate, user, holding).as_bytes(), &reason)
                    .await?;
                tx.commit().await?;
            }
        }
        cursor = holders.next();
    }
    Ok(())
}

/// Stores those that Postgres lacks, of vouchers that it has, and tells whether it took them all. It has
/// nearly all of them, and each that is offered goes through its triggers and checks.
async fn restore(
    shift: &Shift<'_>,
    kind: RepairKind,
    found: &[(VoucherId, &UserId, Holding, OrderStatus)],
) -> Result<bool, Fault> {
    let found: BTreeMap<_, _> = found
        .iter()
        .map(|order @ (voucher, _, holding, _)| {
            (OrderId::new(holding.tick, voucher.shard()), order)
        })
        .collect();
    let found_in = Vec::from_iter(found.iter().map(|(id, (voucher, ..))| (*id, *voucher)));
    let query = rows!(
        sqlx::query_as,
        "SELECT wanted, generation, currency FROM {ROWS} JOIN vouchers ON id = voucher
         WHERE wanted NOT IN (SELECT id FROM orders WHERE id = ANY($1))",
        (id, voucher) in found_in => { wanted: bigint = *id, voucher: bigint = *voucher, }
    );
    let mut tx = shift.begin().await?;
    let lacking: Vec<(OrderId, i64, Option<Currency>)> = query.fetch_all(&mut tx).await?;
    let orders = Vec::from_iter(lacking.iter().filter_map(|(id, generation, currency)| {
        let &&(voucher, user, holding, status) = found.get(id)?;
        let (currency, position) =
            (currency.as_ref(), Position { generation: *generation, seq: 0 });
        let (pay_within, edition, campaign_version) = (None, None, None);
        Some(NewOrder {
            voucher,
            user,
            holding,
            currency,
            status,
            position,
            pay_within,
            edition,
            campaign_version,
        })
    }));
    let inserted = store::insert(&mut tx, &orders).await?;
    let restored = orders.iter().filter(|order| inserted.contains(&order.id()));
    repairs::note(&mut tx, kind, restored.map(|order| (order.voucher, Some(order.id()))).collect())
        .await?;
    tx.commit().await.map(|()| inserted.len() == orders.len())
}

/// The order as the reserve script would have queued it, less its payment period.
fn as_record(gate: &GateEvidence, user: &UserId, holding: Holding) -> String {
    let wins = json!({
        "voucher": gate.id, "generation": gate.position.generation, "last_seq": 1, "users": [user],
        "quantities": [holding.units], "price": holding.price, "currency": gate.terms().currency,
    });
    json!({"format": FORMAT, "issued": 0, "last": holding.tick, "wins": wins}).to_string()
}

/// Any order that is unpaid now may have been paid in the history that was lost.
pub async fn lift_deadlines(shift: &Shift<'_>) -> Result<(), Fault> {
    loop {
        let mut tx = shift.begin().await?;
        let query = sqlx::query_scalar(sql!(
            "SELECT id FROM orders WHERE status = 'unpaid' AND pay_by IS NOT NULL LIMIT {CHUNK}"
        ));
        let unpaid = query.fetch_all(&mut tx).await?;
        tx.commit().await?;
        if unpaid.is_empty() {
            return Ok(());
        }
        repair(
            shift,
            RepairKind::UnpaidOrder,
            &column(&unpaid, |id| Command::new(*id, Request::PayWithin(None))),
        )
        .await?;
    }
}
