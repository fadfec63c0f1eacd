//! What becomes of an order after the win.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use utoipa::ToSchema;

use super::access::{Buyer, Cashier, CashierOrReader, Till};
use super::problem::{Code, Problem, no_such_order};
use super::request::{Body, PageParameters, Query};
use super::{State, path};
use crate::domain::fields;
use crate::domain::{
    Amount, Label, Order, OrderId, OrderStatus, Page, Payment, PaymentStatus, RedemptionCode,
    VoucherId,
};
use crate::order::settle::pay::{self, Paying, Report};
use crate::order::settle::{self, Move};

/// Cancel your unpaid order
///
/// Its unit goes back on sale, and you may buy again.
#[utoipa::path(
    post, path = "/api/v1/vouchers/{id}/orders/{order}/cancel", tag = "buyers", security(("buyer" = [])),
    params(("id" = VoucherId, Path), ("order" = OrderId, Path)),
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_paid", "order_redeemed", "order_expired", "order_refunded", "order_rejected"]))),
)]
pub async fn cancel_my_order(
    app: State,
    Buyer(user): Buyer,
    voucher: VoucherId,
    id: OrderId,
    Body(body): Body,
) -> Result<Json<Order>, Problem> {
    body.finish()?;
    app.checkout.find(voucher, id, &user).await?.ok_or_else(no_such_order)?;
    answer(app.checkout.end(id, OrderStatus::Cancelled).await?)
}

/// Cancel an unpaid order
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/cancel", tag = "payments", security(("key" = ["payments"])),
    params(("order" = OrderId, Path)),
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_paid", "order_redeemed", "order_expired", "order_refunded", "order_rejected"]))),
)]
pub async fn cancel_order(
    app: State,
    _: Cashier,
    id: OrderId,
    Body(body): Body,
) -> Result<Json<Order>, Problem> {
    body.finish()?;
    answer(app.checkout.end(id, OrderStatus::Cancelled).await?)
}

/// Refund a paid order
///
/// Its unit goes back on sale. Returning the money is up to the shop.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/refund", tag = "payments", security(("key" = ["payments"])),
    params(("order" = OrderId, Path)),
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_unpaid", "order_redeemed", "order_cancelled", "order_expired", "order_rejected"]))),
)]
pub async fn refund_order(
    app: State,
    _: Cashier,
    id: OrderId,
    Body(body): Body,
) -> Result<Json<Order>, Problem> {
    body.finish()?;
    answer(app.checkout.end(id, OrderStatus::Refunded).await?)
}

#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct NewPayment {
    /// The payment provider's id for it. It belongs to one order.
    #[schema(value_type = String, min_length = 1, max_length = 255)]
    payment_id: Label,
    /// The order's `total`.
    amount: Amount,
    /// If the order has expired, win its user a new one at the same total, and pay that.
    #[schema(required = false, default = false)]
    rebuy: bool,
}

/// Report a payment
///
/// An applied payment always repeats as `200`. One that cannot be applied, because the order is
/// dead or paid by another or the amount is wrong, is recorded and always answers `refund_due`.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/pay", tag = "payments", security(("key" = ["payments"])),
    params(("order" = OrderId, Path)), request_body = NewPayment,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["refund_due", "payment_id_reused", "upgrade_unfinished"]))),
)]
pub async fn pay_order(
    app: State,
    _: Cashier,
    id: OrderId,
    Body(mut body): Body,
) -> Result<Json<Order>, Problem> {
    let given =
        body.required("payment_id", fields::text).zip(body.required("amount", fields::amount));
    let rebuy = body.optional("rebuy", fields::boolean).unwrap_or_default();
    let NewPayment { payment_id, amount, rebuy } = body
        .finish_with(given.map(|(payment_id, amount)| NewPayment { payment_id, amount, rebuy }))?;
    app.require_upgrade(rebuy.then_some("rebuy")).await?;
    match app.checkout.pay(&Report { order: id, payment_id, amount }, rebuy).await? {
        Paying::Applied(order) => {
            app.checkout.remember_payment(order.id).await;
            Ok(Json(*order))
        }
        Paying::RefundDue(Payment { reason, .. }) => Err(Code::RefundDue.because(format!(
            "the payment was not applied ({}), and is recorded as a refund due",
            reason.unwrap_or_default()
        ))),
        Paying::IdReused => {
            Err(Code::PaymentIdReused.because("this payment belongs to another order"))
        }
        Paying::Expired => Err(Code::Unavailable.because("the order has just expired; ask again")),
        Paying::NoSuchOrder => Err(no_such_order()),
    }
}

