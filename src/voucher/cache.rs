//! A voucher as its page shows it, from Redis alone if possible. When the cached terms are gone or
//! out of date, one reader among all instances asks Postgres and the others wait for that.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Row;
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
            Shown::Cached { now, taken, terms } => {
                return Ok(terms.map(|terms| Voucher::new(id, *terms, taken, now)));
            }
            Shown::Refill { now, taken } => {
                let Some(Row { version, terms, .. }) = directory.find(id).await? else { break };
                stores.gates.cache(id, &terms, version).await?;
                return Ok(Some(Voucher::new(id, terms, taken, now)));
            }
            Shown::Wait => sleep(Duration::from_millis(10)).await,
            Shown::NoGate => break,
        }
    }
    Ok(None)
}
