//! The list of what was put right, which waits for an operator.

use sqlx::{PgConnection, PgPool};

use crate::domain::{OrderId, Page, Paging, Repair, RepairId, RepairKind, VoucherId};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

const REPAIR: &str = "id, kind, voucher_id, order_id, (SELECT status FROM orders WHERE id = order_id) AS order_status, made_at";
const BATCH: u64 = 2000;

pub(super) async fn note(
    db: &mut PgConnection,
    kind: RepairKind,
    made: impl IntoIterator<Item = (VoucherId, Option<OrderId>)>,
) -> Result<(), Fault> {
    let (vouchers, orders): (Vec<_>, Vec<_>) = made.into_iter().unzip();
    if vouchers.is_empty() {
        return Ok(());
    }
    tracing::warn!(%kind, count = vouchers.len(), "repairing after a rollback");
    let insert = sqlx::query(sql!(
        "INSERT INTO repairs (kind, voucher_id, order_id) SELECT $1, * FROM unnest($2::bigint[], $3::bigint[])"
    ));
    timely(insert.bind(kind).bind(vouchers).bind(orders).execute(db)).await.map(drop)
}

pub async fn count(db: &PgPool) -> Result<i64, Fault> {
    let query = sqlx::query_scalar(sql!("SELECT count(*) FROM repairs WHERE resolved_at IS NULL"));
    timely(query.fetch_one(db)).await
}

pub async fn list(db: &PgPool, paging: &Paging<RepairId>) -> Result<Page<Repair>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {REPAIR} FROM repairs WHERE resolved_at IS NULL AND ($1::bigint IS NULL OR id < $1)
         ORDER BY id DESC LIMIT $2"
    ));
    let query = query.bind(paging.starting_after).bind(paging.rows_to_fetch());
    Ok(paging.page(timely(query.fetch_all(db)).await?))
}

/// Takes it off the list. An unpaid order gets a payment period from now: this one, or its voucher's.
pub async fn resolve(
    db: &PgPool,
    id: RepairId,
    pay_within: Option<i64>,
) -> Result<Option<Repair>, Fault> {
    resolve_batch(db, Some(id), pay_within).await?;
    let query = sqlx::query_as(sql!("SELECT {REPAIR} FROM repairs WHERE id = $1"));
    timely(query.bind(id).fetch_optional(db)).await
}

/// Returns how many there were.
pub async fn resolve_all(db: &PgPool, pay_within: Option<i64>) -> Result<u64, Fault> {
    let mut total = 0;
    loop {
        match resolve_batch(db, None, pay_within).await? {
            0 => return Ok(total),
            more => total += more,
        }
    }
}

async fn resolve_batch(
    db: &PgPool,
    only: Option<RepairId>,
    pay_within: Option<i64>,
) -> Result<u64, Fault> {
    let update = sqlx::query_scalar(sql!(
        "WITH resolved AS (
             UPDATE repairs SET resolved_at = now() WHERE id = ANY(ARRAY(
                 SELECT id FROM repairs WHERE resolved_at IS NULL AND ($1::bigint IS NULL OR id = $1)
                 ORDER BY id LIMIT {BATCH} FOR UPDATE
             ))
             RETURNING order_id
         ), given_deadlines AS (
             UPDATE orders SET version = orders.version + 1, updated_at = now(),
                 pay_by = now() + coalesce($2::bigint, pay_within_seconds) * interval '1 second'
             FROM vouchers
             WHERE orders.id = ANY(ARRAY(SELECT order_id FROM resolved)) AND vouchers.id = voucher_id
                 AND status = 'unpaid' AND pay_by IS NULL AND coalesce($2, pay_within_seconds) IS NOT NULL
         )
         SELECT count(*) FROM resolved"
    ));
    timely(update.bind(only).bind(pay_within).fetch_one(db)).await.map(i64::unsigned_abs)
}
