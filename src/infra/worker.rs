//! The loop round every background step.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Fault, METRICS, supervisor};

const RETRY: Duration = Duration::from_millis(500);

pub enum Progress {
    /// There may be more to do at once.
    Busy,
    Idle,
}

pub trait Worker: Send + Sized + 'static {
    const STEP: &str;

    /// For a step that runs once for each shard or endpoint.
    fn part(&self) -> Option<String> {
        None
    }

    fn run_once(&mut self) -> impl Future<Output = Result<Progress, Fault>> + Send;

    /// Returns when it is time to look for work again.
    fn rest(&mut self) -> impl Future<Output = ()> + Send;

    fn finish(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Works until told to stop, and never abandons a round. An outage is logged when it starts
    /// and when it ends.
    fn run(mut self, stop: CancellationToken) -> impl Future<Output = ()> + Send {
        async move {
            let mut failing = false;
            while !stop.is_cancelled() {
                let round = self.run_once().await;
                match (&round, failing) {
                    (Err(fault @ Fault::Foreign(_)), _) => {
                        return supervisor::end_instance(fault.to_string());
                    }
                    (Err(fault), false) => {
                        tracing::warn!(step = Self::STEP, part = self.part(), %fault, "retrying")
                    }
                    (Ok(_), true) => {
                        tracing::info!(step = Self::STEP, part = self.part(), "recovered")
                    }
                    _ => {}
                }
                failing = round.is_err();
                if failing {
                    METRICS.step_failed(Self::STEP);
                }
                match round {
                    Ok(Progress::Busy) => None,
                    Ok(Progress::Idle) => stop.run_until_cancelled(self.rest()).await,
                    Err(_) => stop.run_until_cancelled(tokio::time::sleep(RETRY)).await,
                };
            }
            self.finish().await;
        }
    }
}
