//! Changing the terms by which a gate sells.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Gates;
use super::script::{Done, script};
use crate::domain::{Terms, VoucherId};
use crate::infra::Fault;

script!(SET_TERMS, "set_terms");
script!(CUT, "cut");

/// The terms that scripts read, each under its name.
#[derive(Clone, Debug, Serialize)]
pub struct GateTerms {
    version: i64,
    values: BTreeMap<&'static str, String>,
}

impl GateTerms {
    pub fn new(terms: &Terms, version: i64) -> Self {
        Self { version, values: terms.for_scripts() }
    }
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

impl Gates {
    /// Terms that are no newer than the gate's change nothing.
    pub async fn set_terms(&self, voucher: VoucherId, terms: &GateTerms) -> Result<(), Fault> {
        let args = json!({"voucher": voucher, "terms": terms});
        let call = self.call(&SET_TERMS, voucher.shard(), &args).gate(voucher);
        call.run_replicated(|Done::Done| true).await.map(drop)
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
