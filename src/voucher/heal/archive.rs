//! Takes an ended sale out of Redis. Postgres answers for it from then on.
//!
//! The mark commits only after the keys are gone. A crash in between leaves a voucher without a
//! gate, which is rebuilt and archived again; the other order would leave keys that nobody removes.

use super::compare::Comparison;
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
            "UPDATE vouchers SET archived = true WHERE id = $1 AND version = $2 AND NOT archived"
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
        if stores.gates.drop_gate(stored.id, position).await? == Dropping::Dropped {
            transaction.commit().await?;
            tracing::info!(voucher = %stored.id, "archived");
        }
        Ok::<_, Fault>(())
    })
    .await
}
