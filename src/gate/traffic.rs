//! Wins and refusals for each second, which Redis keeps for two minutes.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::Gates;
use super::script::{Done, script};
use crate::domain::{Shard, Time, VoucherId};
use crate::infra::{Fault, Server};

script!(TRAFFIC, "sell/traffic");

const KEEP_MS: u64 = 125_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub won: i64,
    pub refused: i64,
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

impl Gates {
    pub async fn add_traffic(
        &self,
        shard: Shard,
        counts: &[(VoucherId, Counts)],
    ) -> Result<(), Fault> {
        let report = |(voucher, Counts { won, refused }): &(VoucherId, Counts)| json!({"voucher": voucher, "won": won, "refused": refused});
        let reports: Vec<_> = counts.iter().map(report).collect();
        let mut call = self.call(&TRAFFIC, shard, &json!({"keep_ms": KEEP_MS, "reports": reports}));
        for &(voucher, _) in counts {
            call = call.key(self.keys.gate(voucher)).key(self.keys.traffic(voucher));
        }
        call.run::<Done>().await.map(drop)
    }

    /// Oldest first.
    pub async fn traffic(&self, voucher: VoucherId) -> Result<Vec<Second>, Fault> {
        let key = self.keys.traffic(voucher);
        let reports: Vec<(String, HashMap<String, i64>)> =
            self.redis.send(&key, redis::cmd("XRANGE").arg(&key).arg("-").arg("+")).await?;
        let mut seconds = BTreeMap::new();
        for (id, report) in reports {
            let ms = id.split('-').next().and_then(|ms| ms.parse::<i64>().ok());
            let at = ms.and_then(|ms| Time::from_timestamp(ms / 1000, 0));
            let at = at.ok_or_else(|| Server::Redis.unusable("its clock is out of range"))?;
            let field = |name| report.get(name).copied().unwrap_or(0);
            let second = seconds.entry(at).or_insert(Second { at, ..Second::default() });
            second.won += field("won");
            second.refused += field("refused");
            second.remaining = field("remaining");
        }
        Ok(seconds.into_values().collect())
    }
}
