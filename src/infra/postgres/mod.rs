//! Postgres: the handle on it, how its primary is found, and what its errors mean.

mod address;
mod db;
mod events;
mod pool;
mod pooler;
mod primary;
pub mod schema;
mod share;
mod tunnel;

pub use self::address::PostgresUrl;
pub use self::db::{DEADLINE, Db, Tx};
pub use self::events::NewEvents;
pub use self::pool::pool;
pub use self::pooler::find_in_session_mode;
pub use self::primary::{Found, Primary, find};
pub use self::share::Share;
use super::Fault;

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

/// A deadlock, or a lock that was waited for too long.
const CONTENTION: [&str; 2] = ["40P01", "55P03"];

pub fn is_contention(fault: &Fault) -> bool {
    matches!(fault, Fault::Postgres(error) if has_class(error, &CONTENTION))
}

pub fn is_caused_by_contention(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref())
        .any(|error| has_class(error, &CONTENTION))
}

/// One value of each row.
pub fn column<'a, Row, T>(rows: &'a [Row], value: impl Fn(&'a Row) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}
