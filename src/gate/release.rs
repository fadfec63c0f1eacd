//! Taking back the units of dead orders.

use serde::Deserialize;
use serde_json::json;

use super::Gates;
use super::script::script;
use crate::domain::{OrderId, UserId, VoucherId};
use crate::infra::Fault;

script!(RELEASE, "release");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    /// By this call or an earlier one.
    Released,
    /// The gate is not open, so the units must wait.
    NoGate,
}

impl Gates {
    pub async fn release(
        &self,
        voucher: VoucherId,
        orders: &[(&UserId, OrderId)],
    ) -> Result<Release, Fault> {
        let orders: Vec<_> =
            orders.iter().map(|(user, id)| json!({"user": user, "tick": id.tick()})).collect();
        let args = json!({"voucher": voucher, "orders": orders});
        let call = self.call(&RELEASE, voucher.shard(), &args).gate(voucher);
        call.run_replicated(|release| *release == Release::Released).await
    }
}
