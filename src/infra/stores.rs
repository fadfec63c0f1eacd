use redis::{FromRedisValue, Script, ScriptInvocation};
use sqlx::PgPool;

use super::redis::Redis;
use super::{Fault, Keys, Server};
use crate::domain::{Shard, Time, VoucherId};

/// Declares a script from `lua/sale`, with the prelude placed under its `#!lua` line.
macro_rules! sale_script {
    ($name:ident, $file:literal) => {
        static $name: std::sync::LazyLock<redis::Script> = std::sync::LazyLock::new(|| {
            let prelude =
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/lua/sale/prelude.lua"));
            let script = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/lua/sale/", $file));
            redis::Script::new(&script.replacen('\n', &format!("\n{prelude}"), 1))
        });
    };
}
pub(crate) use sale_script;

/// Where a sale's state lives: the truth in Postgres, and the gate in Redis.
#[derive(Clone)]
pub struct Stores {
    pub db: PgPool,
    pub redis: Redis,
    pub keys: Keys,
    /// How many replicas must have a write before anything is built on it.
    pub replica_acks: u8,
}

impl Stores {
    /// Starts a call to a sale script, whose first key is always the shard's ledger.
    pub fn call<'a>(&self, script: &'a Script, shard: Shard) -> ScriptInvocation<'a> {
        script.key(self.keys.ledger(shard))
    }

    /// Starts a call whose keys are the ledger, and a voucher's gate and buyers.
    pub fn call_on_gate<'a>(&self, script: &'a Script, voucher: VoucherId) -> ScriptInvocation<'a> {
        let mut call = self.call(script, voucher.shard());
        call.key(self.keys.gate(voucher)).key(self.keys.buyers(voucher));
        call
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        shard: Shard,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, Fault> {
        self.redis.send(&self.keys.ledger(shard), call).await
    }

    /// Like [`Self::run`], but a reply that `matters` is given only once the replicas have all
    /// that the script wrote or read.
    pub async fn run_replicated<T: FromRedisValue>(
        &self,
        shard: Shard,
        call: &ScriptInvocation<'_>,
        matters: impl FnOnce(&T) -> bool,
    ) -> Result<T, Fault> {
        let pulse = self.keys.pulse(shard);
        let (reply, connection) = self.redis.exchange(&pulse, call).await?;
        if self.replica_acks > 0 && matters(&reply) {
            connection.await_replicas(&pulse, self.replica_acks).await?;
        }
        Ok(reply)
    }

    /// The clock that opens and ends a shard's sales.
    pub async fn now(&self, shard: Shard) -> Result<Time, Fault> {
        let (seconds, micros): (i64, i64) =
            self.redis.send(&self.keys.ledger(shard), &redis::cmd("TIME")).await?;
        Self::time_from(seconds.saturating_mul(1000).saturating_add(micros / 1000))
    }

    pub fn time_from(redis_ms: i64) -> Result<Time, Fault> {
        Time::from_timestamp_millis(redis_ms)
            .ok_or_else(|| Server::Redis.unusable("its clock is out of range"))
    }
}
