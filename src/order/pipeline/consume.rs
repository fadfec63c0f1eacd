//! Step 3: takes a shard's messages from its queue, and records them under the shard's lock.
//!
//! Messages are acknowledged last, so a crash at any point has them delivered again. While a
//! store is down they are kept rather than returned, which keeps them in order. One that has
//! overtaken a lost message is dropped, since the outbox sends both again.

use std::time::{Duration, Instant, SystemTime};

use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;

use super::message::Record;
use super::record::{self, Received, Recorder};
use super::{parked, spans};
use crate::domain::{OrderId, Shard};
use crate::gate::{Gates, Reached, Span, Stores};
use crate::infra::broker::{self, Broker, Queue};
use crate::infra::postgres::Tx;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, METRICS, Server};
use crate::lock::{self, Guard, Locks};
use crate::sync::rebuild::Rebuilds;

const PREFETCH: u16 = 32;
const BATCH_BYTES: usize = 128 * 1024;
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// After this many, the trouble may be this instance's alone, and another gets the queue.
const FAILURES_BEFORE_HANDOVER: u32 = 3;

pub struct Consumer {
    stores: Stores,
    broker: Broker,
    locks: Locks,
    shard: Shard,
    subscription: Option<(Queue, lapin::Consumer)>,
    in_hand: Vec<Delivery>,
    failures: u32,
    highest_token_seen: u64,
    /// The lock, for as long as one batch follows another.
    guard: Option<Guard>,
    rebuilds: Rebuilds,
}

impl Consumer {
    pub fn new(stores: Stores, broker: Broker, locks: Locks, shard: Shard) -> Self {
        Self {
            stores,
            broker,
            locks,
            shard,
            subscription: None,
            in_hand: Vec::new(),
            failures: 0,
            highest_token_seen: 0,
            guard: None,
            rebuilds: Rebuilds::default(),
        }
    }

    async fn subscribe(&mut self) -> Result<(), Fault> {
        if !self.subscription.as_ref().is_some_and(|(queue, _)| queue.is_open()) {
            self.unsubscribe().await;
            let queue =
                super::open_queue(&self.broker, &self.stores.gates, self.shard, true).await?;
            let deliveries = queue.consume(PREFETCH).await?;
            self.subscription = Some((queue, deliveries));
        }
        Ok(())
    }

    /// Closing the channel returns the messages in hand before the next consumer starts. Cancelling
    /// the consumer first would let later messages overtake them.
    async fn unsubscribe(&mut self) {
        if let Some((queue, _deliveries)) = self.subscription.take() {
            queue.close().await;
        }
        self.in_hand.clear();
        self.failures = 0;
    }

    /// Waits for one more message. Tells whether the subscription is still good.
    async fn receive(&mut self) -> bool {
        let Some((_, deliveries)) = &mut self.subscription else { return false };
        let Some(Ok(delivery)) = deliveries.next().await else {
            self.subscription = None;
            return false;
        };
        self.in_hand.push(delivery);
        true
    }

    /// Returns its fencing token.
    async fn lock(&mut self) -> Result<u64, Fault> {
        if let Some(guard) =
            self.guard.as_ref().filter(|guard| guard.lost().now_or_never().is_none())
        {
            return Ok(guard.token());
        }
        self.unlock().await;
        let (lock, began) = (self.locks.named(&format!("orders:{}", self.shard)), Instant::now());
        let taken = lock.token_above(self.highest_token_seen).lock(LOCK_PATIENCE).await;
        METRICS.lock_wait_seconds.observe(began.elapsed().as_secs_f64());
        match taken {
            Ok(guard) => Ok(self.guard.insert(guard).token()),
            Err(lock::Error::Busy) => Err(Fault::Locked),
            Err(error) => Err(Server::Redis.unusable(error)),
        }
    }

    async fn unlock(&mut self) {
        if let Some(guard) = self.guard.take()
            && !guard.release().await
        {
            METRICS.lock_losses.inc();
            tracing::warn!(shard = %self.shard, "the lock was lost while it was in use");
        }
    }

    async fn store_under_lock(&mut self) -> Result<(), Fault> {
        loop {
            let token = self.lock().await?;
            match self.store(token).await {
                // This holder was overtaken, or Redis has forgotten its tokens.
                Err(fault @ Fault::Fenced { highest }) => {
                    tracing::warn!(shard = %self.shard, %fault, "taking the lock again");
                    self.highest_token_seen = highest;
                    self.unlock().await;
                }
                stored => return stored,
            }
        }
    }

