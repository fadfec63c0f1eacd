//! The background audit: goes round the vouchers in Redis, and has whatever differs from Postgres
//! put right. Every repair is conditional on what was seen, so all instances can run it at once.

use std::time::Duration;

use chrono::TimeDelta;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::archive::archive;
use super::compare::{Comparison, Finding, compare};
use super::{change, gate};
use crate::domain::{Shard, Time, VoucherId};
use crate::infra::postgres::timely;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, Stores};

const PAGE: usize = 2000;
const REST: Duration = Duration::from_millis(700);

pub struct Keeper {
    stores: Stores,
    /// How long an ended sale stays in Redis.
    retention: TimeDelta,
    after: VoucherId,
    last_page_took: Duration,
}

impl Keeper {
    pub fn new(stores: Stores, retention: TimeDelta) -> Self {
        Self { stores, retention, after: VoucherId::default(), last_page_took: Duration::ZERO }
    }

    async fn keep_shard(&self, shard: Shard, page: &[VoucherId]) -> Result<(), Fault> {
        let ids: Vec<_> = page.iter().copied().filter(|id| id.shard() == shard).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let (comparisons, latest) = compare(&self.stores, shard, &ids).await?;
        // A repair that Redis refuses must not keep the others from being made.
        let mut outcome = Ok(());
        for comparison in comparisons {
            outcome = outcome.and(self.repair(&comparison, latest.now).await);
            if matches!(outcome, Err(Fault::Silent(_))) {
                return outcome;
            }
        }
        if latest.backlog > 0 && (latest.now - latest.waiting_since).num_seconds() >= 2 {
            gate::probe(&self.stores, shard, latest.accepted_through).await?;
        }
        outcome
    }

    async fn repair(&self, comparison: &Comparison, now: Time) -> Result<(), Fault> {
        let (id, gate) = (comparison.books.id, &comparison.after);
        let is_long_over = comparison.books.ends_at.is_some_and(|end| now - end >= self.retention);
        let (generation, cause) = match comparison.finding() {
            Finding::Sound if is_long_over => return archive(&self.stores, comparison).await,
            Finding::Sound | Finding::Archived | Finding::Unsettled => return Ok(()),
            Finding::TermsDiffer => return change::reassert(&self.stores, id, gate.version).await,
            Finding::NoGate => return gate::close_missing(&self.stores, id).await,
            Finding::Drift(drift) => (gate.position.generation, drift.to_string()),
        };
        gate::close(&self.stores, id, generation, &cause).await
    }
}

impl Worker for Keeper {
    const STEP: &str = "keeper";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let started = Instant::now();
        // A voucher's creator gets a second in which to open its gate.
        let query = sqlx::query_scalar(
            "SELECT id FROM vouchers
             WHERE NOT archived AND id > $1
                 AND created_at NOT BETWEEN now() - interval '1 second' AND now() + interval '1 second'
             ORDER BY id LIMIT $2",
        );
        let page: Vec<VoucherId> =
            timely(query.bind(self.after).bind(PAGE as i64).fetch_all(&self.stores.db)).await?;
        self.after = page.get(PAGE - 1).copied().unwrap_or_default();

        // Under Cluster, one primary's outage must not keep the other shards from healing.
        let shards = join_all(Shard::all().map(|shard| self.keep_shard(shard, &page))).await;
        self.last_page_took = started.elapsed();
        shards.into_iter().collect::<Result<(), _>>().map(|()| Progress::Idle)
    }

    async fn rest(&mut self) {
        // In a rush, selling comes first.
        tokio::time::sleep((self.last_page_took * 10).clamp(REST, REST * 3)).await;
    }
}
