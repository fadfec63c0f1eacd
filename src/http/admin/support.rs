//! Putting one order right.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use utoipa::ToSchema;

use super::payments::{cancelling, made};
use crate::domain::fields::{self, Fields};
use crate::domain::step::{Request, SomeUnits};
use crate::domain::{Label, Order, OrderId, Reason, Scope, draw};
use crate::http::auth::access::{Refunder, Supporter};
use crate::http::auth::keyring::Key;
use crate::http::support::problem::{Code, Problem, no_such_order};
use crate::http::support::request::{Body, idempotency_key};
use crate::http::{App, State};
use crate::order::store::Command;

/// Describes what [`reason`] reads.
#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct Why {
    /// For the order's history.
    #[schema(max_length = 255)]
    reason: Option<String>,
}

fn reason(body: &mut Fields) -> Option<Arc<str>> {
    body.optional("reason", fields::text_or_blank::<Label>)
        .flatten()
        .map(|reason| reason.as_str().into())
}

async fn step(
    app: &App,
    key: &Key,
    id: OrderId,
    request: Request,
    reason: Option<Arc<str>>,
) -> Result<Order, Problem> {
    let command = Command { reason, ..Command::new(id, request) }.by(&key.name);
    Ok(key.show(made(app.orders.step(command).await?)?))
}

/// Cancel an unpaid order
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/cancel", tag = "payments", security(("key" = ["payments", "support"])),
    params(("order" = OrderId, Path)), request_body = Option<Why>,
    responses(
        (status = 200, description = "The order", body = Order),
        (status = 202, description = "Still unpaid. It is cancelled once its checkout is closed, unless that turns out to be paid", body = Order),
    ),
    extensions(("x-problems" = json!(["order_paid", "order_redeemed", "order_expired", "order_refunded", "order_rejected"]))),
)]
pub async fn cancel_order(
    app: State,
    key: Refunder,
    id: OrderId,
    Body(mut body): Body,
) -> Result<(StatusCode, Order), Problem> {
    let reason = reason(&mut body);
    body.finish()?;
    step(&app, &key, id, Request::Cancel, reason).await.map(cancelling)
}

/// Describes what [`refund_order`] reads.
#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct Refund {
    /// `true` if the money has yet to go back, and `false` if you have returned it. An order that is free or has a `provider` needs neither.
    #[schema(required = false)]
    refund_due: bool,
    /// By default, all that can be refunded.
    #[schema(required = false, minimum = 1, maximum = 1_000_000_000)]
    quantity: i64,
    /// Spent units too, after those that are unspent. The shop is still paid for them, so no shop's own key may.
    #[schema(required = false, default = false)]
    goodwill: bool,
    /// For the order's history.
    #[schema(max_length = 255)]
    reason: Option<String>,
}

/// Refund what is unspent of a paid order
///
/// Those units go back on sale. seckill returns the money of an order that has a `provider`. Any other is up to you.
/// A request with the `quantity`, `goodwill` and `reason` of an earlier one is its repeat, unless it has an `Idempotency-Key` of its own.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/refund", tag = "payments", security(("key" = ["payments", "support"])),
    params(("order" = OrderId, Path), ("Idempotency-Key" = Option<String>, Header, min_length = 1, max_length = 255)),
    request_body = Option<Refund>,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!([
        "order_unpaid", "order_redeemed", "order_cancelled", "order_expired", "order_refunded", "order_rejected",
        "payment_refunded", "not_enough_units", "idempotency_key_reused",
    ]))),
)]
pub async fn refund_order(
    app: State,
    key: Refunder,
    id: OrderId,
    headers: HeaderMap,
    Body(mut body): Body,
) -> Result<Order, Problem> {
    let (given, reason) = (body.optional("refund_due", fields::boolean), reason(&mut body));
    let quantity = body.optional("quantity", fields::integer(1..=1_000_000_000));
    let goodwill = body.optional("goodwill", fields::boolean).unwrap_or_default();
    body.finish()?;
    if goodwill && key.shop.is_some() {
        return Err(Code::Forbidden
            .because("goodwill is at the platform's cost, so no shop's key may grant it"));
    }
    let is_due = is_due(&app, &key, id, given).await?;
    let request = if quantity.is_some() || goodwill {
        let likeness =
            || draw::hash(&format!("{quantity:?} {goodwill} {reason:?}"))[..32].parse().ok();
        let key = idempotency_key(&headers)?.or_else(likeness).ok_or_else(no_such_order)?;
        Request::RefundSome(SomeUnits { key, is_due, quantity, goodwill })
    } else {
        Request::Refund { is_due }
    };
    step(&app, &key, id, request, reason).await
}

async fn is_due(app: &App, key: &Key, id: OrderId, given: Option<bool>) -> Result<bool, Problem> {
    let may_have_returned = key.shop.is_none() || key.has_any(&[Scope::Payments]);
    if let Some(is_due) = given.filter(|is_due| *is_due || may_have_returned) {
        return Ok(is_due);
    }
    let order = app.orders.await_stored(id).await?.ok_or_else(no_such_order)?;
    match given {
        _ if order.total.is_free() => Ok(false),
        None if order.provider.is_some() => Ok(true),
        None => {
            let both = "is required: true if the money has yet to go back, or false if you have returned it";
            Err(Reason::Required.because(both).at("refund_due").into())
        }
        Some(_) => Err(Code::Forbidden
            .because("a shop's key needs the scope `payments` to say that money has gone back")),
    }
}

/// Void an order's code, and give it a new one
///
/// Its buyer sees the new one when they next read the order. Without an `Idempotency-Key`, a repeat gives yet another.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/reissue", tag = "shops", security(("key" = ["support"])),
    params(("order" = OrderId, Path), ("Idempotency-Key" = Option<String>, Header, min_length = 1, max_length = 255)),
    request_body = Option<Why>,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_unpaid", "order_redeemed", "order_cancelled", "order_expired", "order_refunded", "order_rejected"]))),
)]
pub async fn reissue_code(
    app: State,
    key: Supporter,
    id: OrderId,
    headers: HeaderMap,
    Body(mut body): Body,
) -> Result<Order, Problem> {
    let reason = reason(&mut body);
    body.finish()?;
    step(&app, &key, id, Request::Reissue(idempotency_key(&headers)?), reason).await
}

/// Describes what [`extend_code`] reads.
#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct Extension {
    #[schema(format = DateTime)]
    valid_until: String,
    /// For the order's history.
    #[schema(max_length = 255)]
    reason: Option<String>,
}

/// Make an order's code work for longer
///
/// Also one that has run out, unless it has been refunded. A code that works for longer already stays as it is.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/extend", tag = "shops", security(("key" = ["support"])),
    params(("order" = OrderId, Path)), request_body = Extension,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_redeemed", "order_cancelled", "order_expired", "order_refunded", "order_rejected"]))),
)]
pub async fn extend_code(
    app: State,
    key: Supporter,
    id: OrderId,
    Body(mut body): Body,
) -> Result<Order, Problem> {
    let (until, reason) = (body.required("valid_until", fields::time_to_come), reason(&mut body));
    step(&app, &key, id, Request::ExtendCode(body.finish_with(until)?), reason).await
}
