//! Step 2: moves a shard's outbox into its queue, oldest item first.
//!
//! An item counts as sent only after RabbitMQ has confirmed it, so a crash sends it twice at worst,
//! and recording drops what it already has. It stays in the outbox until it is stored, and is sent
//! again if RabbitMQ loses it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::domain::Shard;
use crate::gate::{Gates, Relaying, Span, Stores};
use crate::infra::broker::{Broker, Queue};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, METRICS, Pace, unique_name};

/// How long a dead relay keeps the others from its shard.
const DUTY: Duration = Duration::from_secs(2);
const LARGE_MESSAGE_BYTES: usize = 64 * 1024;

/// Tells this instance's relays that an outbox has something new.
#[derive(Clone, Default)]
pub struct RelayWakers(Arc<[Notify; Shard::COUNT]>);

impl RelayWakers {
    pub fn wake(&self, shard: Shard) {
        self.0[shard.index()].notify_one();
    }
}

/// Wakes them for what other instances have left behind, or RabbitMQ has lost.
pub struct Sweeper(pub Gates, pub RelayWakers);

impl Worker for Sweeper {
    const STEP: &str = "relay";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        self.0.shards_with_items().await.into_iter().for_each(|shard| self.1.wake(shard));
        Ok(Progress::Idle)
    }

    async fn rest(&mut self) {
        sleep(Duration::from_millis(500)).await;
    }
}

pub struct Relay {
    stores: Stores,
    broker: Broker,
    shard: Shard,
    wakers: RelayWakers,
    pace: Pace,
    name: String,
    queue: Option<Queue>,
    confirmed: Option<Span>,
}

impl Relay {
    pub fn for_each_shard(stores: &Stores, broker: &Broker, wakers: &RelayWakers) -> Vec<Self> {
        let pace = Pace::new(Duration::from_millis(10));
        let relay = |shard| Self {
            stores: stores.clone(),
            broker: broker.clone(),
            shard,
            wakers: wakers.clone(),
            pace: pace.clone(),
            name: unique_name(),
            queue: None,
            confirmed: None,
        };
        Shard::all().map(relay).collect()
    }

    async fn take_duty(&self, length: Duration) -> Result<Relaying, Fault> {
        self.stores.gates.relay(self.shard, &self.name, length, self.confirmed).await
    }

    async fn end_duty(&self) -> Result<(), Fault> {
        self.take_duty(Duration::ZERO).await.map(drop)
    }
}

impl Worker for Relay {
    const STEP: &str = "relay";

    fn part(&self) -> Option<String> {
        Some(self.shard.to_string())
    }

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let started = Instant::now();
        // The queue comes first, so that a relay that cannot reach it does not go on duty.
        let queue = match self.queue.take().filter(Queue::is_open) {
            Some(queue) => queue,
            None => super::open_queue(&self.broker, &self.stores.gates, self.shard, false).await?,
        };
        let next = self.take_duty(DUTY).await;
        let queue = self.queue.insert(queue);
        let next = next?;
        self.confirmed = None;
        let (span, items, message) = match next {
            Relaying::Send { span, items, message } => (span, items, message),
            Relaying::Empty => return Ok(Progress::Idle),
            Relaying::OffDuty => {
                // Or it would ask again, in vain, after each batch of buyers.
                self.pace.rest_after(started).await;
                return Ok(Progress::Idle);
            }
        };

        METRICS.batch("relay", items);
        if let Err(fault) = queue.publish_as(&span.to_string(), &message).await {
            self.queue = None;
            self.end_duty().await?;
            return Err(fault);
        }
        self.confirmed = Some(span);
        if message.len() < LARGE_MESSAGE_BYTES {
            self.pace.rest_after(started).await;
        }
        Ok(Progress::Busy)
    }

    async fn rest(&mut self) {
        self.wakers.0[self.shard.index()].notified().await;
    }

    /// Should this fail, its duty runs out by itself.
    async fn finish(&mut self) {
        let _ = self.end_duty().await;
    }
}
