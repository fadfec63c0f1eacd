//! Notices that Postgres has gone back in time, and gives it back what it has lost.
//!
//! Any restart, promotion or restore may have lost committed work. So the instances' pools hold back from a
//! Postgres in a new life until one of them has replayed what the journal has beyond it: until then nothing
//! is stored, expired, rebuilt or numbered on top of a history with a hole in it.

mod batch;
mod check;
pub mod gap;
mod ids;
pub mod repairs;
mod replay;
mod salvage;
mod shift;

use std::time::Duration;

use sqlx::FromRow;

use crate::gate::{JournalHead, Stamp, Stores};
use crate::infra::postgres::Primary;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, Server, sql};
use crate::sync::{self, STAMP};

#[derive(FromRow)]
struct Footing {
    is_checked: bool,
    awaits_operator: bool,
    #[sqlx(flatten)]
    stamp: Stamp,
    #[sqlx(skip)]
    head: JournalHead,
}

impl Footing {
    /// Redis is read first, so that whatever it has seen is older than what Postgres shows.
    async fn of(Stores { db, gates }: &Stores) -> Result<Self, Fault> {
        let (deployment, head) = tokio::try_join!(gates.deployment(), gates.journal_head())?;
        let query = sqlx::raw_sql(sql!(
            "SELECT compared_life IS NOT DISTINCT FROM postgres_life() AS is_checked,
                 gap_after IS NOT NULL AND NOT is_gap_accepted AS awaits_operator, {STAMP}
             FROM rollback_check, journal"
        ));
        let own = Self::from_row(&query.fetch_one(db).await?)?;
        if deployment.is_some_and(|id| id != own.stamp.deployment) {
            return Err(Fault::Foreign(Server::Redis));
        }
        Ok(Self { head, ..own })
    }

    fn is_behind(&self) -> bool {
        self.head.marked > self.stamp.mark || self.head.epoch > self.stamp.epoch
    }
}

/// Whether Postgres lacks what Redis knows it to have had.
pub async fn is_behind(stores: &Stores) -> Result<bool, Fault> {
    Ok(Footing::of(stores).await?.is_behind())
}

/// Whether Postgres has yet to be compared with Redis, or is plainly behind it.
pub async fn is_in_doubt(stores: &Stores) -> Result<bool, Fault> {
    Footing::of(stores).await.map(|now| now.is_behind() || !now.is_checked)
}

/// Checks each new life of Postgres, and in between keeps Redis told of how far Postgres has got.
pub struct RollbackWatch {
    /// Its connection is not held back.
    pub stores: Stores,
    pub primary: Primary,
}

impl Worker for RollbackWatch {
    const STEP: &str = "rollback";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let (Stores { db, gates }, now) = (&self.stores, Footing::of(&self.stores).await?);
        if now.is_checked && !now.is_behind() {
            let head = match now.head.marked < now.stamp.mark {
                true => gates.append(&now.stamp, &[], false).await?,
                false => now.head,
            };
            if head.has_forgotten {
                Box::pin(sync::after_loss_in_redis(&self.stores)).await?;
            }
            return Ok(Progress::Idle);
        }

        if now.is_checked {
            sqlx::query(sql!("UPDATE rollback_check SET compared_life = ''")).execute(db).await?;
        }
        self.primary.retire_checked_connections();
        if now.awaits_operator {
            return Ok(Progress::Idle);
        }
        match Box::pin(check::run(&self.stores)).await {
            Err(Fault::Locked) => tokio::time::sleep(Duration::from_millis(100)).await,
            outcome => outcome?,
        }
        Ok(Progress::Busy)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(400)).await;
    }
}
