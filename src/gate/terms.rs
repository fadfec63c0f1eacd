//! Changing the terms by which a gate sells.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::script::script;
use super::{GateId, Gates, Leased};
use crate::domain::{CampaignId, CampaignRules, Edition, ForScript, Terms, VoucherId};
use crate::infra::Fault;

script!(SET_TERMS, "set_terms");
script!(HOLD, "hold");
script!(CUT, "cut");

/// The terms that scripts read, each under its name.
#[derive(Clone, Debug, Serialize)]
pub struct GateTerms {
    version: i64,
    values: BTreeMap<&'static str, String>,
}

impl GateTerms {
    pub fn new(terms: &Terms, version: i64) -> Self {
        let mut values = terms.for_scripts();
        values.insert("edition", Edition::of(terms).for_script());
        Self { version, values }
    }

    /// Adds the secret that a line's receipts are made from.
    pub fn with_salt(mut self, salt: Option<String>) -> Self {
        self.values.extend(salt.map(|salt| ("salt", salt)));
        self
    }

    pub fn of_campaign(rules: CampaignRules, version: i64) -> Self {
        let (limit, paused) = (rules.max_units_per_user.for_script(), rules.paused.for_script());
        Self { version, values: [("limit", limit), ("paused", paused)].into() }
    }
}

pub(super) fn campaign_rules(fields: &BTreeMap<String, String>) -> Option<CampaignRules> {
    Some(CampaignRules {
        max_units_per_user: ForScript::from_script(fields.get("limit")?)?,
        paused: ForScript::from_script(fields.get("paused")?)?,
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    Made,
    TooDeep {
        taken: i64,
    },
    /// The gate is not open, or has newer terms.
    NotNow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Held,
    /// It has accepted an order or an entry.
    InUse,
    /// The gate is not open, or has newer terms.
    NotNow,
}

impl Gates {
    /// Keeps an unused gate unused, until it gets newer terms than these.
    pub async fn hold(&self, voucher: VoucherId, terms: &GateTerms) -> Result<Hold, Fault> {
        let args = json!({"voucher": voucher, "terms": terms});
        self.call(&HOLD, voucher.shard(), &args).gate(voucher).run_replicated(|_| true).await
    }

    /// Terms that are no newer than the gate's change nothing.
    pub async fn set_terms(&self, gate: GateId, terms: &GateTerms) -> Result<Leased, Fault> {
        let args = json!({"gate": gate, "terms": terms});
        let call = self.call(&SET_TERMS, gate.shard(), &args).gate(gate);
        call.run_replicated(|_| true).await
    }

    /// `None` if the campaign has no gate.
    pub async fn campaign_rules(&self, id: CampaignId) -> Result<Option<CampaignRules>, Fault> {
        let key = self.keys.gate(id);
        Ok(campaign_rules(&self.redis.send(&key, redis::cmd("HGETALL").arg(&key)).await?))
    }

    /// Lowers the stock of these terms, if that covers the units taken.
    pub async fn cut(
        &self,
        voucher: VoucherId,
        terms: &GateTerms,
        stock: i64,
    ) -> Result<Cut, Fault> {
        let args = json!({"voucher": voucher, "terms": terms, "stock": stock});
        self.call(&CUT, voucher.shard(), &args).gate(voucher).run_replicated(|_| true).await
    }
}
