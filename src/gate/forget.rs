//! Taking a user's id out of Redis.

use serde::Deserialize;
use serde_json::json;

use super::script::script;
use super::{GateId, Gates};
use crate::domain::{OrderId, Shard, UserId};
use crate::infra::Fault;

script!(FORGET, "forget");

impl Gates {
    /// Replaces the id in these gates of a shard, and in its record of released orders.
    pub async fn forget(
        &self,
        shard: Shard,
        ids: &[GateId],
        user: &UserId,
        alias: &str,
        orders: &[OrderId],
    ) -> Result<(), Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Reply {
            Done,
            NotNow,
        }

        let ticks: Vec<_> = orders.iter().map(|order| order.tick().0.to_string()).collect();
        let call = self.call(
            &FORGET,
            shard,
            &json!({"user": user, "alias": alias, "gates": ids, "ticks": ticks}),
        );
        let call = ids
            .iter()
            .fold(call.key(self.keys.released(shard)), |call, &id| call.gate(id).entrants(id));
        match call.run_replicated(|_| true).await? {
            Reply::Done => Ok(()),
            Reply::NotNow => Err(Fault::Rebuilding),
        }
    }
}
