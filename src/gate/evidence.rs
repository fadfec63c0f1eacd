//! What Redis knows that Postgres has had, by which a rollback is noticed and repaired.

use std::collections::{BTreeMap, BTreeSet};

use chrono::serde::ts_milliseconds;
use serde::Deserialize;
use serde_json::json;

use super::script::script;
use super::terms::campaign_rules;
use super::{GateId, Gates, Position};
use crate::domain::{CampaignRules, EventId, OrderId, Shard, TermsChange, Tick, Time};
use crate::infra::Fault;

script!(WITNESS, "sync/witness");
script!(EVIDENCE, "sync/evidence");

/// Keeps each script to a few milliseconds.
const GATES_A_CALL: usize = 200;

/// At this time on Redis's clock, Postgres had had events up to this one.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Witness {
    pub events: EventId,
    #[serde(with = "ts_milliseconds")]
    pub at: Time,
}

#[derive(Debug, Deserialize)]
pub struct ShardEvidence {
    /// A shard's orders are stored in order, so a Postgres that has this one has them all.
    pub stored_order: Tick,
    /// The same for the changes of its lines.
    pub stored_entry: Tick,
    pub stored_through: Tick,
    pub paid_order: Option<OrderId>,
    #[serde(default)]
    pub gates: Vec<GateEvidence>,
}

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
    /// Notes a count of events, if it is the highest yet, and returns the highest before it.
    pub async fn witness(&self, events: Option<EventId>) -> Result<Option<Witness>, Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Reply {
            Seen(Witness),
            None,
        }

        Ok(match self.call(&WITNESS, Shard::of(0), &json!({"events": events})).run().await? {
            Reply::Seen(witness) => Some(witness),
            Reply::None => None,
        })
    }

    /// After a repair, the orders that could not come back are no news.
    pub async fn forget_latest_orders(&self, shard: Shard) -> Result<(), Fault> {
        let (key, fields) =
            (self.keys.counters(shard), ["paid_order", "paid_at", "stored_order", "stored_entry"]);
        self.redis.send(&key, redis::cmd("HDEL").arg(&key).arg(&fields)).await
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

    /// From now on, an announcement that was on its way is refused, as is one from another `life`.
    pub async fn evidence(
        &self,
        shard: Shard,
        life: &str,
        all: &BTreeSet<GateId>,
    ) -> Result<ShardEvidence, Fault> {
        let read = async |ids: &[GateId]| {
            let call = self
                .call(&EVIDENCE, shard, &json!({"life": life, "gates": ids}))
                .gates(ids.iter().copied());
            call.run_replicated::<ShardEvidence>(|_| true).await
        };
        let own: Vec<_> = all.iter().copied().filter(|id| id.shard() == shard).collect();
        let mut chunks = own.chunks(GATES_A_CALL);
        let mut evidence = read(chunks.next().unwrap_or_default()).await?;
        for chunk in chunks {
            evidence.gates.extend(read(chunk).await?.gates);
        }
        Ok(evidence)
    }
}
