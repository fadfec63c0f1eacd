//! Deploying and watching the service.

mod dashboard;
mod deploying;
mod servers;
mod stack;
