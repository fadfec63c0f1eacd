//! Payments that the platform reports, and the refunds that it makes.

use axum::Json;
use axum::http::StatusCode;
use utoipa::ToSchema;

use crate::domain::step::{Outcome, Report, Request};
use crate::domain::{
    Amount, Currency, Label, Order, OrderId, OrderStatus, Payment, PaymentStatus, Reason, fields,
};
use crate::http::auth::access::Cashier;
use crate::http::auth::keyring::Key;
use crate::http::support::path::PaymentId;
use crate::http::support::problem::{Code, Problem, no_such_order, no_such_payment};
use crate::http::support::request::Body;
use crate::http::{App, State};
use crate::infra::METRICS;
use crate::order::payments::{self, Listed};
use crate::order::store::Command;

/// The answer to a cancellation, which may have to wait for a provider.
pub fn cancelling(order: Order) -> (StatusCode, Order) {
    (if order.status == OrderStatus::Unpaid { StatusCode::ACCEPTED } else { StatusCode::OK }, order)
}

#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct NewPayment {
    /// The payment provider's id for it. It belongs to one order.
    #[schema(value_type = String, min_length = 1, max_length = 255)]
    payment_id: Label,
    /// The order's `total`.
    amount: Amount,
    /// By default, the order's. A payment in any other is not applied.
    #[schema(nullable = false)]
    currency: Option<Currency>,
    /// If the order has expired, win its user a new one at the same total, and pay that.
    #[schema(required = false, default = false)]
    rebuy: bool,
}

/// Report a payment
///
/// An applied payment always repeats as `200`. One that cannot be applied, because the order is
/// dead or paid by another or the amount is wrong, is recorded and answers `refund_due`, or
/// `payment_refunded` once that is made. A repeat must have the same amount.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/{order}/pay", tag = "payments", security(("key" = ["payments"])),
    params(("order" = OrderId, Path)), request_body = NewPayment,
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["refund_due", "payment_refunded", "payment_id_reused"]))),
)]
pub async fn pay_order(
    app: State,
    key: Cashier,
    id: OrderId,
    Body(mut body): Body,
) -> Result<Order, Problem> {
    let given =
        body.required("payment_id", fields::text).zip(body.required("amount", fields::amount));
    let rebuy = body.optional("rebuy", fields::boolean).unwrap_or_default();
    let currency = body.optional("currency", fields::text);
    let NewPayment { payment_id, amount, currency, rebuy } =
        body.finish_with(given.map(|(payment_id, amount)| NewPayment {
            payment_id,
            amount,
            currency,
            rebuy,
        }))?;
    let report = Report {
        order: id,
        payment_id,
        amount,
        currency,
        is_by_shop: key.shop.is_some(),
        provider: None,
    };
    let outcome = app.orders.pay(&report, rebuy, &key.name).await;
    METRICS.payment(outcome.as_ref().map_or("unavailable", Outcome::of_a_report));
    match outcome? {
        Outcome::PaidByAnother(order) => Ok(key.show(*order)),
        own => made(own),
    }
}

/// The payment that a key means. `order` is what the request has in the parameter `telling`, to tell two shops' apart.
pub async fn find(
    app: &App,
    key: &Key,
    id: &Label,
    (telling, order): (&str, Option<OrderId>),
) -> Result<Option<Listed>, Problem> {
    let mut found = payments::by_id(&app.stores.db, id).await?;
    found.retain(|Listed { payment, .. }| {
        key.reaches(payment.shop_id.as_ref()) && order.is_none_or(|order| order == payment.order_id)
    });
    if found.len() > 1 {
        return Err(Reason::Required
            .because("is required, since several shops have a payment with this id")
            .at(telling)
            .into());
    }
    Ok(found.pop())
}

#[derive(ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct RefundNote {
    /// It was marked as made by mistake, and is due again. For one with a `refund_error`, seckill tries again.
    #[schema(required = false, default = false)]
    refund_due: bool,
    /// The payment's, in case several shops have its id.
    #[schema(nullable = false)]
    order_id: Option<OrderId>,
}

/// Note that a refund due has been made, or has not
#[utoipa::path(
    post, path = "/api/v1/admin/payments/{payment}/refund", tag = "payments", security(("key" = ["payments"])),
    params(("payment" = String, Path)), request_body = Option<RefundNote>,
    responses((status = 200, description = "The payment", body = Payment)),
    extensions(("x-problems" = json!(["payment_applied"]))),
)]
pub async fn refund_payment(
    app: State,
    key: Cashier,
    PaymentId(id): PaymentId,
    Body(mut body): Body,
) -> Result<Json<Payment>, Problem> {
    let note = RefundNote {
        refund_due: body.optional("refund_due", fields::boolean).unwrap_or_default(),
        order_id: body.optional("order_id", fields::text),
    };
    body.finish()?;
    let read = async |order| {
        Ok::<_, Problem>(
            find(&app, &key, &id, ("order_id", order)).await?.ok_or_else(no_such_payment)?.payment,
        )
    };
    let order = read(note.order_id).await?.order_id;
    let request = if note.refund_due { Request::RefundStillDue } else { Request::RefundMade };
    made(app.orders.step(Command::new(order, request(id.clone())).by(&key.name)).await?)?;
    let payment = read(Some(order)).await?;
    if payment.status == PaymentStatus::Applied {
        return Err(Code::PaymentApplied
            .because("this payment paid for its order; refund the order instead"));
    }
    Ok(Json(payment))
}

/// The order, if the move is made, and else the problem.
pub fn made(outcome: Outcome) -> Result<Order, Problem> {
    Err(match outcome {
        Outcome::Made(order) | Outcome::PaidByAnother(order) => return Ok(*order),
        Outcome::Impossible(status) => {
            Code::of_order(status).because(format!("the order is {status}"))
        }
        Outcome::NoSuchOrder => no_such_order(),
        Outcome::RefundDue(payment) => Code::RefundDue.because(format!(
            "the payment was not applied ({}), and is recorded as a refund due",
            payment.reason.unwrap_or_default()
        )),
        Outcome::IdReused => Code::PaymentIdReused
            .because("this payment_id was reported for another order, amount or currency"),
        Outcome::PaymentRefunded => Code::PaymentRefunded.because(
            "the money is recorded as given back; if it was not, mark that payment as due again",
        ),
        Outcome::OtherQuantity(units) => Code::IdempotencyKeyReused.because(format!(
            "this redemption_id or Idempotency-Key was used for a quantity of {units}"
        )),
        Outcome::PaidInstead(_) | Outcome::Undecided => {
            Code::Unavailable.because("the payment is not decided; ask again")
        }
        Outcome::CheckoutClosing => {
            Code::CheckoutClosing.because("the order's time is up, or it is being cancelled")
        }
        Outcome::NotYetValid(order) => {
            Code::CodeNotYetValid.because("this code does not work yet").with_validity(&order)
        }
        Outcome::NoLongerValid(order) => {
            Code::CodeExpired.because("this code no longer works").with_validity(&order)
        }
        Outcome::WrongBranch => Code::WrongBranch.because("this code does not work at this branch"),
        Outcome::OutsideHours(next) => Code::OutsideHours
            .because("this code does not work at this time")
            .with_next_usable(next),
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
