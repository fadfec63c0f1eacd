//! The record of payments, and of refunds that are due.

use sqlx::PgPool;

use crate::domain::{Label, Page, Paging, Payment, PaymentStatus};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

const PAYMENT: &str = Payment::COLUMNS;

/// Notes that a refund that was due has been made. An applied payment comes back unchanged.
pub async fn mark_refunded(db: &PgPool, id: &Label, actor: &str) -> Result<Option<Payment>, Fault> {
    let update = sqlx::query(sql!(
        "WITH made AS (
             UPDATE payments SET status = 'refunded', updated_at = now() WHERE id = $1 AND status = 'refund_due'
             RETURNING order_id, amount, currency, shop_id
         )
         INSERT INTO order_history (order_id, amount, currency, shop_id, what, actor, reference, units, status, version, spent)
         SELECT made.*, 'refund_made', $2, $1, 0, status, version, spent FROM made JOIN orders ON id = order_id"
    ));
    timely(update.bind(id).bind(actor).execute(db)).await?;
    let query = sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE id = $1"));
    timely(query.bind(id).fetch_optional(db)).await
}

pub async fn list(
    db: &PgPool,
    status: Option<PaymentStatus>,
    shop: Option<&Label>,
    paging: &Paging<Label>,
) -> Result<Page<Payment>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {PAYMENT} FROM payments WHERE ($1::text IS NULL OR status = $1) AND ($4::text IS NULL OR shop_id = $4)
             AND ($2::text IS NULL OR serial < (SELECT serial FROM payments WHERE id = $2 AND ($4 IS NULL OR shop_id = $4)))
         ORDER BY serial DESC LIMIT $3"
    ));
    let query =
        query.bind(status).bind(&paging.starting_after).bind(paging.rows_to_fetch()).bind(shop);
    Ok(paging.page(timely(query.fetch_all(db)).await?))
}

pub async fn by_serial(db: &PgPool, serial: i64) -> Result<Option<Payment>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE serial = $1"));
    timely(query.bind(serial).fetch_optional(db)).await
}
