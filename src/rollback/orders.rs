//! Puts orders right after a rollback, a chunk for each transaction.
//!
//! Postgres still has nearly all of them. Those are left out of an insert beforehand, since a row
//! goes through its triggers and checks before `ON CONFLICT` drops it.

use serde_json::json;
use sqlx::PgConnection;

use super::repairs;
use super::turn::Turn;
use crate::domain::{OrderId, OrderStatus, RepairKind, Shard, UserId, VoucherId};
use crate::gate::{EntryId, GateEvidence, Gates, Holding, OfGates, Released, ScanCursor};
use crate::infra::postgres::{column, refused_data, timely};
use crate::infra::{Fault, sql};
use crate::order::pipeline::parked::park;

const CHUNK: usize = 2000;

/// Goes through the orders that Redis remembers having released.
struct Releases<'a> {
    gates: &'a Gates,
    places: Vec<(Shard, EntryId)>,
    read: Vec<Released>,
}

impl<'a> Releases<'a> {
    fn since(gates: &'a Gates, start: EntryId) -> Self {
        Self { gates, places: Shard::all().map(|shard| (shard, start)).collect(), read: Vec::new() }
    }

    async fn next_chunk(&mut self) -> Result<Option<Vec<Released>>, Fault> {
        while self.read.len() < CHUNK
            && let Some((shard, after)) = self.places.pop()
        {
            if let Some((orders, last)) = self.gates.released_after(shard, after).await? {
                self.read.extend(orders);
                self.places.push((shard, last));
            }
        }
        let chunk = self.read.split_off(self.read.len().saturating_sub(CHUNK));
        Ok((!chunk.is_empty()).then_some(chunk))
    }
}

pub async fn has_forgotten_an_ending(
    turn: &Turn<'_>,
    gates: &Gates,
    since: EntryId,
) -> Result<bool, Fault> {
    let mut releases = Releases::since(gates, since);
    while let Some(chunk) = releases.next_chunk().await? {
        let mut transaction = turn.begin().await?;
        let query = sqlx::query_scalar(sql!(
            "SELECT EXISTS (
                 SELECT FROM unnest($1::bigint[]) AS ended
                 WHERE NOT EXISTS (SELECT FROM orders WHERE id = ended AND NOT is_live(status))
             )"
        ));
        let query = query.bind(column(&chunk, |order| order.id));
        let is_forgotten = timely(query.fetch_one(&mut *transaction)).await?;
        timely(transaction.commit()).await?;
        if is_forgotten {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Those that Postgres lacks are stored as dead, so that no copy in a queue brings them to life.
pub async fn end_released(turn: &Turn<'_>, gates: &Gates) -> Result<(), Fault> {
    let mut releases = Releases::since(gates, EntryId::START);
    while let Some(chunk) = releases.next_chunk().await? {
        let mut transaction = turn.begin().await?;
        end(&mut transaction, &column(&chunk, |order| (order.id, order.status))).await?;
        let insert = sqlx::query_as(sql!(
            "INSERT INTO orders (id, voucher_id, user_id, price, status, created_at, quantity, currency, generation, seq, updated_at)
             SELECT dead.*, currency, generation, 0, now()
             FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::bigint[], $5::text[], $6::timestamptz[], $7::bigint[])
                 AS dead (id, voucher, buyer, price, status, created_at, quantity)
             JOIN vouchers ON vouchers.id = voucher
             WHERE dead.id NOT IN (SELECT id FROM orders WHERE id = ANY($1))
             ON CONFLICT DO NOTHING RETURNING voucher_id, id"
        ));
        let insert = insert
            .bind(column(&chunk, |order| order.id))
            .bind(column(&chunk, |order| order.voucher))
            .bind(column(&chunk, |order| order.user.as_str()))
            .bind(column(&chunk, |order| order.holding.price))
            .bind(column(&chunk, |order| <&str>::from(order.status)))
            .bind(column(&chunk, |order| order.id.tick().time()))
            .bind(column(&chunk, |order| order.holding.units));
        let inserted = timely(insert.fetch_all(&mut *transaction)).await?;
        repairs::note(&mut transaction, RepairKind::EndedOrder, inserted).await?;
        timely(transaction.commit()).await?;
    }
    Ok(())
}

/// Ends those that the gate has had and no longer has, longer ago than Redis remembers releases.
pub async fn end_unheld(
    turn: &Turn<'_>,
    gates: &Gates,
    voucher: VoucherId,
    gate: &GateEvidence,
) -> Result<(), Fault> {
    let mut after = OrderId::default();
    loop {
        let mut transaction = turn.begin().await?;
        let query = sqlx::query_as(sql!(
            "SELECT id, user_id FROM orders
             WHERE voucher_id = $1 AND id > $2 AND is_live(status)::integer = 1 AND (generation, seq) <= ($3, $4)
             ORDER BY id LIMIT {CHUNK}"
        ));
        let query = query.bind(voucher).bind(after);
        let query = query.bind(gate.position.generation).bind(gate.position.seq);
        let live: Vec<(OrderId, UserId)> = timely(query.fetch_all(&mut *transaction)).await?;

        let users = column(&live, |(_, user)| user.as_str());
        let holders = gates.holders_among(OfGates::Whole, gate.id, &users).await?;
        let (Some(holders), Some((last, _))) = (holders, live.last()) else {
            return timely(transaction.commit()).await;
        };
        let is_unheld =
            |(id, user): &&(OrderId, UserId)| holders.of(user.as_str(), id.tick()).is_none();
        let unheld: Vec<_> =
            live.iter().filter(is_unheld).map(|(id, _)| (*id, OrderStatus::Cancelled)).collect();
        end(&mut transaction, &unheld).await?;
        timely(transaction.commit()).await?;
        after = *last;
    }
}

/// An order that is paid can only have been refunded. That voids its code, and makes no refund due.
async fn end(db: &mut PgConnection, endings: &[(OrderId, OrderStatus)]) -> Result<(), Fault> {
    let update = sqlx::query_as(sql!(
        "UPDATE orders SET status = CASE status WHEN 'paid' THEN 'refunded' ELSE ending END,
             version = version + 1, updated_at = now()
         FROM unnest($1::bigint[], $2::text[]) AS dead (order_id, ending)
         WHERE id = ANY($1) AND id = order_id AND status IN ('unpaid', 'paid')
         RETURNING voucher_id, id"
    ));
    let update = update
        .bind(column(endings, |(id, _)| *id))
        .bind(column(endings, |(_, status)| <&str>::from(*status)));
    let ended = timely(update.fetch_all(&mut *db)).await?;
    repairs::note(db, RepairKind::EndedOrder, ended).await
}

/// Stores the orders that the gate's buyers hold, but for those that are still in the outbox.
pub async fn restore_held(
    turn: &Turn<'_>,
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

        if let Err(refusal) = restore(turn, voucher, gate, &held).await? {
            tracing::warn!(%voucher, %refusal, "restoring orders one at a time");
            for one in held.chunks(1) {
                let Err(refusal) = restore(turn, voucher, gate, one).await? else { continue };
                let mut transaction = turn.begin().await?;
                let (line, reason) = (as_line(gate, &one[0]), refusal.to_string());
                park(&mut *transaction, voucher.shard(), line.as_bytes(), &reason).await?;
                timely(transaction.commit()).await?;
            }
        }
        cursor = holders.next();
    }
    Ok(())
}

