use std::time::Duration;

use anyhow::Context;
use clap::Args;
use clap::builder::PossibleValuesParser;
use secrecy::SecretString;

use super::{RedisSettings, items};
use crate::gate::Keys;
use crate::infra::redis::RedisUrl;
use crate::lock::{self, Locks, Quorum};

/// Longer than Postgres lets a transaction idle; see `infra::postgres`.
const LOCK_LEASE: Duration = Duration::from_secs(4);

#[derive(Args)]
#[command(next_help_heading = "The lock")]
pub struct LockSettings {
    /// Independent Redis primaries to hold the lock, separated by commas [default: the Redis URL]
    #[arg(long, env = "SECKILL_LOCK_URLS", hide_env_values = true, value_name = "URLS")]
    lock_urls: Option<SecretString>,

    /// How many of them must grant it
    #[arg(long, env = "SECKILL_LOCK_QUORUM", default_value = "majority", value_name = "QUORUM")]
    #[arg(value_parser = PossibleValuesParser::new(["majority", "all"]))]
    lock_quorum: String,

    /// How long to wait for each of them
    #[arg(long, env = "SECKILL_LOCK_NODE_TIMEOUT_MS", default_value_t = 250, value_name = "MS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1000))]
    lock_node_timeout_ms: u64,
}

impl LockSettings {
    /// Empty if the lock is in the sale's Redis.
    pub fn urls(&self, redis: &RedisSettings) -> anyhow::Result<Vec<RedisUrl>> {
        items(&self.lock_urls).map(|url| redis.read(url, "each of SECKILL_LOCK_URLS")).collect()
    }

    pub fn open(&self, redis: &RedisSettings) -> anyhow::Result<Locks> {
        let mut nodes = self.urls(redis)?;
        if nodes.is_empty() {
            nodes.push(redis.url()?);
        }
        let options = lock::Options {
            prefix: Keys::new(&redis.namespace).namespace().to_owned(),
            lease: LOCK_LEASE,
            quorum: if self.lock_quorum == "all" { Quorum::All } else { Quorum::Majority },
            node_timeout: Duration::from_millis(self.lock_node_timeout_ms),
        };
        Locks::new(&nodes, options).context("could not use SECKILL_LOCK_URLS")
    }
}
