//! What the gates know, for a Postgres that has lost more than the journal has.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;

use super::script::script;
use super::terms::campaign_rules;
use super::{GateId, Gates, Position};
use crate::domain::{CampaignRules, Shard, TermsChange};
use crate::infra::Fault;

script!(EVIDENCE, "sync/evidence");

/// Keeps each script to a few milliseconds.
const GATES_A_CALL: usize = 200;

#[derive(Debug, Deserialize)]
pub struct GateEvidence {
    pub id: GateId,
    pub position: Position,
    claim: i64,
    pub version: i64,
    fields: BTreeMap<String, String>,
}

impl GateEvidence {
    /// The highest that Postgres is known to have issued.
    pub fn generation(&self) -> i64 {
        self.position.generation.max(self.claim)
    }

    /// Those that scripts read, and those that orders keep.
    pub fn terms(&self) -> TermsChange {
        TermsChange::from_scripts(&self.fields)
    }

    /// A number from the gate's hash, such as those of its line.
    pub fn number(&self, field: &str) -> Option<i64> {
        self.fields.get(field)?.parse().ok()
    }

    pub fn campaign_rules(&self) -> Option<CampaignRules> {
        campaign_rules(&self.fields)
    }
}

impl Gates {
    /// After a salvage, the orders that could not come back are no news.
    pub async fn forget_latest_order(&self, shard: Shard) -> Result<(), Fault> {
        let key = self.keys.counters(shard);
        self.redis.send(&key, redis::cmd("HDEL").arg(&key).arg("stored_order")).await
    }

    /// Every gate, in any state, whether Postgres knows of it or not.
    pub async fn all(&self) -> Result<BTreeSet<GateId>, Fault> {
        let (pattern, mut found) = (self.keys.gate_pattern(), BTreeSet::new());
        for primary in self.redis.primaries().await? {
            let mut cursor = Some(0);
            while let Some(from) = cursor {
                let mut scan = redis::cmd("SCAN");
                scan.arg(from).arg("MATCH").arg(&pattern).arg("COUNT").arg(5000);
                let (next, keys): (u64, Vec<String>) = primary.send(&scan).await?;
                let id = |key: &String| key.rsplit(':').next()?.parse::<GateId>().ok();
                found.extend(keys.iter().filter_map(id));
                cursor = (next != 0).then_some(next);
            }
        }
        Ok(found)
    }

    /// Of those that have been open, with campaigns first.
    pub async fn evidence(&self, all: &BTreeSet<GateId>) -> Result<Vec<GateEvidence>, Fault> {
        let mut found = Vec::new();
        for shard in Shard::all() {
            let own: Vec<_> = all.iter().copied().filter(|id| id.shard() == shard).collect();
            for ids in own.chunks(GATES_A_CALL) {
                let call =
                    self.call(&EVIDENCE, shard, &json!({"gates": ids})).gates(ids.iter().copied());
                found.extend(call.run::<Vec<Option<GateEvidence>>>().await?.into_iter().flatten());
            }
        }
        found.sort_by_key(|gate| gate.id);
        Ok(found)
    }
}
