//! The three servers, and the plumbing that every step shares. Every call has a deadline, so a
//! hung server looks like a dead one.

pub mod batcher;
pub mod broker;
mod fault;
pub mod hosts;
mod listen;
pub mod metrics;
mod pace;
pub mod postgres;
pub mod recent;
pub mod redis;
pub mod statement;
pub mod supervisor;
pub mod traces;
pub mod worker;

pub use fault::{Fault, Server};
pub use listen::listen;
pub use metrics::METRICS;
pub use pace::Pace;
pub(crate) use statement::{rows, sql};

/// 128 random bits as text, for names that must never repeat.
pub fn unique_name() -> String {
    format!("{:032x}", rand::random::<u128>())
}
