//! Converting the shards of an older format.

use futures_util::future::try_join_all;

use super::Gates;
use crate::domain::Shard;
use crate::infra::Fault;
use crate::infra::postgres::schema::FORMAT;

impl Gates {
    /// An empty one counts, so that an older instance that nobody has seen cannot begin to use it.
    pub async fn shards_to_upgrade(&self) -> Result<Vec<Shard>, Fault> {
        let format_of = async |shard| {
            let key = self.keys.counters(shard);
            let format: Option<i32> =
                self.redis.send(&key, redis::cmd("HGET").arg(&key).arg("format")).await?;
            Ok::<_, Fault>((format < Some(FORMAT)).then_some(shard))
        };
        Ok(try_join_all(Shard::all().map(format_of)).await?.into_iter().flatten().collect())
    }

    pub async fn upgrade(&self, shards: &[Shard]) -> Result<(), Fault> {
        let script = redis::Script::new(include_str!("../../lua/migrations/format_3.lua"));
        let all = self.all().await?;
        for &shard in shards {
            let ledger = self.keys.counters(shard);
            let gates = all.iter().filter(|id| id.shard() == shard).map(|id| self.keys.gate(*id));
            self.redis
                .send::<()>(
                    &ledger,
                    &*script
                        .key(&ledger)
                        .key(ledger.replace(":ledger", ":released"))
                        .key(Vec::from_iter(gates)),
                )
                .await?;
        }
        Ok(())
    }

    /// Formats 1 and 2 listen to this channel. Instances that may not listen at all go uncounted.
    pub async fn count_older_instances(&self) -> Result<u32, Fault> {
        self.count_listeners(format!("{}:stored", self.keys.namespace())).await
    }

    pub async fn count_instances(&self) -> Result<u32, Fault> {
        self.count_listeners(self.keys.stored_channel()).await
    }

    async fn count_listeners(&self, channel: String) -> Result<u32, Fault> {
        match self.redis.send(&channel, redis::cmd("PUBSUB").arg("NUMSUB").arg(&channel)).await {
            Ok::<(String, u32), _>((_, listeners)) => Ok(listeners),
            Err(Fault::Redis(error)) if error.code() == Some("NOPERM") => Ok(0),
            Err(fault) => Err(fault),
        }
    }
}
