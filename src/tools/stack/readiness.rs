//! Telling when a server is ready.

use std::time::Duration;

use anyhow::Context;
use sqlx::Connection;
use tokio::time::{Instant, sleep, timeout};

pub enum Readiness {
    Port(u16),
    Redis(String),
    Postgres(String),
    Amqp(String),
    Http(String),
}

impl Readiness {
    pub(super) async fn check(&self) -> anyhow::Result<()> {
        timeout(Duration::from_secs(5), self.ask()).await?
    }

    async fn ask(&self) -> anyhow::Result<()> {
        match self {
            Self::Port(port) => drop(tokio::net::TcpStream::connect(("127.0.0.1", *port)).await?),
            Self::Redis(url) => super::redis::ask::<()>(url, &["PING"]).await?,
            Self::Postgres(url) => sqlx::PgConnection::connect(url).await?.close().await?,
            Self::Amqp(url) => {
                let connection = lapin::Connection::connect(url, Default::default()).await?;
                connection.close(200, "OK".into()).await?;
            }
            Self::Http(url) => drop(http_client()?.get(url).send().await?.error_for_status()?),
        }
        Ok(())
    }
}

/// A client for this machine's own servers, whatever proxy the environment names.
pub fn http_client() -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.pool_idle_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(60)).build()
}

/// Tries until it succeeds, and gives the last error if that takes too long.
pub async fn eventually<T>(
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(25)).await,
            outcome => return outcome.with_context(|| format!("still so after {patience:?}")),
        }
    }
}
