//! Who set a voucher's terms, when, and to what.

use std::collections::{BTreeMap, HashMap};

use sqlx::types::Json;

use super::edit::Edit;
use crate::domain::{
    Family, JsonText, Label, Page, Paging, StepId, Terms, Time, VoucherId, VoucherStep,
};
use crate::infra::postgres::{Db, NewEvents, Tx};
use crate::infra::{Fault, rows, sql};

const STEP: &str = VoucherStep::COLUMNS;

impl Edit<'_> {
    fn terms_before(&self) -> Option<&Terms> {
        self.before.map(|old| &old.terms)
    }

    fn what(&self) -> &'static str {
        match (self.before, self.after) {
            (None, _) => "created",
            (_, None) => "deleted",
            _ => "changed",
        }
    }

    /// The terms that it sets, with the values that they had and with their new ones.
    fn changes(&self) -> [BTreeMap<&'static str, JsonText>; 2] {
        let all =
            self.after.into_iter().flat_map(|after| Terms::differences(self.terms_before(), after));
        let (before, after) =
            all.map(|(term, before, after)| ((term, before), (term, after))).unzip();
        [before, after]
    }

    fn shop(&self) -> Option<&Label> {
        self.after.or(self.terms_before())?.shop_id.as_ref()
    }
}

/// Writes a step and an event for each edit that changes anything. With no time, they have the transaction's.
pub(super) async fn note(
    tx: &mut Tx,
    actor: &str,
    at: Option<Time>,
    edits: &[Edit<'_>],
) -> Result<(), Fault> {
    let edits: Vec<_> = edits
        .iter()
        .filter(|edit| edit.terms_before() != edit.after)
        .map(|edit| (edit, edit.changes()))
        .collect();
    let insert = rows!(
        sqlx::query_scalar,
        "INSERT INTO voucher_history ({COLUMNS})
         SELECT voucher_id, coalesce(at, now()), actor, what, shop_id, changes, version, replaced FROM {ROWS} RETURNING id",
        (edit, [before, after]) in edits => {
            voucher_id: bigint = edit.id,
            at: timestamptz = at,
            actor: text = actor,
            what: text = edit.what(),
            shop_id: text = edit.shop().map(Label::as_str),
            changes: jsonb = Json(after),
            version: bigint = edit.version,
            replaced: jsonb = edit.before.map(|_| Json(before)),
        }
    );
    let mut events = NewEvents::default();
    for ((edit, _), step) in edits.iter().zip(insert.fetch_all(&mut *tx).await?) {
        events.add_at(at, Family::Voucher, edit.what(), edit.shop(), step);
    }
    events.write(tx).await
}

/// Oldest first. `None` if there never was such a voucher.
pub async fn of_voucher(
    db: &Db,
    id: VoucherId,
    paging: &Paging<StepId>,
) -> Result<Option<Page<VoucherStep>>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {STEP} FROM voucher_history WHERE voucher_id = $1 AND id > coalesce($2, 0::bigint) ORDER BY id LIMIT $3"
    ));
    let steps = query
        .bind(id)
        .bind(paging.starting_after)
        .bind(paging.rows_to_fetch())
        .fetch_all(db)
        .await?;
    let exists = sqlx::query_scalar(sql!("SELECT EXISTS (SELECT FROM vouchers WHERE id = $1)"));
    let is_known = !steps.is_empty() || exists.bind(id).fetch_one(db).await?;
    Ok(is_known.then(|| paging.page(steps)))
}

pub async fn by_ids(db: &Db, ids: &[i64]) -> Result<HashMap<StepId, VoucherStep>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {STEP} FROM voucher_history WHERE id = ANY($1)"));
    let steps: Vec<VoucherStep> = query.bind(ids).fetch_all(db).await?;
    Ok(steps.into_iter().map(|step| (step.id, step)).collect())
}
