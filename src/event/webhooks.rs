//! Whether each endpoint is being sent to.

use super::Endpoint;
use super::reply::Reply;
use crate::domain::{Label, Page, Paging, Webhook};
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};

pub(super) const WEBHOOK: &str =
    "endpoint AS id, split_part(made_as ->> 'url', '/', 3) AS host, made_as ->> 'shop_id' AS shop_id, stopped_at,
     CASE WHEN waits_until > now() THEN waits_until END AS waits_until";
/// An endpoint from the settings that no instance has any longer is forgotten.
pub const IS_IN_USE: &str = "(made_as IS NOT NULL OR seen_at > now() - interval '1 hour')";
/// Of a cursor, given an endpoint's name and nonce: it is that one's, and no later one's of the same name.
pub(super) const IS_ITS_CURSOR: &str =
    "endpoint = $1 AND made_as ->> 'nonce' IS NOT DISTINCT FROM $2";

pub(super) async fn is_open(db: &Db, endpoint: &Endpoint) -> Result<bool, Fault> {
    let query = sqlx::query_scalar(sql!(
        "SELECT stopped_at IS NULL AND coalesce(waits_until <= now(), true) FROM webhook_cursors WHERE {IS_ITS_CURSOR}"
    ));
    Ok(query.bind(&endpoint.name).bind(&endpoint.nonce).fetch_optional(db).await?.unwrap_or(false))
}

/// Does as the receiver has asked, for all of its deliveries.
pub(super) async fn heed(
    db: &Db,
    Endpoint { name, nonce, .. }: &Endpoint,
    replies: &[Reply],
) -> Result<(), Fault> {
    let is_gone = replies.contains(&Reply::Gone);
    let wait = replies.iter().filter_map(Reply::retry_after).max();
    if !is_gone && wait.is_none() {
        return Ok(());
    }
    if is_gone {
        tracing::error!(endpoint = name, "a webhook endpoint answered 410, and is stopped");
    }
    let update = sqlx::query(sql!(
        "UPDATE webhook_cursors SET stopped_at = coalesce(stopped_at, CASE WHEN $4 THEN now() END),
             waits_until = greatest(waits_until, now() + $3 * interval '1 second')
         WHERE {IS_ITS_CURSOR}"
    ));
    let update =
        update.bind(name).bind(nonce).bind(wait.map(|wait| wait.as_secs_f64())).bind(is_gone);
    Ok(update.execute(db).await.map(drop)?)
}

/// For how many seconds the longest waiting event has been due, over the endpoints that are being sent to.
pub async fn lag(db: &Db) -> Result<f64, Fault> {
    let query = sqlx::query_scalar(sql!(
        "SELECT greatest(extract(epoch FROM now() - min(least(
             (SELECT happened_at FROM event_batches WHERE last_event > cursors.last_event ORDER BY last_event LIMIT 1),
             (SELECT happened_at FROM event_batches WHERE last_event IS NULL ORDER BY id LIMIT 1),
             (SELECT min(next_attempt_at) FROM deliveries WHERE endpoint = cursors.endpoint AND status = 'pending')
         ))), 0)::float8
         FROM webhook_cursors AS cursors WHERE stopped_at IS NULL AND {IS_IN_USE}"
    ));
    Ok(query.fetch_one(db).await?)
}

pub async fn list(db: &Db, paging: &Paging<Label>) -> Result<Page<Webhook>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {WEBHOOK} FROM webhook_cursors WHERE {IS_IN_USE} AND ($1::text IS NULL OR endpoint > $1)
         ORDER BY endpoint LIMIT $2"
    ));
    let query = query.bind(&paging.starting_after).bind(paging.rows_to_fetch());
    Ok(paging.page(query.fetch_all(db).await?))
}

pub async fn resume(db: &Db, name: &Label) -> Result<Option<Webhook>, Fault> {
    let update = sqlx::query_as(sql!(
        "UPDATE webhook_cursors SET stopped_at = NULL, waits_until = NULL WHERE endpoint = $1 RETURNING {WEBHOOK}"
    ));
    Ok(update.bind(name).fetch_optional(db).await?)
}
