//! The product as its users meet it: real processes on real servers, through HTTP.
#![expect(clippy::unwrap_used)]

mod support;

mod api;
mod browser;
mod faults;
mod formats;
mod lock;
mod running;
mod scripts;
mod source;
mod steps;
