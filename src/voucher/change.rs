//! Changes a voucher's terms in the middle of its sale.
//!
//! Redis must never offer more than Postgres allows. So a raise reaches Postgres first, and a cut
//! reaches Redis first, while the voucher's row is locked. If the instance dies half way, the two
//! differ, and the background check has Postgres's terms sent again: that finishes a change that was
//! committed, and undoes one that was not.

use sqlx::PgConnection;
use sqlx::types::Json;

use super::history::{self, Edit};
use super::{ROW, Row, TERMS, campaign};
use crate::domain::{FieldError, Reason, Terms, TermsChange, Voucher, VoucherId};
use crate::gate::{Cut, Hold, Stores};
use crate::infra::postgres::{column, is_refused_by, schema, timely};
use crate::infra::{Fault, sql};

pub enum Rejection {
    Invalid(Vec<FieldError>),
    StockBelowTaken {
        taken: i64,
    },
    ExternalIdTaken,
    /// It has had an order or an entry, so it cannot be deleted.
    InUse,
    /// Its terms are not of any of the versions that the request was made for.
    Changed,
    NoSuchVoucher,
}

/// Who changes a voucher, and which versions of its terms they have seen, if they say.
pub struct Editor<'a> {
    pub name: &'a str,
    pub if_version: Option<Vec<i64>>,
}

pub(super) const EXTERNAL_IDS: &str = "one_voucher_for_each_external_id";

pub async fn change(
    stores: &Stores,
    id: VoucherId,
    change: TermsChange,
    editor: &Editor<'_>,
) -> Result<Result<Voucher, Rejection>, Fault> {
    match timely(commit(stores, id, change, editor)).await {
        Ok(Ok(row)) => {
            stores.gates.set_terms(id.into(), &row.gate_terms()).await?.wait_out().await;
            row.once_open(stores).await.map(Ok)
        }
        Ok(Err(rejection)) => Ok(Err(rejection)),
        Err(fault) if is_refused_by(EXTERNAL_IDS, &fault) => Ok(Err(Rejection::ExternalIdTaken)),
        Err(fault) => Err(fault),
    }
}

pub(super) async fn lock(
    db: &mut PgConnection,
    id: VoucherId,
    editor: &Editor<'_>,
) -> Result<Result<Row, Rejection>, Fault> {
    let lock = sqlx::query_as(sql!("SELECT {ROW} FROM vouchers WHERE id = $1 FOR NO KEY UPDATE"));
    let row: Option<Row> = lock.bind(id).fetch_optional(db).await?;
    let is_as_seen =
        |row: &Row| editor.if_version.as_ref().is_none_or(|seen| seen.contains(&row.version));
    Ok(row
        .ok_or(Rejection::NoSuchVoucher)
        .and_then(|row| Some(row).filter(is_as_seen).ok_or(Rejection::Changed)))
}

async fn commit(
    stores: &Stores,
    id: VoucherId,
    change: TermsChange,
    editor: &Editor<'_>,
) -> Result<Result<Row, Rejection>, Fault> {
    let mut transaction = stores.db.begin().await?;
    let old = match lock(&mut transaction, id, editor).await? {
        Ok(old) => old,
        Err(rejection) => return Ok(Err(rejection)),
    };
    let terms = match old.terms.changed(change) {
        Ok(terms) => terms,
        Err(errors) => return Ok(Err(Rejection::Invalid(errors))),
    };
    if let Some(rejection) = objection_of_postgres(&mut transaction, &old, &terms).await? {
        return Ok(Err(rejection));
    }
    // This may yet be refused, which Redis could not take back by itself.
    let row = update(&mut transaction, editor.name, &[(&old, &terms)])
        .await?
        .pop()
        .ok_or(Fault::Locked)?;
    if let Some(rejection) = objection_of_redis(stores, &old, &terms).await? {
        return Ok(Err(rejection));
    }
    transaction.commit().await?;
    Ok(Ok(row))
}

fn only_if_unused(term: &str) -> Rejection {
    let detail = "can be changed in this way only before the first order or entry";
    Rejection::Invalid(vec![Reason::Immutable.because(detail).at(term)])
}

