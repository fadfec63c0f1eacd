//! Stored orders, for operators.

use axum::Json;
use axum::response::IntoResponse;
use chrono_tz::Tz;
use futures_util::TryStreamExt;

use crate::domain::fields::{self, Fields};
use crate::domain::{
    Amount, Order, OrderId, OrderStatus, OrderStep, Page, Paging, StepId, VoucherId,
};
use crate::http::auth::access::OrderReader;
use crate::http::support::csv::{self, Audience, CsvCell, Style, money, plain, text, time};
use crate::http::support::problem::{Problem, no_such_order};
use crate::http::support::request::{Body, PageParameters, Query};
use crate::http::{App, State};
use crate::order::history;
use crate::order::read::list::{self, Filter};

const EXPORT_PAGE: u16 = 500;

/// Describes what [`filter`] reads.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code)]
struct FilterParameters {
    voucher_id: Option<VoucherId>,
    user_id: Option<String>,
    status: Option<OrderStatus>,
    #[param(format = DateTime)]
    updated_since: Option<String>,
    /// The shop that it was sold by.
    shop_id: Option<String>,
    /// Its redemption code. `POST /admin/orders/search` keeps that out of logs.
    code: Option<String>,
    payment_id: Option<String>,
}

fn search(key: &OrderReader, given: &mut Fields) -> Result<Filter, Problem> {
    Ok(Filter {
        shop: key.shop_for(given.optional("shop_id", fields::text))?,
        code: given.optional("code", fields::text),
        payment: given.optional("payment_id", fields::text),
        user: given.optional("user_id", fields::user),
        ..Filter::default()
    })
}

fn filter(key: &OrderReader, query: &mut Fields) -> Result<Filter, Problem> {
    Ok(Filter {
        voucher: query.optional("voucher_id", fields::text),
        status: query.optional("status", fields::choice),
        updated_since: query.optional("updated_since", fields::time_in_query),
        ..search(key, query)?
    })
}

/// List stored orders
#[utoipa::path(
    get, path = "/api/v1/admin/orders", tag = "operators", security(("key" = ["read", "support"])),
    params(FilterParameters, PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Order>)),
)]
pub async fn list_orders(
    app: State,
    key: OrderReader,
    Query(mut query): Query,
) -> Result<Json<Page<Order>>, Problem> {
    let (filter, paging) = (filter(&key, &mut query)?, query.paging());
    query.finish()?;
    page(&app, &key, &filter, &paging).await
}

async fn page(
    app: &App,
    key: &OrderReader,
    filter: &Filter,
    paging: &Paging<OrderId>,
) -> Result<Json<Page<Order>>, Problem> {
    let Page { data, has_more } = list::list(&app.stores.db, filter, paging).await?;
    Ok(Json(Page { data: data.into_iter().map(|order| key.show(order)).collect(), has_more }))
}

/// Describes what [`search_orders`] reads.
#[derive(utoipa::ToSchema, serde::Serialize)]
#[serde(deny_unknown_fields)]
struct OrderSearch {
    /// As it is typed at a till.
    #[schema(nullable = false, pattern = "^[0-9A-TV-Za-tv-z]{4}([ -]?[0-9A-TV-Za-tv-z]{4}){3}$")]
    code: Option<String>,
    #[schema(nullable = false, min_length = 1, max_length = 255)]
    payment_id: Option<String>,
    #[schema(nullable = false, min_length = 1, max_length = 255)]
    user_id: Option<String>,
    #[schema(nullable = false, min_length = 1, max_length = 255)]
    shop_id: Option<String>,
}

/// Find stored orders
///
/// It keeps a code out of the URL, and so out of logs. It changes nothing.
#[utoipa::path(
    post, path = "/api/v1/admin/orders/search", tag = "operators", security(("key" = ["read", "support"])),
    request_body = Option<OrderSearch>,
    responses((status = 200, description = "The newest 100", body = Page<Order>)),
)]
pub async fn search_orders(
    app: State,
    key: OrderReader,
    Body(mut body): Body,
) -> Result<Json<Page<Order>>, Problem> {
    let filter = search(&key, &mut body)?;
    body.finish()?;
    page(&app, &key, &filter, &Paging { starting_after: None, limit: 100 }).await
}

