//! Reading a shard, its gates and its clock.

use std::collections::BTreeMap;

use chrono::serde::ts_milliseconds;
use serde::Deserialize;
use serde_json::json;

use super::script::script;
use super::{GateId, Gates, Position};
use crate::domain::{Shard, Tick, Time};
use crate::infra::{Fault, Server};

script!(INSPECT, "sync/inspect");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateState {
    Open,
    /// Waiting for its rebuild.
    Closed,
    /// Absent, or at odds with itself.
    Missing,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Gate {
    pub state: GateState,
    pub position: Position,
    pub taken: i64,
    /// In this generation, whether they have come back or not.
    pub units_sold: i64,
    pub last_order: Tick,
    pub version: i64,
    pub stock: i64,
    pub is_frozen: bool,
    /// It has agreed to a change that Postgres may still be committing.
    pub is_changing: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Inspection {
    #[serde(with = "ts_milliseconds")]
    pub now: Time,
    /// The shard's orders that are accepted and not yet stored.
    pub backlog: i64,
    pub accepted_through: Tick,
    pub stored_through: Tick,
    /// The latest order that Postgres has had.
    pub stored_order: Tick,
    /// Those that Postgres has yet to learn of, with the names of their keys.
    pub pauses: BTreeMap<GateId, String>,
    busy_since: Tick,
    /// Whether RabbitMQ has yet to confirm any of the outbox.
    pub has_unsent: bool,
    #[serde(default)]
    pub gates: Vec<Gate>,
}

impl Inspection {
    /// No order of the backlog is older.
    pub fn waiting_since(&self) -> Time {
        self.busy_since.max(self.stored_through).time()
    }
}

impl Gates {
    /// Reads a shard, and some of its gates, at one instant.
    pub async fn inspect(&self, shard: Shard, ids: &[GateId]) -> Result<Inspection, Fault> {
        let call = self.call(&INSPECT, shard, &json!({"gates": ids})).outbox();
        call.gates(ids.iter().copied()).run().await
    }

    /// Does what every win waits for, with no win.
    pub async fn await_replicas(&self, shard: Shard) -> Result<(), Fault> {
        let call = self.call(&INSPECT, shard, &json!({"gates": []})).outbox();
        call.run_replicated::<Inspection>(|_| true).await.map(drop)
    }

    /// The clock that opens and ends a shard's sales.
    pub async fn now(&self, shard: Shard) -> Result<Time, Fault> {
        let (seconds, micros): (i64, u32) =
            self.redis.send(&self.keys.counters(shard), &redis::cmd("TIME")).await?;
        Time::from_timestamp(seconds, micros / 1000 * 1_000_000)
            .ok_or_else(|| Server::Redis.unusable("its clock is out of range"))
    }
}
