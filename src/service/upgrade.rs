//! Converts what an older format left in Redis, which no script touches until then. Postgres has its
//! migrations, and a queued message of any format is read as it is.

use std::time::Duration;

use crate::gate::Gates;
use crate::infra::postgres::schema::STOP_THE_OLD;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, Server};

/// Why this release must not start. Redis sees an instance that has no work for Postgres, too.
pub async fn obstacle(gates: &Gates) -> Result<Option<String>, Fault> {
    let older = match gates.shards_to_upgrade().await?.is_empty() {
        true => 0,
        false => gates.count_older_instances().await?,
    };
    Ok((older > 0).then(|| format!("{STOP_THE_OLD} ({older} of its instances listen to Redis)")))
}

/// It keeps looking, since Redis may be down at the start, or be restored from an older backup.
pub struct RedisUpgrade(pub Gates);

impl Worker for RedisUpgrade {
    const STEP: &str = "upgrade";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let shards = self.0.shards_to_upgrade().await?;
        if !shards.is_empty() {
            match obstacle(&self.0).await? {
                Some(obstacle) => return Err(Server::Redis.unusable(obstacle)),
                None => self.0.upgrade(&shards).await?,
            }
        }
        Ok(Progress::Idle)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
