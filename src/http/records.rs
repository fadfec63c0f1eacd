//! Stored orders, for operators.

use axum::Json;
use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::State;
use super::access::Reader;
use super::csv::{self, Audience};
use super::problem::{Problem, no_such_order};
use super::request::{PageParameters, Query};
use crate::domain::fields::{self, Fields};
use crate::domain::{Order, OrderId, OrderStatus, Page, Paging, VoucherId};
use crate::infra::Fault;
use crate::order::read::list::{self, Filter};

const EXPORT_PAGE: u16 = 2000;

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
}

fn filter(query: &mut Fields) -> Filter {
    Filter {
        voucher: query.optional("voucher_id", fields::text),
        user: query.optional("user_id", fields::user),
        status: query.optional("status", fields::choice),
        updated_since: query.optional("updated_since", fields::time_in_query),
    }
}

/// List stored orders
#[utoipa::path(
    get, path = "/api/v1/admin/orders", tag = "operators", security(("key" = ["read"])),
    params(FilterParameters, PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Order>)),
)]
pub async fn list_orders(
    app: State,
    _: Reader,
    Query(mut query): Query,
) -> Result<Json<Page<Order>>, Problem> {
    let (filter, paging) = (filter(&mut query), query.paging());
    query.finish()?;
    Ok(Json(list::list(&app.stores.db, &filter, &paging).await?))
}

/// Read a stored order
#[utoipa::path(
    get, path = "/api/v1/admin/orders/{order}", tag = "operators", security(("key" = ["read"])),
    params(("order" = OrderId, Path)),
    responses((status = 200, description = "The order", body = Order)),
)]
pub async fn read_order(app: State, _: Reader, id: OrderId) -> Result<Json<Order>, Problem> {
    app.checkout.await_stored(id).await?.map(Json).ok_or_else(no_such_order)
}

/// Export stored orders as CSV
///
/// Streamed, newest first. If it fails half way the connection is broken off, so a file that arrives
/// whole is whole. Text that a spreadsheet would run as a formula gets a leading apostrophe.
#[utoipa::path(
    get, path = "/api/v1/admin/orders.csv", tag = "operators", security(("key" = ["read"])),
    params(FilterParameters, ("for" = Option<Audience>, Query, description = "`excel` keeps long ids and non-Latin text intact there")),
    responses((status = 200, description = "The orders", content_type = "text/csv", body = String)),
)]
pub async fn export_orders(
    app: State,
    _: Reader,
    Query(mut query): Query,
) -> Result<impl IntoResponse, Problem> {
    let (filter, audience) = (filter(&mut query), query.optional("for", fields::choice));
    query.finish()?;

    // A page at a time: a slow download then holds no connection and no snapshot.
    let db = app.stores.db.clone();
    let page_after = move |starting_after| {
        let (db, filter) = (db.clone(), filter.clone());
        async move { list::list(&db, &filter, &Paging { starting_after, limit: EXPORT_PAGE }).await }
    };
    let next_start =
        |page: &Page<Order>| page.data.last().filter(|_| page.has_more).map(|last| last.id);
    let first = page_after(None).await?;
    let rest = stream::try_unfold(next_start(&first), move |start| {
        let page = start.map(|id| page_after(Some(id)));
        async move {
            let Some(page) = page else { return Ok::<_, Fault>(None) };
            let page = page.await?;
            let next = next_start(&page);
            Ok(Some((page.data, next)))
        }
    });
    let rows = (stream::iter([Ok(first.data)]).chain(rest).err_into::<axum::BoxError>())
        .and_then(move |orders| async move { Ok(csv::rows(&orders, audience)?) });

    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8"),
        (CONTENT_DISPOSITION, "attachment; filename=\"orders.csv\""),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(csv::header(audience))]).chain(rows))))
}
