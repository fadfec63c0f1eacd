//! Postgres has lost more than the journal has. It stays out of use until an operator accepts that, since
//! until then they may yet find a later backup.

use super::shift::Shift;
use crate::domain::{Gap, JournalPosition, Time};
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};
use crate::order::pipeline::Recorder;

const GAP: &str = "gap_after AS after, gap_before AS before, is_gap_accepted AS accepted";

/// The journal has all since that position. With none, it has a hole that could be anywhere.
pub(super) async fn note(
    shift: &Shift<'_>,
    whole_since: Option<JournalPosition>,
) -> Result<(), Fault> {
    let update = sqlx::query_as(sql!(
        "UPDATE rollback_check SET gap_after = ran_until, gap_before = greatest(ran_until, coalesce($1, now()))
         FROM payment_clock RETURNING {GAP}"
    ));
    let mut tx = shift.begin().await?;
    let since = whole_since.and_then(|position| Time::from_timestamp_micros(position.0));
    let Gap { after, before, .. } = update.bind(since).fetch_one(&mut tx).await?;
    tracing::error!(%after, %before, "Postgres has lost more than the journal has; see `seckill repair gap`");
    tx.commit().await
}

pub(super) async fn is_accepted(db: &Db) -> Result<bool, Fault> {
    Ok(sqlx::query_scalar(sql!("SELECT is_gap_accepted FROM rollback_check")).fetch_one(db).await?)
}

/// This and the next need a connection that is not held back.
pub async fn find(db: &Db) -> Result<Option<Gap>, Fault> {
    let query =
        sqlx::query_as(sql!("SELECT {GAP} FROM rollback_check WHERE gap_after IS NOT NULL"));
    Ok(query.fetch_optional(db).await?)
}

pub async fn accept(db: &Db) -> Result<Option<Gap>, Fault> {
    let update = sqlx::query_as(sql!(
        "UPDATE rollback_check SET is_gap_accepted = true WHERE gap_after IS NOT NULL RETURNING {GAP}"
    ));
    Ok(update.fetch_optional(db).await?)
}
