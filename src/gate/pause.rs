//! A pause that only Redis has, because Postgres was down.

use serde_json::json;

use super::script::script;
use super::{GateId, Gates};
use crate::infra::Fault;

script!(PAUSE, "sell/pause");

impl Gates {
    /// Tells whether there is such a gate.
    pub async fn pause(&self, gate: GateId, actor: &str) -> Result<bool, Fault> {
        let call = self.call(&PAUSE, gate.shard(), &json!({"gate": gate, "actor": actor}));
        call.gate(gate).run_replicated(|_| true).await
    }

    /// The name of the key that made it, if there is one.
    pub async fn paused_by(&self, gate: GateId) -> Result<Option<String>, Fault> {
        let key = self.keys.counters(gate.shard());
        self.redis.send(&key, redis::cmd("HGET").arg(&key).arg(format!("pause:{gate}"))).await
    }

    pub async fn forget_pause(&self, gate: GateId) -> Result<(), Fault> {
        let key = self.keys.counters(gate.shard());
        self.redis.send(&key, redis::cmd("HDEL").arg(&key).arg(format!("pause:{gate}"))).await
    }
}
