//! Sequences go back with the data, so ids jump past all that a lost history can have used.
//!
//! They jump to a number that follows the clock, faster than ids are ever issued. A fixed step would
//! give the same ids again when one backup is restored twice. Order ids come from Redis's clock.

use super::evidence::Evidence;
use crate::domain::Tick;
use crate::infra::postgres::Tx;
use crate::infra::{Fault, sql};

const EPOCH_MS: i64 = Tick::EPOCH_MS;
const VOUCHERS_A_MS: i64 = 2;
const EVENTS_A_MS: i64 = 1000;

pub async fn skip_those_that_may_be_used(db: &mut Tx, evidence: &Evidence) -> Result<(), Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT compared_life IS NULL, was_rolled_back, (extract(epoch FROM now()) * 1000)::bigint - {EPOCH_MS},
             EXISTS (SELECT FROM vouchers)
         FROM rollback_check"
    ));
    let (is_first_life, was_rolled_back, ms, has_vouchers): (bool, bool, i64, bool) =
        query.fetch_one(&mut *db).await?;
    // A database of format 1 that Redis knows nothing of may be a backup.
    let is_new_or_upgraded = is_first_life && !(has_vouchers && evidence.gates.is_empty());
    if is_new_or_upgraded && !was_rolled_back {
        return Ok(());
    }

    // Redis hears of events only after readers may have, so it cannot prove that none was lost.
    let events = sqlx::query(sql!(
        "WITH gap AS (
             INSERT INTO event_gaps SELECT last_event, greatest(last_event + 1, $1) FROM event_log FOR UPDATE
             RETURNING through
         )
         UPDATE event_log SET last_event = through FROM gap"
    ));
    let witnessed = evidence.witness.map_or(0, |witness| witness.events.0);
    events.bind(witnessed.max(ms * EVENTS_A_MS)).execute(&mut *db).await?;

    // It has every voucher before anyone is told its id. People type these, so they stay short if
    // they can.
    if was_rolled_back || evidence.witness.is_none() {
        let vouchers = sqlx::query(sql!(
            "SELECT setval('vouchers_id_seq', greatest(last_value, (SELECT max(id) FROM vouchers), $1)),
                 (SELECT setval('campaigns_id_seq', greatest(last_value, (SELECT max(id) FROM campaigns), $1))
                  FROM campaigns_id_seq),
                 (SELECT setval('api_keys_id_seq', greatest(last_value, $1)) FROM api_keys_id_seq)
             FROM vouchers_id_seq"
        ));
        vouchers.bind(ms * VOUCHERS_A_MS).execute(db).await?;
    }
    Ok(())
}
