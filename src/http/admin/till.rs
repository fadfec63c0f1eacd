//! The till: checking a code, redeeming it, and undoing that.

use axum::Json;
use chrono::Utc;
use chrono_tz::Tz;
use serde::Serialize;
use utoipa::ToSchema;

use super::payments::made;
use crate::domain::step::{Outcome, Request};
use crate::domain::{
    Amount, Currency, Edition, Label, Order, OrderId, OrderStatus, Page, Reason, RedemptionCode,
    Scope, Time, fields,
};
use crate::http::auth::access::{Till, TillReader};
use crate::http::support::problem::{Code, Problem};
use crate::http::support::request::{Body, PageParameters, Query};
use crate::http::{App, State};
use crate::order::store::{Command, Target};
use crate::shop::redemptions::{self, TillDay, TillStep};
use crate::shop::register;
use crate::shop::settlement::start_of;

fn by_code(code: &Label) -> Result<Target, Problem> {
    let code = code.as_str().parse::<RedemptionCode>().map(Target::Code);
    code.map_err(|invalid| {
        Code::OrderNotFound.because(format!("no order has this code, which {invalid}"))
    })
}

async fn at_till(
    app: &App,
    till: &Till,
    target: Target,
    request: Request,
) -> Result<Order, Problem> {
    app.limits.admit_till(till.digest).await?;
    let (actor, shop) = (Some(till.name.clone()), till.shop.clone());
    match app
        .orders
        .step(Command { reason: None, target, request, actor, shop, replays: None })
        .await?
    {
        Outcome::NoSuchOrder => Err(app
            .limits
            .refuse_code(till.digest, Code::OrderNotFound.because("no order has this code"))
            .await),
        Outcome::Impossible(OrderStatus::Redeemed) => {
            Err(Code::AlreadyRedeemed.because("this code has been used"))
        }
        other => made(other).map(|order| till.show(order)),
    }
}

/// Describes what [`check_code`] reads.
#[derive(ToSchema, Serialize)]
#[serde(deny_unknown_fields)]
struct CodeToCheck {
    /// As it was typed or pasted: case, width and whatever is between the letters do not matter.
    #[schema(min_length = 1, max_length = 255)]
    code: String,
}

/// What a code is good for, as it was sold.
#[derive(ToSchema, Serialize)]
pub struct Worth {
    order_id: OrderId,
    #[schema(value_type = String)]
    title: Label,
    #[schema(value_type = Option<String>)]
    shop_id: Option<Label>,
    /// Of one unit, as is `price`.
    face_value: Option<Amount>,
    price: Amount,
    currency: Option<Currency>,
    quantity: i64,
    /// The units that are left.
    remaining: i64,
    #[schema(value_type = Option<String>, format = DateTime)]
    valid_from: Option<Time>,
    /// With `valid_for_days` worked in.
    #[schema(value_type = Option<String>, format = DateTime)]
    valid_until: Option<Time>,
}

/// Check a code
///
/// It changes nothing. A code that cannot be used now gets the problem that redeeming it would.
#[utoipa::path(
    post, path = "/api/v1/admin/redemptions/check", tag = "till", security(("key" = ["redeem"])),
    request_body = CodeToCheck,
    responses((status = 200, description = "What it is good for", body = Worth)),
    extensions(("x-problems" = json!(["order_not_found", "already_redeemed", "order_refunded", "code_not_yet_valid", "code_expired", "wrong_branch", "outside_hours"]))),
)]
pub async fn check_code(
    app: State,
    till: Till,
    Body(mut body): Body,
) -> Result<Json<Worth>, Problem> {
    let code = body.required("code", fields::text);
    let order = at_till(&app, &till, by_code(&body.finish_with(code)?)?, Request::Check).await?;
    let remaining = order.unspent();
    let Order { id, price, currency, quantity, expires_at, edition, .. } = order;
    let Edition { title, shop_id, face_value, valid_from, .. } = edition;
    Ok(Json(Worth {
        order_id: id,
        title,
        shop_id,
        face_value,
        price,
        currency,
        quantity,
        remaining,
        valid_from,
        valid_until: expires_at,
    }))
}

