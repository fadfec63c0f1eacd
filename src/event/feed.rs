//! Events in order. Their ids have no gaps, and none appears behind a reader.

use std::collections::HashMap;

use sqlx::PgPool;

use crate::domain::{Event, EventId, OrderId, Page, Paging, Subject, Time};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};
use crate::order::read::list;
use crate::order::settle::pay;

/// Gives ids to events that have been committed since. Tells whether there were any.
pub(super) async fn number(db: impl sqlx::PgExecutor<'_>) -> Result<bool, Fault> {
    timely(sqlx::query_scalar(sql!("SELECT number_events() > 0")).fetch_one(db)).await
}

/// `None` if events after the cursor have been pruned.
pub async fn read(db: &PgPool, paging: &Paging<EventId>) -> Result<Option<Page<Event>>, Fault> {
    number(db).await?;
    let query = sqlx::query_as(
        sql!("WITH cursor AS (SELECT coalesce($1, last_pruned) AS id FROM event_log),
         start AS ( -- after a restore from a backup, ids jump
             SELECT greatest(id, (
                 SELECT first_event - 1 FROM event_batches WHERE last_event > cursor.id ORDER BY last_event LIMIT 1
             )) AS after FROM cursor
         )
         SELECT first_event + place - 1, type, happened_at, subject
         FROM start, LATERAL (
             SELECT * FROM event_batches WHERE last_event > after ORDER BY last_event LIMIT $2
         ) AS batch, unnest(subjects) WITH ORDINALITY AS each (subject, place)
         WHERE first_event - after <= $2 AND first_event + place - 1 > after
         ORDER BY 1 LIMIT $2"),
    );
    let rows: Vec<(EventId, String, Time, i64)> =
        timely(query.bind(paging.starting_after).bind(paging.rows_to_fetch()).fetch_all(db))
            .await?;
    let last_pruned: EventId =
        timely(sqlx::query_scalar(sql!("SELECT last_pruned FROM event_log")).fetch_one(db)).await?;
    if paging.starting_after.is_some_and(|cursor| cursor < last_pruned) {
        return Ok(None);
    }

    let Page { data: rows, has_more } = paging.page(rows);
    let ids: Vec<_> = rows.iter().map(|(.., subject)| OrderId(*subject)).collect();
    let orders: HashMap<_, _> = list::by_ids(db, &ids).await?;
    let mut events = Vec::new();
    for (id, kind, timestamp, subject) in rows {
        let data = match kind.strip_prefix("order.").and_then(|status| status.parse().ok()) {
            Some(status) => orders
                .get(&OrderId(subject))
                .map(|order| Subject::Order(order.clone().as_it_was(status, timestamp))),
            None => pay::by_serial(db, subject)
                .await?
                .map(|payment| Subject::Payment(payment.as_it_was_recorded())),
        };
        events.extend(data.map(|data| Event { id, kind, timestamp, data }));
    }
    Ok(Some(Page { data: events, has_more }))
}
