//! Changes a voucher's terms in the middle of its sale.
//!
//! Redis must never offer more than Postgres allows. So a raise reaches Postgres first, and a cut
//! reaches Redis first, while the voucher's row is locked. If the instance dies half way, the two
//! differ, and the keeper has Postgres's terms sent again: that finishes a change that was
//! committed, and undoes one that was not.

use super::{Row, bind_terms, gate, with_columns};
use crate::domain::{FieldError, TermsChange, Voucher, VoucherId};
use crate::infra::postgres::timely;
use crate::infra::{Fault, Stores, sale_script};

sale_script!(TERMS, "terms.lua");
sale_script!(CUT, "cut.lua");

pub enum Rejection {
    Invalid(Vec<FieldError>),
    StockBelowTaken { taken: i64 },
    NoSuchVoucher,
}

pub async fn change(
    stores: &Stores,
    id: VoucherId,
    change: TermsChange,
) -> Result<Result<Voucher, Rejection>, Fault> {
    match timely(commit(stores, id, change)).await? {
        Ok(row) => {
            publish(stores, &row).await?;
            gate::once_open(stores, row).await.map(Ok)
        }
        Err(rejection) => Ok(Err(rejection)),
    }
}

async fn commit(
    stores: &Stores,
    id: VoucherId,
    change: TermsChange,
) -> Result<Result<Row, Rejection>, Fault> {
    let mut transaction = stores.db.begin().await?;
    let lock =
        sqlx::query_as(with_columns!("SELECT", "FROM vouchers WHERE id = $1 FOR NO KEY UPDATE"));
    let Some(old): Option<Row> = lock.bind(id).fetch_optional(&mut *transaction).await? else {
        return Ok(Err(Rejection::NoSuchVoucher));
    };
    let terms = match old.terms.changed(change) {
        Ok(terms) => terms,
        Err(errors) => return Ok(Err(Rejection::Invalid(errors))),
    };

    let needs_cut = (old.taken..old.terms.stock).contains(&terms.stock) && !old.archived;
    let taken = if needs_cut { cut(stores, &old, terms.stock).await? } else { old.taken };
    if terms.stock < taken {
        return Ok(Err(Rejection::StockBelowTaken { taken }));
    }

    // A new end brings an archived sale back, and the keeper then gives it a gate.
    let update = sqlx::query_as(with_columns!(
        "UPDATE vouchers SET title = $1, description = $2, shop_id = $3, price = $4, face_value = $5,
             currency = $6, stock = $7, starts_at = $8, ends_at = $9, pay_within_seconds = $10,
             paused = $11, version = version + 1, archived = archived AND ends_at IS NOT DISTINCT FROM $9
         WHERE id = $12 RETURNING",
        ""
    ));
    let row = bind_terms(update, &terms).bind(id).fetch_one(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(Ok(row))
}

/// Returns the units taken. The stock is cut only if it covers them.
async fn cut(stores: &Stores, row: &Row, stock: i64) -> Result<i64, Fault> {
    let mut call = stores.call_on_gate(&CUT, row.id);
    gate::push_terms(call.arg(stock), row);
    let taken: Option<i64> = stores.run_replicated(row.id.shard(), &call, |_| true).await?;
    taken.ok_or(Fault::Rebuilding)
}

/// Sends Postgres's terms to Redis under a version that overrules whatever is there. It waits for
/// the row, and so for any change that is still under way.
pub(super) async fn reassert(stores: &Stores, id: VoucherId, in_redis: i64) -> Result<(), Fault> {
    let overrule = with_columns!(
        "UPDATE vouchers SET version = greatest(version, $2) + 1 WHERE id = $1 RETURNING",
        ""
    );
    let row =
        timely(sqlx::query_as(overrule).bind(id).bind(in_redis).fetch_one(&stores.db)).await?;
    publish(stores, &row).await
}

async fn publish(stores: &Stores, row: &Row) -> Result<(), Fault> {
    let mut call = stores.call_on_gate(&TERMS, row.id);
    gate::push_terms(&mut call, row);
    stores.run_replicated(row.id.shard(), &call, |()| true).await
}
