//! The orders whose units came back within the last hour, in case Postgres forgets that they ended.

use serde_json::json;

use super::script::script;
use super::{Erasure, Gates, Holding, StreamId};
use crate::domain::{OrderId, OrderStatus, Shard, UserId, VoucherId};
use crate::infra::Fault;

script!(SCRUB, "sync/scrub");

#[derive(Debug)]
pub struct EndedOrder {
    pub id: OrderId,
    pub voucher: VoucherId,
    pub user: UserId,
    pub holding: Holding,
    pub status: OrderStatus,
}

impl Gates {
    /// A page for each call, so that an hour of them holds up no sale.
    pub(super) async fn scrub(&self, shard: Shard, erasure: &Erasure) -> Result<(), Fault> {
        let mut args = json!(erasure);
        loop {
            let call = self.call(&SCRUB, shard, &args).key(self.keys.ended(shard));
            match call.run_replicated(Option::<String>::is_none).await? {
                Some(last) => args["after"] = last.into(),
                None => return Ok(()),
            }
        }
    }

    /// The next of a shard's ended orders, and where to go on, unless there are no more.
    pub async fn ended_after(
        &self,
        shard: Shard,
        after: StreamId,
    ) -> Result<Option<(Vec<EndedOrder>, StreamId)>, Fault> {
        let (key, mut read) = (self.keys.ended(shard), redis::cmd("XRANGE"));
        read.arg(&key).arg(format!("({after}")).arg("+").arg("COUNT").arg(32);
        let items: Vec<(String, (String, String))> = self.redis.send(&key, &read).await?;
        let orders = items.iter().filter_map(|(_, (voucher, orders))| orders_of(voucher, orders));
        let last = items.last().and_then(|(id, _)| id.parse().ok());
        Ok(last.map(|last| (orders.flatten().collect(), last)))
    }
}

/// What cannot be read is no evidence.
fn orders_of(voucher: &str, json: &str) -> Option<Vec<EndedOrder>> {
    let voucher: VoucherId = voucher.parse().ok()?;
    let order = |(user, holding, status): (UserId, String, OrderStatus)| {
        let holding = Holding::read(&holding).filter(|_| !status.is_live())?;
        Some(EndedOrder {
            id: OrderId::new(holding.tick, voucher.shard()),
            voucher,
            user,
            holding,
            status,
        })
    };
    Some(serde_json::from_str::<Vec<_>>(json).ok()?.into_iter().filter_map(order).collect())
}
