//! Making, listing and revoking operators' keys.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::domain::{ApiKey, Invalid, KeyId, Label, Page, Paging, Reason, Scope, fields};
use crate::http::State;
use crate::http::auth::access::{ShopAdmin, not_its_shop};
use crate::http::support::problem::{Code, Problem, no_such_key};
use crate::http::support::request::{Body, NoBody, PageParameters};
use crate::shop::keys::{self, NotMade};

/// Describes what [`create_key`] reads.
#[derive(ToSchema, Serialize)]
#[serde(deny_unknown_fields)]
struct NewKey {
    /// Histories show it, and redemptions are known by it. No other key that can reach the same shop may have it.
    #[schema(min_length = 1, max_length = 255)]
    name: String,
    #[schema(min_items = 1, max_items = 9)]
    scopes: Vec<Scope>,
    /// By default, that of the key that asks.
    #[schema(max_length = 255)]
    shop_id: Option<String>,
    /// A key of the same name and shop, which is revoked as this one is made.
    #[schema(nullable = false)]
    replaces: Option<KeyId>,
}

#[derive(ToSchema, Serialize)]
struct MadeKey {
    #[serde(flatten)]
    key: ApiKey,
    /// It is shown this once.
    secret: String,
}

fn scopes(value: &Value) -> Result<Vec<Scope>, Invalid> {
    let form = r#"must list 1 to 9 scopes, such as ["redeem"]"#;
    let given = value.as_array().ok_or_else(|| Reason::WrongType.because(form))?;
    if !(1..=9).contains(&given.len()) {
        return Err(Reason::OutOfRange.because(form));
    }
    let scopes: std::collections::BTreeSet<_> =
        given.iter().map(fields::choice).collect::<Result<_, _>>()?;
    Ok(scopes.into_iter().collect())
}

/// Make a key
///
/// Only an admin of the whole service can grant `payments`, `buy` or `codes`.
#[utoipa::path(
    post, path = "/api/v1/admin/keys", tag = "shops", security(("key" = ["admin"])),
    request_body(content = NewKey, example = json!({"name": "till 1", "scopes": ["redeem"], "shop_id": "east"})),
    responses((status = 201, description = "The key, with its secret", body = MadeKey)),
    extensions(("x-problems" = json!(["key_name_taken", "key_not_found"]))),
)]
pub async fn create_key(
    app: State,
    maker: ShopAdmin,
    Body(mut body): Body,
) -> Result<impl IntoResponse, Problem> {
    let given = body.required("name", fields::text::<Label>).zip(body.required("scopes", scopes));
    let shop = body.optional("shop_id", fields::text_or_blank);
    let replaces = body.optional("replaces", fields::text);
    let (name, scopes) = body.finish_with(given)?;
    if maker.shop.is_some() && shop == Some(None) {
        return Err(not_its_shop());
    }
    let shop = maker.shop_for(shop.flatten())?;
    if let Some(scope) = scopes.iter().find(|scope| maker.shop.is_some() && scope.makes_money()) {
        return Err(Code::Forbidden
            .because(format!("only an admin of the whole service can grant `{scope}`")));
    }
    let made = match app.keys.has_in_settings(name.as_str()) {
        true => Err(NotMade::NameTaken),
        false => keys::create(&app.stores, &name, &scopes, shop.as_ref(), replaces).await?,
    };
    let (key, secret) = made.map_err(|why| match why {
        NotMade::NameTaken => Code::KeyNameTaken
            .because("another key has this name; choose another, or name that key in `replaces`"),
        NotMade::NothingToReplace => {
            Code::KeyNotFound.because("`replaces` must be a live key of this name and shop")
        }
    })?;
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
