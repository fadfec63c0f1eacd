//! Writes the moves of a batch, with a statement for each table.

use sqlx::PgConnection;

use super::{NewPayment, Writes};
use crate::domain::{Order, OrderId, OrderStep, PaymentStatus, What};
use crate::infra::postgres::column;
use crate::infra::{Fault, sql};
use crate::order::{ORDER, ORDERS, history};

/// Returns the orders that have changed. The history comes first, or a trigger would write it.
pub(super) async fn write(db: &mut PgConnection, writes: &[Writes]) -> Result<Vec<Order>, Fault> {
    history::add(db, &Vec::from_iter(writes.iter().flat_map(|write| &write.steps))).await?;

    let new: Vec<(&NewPayment, &OrderStep)> = writes
        .iter()
        .filter_map(|write| write.new_payment.as_ref().zip(write.steps.first()))
        .collect();
    if !new.is_empty() {
        let insert = sqlx::query(sql!(
            "INSERT INTO payments (id, order_id, amount, currency, status, reason, refund_of, was_applied, reported_for, shop_id)
             SELECT * FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::text[], $5::text[], $6::text[], $7::text[],
                 $8::boolean[], $9::bigint[], $10::text[])"
        ));
        insert
            .bind(column(&new, |(new, _)| new.payment.id.as_str()))
            .bind(column(&new, |(new, _)| new.payment.order_id))
            .bind(column(&new, |(new, _)| new.payment.amount))
            .bind(column(&new, |(new, _)| new.payment.currency.as_ref()))
            .bind(column(&new, |(new, _)| <&str>::from(new.payment.status)))
            .bind(column(&new, |(new, _)| new.payment.reason.as_deref()))
            .bind(column(&new, |(new, _)| new.payment.refund_of.as_deref()))
            .bind(column(&new, |(new, _)| new.was_applied))
            .bind(column(&new, |(new, _)| new.reported_for))
            .bind(column(&new, |(_, step)| step.shop_id.as_ref().map(|shop| shop.as_str())))
            .execute(&mut *db)
            .await?;
    }

    let given_back: Vec<(OrderId, (PaymentStatus, &str))> = writes
        .iter()
        .filter_map(|write| Some((write.order.as_ref()?.id, write.given_back?)))
        .collect();
    if !given_back.is_empty() {
        let update = sqlx::query(sql!(
            "UPDATE payments SET status = fate, reason = why, was_applied = true, updated_at = now()
             FROM unnest($1::bigint[], $2::text[], $3::text[]) AS back (refunded, fate, why)
             WHERE order_id = ANY($1) AND order_id = refunded AND status = 'applied'"
        ));
        update
            .bind(column(&given_back, |(order, _)| *order))
            .bind(column(&given_back, |(_, (status, _))| <&str>::from(status)))
            .bind(column(&given_back, |(_, (_, reason))| *reason))
            .execute(&mut *db)
            .await?;
    }

    let changed: Vec<(&Order, &OrderStep)> =
        writes.iter().filter_map(|write| write.order.as_ref().zip(write.steps.first())).collect();
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let update = sqlx::query_as(sql!(
        "WITH orders AS (
             UPDATE orders SET status = moved.status, version = version + 1, updated_at = now(),
                 payment_id = moved.payment_id, paid_at = moved.paid_at, spent = moved.spent, returned = moved.returned,
                 redeemed_at = moved.redeemed_at, redeemed_by = moved.redeemed_by,
                 redemption_id = coalesce(moved.redemption_id, orders.redemption_id),
                 redemption_code = coalesce(
                     redemption_code, CASE WHEN moved.paid_at IS NOT NULL THEN redemption_code((SELECT key FROM code_key), orders.id) END
                 ),
                 refund_at = CASE WHEN moved.refunds_unused THEN (
                     SELECT expiry(valid_from, valid_until, valid_for_days, moved.paid_at)
                     FROM editions WHERE (voucher_id, edition) = (orders.voucher_id, orders.edition)
                 ) END
             FROM unnest($1::bigint[], $2::text[], $3::text[], $4::timestamptz[], $5::bigint[], $6::bigint[],
                 $7::timestamptz[], $8::text[], $9::text[], $10::boolean[])
                 AS moved (id, status, payment_id, paid_at, spent, returned, redeemed_at, redeemed_by, redemption_id, refunds_unused)
             WHERE orders.id = ANY($1) AND orders.id = moved.id
             RETURNING orders.*
         )
         SELECT {ORDER} FROM {ORDERS}"
    ));
    let update = update
        .bind(column(&changed, |(order, _)| order.id))
        .bind(column(&changed, |(order, _)| <&str>::from(order.status)))
        .bind(column(&changed, |(order, _)| order.payment_id.as_deref()))
        .bind(column(&changed, |(order, _)| order.paid_at))
        .bind(column(&changed, |(order, _)| order.redeemed_quantity))
        .bind(column(&changed, |(order, _)| order.refunded_quantity))
        .bind(column(&changed, |(order, _)| order.redeemed_at))
        .bind(column(&changed, |(order, _)| order.redeemed_by.as_deref()))
        .bind(column(&changed, |(_, step)| {
            step.reference.as_deref().filter(|_| step.what == What::Redeemed)
        }))
        .bind(column(&changed, |(order, _)| order.refund_unused && order.payment_id.is_some()));
    Ok(update.fetch_all(db).await?)
}
