//! Who set a voucher's terms, when, and to what.

use std::collections::HashMap;

use serde_json::Value;
use sqlx::{PgConnection, PgPool};

use crate::domain::{Page, Paging, StepId, Terms, VoucherId, VoucherStep};
use crate::infra::postgres::{column, timely};
use crate::infra::{Fault, sql};

const STEP: &str = VoucherStep::COLUMNS;

/// A voucher's terms before and after. It is created with none before, and deleted with none after.
pub(super) struct Edit<'a> {
    pub id: VoucherId,
    pub before: Option<&'a Terms>,
    pub after: Option<&'a Terms>,
}

impl Edit<'_> {
    fn what(&self) -> &'static str {
        match (self.before, self.after) {
            (None, _) => "created",
            (_, None) => "deleted",
            _ => "changed",
        }
    }

    fn changes(&self) -> Value {
        Terms::differences(self.before, self.after)
            .into_iter()
            .map(|(name, _, after)| (name, after))
            .collect()
    }
}

pub(super) async fn note(
    db: &mut PgConnection,
    actor: &str,
    edits: &[Edit<'_>],
) -> Result<(), Fault> {
    let edits: Vec<_> = edits.iter().filter(|edit| edit.before != edit.after).collect();
    let insert = sqlx::query(sql!(
        "INSERT INTO voucher_history (actor, voucher_id, what, shop_id, changes)
         SELECT $1, * FROM unnest($2::bigint[], $3::text[], $4::text[], $5::jsonb[])"
    ));
    let insert = insert
        .bind(actor)
        .bind(column(&edits, |edit| edit.id))
        .bind(column(&edits, |edit| edit.what()))
        .bind(column(&edits, |edit| Some(edit.after.or(edit.before)?.shop_id.as_ref()?.as_str())))
        .bind(column(&edits, |edit| edit.changes()));
    Ok(insert.execute(db).await.map(drop)?)
}

/// Oldest first. `None` if there never was such a voucher.
pub async fn of_voucher(
    db: &PgPool,
    id: VoucherId,
    paging: &Paging<StepId>,
) -> Result<Option<Page<VoucherStep>>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {STEP} FROM voucher_history WHERE voucher_id = $1 AND id > coalesce($2, 0::bigint) ORDER BY id LIMIT $3"
    ));
    let steps = timely(
        query.bind(id).bind(paging.starting_after).bind(paging.rows_to_fetch()).fetch_all(db),
    )
    .await?;
    let exists = sqlx::query_scalar(sql!("SELECT EXISTS (SELECT FROM vouchers WHERE id = $1)"));
    let is_known = !steps.is_empty() || timely(exists.bind(id).fetch_one(db)).await?;
    Ok(is_known.then(|| paging.page(steps)))
}

pub async fn by_ids(db: &PgPool, ids: &[i64]) -> Result<HashMap<StepId, VoucherStep>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {STEP} FROM voucher_history WHERE id = ANY($1)"));
    let steps: Vec<VoucherStep> = timely(query.bind(ids).fetch_all(db)).await?;
    Ok(steps.into_iter().map(|step| (step.id, step)).collect())
}
