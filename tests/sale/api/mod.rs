//! What buyers, operators and cashiers can do while every server works.

mod access;
pub mod buying;
mod campaigns;
pub mod catalogue;
pub mod commands;
mod control;
mod events;
mod export;
mod input;
mod keys;
mod leases;
pub mod line;
mod model;
mod money;
mod neighbours;
mod payments;
mod rebuying;
mod rules;
mod scopes;
mod sheets;
mod shields;
mod steps;
mod till;
mod vouchers;
mod watching;
mod webhooks;
