use axum::Json;

use super::State;
use super::access::{Admin, Reader};
use super::problem::{Code, Problem, no_such_delivery};
use super::request::{Body, PageParameters, Query};
use crate::domain::fields;
use crate::domain::{Delivery, DeliveryId, DeliveryStatus, Event, Page};
use crate::event::{deliveries, feed};

/// Read the event feed
///
/// Keep the last id that you have dealt with, and pass it as `starting_after`. No event is skipped.
#[utoipa::path(
    get, path = "/api/v1/admin/events", tag = "events", security(("key" = ["read"])),
    params(PageParameters),
    responses((status = 200, description = "Oldest first", body = Page<Event>)),
    extensions(("x-problems" = json!(["cursor_pruned"]))),
)]
pub async fn list_events(
    app: State,
    _: Reader,
    Query(mut query): Query,
) -> Result<Json<Page<Event>>, Problem> {
    let paging = query.paging();
    query.finish()?;
    let pruned = || {
        Code::CursorPruned
            .because("events after this one have been pruned; catch up from the list of orders")
    };
    feed::read(&app.stores.db, &paging).await?.map(Json).ok_or_else(pruned)
}

/// List webhook deliveries
#[utoipa::path(
    get, path = "/api/v1/admin/deliveries", tag = "events", security(("key" = ["read"])),
    params(("status" = Option<DeliveryStatus>, Query), PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Delivery>)),
)]
pub async fn list_deliveries(
    app: State,
    _: Reader,
    Query(mut query): Query,
) -> Result<Json<Page<Delivery>>, Problem> {
    let (status, paging) = (query.optional("status", fields::choice), query.paging());
    query.finish()?;
    Ok(Json(deliveries::list(&app.stores.db, status, &paging).await?))
}

/// Send a webhook again
#[utoipa::path(
    post, path = "/api/v1/admin/deliveries/{delivery}/retry", tag = "events", security(("key" = ["admin"])),
    params(("delivery" = DeliveryId, Path)),
    responses((status = 200, description = "The delivery, pending once more", body = Delivery)),
)]
pub async fn retry_delivery(
    app: State,
    _: Admin,
    id: DeliveryId,
    Body(body): Body,
) -> Result<Json<Delivery>, Problem> {
    body.finish()?;
    deliveries::send_again(&app.stores.db, id).await?.map(Json).ok_or_else(no_such_delivery)
}
