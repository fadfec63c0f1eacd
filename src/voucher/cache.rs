//! A voucher as its page shows it, from Redis alone if possible. When the cached terms are gone or
//! out of date, one reader among all instances asks Postgres and the others wait for that.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::directory::Directory;
use crate::domain::{Voucher, VoucherId};
use crate::gate::{Shown, Stores};
use crate::infra::Fault;

const REFILL_DEADLINE: Duration = Duration::from_secs(2);

/// `None` if Redis has no gate for the voucher, or its terms cannot be had in time.
pub(super) async fn read(
    stores: &Stores,
    directory: &Directory,
    id: VoucherId,
) -> Result<Option<Voucher>, Fault> {
    let deadline = Instant::now() + REFILL_DEADLINE;
    while Instant::now() < deadline {
        match stores.gates.show(id, REFILL_DEADLINE).await? {
            Shown::Cached { now, taken, version, is_paused, terms: Some(mut terms) } => {
                terms.paused |= is_paused;
                let campaign = match terms.campaign_id {
                    Some(campaign) => stores.gates.campaign_rules(campaign).await?,
                    None => None,
                };
                let is_whole = campaign.is_some() == terms.campaign_id.is_some();
                return Ok(
                    is_whole.then(|| Voucher::new(id, (*terms, version), campaign, taken, now))
                );
            }
            Shown::Refill { now, taken } | Shown::Cached { now, taken, terms: None, .. } => {
                let Some(row) = directory.find(id).await? else { break };
                stores.gates.cache(id, &row.terms, row.version).await?;
                return Ok(Some(row.show(taken, now)));
            }
            Shown::Wait => sleep(Duration::from_millis(10)).await,
            Shown::NoGate => break,
        }
    }
    Ok(None)
}
