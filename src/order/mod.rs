//! An order's life. Steps hand over through stored data, and never call an earlier step.

mod buy;
pub mod history;
pub mod payments;
pub mod pipeline;
pub mod read;
mod rebuy;
pub mod settle;

pub use self::buy::{Checkout, Purchase, Search};

const ORDER: &str = crate::domain::Order::COLUMNS;
/// Where those columns are.
const ORDERS: &str = "orders JOIN editions USING (voucher_id, edition), LATERAL (
         SELECT price * quantity AS total,
             CASE status WHEN 'redeemed' THEN quantity - returned WHEN 'refunded' THEN 0 ELSE spent END AS redeemed_quantity,
             CASE status WHEN 'refunded' THEN quantity ELSE returned END AS refunded_quantity,
             CASE WHEN paid_at IS NOT NULL THEN expiry(valid_from, valid_until, valid_for_days, paid_at) END AS expires_at
     ) AS derived";
