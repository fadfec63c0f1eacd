//! Step 5: cancels, refunds and redeems stored orders.
//!
//! Each move is one transaction that locks the order, so a race has one outcome. Triggers write
//! its event, and the release of its unit, in that same transaction. A repeat finds the move made.

use sqlx::{PgConnection, PgPool};

use super::with_columns;
use crate::domain::{Label, Order, OrderId, OrderStatus, RedemptionCode};
use crate::infra::Fault;
use crate::infra::postgres::timely;

pub enum Move {
    /// By this request or an earlier one.
    Made(Box<Order>),
    Impossible(OrderStatus),
    NoSuchOrder,
}

pub(super) async fn lock(db: &mut PgConnection, id: OrderId) -> sqlx::Result<Option<Order>> {
    let query = with_columns!("SELECT", "FROM orders WHERE id = $1 FOR NO KEY UPDATE");
    sqlx::query_as(query).bind(id).fetch_optional(db).await
}

/// Cancels or refunds an order.
pub async fn end(db: &PgPool, id: OrderId, ending: OrderStatus) -> Result<Move, Fault> {
    timely(async {
        let mut transaction = db.begin().await?;
        let Some(order) = lock(&mut transaction, id).await? else { return Ok(Move::NoSuchOrder) };
        if order.status == ending {
            return Ok(Move::Made(order.into()));
        }
        if !order.status.may_become(ending) {
            return Ok(Move::Impossible(order.status));
        }
        let update = sqlx::query_as(with_columns!(
            "UPDATE orders SET status = $2, version = version + 1, updated_at = now() WHERE id = $1 RETURNING",
            ""
        ));
        let order: Order = update.bind(id).bind(ending).fetch_one(&mut *transaction).await?;
        transaction.commit().await.map(|()| Move::Made(order.into()))
    })
    .await
}

/// `redemption` names this visit to the till, so that a retry differs from a second use.
pub async fn redeem(db: &PgPool, code: &RedemptionCode, redemption: &Label) -> Result<Move, Fault> {
    timely(async {
        let mut transaction = db.begin().await?;
        let find =
            "SELECT id, redemption_id FROM orders WHERE redemption_code = $1 FOR NO KEY UPDATE";
        let found: Option<(OrderId, Option<Label>)> =
            sqlx::query_as(find).bind(code).fetch_optional(&mut *transaction).await?;
        let Some((id, earlier)) = found else { return Ok(Move::NoSuchOrder) };
        let Some(order) = lock(&mut transaction, id).await? else { return Ok(Move::NoSuchOrder) };
        if earlier.as_ref() == Some(redemption) {
            return Ok(Move::Made(order.into()));
        }
        if !order.status.may_become(OrderStatus::Redeemed) {
            return Ok(Move::Impossible(order.status));
        }
        let update = sqlx::query_as(with_columns!(
            "UPDATE orders SET status = 'redeemed', version = version + 1, updated_at = now(),
                 redeemed_at = now(), redemption_id = $2
             WHERE id = $1 RETURNING",
            ""
        ));
        let order: Order = update.bind(id).bind(redemption).fetch_one(&mut *transaction).await?;
        transaction.commit().await.map(|()| Move::Made(order.into()))
    })
    .await
}
