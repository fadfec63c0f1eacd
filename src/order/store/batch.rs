//! Lets requests that arrive together share a transaction.
//!
//! A batch waits for no order. A request whose order is locked, or is changed by another in the batch, or
//! whose batch Postgres refuses, is taken by itself afterwards, so it holds up and fails no other.

use std::time::Duration;

use super::{Command, IfLocked, Taken, take_steps};
use crate::domain::step::{Outcome, Request};
use crate::gate::{Leased, Stores};
use crate::infra::batcher::{Batcher, Handler};
use crate::infra::postgres::{DEADLINE, Tx, is_contention, is_refused_by, refused_data};
use crate::infra::{Fault, METRICS, Pace};

/// For telling Redis, so that units are on sale by the time of the answer. The step is taken either way.
const COURTESY: Duration = Duration::from_millis(250);

pub struct Stepper {
    stores: Stores,
    batcher: Batcher<Batches>,
}

struct Batches(Stores);

/// Takes the steps, commits, and hurries Redis along.
pub(super) async fn commit(
    stores: &Stores,
    mut tx: Tx,
    commands: &[Command],
    if_locked: IfLocked,
) -> Result<Vec<(Option<Outcome>, Leased)>, Fault> {
    let Taken { outcomes, updates } = take_steps(&mut tx, commands, if_locked).await?;
    tx.commit().await?;
    let told = tokio::time::timeout(COURTESY, updates.hurry(&stores.gates)).await;
    let leased = told.ok().and_then(Result::ok).unwrap_or_default();
    Ok(outcomes.into_iter().map(|outcome| (outcome, leased)).collect())
}

impl Stepper {
    pub fn new(stores: Stores) -> Self {
        let pace = Pace::new(Duration::from_millis(2));
        Self { batcher: Batcher::spawn(Batches(stores.clone()), pace), stores }
    }

    pub async fn take(&self, command: Command) -> Result<Outcome, Fault> {
        let alone = async || {
            let (tx, commands) = (self.stores.db.begin().await?, std::slice::from_ref(&command));
            Ok(commit(&self.stores, tx, commands, IfLocked::Wait).await?.pop().unwrap_or_default())
        };
        let (outcome, leased) = match self.batcher.ask(command.clone()).await? {
            (None, _) => match alone().await {
                // Another order has just taken the payment's id, which a second look will find.
                Err(fault) if is_refused_by("payments_pkey", &fault) => alone().await?,
                answer => answer?,
            },
            answer => answer,
        };
        if matches!(command.request, Request::Cancel | Request::Refund { .. }) {
            leased.wait_out().await;
        }
        Ok(outcome.unwrap_or(Outcome::NoSuchOrder))
    }
}

impl Handler for Batches {
    type Question = Command;
    type Answer = (Option<Outcome>, Leased);

    const MAX_BATCH: usize = 256;
    const MAX_QUEUED: usize = 4096;

    async fn answer(&mut self, commands: &[Command]) -> Result<Vec<Self::Answer>, Fault> {
        METRICS.batch("settle", commands.len());
        // An order's voucher may be locked too, by someone who changes its terms.
        let tx = self.0.db.begin_with("BEGIN; SET LOCAL lock_timeout = '250ms'", DEADLINE).await?;
        match commit(&self.0, tx, commands, IfLocked::Skip).await {
            Err(fault) if refused_data(&fault) || is_contention(&fault) => {
                Ok(commands.iter().map(|_| Default::default()).collect())
            }
            answers => answers,
        }
    }
}
