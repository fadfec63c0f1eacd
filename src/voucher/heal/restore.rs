//! Gives Postgres back what it has forgotten of a voucher, from the voucher's gate.

use std::collections::HashMap;

use sqlx::PgConnection;
use sqlx::types::Json;

use crate::domain::{Terms, TermsChange, VoucherId};
use crate::gate::{GateEvidence, Gates};
use crate::infra::{Fault, sql};
use crate::voucher::{ROW, Row, TERMS};

/// Whether any of these gates has a voucher, terms or a generation that Postgres lacks.
pub async fn is_any_ahead(db: &mut PgConnection, gates: &[GateEvidence]) -> Result<bool, Fault> {
    let ids: Vec<_> = gates.iter().map(|gate| gate.voucher).collect();
    let query = sql!("SELECT id, version, generation FROM vouchers WHERE id = ANY($1)");
    let rows: Vec<(VoucherId, i64, i64)> = sqlx::query_as(query).bind(ids).fetch_all(db).await?;
    let rows: HashMap<_, _> = rows.into_iter().map(|row| (row.0, row)).collect();
    Ok(gates.iter().any(|gate| {
        rows.get(&gate.voucher).is_none_or(|&(_, version, generation)| {
            gate.version > version || gate.generation() > generation
        })
    }))
}

/// Puts a forgotten voucher back, so that its orders can be, and tells whether it did. Nobody knows
/// any longer what it was for, so it is paused.
pub async fn voucher(
    db: &mut PgConnection,
    gates: &Gates,
    gate: &GateEvidence,
) -> Result<bool, Fault> {
    let title = format!("Voucher {}, restored after a rollback", gate.voucher).parse().ok();
    let known = TermsChange { title, paused: Some(true), ..gate.terms() };
    let Ok(terms) = Terms::new(known, chrono::Utc::now()) else { return Ok(false) };
    let insert = sqlx::query_as(sql!(
        "INSERT INTO vouchers (id, version, {TERMS}) OVERRIDING SYSTEM VALUE
         SELECT $1, $2, {TERMS} FROM jsonb_populate_record(NULL::vouchers, $3)
         ON CONFLICT DO NOTHING RETURNING {ROW}"
    ));
    let insert = insert.bind(gate.voucher).bind(gate.version + 1).bind(Json(terms));
    let Some(row): Option<Row> = insert.fetch_optional(db).await? else { return Ok(false) };
    gates.set_terms(row.id, &row.gate_terms()).await.map(|()| true)
}

/// Takes over the gate's terms and generation where they are later. Postgres's numbering of the
/// orders cannot be put back, so a gate that is further on is rebuilt once the repair is over.
pub async fn terms(db: &mut PgConnection, gate: &GateEvidence) -> Result<(), Fault> {
    let lock = sqlx::query_as(sql!("SELECT {ROW} FROM vouchers WHERE id = $1 FOR NO KEY UPDATE"));
    let Some(row): Option<Row> = lock.bind(gate.voucher).fetch_optional(&mut *db).await? else {
        return Ok(());
    };
    // A version past the gate's outdates the copy of the terms there, which may have a lost title.
    let (terms, version) = match row.terms.changed(gate.terms()) {
        Ok(later) if gate.version > row.version => {
            (Terms { stock: later.stock.max(row.taken), ..later }, gate.version + 1)
        }
        _ => (row.terms, row.version),
    };
    let update = sqlx::query(sql!(
        "UPDATE vouchers SET ({TERMS}) = (SELECT {TERMS} FROM jsonb_populate_record(NULL::vouchers, $2)),
             version = $3, generation = greatest(generation, $4), archived = false,
             needs_rebuild = needs_rebuild OR (generation, stored_seq) <> ($4, $5)
         WHERE id = $1"
    ));
    let update = update.bind(row.id).bind(Json(terms)).bind(version);
    update.bind(gate.generation()).bind(gate.position.seq).execute(db).await?;
    Ok(())
}
