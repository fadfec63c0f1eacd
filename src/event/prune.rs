//! Forgets old events and finished deliveries.

use std::time::Duration;

use super::{Endpoint, feed};
use crate::infra::postgres::Db;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

pub struct Pruner {
    pub db: Db,
    pub retention: Duration,
    pub endpoints: Vec<Endpoint>,
}

impl Worker for Pruner {
    const STEP: &str = "pruning";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let (db, seconds) = (&self.db, self.retention.as_secs_f64());
        let names: Vec<_> = self.endpoints.iter().map(|endpoint| endpoint.name.as_str()).collect();
        let still_in_use = sqlx::query(sql!(
            "UPDATE webhook_cursors SET seen_at = now() WHERE endpoint = ANY($1)"
        ));
        still_in_use.bind(names).execute(db).await?;
        feed::number(db).await?;

        // Events go from the start only, and not before every endpoint in use has its deliveries. One shop's
        // holds them all up for a week at most.
        let events = sqlx::query(
            sql!("WITH oldest AS (
                 SELECT last_event, bool_and(
                     happened_at < now() - $1 * interval '1 second' AND last_event <= ALL(
                         SELECT last_event FROM webhook_cursors WHERE (made_as IS NOT NULL OR seen_at > now() - interval '7 days')
                             AND (made_as ->> 'shop_id' IS NULL OR happened_at > now() - $1 * interval '1 second' - interval '7 days')
                     )
                 ) OVER (ORDER BY last_event) AS may_go
                 FROM event_batches WHERE last_event IS NOT NULL ORDER BY last_event LIMIT 5000
             ), mark AS (
                 UPDATE event_log SET last_pruned = (SELECT max(last_event) FROM oldest WHERE may_go)
                 WHERE last_pruned < (SELECT max(last_event) FROM oldest WHERE may_go)
                 RETURNING last_pruned
             )
             DELETE FROM event_batches WHERE last_event <= (SELECT last_pruned FROM mark)"),
        );
        let deliveries = sqlx::query(sql!(
            "DELETE FROM deliveries WHERE id = ANY(ARRAY(
                 SELECT id FROM deliveries
                 WHERE status <> 'pending' AND updated_at < now() - $1 * interval '1 second'
                 LIMIT 5000 FOR UPDATE SKIP LOCKED
             ))"
        ));
        let pruned = events.bind(seconds).execute(db).await?.rows_affected()
            + deliveries.bind(seconds).execute(db).await?.rows_affected();
        Ok(if pruned >= 5000 { Progress::Busy } else { Progress::Idle })
    }

    async fn rest(&mut self) {
        tokio::time::sleep(self.retention.min(Duration::from_secs(10))).await;
    }
}
