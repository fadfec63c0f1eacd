//! What becomes of a stored order.
//!
//! Each move is one transaction that locks the order, so a race has one outcome. Triggers write
//! its event, and the release of its unit, in that same transaction. A repeat finds the move made.

mod end;
mod expire;
pub mod pay;
mod redeem;
mod release;

use sqlx::PgConnection;

pub(super) use self::end::end;
pub use self::expire::Expirer;
pub use self::redeem::redeem;
pub use self::release::Releaser;
pub(super) use self::release::release_now;
use super::{ORDER, ORDERS};
use crate::domain::{Order, OrderId, OrderStatus};
use crate::infra::sql;

pub enum Move {
    /// By this request or an earlier one.
    Made(Box<Order>),
    Impossible(OrderStatus),
    NoSuchOrder,
}

async fn lock(db: &mut PgConnection, id: OrderId) -> sqlx::Result<Option<Order>> {
    let query = sql!("SELECT {ORDER} FROM {ORDERS} WHERE id = $1 FOR NO KEY UPDATE OF orders");
    sqlx::query_as(query).bind(id).fetch_optional(db).await
}

/// An order that this transaction has changed.
async fn read_again(db: &mut PgConnection, id: OrderId) -> sqlx::Result<Order> {
    lock(db, id).await?.ok_or(sqlx::Error::RowNotFound)
}
