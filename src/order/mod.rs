//! An order's path, a file for each step. Steps hand over through stored data.

mod buy;
mod consume;
mod expire;
pub mod list;
mod lookup;
mod message;
pub mod parked;
pub mod pay;
mod record;
mod relay;
mod release;
mod reserve;
pub mod settle;
pub mod traffic;

pub use self::buy::{Desk, Purchase, Search};
pub use self::consume::Consumer;
pub use self::expire::Expirer;
pub use self::relay::{Doorbells, Relay};
pub use self::release::Releaser;

/// Puts an [`Order`](crate::domain::Order)'s columns into a query.
macro_rules! with_columns {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " id, voucher_id, user_id, status, version, price, currency, created_at, updated_at,
              pay_by, payment_id, paid_at, redemption_code, redeemed_at ",
            $after
        )
    };
}
use with_columns;
