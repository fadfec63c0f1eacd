//! An instance: its settings, its start and drain, and what it can tell of the whole service.

pub mod audit;
pub(crate) mod deployment;
pub(crate) mod doctor;
mod instance;
pub(crate) mod settings;
mod startup;
pub(crate) mod status;
mod upgrade;

pub(crate) use self::instance::{Instance, Phase};
