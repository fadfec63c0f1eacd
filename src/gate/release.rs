//! Taking back the units of dead orders, and reading which orders those were.

use serde::Deserialize;
use serde_json::json;

use super::script::script;
use super::{EntryId, GateId, Gates, Holding};
use crate::domain::{CampaignId, OrderId, OrderStatus, Shard, UserId, VoucherId};
use crate::infra::Fault;

script!(RELEASE, "release");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    /// By this call or an earlier one.
    Released,
    /// The same, but instances may go on refusing for the rest of their leases.
    Leased,
    /// The gate is not open, so the units must wait.
    NoGate,
}

#[derive(Clone, Copy)]
pub struct DeadOrder<'a> {
    pub id: OrderId,
    pub user: &'a UserId,
    pub status: OrderStatus,
    /// Units that are spent, and so stay taken.
    pub keeps: i64,
}

/// Where units go back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, sqlx::FromRow)]
pub struct Returning {
    pub voucher_id: VoucherId,
    pub campaign_id: Option<CampaignId>,
    /// It has no gate, but its campaign may.
    pub archived: bool,
}

/// An order whose unit Redis took back within the last hour.
#[derive(Debug)]
pub struct Released {
    pub id: OrderId,
    pub voucher: VoucherId,
    pub user: UserId,
    pub holding: Holding,
    pub status: OrderStatus,
}

impl Gates {
    pub async fn release(
        &self,
        Returning { voucher_id: voucher, campaign_id, archived }: Returning,
        orders: &[DeadOrder<'_>],
    ) -> Result<Release, Fault> {
        let describe = |&DeadOrder { id, user, status, keeps }| json!({"user": user, "tick": id.tick(), "status": status, "keeps": keeps});
        let orders: Vec<_> = orders.iter().map(describe).collect();
        let campaign = campaign_id.map(GateId::from);
        let args = json!({"voucher": voucher, "is_archived": archived, "campaign": campaign, "orders": orders});
        let call = self.call(&RELEASE, voucher.shard(), &args).gate(voucher).gates(campaign);
        let call = call.key(self.keys.released(voucher.shard()));
        call.run_replicated(|release| *release != Release::NoGate).await
    }

    /// The next of a shard's released orders, and where to go on, unless there are no more.
    pub async fn released_after(
        &self,
        shard: Shard,
        after: EntryId,
    ) -> Result<Option<(Vec<Released>, EntryId)>, Fault> {
        let (key, mut read) = (self.keys.released(shard), redis::cmd("XRANGE"));
        read.arg(&key).arg(format!("({after}")).arg("+").arg("COUNT").arg(32);
        let entries: Vec<(String, (String, String))> = self.redis.send(&key, &read).await?;
        let orders = entries.iter().filter_map(|(_, (voucher, orders))| orders_of(voucher, orders));
        let last = entries.last().and_then(|(id, _)| id.parse().ok());
        Ok(last.map(|last| (orders.flatten().collect(), last)))
    }
}

/// What cannot be read is no evidence.
fn orders_of(voucher: &str, json: &str) -> Option<Vec<Released>> {
    let voucher: VoucherId = voucher.parse().ok()?;
    let order = |(user, holding, status): (UserId, String, OrderStatus)| {
        let holding = Holding::read(&holding).filter(|_| !status.is_live())?;
        Some(Released {
            id: OrderId::new(holding.tick, voucher.shard()),
            voucher,
            user,
            holding,
            status,
        })
    };
    Some(serde_json::from_str::<Vec<_>>(json).ok()?.into_iter().filter_map(order).collect())
}
