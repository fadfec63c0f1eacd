//! A voucher as its page shows it, from Redis alone if possible. When the cached terms are gone or
//! out of date, one reader among all instances asks Postgres and the others wait for that.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Row;
use super::directory::Directory;
use crate::domain::{Voucher, VoucherId};
use crate::infra::{Fault, Stores, sale_script};

sale_script!(CARD, "card.lua");

const REFILL_DEADLINE: Duration = Duration::from_secs(2);
/// An edit outdates a card at once, so this only frees memory. Each gets its own lifetime, so that
/// cards made together do not expire together.
const LIFETIME_SECONDS: std::ops::Range<u32> = 600..900;

/// `None` if Redis has no gate for the voucher, or no card can be had in time.
pub(super) async fn read(
    stores: &Stores,
    directory: &Directory,
    id: VoucherId,
) -> Result<Option<Voucher>, Fault> {
    let (card, mutex) = (stores.keys.card(id), stores.keys.card_mutex(id));
    let mut call = stores.call_on_gate(&CARD, id);
    call.key(&card).key(&mutex).arg(REFILL_DEADLINE.as_millis() as u64);

    let deadline = Instant::now() + REFILL_DEADLINE;
    while Instant::now() < deadline {
        let (word, now, taken, json): (String, i64, i64, Vec<u8>) =
            stores.run(id.shard(), &call).await?;
        let terms = match word.as_str() {
            "card" => serde_json::from_slice(&json).ok(),
            "refill" => {
                let Some(Row { version, terms, .. }) = directory.find(id).await? else { break };
                let mut refill = redis::pipe();
                let text = format!("{version}:{}", serde_json::json!(terms));
                refill.set_ex(&card, text, rand::random_range(LIFETIME_SECONDS).into()).del(&mutex);
                stores.redis.send::<()>(&card, &refill).await?;
                Some(terms)
            }
            "wait" => {
                sleep(Duration::from_millis(10)).await;
                continue;
            }
            _ => None,
        };
        let now = Stores::time_from(now)?;
        return Ok(terms.map(|terms| Voucher::new(id, terms, taken, now)));
    }
    Ok(None)
}
