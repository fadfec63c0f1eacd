//! Where Redis and RabbitMQ are, and the three servers together.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use secrecy::{ExposeSecret, SecretString};

use super::{Database, secret};
use crate::gate::{Gates, JournalLimits, Keys, Namespace, Stores};
use crate::infra::broker::BrokerUrl;
use crate::infra::postgres;
use crate::infra::redis::{Redis, RedisUrl};

#[derive(Args)]
#[command(next_help_heading = "Stores")]
pub struct StoreSettings {
    #[command(flatten)]
    pub database: Database,

    /// Connections to Postgres, at most: half for requests, and half for the background steps
    #[arg(long, env = "SECKILL_DATABASE_CONNECTIONS", default_value_t = 20, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(4..=1000))]
    database_connections: u32,

    #[command(flatten)]
    pub redis: RedisSettings,
}

impl StoreSettings {
    /// For requests, and again for the background steps. Two more follow and check the primary.
    pub fn pool_size(&self) -> u32 {
        (self.database_connections / 2 - 1).max(2)
    }

    /// For a command.
    pub async fn open(&self) -> anyhow::Result<Stores> {
        let (gates, found) = (self.redis.open()?, postgres::find(&self.database.url()?).await?);
        Ok(Stores { db: postgres::pool(found.options, self.pool_size()), gates })
    }
}

#[derive(Args)]
pub struct RedisSettings {
    /// redis://host, redis+sentinel://host,host/service or redis+cluster://host,host; rediss for TLS
    #[arg(long, env = "SECKILL_REDIS_URL", hide_env_values = true, value_parser = secret, value_name = "URL")]
    #[arg(required = true)]
    redis_url: Option<SecretString>,

    /// A private authority's certificate, trusted for Redis alone
    #[arg(long, env = "SECKILL_REDIS_CA_FILE", value_name = "FILE")]
    redis_ca_file: Option<PathBuf>,

    /// Redis replicas that must have an order before it is answered [default: 1, if there is any]
    #[arg(long, env = "SECKILL_REDIS_REPLICA_ACKS", value_name = "N")]
    redis_replica_acks: Option<u8>,

    /// How far back Redis keeps what Postgres has committed
    #[arg(long, env = "SECKILL_JOURNAL_SECONDS", default_value_t = JournalLimits::default().age.as_secs(), value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=366 * 86_400))]
    journal_seconds: u64,

    /// The most that this takes of Redis's memory. It takes no more than a quarter of `maxmemory`
    #[arg(long, env = "SECKILL_JOURNAL_MEGABYTES", default_value_t = JournalLimits::default().bytes >> 20, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1 << 20))]
    journal_megabytes: u64,

    /// Starts the names of Redis keys and of queues
    #[arg(long, env = "SECKILL_NAMESPACE", default_value = "seckill", value_name = "NAME")]
    pub(super) namespace: Namespace,
}

impl RedisSettings {
    pub(super) fn url(&self) -> anyhow::Result<RedisUrl> {
        let url = self.redis_url.as_ref().context("SECKILL_REDIS_URL is not set")?;
        self.read(url.expose_secret(), "SECKILL_REDIS_URL")
    }

    pub(super) fn read(&self, url: &str, setting: &str) -> anyhow::Result<RedisUrl> {
        let url: RedisUrl = url.parse().map_err(|why| anyhow!("{setting} {why}"))?;
        match authorities(&self.redis_ca_file, "SECKILL_REDIS_CA_FILE")? {
            Some(pem) => url.trusting(&pem).context("could not use SECKILL_REDIS_CA_FILE"),
            None => Ok(url),
        }
    }

    pub fn open(&self) -> anyhow::Result<Gates> {
        let (redis, keys) = (Redis::new(&self.url()?)?, Keys::new(&self.namespace));
        let journal = JournalLimits {
            age: Duration::from_secs(self.journal_seconds),
            bytes: self.journal_megabytes << 20,
        };
        Ok(Gates { redis, keys, replica_acks: self.redis_replica_acks, journal })
    }
}

#[derive(Args)]
pub struct ServerSettings {
    #[command(flatten)]
    pub stores: StoreSettings,

    /// amqp://user:password@host,host/vhost; amqps for TLS
    #[arg(long, env = "SECKILL_AMQP_URL", hide_env_values = true, value_parser = secret, value_name = "URL")]
    amqp_url: SecretString,

    /// A private authority's certificate, trusted for RabbitMQ alone
    #[arg(long, env = "SECKILL_AMQP_CA_FILE", value_name = "FILE")]
    amqp_ca_file: Option<PathBuf>,
}

impl ServerSettings {
    pub fn broker_url(&self) -> anyhow::Result<BrokerUrl> {
        let url = self.amqp_url.expose_secret().parse::<BrokerUrl>();
        let url = url.map_err(|why| anyhow!("SECKILL_AMQP_URL {why}"))?;
        Ok(url.trusting(authorities(&self.amqp_ca_file, "SECKILL_AMQP_CA_FILE")?))
    }
}

fn authorities(file: &Option<PathBuf>, setting: &str) -> anyhow::Result<Option<String>> {
    let read = |path| {
        let pem =
            std::fs::read_to_string(path).with_context(|| format!("could not read {setting}"))?;
        ensure!(
            pem.contains("-----BEGIN CERTIFICATE-----"),
            "{setting} has no certificate in PEM form"
        );
        Ok(pem)
    };
    file.as_ref().map(read).transpose()
}
