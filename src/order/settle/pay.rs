//! Step 5: applies a payment to its order, or records that it must be refunded.
//!
//! Either is one transaction. A payment's id decides its fate once, so a repeat has the same answer
//! whatever has happened to the order since.

use sqlx::{PgConnection, PgPool};

use super::{ORDER, lock};
use crate::domain::{Amount, Label, Order, OrderId, Page, Paging, Payment, PaymentStatus};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

const PAYMENT: &str = Payment::COLUMNS;

pub enum Paying {
    Applied(Box<Order>),
    RefundDue(Payment),
    /// The payment's id belongs to another order.
    IdReused,
    NoSuchOrder,
}

pub async fn pay(
    db: &PgPool,
    id: OrderId,
    payment_id: &Label,
    amount: Amount,
) -> Result<Paying, Fault> {
    timely(async {
        let mut transaction = db.begin().await?;
        let Some(mut order) = lock(&mut transaction, id).await? else {
            return Ok(Paying::NoSuchOrder);
        };

        let obstacle = order.obstacle_to_payment(amount);
        let status =
            if obstacle.is_some() { PaymentStatus::RefundDue } else { PaymentStatus::Applied };
        let insert = sqlx::query(sql!(
            "INSERT INTO payments (id, order_id, amount, currency, status, reason)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO NOTHING"
        ));
        let insert = insert
            .bind(payment_id)
            .bind(id)
            .bind(amount)
            .bind(&order.currency)
            .bind(status)
            .bind(obstacle);
        let is_new = insert.execute(&mut *transaction).await?.rows_affected() == 1;
        if is_new && status == PaymentStatus::Applied {
            order = mark_paid(&mut transaction, id, payment_id).await?;
        }

        let payment: Payment = sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE id = $1"))
            .bind(payment_id)
            .fetch_one(&mut *transaction)
            .await?;
        transaction.commit().await.map(|()| match payment.status {
            _ if payment.order_id != id => Paying::IdReused,
            PaymentStatus::Applied => Paying::Applied(order.into()),
            PaymentStatus::RefundDue | PaymentStatus::Refunded => Paying::RefundDue(payment),
        })
    })
    .await
}

/// An order whose payment and refund were both lost in a rollback stays refunded.
async fn mark_paid(db: &mut PgConnection, id: OrderId, payment_id: &Label) -> sqlx::Result<Order> {
    let update = sqlx::query_as(sql!(
        "UPDATE orders SET status = CASE status WHEN 'unpaid' THEN 'paid' ELSE status END,
             version = version + 1, updated_at = now(),
             paid_at = now(), payment_id = $2, redemption_code = redemption_code((SELECT key FROM code_key), id)
         WHERE id = $1 RETURNING {ORDER}"
    ));
    update.bind(id).bind(payment_id).fetch_one(db).await
}

/// Notes that a refund that was due has been made. An applied payment comes back unchanged.
pub async fn mark_refunded(db: &PgPool, id: &Label) -> Result<Option<Payment>, Fault> {
    let update = sql!(
        "UPDATE payments SET status = 'refunded', updated_at = now() WHERE id = $1 AND status = 'refund_due'"
    );
    timely(sqlx::query(update).bind(id).execute(db)).await?;
    timely(
        sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE id = $1"))
            .bind(id)
            .fetch_optional(db),
    )
    .await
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
