//! The record of what is to be sent to whom, and how that went.

use super::feed::Interest;
use super::{Endpoint, Feed};
use crate::domain::{Delivery, DeliveryId, DeliveryStatus, EventId, Page, Paging};
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};

const DELIVERY: &str = Delivery::COLUMNS;

/// An endpoint gets the events from the first time that an instance starts with it.
pub async fn register(db: &mut sqlx::PgConnection, endpoints: &[Endpoint]) -> Result<(), Fault> {
    for endpoint in endpoints {
        let insert = sqlx::query(
            sql!("INSERT INTO webhook_cursors (endpoint, last_event)
             SELECT $1, last_event + (
                 SELECT coalesce(sum(cardinality(subjects)), 0) FROM event_batches WHERE last_event IS NULL
             ) FROM event_log
             ON CONFLICT DO NOTHING"),
        );
        insert.bind(&endpoint.name).execute(&mut *db).await?;
    }
    Ok(())
}

/// Makes out deliveries for an endpoint's next events. Tells whether there were any.
pub(super) async fn make_out(feed: &Feed, endpoint: &Endpoint) -> Result<bool, Fault> {
    let (db, interest, endpoint) =
        (&feed.db, Interest { families: &endpoint.families, shop: None }, &endpoint.name);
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
             UPDATE webhook_cursors SET last_event = $3 WHERE endpoint = $1 AND last_event = $2 RETURNING 1
         )
         INSERT INTO deliveries (endpoint, event_id, event_type, body)
         SELECT $1, event.* FROM moved, unnest($4::bigint[], $5::text[], $6::text[]) AS event"),
    );
    let (ids, kinds, bodies): (Vec<_>, Vec<_>, Vec<_>) = (events.iter())
        .map(|event| (event.id, event.kind.as_str(), serde_json::json!(event).to_string()))
        .collect();
    insert
        .bind(endpoint)
        .bind(cursor)
        .bind(last)
        .bind(ids)
        .bind(kinds)
        .bind(bodies)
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

pub async fn send_again(db: &Db, id: DeliveryId) -> Result<Option<Delivery>, Fault> {
    let update = sqlx::query_as(sql!("UPDATE deliveries SET status = 'pending', attempts = 0, next_attempt_at = now(), updated_at = now()
         WHERE id = $1 RETURNING {DELIVERY}"));
    Ok(update.bind(id).fetch_optional(db).await?)
}
