//! Gives Postgres back a line's entries. Its draw then comes out as before, since Redis has the whole list.

use crate::domain::{EntryStatus, Receipt, Tick, VoucherId};
use crate::gate::{Entrant, GateEvidence, Gates, ScanCursor};
use crate::infra::{Fault, sql};
use crate::order::pipeline::Recorder;
use crate::rollback::shift::Shift;
use crate::sync::entries::{self, StoredEntry};

/// What has happened since `stored_through` is still in the outbox.
pub async fn restore(
    shift: &Shift<'_>,
    gates: &Gates,
    voucher_id: VoucherId,
    gate: &GateEvidence,
    stored_through: Tick,
) -> Result<(), Fault> {
    let mut cursor = gate.number("entrants").map(|_| ScanCursor::default());
    while let Some(from) = cursor {
        let (found, next) = gates.scan_entrants(voucher_id, &from).await?;
        let mut tx = shift.begin().await?;
        let salt = sqlx::query_scalar(sql!(
            "SELECT line_secret('salt', voucher_id) FROM lines WHERE voucher_id = $1"
        ));
        let Some(salt): Option<String> = salt.bind(voucher_id).fetch_optional(&mut tx).await?
        else {
            return tx.commit().await;
        };
        let mut restored = Vec::new();
        for (user_id, mut entrant) in found {
            // The change that is on its way needs an entry to apply to.
            if entrant.changed > stored_through {
                let status = if entrant.status == EntryStatus::Withdrawn {
                    entrant.status
                } else {
                    EntryStatus::Waiting
                };
                entrant = Entrant { status, changed: Tick::default(), order: None, ..entrant };
            }
            let receipt = Receipt::new(&salt, entrant.nonce, &user_id);
            restored.push(StoredEntry { voucher_id, user_id, receipt, entrant });
        }
        // A scan may give one twice.
        restored.sort_by_key(|entry| entry.receipt);
        restored.dedup_by_key(|entry| entry.receipt);
        entries::save(&mut tx, &restored).await?;
        tx.commit().await?;
        cursor = next;
    }

    // Redis has only a user's latest late entry, so what became of one before that is not known.
    let update = sqlx::query(sql!(
        "WITH superseded AS (
             UPDATE entries SET status = 'left' WHERE voucher_id = $1 AND status = 'waiting' AND late > 0 AND EXISTS (
                 SELECT FROM entries AS later
                 WHERE (user_id, voucher_id) = (entries.user_id, $1) AND late > entries.late AND changed > 0
             )
         )
         UPDATE lines SET is_sealed = is_sealed OR $2, served_through = greatest(served_through, $3),
             last_late = greatest(last_late, (SELECT max(late) FROM entries WHERE voucher_id = $1 AND late > 0))
         WHERE voucher_id = $1"
    ));
    let is_sealed = gate.number("sealed").is_some_and(|tick| Tick(tick) <= stored_through);
    let update = update.bind(voucher_id).bind(is_sealed).bind(gate.number("served"));
    let mut tx = shift.begin().await?;
    update.execute(&mut tx).await?;
    tx.commit().await
}
