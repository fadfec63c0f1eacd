use axum::Json;
use axum::http::header::{CACHE_CONTROL, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::{AllOfBuilder, ObjectBuilder, Ref, RefOr, Schema};

use super::access::{ShopAdmin, ShopReader, not_its_shop};
use super::problem::{Code, Problem, no_such_voucher};
use super::request::{Body, PageParameters, Query};
use super::{App, State, cached};
use crate::domain::fields::{self, Fields};
use crate::domain::{Label, Page, Shard, TermsChange, Time, Voucher, VoucherId, VoucherStep};
use crate::service::audit::{self, VoucherAudit};
use crate::shop::{self, Possession};
use crate::voucher::{self, Creation, Rejection};

#[derive(Serialize, ToSchema)]
pub struct Clock {
    #[schema(value_type = String, format = DateTime)]
    now: Time,
}

/// Read the sale's clock
///
/// Count down by this clock rather than the device's: it is the one that opens and ends sales.
#[utoipa::path(get, path = "/api/v1/time", tag = "vouchers", responses((status = 200, description = "The time", body = Clock)))]
pub async fn time(app: State) -> Result<impl IntoResponse, Problem> {
    let now = app.stores.gates.now(Shard::of(0)).await?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(Clock { now })))
}

/// List vouchers
#[utoipa::path(
    get, path = "/api/v1/vouchers", tag = "vouchers",
    params(("shop_id" = Option<String>, Query), PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Voucher>), (status = 304, description = "It still has the `If-None-Match` tag")),
)]
pub async fn list_vouchers(
    app: State,
    headers: HeaderMap,
    Query(mut query): Query,
) -> Result<impl IntoResponse, Problem> {
    let (shop, paging) = (query.optional("shop_id", fields::text), query.paging());
    query.finish()?;
    Ok(cached::json(&headers, &app.catalog.list(shop, paging).await?))
}

/// Read a voucher
#[utoipa::path(
    get, path = "/api/v1/vouchers/{id}", tag = "vouchers", params(("id" = VoucherId, Path)),
    responses((status = 200, description = "The voucher", body = Voucher), (status = 304, description = "It still has the `If-None-Match` tag")),
)]
pub async fn get_voucher(
    app: State,
    headers: HeaderMap,
    id: VoucherId,
) -> Result<impl IntoResponse, Problem> {
    Ok(cached::json(&headers, &app.catalog.get(id).await?.ok_or_else(no_such_voucher)?))
}

/// Describes the terms of a new voucher.
struct NewTerms;

impl ToSchema for NewTerms {}

impl utoipa::PartialSchema for NewTerms {
    fn schema() -> RefOr<Schema> {
        let required = ObjectBuilder::new().required("title").required("stock").required("price");
        AllOfBuilder::new().item(Ref::from_schema_name(TermsChange::name())).item(required).into()
    }
}

/// Create a voucher
///
/// Every instance can sell it as soon as this answers. With an `Idempotency-Key`, repeating the
/// request gives the same voucher.
#[utoipa::path(
    post, path = "/api/v1/admin/vouchers", tag = "operators", security(("key" = ["admin"])),
    params(("Idempotency-Key" = Option<String>, Header, min_length = 1, max_length = 255)),
    request_body(content = NewTerms, example = json!({"title": "100 off hotpot", "stock": 100, "price": 8000, "currency": "CNY"})),
    responses((status = 201, description = "The voucher", body = Voucher)),
    extensions(("x-problems" = json!(["idempotency_key_reused", "upgrade_unfinished"]))),
)]
pub async fn create_voucher(
    app: State,
    key: ShopAdmin,
    headers: HeaderMap,
    Body(body): Body,
) -> Result<impl IntoResponse, Problem> {
    let mut terms = terms(&app, &key, body).await?;
    terms.shop_id = terms.shop_id.or(key.shop.clone().map(Some));
    match voucher::create(&app.stores, terms, idempotency_key(&key, &headers)?, &key.name).await? {
        Creation::Created(voucher) => {
            app.catalog.forget();
            let location = format!("/api/v1/vouchers/{}", voucher.id);
            Ok((StatusCode::CREATED, [(LOCATION, location)], Json(voucher)))
        }
        Creation::Invalid(errors) => Err(errors.into()),
        Creation::KeyReused => {
            Err(Code::IdempotencyKeyReused.because("this key was used for a different voucher"))
        }
    }
}

