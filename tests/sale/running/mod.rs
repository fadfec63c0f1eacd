//! Deploying and watching the service.

mod dashboard;
mod deploying;
mod probes;
mod servers;
mod stack;
mod traces;
