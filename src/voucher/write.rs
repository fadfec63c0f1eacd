//! The transaction that stores edits of vouchers, and makes them again after a rollback.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::types::Json;

use super::edit::{Edit, Saved};
use super::history;
use crate::domain::{Terms, Time, VoucherId};
use crate::gate::{CommitKind, News, Update};
use crate::infra::postgres::{Db, Tx, column};
use crate::infra::{Fault, rows, sql};
use crate::sync::rows::{TERMS, VOUCHER_ROW, VoucherRow};
use crate::sync::{self, Pending};

/// Edits as the journal has them.
#[derive(Serialize, Deserialize)]
pub struct JournaledEdits {
    actor: String,
    edits: Vec<JournaledEdit>,
}

#[derive(Serialize, Deserialize)]
struct JournaledEdit {
    id: VoucherId,
    version: i64,
    terms: Option<Terms>,
    repeatable: Option<(String, Value)>,
}

pub(super) async fn write(db: &Db, actor: &str, edits: &[Edit<'_>]) -> Result<Saved, Fault> {
    let mut tx = if edits.len() > 1 { db.begin_unhurried().await? } else { db.begin().await? };
    // A gate that is rebuilt after a wipe has forgotten what it agreed to.
    let state = |row: &VoucherRow| (row.version, row.position.generation, row.archived);
    let now = lock(&mut tx, column(edits, |edit| edit.id)).await?;
    if edits.iter().any(|edit| edit.before.map(state) != now.get(&edit.id).map(state)) {
        return Ok(Saved::Overtaken);
    }
    drop(now);

    let journaled = column(edits, |&Edit { id, version, after, repeatable, .. }| {
        let repeatable = repeatable.map(|(key, request)| (key.into(), request.clone()));
        JournaledEdit { id, version, terms: after.cloned(), repeatable }
    });
    let commit = Update::commit(
        CommitKind::Edits,
        &JournaledEdits { actor: actor.into(), edits: journaled },
    );
    let (rows, updates) = store(&mut tx, actor, None, edits, Some(commit)).await?;
    if edits.len() > 1 {
        tx.shrink_buffers();
    }
    tx.commit().await.map(|()| Saved::Done(rows, updates))
}

impl JournaledEdits {
    pub fn created(&self) -> impl Iterator<Item = VoucherId> {
        self.edits.iter().filter(|edit| edit.version == 1).map(|edit| edit.id)
    }

    /// Makes those that Postgres lacks.
    pub async fn replay(&self, tx: &mut Tx, at: Time) -> Result<(), Fault> {
        let ids = column(&self.edits, |edit| edit.id);
        let deleted = sqlx::query_scalar(sql!(
            "SELECT voucher_id FROM voucher_history WHERE what = 'deleted' AND voucher_id = ANY($1)"
        ));
        let deleted =
            HashSet::<VoucherId>::from_iter(deleted.bind(&ids).fetch_all(&mut *tx).await?);
        let now = lock(tx, ids).await?;
        let is_lost = |edit: &&JournaledEdit| match now.get(&edit.id) {
            Some(row) => row.version < edit.version,
            None => edit.terms.is_some() && !deleted.contains(&edit.id),
        };
        let lost = self.edits.iter().filter(is_lost).map(|edit| Edit {
            version: edit.version,
            repeatable: edit.repeatable.as_ref().map(|(key, request)| (key.as_str(), request)),
            ..Edit::new(edit.id, now.get(&edit.id), edit.terms.as_ref())
        });
        store(tx, &self.actor, Some(at), &Vec::from_iter(lost), None).await.map(drop)
    }
}

async fn lock(tx: &mut Tx, ids: Vec<VoucherId>) -> Result<HashMap<VoucherId, VoucherRow>, Fault> {
    let lock = sqlx::query_as(sql!(
        "SELECT {VOUCHER_ROW} FROM vouchers WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE"
    ));
    let rows: Vec<VoucherRow> = lock.bind(ids).fetch_all(tx).await?;
    Ok(rows.into_iter().map(|row| (row.id, row)).collect())
}

/// Returns the vouchers that are new or changed, and what their gates must learn.
async fn store(
    tx: &mut Tx,
    actor: &str,
    at: Option<Time>,
    edits: &[Edit<'_>],
    commit: Option<Update>,
) -> Result<(Vec<VoucherRow>, Pending), Fault> {
    history::note(tx, actor, at, edits).await?;
    // A new end brings an archived sale back, and the background check then gives it a gate.
    let write = rows!(
        sqlx::query_as,
        "WITH edits AS (SELECT * FROM {ROWS}),
         deleted AS (DELETE FROM vouchers WHERE id = ANY(ARRAY(SELECT voucher FROM edits WHERE terms IS NULL))),
         changed AS (
             UPDATE vouchers SET ({TERMS}) = (SELECT {TERMS} FROM jsonb_populate_record(vouchers, terms - 'stock')),
                 version = next_version, archived = archived AND has_same_end
             FROM edits WHERE id = ANY($1) AND id = voucher AND terms IS NOT NULL RETURNING {VOUCHER_ROW}
         ), created AS (
             INSERT INTO vouchers (id, place, version, created_at, idempotency_key, request, {TERMS}) OVERRIDING SYSTEM VALUE
             SELECT voucher, CASE WHEN is_random THEN nextval('vouchers_id_seq') END, next_version, coalesce(at, now()), key, asked, {TERMS}
             FROM edits, jsonb_populate_record(NULL::vouchers, terms)
             WHERE is_new RETURNING {VOUCHER_ROW}
         )
         TABLE changed UNION ALL TABLE created",
        edit in edits => {
            voucher: bigint = edit.id,
            terms: jsonb = edit.after.map(Json),
            next_version: bigint = edit.version,
            at: timestamptz = at,
            is_random: boolean = edit.id.is_random(),
            is_new: boolean = edit.before.is_none(),
            has_same_end: boolean = edit.before.map(|old| old.terms.sale_end()) == edit.after.map(Terms::sale_end),
            key: text = edit.repeatable.map(|(key, _)| key),
            asked: jsonb = edit.repeatable.map(|(_, request)| Json(request)),
        }
    );
    let mut rows: Vec<VoucherRow> = write.fetch_all(&mut *tx).await?;
    let restocked = |edit: &Edit<'_>| {
        let (before, after) = (edit.before?.terms.stock, edit.after?.stock);
        (before != after).then_some((edit.id, after))
    };
    let stocks: HashMap<_, _> = edits.iter().filter_map(restocked).collect();
    for row in &mut rows {
        row.terms.stock = stocks.get(&row.id).copied().unwrap_or(row.terms.stock);
    }
    let deleted = edits.iter().filter(|edit| edit.after.is_none()).filter_map(|edit| edit.before);
    let dropped = deleted.map(|old| Update::of(old.id, None, News::Drop(old.position)));
    let updates =
        sync::write(tx, rows.iter().map(VoucherRow::update).chain(dropped).chain(commit).collect())
            .await?;

    // Only a new stock locks a tally, and so holds up its shard's orders. So it comes even after the commit's
    // id: the gate has agreed to a cut, which therefore needs nothing that happens later.
    let restock = rows!(
        sqlx::query,
        "UPDATE vouchers SET stock = units FROM {ROWS} WHERE id = ANY($1) AND id = voucher",
        (id, stock) in stocks => {
            voucher: bigint = *id,
            units: bigint = *stock,
        }
    );
    restock.execute(tx).await.map(|_| (rows, updates)).map_err(Into::into)
}
