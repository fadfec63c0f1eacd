//! Buying, and a buyer's own orders.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::http::request::Parts;
use axum::response::IntoResponse;

use tokio::time::timeout;

use crate::domain::{Order, OrderId, OrderStatus, Page, Paging, VoucherId, Wish, fields};
use crate::http::auth::access::{Agent, Buyer};
use crate::http::support::limits::Awaited;
use crate::http::support::problem::{Problem, no_such_order, no_such_voucher};
use crate::http::support::request::{Body, PageParameters};
use crate::http::{App, State};
use crate::infra::Fault;
use crate::order::{Papers, Purchase, Search, store};
use crate::token::Identity;

/// Buy a voucher
///
/// Safe to repeat: a user who holds a live order is given that order, also after sell-out. A
/// timeout, `429`, `502`, `503` or `504` never means "you lost"; ask again.
#[utoipa::path(
    post, path = "/api/v1/vouchers/{id}/orders", tag = "buyers", security(("buyer" = [])),
    params(("id" = VoucherId, Path), Wait), request_body = Option<Wish>,
    responses(
        (status = 202, description = "Won, and queued", body = Order, headers(("Location" = String))),
        (status = 201, description = "Won, and stored; only with `Prefer: wait`", body = Order, headers(("Location" = String))),
        (status = 200, description = "This user already holds it", body = Order, headers(("Location" = String))),
    ),
    extensions(("x-problems" = json!(["sold_out", "not_started", "ended", "paused", "not_eligible", "blocked", "already_claimed", "too_many_lapses", "not_enough_stock", "campaign_limit", "price_changed", "line_only"]))),
)]
pub async fn buy(
    app: State,
    Identity { user, claims }: Identity,
    voucher: VoucherId,
    wait: Wait,
    Body(mut body): Body,
) -> Result<impl IntoResponse, Problem> {
    let wish = Wish::read(&mut body);
    body.finish()?;
    let purchase = app.orders.buy(voucher, &user, wish, Papers::Token(claims.into())).await?;
    let (status, order) = answer(&app, purchase, wait).await?;
    let location = format!("/api/v1/vouchers/{voucher}/orders/{}", order.id);
    Ok((status, [(LOCATION, location)], order))
}

/// Describes what [`buy_for_user`] reads.
#[derive(utoipa::ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct WishOfUser {
    /// As their token would name them.
    #[schema(min_length = 1, max_length = 255)]
    user_id: String,
    #[schema(nullable = false, default = 1, minimum = 1, maximum = 1_000_000_000)]
    quantity: Option<i64>,
    #[schema(nullable = false)]
    expected_price: Option<crate::domain::Amount>,
}

/// Buy for a user
///
/// For support staff, and for a shop's own server. Stock, limits and blocks hold; with no token to look at,
/// `requires` and `unique_claim` do not.
#[utoipa::path(
    post, path = "/api/v1/admin/vouchers/{id}/orders", tag = "operators", security(("key" = ["buy"])),
    params(("id" = VoucherId, Path), Wait), request_body = WishOfUser,
    responses(
        (status = 202, description = "Won, and queued", body = Order, headers(("Location" = String))),
        (status = 201, description = "Won, and stored; only with `Prefer: wait`", body = Order, headers(("Location" = String))),
        (status = 200, description = "This user already holds it", body = Order, headers(("Location" = String))),
    ),
    extensions(("x-problems" = json!(["sold_out", "not_started", "ended", "paused", "order_not_found", "blocked", "too_many_lapses", "not_enough_stock", "campaign_limit", "price_changed", "line_only"]))),
)]
pub async fn buy_for_user(
    app: State,
    key: Agent,
    voucher: VoucherId,
    wait: Wait,
    Body(mut body): Body,
) -> Result<impl IntoResponse, Problem> {
    let (user, wish) = (body.required("user_id", fields::user), Wish::read(&mut body));
    let user = body.finish_with(user)?;
    let purchase = app.orders.buy(voucher, &user, wish, Papers::Vouched(None)).await?;
    match &purchase {
        // The win is made whether or not Postgres can note who made it.
        Purchase::Won(order) => {
            let _ = timeout(
                Duration::from_millis(500),
                store::note_buyer(&app.stores, order, &key.name),
            )
            .await;
        }
        // The voucher was another shop's when this was won.
        Purchase::AlreadyHeld(order) if !key.reaches(order.edition.shop_id.as_ref()) => {
            return Err(no_such_order());
        }
        _ => {}
    }
    let (status, order) = answer(&app, purchase, wait).await?;
    let order = key.show(order);
    Ok((status, [(LOCATION, format!("/api/v1/admin/orders/{}", order.id))], order))
}

