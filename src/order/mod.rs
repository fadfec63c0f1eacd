//! An order's life. Steps hand over through stored data, and never call an earlier step.

mod buy;
pub mod pipeline;
pub mod read;
mod rebuy;
pub mod settle;

pub use self::buy::{Checkout, Purchase, Search};

const ORDER: &str = crate::domain::Order::COLUMNS;
/// Where those columns are.
const ORDERS: &str = "orders JOIN editions USING (voucher_id, edition), LATERAL (SELECT price * quantity AS total) AS sums";
