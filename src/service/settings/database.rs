//! Where Postgres is.

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::secret;
use crate::infra::postgres;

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
        // Finishing an upgrade tells the releases apart by this name.
        let name = format!("seckill, format {}", postgres::schema::FORMAT);
        Ok(options.application_name(&name).disable_statement_logging())
    }
}