async fn answer(app: &App, purchase: Purchase, wait: Wait) -> Result<(StatusCode, Order), Problem> {
    let (order, is_new) = match purchase {
        Purchase::Won(order) => (*order, true),
        Purchase::AlreadyHeld(order) => (*order, false),
        Purchase::Refused(refusal) => return Err(refusal.into()),
        Purchase::NoSuchVoucher => return Err(no_such_voucher()),
    };
    let order = wait.until_stored(app, order).await?;
    let status = match order.status {
        OrderStatus::Rejected => return Err(Fault::Rebuilding.into()),
        _ if !is_new => StatusCode::OK,
        OrderStatus::Queued => StatusCode::ACCEPTED,
        _ => StatusCode::CREATED,
    };
    Ok((status, order))
}

/// Read one of your orders
#[utoipa::path(
    get, path = "/api/v1/vouchers/{id}/orders/{order}", tag = "buyers", security(("buyer" = [])),
    params(("id" = VoucherId, Path), ("order" = OrderId, Path), Wait),
    responses((status = 200, description = "The order, from its `202` on", body = Order)),
)]
pub async fn get_order(
    app: State,
    Buyer(user): Buyer,
    voucher: VoucherId,
    id: OrderId,
    wait: Wait,
) -> Result<Order, Problem> {
    let order = app.orders.find(voucher, id, &user).await?.ok_or_else(no_such_order)?;
    wait.until_stored(&app, order).await
}

/// Find your live order for a voucher
#[utoipa::path(
    get, path = "/api/v1/vouchers/{id}/orders/mine", tag = "buyers", security(("buyer" = [])),
    params(("id" = VoucherId, Path), Wait),
    responses((status = 200, description = "The order, queued or stored", body = Order)),
    extensions(("x-problems" = json!(["order_not_found"]))),
)]
pub async fn get_my_order(
    app: State,
    Buyer(user): Buyer,
    voucher: VoucherId,
    wait: Wait,
) -> Result<Order, Problem> {
    match app.orders.mine(voucher, &user).await? {
        Search::Found(order) => wait.until_stored(&app, *order).await,
        Search::NoSuchOrder => Err(no_such_order()),
        Search::NoSuchVoucher => Err(no_such_voucher()),
    }
}

/// List your stored orders
#[utoipa::path(
    get, path = "/api/v1/orders", tag = "buyers", security(("buyer" = [])),
    params(PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Order>)),
)]
pub async fn list_my_orders(
    app: State,
    Buyer(user): Buyer,
    paging: Paging<OrderId>,
) -> Result<Json<Page<Order>>, Problem> {
    Ok(Json(app.orders.all_of(user, &paging).await?))
}

/// `Prefer: wait=SECONDS`. By RFC 7240, a preference that is not understood is ignored.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header, names("Prefer"))]
pub struct Wait(
    /// `wait=SECONDS` holds the answer until a queued order is stored or an entry has had its turn, for 10 seconds at most.
    #[param(value_type = Option<String>, example = "wait=5")]
    pub Duration,
);

impl Wait {
    const MAX: Duration = Duration::from_secs(10);

    async fn until_stored(self, app: &App, order: Order) -> Result<Order, Problem> {
        if self.0.is_zero() || order.status != OrderStatus::Queued {
            return Ok(order);
        }
        let Some(_room) = app.limits.room_to_await(Awaited::Order) else {
            return app.limits.send_away(&order.user_id, order.voucher_id, 1000).map(|()| order);
        };
        Ok(tokio::select! {
            stored = Box::pin(app.orders.wait_until_stored(order.clone(), self.0)) => stored,
            () = Box::pin(app.until_it_must_stop()) => order,
        })
    }
}

impl<S: Sync> FromRequestParts<S> for Wait {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let seconds = (parts.headers.get_all("prefer").iter())
            .filter_map(|header| header.to_str().ok())
            .flat_map(|header| header.split([',', ';']))
            .filter_map(|preference| preference.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))
            .and_then(|(_, seconds)| seconds.trim().trim_matches('"').parse().ok());
        Ok(Self(Duration::from_secs(seconds.unwrap_or(0)).min(Self::MAX)))
    }
}
