//! Webhook endpoints.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::Value;
use url::Url;
use utoipa::ToSchema;

use crate::domain::{Family, Invalid, Label, Page, Paging, Reason, Text, Webhook, fields};
use crate::event::stored::{self, Definition, Removal};
use crate::event::webhooks;
use crate::http::State;
use crate::http::auth::access::{Admin, Reader};
use crate::http::support::path::WebhookName;
use crate::http::support::problem::{Code, Problem, no_such_webhook};
use crate::http::support::request::{Body, NoBody, PageParameters};

/// Describes what [`create_webhook`] reads.
#[derive(ToSchema, Serialize)]
#[serde(deny_unknown_fields)]
struct NewWebhook {
    #[schema(min_length = 1, max_length = 255)]
    name: String,
    /// With a `shop_id`, it must lead to a public address.
    #[schema(
        max_length = 2048,
        pattern = "^https?://([A-Za-z0-9]+[.-])*[A-Za-z]+(:[0-9]{1,4})?(/[^\\x00]*)?$"
    )]
    url: String,
    /// By default, `order` and `payment`.
    #[schema(nullable = false, min_items = 1, max_items = 6)]
    families: Option<Vec<Family>>,
    /// It gets only this shop's events.
    #[schema(max_length = 255)]
    shop_id: Option<String>,
    /// It gets redemption codes in full.
    #[schema(required = false, default = false)]
    codes: bool,
}

#[derive(ToSchema, Serialize)]
struct MadeWebhook {
    #[serde(flatten)]
    webhook: Webhook,
    /// What its requests are signed with. It is shown this once.
    secret: String,
}

fn url(value: &Value) -> Result<Url, Invalid> {
    let url = Url::parse(fields::text::<Text<2048>>(value)?.as_str()).ok();
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    url.filter(is_plain).ok_or_else(|| {
        Reason::InvalidFormat.because("must look like https://host/path, with no password")
    })
}

fn families(value: &Value) -> Result<Vec<Family>, Invalid> {
    let given = value.as_array().filter(|given| (1..=6).contains(&given.len()));
    given
        .ok_or_else(|| {
            Reason::WrongType.because(r#"must list 1 to 6 families, such as ["order"]"#)
        })?
        .iter()
        .map(fields::choice)
        .collect()
}

/// Make a webhook endpoint
///
/// It gets the events from now on.
#[utoipa::path(
    post, path = "/api/v1/admin/webhooks", tag = "events", security(("key" = ["admin"])),
    request_body(content = NewWebhook, example = json!({"name": "east", "url": "https://east.example/hook", "shop_id": "east"})),
    responses((status = 201, description = "The endpoint, with its secret", body = MadeWebhook)),
    extensions(("x-problems" = json!(["webhook_name_taken"]))),
)]
pub async fn create_webhook(
    app: State,
    _: Admin,
    Body(mut body): Body,
) -> Result<impl IntoResponse, Problem> {
    let given = body.required("name", fields::text::<Label>).zip(body.required("url", url));
    let families = body.optional("families", families).unwrap_or(Family::USUAL.into());
    let shop_id = body.optional("shop_id", fields::text_or_blank).flatten();
    let codes = body.optional("codes", fields::boolean).unwrap_or_default();
    let (name, url) = body.finish_with(given)?;
    if shop_id.is_some() && !app.webhook_networks.may_name(&url) {
        let detail = "must be a public address, or one in SECKILL_WEBHOOK_NETWORKS";
        return Err(Reason::OutOfRange.because(detail).at("url").into());
    }
    let made =
        stored::create(&app.stores, &name, Definition::new(url, families, shop_id, codes)).await?;
    let (webhook, secret) =
        made.ok_or_else(|| Code::WebhookNameTaken.because("another endpoint has this name"))?;
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(MadeWebhook { webhook, secret })))
}

/// Delete a webhook endpoint
///
/// What it has yet to get is dropped.
#[utoipa::path(
    delete, path = "/api/v1/admin/webhooks/{webhook}", tag = "events", security(("key" = ["admin"])),
    params(("webhook" = String, Path)),
    responses((status = 204, description = "It is gone")),
)]
pub async fn delete_webhook(
    app: State,
    _: Admin,
    WebhookName(name): WebhookName,
    _: NoBody,
) -> Result<StatusCode, Problem> {
    match stored::delete(&app.stores, &name).await? {
        Removal::Gone => Ok(StatusCode::NO_CONTENT),
        Removal::FromSettings => {
            Err(Code::Forbidden.because("this endpoint is in SECKILL_WEBHOOKS; take it out there"))
        }
        Removal::Unknown => Err(no_such_webhook()),
    }
}

/// List webhook endpoints
#[utoipa::path(
    get, path = "/api/v1/admin/webhooks", tag = "events", security(("key" = ["read"])),
    params(PageParameters),
    responses((status = 200, description = "By name", body = Page<Webhook>)),
)]
pub async fn list_webhooks(
    app: State,
    _: Reader,
    paging: Paging<Label>,
) -> Result<Json<Page<Webhook>>, Problem> {
    Ok(Json(webhooks::list(&app.stores.db, &paging).await?))
}

/// Resume a webhook endpoint
///
/// It gets every event that it has missed since it answered `410`, or asked for a wait.
#[utoipa::path(
    post, path = "/api/v1/admin/webhooks/{webhook}/resume", tag = "events", security(("key" = ["admin"])),
    params(("webhook" = String, Path)),
    responses((status = 200, description = "The endpoint", body = Webhook)),
)]
pub async fn resume_webhook(
    app: State,
    _: Admin,
    WebhookName(name): WebhookName,
    _: NoBody,
) -> Result<Json<Webhook>, Problem> {
    webhooks::resume(&app.stores.db, &name).await?.map(Json).ok_or_else(no_such_webhook)
}
