//! An order's life. Steps hand over through stored data, and never call an earlier step.

mod buy;
pub mod pipeline;
pub mod read;
pub mod settle;

pub use self::buy::{Checkout, Purchase, Search};

const ORDER: &str = crate::domain::Order::COLUMNS;
