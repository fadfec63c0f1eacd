//! What a buyer can do with an order that they have won.

use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use qrcode::QrCode;
use qrcode::render::svg;

use crate::domain::step::{Outcome, Request};
use crate::domain::{Order, OrderId, VoucherId};
use crate::http::State;
use crate::http::admin::payments::{cancelling, made};
use crate::http::auth::access::Buyer;
use crate::http::support::problem::{Code, Problem, no_such_order};
use crate::http::support::request::NoBody;
use crate::order::store::Command;

/// Cancel your unpaid order
///
/// Its unit goes back on sale, and you may buy again.
#[utoipa::path(
    post, path = "/api/v1/vouchers/{id}/orders/{order}/cancel", tag = "buyers", security(("buyer" = [])),
    params(("id" = VoucherId, Path), ("order" = OrderId, Path)),
    responses(
        (status = 200, description = "The order", body = Order),
        (status = 202, description = "Still unpaid. It is cancelled once its checkout is closed, unless that turns out to be paid", body = Order),
    ),
    extensions(("x-problems" = json!(["order_paid", "order_redeemed", "order_expired", "order_refunded", "order_rejected"]))),
)]
pub async fn cancel_my_order(
    app: State,
    Buyer(user): Buyer,
    voucher: VoucherId,
    id: OrderId,
    _: NoBody,
) -> Result<(StatusCode, Order), Problem> {
    app.orders.find(voucher, id, &user).await?.ok_or_else(no_such_order)?;
    Ok(cancelling(made(app.orders.step(Command::new(id, Request::Cancel)).await?)?))
}

/// Refund what is unspent of your order
///
/// Only if it was sold as `refundable`. Its code stops working, and the money is due to you.
#[utoipa::path(
    post, path = "/api/v1/vouchers/{id}/orders/{order}/refund", tag = "buyers", security(("buyer" = [])),
    params(("id" = VoucherId, Path), ("order" = OrderId, Path)),
    responses((status = 200, description = "The order", body = Order)),
    extensions(("x-problems" = json!(["not_refundable", "order_unpaid", "order_redeemed", "order_cancelled", "order_expired", "order_rejected"]))),
)]
pub async fn refund_my_order(
    app: State,
    Buyer(user): Buyer,
    voucher: VoucherId,
    id: OrderId,
    _: NoBody,
) -> Result<Order, Problem> {
    let order = app.orders.find(voucher, id, &user).await?.ok_or_else(no_such_order)?;
    if !order.edition.refundable {
        return Err(
            Code::NotRefundable.because("this order was not sold as refundable; ask the shop")
        );
    }
    match app.orders.step(Command::new(id, Request::Refund { is_due: true })).await? {
        Outcome::PaymentRefunded => app.orders.await_stored(id).await?.ok_or_else(no_such_order),
        outcome => made(outcome),
    }
}

/// Get your order's code as a QR image
#[utoipa::path(
    get, path = "/api/v1/vouchers/{id}/orders/{order}/qr", tag = "buyers", security(("buyer" = [])),
    params(("id" = VoucherId, Path), ("order" = OrderId, Path)),
    responses((status = 200, description = "The image", content_type = "image/svg+xml", body = String)),
    extensions(("x-problems" = json!(["order_unpaid", "order_cancelled", "order_expired", "order_refunded", "order_redeemed", "order_rejected"]))),
)]
pub async fn get_qr(
    app: State,
    Buyer(user): Buyer,
    voucher: VoucherId,
    id: OrderId,
) -> Result<impl IntoResponse, Problem> {
    let order = app.orders.find(voucher, id, &user).await?.ok_or_else(no_such_order)?;
    let code = order.redemption_code.and_then(|code| QrCode::new(code.as_str()).ok());
    let code = code.ok_or_else(|| Code::of_order(order.status).because("the order has no code"))?;
    Ok((
        [(CONTENT_TYPE, "image/svg+xml"), (CACHE_CONTROL, "no-store")],
        code.render::<svg::Color<'_>>().build(),
    ))
}