    async fn store_what_has_come(&mut self) -> Result<Progress, Fault> {
        self.subscribe().await?;
        while self.in_hand.iter().map(|delivery| delivery.data.len()).sum::<usize>() < BATCH_BYTES
            && self.receive().now_or_never() == Some(true)
        {}
        if self.in_hand.is_empty() {
            return Ok(Progress::Idle);
        }

        if let Err(fault) = self.store_under_lock().await {
            self.failures += 1;
            if self.failures >= FAILURES_BEFORE_HANDOVER {
                self.unsubscribe().await;
            }
            return Err(fault);
        }
        self.failures = 0;
        if let Some(last) = self.in_hand.drain(..).next_back() {
            broker::timely(last.ack(BasicAckOptions { multiple: true })).await?;
        }
        Ok(Progress::Busy)
    }

    async fn store(&mut self, token: u64) -> Result<(), Fault> {
        // This fails if a newer release has written to the shard. What this one cannot read is then
        // left in the queue, for an instance that can.
        let with_span = |(index, delivery)| Some((index, span(delivery)?));
        let (indexes, items): (Vec<_>, Vec<_>) =
            self.in_hand.iter().enumerate().filter_map(with_span).unzip();
        let arrival = self.stores.gates.arrive(self.shard, &items).await?;
        if !arrival.early.is_empty() {
            METRICS.early_messages.inc_by(arrival.early.len() as u64);
            tracing::warn!(shard = %self.shard, "RabbitMQ has lost messages; sending them again");
        }
        let early: Vec<_> = arrival.early.iter().filter_map(|place| indexes.get(*place)).collect();

        let mut records = Vec::new();
        let messages = self.in_hand.iter().enumerate().filter(|(index, _)| !early.contains(&index));
        for raw in messages.flat_map(|(_, delivery)| delivery.data.split(|byte| *byte == b'\n')) {
            match Record::parse(raw, self.shard) {
                Ok(record) => records.push(Received { raw, record }),
                Err(reason) => parked::park(&self.stores.db, self.shard, raw, &reason).await?,
            }
        }
        let holder = LockHolder { stores: &self.stores, shard: self.shard, token };
        let began = SystemTime::now();
        let last_order = record::record(&holder, self.shard, &records).await?;
        spans::stored(&records, began);

        let latest = records.iter().map(|one| (one.record.last, one.record.issued)).max();
        let (last, issued) = latest.unwrap_or_default();
        let last_order = last_order.map(OrderId::tick).unwrap_or_default();
        self.stores
            .gates
            .announce(self.shard, &arrival, Reached { last, issued, last_order })
            .await?;
        for one in &records {
            let Some(marker) = &one.record.rebuild else { continue };
            match self.rebuilds.begin(&self.stores, marker.gate, &marker.id, token).await {
                Err(fenced @ Fault::Fenced { .. }) => return Err(fenced),
                // The background check sends the marker again. Other vouchers' orders must not wait for that.
                Err(fault) => tracing::warn!(gate = %marker.gate, %fault, "rebuild failed"),
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

struct LockHolder<'a> {
    stores: &'a Stores,
    shard: Shard,
    token: u64,
}

impl Recorder for LockHolder<'_> {
    async fn begin(&self) -> Result<Tx, Fault> {
        self.stores.db.begin_fenced(self.shard, self.token).await
    }

    fn gates(&self) -> Option<&Gates> {
        Some(&self.stores.gates)
    }
}

/// A message that format 1 has left in the queue has none.
fn span(delivery: &Delivery) -> Option<Span> {
    Span::read(delivery.properties.message_id().as_ref()?.as_str())
}

impl Worker for Consumer {
    const STEP: &str = "consumer";

    fn part(&self) -> Option<String> {
        Some(self.shard.to_string())
    }

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let round = self.store_what_has_come().await;
        if !matches!(round, Ok(Progress::Busy)) {
            self.unlock().await;
        }
        round
    }

    async fn finish(&mut self) {
        self.unlock().await;
        self.unsubscribe().await;
    }

    async fn rest(&mut self) {
        // The timeout is for a channel that died without a word to its consumer.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.receive()).await;
    }
}
