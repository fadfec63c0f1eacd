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
use crate::domain::{FieldError, Reason, TermsChange, Voucher, VoucherId};
use crate::gate::{Cut, Hold, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

pub enum Rejection {
    Invalid(Vec<FieldError>),
    StockBelowTaken { taken: i64 },
    NoSuchVoucher,
}

pub async fn change(
    stores: &Stores,
    id: VoucherId,
    change: TermsChange,
    actor: &str,
) -> Result<Result<Voucher, Rejection>, Fault> {
    match timely(commit(stores, id, change, actor)).await? {
        Ok(row) => {
            stores.gates.set_terms(id.into(), &row.gate_terms()).await?;
            row.once_open(stores).await.map(Ok)
        }
        Err(rejection) => Ok(Err(rejection)),
    }
}

async fn commit(
    stores: &Stores,
    id: VoucherId,
    change: TermsChange,
    actor: &str,
) -> Result<Result<Row, Rejection>, Fault> {
    let mut transaction = stores.db.begin().await?;
    let lock = sqlx::query_as(sql!("SELECT {ROW} FROM vouchers WHERE id = $1 FOR NO KEY UPDATE"));
    let Some(old): Option<Row> = lock.bind(id).fetch_optional(&mut *transaction).await? else {
        return Ok(Err(Rejection::NoSuchVoucher));
    };
    let terms = match old.terms.changed(change) {
        Ok(terms) => terms,
        Err(errors) => return Ok(Err(Rejection::Invalid(errors))),
    };

    if terms.shop_id != old.terms.shop_id
        && let Some(misfit) = campaign::misfit(&mut *transaction, &terms).await?
    {
        return Ok(Err(Rejection::Invalid(vec![misfit])));
    }
    if terms.line.is_some() != old.terms.line.is_some()
        && !hold_if_unused(stores, &mut transaction, &old).await?
    {
        let detail = "can be added or removed only before the first entry or order";
        return Ok(Err(Rejection::Invalid(vec![Reason::Immutable.because(detail).at("line")])));
    }
    if terms.stock < old.taken {
        return Ok(Err(Rejection::StockBelowTaken { taken: old.taken }));
    }
    if terms.stock < old.terms.stock && !old.archived {
        match stores.gates.cut(id, &old.gate_terms(), terms.stock).await? {
            Cut::Made => {}
            Cut::TooDeep { taken } => return Ok(Err(Rejection::StockBelowTaken { taken })),
            Cut::NotNow => return Err(Fault::Rebuilding),
        }
    }

    // A new end brings an archived sale back, and the background check then gives it a gate.
    let update = sqlx::query_as(sql!(
        "UPDATE vouchers SET ({TERMS}) = (SELECT {TERMS} FROM jsonb_populate_record(NULL::vouchers, $2)),
             version = version + 1, archived = archived AND $3
         WHERE id = $1 RETURNING {ROW}"
    ));
    let update = update.bind(id).bind(Json(&terms)).bind(terms.ends_at == old.terms.ends_at);
    let row = update.fetch_one(&mut *transaction).await?;
    history::note(
        &mut transaction,
        actor,
        &[Edit { id, before: Some(&old.terms), after: Some(&terms) }],
    )
    .await?;
    transaction.commit().await?;
    Ok(Ok(row))
}

/// Whether a voucher, whose row is locked, has had no order and no entry. If so, it takes none until
/// its gate gets newer terms.
pub(super) async fn hold_if_unused(
    stores: &Stores,
    db: &mut PgConnection,
    row: &Row,
) -> Result<bool, Fault> {
    let is_used = sqlx::query_scalar(sql!(
        "SELECT EXISTS (SELECT FROM orders WHERE voucher_id = $1) OR EXISTS (SELECT FROM entries WHERE voucher_id = $1)"
    ));
    let is_used: bool = is_used.bind(row.id).fetch_one(db).await?;
    if is_used || row.archived {
        return Ok(!is_used);
    }
    match stores.gates.hold(row.id, &row.gate_terms()).await? {
        Hold::Held => Ok(true),
        Hold::InUse => Ok(false),
        Hold::NotNow => Err(Fault::Rebuilding),
    }
}

/// Sends Postgres's terms to Redis under a version that overrules whatever is there. It waits for
/// the row, and so for any change that is still under way.
pub(super) async fn reassert(stores: &Stores, id: VoucherId, in_redis: i64) -> Result<(), Fault> {
    let overrule = sql!(
        "UPDATE vouchers SET version = greatest(version, $2) + 1 WHERE id = $1 RETURNING {ROW}"
    );
    let row: Row =
        timely(sqlx::query_as(overrule).bind(id).bind(in_redis).fetch_one(&stores.db)).await?;
    stores.gates.set_terms(id.into(), &row.gate_terms()).await
}
