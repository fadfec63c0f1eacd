//! Where Redis and RabbitMQ are, and the three servers together.

use anyhow::{Context, anyhow};
use clap::Args;
use lapin::uri::AMQPUri;
use secrecy::{ExposeSecret, SecretString};

use super::{Database, secret};
use crate::gate::{Gates, Keys, Namespace, Stores};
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
    /// With half of the connections to Postgres.
    pub fn open(&self) -> anyhow::Result<Stores> {
        let db = postgres::pool(self.database.options()?, self.database_connections / 2);
        Ok(Stores { db, gates: self.redis.open()? })
    }
}

#[derive(Args)]
pub struct RedisSettings {
    /// redis://host, redis+sentinel://host,host/service or redis+cluster://host,host; rediss for TLS
    #[arg(long, env = "SECKILL_REDIS_URL", hide_env_values = true, value_parser = secret, value_name = "URL")]
    #[arg(required = true)]
    redis_url: Option<SecretString>,

    /// Redis replicas that must have an order before it is answered
    #[arg(long, env = "SECKILL_REDIS_REPLICA_ACKS", default_value_t = 0, value_name = "N")]
    redis_replica_acks: u8,

    /// Starts the names of Redis keys and of queues
    #[arg(long, env = "SECKILL_NAMESPACE", default_value = "seckill", value_name = "NAME")]
    pub(super) namespace: Namespace,
}

impl RedisSettings {
    pub(super) fn url(&self) -> anyhow::Result<RedisUrl> {
        let url = self.redis_url.as_ref().context("SECKILL_REDIS_URL is not set")?;
        url.expose_secret().parse().map_err(|why| anyhow!("SECKILL_REDIS_URL {why}"))
    }

    pub fn open(&self) -> anyhow::Result<Gates> {
        let (redis, keys) = (Redis::new(&self.url()?)?, Keys::new(&self.namespace));
        Ok(Gates { redis, keys, replica_acks: self.redis_replica_acks })
    }
}

#[derive(Args)]
pub struct Servers {
    #[command(flatten)]
    pub stores: StoreSettings,

    /// amqp://user:password@host/vhost; amqps for TLS
    #[arg(long, env = "SECKILL_AMQP_URL", hide_env_values = true, value_parser = secret, value_name = "URL")]
    amqp_url: SecretString,
}

impl Servers {
    pub fn amqp_uri(&self) -> anyhow::Result<AMQPUri> {
        // The parser's own errors repeat the URL.
        let uri = self.amqp_url.expose_secret().parse::<AMQPUri>().ok();
        let mut uri =
            uri.context("SECKILL_AMQP_URL must look like amqp://user:password@host/vhost")?;
        // By the specification a bare trailing slash names the empty vhost, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        Ok(uri)
    }
}
