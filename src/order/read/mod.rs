//! Reading orders, and counting those who ask for them. Nothing here changes an order.

pub mod list;
pub(super) mod lookup;
pub mod traffic;
