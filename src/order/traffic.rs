//! Wins and refusals for each second, over all instances. Each counts in memory and adds its counts
//! to Redis once a second, so a refusal costs no write. Counts that cannot be written are dropped.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{Shard, Time, VoucherId};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, Stores, sale_script};

sale_script!(TRAFFIC, "traffic.lua");

const KEEP_MS: u64 = 125_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub won: i64,
    pub refused: i64,
}

#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<HashMap<VoucherId, Counts>>>);

impl Meter {
    pub(super) fn add(&self, voucher: VoucherId, more: Counts) {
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
        let (stores, mut calls) = (&self.stores, BTreeMap::<Shard, _>::new());
        for (voucher, Counts { won, refused }) in self.meter.take() {
            let call = calls.entry(voucher.shard()).or_insert_with(|| {
                let mut call = stores.call(&TRAFFIC, voucher.shard());
                call.arg(KEEP_MS);
                call
            });
            call.key(stores.keys.gate(voucher)).key(stores.keys.traffic(voucher));
            call.arg(won).arg(refused);
        }
        let sent = join_all(calls.iter().map(|(shard, call)| stores.run::<()>(*shard, call))).await;
        sent.into_iter().collect::<Result<(), _>>().map(|()| Progress::Idle)
    }

    /// In the middle of each second, so that a little delay does not move a report into the next.
    async fn rest(&mut self) {
        let since_middle = (chrono::Utc::now().timestamp_subsec_millis() + 500) % 1000;
        tokio::time::sleep(Duration::from_millis((1000 - since_middle).into())).await;
    }
}

/// One second in which somebody tried to buy.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Second {
    #[schema(value_type = String, format = DateTime)]
    at: Time,
    won: i64,
    refused: i64,
    /// Units left at its end.
    remaining: i64,
}

/// The last two minutes, oldest first.
pub async fn read(stores: &Stores, voucher: VoucherId) -> Result<Vec<Second>, Fault> {
    let key = stores.keys.traffic(voucher);
    let reports: Vec<(String, HashMap<String, i64>)> =
        stores.redis.send(&key, redis::cmd("XRANGE").arg(&key).arg("-").arg("+")).await?;
    let mut seconds = BTreeMap::new();
    for (id, report) in reports {
        let ms = id.split('-').next().and_then(|ms| ms.parse::<i64>().ok()).unwrap_or_default();
        let (at, field) =
            (Stores::time_from(ms - ms % 1000)?, |name| report.get(name).copied().unwrap_or(0));
        let second = seconds.entry(at).or_insert(Second { at, ..Second::default() });
        second.won += field("won");
        second.refused += field("refused");
        second.remaining = field("remaining");
    }
    Ok(seconds.into_values().collect())
}
