//! Every setting, as a flag and an environment variable alike.
//!
//! Values that may hold a secret are taken as they come and checked afterwards, because the
//! command-line parser would repeat a bad one in its error.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::http::HeaderValue;
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use lapin::uri::AMQPUri;
use secrecy::{ExposeSecret, SecretString};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use crate::event::Endpoint;
use crate::infra::redis::{Redis, RedisUrl};
use crate::infra::{Keys, Namespace, Stores, postgres};
use crate::lock::{self, Locks, Quorum};
use crate::token::Verifier;

/// Longer than Postgres lets a transaction idle; see `infra::postgres`.
const LOCK_LEASE: Duration = Duration::from_secs(4);

/// A value pasted or read from a file often brings a space or a line end with it.
pub fn secret(text: &str) -> Result<SecretString, &'static str> {
    if text.trim().is_empty() { Err("must not be empty") } else { Ok(text.trim().into()) }
}

/// The items of a list that is separated by commas, spaces or lines.
pub fn items(list: &Option<SecretString>) -> impl Iterator<Item = &str> {
    let text = list.as_ref().map_or("", ExposeSecret::expose_secret);
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

#[derive(Args)]
pub struct Database {
    /// postgres://user:password@host/database; add ?sslmode=verify-full for TLS
    #[arg(long, env = "SECKILL_DATABASE_URL", hide_env_values = true, value_parser = secret, value_name = "URL")]
    database_url: SecretString,
}

impl Database {
    pub fn options(&self) -> anyhow::Result<PgConnectOptions> {
        const FORM: &str =
            "SECKILL_DATABASE_URL must look like postgres://user:password@host/database";
        let url = Url::parse(self.database_url.expose_secret()).context(FORM)?;
        ensure!(matches!(url.scheme(), "postgres" | "postgresql"), FORM);
        let options =
            PgConnectOptions::from_url(&url).map_err(|error| anyhow!("{FORM}: {error}"))?;
        Ok(options.application_name("seckill").disable_statement_logging())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Stores")]
pub struct StoreSettings {
    #[command(flatten)]
    pub database: Database,

    /// Connections to Postgres, at most: half for requests, and half for the background steps
    #[arg(long, env = "SECKILL_DATABASE_CONNECTIONS", default_value_t = 20, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(4..=1000))]
    database_connections: u32,

    /// redis://host, redis+sentinel://host,host/service or redis+cluster://host,host; rediss for TLS
    #[arg(long, env = "SECKILL_REDIS_URL", hide_env_values = true, value_parser = secret, value_name = "URL")]
    redis_url: SecretString,

    /// Redis replicas that must have an order before it is answered
    #[arg(long, env = "SECKILL_REDIS_REPLICA_ACKS", default_value_t = 0, value_name = "N")]
    redis_replica_acks: u8,

    /// Starts the names of Redis keys and of queues
    #[arg(long, env = "SECKILL_NAMESPACE", default_value = "seckill", value_name = "NAME")]
    namespace: Namespace,
}

impl StoreSettings {
    fn redis_url(&self) -> anyhow::Result<RedisUrl> {
        self.redis_url.expose_secret().parse().map_err(|why| anyhow!("SECKILL_REDIS_URL {why}"))
    }

    /// With half of the connections to Postgres.
    pub fn open(&self) -> anyhow::Result<Stores> {
        Ok(Stores {
            db: postgres::pool(self.database.options()?, self.database_connections / 2),
            redis: Redis::new(&self.redis_url()?)?,
            keys: Keys::new(&self.namespace),
            replica_acks: self.redis_replica_acks,
        })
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
    pub fn open(&self, stores: &StoreSettings) -> anyhow::Result<Locks> {
        let parse =
            |url: &str| url.parse().map_err(|why| anyhow!("each of SECKILL_LOCK_URLS {why}"));
        let mut nodes = items(&self.lock_urls).map(parse).collect::<Result<Vec<_>, _>>()?;
        if nodes.is_empty() {
            nodes.push(stores.redis_url()?);
        }
        let options = lock::Options {
            prefix: Keys::new(&stores.namespace).namespace().to_owned(),
            lease: LOCK_LEASE,
            quorum: if self.lock_quorum == "all" { Quorum::All } else { Quorum::Majority },
            node_timeout: Duration::from_millis(self.lock_node_timeout_ms),
        };
        Locks::new(&nodes, options).context("could not use SECKILL_LOCK_URLS")
    }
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
#[command(next_help_heading = "Buyers and operators")]
pub struct Access {
    /// The operators' key, with every permission
    #[arg(long, env = "SECKILL_ADMIN_KEY", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    pub admin_key: SecretString,

    /// More keys, as name:scope:secret, separated by commas. Scopes: admin, payments, redeem, read
    #[arg(long, env = "SECKILL_API_KEYS", hide_env_values = true, value_name = "KEYS")]
    pub api_keys: Option<SecretString>,

    /// The secret with which the shop signs buyers' HS256 tokens
    #[arg(long, env = "SECKILL_JWT_SECRET", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    #[arg(required_unless_present = "jwks_url")]
    jwt_secret: Option<SecretString>,

    /// Where an identity provider publishes the keys for buyers' RS256 and ES256 tokens
    #[arg(long, env = "SECKILL_JWKS_URL", requires_all = ["jwt_issuer", "jwt_audience"], value_name = "URL")]
    jwks_url: Option<Url>,

    /// The `iss` that the provider's tokens must have
    #[arg(long, env = "SECKILL_JWT_ISSUER", requires = "jwks_url", value_name = "ISSUER")]
    jwt_issuer: Option<String>,

    /// The `aud` that the provider's tokens must have
    #[arg(long, env = "SECKILL_JWT_AUDIENCE", requires = "jwks_url", value_name = "AUDIENCE")]
    jwt_audience: Option<String>,

    /// The claim that names the buyer
    #[arg(long, env = "SECKILL_JWT_USER_CLAIM", default_value = "sub", value_name = "CLAIM")]
    jwt_user_claim: String,

    /// Sites whose pages may call the API, such as https://shop.example, separated by commas
    #[arg(long, env = "SECKILL_CORS_ORIGINS", value_name = "ORIGINS")]
    cors_origins: Option<SecretString>,
}

impl Access {
    pub fn verifier(&self) -> anyhow::Result<Verifier> {
        let mut verifier = Verifier::new(self.jwt_secret.as_ref(), &self.jwt_user_claim)?;
        if let (Some(url), Some(issuer), Some(audience)) =
            (&self.jwks_url, &self.jwt_issuer, &self.jwt_audience)
        {
            verifier.trust_provider(url.clone(), issuer.trim(), audience.trim())?;
        }
        Ok(verifier)
    }

    /// As browsers send them: lower case, and without a path or a default port.
    pub fn origins(&self) -> anyhow::Result<Vec<HeaderValue>> {
        let origin = |text: &str| {
            let origin =
                Url::parse(text).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
            let origin = origin.with_context(|| {
                format!("SECKILL_CORS_ORIGINS: `{text}` is not like https://shop.example")
            })?;
            Ok(origin.ascii_serialization().parse()?)
        };
        items(&self.cors_origins).map(origin).collect()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Events")]
pub struct EventSettings {
    /// Where to send events, as name:whsec_BASE64:URL, separated by commas
    #[arg(long, env = "SECKILL_WEBHOOKS", hide_env_values = true, value_name = "ENDPOINTS")]
    webhooks: Option<SecretString>,

    /// How long events and finished deliveries are kept
    #[arg(long, env = "SECKILL_EVENT_RETENTION_SECONDS", default_value_t = 7 * 86_400, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub event_retention_seconds: u32,
}

impl EventSettings {
    pub fn endpoints(&self) -> anyhow::Result<Vec<Endpoint>> {
        let mut endpoints = Vec::<Endpoint>::new();
        for item in items(&self.webhooks) {
            let new: Endpoint =
                item.parse().map_err(|why| anyhow!("each of SECKILL_WEBHOOKS {why}"))?;
            ensure!(
                endpoints.iter().all(|old| old.name != new.name),
                "SECKILL_WEBHOOKS has `{}` twice",
                new.name
            );
            endpoints.push(new);
        }
        Ok(endpoints)
    }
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

    /// Open connections, past which new ones are closed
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

    #[command(flatten)]
    pub servers: Servers,

    #[command(flatten)]
    pub lock: LockSettings,

    #[command(flatten)]
    pub access: Access,

    #[command(flatten)]
    pub events: EventSettings,
}
