//! Selling through a line, in which nobody is overtaken.
//!
//! Entries take an order's path: the reserve script, the outbox, the queue, Postgres. So does the seal,
//! behind them. Then `draw` ranks the list, and `serve` has Redis give orders to the next in it.

pub mod audit;
mod draw;
mod draws;
mod enter;
mod serve;

pub use self::draw::Drawer;
pub use self::draws::{Draws, read_draw};
pub use self::enter::{Entering, Entrance, served_entries};
pub use self::serve::LineServer;
