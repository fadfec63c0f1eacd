//! What becomes of an order after the win.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use utoipa::ToSchema;

use super::access::{Buyer, Cashier, CashierOrReader, Refunder};
use super::problem::{Code, Problem, no_such_order, no_such_payment};
use super::request::{Body, PageParameters, Query};
use super::{App, State, path};
use crate::domain::{
    Amount, Label, Order, OrderId, Page, Payment, PaymentStatus, VoucherId, fields,
};
use crate::infra::METRICS;
use crate::order::payments;
use crate::order::settle::{Action, Command, Money, Outcome, Report, Target};

async fn end(
    app: &App,
    key: Option<&Refunder>,
    id: OrderId,
    action: Action,
) -> Result<Json<Order>, Problem> {
    let (actor, shop) = (key.map(|key| key.name.clone()), key.and_then(|key| key.shop.clone()));
    let order = made(
        app.checkout.settle(Command { target: Target::Order(id), action, actor, shop }).await?,
    )?;
    Ok(Json(key.into_iter().fold(order, |order, key| key.show(order))))
}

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
    end(&app, None, id, Action::Cancel).await
}

/// Cancel an unpaid order
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/cancel", tag = "payments", security(("key" = ["payments", "support"])),
    params(("order" = OrderId, Path)),
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_paid", "order_redeemed", "order_expired", "order_refunded", "order_rejected"]))),
)]
pub async fn cancel_order(
    app: State,
    key: Refunder,
    id: OrderId,
    Body(body): Body,
) -> Result<Json<Order>, Problem> {
    body.finish()?;
    end(&app, Some(&key), id, Action::Cancel).await
}

#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct Refund {
    /// The money has yet to go back. By default, the caller has returned it.
    #[schema(required = false, default = false)]
    refund_due: bool,
}

/// Refund what is unspent of a paid order
///
/// Those units go back on sale. Returning the money is up to the shop.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/refund", tag = "payments", security(("key" = ["payments", "support"])),
    params(("order" = OrderId, Path)), request_body = Option<Refund>,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["order_unpaid", "order_redeemed", "order_cancelled", "order_expired", "order_rejected", "upgrade_unfinished"]))),
)]
pub async fn refund_order(
    app: State,
    key: Refunder,
    id: OrderId,
    Body(mut body): Body,
) -> Result<Json<Order>, Problem> {
    let refund_due = body.optional("refund_due", fields::boolean).unwrap_or_default();
    let Refund { refund_due } = body.finish_with(Some(Refund { refund_due }))?;
    app.require_upgrade(refund_due.then_some("refund_due")).await?;
    let money = match refund_due {
        true => Money::Due,
        false if app.is_upgraded().await? => Money::Returned,
        false => Money::Unrecorded,
    };
    let order = end(&app, Some(&key), id, Action::Refund(money)).await?;
    if money != Money::Unrecorded {
        payments::follow_refund(&app.stores.db, &order, money == Money::Returned, &key.name)
            .await?;
    }
    Ok(order)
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
    key: Cashier,
    id: OrderId,
    Body(mut body): Body,
) -> Result<Json<Order>, Problem> {
    let given =
        body.required("payment_id", fields::text).zip(body.required("amount", fields::amount));
    let rebuy = body.optional("rebuy", fields::boolean).unwrap_or_default();
    let NewPayment { payment_id, amount, rebuy } = body
        .finish_with(given.map(|(payment_id, amount)| NewPayment { payment_id, amount, rebuy }))?;
    app.require_upgrade(rebuy.then_some("rebuy")).await?;
    let outcome =
        app.checkout.pay(&Report { order: id, payment_id, amount }, rebuy, &key.name).await;
    METRICS.payment(match outcome {
        Ok(Outcome::Made(_)) => "applied",
        Ok(Outcome::RefundDue(_)) => "refund_due",
        Ok(Outcome::Undecided) | Err(_) => "unavailable",
        Ok(_) => "refused",
    });
    made(outcome?).map(Json)
}

/// List payments
#[utoipa::path(
    get, path = "/api/v1/admin/payments", tag = "payments", security(("key" = ["payments", "read"])),
    params(("status" = Option<PaymentStatus>, Query), PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Payment>)),
)]
pub async fn list_payments(
    app: State,
    key: CashierOrReader,
    Query(mut query): Query,
) -> Result<Json<Page<Payment>>, Problem> {
    let (status, paging) = (query.optional("status", fields::choice), query.paging());
    query.finish()?;
    Ok(Json(payments::list(&app.stores.db, status, key.shop.as_ref(), &paging).await?))
}

pub struct PaymentId(Label);

impl<S: Sync> FromRequestParts<S> for PaymentId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        path::parameter(parts, "payment").await.map(Self).ok_or_else(no_such_payment)
    }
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
    key: Cashier,
    PaymentId(id): PaymentId,
    Body(body): Body,
) -> Result<Json<Payment>, Problem> {
    body.finish()?;
    let payment = payments::mark_refunded(&app.stores.db, &id, &key.name)
        .await?
        .ok_or_else(no_such_payment)?;
    if payment.status == PaymentStatus::Applied {
        return Err(Code::PaymentApplied
            .because("this payment paid for its order; refund the order instead"));
    }
    Ok(Json(payment))
}

/// The order, if the move is made, and else the problem.
pub fn made(outcome: Outcome) -> Result<Order, Problem> {
    Err(match outcome {
        Outcome::Made(order) => return Ok(*order),
        Outcome::Impossible(status) => {
            Code::of_order(status).because(format!("the order is {status}"))
        }
        Outcome::NoSuchOrder => no_such_order(),
        Outcome::RefundDue(payment) => Code::RefundDue.because(format!(
            "the payment was not applied ({}), and is recorded as a refund due",
            payment.reason.unwrap_or_default()
        )),
        Outcome::IdReused => Code::PaymentIdReused.because("this payment belongs to another order"),
        Outcome::PaidInstead(_) | Outcome::Undecided => {
            Code::Unavailable.because("the payment is not decided; ask again")
        }
        Outcome::NotYetValid(order) => {
            Code::CodeNotYetValid.because("this code does not work yet").with_validity(&order)
        }
        Outcome::NoLongerValid(order) => {
            Code::CodeExpired.because("this code no longer works").with_validity(&order)
        }
        Outcome::TooFewLeft(units) => Code::NotEnoughUnits
            .because(format!("too few of the order's units are left: {units}"))
            .with_remaining(units),
        Outcome::Undone => {
            Code::RedemptionUndone.because("this redemption was undone; use a new redemption_id")
        }
        Outcome::NoSuchRedemption => {
            Code::RedemptionNotFound.because("this key has made no such redemption of this code")
        }
        Outcome::TooLateToUndo => Code::TooLateToUndo.because("this redemption is too old to undo"),
    })
}
