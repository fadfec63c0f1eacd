//! A gate's leave for an instance to refuse buyers by itself. `lua/sale/lib/leases.lua` has the rules.

use std::time::Duration;

use fastbloom::BloomFilter;
use serde::Deserialize;

use super::{Answer, Gates};
use crate::domain::VoucherId;
use crate::infra::Fault;

/// From before it was asked for.
pub const LEASE: Duration = Duration::from_millis(150);
/// By then every lease that was running is over, also on a clock that is a little slow.
pub const LEASES_END_WITHIN: Duration = Duration::from_millis(165);
/// About a millisecond of Redis.
const HOLDERS_A_CALL: usize = 1000;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseOffer {
    /// With the refusal.
    Granted(Answer),
    /// It will be granted to a caller who has read them, if they still have this tag.
    ReadHolders { tag: String, count: usize },
}

impl Gates {
    /// A filter that has all `count` holders of a gate that takes no more. `None` if it has not met that many:
    /// some may have left, but a cursor also means nothing to a server that has taken over meanwhile.
    pub async fn filter_of_holders(
        &self,
        voucher: VoucherId,
        count: usize,
    ) -> Result<Option<BloomFilter>, Fault> {
        let mut filter = BloomFilter::with_false_pos(0.001).expected_items(count);
        let (key, mut cursor, mut hashes) = (self.keys.buyers(voucher), 0_u64, Vec::new());
        loop {
            let mut scan = redis::cmd("HSCAN");
            scan.arg(&key).arg(cursor).arg("COUNT").arg(HOLDERS_A_CALL);
            let (next, holdings): (u64, Vec<Vec<u8>>) = self.redis.send(&key, &scan).await?;
            hashes
                .extend(holdings.iter().step_by(2).map(|user| filter.source_hash(user.as_slice())));
            if next == 0 {
                break;
            }
            cursor = next;
        }
        hashes.sort_unstable();
        hashes.dedup();
        hashes.iter().for_each(|hash| _ = filter.insert_hash(*hash));
        Ok((hashes.len() >= count).then_some(filter))
    }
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
