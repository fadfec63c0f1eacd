//! The product as its users meet it: real processes on real servers, through HTTP.
#![expect(clippy::unwrap_used)]

mod support;

mod access;
mod buying;
mod campaigns;
mod catalogue;
mod commands;
mod console;
mod control;
mod crashes;
mod dashboard;
mod deploying;
mod events;
mod export;
mod failover;
mod formats;
mod healing;
mod input;
mod journey;
mod keys;
mod leases;
mod line;
mod line_faults;
mod lock;
mod model;
mod money;
mod outages;
mod parked;
mod postgres;
mod rabbitmq;
mod rebuying;
mod recording;
mod rollback;
mod rules;
mod scripts;
mod servers;
mod settling;
mod sheets;
mod shields;
mod source;
mod stack;
mod till;
mod upgrade;
mod vouchers;
mod watching;
