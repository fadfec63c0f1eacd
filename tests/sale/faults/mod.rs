//! Servers and instances fail, and the promises hold.

mod crashes;
mod failover;
pub mod healing;
mod line;
mod outages;
mod parked;
mod postgres;
mod rabbitmq;
mod recording;
pub mod rollback;
