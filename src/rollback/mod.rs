//! Notices that Postgres has gone back in time, and gives it back what Redis still knows.
//!
//! Any restart, promotion or restore may have lost committed work. So the instances' pools hold
//! back from a Postgres in a new life until one of them has compared it with Redis: until then
//! nothing is stored, expired, rebuilt or numbered on top of a history with a hole in it.

mod check;
mod evidence;
mod ids;
mod lines;
mod orders;
pub mod repairs;
mod shift;
mod vouchers;

use std::time::{Duration, Instant};

use sqlx::PgExecutor;
use tokio::sync::watch;

use crate::domain::EventId;
use crate::event::feed;
use crate::gate::{Gates, Stores};
use crate::infra::postgres::{Db, Primary};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

#[derive(sqlx::FromRow)]
struct Headway {
    is_checked: bool,
    /// Every change of an order is an event, so this falls with any rollback that loses one.
    events: EventId,
    has_unnumbered: bool,
}

async fn headway(db: impl PgExecutor<'_>) -> Result<Headway, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT compared_life IS NOT DISTINCT FROM postgres_life() AS is_checked,
             last_event + unnumbered AS events, unnumbered > 0 AS has_unnumbered
         FROM rollback_check, event_log, (
             SELECT coalesce(sum(cardinality(subjects)), 0) AS unnumbered
             FROM event_batches WHERE last_event IS NULL
         ) AS waiting"
    ));
    Ok(query.fetch_one(db).await?)
}

/// Whether Postgres lacks events that Redis knows it to have had.
pub async fn is_behind(stores: &Stores) -> Result<bool, Fault> {
    let witnessed = stores.gates.witness(None).await?.map(|witness| witness.events);
    Ok(witnessed > Some(headway(&stores.db).await?.events))
}

/// Whether Postgres has yet to be compared with Redis, or is plainly behind it.
pub async fn is_in_doubt(stores: &Stores) -> Result<bool, Fault> {
    Ok(is_behind(stores).await? || !headway(&stores.db).await?.is_checked)
}

/// Checks each new life of Postgres, and in between keeps Redis told of how far Postgres has got.
pub struct RollbackWatch {
    /// Its connections are not held back.
    stores: Stores,
    primary: Primary,
    /// An instance that only answers requests looks when its pools change servers, and no more.
    only_on: Option<watch::Receiver<Instant>>,
}

impl RollbackWatch {
    pub fn new(primary: &Primary, gates: Gates, keeps_looking: bool) -> Self {
        let stores = Stores { db: primary.unchecked_pool(), gates };
        Self {
            stores,
            primary: primary.clone(),
            only_on: (!keeps_looking).then(|| primary.switches()),
        }
    }
}

async fn doubt(db: &Db) -> Result<(), Fault> {
    let update = sqlx::query(sql!("UPDATE rollback_check SET compared_life = ''"));
    Ok(update.execute(db).await.map(drop)?)
}

impl Worker for RollbackWatch {
    const STEP: &str = "rollback";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let Stores { db, gates } = &self.stores;
        // Redis is read first, so that whatever it has seen is older than what Postgres shows.
        let witness = gates.witness(None).await?.map(|witness| witness.events);
        let now = headway(db).await?;
        if now.is_checked && witness <= Some(now.events) {
            if witness != Some(now.events) {
                gates.witness(Some(now.events)).await?;
            }
            // Counting the unnumbered ones gets dearer as they gather.
            if now.has_unnumbered {
                feed::number(db).await?;
            }
            return Ok(Progress::Idle);
        }

        if now.is_checked {
            doubt(db).await?;
        }
        self.primary.retire_checked_connections();
        match Box::pin(check::run(&self.stores)).await {
            Err(Fault::Locked) => tokio::time::sleep(Duration::from_millis(100)).await,
            outcome => outcome?,
        }
        Ok(Progress::Busy)
    }

    async fn rest(&mut self) {
        match &mut self.only_on {
            Some(switches) => drop(switches.changed().await),
            None => tokio::time::sleep(Duration::from_millis(400)).await,
        }
    }
}
