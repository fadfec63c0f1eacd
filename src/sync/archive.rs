//! Takes an ended sale out of Redis. Postgres answers for it from then on.

use super::compare::Comparison;
use crate::gate::{News, Position, Stores, Update};
use crate::infra::{Fault, sql};

pub(super) async fn archive(
    stores: &Stores,
    Comparison { stored, after, .. }: &Comparison,
) -> Result<(), Fault> {
    let mut tx = stores.db.begin().await?;
    let mark = sqlx::query(sql!(
        "UPDATE vouchers SET archived = true
         WHERE id = $1 AND (version, generation) = ($2, $3) AND NOT archived
             AND (line IS NULL OR draft OR EXISTS (SELECT FROM draws WHERE voucher_id = id))"
    ));
    let mark = mark.bind(stored.id).bind(stored.version).bind(after.position.generation);
    let has_all = sqlx::query(sql!(
        "SELECT FROM tallies WHERE id = $1 AND stored_seq = $2 FOR NO KEY UPDATE"
    ));
    if mark.execute(&mut tx).await?.rows_affected() == 0
        || has_all.bind(stored.id).bind(after.position.seq).fetch_optional(&mut tx).await?.is_none()
    {
        return Ok(());
    }
    let mut updates = vec![Update::of(stored.id, None, News::Drop(after.position))];

    // A campaign's gate goes with the last of its vouchers, and one that joins later has it rebuilt.
    if let Some(id) = stored.campaign_id {
        // Or the last two could each leave it to the other.
        let lock = sqlx::query_scalar(sql!(
            "SELECT generation FROM campaigns WHERE id = $1 FOR NO KEY UPDATE"
        ));
        let generation = lock.bind(id).fetch_one(&mut tx).await?;
        let others = sqlx::query(sql!(
            "SELECT FROM vouchers WHERE campaign_id = $1 AND NOT archived LIMIT 1"
        ));
        if others.bind(id).fetch_optional(&mut tx).await?.is_none() {
            updates.push(Update::of(id, None, News::Drop(Position { generation, seq: 0 })));
        }
    }
    let updates = super::write(&mut tx, updates).await?;
    tx.commit().await?;
    updates.finish(stores).await?;
    tracing::info!(voucher = %stored.id, "archived");
    Ok(())
}
