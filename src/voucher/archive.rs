//! Takes an ended sale out of Redis. Postgres answers for it from then on.
//!
//! The mark commits only after the keys are gone. A crash in between leaves a voucher without a
//! gate, which is rebuilt and archived again; the other order would leave keys that nobody removes.

use super::compare::Comparison;
use crate::infra::postgres::timely;
use crate::infra::{Fault, Stores, sale_script};

sale_script!(DROP, "drop.lua");

pub(super) async fn archive(
    stores: &Stores,
    Comparison { books, .. }: &Comparison,
) -> Result<(), Fault> {
    timely(async {
        let mut transaction = stores.db.begin().await?;
        let mark = sqlx::query(
            "UPDATE vouchers SET archived = true WHERE id = $1 AND version = $2 AND NOT archived",
        );
        if mark.bind(books.id).bind(books.version).execute(&mut *transaction).await?.rows_affected()
            == 0
        {
            return Ok(());
        }
        // The script refuses unless every order that the gate accepted is stored.
        let mut call = stores.call_on_gate(&DROP, books.id);
        call.arg(books.generation).arg(books.stored_seq);
        if stores.run_replicated(books.id.shard(), &call, |&gone| gone).await? {
            transaction.commit().await?;
            tracing::info!(voucher = %books.id, "archived");
        }
        Ok::<_, Fault>(())
    })
    .await
}
