//! Step 5: applies a payment to its order, or records that it must be refunded.
//!
//! Either is one transaction. A payment's id decides its fate once, so a repeat has the same answer
//! whatever has happened to the order since.

use sqlx::{PgConnection, PgExecutor, PgPool};

use super::{lock, read_again};
use crate::domain::{
    Amount, Label, Order, OrderId, OrderStatus, Page, Paging, Payment, PaymentStatus,
};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

const PAYMENT: &str = Payment::COLUMNS;

pub enum Paying {
    Applied(Box<Order>),
    RefundDue(Payment),
    /// The payment's id belongs to another order.
    IdReused,
    Expired,
    NoSuchOrder,
}

/// What the shop says that it has taken.
pub struct Report {
    pub order: OrderId,
    pub payment_id: Label,
    pub amount: Amount,
}

/// What becomes of a new payment whose order has expired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Late {
    Refund,
    /// Nothing is recorded, and the outcome is [`Paying::Expired`].
    Ask,
    /// It pays for this order, if it can.
    PayInstead(OrderId),
}

pub async fn pay(db: &PgPool, report: &Report, late: Late) -> Result<Paying, Fault> {
    timely(async {
        let mut transaction = db.begin().await?;
        let Some(reported) = lock(&mut transaction, report.order).await? else {
            return Ok(Paying::NoSuchOrder);
        };
        let other = match late {
            Late::PayInstead(id) => lock(&mut transaction, id).await?,
            Late::Ask
                if reported.status == OrderStatus::Expired
                    && find(&mut *transaction, &report.payment_id).await?.is_none() =>
            {
                return Ok(Paying::Expired);
            }
            Late::Ask | Late::Refund => None,
        };
        let order = other.filter(|other| other.obstacle_to_payment(report.amount).is_none());
        let order = order.unwrap_or(reported);

        let obstacle = order.obstacle_to_payment(report.amount);
        let status =
            if obstacle.is_some() { PaymentStatus::RefundDue } else { PaymentStatus::Applied };
        let insert = sqlx::query(sql!(
            "INSERT INTO payments (id, order_id, amount, currency, status, reason, reported_for)
             VALUES ($1, $2, $3, $4, $5, $6, nullif($7::bigint, $2)) ON CONFLICT (id) DO NOTHING"
        ));
        let insert = insert
            .bind(&report.payment_id)
            .bind(order.id)
            .bind(report.amount)
            .bind(&order.currency)
            .bind(status)
            .bind(obstacle)
            .bind(report.order);
        let is_new = insert.execute(&mut *transaction).await?.rows_affected() == 1;
        if is_new && status == PaymentStatus::Applied {
            mark_paid(&mut transaction, order.id, &report.payment_id).await?;
        }

        let payment = sqlx::query_as(sql!(
            "SELECT {PAYMENT} FROM payments WHERE id = $1 AND $2 IN (order_id, reported_for)"
        ));
        let payment = payment.bind(&report.payment_id).bind(report.order);
        let outcome = match payment.fetch_optional(&mut *transaction).await? {
            None => Paying::IdReused,
            Some(Payment { status: PaymentStatus::Applied, order_id, .. }) => {
                Paying::Applied(read_again(&mut transaction, order_id).await?.into())
            }
            Some(payment) => Paying::RefundDue(payment),
        };
        transaction.commit().await?;
        Ok::<_, Fault>(outcome)
    })
    .await
}

pub async fn find(db: impl PgExecutor<'_>, id: &Label) -> Result<Option<Payment>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE id = $1"));
    timely(query.bind(id).fetch_optional(db)).await
}

/// An order whose payment and refund were both lost in a rollback stays refunded.
async fn mark_paid(db: &mut PgConnection, id: OrderId, payment_id: &Label) -> sqlx::Result<()> {
    let update = sqlx::query(sql!(
        "UPDATE orders SET status = CASE status WHEN 'unpaid' THEN 'paid' ELSE status END,
             version = version + 1, updated_at = now(),
             paid_at = now(), payment_id = $2, redemption_code = redemption_code((SELECT key FROM code_key), id)
         WHERE id = $1"
    ));
    update.bind(id).bind(payment_id).execute(db).await.map(drop)
}

/// Notes that a refund that was due has been made. An applied payment comes back unchanged.
pub async fn mark_refunded(db: &PgPool, id: &Label) -> Result<Option<Payment>, Fault> {
    let update = sql!(
        "UPDATE payments SET status = 'refunded', updated_at = now() WHERE id = $1 AND status = 'refund_due'"
    );
    timely(sqlx::query(update).bind(id).execute(db)).await?;
    find(db, id).await
}

pub async fn list(
    db: &PgPool,
    status: Option<PaymentStatus>,
    paging: &Paging<Label>,
) -> Result<Page<Payment>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {PAYMENT} FROM payments WHERE ($1::text IS NULL OR status = $1)
             AND ($2::text IS NULL OR serial < (SELECT serial FROM payments WHERE id = $2))
         ORDER BY serial DESC LIMIT $3"
    ));
    let query = query.bind(status).bind(&paging.starting_after).bind(paging.rows_to_fetch());
    Ok(paging.page(timely(query.fetch_all(db)).await?))
}

pub async fn by_serial(db: &PgPool, serial: i64) -> Result<Option<Payment>, Fault> {
    timely(
        sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE serial = $1"))
            .bind(serial)
            .fetch_optional(db),
    )
    .await
}
