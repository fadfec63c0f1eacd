//! Takes an ended sale out of Redis. Postgres answers for it from then on.
//!
//! The mark commits only after the keys are gone. A crash in between leaves a voucher without a
//! gate, which is rebuilt and archived again; the other order would leave keys that nobody removes.

use sqlx::{PgConnection, PgExecutor};

use super::compare::Comparison;
use crate::domain::CampaignId;
use crate::gate::{Dropping, Position, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

pub(super) async fn archive(
    stores: &Stores,
    Comparison { stored, .. }: &Comparison,
) -> Result<(), Fault> {
    timely(async {
        let mut transaction = stores.db.begin().await?;
        let mark = sqlx::query(sql!(
            "UPDATE vouchers SET archived = true WHERE id = $1 AND version = $2 AND NOT archived
                 AND (line IS NULL OR draft OR EXISTS (SELECT FROM draws WHERE voucher_id = id))"
        ));
        if mark
            .bind(stored.id)
            .bind(stored.version)
            .execute(&mut *transaction)
            .await?
            .rows_affected()
            == 0
        {
            return Ok(());
        }
        // The script refuses unless every order that the gate accepted is stored.
        let position = Position { generation: stored.generation, seq: stored.stored_seq };
        if stores.gates.drop_gate(stored.id.into(), position).await? == Dropping::Dropped {
            if let Some(campaign) = stored.campaign_id {
                drop_if_over(stores, &mut transaction, campaign).await?;
            }
            transaction.commit().await?;
            tracing::info!(voucher = %stored.id, "archived");
        }
        Ok::<_, Fault>(())
    })
    .await
}

/// A campaign's gate goes with the last of its vouchers. One that joins later has it rebuilt.
async fn drop_if_over(stores: &Stores, db: &mut PgConnection, id: CampaignId) -> Result<(), Fault> {
    // Or the last two vouchers could each leave it to the other.
    let lock = sqlx::query_scalar(sql!(
        "SELECT generation FROM campaigns WHERE id = $1 FOR NO KEY UPDATE"
    ));
    let generation = lock.bind(id).fetch_one(&mut *db).await?;
    if is_over(db, id).await? {
        stores.gates.drop_gate(id.into(), Position { generation, seq: 0 }).await?;
    }
    Ok(())
}

pub(super) async fn is_over(db: impl PgExecutor<'_>, id: CampaignId) -> sqlx::Result<bool> {
    let query = sqlx::query_scalar(sql!(
        "SELECT NOT EXISTS (SELECT FROM vouchers WHERE campaign_id = $1 AND NOT archived)"
    ));
    query.bind(id).fetch_one(db).await
}
