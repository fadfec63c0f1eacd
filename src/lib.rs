//! A flash-sale backend that never oversells and never loses a win.
//!
//! The product is the `seckill` binary. As a library it offers its distributed [`lock`].
//!
//! # An order's path
//!
//! ```text
//! client -> nginx -> http            checks the token and the limits
//!     order::reserve   one Lua call: replay, window, stock, buyer, outbox entry    -> 202
//!     order::relay     outbox -> RabbitMQ; waits for the confirm, then deletes the entry
//!     order::consume   takes the shard's lock; acknowledges last
//!     order::record    one fenced transaction in Postgres                          -> 201
//!     order::pay, settle, expire   the order's later moves, in Postgres, each with its event
//!     order::release   a dead order's unit returns to Redis, once
//! ```
//!
//! `voucher` keeps each sale's state in Redis true to Postgres, and `audit` checks the promises.
//! Imports run one way: `cli` and `http` -> `order` and `voucher` -> `lock` and `infra` -> `domain`.

#[warn(missing_docs)]
pub mod lock;

mod demo;
mod doctor;
mod drill;
mod event;
mod http;
mod instance;
mod order;
mod settings;
mod status;
mod voucher;

// What the binary, the tests and the benchmark need. None of it is a stable interface.
#[doc(hidden)]
pub mod audit;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod domain;
#[doc(hidden)]
pub mod infra;
#[doc(hidden)]
pub mod stack;
#[doc(hidden)]
pub mod token;
