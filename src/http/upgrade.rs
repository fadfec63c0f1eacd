//! Keeps off whatever an instance of the release before would get wrong, while one may still run.

use std::sync::atomic::Ordering;

use super::App;
use super::problem::{Code, Problem};
use crate::infra::Fault;
use crate::infra::postgres::schema;

impl App {
    pub async fn is_upgraded(&self) -> Result<bool, Fault> {
        if !self.was_upgraded.load(Ordering::Relaxed)
            && schema::is_finished(&self.stores.db).await?
        {
            self.was_upgraded.store(true, Ordering::Relaxed);
        }
        Ok(self.was_upgraded.load(Ordering::Relaxed))
    }

    /// `what` is the new capability that a request uses, if it uses one.
    pub async fn require_upgrade(&self, what: Option<&str>) -> Result<(), Problem> {
        match what {
            Some(what) if !self.is_upgraded().await? => Err(Code::UpgradeUnfinished.because(format!(
                "an instance of the older release would get `{what}` wrong; replace them all, and run `seckill migrate --finish`"
            ))),
            _ => Ok(()),
        }
    }
}