/// Read a stored order
#[utoipa::path(
    get, path = "/api/v1/admin/orders/{order}", tag = "operators", security(("key" = ["read", "support"])),
    params(("order" = OrderId, Path)),
    responses((status = 200, description = "The order", body = Order)),
)]
pub async fn read_order(app: State, key: OrderReader, id: OrderId) -> Result<Order, Problem> {
    app.orders.await_stored(id).await?.map(|order| key.show(order)).ok_or_else(no_such_order)
}

/// Read an order's history
///
/// It is kept for as long as the order is.
#[utoipa::path(
    get, path = "/api/v1/admin/orders/{order}/history", tag = "shops", security(("key" = ["read", "support"])),
    params(("order" = OrderId, Path), PageParameters),
    responses((status = 200, description = "Oldest first", body = Page<OrderStep>)),
)]
pub async fn order_history(
    app: State,
    _: OrderReader,
    id: OrderId,
    paging: Paging<StepId>,
) -> Result<Json<Page<OrderStep>>, Problem> {
    let order = app.orders.await_stored(id).await?.ok_or_else(no_such_order)?;
    Ok(Json(history::of_order(&app.stores.db, &order, &paging).await?))
}

/// Export stored orders as CSV
///
/// Streamed, newest first. If it fails half way the connection is broken off, so a file that arrives
/// whole is whole. Text that a spreadsheet would run as a formula gets a leading apostrophe.
#[utoipa::path(
    get, path = "/api/v1/admin/orders.csv", tag = "operators", security(("key" = ["read", "support"])),
    params(FilterParameters, ("for" = Option<Audience>, Query, description = "`excel` keeps long ids and non-Latin text intact there, and has money in major units"),
        ("time_zone" = Option<String>, Query, description = "Of the times for `excel`. By default UTC", example = "Asia/Shanghai")),
    responses((status = 200, description = "The orders", content_type = "text/csv", body = String)),
)]
pub async fn export_orders(
    app: State,
    key: OrderReader,
    Query(mut query): Query,
) -> Result<impl IntoResponse, Problem> {
    let (filter, audience) = (filter(&key, &mut query)?, query.optional("for", fields::choice));
    let style =
        Style::of(audience, query.optional("time_zone", fields::time_zone).unwrap_or(Tz::UTC));
    query.finish()?;

    let db = app.stores.db.clone();
    let pages = csv::pages(move |last: Option<&Order>| {
        let paging = Paging { starting_after: last.map(|order| order.id), limit: EXPORT_PAGE };
        let (db, filter) = (db.clone(), filter.clone());
        async move { Ok(list::list(&db, &filter, &paging).await?.data) }
    });
    let pages = pages.await?;
    let rows =
        pages.map_ok(move |orders| orders.into_iter().map(|order| row(key.show(order))).collect());
    Ok(csv::download("orders", HEADER, style, rows))
}

const HEADER: &str = "id,voucher_id,user_id,status,version,price,currency,created_at,updated_at,pay_by,payment_id,\
    paid_at,redemption_code,redeemed_at,shop_id,title,quantity,total,till,face_value,redeemed_quantity,refunded_quantity";

fn row(order: Order) -> [CsvCell; 22] {
    [
        text(Some(order.id)),
        text(Some(order.voucher_id)),
        text(Some(order.user_id.as_str())),
        plain(Some(order.status)),
        plain(Some(order.version)),
        money(Some(order.price.minor_units()), &order.currency),
        plain(order.currency.as_ref()),
        time(Some(order.created_at)),
        time(Some(order.updated_at)),
        time(order.pay_by),
        text(order.payment_id),
        time(order.paid_at),
        text(order.redemption_code.as_ref().map(|code| code.as_str())),
        time(order.redeemed_at),
        text(order.edition.shop_id),
        text(Some(order.edition.title)),
        plain(Some(order.quantity)),
        money(Some(order.total.minor_units()), &order.currency),
        text(order.redeemed_by),
        money(order.edition.face_value.map(Amount::minor_units), &order.currency),
        plain(Some(order.redeemed_quantity)),
        plain(Some(order.refunded_quantity)),
    ]
}
