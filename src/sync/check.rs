//! The background check: goes round the vouchers in Redis, and has whatever differs from Postgres
//! put right. Every repair is conditional on what was seen, so all instances can run it at once.

use std::time::Duration;

use chrono::TimeDelta;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::archive::archive;
use super::compare::{Comparison, Finding, compare};
use super::rows::{CAMPAIGN_ROW, CampaignRow};
use super::{close, close_if_missing, reassert};
use crate::domain::{CampaignId, Shard, Time, VoucherId};
use crate::gate::{GateState, Stores};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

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
}

impl BackgroundCheck {
    pub fn new(stores: Stores, retention: TimeDelta) -> Self {
        let (after, last_page_took) = (VoucherId::default(), Duration::ZERO);
        Self { stores, retention, after, last_page_took }
    }

    async fn check_shard(&self, shard: Shard, page: &[VoucherId]) -> Result<(), Fault> {
        let ids: Vec<_> = page.iter().copied().filter(|id| id.shard() == shard).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let (comparisons, latest) = compare(&self.stores, shard, &ids).await?;
        // A repair that Redis refuses must not keep the others from being made.
        let on_sale = comparisons.iter().filter(|comparison| !comparison.stored.archived);
        let campaigns: Vec<_> =
            on_sale.filter_map(|comparison| comparison.stored.campaign_id).collect();
        let mut outcome = self.check_campaigns(shard, &campaigns).await;
        let mut missing = 0;
        for comparison in comparisons {
            outcome = outcome.and(self.repair(&comparison, latest.now).await);
            if matches!(outcome, Err(Fault::Silent(_))) {
                return outcome;
            }
            // Each of a campaign's would close it again, so they had better come together.
            let is_alone = comparison.stored.campaign_id.is_none();
            if is_alone
                && !comparison.stored.archived
                && comparison.after.state == GateState::Missing
            {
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

    /// Their buyers go wrong only together with a voucher's, whose rebuild is followed by theirs, so there
    /// are no counts to compare.
    async fn check_campaigns(&self, shard: Shard, ids: &[CampaignId]) -> Result<(), Fault> {
        if ids.is_empty() {
            return Ok(());
        }
        let Stores { db, gates } = &self.stores;
        let query = sqlx::query_as(sql!("SELECT {CAMPAIGN_ROW} FROM campaigns WHERE id = ANY($1)"));
        let rows: Vec<CampaignRow> = query.bind(ids).fetch_all(db).await?;
        let ids: Vec<_> = rows.iter().map(|row| row.id.into()).collect();
        for (row, gate) in rows.iter().zip(gates.inspect(shard, &ids).await?.gates) {
            if gate.state != GateState::Open {
                close_if_missing(&self.stores, row.id.into()).await?;
            } else if gate.version < row.version {
                gates.apply(shard, &[&row.update()]).await?;
            }
        }
        Ok(())
    }

    async fn is_soon_rebuilt(&self, id: VoucherId) -> Result<bool, Fault> {
        for _ in 0..40 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let gates = self.stores.gates.inspect(id.shard(), &[id.into()]).await?.gates;
            if gates.iter().all(|gate| gate.state != GateState::Closed) {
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
            Finding::TermsDiffer if !gate.is_changing => {
                return reassert(&self.stores, id, gate.version).await;
            }
            Finding::Sound | Finding::Archived | Finding::JustRebuilt | Finding::TermsDiffer => {
                return Ok(());
            }
            Finding::NoGate => return close_if_missing(&self.stores, id.into()).await,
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
        let query = sqlx::query_scalar(sql!(
            "SELECT id FROM vouchers WHERE NOT archived AND id > $1 ORDER BY id LIMIT $2"
        ));
        let page: Vec<VoucherId> =
            query.bind(self.after).bind(PAGE as i64).fetch_all(&self.stores.db).await?;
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
