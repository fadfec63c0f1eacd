//! The record of what is to be sent to whom, and how that went.

use strum::VariantArray;

use super::feed::Interest;
use super::webhooks::IS_ITS_CURSOR;
use super::{Endpoint, Feed};
use crate::domain::{Delivery, DeliveryId, DeliveryStatus, EventId, Family, Page, Paging};
use crate::infra::postgres::Db;
use crate::infra::{Fault, Server, sql};

const DELIVERY: &str = Delivery::COLUMNS;

/// The id that the latest event has, or will have.
pub(super) const LATEST_EVENT: &str = "(
    SELECT last_event + (SELECT coalesce(sum(cardinality(subjects)), 0) FROM event_batches WHERE last_event IS NULL) FROM event_log
)";

/// An endpoint gets the events from the first time that an instance starts with it.
pub async fn register(db: &mut sqlx::PgConnection, endpoints: &[Endpoint]) -> Result<(), Fault> {
    for Endpoint { name, .. } in endpoints {
        let insert = sqlx::query_scalar(sql!(
            "INSERT INTO webhook_cursors (endpoint, last_event) VALUES ($1, {LATEST_EVENT})
             ON CONFLICT (endpoint) DO UPDATE SET seen_at = now() RETURNING made_as IS NOT NULL"
        ));
        if insert.bind(name).fetch_one(&mut *db).await? {
            return Err(Server::Postgres.unusable(format!(
                "SECKILL_WEBHOOKS has `{name}`, which was made through the API too"
            )));
        }
    }
    Ok(())
}

/// Makes out deliveries for an endpoint's next events. Tells whether there were any.
pub(super) async fn make_out(feed: &Feed, endpoint: &Endpoint) -> Result<bool, Fault> {
    let Endpoint { name: endpoint, nonce, families, shop, .. } = endpoint;
    // Codes are masked as they are sent, by what the endpoint may see then.
    let (db, interest) = (&feed.db, Interest { families, shop: shop.as_ref(), sees_codes: true });
    let cursor = sqlx::query_as(sql!(
        "SELECT webhook_cursors.last_event, greatest(webhook_cursors.last_event, last_pruned), event_log.last_event
         FROM webhook_cursors, event_log WHERE endpoint = $1"
    ));
    let (cursor, start, head): (EventId, EventId, EventId) =
        cursor.bind(endpoint).fetch_one(db).await?;
    let page = feed.read_on(&interest, &Paging { starting_after: Some(start), limit: 500 }).await?;
    let Some(Page { data: events, has_more }) = page else { return Ok(false) };
    // The cursor passes the events that this endpoint does not want too, or they could not be pruned.
    let last = events.last().map(|event| event.id).max((!has_more).then_some(head));
    let Some(last) = last.filter(|last| *last > cursor) else { return Ok(false) };

    // Of two instances that read the same events, only one moves the cursor.
    let insert = sqlx::query(
        sql!("WITH moved AS (
             UPDATE webhook_cursors SET last_event = $3 WHERE {IS_ITS_CURSOR} AND last_event = $7 RETURNING 1
         )
         INSERT INTO deliveries (endpoint, event_id, event_type, body)
         SELECT $1, event.* FROM moved, unnest($4::bigint[], $5::text[], $6::text[]) AS event"),
    );
    let (ids, kinds, bodies): (Vec<_>, Vec<_>, Vec<_>) = (events.iter())
        .map(|event| (event.id, event.kind.as_str(), serde_json::json!(event).to_string()))
        .collect();
    insert
        .bind(endpoint)
        .bind(nonce)
        .bind(last)
        .bind(ids)
        .bind(kinds)
        .bind(bodies)
        .bind(cursor)
        .execute(db)
        .await?;
    Ok(true)
}

pub async fn list(
    db: &Db,
    status: Option<DeliveryStatus>,
    paging: &Paging<DeliveryId>,
) -> Result<Page<Delivery>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {DELIVERY} FROM deliveries WHERE ($1::text IS NULL OR status = $1) AND ($2::bigint IS NULL OR id < $2)
         ORDER BY id DESC LIMIT $3"));
    let query = query.bind(status).bind(paging.starting_after).bind(paging.rows_to_fetch());
    Ok(paging.page(query.fetch_all(db).await?))
}

/// One that was delivered has no body, and gets it from its event again. So it is not found once that is pruned.
pub async fn send_again(feed: &Feed, id: DeliveryId) -> Result<Option<Delivery>, Fault> {
    let event = sqlx::query_scalar(sql!("SELECT event_id FROM deliveries WHERE id = $1"));
    let Some(event): Option<EventId> = event.bind(id).fetch_optional(&feed.db).await? else {
        return Ok(None);
    };
    let interest = Interest { families: Family::VARIANTS, shop: None, sees_codes: true };
    let page = feed
        .read_on(&interest, &Paging { starting_after: Some(EventId(event.0 - 1)), limit: 1 })
        .await?;
    let body = page.into_iter().flat_map(|page| page.data).find(|found| found.id == event);
    let update = sqlx::query_as(sql!(
        "UPDATE deliveries SET status = 'pending', body = coalesce(body, $2), attempts = 0, next_attempt_at = now(), updated_at = now()
         WHERE id = $1 AND coalesce(body, $2) IS NOT NULL RETURNING {DELIVERY}"
    ));
    let body = body.map(|event| serde_json::json!(event).to_string());
    Ok(update.bind(id).bind(body).fetch_optional(&feed.db).await?)
}
