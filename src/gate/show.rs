//! The copy of a voucher's terms that Redis keeps for its page.

use std::time::Duration;

use chrono::serde::ts_milliseconds;
use serde::Deserialize;
use serde_json::json;

use super::Gates;
use super::script::script;
use crate::domain::{Terms, Time, VoucherId};
use crate::infra::Fault;

script!(SHOW, "sell/show");

/// An edit outdates a copy at once, so this only frees memory. Each gets its own lifetime, so that
/// copies made together do not expire together.
const LIFETIME_SECONDS: std::ops::Range<u64> = 600..900;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    Cached {
        #[serde(with = "ts_milliseconds")]
        now: Time,
        taken: i64,
        version: i64,
        /// It may be so before its terms say it.
        is_paused: bool,
        /// `None` if the copy is from before a term was added.
        #[serde(skip)]
        terms: Option<Box<Terms>>,
    },
    /// This caller is the one to fetch the terms, and to cache them.
    Refill {
        #[serde(with = "ts_milliseconds")]
        now: Time,
        taken: i64,
    },
    /// Another caller is fetching them.
    Wait,
    NoGate,
}

impl Gates {
    pub async fn show(&self, voucher: VoucherId, refill: Duration) -> Result<Shown, Fault> {
        let args = json!({"voucher": voucher, "refill_ms": refill.as_millis()});
        let call = self.call(&SHOW, voucher.shard(), &args).gate(voucher);
        let call = call.key(self.keys.cached_terms(voucher)).key(self.keys.refill_mutex(voucher));
        Ok(match call.run_for_bytes(|_| false).await? {
            (Shown::Cached { now, taken, version, is_paused, .. }, copy) => Shown::Cached {
                now,
                taken,
                version,
                is_paused,
                terms: serde_json::from_slice(&copy).ok(),
            },
            (other, _) => other,
        })
    }

    pub async fn cache(
        &self,
        voucher: VoucherId,
        terms: &Terms,
        version: i64,
    ) -> Result<(), Fault> {
        let (key, mut refill) = (self.keys.cached_terms(voucher), redis::pipe());
        let copy = format!("{version}:{}", json!(terms));
        refill.set_ex(&key, copy, rand::random_range(LIFETIME_SECONDS));
        refill.del(self.keys.refill_mutex(voucher));
        self.redis.send(&key, &refill).await
    }
}
