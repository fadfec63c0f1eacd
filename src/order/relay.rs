//! Step 2: moves a shard's outbox into its queue, oldest entry first.
//!
//! An entry is deleted only after RabbitMQ has confirmed it, so a crash sends it twice at worst,
//! and recording drops what it already has. Since every relay starts from the oldest entry, the
//! first copies of the entries arrive in the order in which they were written.

use std::sync::Arc;
use std::time::Duration;

use redis::ScriptInvocation;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::domain::Shard;
use crate::infra::broker::{Broker, Queue};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, METRICS, Pace, Stores, sale_script, unique_name};

sale_script!(RELAY, "relay.lua");

/// How long a dead relay keeps the others from its shard.
const TURN_MS: u64 = 2000;
/// Finds what other instances left behind.
const SWEEP: Duration = Duration::from_millis(500);
const LARGE_MESSAGE_BYTES: usize = 64 * 1024;

/// Tells this instance's relays that an outbox has something new.
#[derive(Clone, Default)]
pub struct Doorbells(Arc<[Notify; Shard::COUNT]>);

impl Doorbells {
    pub fn ring(&self, shard: Shard) {
        self.0[shard.index()].notify_one();
    }
}

/// The ids and entries to send, unless another relay is sending them.
type Turn = Option<(Vec<String>, Vec<Vec<u8>>)>;

pub struct Relay {
    stores: Stores,
    broker: Broker,
    shard: Shard,
    doorbells: Doorbells,
    pace: Pace,
    name: String,
    queue: Option<Queue>,
    confirmed: Vec<String>,
}

impl Relay {
    pub fn for_each_shard(stores: &Stores, broker: &Broker, doorbells: &Doorbells) -> Vec<Self> {
        let pace = Pace::new(Duration::from_millis(10));
        let relay = |shard| Self {
            stores: stores.clone(),
            broker: broker.clone(),
            shard,
            doorbells: doorbells.clone(),
            pace: pace.clone(),
            name: unique_name(),
            queue: None,
            confirmed: Vec::new(),
        };
        Shard::all().map(relay).collect()
    }

    fn call(&self, turn_ms: u64) -> ScriptInvocation<'static> {
        let mut call = self.stores.call(&RELAY, self.shard);
        call.key(self.stores.keys.outbox(self.shard)).key(self.stores.keys.relay_turn(self.shard));
        call.arg(&self.name).arg(turn_ms).arg(&self.confirmed);
        call
    }

    async fn give_up_turn(&self) -> Result<(), Fault> {
        self.stores.run::<redis::Value>(self.shard, &self.call(0)).await.map(drop)
    }
}

impl Worker for Relay {
    const STEP: &str = "relay";

    fn part(&self) -> Option<String> {
        Some(self.shard.to_string())
    }

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let started = Instant::now();
        // The queue comes first, so that a relay that cannot reach it does not take a turn.
        let queue = match self.queue.take().filter(Queue::is_open) {
            Some(queue) => queue,
            None => self.broker.queue(&self.stores.keys.queue(self.shard)).await?,
        };
        let call = self.call(TURN_MS);
        let queue = self.queue.insert(queue);

        let has_entries = |turn: &Turn| turn.as_ref().is_some_and(|(ids, _)| !ids.is_empty());
        let turn = self.stores.run_replicated(self.shard, &call, has_entries).await?;
        self.confirmed.clear();
        let Some((ids, entries)) = turn else {
            // Or it would ask again, in vain, after each batch of buyers.
            self.pace.rest_after(started).await;
            return Ok(Progress::Idle);
        };
        if ids.is_empty() {
            return Ok(Progress::Idle);
        }

        METRICS.batch("relay", ids.len());
        let message = entries.join(&b'\n');
        if let Err(fault) = queue.publish(&message).await {
            self.queue = None;
            self.give_up_turn().await?;
            return Err(fault);
        }
        self.confirmed = ids;
        if message.len() < LARGE_MESSAGE_BYTES {
            self.pace.rest_after(started).await;
        }
        Ok(Progress::Busy)
    }

    async fn rest(&mut self) {
        let _ = timeout(SWEEP, self.doorbells.0[self.shard.index()].notified()).await;
    }

    /// Should this fail, the turn runs out by itself.
    async fn finish(&mut self) {
        let _ = self.give_up_turn().await;
    }
}
