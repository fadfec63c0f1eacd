//! Lines of a message that can never be stored are set aside in Postgres, so that they block
//! nothing and are not lost.

use sqlx::PgExecutor;

use crate::domain::Shard;
use crate::infra::Fault;
use crate::infra::postgres::timely;

pub(super) async fn park(
    db: impl PgExecutor<'_>,
    shard: Shard,
    line: &[u8],
    reason: &str,
) -> Result<(), Fault> {
    // The reason may quote the line, and must be storable whatever that holds.
    let reason: String = reason.chars().take(500).filter(|c| matches!(c, ' '..='~')).collect();
    let insert = sqlx::query(
        "INSERT INTO parked_messages (shard, body, reason) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
    );
    timely(insert.bind(shard.index() as i16).bind(line).bind(&reason).execute(db)).await?;
    tracing::error!(%shard, reason, "message parked");
    Ok(())
}
