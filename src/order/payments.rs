//! The record of payments, and of refunds that are due.

use sqlx::PgPool;

use crate::domain::{Label, Order, OrderStatus, Page, Paging, Payment, PaymentStatus};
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

/// Brings the money of a refunded order up to what a later caller says of it. A refund that was due and is
/// now returned must leave the list, or it would be paid again. A payment that is still `applied` is one whose
/// refund a rollback has lost.
pub async fn follow_refund(
    db: &PgPool,
    order: &Order,
    is_returned: bool,
    actor: &str,
) -> Result<(), Fault> {
    let query = sqlx::query_scalar(sql!(
        "WITH lost AS (
             UPDATE payments SET status = CASE WHEN $2 THEN 'refunded' ELSE 'refund_due' END,
                 reason = 'refund', was_applied = true, updated_at = now()
             WHERE order_id = $1 AND status = 'applied' AND $3
         )
         SELECT id FROM payments WHERE order_id = $1 AND status = 'refund_due' AND (was_applied OR refund_of IS NOT NULL) AND $2"
    ));
    let query = query.bind(order.id).bind(is_returned).bind(order.status == OrderStatus::Refunded);
    match timely(query.fetch_optional(db)).await? {
        Some(due) => mark_refunded(db, &due, actor).await.map(drop),
        None => Ok(()),
    }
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
