//! Where Postgres is.

use anyhow::anyhow;
use clap::Args;
use secrecy::{ExposeSecret, SecretString};

use super::secret;
use crate::infra::postgres::PostgresUrl;

#[derive(Args)]
pub struct Database {
    /// postgres://user:password@host,host/database; add ?sslmode=verify-full for TLS
    #[arg(long, env = "SECKILL_DATABASE_URL", hide_env_values = true, value_parser = secret, value_name = "URL")]
    database_url: SecretString,
}

impl Database {
    pub fn url(&self) -> anyhow::Result<PostgresUrl> {
        let url = self.database_url.expose_secret().parse();
        url.map_err(|why| anyhow!("SECKILL_DATABASE_URL {why:#}"))
    }
}
