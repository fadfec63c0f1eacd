//! Puts things on sale in a stack, through its API.

use super::process::START_DEADLINE;
use super::{Stack, eventually, http_client};
use crate::domain::{CampaignId, VoucherId};

/// All that every release says of what it has created.
#[derive(serde::Deserialize)]
pub struct Created<Id> {
    pub id: Id,
}

impl Stack {
    /// Asks again for a while, since after a crash the voucher may need its rebuild first.
    pub async fn create_voucher(
        &self,
        idempotency_key: &str,
        terms: &serde_json::Value,
    ) -> anyhow::Result<Created<VoucherId>> {
        let http = http_client()?;
        let attempt = async || {
            let request = http.post(format!("{}/api/v1/admin/vouchers", self.url)).json(terms);
            let request = request
                .bearer_auth(&self.credentials.admin_key)
                .header("Idempotency-Key", idempotency_key);
            Ok(request.send().await?.error_for_status()?.json().await?)
        };
        eventually(START_DEADLINE, attempt).await
    }

    pub async fn create_campaign(
        &self,
        max_units_per_user: i64,
    ) -> anyhow::Result<Created<CampaignId>> {
        let new = serde_json::json!({"name": "Campaign", "max_units_per_user": max_units_per_user});
        let http = http_client()?;
        let attempt = async || {
            let request = http.post(format!("{}/api/v1/admin/campaigns", self.url)).json(&new);
            let request = request.bearer_auth(&self.credentials.admin_key);
            Ok(request.send().await?.error_for_status()?.json().await?)
        };
        eventually(START_DEADLINE, attempt).await
    }
}
