//! Making, listing and revoking operators' keys.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::domain::{ApiKey, Invalid, KeyId, Page, Paging, Reason, Scope, fields};
use crate::http::State;
use crate::http::auth::access::{ShopAdmin, not_its_shop};
use crate::http::support::problem::{Problem, no_such_key};
use crate::http::support::request::{Body, NoBody, PageParameters};
use crate::shop::keys;

/// Describes what [`create_key`] reads.
#[derive(ToSchema, Serialize)]
#[serde(deny_unknown_fields)]
struct NewKey {
    /// Histories show it. To rotate a till's key, give the new one the same name.
    #[schema(min_length = 1, max_length = 255)]
    name: String,
    #[schema(min_items = 1, max_items = 6)]
    scopes: Vec<Scope>,
    /// By default, that of the key that asks.
    #[schema(max_length = 255)]
    shop_id: Option<String>,
}

#[derive(ToSchema, Serialize)]
struct MadeKey {
    #[serde(flatten)]
    key: ApiKey,
    /// It is shown this once.
    secret: String,
}

fn scopes(value: &Value) -> Result<Vec<Scope>, Invalid> {
    let form = r#"must list 1 to 6 scopes, such as ["redeem"]"#;
    let given = value.as_array().ok_or_else(|| Reason::WrongType.because(form))?;
    if !(1..=6).contains(&given.len()) {
        return Err(Reason::OutOfRange.because(form));
    }
    let scopes: std::collections::BTreeSet<_> =
        given.iter().map(fields::choice).collect::<Result<_, _>>()?;
    Ok(scopes.into_iter().collect())
}

/// Make a key
#[utoipa::path(
    post, path = "/api/v1/admin/keys", tag = "shops", security(("key" = ["admin"])),
    request_body(content = NewKey, example = json!({"name": "till 1", "scopes": ["redeem"], "shop_id": "east"})),
    responses((status = 201, description = "The key, with its secret", body = MadeKey)),
)]
pub async fn create_key(
    app: State,
    maker: ShopAdmin,
    Body(mut body): Body,
) -> Result<impl IntoResponse, Problem> {
    let given = body.required("name", fields::text).zip(body.required("scopes", scopes));
    let shop = body.optional("shop_id", fields::text_or_blank);
    let (name, scopes) = body.finish_with(given)?;
    if maker.shop.is_some() && shop == Some(None) {
        return Err(not_its_shop());
    }
    let shop = maker.shop_for(shop.flatten())?;
    let (key, secret) = keys::create(&app.stores, &name, &scopes, shop.as_ref()).await?;
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(MadeKey { key, secret })))
}

/// List keys
///
/// Those that were made through the API and are not revoked. Keys from the settings are not listed.
#[utoipa::path(
    get, path = "/api/v1/admin/keys", tag = "shops", security(("key" = ["admin"])),
    params(PageParameters),
    responses((status = 200, description = "Newest first", body = Page<ApiKey>)),
)]
pub async fn list_keys(
    app: State,
    key: ShopAdmin,
    paging: Paging<KeyId>,
) -> Result<Json<Page<ApiKey>>, Problem> {
    Ok(Json(keys::list(&app.stores.db, key.shop.as_ref(), &paging).await?))
}

/// Revoke a key
///
/// Within a second it works on no instance, and nor do its console sign-ins.
#[utoipa::path(
    delete, path = "/api/v1/admin/keys/{key}", tag = "shops", security(("key" = ["admin"])),
    params(("key" = KeyId, Path)),
    responses((status = 200, description = "The key", body = ApiKey)),
)]
pub async fn revoke_key(
    app: State,
    key: ShopAdmin,
    id: KeyId,
    _: NoBody,
) -> Result<Json<ApiKey>, Problem> {
    app.keys.stored.revoke(id, key.shop.as_ref()).await?.map(Json).ok_or_else(no_such_key)
}