/// List payments
#[utoipa::path(
    get, path = "/api/v1/admin/payments", tag = "payments", security(("key" = ["payments", "read"])),
    params(("status" = Option<PaymentStatus>, Query), PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Payment>)),
)]
pub async fn list_payments(
    app: State,
    _: CashierOrReader,
    Query(mut query): Query,
) -> Result<Json<Page<Payment>>, Problem> {
    let (status, paging) = (query.optional("status", fields::choice), query.paging());
    query.finish()?;
    Ok(Json(pay::list(&app.stores.db, status, &paging).await?))
}

pub struct PaymentId(Label);

impl<S: Sync> FromRequestParts<S> for PaymentId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        path::parameter(parts, "payment").await.map(Self).ok_or_else(no_such_payment)
    }
}

fn no_such_payment() -> Problem {
    Code::PaymentNotFound.because("there is no such payment")
}

/// Note that a refund due has been made
#[utoipa::path(
    post, path = "/api/v1/admin/payments/{payment}/refund", tag = "payments", security(("key" = ["payments"])),
    params(("payment" = String, Path)),
    responses((status = 200, description = "The payment", body = Payment)),
    extensions(("x-problems" = json!(["payment_applied"]))),
)]
pub async fn refund_payment(
    app: State,
    _: Cashier,
    PaymentId(id): PaymentId,
    Body(body): Body,
) -> Result<Json<Payment>, Problem> {
    body.finish()?;
    let payment = pay::mark_refunded(&app.stores.db, &id).await?.ok_or_else(no_such_payment)?;
    if payment.status == PaymentStatus::Applied {
        return Err(Code::PaymentApplied
            .because("this payment paid for its order; refund the order instead"));
    }
    Ok(Json(payment))
}

#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct Redemption {
    /// Case, spaces and hyphens do not matter.
    #[schema(value_type = String, min_length = 1, max_length = 255)]
    code: Label,
    /// The till's own id for this visit, such as a receipt number.
    #[schema(value_type = String, min_length = 1, max_length = 255)]
    redemption_id: Label,
}

/// Redeem a paid order by its code
///
/// Repeats as `200` with the same `redemption_id`, so that a till can retry.
#[utoipa::path(
    post, path = "/api/v1/admin/redemptions", tag = "payments", security(("key" = ["redeem"])),
    request_body = Redemption,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_not_found", "already_redeemed", "order_refunded"]))),
)]
pub async fn redeem(app: State, _: Till, Body(mut body): Body) -> Result<Json<Order>, Problem> {
    let given =
        body.required("code", fields::text).zip(body.required("redemption_id", fields::text));
    let Redemption { code, redemption_id } =
        body.finish_with(given.map(|(code, redemption_id)| Redemption { code, redemption_id }))?;
    let code = code.as_str().parse::<RedemptionCode>();
    let code = code.map_err(|invalid| {
        Code::OrderNotFound.because(format!("no order has this code, which {invalid}"))
    })?;
    match settle::redeem(&app.stores.db, &code, &redemption_id).await? {
        Move::Impossible(OrderStatus::Redeemed) => {
            Err(Code::AlreadyRedeemed.because("this code has been used"))
        }
        other => answer(other),
    }
}

fn answer(outcome: Move) -> Result<Json<Order>, Problem> {
    match outcome {
        Move::Made(order) => Ok(Json(*order)),
        Move::Impossible(status) => {
            Err(Code::of_order(status).because(format!("the order is {status}")))
        }
        Move::NoSuchOrder => Err(no_such_order()),
    }
}
