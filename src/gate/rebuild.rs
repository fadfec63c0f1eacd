//! A gate's life: closed, loaded, opened, and at last dropped.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::script::script;
use super::{GateTerms, Gates, Holding, Position};
use crate::domain::{Tick, UserId, VoucherId};
use crate::infra::{Fault, unique_name};

script!(CLOSE, "close");
script!(LOAD, "load");
script!(OPEN, "open");
script!(DROP, "drop");

/// Ties a marker in the queue to the closing that sent it. Redis and messages call it `ticket`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RebuildId(String);

impl RebuildId {
    pub fn random() -> Self {
        Self(unique_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closing {
    Closed,
    AlreadyClosed,
    /// It is open in another generation than the one that was found wrong.
    RebuiltSince,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loading {
    Loaded,
    /// The gate no longer waits for this rebuild.
    Superseded,
}

/// What a gate opens with.
#[derive(Serialize)]
pub struct Filling {
    pub voucher: VoucherId,
    pub generation: i64,
    /// How many were loaded.
    pub buyers: usize,
    /// Of any order in Postgres.
    pub highest_tick: Tick,
    pub terms: GateTerms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opening {
    Opened,
    Superseded,
    /// Some of the buyers that were loaded have gone missing.
    Incomplete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dropping {
    Dropped,
    Kept,
}

impl Gates {
    /// Stops the sale and asks for a rebuild. A `wrong_generation` of 0 spares any open gate.
    pub async fn close(&self, voucher: VoucherId, wrong_generation: i64) -> Result<Closing, Fault> {
        let rebuild = RebuildId::random();
        let args =
            json!({"voucher": voucher, "wrong_generation": wrong_generation, "rebuild": rebuild});
        self.call(&CLOSE, voucher.shard(), &args).outbox().gate(voucher).run().await
    }

    /// Whether the gate is closed, and waits for this rebuild.
    pub async fn awaits(&self, voucher: VoucherId, rebuild: &RebuildId) -> Result<bool, Fault> {
        Ok(self.load(voucher, rebuild, 0, &[]).await? == Loading::Loaded)
    }

    pub async fn load(
        &self,
        voucher: VoucherId,
        rebuild: &RebuildId,
        generation: i64,
        buyers: &[(&UserId, Holding)],
    ) -> Result<Loading, Fault> {
        let entry =
            |(user, holding): &(_, Holding)| json!({"user": user, "holding": holding.to_string()});
        let buyers: Vec<_> = buyers.iter().map(entry).collect();
        let args = json!({"voucher": voucher, "rebuild": rebuild, "generation": generation, "buyers": buyers});
        self.call(&LOAD, voucher.shard(), &args).gate(voucher).run().await
    }

    /// Only whoever made Postgres issue the generation may call this, and only once.
    pub async fn open(&self, filling: &Filling) -> Result<Opening, Fault> {
        let call = self.call(&OPEN, filling.voucher.shard(), filling).gate(filling.voucher);
        call.run_replicated(|opening| *opening == Opening::Opened).await
    }

    /// Removes a gate, unless it has got further than Postgres has `stored`.
    pub async fn drop_gate(&self, voucher: VoucherId, stored: Position) -> Result<Dropping, Fault> {
        let args = json!({"voucher": voucher, "stored": stored});
        let call = self.call(&DROP, voucher.shard(), &args).gate(voucher);
        call.run_replicated(|dropping| *dropping == Dropping::Dropped).await
    }
}
