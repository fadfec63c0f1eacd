//! Creates a voucher.
//!
//! It is durable once Postgres has it. If the instance dies before Redis has it too, the keeper
//! finds a voucher without a gate and has one built. A repeat with the same idempotency key
//! finds the row, and waits for that.

use sqlx::types::Json;

use super::gate::{self, Loaded};
use super::{Row, bind_terms, with_columns};
use crate::domain::{FieldError, Label, Shard, Terms, TermsChange, Voucher};
use crate::infra::postgres::timely;
use crate::infra::{Fault, Stores};

pub enum Creation {
    Created(Voucher),
    Invalid(Vec<FieldError>),
    /// The idempotency key belongs to a different request.
    KeyReused,
}

pub async fn create(
    stores: &Stores,
    request: TermsChange,
    idempotency_key: Option<Label>,
) -> Result<Creation, Fault> {
    if let Some(earlier) = repeat(stores, &request, idempotency_key.as_ref()).await? {
        return Ok(earlier);
    }
    // Asking Redis first also means that no voucher is created while Redis is plainly down.
    let now = stores.now(Shard::of(0)).await?;
    let terms = match Terms::new(request.clone(), now) {
        Ok(terms) => terms,
        Err(errors) => return Ok(Creation::Invalid(errors)),
    };

    let insert = sqlx::query_as(with_columns!(
        "INSERT INTO vouchers (title, description, shop_id, price, face_value, currency, stock,
             starts_at, ends_at, pay_within_seconds, paused, idempotency_key, request)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
         ON CONFLICT (idempotency_key) DO NOTHING RETURNING",
        ""
    ));
    let insert = bind_terms(insert, &terms)
        .bind(&idempotency_key)
        .bind(idempotency_key.as_ref().map(|_| Json(&request)));
    let Some(row) = timely(insert.fetch_optional(&stores.db)).await? else {
        return repeat(stores, &request, idempotency_key.as_ref()).await?.ok_or(Fault::Locked);
    };

    gate::open(stores, &row, Loaded::default()).await?;
    gate::once_open(stores, row).await.map(Creation::Created)
}

async fn repeat(
    stores: &Stores,
    request: &TermsChange,
    key: Option<&Label>,
) -> Result<Option<Creation>, Fault> {
    #[derive(sqlx::FromRow)]
    struct Earlier {
        #[sqlx(flatten)]
        row: Row,
        is_same: bool,
    }

    let Some(key) = key else { return Ok(None) };
    let find = with_columns!(
        "SELECT request = $2 AS is_same,",
        "FROM vouchers WHERE idempotency_key = $1"
    );
    let find = sqlx::query_as(find).bind(key).bind(Json(request));
    Ok(match timely(find.fetch_optional(&stores.db)).await? {
        Some(Earlier { row, is_same: true }) => {
            Some(Creation::Created(gate::once_open(stores, row).await?))
        }
        Some(_) => Some(Creation::KeyReused),
        None => None,
    })
}
