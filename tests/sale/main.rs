//! The product as its users meet it: real processes on real servers, through HTTP.
#![expect(clippy::unwrap_used)]

mod support;

mod buying;
mod commands;
mod input;
mod outages;
mod recording;
mod vouchers;
