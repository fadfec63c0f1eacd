//! The list of what was salvaged after a gap, which waits for an operator.

use crate::domain::step::Request;
use crate::domain::{OrderId, Page, Paging, Repair, RepairId, RepairKind, VoucherId};
use crate::gate::Stores;
use crate::infra::postgres::{Db, Tx};
use crate::infra::{Fault, sql};
use crate::order::store::{self, Command, IfLocked};

const REPAIR: &str = "id, kind, voucher_id, order_id, (SELECT status FROM orders WHERE id = order_id) AS order_status, made_at";
const BATCH: u64 = 2000;

pub(super) async fn note(
    db: &mut Tx,
    kind: RepairKind,
    made: Vec<(VoucherId, Option<OrderId>)>,
) -> Result<(), Fault> {
    let (vouchers, orders): (Vec<_>, Vec<_>) = made.into_iter().unzip();
    if vouchers.is_empty() {
        return Ok(());
    }
    tracing::warn!(%kind, count = vouchers.len(), "repairing after a rollback");
    let insert = sqlx::query(sql!(
        "INSERT INTO repairs (kind, voucher_id, order_id) SELECT $1, * FROM unnest($2::bigint[], $3::bigint[])"
    ));
    Ok(insert.bind(kind).bind(vouchers).bind(orders).execute(db).await.map(drop)?)
}

pub async fn count(db: &Db) -> Result<i64, Fault> {
    let query = sqlx::query_scalar(sql!("SELECT count(*) FROM repairs WHERE resolved_at IS NULL"));
    Ok(query.fetch_one(db).await?)
}

pub async fn list(db: &Db, paging: &Paging<RepairId>) -> Result<Page<Repair>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {REPAIR} FROM repairs WHERE resolved_at IS NULL AND ($1::bigint IS NULL OR id < $1)
         ORDER BY id DESC LIMIT $2"
    ));
    let query = query.bind(paging.starting_after).bind(paging.rows_to_fetch());
    Ok(paging.page(query.fetch_all(db).await?))
}

/// Takes it off the list. An unpaid order gets a payment period from now: this one, or its voucher's.
pub async fn resolve(
    stores: &Stores,
    id: RepairId,
    pay_within: Option<i64>,
) -> Result<Option<Repair>, Fault> {
    resolve_batch(stores, Some(id), pay_within).await?;
    let query = sqlx::query_as(sql!("SELECT {REPAIR} FROM repairs WHERE id = $1"));
    Ok(query.bind(id).fetch_optional(&stores.db).await?)
}

/// Returns how many there were.
pub async fn resolve_all(stores: &Stores, pay_within: Option<i64>) -> Result<u64, Fault> {
    let mut total = 0;
    loop {
        match resolve_batch(stores, None, pay_within).await? {
            0 => return Ok(total),
            more => total += more,
        }
    }
}

async fn resolve_batch(
    Stores { db, gates }: &Stores,
    only: Option<RepairId>,
    pay_within: Option<i64>,
) -> Result<u64, Fault> {
    let mut tx = db.begin().await?;
    let update = sqlx::query_as(sql!(
        "UPDATE repairs SET resolved_at = now() WHERE id = ANY(ARRAY(
             SELECT id FROM repairs WHERE resolved_at IS NULL AND ($1::bigint IS NULL OR id = $1)
             ORDER BY id LIMIT {BATCH} FOR UPDATE
         ))
         RETURNING order_id, coalesce($2::bigint, (SELECT pay_within_seconds FROM vouchers WHERE id = voucher_id))"
    ));
    let resolved: Vec<(Option<OrderId>, Option<i64>)> =
        update.bind(only).bind(pay_within).fetch_all(&mut tx).await?;
    let give_deadline = |&(order, seconds): &(Option<_>, Option<_>)| {
        Some(Command::new(order?, Request::PayWithin(Some(seconds?))))
    };
    let commands: Vec<_> = resolved.iter().filter_map(give_deadline).collect();
    let taken = store::take_steps(&mut tx, &commands, IfLocked::Wait).await?;
    tx.commit().await?;
    taken.updates.hurry(gates).await.map(|_| resolved.len() as u64)
}
