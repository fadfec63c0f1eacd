//! Takes from an exported row only what its author has changed, and keeps what others have changed since.

use std::collections::HashMap;

use chrono_tz::Tz;
use serde_json::Value;

use super::columns::Column;
use super::export;
use crate::domain::{FieldError, JsonText, Reason, Terms, TermsChange, Time, VoucherId};
use crate::infra::postgres::Db;
use crate::infra::{Fault, rows};
use crate::sync::rows::VoucherRow;

/// What has become of one term since an export.
#[derive(sqlx::FromRow)]
pub struct LaterChange {
    voucher_id: VoucherId,
    pub term: String,
    exported: JsonText,
    /// Of its latest change.
    at: Time,
    actor: Option<String>,
}

/// For each voucher with the version that was exported, the changes up to the one that was read.
pub async fn later_changes(
    db: &Db,
    exported: &[(&VoucherRow, i64)],
) -> Result<HashMap<VoucherId, Vec<LaterChange>>, Fault> {
    let query = rows!(
        sqlx::query_as,
        "SELECT voucher AS voucher_id, later.* FROM {ROWS}, LATERAL (
             SELECT key AS term, (array_agg(value ORDER BY version))[1] AS exported, max(at) AS at,
                 (array_agg(actor ORDER BY version DESC))[1] AS actor
             FROM voucher_history, jsonb_each(replaced)
             WHERE voucher_id = voucher AND version > since AND version <= until GROUP BY key ORDER BY key
         ) AS later",
        (row, version) in exported => {
            voucher: bigint = row.id,
            since: bigint = *version,
            until: bigint = row.version,
        }
    );
    let (changes, mut all): (Vec<LaterChange>, _) =
        (query.fetch_all(db).await?, HashMap::<_, Vec<_>>::new());
    changes.into_iter().for_each(|change| all.entry(change.voucher_id).or_default().push(change));
    Ok(all)
}

pub fn no_such_version() -> FieldError {
    Reason::OutOfRange.because("is of no export of this voucher; export it again").at("version")
}

pub fn as_exported(now: &Terms, changes: &[LaterChange]) -> Result<Terms, Vec<FieldError>> {
    let mut terms = serde_json::json!(now);
    for change in changes {
        terms[&change.term] = serde_json::json!(change.exported);
    }
    serde_json::from_value(terms).map_err(|_| vec![no_such_version()])
}

pub fn merge(
    exported: &Terms,
    sheet: &Terms,
    now: &Terms,
    changes: &[LaterChange],
) -> Result<Terms, Vec<FieldError>> {
    let (theirs, [exported, sheet, mut now]) =
        (now, [exported, sheet, now].map(|terms| serde_json::json!(terms)));
    // Each as the field in the sheet, and the other side's.
    let mut clashes = Vec::new();
    // An amount means nothing without the currency that it was written in.
    for (own, other) in [
        ("price", "currency"),
        ("face_value", "currency"),
        ("currency", "price"),
        ("currency", "face_value"),
    ] {
        if sheet[own] != exported[own]
            && now[other] != exported[other]
            && now[other] != sheet[other]
        {
            clashes.push((own.to_owned(), other.to_owned()));
        }
    }
    take_changes("", &exported, &sheet, &mut now, &mut clashes);

    let error = |(own, other): (String, String)| {
        let change = changes.iter().find(|change| other.split('.').next() == Some(&change.term));
        let (who, when) = change
            .map(|change| (change.actor.clone().unwrap_or_default(), change.at))
            .unwrap_or_default();
        let value = Column::named(&other)
            .map(|column| export::write(&serde_json::json!(theirs), column, theirs, Tz::UTC));
        let value =
            format!("{:.100}", value.filter(|value| !value.is_empty()).unwrap_or("\"\"".into()));
        let when = when.format("%F %T UTC");
        let detail = format!(
            "has been changed here, but since the export {who:?} has set {other} to {value}, at {when}; export it again"
        );
        Reason::Conflict.because(detail).at(&own)
    };
    if !clashes.is_empty() {
        return Err(clashes.into_iter().map(error).collect());
    }
    serde_json::from_value::<Terms>(now)
        .map_err(|_| vec![no_such_version()])?
        .changed(TermsChange::default())
}

/// Cell by cell: a line has several, and any other term has one.
fn take_changes(
    field: &str,
    exported: &Value,
    sheet: &Value,
    now: &mut Value,
    clashes: &mut Vec<(String, String)>,
) {
    match sheet {
        _ if sheet == exported || sheet == now => {}
        _ if now == exported => now.clone_from(sheet),
        Value::Object(cells)
            if ["", "line"].contains(&field) && exported.is_object() && now.is_object() =>
        {
            for (name, cell) in cells {
                let inner = format!("{field}.{name}");
                take_changes(
                    inner.trim_start_matches('.'),
                    &exported[name],
                    cell,
                    &mut now[name],
                    clashes,
                );
            }
        }
        _ => clashes.push((field.into(), field.into())),
    }
}