/// Change a voucher
///
/// Pause, resume, reschedule, reprice or restock, also in the middle of a rush. Orders keep the
/// price and payment period at which they were won. `stock` is the new total, so a repeat is safe.
#[utoipa::path(
    patch, path = "/api/v1/admin/vouchers/{id}", tag = "operators", security(("key" = ["admin"])),
    params(("id" = VoucherId, Path)),
    request_body(content = TermsChange, example = json!({"paused": true})),
    responses((status = 200, description = "The voucher", body = Voucher)),
    extensions(("x-problems" = json!(["stock_below_taken", "upgrade_unfinished"]))),
)]
pub async fn change_voucher(
    app: State,
    key: ShopAdmin,
    id: VoucherId,
    Body(body): Body,
) -> Result<Json<Voucher>, Problem> {
    let change = terms(&app, &key, body).await?;
    tracing::info!(voucher = %id, change = %serde_json::json!(change), "changing terms");
    let changed = voucher::change(&app.stores, id, change, &key.name).await?;
    app.catalog.forget();
    changed.map(Json).map_err(|rejection| match rejection {
        Rejection::Invalid(errors) => errors.into(),
        Rejection::StockBelowTaken { taken } => Code::StockBelowTaken
            .because(format!("{taken} units are taken, so the stock cannot be lower")),
        Rejection::NoSuchVoucher => no_such_voucher(),
    })
}

/// Check the promises for a voucher
#[utoipa::path(
    get, path = "/api/v1/admin/vouchers/{id}/audit", tag = "operators", security(("key" = ["read"])),
    params(("id" = VoucherId, Path)),
    responses((status = 200, description = "The verdict, and the counts behind it", body = VoucherAudit)),
)]
pub async fn audit_voucher(
    app: State,
    _: ShopReader,
    id: VoucherId,
) -> Result<Json<VoucherAudit>, Problem> {
    audit::audit_voucher(&app.stores, id).await?.map(Json).ok_or_else(no_such_voucher)
}

/// Read a voucher's history
#[utoipa::path(
    get, path = "/api/v1/admin/vouchers/{id}/history", tag = "shops", security(("key" = ["read"])),
    params(("id" = VoucherId, Path), PageParameters),
    responses((status = 200, description = "Oldest first", body = Page<VoucherStep>)),
)]
pub async fn voucher_history(
    app: State,
    _: ShopReader,
    id: VoucherId,
    Query(mut query): Query,
) -> Result<Json<Page<VoucherStep>>, Problem> {
    let paging = query.paging();
    query.finish()?;
    voucher::history::of_voucher(&app.stores.db, id, &paging)
        .await?
        .map(Json)
        .ok_or_else(no_such_voucher)
}

async fn terms(app: &App, key: &ShopAdmin, mut body: Fields) -> Result<TermsChange, Problem> {
    let change = TermsChange::read(&mut body);
    body.finish()?;
    if let Some(shop) = &key.shop {
        if change.shop_id.as_ref().is_some_and(|named| *named != key.shop) {
            return Err(not_its_shop());
        }
        if let Some(Some(campaign)) = change.campaign_id
            && !shop::owns(&app.stores.db, shop, &Possession::Campaign(campaign)).await?
        {
            return Err(voucher::campaign::no_such_campaign().into());
        }
    }
    app.require_upgrade(change.unknown_to_format_1()).await?;
    Ok(change)
}

/// Each shop has its own. No header has a line end, so no other key can pass for one of them.
fn idempotency_key(owner: &ShopAdmin, headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let key = headers
        .get("idempotency-key")
        .map(|key| key.as_bytes().escape_ascii().to_string().parse::<Label>());
    let key = key.transpose().map_err(|invalid| invalid.at("Idempotency-Key"))?;
    Ok(key.map(|key| owner.shop.as_ref().map_or(key.to_string(), |shop| format!("{shop}\n{key}"))))
}
