//! From a click to a row, a file for each hop: `reserve`, `relay`, `consume`, `record`.

mod consume;
pub mod leases;
mod lines;
mod message;
pub mod parked;
mod record;
mod relay;
pub(crate) mod reserve;
mod tally;

pub use self::consume::Consumer;
pub use self::relay::{Relay, RelayWakers};
