//! Tells the shop what has happened. Each event is written with its change; everything here runs
//! beside the sale, and nothing in the sale waits for it.

pub mod deliveries;
mod endpoint;
pub mod feed;
mod networks;
mod prune;
mod reply;
mod send;
mod senders;
pub mod stored;
mod subjects;
pub mod webhooks;

pub use self::endpoint::Endpoint;
pub use self::feed::Feed;
pub use self::networks::Networks;
pub use self::prune::Pruner;
pub use self::senders::Senders;
