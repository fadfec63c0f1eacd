//! The background check: goes round the vouchers in Redis, and has whatever differs from Postgres
//! put right. Every repair is conditional on what was seen, so all instances can run it at once.

use std::time::Duration;

use chrono::TimeDelta;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::archive::archive;
use super::compare::{Comparison, Finding, STORED, Stored, compare};
use super::rows::{CAMPAIGN_ROW, CampaignRow};
use super::{close, close_if_missing, reassert};
use crate::domain::{CampaignId, Shard, Time, VoucherId};
use crate::gate::{GateState, Stores};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

const PAGE: usize = 500;
/// After a wipe, the rebuild that a buyer asks for queues behind no more than this many of the check's.
const REBUILDS_AHEAD: usize = 4;
const REST: Duration = Duration::from_millis(700);
/// For each voucher that a round has compared, so that a large catalogue takes longer rather than more of a core.
const MORE_REST: Duration = Duration::from_millis(2);

pub struct BackgroundCheck {
    stores: Stores,
    /// How long an ended sale stays in Redis.
    retention: TimeDelta,
    after: VoucherId,
    rest: Duration,
}

impl BackgroundCheck {
    pub fn new(stores: Stores, retention: TimeDelta) -> Self {
        Self { stores, retention, after: VoucherId::default(), rest: REST }
    }

    /// Those that a glance does not show to be sound, or that may be due for archiving.
    async fn worth_comparing(&self, page: &[Stored]) -> Vec<VoucherId> {
        let (gates, ids) =
            (&self.stores.gates, Vec::from_iter(page.iter().map(|stored| stored.id)));
        let (glances, buyers) = tokio::join!(gates.glance(&ids), gates.count_buyers(&ids));
        let over_by = chrono::Utc::now() - self.retention;
        let all = page.iter().zip(glances).zip(buyers).filter(|((stored, glance), buyers)| {
            let is_sound = glance.is_some_and(|(gate, holders)| {
                Some(holders) == *buyers && stored.is_matched_by(gate)
            });
            !is_sound || stored.ends_at.is_some_and(|end| end <= over_by)
        });
        all.map(|((stored, _), _)| stored.id).collect()
    }

    async fn check_shard(
        &self,
        shard: Shard,
        page: &[Stored],
        doubtful: &[VoucherId],
    ) -> Result<(), Fault> {
        let own = Vec::from_iter(page.iter().filter(|stored| stored.id.shard() == shard));
        let ids = Vec::from_iter(doubtful.iter().copied().filter(|id| id.shard() == shard));
        let (comparisons, latest) = match (own.is_empty(), ids.is_empty()) {
            (true, _) => return Ok(()),
            (_, true) => (Vec::new(), self.stores.gates.inspect(shard, &[]).await?),
            _ => compare(&self.stores, shard, &ids).await?,
        };
        // A repair that Redis refuses must not keep the others from being made.
        let campaigns = Vec::from_iter(own.iter().filter_map(|stored| stored.campaign_id));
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
        let query = sqlx::query_as(sql!(
            "SELECT {STORED} WHERE NOT archived AND id > $1 ORDER BY id LIMIT {PAGE}"
        ));
        let mut page: Vec<Stored> = query.bind(self.after).fetch_all(&self.stores.db).await?;
        self.after = page.get(PAGE - 1).map(|last| last.id).unwrap_or_default();
        // Those that are known to be wrong do not wait for their turn.
        let reported = sqlx::query_as(sql!(
            "SELECT {STORED} WHERE needs_rebuild AND NOT archived LIMIT {PAGE}"
        ));
        let mut reported: Vec<Stored> = reported.fetch_all(&self.stores.db).await?;
        reported.retain(|one| page.iter().all(|other| other.id != one.id));
        page.append(&mut reported);

        let doubtful = self.worth_comparing(&page).await;
        // Under Cluster, one primary's outage must not keep the other shards from healing.
        let shards =
            join_all(Shard::all().map(|shard| self.check_shard(shard, &page, &doubtful))).await;
        // In a rush, selling comes first.
        self.rest =
            (started.elapsed() * 10).max(REST + MORE_REST * page.len() as u32).min(REST * 3);
        shards.into_iter().collect::<Result<(), _>>().map(|()| Progress::Idle)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(self.rest).await;
    }
}
