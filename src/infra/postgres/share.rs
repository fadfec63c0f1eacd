//! Keeps a flood of buyers' reads from taking the connections that payments and operators need.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::Db;
use crate::infra::Fault;

const PATIENCE: Duration = Duration::from_secs(2);

/// A third of a pool.
#[derive(Clone)]
pub struct Share(Arc<Semaphore>);

impl Share {
    pub fn of(db: &Db) -> Self {
        Self(Arc::new(Semaphore::new((db.0.options().get_max_connections() as usize / 3).max(1))))
    }

    pub async fn run<T>(&self, read: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let _permit = tokio::time::timeout(PATIENCE, self.0.acquire())
            .await
            .map_err(|_| Fault::Overloaded)?;
        read.await
    }
}
