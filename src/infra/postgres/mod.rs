//! Postgres: the pool, deadlines, and transactions under a fence.

pub mod schema;

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool, PgTransaction};

use super::{Fault, Server, sql};
use crate::domain::Shard;

const DEADLINE: Duration = Duration::from_secs(5);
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

/// A pool that connects when first used, and again after any outage.
pub fn pool(options: PgConnectOptions, connections: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(CONNECT_DEADLINE)
        .test_before_acquire(false)
        .after_connect(|db, _| {
            Box::pin(async { sqlx::raw_sql(SESSION).execute(db).await.map(drop) })
        })
        .before_acquire(|db, usage| {
            Box::pin(async move {
                if usage.idle_for < Duration::from_millis(200) {
                    Ok(true)
                } else {
                    answers(db).await
                }
            })
        })
        // Left to itself, the pool would wait for ever on a connection whose query timed out.
        .after_release(|db, _| Box::pin(answers(db)))
        .connect_lazy_with(options)
}

async fn answers(db: &mut PgConnection) -> Result<bool, sqlx::Error> {
    let ping = tokio::time::timeout(Duration::from_secs(1), db.ping());
    ping.await.map_err(std::io::Error::from)?.map(|()| true)
}

/// Gives a query, or a whole transaction, its deadline.
pub async fn timely<T, E: Into<Fault>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    Server::Postgres.within(DEADLINE, work).await
}

/// Begins a transaction on behalf of a holder of the shard's lock, unless a later holder has
/// already written. The fence's row stays locked, so no later holder can overtake it.
pub async fn begin_fenced(
    db: &PgPool,
    shard: Shard,
    token: u64,
) -> Result<PgTransaction<'static>, Fault> {
    let mut transaction = db.begin().await?;
    let raise =
        sql!("UPDATE fences SET token = greatest(token, $2) WHERE shard = $1 RETURNING token");
    let highest: i64 = sqlx::query_scalar(raise)
        .bind(shard.index() as i16)
        .bind(token.cast_signed())
        .fetch_one(&mut *transaction)
        .await?;
    if highest.cast_unsigned() > token {
        return Err(Fault::Fenced { highest: highest.cast_unsigned() });
    }
    Ok(transaction)
}

/// Whether Postgres refused the data itself, so that trying again cannot help.
pub fn refused_data(fault: &Fault) -> bool {
    matches!(fault, Fault::Postgres(error) if has_class(error, &["22", "23"]))
}

/// Whether Postgres is unreachable, busy or restarting, as opposed to refusing this client.
pub fn is_outage(error: &anyhow::Error) -> bool {
    let passes = |error: &sqlx::Error| match error {
        // A certificate that does not verify arrives as invalid data.
        sqlx::Error::Io(error) => error.kind() != std::io::ErrorKind::InvalidData,
        _ => has_class(error, &["08", "53", "55", "57"]),
    };
    error.chain().any(|cause| match cause.downcast_ref() {
        Some(Fault::Postgres(error)) => passes(error),
        Some(fault) => matches!(fault, Fault::Silent(_)),
        None => cause.downcast_ref().is_some_and(passes),
    })
}

fn has_class(error: &sqlx::Error, classes: &[&str]) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| classes.iter().any(|class| code.starts_with(class)))
}

/// A connection outside the pool and its timeouts. A failed migration keeps its advisory lock
/// until the connection closes.
pub async fn connect(options: &PgConnectOptions) -> Result<PgConnection, Fault> {
    timely(PgConnection::connect_with(options)).await
}
