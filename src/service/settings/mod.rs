//! Every setting, as a flag and an environment variable alike.
//!
//! Values that may hold a secret are taken as they come and checked afterwards, because the
//! command-line parser would repeat a bad one in its error.

mod access;
mod database;
mod events;
mod lock;
mod providers;
mod servers;
mod traces;

use std::net::SocketAddr;

use axum::http::HeaderValue;
use clap::{Args, ValueEnum};
use secrecy::{ExposeSecret, SecretString};

pub use self::access::Access;
pub use self::database::Database;
use self::events::EventSettings;
use self::lock::LockSettings;
pub use self::providers::ProviderSettings;
pub use self::servers::{RedisSettings, ServerSettings, StoreSettings};
use self::traces::TraceSettings;

/// The least for a key or a signing secret. A shorter one is likely a word, and can be guessed.
pub const SECRET_BYTES: usize = 32;
pub const MAKE_A_SECRET: &str = "make one with `openssl rand -hex 32`";

/// A value pasted or read from a file often brings a space or a line end with it.
pub fn secret(text: &str) -> Result<SecretString, &'static str> {
    if text.trim().is_empty() { Err("must not be empty") } else { Ok(text.trim().into()) }
}

/// The items of a list that is separated by commas, spaces or lines.
pub fn items(list: &Option<SecretString>) -> impl Iterator<Item = &str> {
    let text = list.as_ref().map_or("", ExposeSecret::expose_secret);
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Role {
    /// Answers requests, and relays orders to RabbitMQ
    Api,
    /// Does the background steps, and answers only health checks
    Worker,
    /// Both
    All,
}

#[derive(Args)]
pub struct Settings {
    /// The address to serve HTTP on
    #[arg(long, env = "SECKILL_LISTEN", default_value = "127.0.0.1:8080", value_name = "IP:PORT")]
    pub listen: SocketAddr,

    /// The address to serve /metrics on. It takes no key, so keep it private [default: none]
    #[arg(long, env = "SECKILL_METRICS_LISTEN", value_name = "IP:PORT")]
    pub metrics_listen: Option<SocketAddr>,

    #[arg(long, env = "SECKILL_ROLE", default_value = "all")]
    pub role: Role,

    /// Sent with every answer, as Seckill-Instance [default: random]
    #[arg(long, env = "SECKILL_INSTANCE_NAME", value_name = "NAME")]
    pub instance_name: Option<HeaderValue>,

    /// Leave migrations to `seckill migrate`
    #[arg(long, env = "SECKILL_NO_MIGRATE", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_migrate: bool,

    /// After SIGTERM, keep serving this long while /readyz fails, for a balancer to notice
    #[arg(long, env = "SECKILL_DRAIN_SECONDS", default_value_t = 1, value_name = "SECONDS")]
    pub drain_seconds: u16,

    /// Unstored orders in one of the 16 shards, past which its buyers get 503
    #[arg(long, env = "SECKILL_MAX_BACKLOG", default_value_t = 500_000, value_name = "ORDERS")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub max_backlog: u64,

    /// Requests a second that one user may send to one instance, in bursts of twice that. 0 is no limit
    #[arg(long, env = "SECKILL_RATE_LIMIT", default_value_t = 50, value_name = "N")]
    pub rate_limit: u16,

    /// Requests in hand at once, past which more get 503
    #[arg(long, env = "SECKILL_MAX_REQUESTS", default_value_t = 12_000, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub max_requests: u32,

    /// Open connections, past which the longest idle one is closed for each new one
    #[arg(long, env = "SECKILL_MAX_CONNECTIONS", default_value_t = 20_000, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// How long an ended sale stays in Redis. Its orders stay in Postgres
    #[arg(
        long,
        env = "SECKILL_SALE_RETENTION_SECONDS",
        default_value_t = 86_400,
        value_name = "SECONDS"
    )]
    pub sale_retention_seconds: u32,

    /// After a time in which no payment could be recorded, each unpaid order has at least this long
    #[arg(
        long,
        env = "SECKILL_PAYMENT_GRACE_SECONDS",
        default_value_t = 60,
        value_name = "SECONDS"
    )]
    pub payment_grace_seconds: u32,

    /// How long a till can undo a redemption
    #[arg(long, env = "SECKILL_UNDO_SECONDS", default_value_t = 3600, value_name = "SECONDS")]
    pub undo_seconds: u32,

    #[command(flatten)]
    pub servers: ServerSettings,

    #[command(flatten)]
    pub lock: LockSettings,

    #[command(flatten)]
    pub access: Access,

    #[command(flatten)]
    pub providers: ProviderSettings,

    #[command(flatten)]
    pub events: EventSettings,

    #[command(flatten)]
    pub traces: TraceSettings,
}