/// The inner error is Postgres's refusal of one of the orders, which must not stop the repair.
async fn restore(
    turn: &Turn<'_>,
    voucher: VoucherId,
    gate: &GateEvidence,
    held: &[(UserId, Holding)],
) -> Result<Result<(), Fault>, Fault> {
    let insert = sqlx::query_as(sql!(
        "INSERT INTO orders (id, user_id, price, created_at, quantity, voucher_id, currency, generation, seq, updated_at,
             status, paid_at, redemption_code)
         SELECT held.*, vouchers.id, currency, $2, 0, now(),
             CASE held.price WHEN 0 THEN 'paid' ELSE 'unpaid' END, CASE held.price WHEN 0 THEN now() END,
             CASE held.price WHEN 0 THEN redemption_code((SELECT key FROM code_key), held.id) END
         FROM vouchers, unnest($3::bigint[], $4::text[], $5::bigint[], $6::timestamptz[], $7::bigint[])
             AS held (id, buyer, price, created_at, quantity)
         WHERE vouchers.id = $1 AND held.id NOT IN (SELECT id FROM orders WHERE id = ANY($3))
         ON CONFLICT (id) DO NOTHING RETURNING voucher_id, id"
    ));
    let insert = insert
        .bind(voucher)
        .bind(gate.position.generation)
        .bind(column(held, |(_, holding)| OrderId::new(holding.tick, voucher.shard())))
        .bind(column(held, |(user, _)| user.as_str()))
        .bind(column(held, |(_, holding)| holding.price))
        .bind(column(held, |(_, holding)| holding.tick.time()))
        .bind(column(held, |(_, holding)| holding.units));

    let mut transaction = turn.begin().await?;
    let restored = match timely(insert.fetch_all(&mut *transaction)).await {
        Err(fault) if refused_data(&fault) => return Ok(Err(fault)),
        restored => restored?,
    };
    repairs::note(&mut transaction, RepairKind::RestoredOrder, restored).await?;
    timely(transaction.commit()).await.map(Ok)
}

/// The order as the reserve script would have queued it, less its payment period.
fn as_line(gate: &GateEvidence, (user, holding): &(UserId, Holding)) -> String {
    let wins = json!({
        "voucher": gate.id, "generation": gate.position.generation, "last_seq": 1, "users": [user],
        "quantities": [holding.units], "price": holding.price, "currency": gate.terms().currency,
    });
    json!({"format": 2, "issued": 0, "last": holding.tick, "wins": wins}).to_string()
}

/// Any order that is unpaid now may have been paid in the history that was lost.
pub async fn lift_deadlines(turn: &Turn<'_>) -> Result<(), Fault> {
    loop {
        let mut transaction = turn.begin().await?;
        let update = sqlx::query_as(sql!(
            "UPDATE orders SET pay_by = NULL, version = version + 1, updated_at = now()
             WHERE id = ANY(ARRAY(
                 SELECT id FROM orders WHERE status = 'unpaid' AND pay_by IS NOT NULL LIMIT {CHUNK}
             ))
             RETURNING voucher_id, id"
        ));
        let lifted: Vec<(VoucherId, _)> = timely(update.fetch_all(&mut *transaction)).await?;
        let is_last = lifted.len() < CHUNK;
        repairs::note(&mut transaction, RepairKind::UnpaidOrder, lifted).await?;
        timely(transaction.commit()).await?;
        if is_last {
            return Ok(());
        }
    }
}
