//! Finds the server that takes writes, and keeps an instance's pools on it through any failover.
//!
//! A demoted server still answers, and a name or a proxy can move while the old server lives on. So
//! errors alone would not do: one connection keeps asking, and is itself made anew now and then.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, PgPool};
use tokio::sync::watch;
use tokio::time::sleep;

use super::db::SWITCHED;
use super::pool::{self, ask};
use super::{DEADLINE, Db, PostgresUrl, is_outage};
use crate::infra::{Fault, Server};

const ASK_EVERY: Duration = Duration::from_millis(400);
const ASKS_A_CONNECTION: u32 = 5;
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// Hosts are preferred in their order, but one that hangs must not hide the next.
const HEAD_START: Duration = Duration::from_millis(300);

pub struct Found {
    pub db: PgConnection,
    pub options: PgConnectOptions,
    /// When the server started, which tells it from any other behind the same name.
    started: String,
}

/// The first server that takes writes. A refusal is reported before an outage.
pub async fn find(url: &PostgresUrl) -> Result<Found, Fault> {
    let mut attempts = FuturesUnordered::new();
    for (place, options) in (0..).zip(&url.servers) {
        attempts.push(async move {
            sleep(HEAD_START * place).await;
            match &url.tunnels {
                Some(tunnels) => {
                    open(&Server::Postgres.within(DEADLINE, tunnels.to(options)).await?, DEADLINE)
                        .await
                }
                None => open(options, DEADLINE).await,
            }
        });
    }
    let mut faults = Vec::new();
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(found) => return Ok(found),
            Err(fault) => faults.push(fault),
        }
    }
    Err(faults.into_iter().min_by_key(is_outage).unwrap_or(Fault::Silent(Server::Postgres)))
}

async fn open(options: &PgConnectOptions, deadline: Duration) -> Result<Found, Fault> {
    let open = async {
        let mut db = PgConnection::connect_with(options).await?;
        let started = ask(&mut db).await?;
        Ok::<_, Fault>(Found { db, options: options.clone(), started })
    };
    Server::Postgres.within(deadline, open).await
}

/// An instance's pools, and the server that they use.
#[derive(Clone)]
pub struct Primary {
    url: PostgresUrl,
    pools: Arc<Mutex<Vec<PgPool>>>,
    /// Connections from before then are not used again: any, and those of the checked pools.
    switched_at: watch::Sender<Instant>,
    doubted_at: watch::Sender<Instant>,
}

impl Primary {
    pub fn new(url: PostgresUrl) -> Self {
        let [switched_at, doubted_at] = [Instant::now(); 2].map(watch::Sender::new);
        Self { url, pools: Arc::default(), switched_at, doubted_at }
    }

    /// Its connections wait until the database has been checked for a rollback.
    pub fn checked_pool(&self, connections: u32) -> Db {
        self.add(pool::options(connections, pool::Use::OnceChecked, self.doubted_at.subscribe()))
    }

    pub fn unchecked_pool(&self) -> Db {
        self.add(pool::options(1, pool::Use::AtOnce, self.switched_at.subscribe()))
    }

    fn add(&self, options: sqlx::postgres::PgPoolOptions) -> Db {
        let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        let server = pools.first().map(|pool| PgConnectOptions::clone(&pool.connect_options()));
        let pool = options.connect_lazy_with(server.unwrap_or_else(|| self.url.until_found()));
        pools.push(pool.clone());
        Db(pool)
    }

    pub fn retire_checked_connections(&self) {
        self.doubted_at.send_replace(Instant::now());
    }

    fn retire_all_connections(&self) {
        self.retire_checked_connections();
        self.switched_at.send_replace(Instant::now());
    }

    /// Has the pools make their next connections to this server.
    pub fn point_at(&self, server: &PgConnectOptions) {
        let pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        pools.iter().for_each(|pool| pool.set_connect_options(server.clone()));
    }

    /// Runs for ever, from the server that the pools point at.
    pub async fn follow(self, mut found: Found) {
        loop {
            let trouble = self.keep_asking(&mut found.db).await.err();
            if matches!(trouble, Some(Fault::ReadOnly)) {
                self.retire_all_connections();
            }
            let same = match trouble {
                None => open(&found.options, ANSWER_WITHIN).await.ok(),
                Some(_) => None,
            };
            let next = match same {
                Some(same) => same,
                None => self.search().await,
            };
            self.point_at(&next.options);
            if next.started != found.started {
                let (host, port) = (next.options.get_host(), next.options.get_port());
                tracing::warn!(host, port, "Postgres has restarted or failed over");
                self.retire_all_connections();
                SWITCHED.notify_waiters();
            }
            let old = std::mem::replace(&mut found, next);
            tokio::spawn(Server::Postgres.within(ANSWER_WITHIN, old.db.close()));
        }
    }

    async fn keep_asking(&self, db: &mut PgConnection) -> Result<(), Fault> {
        for _ in 0..ASKS_A_CONNECTION {
            sleep(ASK_EVERY).await;
            Server::Postgres.within(ANSWER_WITHIN, ask(db)).await?;
        }
        Ok(())
    }

    /// Rounds overlap, so that one that waits for a hung server does not miss a promotion.
    async fn search(&self) -> Found {
        let (mut rounds, mut starts) =
            (FuturesUnordered::new(), tokio::time::interval(ASK_EVERY * 2));
        loop {
            tokio::select! {
                _ = starts.tick() => rounds.push(find(&self.url)),
                Some(round) = rounds.next() => if let Ok(found) = round {
                    return found;
                },
            }
        }
    }
}
