//! What a pool does with a connection as it makes it, lends it and takes it back.

use std::time::{Duration, Instant};

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, Row};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Db;
use crate::infra::{Fault, sql};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

/// - The idle timeout is below the lock's lease, so a frozen holder's rows are free again by the
///   time another instance has the lock.
/// - A sale's tables grow from empty to huge faster than statistics follow, and a plan made for
///   the empty table would stay in use.
const SESSION: &str = "
    SET idle_in_transaction_session_timeout = '3s';
    SET statement_timeout = '5s';
    SET enable_seqscan = off;
    SET jit = off;
    SET plan_cache_mode = force_custom_plan;
    SET default_transaction_isolation = 'read committed'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    AtOnce,
    /// A server cannot go back in time under an open connection, so only a new one has to wait.
    OnceChecked,
}

/// A pool for a command, which stays with one server. It connects when first used.
pub fn pool(server: PgConnectOptions, connections: u32) -> Db {
    let (_, never_retired) = watch::channel(Instant::now());
    Db(options(connections, Use::AtOnce, never_retired).connect_lazy_with(server))
}

/// A connection that was made before `retired_at` is not lent again.
pub fn options(connections: u32, when: Use, retired_at: watch::Receiver<Instant>) -> PgPoolOptions {
    PgPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(CONNECT_DEADLINE)
        .test_before_acquire(false)
        .after_connect(move |db, _| Box::pin(prepare(db, when)))
        .before_acquire(move |db, usage| {
            let is_retired = usage.age > retired_at.borrow().elapsed();
            Box::pin(async move {
                if is_retired || usage.idle_for < Duration::from_millis(200) {
                    Ok(!is_retired)
                } else {
                    answers(db).await
                }
            })
        })
        // Left to itself, the pool would wait for ever on a connection whose query timed out.
        .after_release(|db, _| Box::pin(answers(db)))
}

async fn prepare(db: &mut PgConnection, when: Use) -> sqlx::Result<()> {
    sqlx::raw_sql(SESSION).execute(&mut *db).await?;
    if let Err(fault) = ask(db).await {
        // The pool tries again at once, and logs each try.
        sleep(Duration::from_millis(500)).await;
        return Err(std::io::Error::other(fault).into());
    }
    let is_checked =
        sql!("SELECT compared_life IS NOT DISTINCT FROM postgres_life() FROM rollback_check");
    while when == Use::OnceChecked
        && !sqlx::raw_sql(is_checked).fetch_one(&mut *db).await?.try_get::<bool, _>(0)?
    {
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Fails unless the server takes writes. It prepares no statement, which a pooler might mix up.
pub(super) async fn ask(db: &mut PgConnection) -> Result<String, Fault> {
    let query = sql!(
        "SELECT current_setting('transaction_read_only') = 'on', pg_postmaster_start_time()::text"
    );
    let row = sqlx::raw_sql(query).fetch_one(db).await?;
    if row.try_get(0)? { Err(Fault::ReadOnly) } else { Ok(row.try_get(1)?) }
}

async fn answers(db: &mut PgConnection) -> sqlx::Result<bool> {
    let ping = tokio::time::timeout(Duration::from_secs(1), db.ping());
    ping.await.map_err(std::io::Error::from)?.map(|()| true)
}
