//! Deletes a voucher that has had no order and no entry.
//!
//! Its gate is held, so that a buyer either is seen or is too late, and is dropped before the row goes. A
//! crash in between leaves a voucher without a gate, which is rebuilt.

use super::change::{Editor, Rejection, hold_if_unused, is_used, lock};
use super::history::{self, Edit};
use crate::domain::VoucherId;
use crate::gate::{Dropping, Position, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

pub async fn delete(
    stores: &Stores,
    id: VoucherId,
    editor: &Editor<'_>,
) -> Result<Result<(), Rejection>, Fault> {
    timely(async {
        let mut transaction = stores.db.begin().await?;
        let row = match lock(&mut transaction, id, editor).await? {
            Ok(row) => row,
            Err(rejection) => return Ok(Err(rejection)),
        };
        if is_used(&mut transaction, id).await? || !hold_if_unused(stores, &row).await? {
            return Ok(Err(Rejection::InUse));
        }
        history::note(
            &mut transaction,
            editor.name,
            &[Edit { id, before: Some(&row.terms), after: None }],
        )
        .await?;
        let delete =
            sqlx::query_scalar(sql!("DELETE FROM vouchers WHERE id = $1 RETURNING stored_seq"));
        let stored = Position {
            generation: row.generation,
            seq: delete.bind(id).fetch_one(&mut *transaction).await?,
        };
        // The seal of an empty line may still be on its way.
        if !row.archived && stores.gates.drop_gate(id.into(), stored).await? == Dropping::Kept {
            return Err(Fault::Rebuilding);
        }
        transaction.commit().await?;
        Ok(Ok(()))
    })
    .await
}
