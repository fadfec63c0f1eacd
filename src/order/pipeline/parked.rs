//! Records of a message that can never be stored are set aside in Postgres, so that they block
//! nothing and are not lost.

use serde::{Serialize, Serializer};
use sqlx::PgExecutor;
use utoipa::ToSchema;

use super::message::Record;
use crate::domain::{CampaignId, Page, Paging, ParkedId, Shard, Time};
use crate::gate::{News, RebuildId, Stores, Update};
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};
use crate::sync;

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
    record: &[u8],
    reason: &str,
) -> Result<(), Fault> {
    // The reason may quote the record, and must be storable whatever that holds.
    let reason: String = reason.chars().take(500).filter(|c| matches!(c, ' '..='~')).collect();
    let insert = sqlx::query(sql!(
        "INSERT INTO parked_messages (shard, body, reason) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
    ));
    insert.bind(shard.index() as i16).bind(record).bind(&reason).execute(db).await?;
    tracing::error!(%shard, reason, "message parked");
    Ok(())
}

pub async fn list(db: &Db, paging: &Paging<ParkedId>) -> Result<Page<Parked>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT id, shard, reason, substr(body, 1, 4096) AS body, parked_at FROM parked_messages
         WHERE $1::bigint IS NULL OR id < $1 ORDER BY id DESC LIMIT $2"
    ));
    Ok(paging
        .page(query.bind(paging.starting_after).bind(paging.rows_to_fetch()).fetch_all(db).await?))
}

pub async fn remove(db: impl PgExecutor<'_>, id: ParkedId) -> Result<Option<Parked>, Fault> {
    let delete = sql!(
        "DELETE FROM parked_messages WHERE id = $1 RETURNING id, shard, reason, body, parked_at"
    );
    Ok(sqlx::query_as(delete).bind(id).fetch_optional(db).await?)
}

/// The update that takes its place has the record until the outbox does.
pub async fn replay(stores: &Stores, id: ParkedId) -> Result<Option<Parked>, Fault> {
    let mut tx = stores.db.begin().await?;
    let Some(parked) = remove(&mut tx, id).await? else { return Ok(None) };
    let shard = Shard::of(parked.shard.into());
    let voucher =
        Record::parse(&parked.body, shard).ok().and_then(|record| record.vouchers().next());
    let campaign = sqlx::query_scalar(sql!("SELECT max(campaign_id) FROM vouchers WHERE id = $1"));
    let campaign: Option<CampaignId> = campaign.bind(voucher).fetch_one(&mut tx).await?;
    let news = News::Resend { hex: hex::encode(&parked.body), rebuild: RebuildId::random() };
    let update =
        Update { shard, gate: voucher.map(Into::into), campaign: campaign.map(Into::into), news };
    let update = sync::write(&mut tx, vec![update]).await?;
    tx.commit().await?;
    if let Some(voucher) = voucher {
        tracing::info!(%voucher, "a parked order is being replayed, and its gate closes for a rebuild");
    }
    update.try_to_finish(stores).await?;
    Ok(Some(parked))
}
