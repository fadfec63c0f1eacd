//! Events in order. None appears behind a reader, and no id is used twice.

use std::collections::HashMap;

use sqlx::PgPool;

use crate::domain::{Event, EventId, OrderId, Page, Paging, Subject, Time};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};
use crate::order::read::list;
use crate::order::settle::pay;

/// Gives ids to events that have been committed since. Tells whether there were any.
pub async fn number(db: impl sqlx::PgExecutor<'_>) -> Result<bool, Fault> {
    timely(sqlx::query_scalar(sql!("SELECT number_events() > 0")).fetch_one(db)).await
}

pub enum BadCursor {
    /// Events after it have been pruned.
    Pruned,
    /// It is from a history that Postgres has lost, which parted from this one after that event.
    Lost { parted_after: EventId },
}

pub async fn read(
    db: &PgPool,
    paging: &Paging<EventId>,
) -> Result<Result<Page<Event>, BadCursor>, Fault> {
    let page = read_on(db, paging).await?;
    let query = sqlx::query_scalar(sql!(
        "SELECT after FROM event_gaps WHERE $1 > after AND $1 < through
         UNION ALL SELECT last_event FROM event_log WHERE $1 > last_event"
    ));
    Ok(match timely(query.bind(paging.starting_after).fetch_optional(db)).await? {
        Some(parted_after) => Err(BadCursor::Lost { parted_after }),
        None => page.ok_or(BadCursor::Pruned),
    })
}

/// `None` if events after the cursor have been pruned.
pub(super) async fn read_on(
    db: &PgPool,
    paging: &Paging<EventId>,
) -> Result<Option<Page<Event>>, Fault> {
    number(db).await?;
    let query = sqlx::query_as(sql!(
        "WITH cursor AS (SELECT coalesce($1, last_pruned) AS after FROM event_log),
         batches AS (
             SELECT after, first_event, type, happened_at, subjects,
                 sum(last_event - greatest(first_event - 1, after)) OVER (
                     ORDER BY last_event ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                 ) AS events_before
             FROM cursor, LATERAL (
                 SELECT * FROM event_batches WHERE last_event > after ORDER BY last_event LIMIT $2
             ) AS batch
         )
         SELECT first_event + place - 1, type, happened_at, subject
         FROM batches, unnest(subjects) WITH ORDINALITY AS each (subject, place)
         WHERE coalesce(events_before, 0) < $2 AND first_event + place - 1 > after
         ORDER BY 1 LIMIT $2"
    ));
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
                .map(|order| Subject::Order(order.clone().as_it_was(status, timestamp).into())),
            None => pay::by_serial(db, subject)
                .await?
                .map(|payment| Subject::Payment(payment.as_it_was_recorded())),
        };
        events.extend(data.map(|data| Event { id, kind, timestamp, data }));
    }
    Ok(Some(Page { data: events, has_more }))
}
