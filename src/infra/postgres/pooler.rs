//! Tells a pooler in transaction mode, which keeps neither a session's settings nor its locks.

use sqlx::{Connection, PgConnection, Row};

use super::{DEADLINE, Found, PostgresUrl, find};
use crate::infra::{Fault, Server, sql};

/// The primary, with a connection outside any pool and its timeouts.
pub async fn find_in_session_mode(url: &PostgresUrl) -> Result<Found, Fault> {
    let mut found = find(url).await?;
    if Server::Postgres.within(DEADLINE, Box::pin(shares_sessions(&mut found))).await? {
        return Err(Server::Postgres.unusable(
            "its pooler is in transaction mode, which loses a session's settings and locks; \
             use a pooler in session mode, or the server's own address",
        ));
    }
    Ok(found)
}

/// In that mode a second client gets the first one's process, or the first gets another.
async fn shares_sessions(Found { db, options, .. }: &mut Found) -> sqlx::Result<bool> {
    let mut second = PgConnection::connect_with(options).await?;
    let own = process(db).await?;
    for _ in 0..3 {
        let mut transaction = second.begin().await?;
        if process(&mut transaction).await? == own || process(db).await? != own {
            return Ok(true);
        }
        transaction.rollback().await?;
    }
    second.close().await.map(|()| false)
}

async fn process(db: &mut PgConnection) -> sqlx::Result<i32> {
    sqlx::raw_sql(sql!("SELECT pg_backend_pid()")).fetch_one(db).await?.try_get(0)
}
