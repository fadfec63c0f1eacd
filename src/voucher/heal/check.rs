//! The background check: goes round the vouchers in Redis, and has whatever differs from Postgres
//! put right. Every repair is conditional on what was seen, so all instances can run it at once.

use std::time::Duration;

use chrono::TimeDelta;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::archive::archive;
use super::compare::{Comparison, Finding, compare};
use super::{campaigns, close, close_missing_unless_gone};
use crate::domain::{Shard, Time, VoucherId};
use crate::gate::{LAYOUT, State, Stores};
use crate::infra::postgres::{schema, timely};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};
use crate::voucher::change;

const PAGE: usize = 2000;
/// After a wipe, the rebuild that a buyer asks for queues behind no more than this many of the check's.
const REBUILDS_AHEAD: usize = 4;
const REST: Duration = Duration::from_millis(700);

pub struct BackgroundCheck {
    stores: Stores,
    /// How long an ended sale stays in Redis.
    retention: TimeDelta,
    after: VoucherId,
    last_page_took: Duration,
    is_upgrade_finished: bool,
}

impl BackgroundCheck {
    pub fn new(stores: Stores, retention: TimeDelta) -> Self {
        let (after, last_page_took) = (VoucherId::default(), Duration::ZERO);
        Self { stores, retention, after, last_page_took, is_upgrade_finished: false }
    }

    async fn check_shard(&self, shard: Shard, page: &[VoucherId]) -> Result<(), Fault> {
        let ids: Vec<_> = page.iter().copied().filter(|id| id.shard() == shard).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let (comparisons, latest) = compare(&self.stores, shard, &ids).await?;
        // Redis forgets this with its data, and a new shard has never been told.
        if self.is_upgrade_finished && latest.layout < LAYOUT {
            self.stores.gates.shut_out_older_releases(shard).await?;
        }
        // A repair that Redis refuses must not keep the others from being made.
        let on_sale = comparisons.iter().filter(|comparison| !comparison.stored.archived);
        let campaigns: Vec<_> =
            on_sale.filter_map(|comparison| comparison.stored.campaign_id).collect();
        let mut outcome = campaigns::check(&self.stores, shard, &campaigns).await;
        let mut missing = 0;
        for comparison in comparisons {
            outcome = outcome.and(self.repair(&comparison, latest.now).await);
            if matches!(outcome, Err(Fault::Silent(_))) {
                return outcome;
            }
            // Each of a campaign's would close it again, so they had better come together.
            let is_alone = comparison.stored.campaign_id.is_none();
            if is_alone && !comparison.stored.archived && comparison.after.state == State::Missing {
                missing += 1;
                if missing % REBUILDS_AHEAD == 0
                    && !self.is_soon_rebuilt(comparison.stored.id).await?
                {
                    break;
                }
            }
        }
        if latest.backlog > 0 && (latest.now - latest.waiting_since()).num_seconds() >= 2 {
            self.stores.gates.flush(shard, latest.accepted_through).await?;
        }
        outcome
    }

    async fn is_soon_rebuilt(&self, id: VoucherId) -> Result<bool, Fault> {
        for _ in 0..40 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let gates = self.stores.gates.inspect(id.shard(), &[id]).await?.gates;
            if gates.iter().all(|gate| gate.state != State::Closed) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn repair(&self, comparison: &Comparison, now: Time) -> Result<(), Fault> {
        let (id, gate) = (comparison.stored.id, &comparison.after);
        let is_long_over = comparison.stored.ends_at.is_some_and(|end| now - end >= self.retention);
        let (generation, cause) = match comparison.finding() {
            Finding::Sound if is_long_over => return archive(&self.stores, comparison).await,
            Finding::Sound if !gate.has_edition => {
                return change::reassert(&self.stores, id, gate.version).await;
            }
            Finding::Sound | Finding::Archived | Finding::Unsettled => return Ok(()),
            Finding::TermsDiffer => return change::reassert(&self.stores, id, gate.version).await,
            Finding::NoGate => return close_missing_unless_gone(&self.stores, id).await,
            Finding::Drift(drift) => (gate.position.generation, drift.to_string()),
        };
        close(&self.stores, id.into(), generation, &cause).await
    }
}

impl Worker for BackgroundCheck {
    // Metrics have this label, so it stays.
    const STEP: &str = "keeper";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let started = Instant::now();
        if !self.is_upgrade_finished && schema::is_finished(&self.stores.db).await? {
            self.is_upgrade_finished = true;
            // Or a shard's first sale would begin without leases. One that is missed is told later.
            let _ = self.stores.gates.shut_out_older_releases_everywhere().await;
        }
        // A voucher's creator gets a second in which to open its gate.
        let query = sqlx::query_scalar(
            sql!("SELECT id FROM vouchers
             WHERE NOT archived AND id > $1 AND (opening_until > now()) IS NOT TRUE
                 AND created_at NOT BETWEEN now() - interval '1 second' AND now() + interval '1 second'
             ORDER BY id LIMIT $2"),
        );
        let page: Vec<VoucherId> =
            timely(query.bind(self.after).bind(PAGE as i64).fetch_all(&self.stores.db)).await?;
        self.after = page.get(PAGE - 1).copied().unwrap_or_default();

        // Under Cluster, one primary's outage must not keep the other shards from healing.
        let shards = join_all(Shard::all().map(|shard| self.check_shard(shard, &page))).await;
        self.last_page_took = started.elapsed();
        shards.into_iter().collect::<Result<(), _>>().map(|()| Progress::Idle)
    }

    async fn rest(&mut self) {
        // In a rush, selling comes first.
        tokio::time::sleep((self.last_page_took * 10).clamp(REST, REST * 3)).await;
    }
}