pub(super) async fn objection_of_postgres(
    db: &mut PgConnection,
    old: &Row,
    terms: &Terms,
) -> Result<Option<Rejection>, Fault> {
    if terms.shop_id != old.terms.shop_id
        && let Some(misfit) = campaign::misfit(&mut *db, terms).await?
    {
        return Ok(Some(Rejection::Invalid(vec![misfit])));
    }
    // An instance of format 1 would not heed the hold.
    if let Some(term) = old.terms.needs_unused(terms)
        && (is_used(db, old.id).await? || !schema::is_finished(db).await?)
    {
        return Ok(Some(only_if_unused(term)));
    }
    Ok((terms.stock < old.taken).then_some(Rejection::StockBelowTaken { taken: old.taken }))
}

/// Only Redis knows the queued orders. If it has no objection, it keeps things so until it gets newer terms.
pub(super) async fn objection_of_redis(
    stores: &Stores,
    old: &Row,
    terms: &Terms,
) -> Result<Option<Rejection>, Fault> {
    if let Some(term) = old.terms.needs_unused(terms)
        && !hold_if_unused(stores, old).await?
    {
        return Ok(Some(only_if_unused(term)));
    }
    if terms.stock >= old.terms.stock || old.archived {
        return Ok(None);
    }
    match stores.gates.cut(old.id, &old.gate_terms(), terms.stock).await? {
        Cut::Made => Ok(None),
        Cut::TooDeep { taken } => Ok(Some(Rejection::StockBelowTaken { taken })),
        Cut::NotNow => Err(Fault::Rebuilding),
    }
}

/// Gives locked vouchers their new terms. A new end brings an archived sale back, and the background check
/// then gives it a gate.
pub(super) async fn update(
    db: &mut PgConnection,
    actor: &str,
    changes: &[(&Row, &Terms)],
) -> Result<Vec<Row>, Fault> {
    let edits = column(changes, |(old, terms)| Edit {
        id: old.id,
        before: Some(&old.terms),
        after: Some(terms),
    });
    history::note(db, actor, &edits).await?;
    let update = sqlx::query_as(sql!(
        "UPDATE vouchers SET ({TERMS}) = (SELECT {TERMS} FROM jsonb_populate_record(NULL::vouchers, terms)),
             version = version + 1, archived = archived AND has_same_end
         FROM unnest($1::bigint[], $2::jsonb[], $3::boolean[]) AS changed (voucher, terms, has_same_end)
         WHERE id = ANY($1) AND id = voucher RETURNING {ROW}"
    ));
    let update = update
        .bind(column(changes, |(old, _)| old.id))
        .bind(column(changes, |(_, terms)| Json(*terms)))
        .bind(column(changes, |(old, terms)| terms.ends_at == old.terms.ends_at));
    Ok(update.fetch_all(db).await?)
}

pub(super) async fn is_used(db: &mut PgConnection, id: VoucherId) -> Result<bool, Fault> {
    let query = sqlx::query_scalar(sql!(
        "SELECT EXISTS (SELECT FROM orders WHERE voucher_id = $1) OR EXISTS (SELECT FROM entries WHERE voucher_id = $1)"
    ));
    Ok(query.bind(id).fetch_one(db).await?)
}

/// Whether the gate has accepted no order and no entry. If so, it accepts none until it gets newer terms.
pub(super) async fn hold_if_unused(stores: &Stores, row: &Row) -> Result<bool, Fault> {
    if row.archived {
        return Ok(true);
    }
    match stores.gates.hold(row.id, &row.gate_terms()).await? {
        Hold::Held => Ok(true),
        Hold::InUse => Ok(false),
        Hold::NotNow => Err(Fault::Rebuilding),
    }
}

/// Sends Postgres's terms to Redis under a version that overrules whatever is there. It waits for
/// the row, and so for any change that is still under way. That one's version is kept, since its editor has the ETag.
pub(super) async fn reassert(stores: &Stores, id: VoucherId, in_redis: i64) -> Result<(), Fault> {
    let overrule = sql!(
        "UPDATE vouchers SET version = greatest(version, $2 + 1) WHERE id = $1 RETURNING {ROW}"
    );
    let overrule = sqlx::query_as::<_, Row>(overrule).bind(id).bind(in_redis);
    // What it waited for may have been a deletion.
    let Some(row) = timely(overrule.fetch_optional(&stores.db)).await? else { return Ok(()) };
    stores.gates.set_terms(id.into(), &row.gate_terms()).await.map(drop)
}
