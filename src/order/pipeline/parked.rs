//! Lines of a message that can never be stored are set aside in Postgres, so that they block
//! nothing and are not lost.

use serde::{Serialize, Serializer};
use sqlx::{PgExecutor, PgPool};
use utoipa::ToSchema;

use super::message::Record;
use crate::domain::{Page, Paging, ParkedId, Shard, Time};
use crate::gate::{Resent, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

#[derive(Serialize, sqlx::FromRow, ToSchema)]
pub struct Parked {
    id: ParkedId,
    shard: i16,
    reason: String,
    /// Its first 4 KiB.
    #[serde(serialize_with = "excerpt")]
    #[schema(value_type = String)]
    body: Vec<u8>,
    #[schema(value_type = String, format = DateTime)]
    parked_at: Time,
}

fn excerpt<S: Serializer>(body: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(body.get(..4096).unwrap_or(body)))
}

pub async fn park(
    db: impl PgExecutor<'_>,
    shard: Shard,
    line: &[u8],
    reason: &str,
) -> Result<(), Fault> {
    // The reason may quote the line, and must be storable whatever that holds.
    let reason: String = reason.chars().take(500).filter(|c| matches!(c, ' '..='~')).collect();
    let insert = sqlx::query(sql!(
        "INSERT INTO parked_messages (shard, body, reason) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
    ));
    timely(insert.bind(shard.index() as i16).bind(line).bind(&reason).execute(db)).await?;
    tracing::error!(%shard, reason, "message parked");
    Ok(())
}

pub async fn list(db: &PgPool, paging: &Paging<ParkedId>) -> Result<Page<Parked>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT id, shard, reason, substr(body, 1, 4096) AS body, parked_at FROM parked_messages
         WHERE $1::bigint IS NULL OR id < $1 ORDER BY id DESC LIMIT $2"
    ));
    Ok(paging.page(
        timely(query.bind(paging.starting_after).bind(paging.rows_to_fetch()).fetch_all(db))
            .await?,
    ))
}

pub async fn remove(db: impl PgExecutor<'_>, id: ParkedId) -> Result<Option<Parked>, Fault> {
    let delete = sql!(
        "DELETE FROM parked_messages WHERE id = $1 RETURNING id, shard, reason, body, parked_at"
    );
    timely(sqlx::query_as(delete).bind(id).fetch_optional(db)).await
}

/// The removal commits only once the outbox has the line. Parking it again waits for that commit.
pub async fn replay(stores: &Stores, id: ParkedId) -> Result<Option<Parked>, Fault> {
    timely(async {
        let mut transaction = stores.db.begin().await?;
        let Some(parked) = remove(&mut *transaction, id).await? else { return Ok(None) };
        let shard = Shard::of(parked.shard.into());
        let voucher =
            Record::parse(&parked.body, shard).ok().and_then(|record| record.vouchers().next());
        let resent = stores.gates.resend(shard, &parked.body, voucher).await?;
        if let Some(voucher) = voucher.filter(|_| resent == Resent::QueuedAndClosed) {
            let cause = "a parked order is being replayed";
            tracing::info!(%voucher, cause, "gate closed for a rebuild");
            stores.gates.close_campaign_of(voucher).await?;
        }
        transaction.commit().await?;
        Ok::<_, Fault>(Some(parked))
    })
    .await
}
