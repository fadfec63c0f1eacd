//! Creates a voucher.
//!
//! It is durable once Postgres has it. If the instance dies before Redis has it too, the background check
//! finds a voucher without a gate and has one built. A repeat with the same idempotency key
//! finds the row, and waits for that.

use sqlx::types::Json;

use super::change::EXTERNAL_IDS;
use super::history::{self, Edit};
use super::{ROW, Row, TERMS, campaign};
use crate::domain::{FieldError, Shard, Terms, TermsChange, Voucher};
use crate::gate::Stores;
use crate::infra::postgres::{is_refused_by, timely};
use crate::infra::{Fault, sql};

pub enum Creation {
    Created(Box<Voucher>),
    Invalid(Vec<FieldError>),
    /// The idempotency key belongs to a different request.
    KeyReused,
    ExternalIdTaken,
}

pub async fn create(
    stores: &Stores,
    request: TermsChange,
    idempotency_key: Option<String>,
    actor: &str,
) -> Result<Creation, Fault> {
    if let Some(earlier) = repeat(stores, &request, idempotency_key.as_ref()).await? {
        return Ok(earlier);
    }
    // Asking Redis first also means that no voucher is created while Redis is plainly down.
    let now = stores.gates.now(Shard::of(0)).await?;
    let terms = match Terms::new(request.clone(), now) {
        Ok(terms) => terms,
        Err(errors) => return Ok(Creation::Invalid(errors)),
    };
    if let Some(misfit) = campaign::misfit(&stores.db, &terms).await? {
        return Ok(Creation::Invalid(vec![misfit]));
    }

    let insert = sqlx::query_as::<_, Row>(sql!(
        "INSERT INTO vouchers (id, {TERMS}, idempotency_key, request) OVERRIDING SYSTEM VALUE
         SELECT next_voucher_id(campaign_id), {TERMS}, $2, $3 FROM jsonb_populate_record(NULL::vouchers, $1)
         ON CONFLICT (idempotency_key) DO NOTHING RETURNING {ROW}"
    ));
    let insert = insert
        .bind(Json(&terms))
        .bind(&idempotency_key)
        .bind(idempotency_key.as_ref().map(|_| Json(&request)));
    let store = async {
        let mut transaction = stores.db.begin().await?;
        let Some(row) = insert.fetch_optional(&mut *transaction).await? else { return Ok(None) };
        history::note(
            &mut transaction,
            actor,
            &[Edit { id: row.id, before: None, after: Some(&terms) }],
        )
        .await?;
        transaction.commit().await?;
        Ok::<_, Fault>(Some(row))
    };
    let stored = match timely(store).await {
        // Or the same request has just made it.
        Err(fault) if is_refused_by(EXTERNAL_IDS, &fault) => {
            return Ok(repeat(stores, &request, idempotency_key.as_ref())
                .await?
                .unwrap_or(Creation::ExternalIdTaken));
        }
        stored => stored?,
    };
    let Some(row) = stored else {
        return repeat(stores, &request, idempotency_key.as_ref()).await?.ok_or(Fault::Locked);
    };

    stores.gates.open(&row.filling()).await?;
    row.once_open(stores).await.map(Box::new).map(Creation::Created)
}

async fn repeat(
    stores: &Stores,
    request: &TermsChange,
    key: Option<&String>,
) -> Result<Option<Creation>, Fault> {
    #[derive(sqlx::FromRow)]
    struct Earlier {
        #[sqlx(flatten)]
        row: Row,
        is_same: bool,
    }

    let Some(key) = key else { return Ok(None) };
    let find =
        sql!("SELECT request = $2 AS is_same, {ROW} FROM vouchers WHERE idempotency_key = $1");
    let find = sqlx::query_as(find).bind(key).bind(Json(request));
    Ok(match timely(find.fetch_optional(&stores.db)).await? {
        Some(Earlier { row, is_same: true }) => {
            Some(Creation::Created(row.once_open(stores).await?.into()))
        }
        Some(_) => Some(Creation::KeyReused),
        None => None,
    })
}