/// Describes what [`redeem`] reads.
#[derive(ToSchema, Serialize)]
#[serde(deny_unknown_fields)]
struct Redemption {
    #[schema(min_length = 1, max_length = 255)]
    code: String,
    /// The till's own id for this visit, such as a receipt number.
    #[schema(min_length = 1, max_length = 255)]
    redemption_id: String,
    /// By default, all that is left.
    #[schema(nullable = false, minimum = 1, maximum = 1_000_000_000)]
    quantity: Option<i64>,
}

/// Redeem a paid order by its code
///
/// Repeats as `200` with the same `redemption_id` and `quantity` and a key of the same name, so that a till can retry.
#[utoipa::path(
    post, path = "/api/v1/admin/redemptions", tag = "till", security(("key" = ["redeem"])),
    request_body = Redemption,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_not_found", "already_redeemed", "order_refunded", "code_not_yet_valid", "code_expired", "wrong_branch", "outside_hours", "not_enough_units", "redemption_undone", "idempotency_key_reused"]))),
)]
pub async fn redeem(app: State, till: Till, Body(mut body): Body) -> Result<Order, Problem> {
    let given =
        body.required("code", fields::text).zip(body.required("redemption_id", fields::text));
    let quantity = body.optional("quantity", fields::integer(1..=1_000_000_000));
    let (code, id) = body.finish_with(given)?;
    at_till(&app, &till, by_code(&code)?, Request::Redeem { id, quantity }).await
}

/// Describes what [`undo_redemption`] reads.
#[derive(ToSchema, Serialize)]
#[serde(deny_unknown_fields)]
struct Undo {
    /// This, or `order_id`.
    #[schema(nullable = false, min_length = 1, max_length = 255)]
    code: Option<String>,
    #[schema(nullable = false)]
    order_id: Option<OrderId>,
    #[schema(min_length = 1, max_length = 255)]
    redemption_id: String,
}

/// Undo a redemption
///
/// Its units can be spent again. A till undoes its own, and an admin key any whose id is clear. Safe to repeat.
#[utoipa::path(
    post, path = "/api/v1/admin/redemptions/undo", tag = "till", security(("key" = ["redeem"])),
    request_body = Undo,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_not_found", "redemption_not_found", "order_refunded", "too_late_to_undo"]))),
)]
pub async fn undo_redemption(
    app: State,
    till: Till,
    Body(mut body): Body,
) -> Result<Order, Problem> {
    let (code, order) =
        (body.optional("code", fields::text), body.optional("order_id", fields::text));
    let id = body.required("redemption_id", fields::text);
    let (id, target) = (
        body.finish_with(id)?,
        match (code, order) {
            (Some(code), None) => by_code(&code)?,
            (None, Some(order)) => Target::Order(order),
            _ => {
                return Err(Reason::Required
                    .because("is required, or else order_id")
                    .at("code")
                    .into());
            }
        },
    );
    let undo =
        Request::Undo { id, within: app.undo_within, of_any_till: till.has_any(&[Scope::Admin]) };
    at_till(&app, &till, target, undo).await
}

/// List today's redemptions
///
/// A key without the scope `read` sees only its own.
#[utoipa::path(
    get, path = "/api/v1/admin/redemptions", tag = "till", security(("key" = ["redeem", "read"])),
    params(
        ("since" = Option<String>, Query, format = DateTime, description = "By default the last midnight in the shop's time zone, or without a shop in UTC"),
        ("shop_id" = Option<String>, Query, description = "With its branches"), PageParameters,
    ),
    responses((status = 200, description = "Newest first", body = Page<TillStep>)),
)]
pub async fn list_redemptions(
    app: State,
    key: TillReader,
    Query(mut query): Query,
) -> Result<Json<Page<TillStep>>, Problem> {
    let (since, shop, paging) = (
        query.optional("since", fields::time_in_query),
        query.optional("shop_id", fields::text),
        query.paging(),
    );
    query.finish()?;
    let (shop, db) = (key.shop_for(shop)?, &app.stores.db);
    let zone = match &shop {
        Some(id) => register::find(db, id).await?.map_or(Tz::UTC, |shop| shop.zone()),
        None => Tz::UTC,
    };
    let since =
        since.unwrap_or_else(|| start_of(Utc::now().with_timezone(&zone).date_naive(), zone));
    let actor = (!key.has_any(&[Scope::Read])).then(|| key.name.to_string());
    Ok(Json(redemptions::list(db, &TillDay { since, shop, actor }, &paging).await?))
}
