//! Wins and refusals for each second, over all instances. Each counts in memory and adds its counts
//! to Redis once a second, so a refusal costs no write. Counts that cannot be written are dropped.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;

use crate::domain::{Shard, VoucherId};
use crate::gate::{Counts, Stores};
use crate::infra::Fault;
use crate::infra::worker::{Progress, Worker};

#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<HashMap<VoucherId, Counts>>>);

impl Meter {
    pub fn add(&self, voucher: VoucherId, more: Counts) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let counts = all.entry(voucher).or_default();
        counts.won += more.won;
        counts.refused += more.refused;
    }

    fn take(&self) -> HashMap<VoucherId, Counts> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub struct Reporter {
    pub stores: Stores,
    pub meter: Meter,
}

impl Worker for Reporter {
    const STEP: &str = "traffic";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let mut by_shard = BTreeMap::<Shard, Vec<_>>::new();
        for (voucher, counts) in self.meter.take() {
            by_shard.entry(voucher.shard()).or_default().push((voucher, counts));
        }
        let gates = &self.stores.gates;
        let sent =
            join_all(by_shard.iter().map(|(shard, all)| gates.add_traffic(*shard, all))).await;
        sent.into_iter().collect::<Result<(), _>>().map(|()| Progress::Idle)
    }

    /// In the middle of each second, so that a little delay does not move a report into the next.
    async fn rest(&mut self) {
        let since_middle = (chrono::Utc::now().timestamp_subsec_millis() + 500) % 1000;
        tokio::time::sleep(Duration::from_millis((1000 - since_middle).into())).await;
    }
}
