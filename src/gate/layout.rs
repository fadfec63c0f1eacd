//! Which releases may use Redis, and which do.

use futures_util::future::try_join_all;
use serde_json::json;

use super::Gates;
use super::script::{Done, script};
use crate::domain::Shard;
use crate::infra::Fault;

script!(SET_LAYOUT, "set_layout");

/// The newest layout that this release knows. `lua/sale/lib/shard.lua` refuses any above it.
pub const LAYOUT: u32 = 2;

impl Gates {
    /// From now on, an older release is refused by every script of this shard.
    pub async fn shut_out_older_releases(&self, shard: Shard) -> Result<(), Fault> {
        let call = self.call(&SET_LAYOUT, shard, &json!({"layout": LAYOUT}));
        call.run_replicated(|Done::Done| true).await.map(drop)
    }

    pub async fn shut_out_older_releases_everywhere(&self) -> Result<(), Fault> {
        try_join_all(Shard::all().map(|shard| self.shut_out_older_releases(shard))).await.map(drop)
    }

    /// Every instance of every release listens for stored orders, and those of this layout listen
    /// to its channel too. Instances that may not listen at all go uncounted.
    pub async fn count_older_instances(&self) -> Result<u32, Fault> {
        let (all, current) = (self.keys.stored_channel(), self.keys.layout_channel());
        let mut count = redis::cmd("PUBSUB");
        match self.redis.send(&all, count.arg("NUMSUB").arg(&all).arg(current)).await {
            Ok::<(String, u32, String, u32), _>((_, all, _, current)) => {
                Ok(all.saturating_sub(current))
            }
            Err(Fault::Redis(error)) if error.code() == Some("NOPERM") => Ok(0),
            Err(fault) => Err(fault),
        }
    }
}
