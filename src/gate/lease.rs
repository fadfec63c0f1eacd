//! A gate's leave for an instance to refuse buyers by itself. `lua/sale/lib/leases.lua` has the rules.

use std::time::Duration;

use serde::Deserialize;

use super::Answer;

/// From before it was asked for.
pub const LEASE: Duration = Duration::from_millis(150);
/// By then every lease that was running is over, also on a clock that is a little slow.
pub const LEASES_END_WITHIN: Duration = Duration::from_millis(165);

#[derive(Debug, Deserialize)]
pub struct LeaseGrant {
    pub refusal: Answer,
    /// Absent if there are none, or the caller has them already.
    #[serde(default)]
    pub holders: Vec<String>,
}

/// Whether instances may go on refusing for a reason that a change has just removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leased(pub bool);

impl Leased {
    /// So that whoever made the change can buy as soon as they are told.
    pub async fn wait_out(self) {
        if self.0 {
            tokio::time::sleep(LEASES_END_WITHIN).await;
        }
    }
}
