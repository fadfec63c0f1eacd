//! Reads the record of payments, and of refunds that are due.

use crate::domain::{Label, Page, Paging, Payment, PaymentStatus};
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};

const PAYMENT: &str = Payment::COLUMNS;
pub(super) const STORED_PAYMENT: &str =
    const_format::concatcp!(PAYMENT, ", was_applied, reported_for");

pub async fn by_id(db: &Db, id: &Label) -> Result<Option<Payment>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE id = $1"));
    Ok(query.bind(id).fetch_optional(db).await?)
}

pub async fn list(
    db: &Db,
    status: Option<PaymentStatus>,
    shop: Option<&Label>,
    paging: &Paging<Label>,
) -> Result<Page<Payment>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {PAYMENT} FROM payments WHERE ($1::text IS NULL OR status = $1) AND ($4::text IS NULL OR shop_id = $4)
             AND ($2::text IS NULL OR serial < (SELECT serial FROM payments WHERE id = $2 AND ($4 IS NULL OR shop_id = $4)))
         ORDER BY serial DESC LIMIT $3"
    ));
    let query =
        query.bind(status).bind(&paging.starting_after).bind(paging.rows_to_fetch()).bind(shop);
    Ok(paging.page(query.fetch_all(db).await?))
}

pub async fn by_serial(db: &Db, serial: i64) -> Result<Option<Payment>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {PAYMENT} FROM payments WHERE serial = $1"));
    Ok(query.bind(serial).fetch_optional(db).await?)
}
