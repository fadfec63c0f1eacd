//! Postgres: deadlines, transactions under a fence, and what its errors mean.

mod address;
mod pool;
mod pooler;
mod primary;
pub mod schema;
mod share;

use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow};
use sqlx::query::QueryAs;
use sqlx::{Connection, Executor, FromRow, PgPool, PgTransaction, Postgres};
use tokio::sync::{Notify, watch};

pub use self::address::PostgresUrl;
pub use self::pooler::find_in_session_mode;
pub use self::primary::{Found, Primary, find};
pub use self::share::Share;
use super::{Fault, Server, sql};
use crate::domain::Shard;

const DEADLINE: Duration = Duration::from_secs(5);

/// Ends the waiting for a server that hangs, once another has taken its place.
static SWITCHED: Notify = Notify::const_new();

/// A pool for a command, which stays with one server. It connects when first used.
pub fn pool(server: PgConnectOptions, connections: u32) -> PgPool {
    let (_, never_retired) = watch::channel(Instant::now());
    pool::options(connections, pool::Use::AtOnce, never_retired).connect_lazy_with(server)
}

/// Gives a query, or a whole transaction, its deadline.
pub fn timely<'a, T: 'a, E: Into<Fault> + 'a>(
    work: impl Future<Output = Result<T, E>> + Send + 'a,
) -> impl Future<Output = Result<T, Fault>> + 'a {
    // sqlx's futures are large and deeply nested. Part of every caller's, they take minutes to compile.
    let work: BoxFuture<'a, Result<T, E>> = Box::pin(work);
    async {
        tokio::select! {
            biased;
            outcome = Server::Postgres.within(DEADLINE, work) => outcome,
            () = SWITCHED.notified() => Err(Fault::PostgresChanged),
        }
    }
}

/// For one row that sums up millions of others, which may take two minutes.
pub async fn unhurried<Row>(
    db: &PgPool,
    query: QueryAs<'_, Postgres, Row, PgArguments>,
) -> Result<Row, Fault>
where
    Row: Send + Unpin + for<'row> FromRow<'row, PgRow>,
{
    let work = async {
        let mut connection = db.acquire().await?;
        let mut transaction = connection.begin().await?;
        let settings = "SET LOCAL statement_timeout = '2min'; SET LOCAL enable_seqscan = on";
        transaction.execute(settings).await?;
        let row = query.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        connection.shrink_buffers();
        Ok::<_, Fault>(row)
    };
    Server::Postgres.within(Duration::from_secs(125), Box::pin(work)).await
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

pub fn is_refused_by(constraint: &str, fault: &Fault) -> bool {
    let Fault::Postgres(error) = fault else { return false };
    error.as_database_error().is_some_and(|error| error.constraint() == Some(constraint))
}

/// PgBouncer gives these the same code as its outages.
const POOLER_REFUSALS: [&str; 6] = [
    "authentication failed",
    "no such database",
    "no such user",
    "does not exist",
    "unsupported startup parameter",
    "SSL required",
];

/// Whether Postgres is unreachable, busy or restarting, as opposed to refusing this client.
pub fn is_outage(fault: &Fault) -> bool {
    match fault {
        Fault::Postgres(error) => is_passing(error),
        _ => matches!(fault, Fault::Silent(_) | Fault::ReadOnly | Fault::PostgresChanged),
    }
}

pub fn is_caused_by_outage(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.downcast_ref().is_some_and(is_outage) || cause.downcast_ref().is_some_and(is_passing)
    })
}

fn is_passing(error: &sqlx::Error) -> bool {
    match error {
        // A certificate that does not verify arrives as invalid data.
        sqlx::Error::Io(error) => error.kind() != std::io::ErrorKind::InvalidData,
        sqlx::Error::Database(error)
            if POOLER_REFUSALS.iter().any(|words| error.message().contains(words)) =>
        {
            false
        }
        _ => has_class(error, &["08", "25006", "53", "55", "57"]),
    }
}

fn has_class(error: &sqlx::Error, classes: &[&str]) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| classes.iter().any(|class| code.starts_with(class)))
}

pub fn is_deadlock(fault: &Fault) -> bool {
    matches!(fault, Fault::Postgres(error) if has_class(error, &["40P01"]))
}

pub fn is_lock_timeout(fault: &Fault) -> bool {
    matches!(fault, Fault::Postgres(error) if has_class(error, &["55P03"]))
}

/// One array for `unnest`, by which a statement takes many rows.
pub fn column<'a, Row, T>(rows: &'a [Row], value: impl Fn(&'a Row) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}
