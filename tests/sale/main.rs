//! The product as its users meet it: real processes on real servers, through HTTP.
#![expect(clippy::unwrap_used)]

mod support;

mod buying;
mod commands;
mod failover;
mod input;
mod lock;
mod outages;
mod recording;
mod servers;
mod vouchers;
