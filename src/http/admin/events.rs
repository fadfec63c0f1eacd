use axum::Json;

use crate::domain::fields;
use crate::domain::{Delivery, DeliveryId, DeliveryStatus, Event, Family, Page, Scope};
use crate::event::deliveries;
use crate::event::feed::{BadCursor, Feed, Interest};
use crate::http::State;
use crate::http::auth::access::{Admin, Reader, ShopReader};
use crate::http::support::problem::{Code, Problem, no_such_delivery};
use crate::http::support::request::{NoBody, PageParameters, Query};

/// Read the event feed
///
/// Keep the last id that you have dealt with, and pass it as `starting_after`. No event is skipped.
#[utoipa::path(
    get, path = "/api/v1/admin/events", tag = "events", security(("key" = ["read"])),
    params(("families" = Option<String>, Query, description = "The part of a type before its dot, with commas between them. By default `order,payment`"), PageParameters),
    responses((status = 200, description = "Oldest first", body = Page<Event>)),
    extensions(("x-problems" = json!(["cursor_pruned", "cursor_lost"]))),
)]
pub async fn list_events(
    app: State,
    key: ShopReader,
    Query(mut query): Query,
) -> Result<Json<Page<Event>>, Problem> {
    let (families, paging) =
        (query.optional("families", fields::several(fields::choice)), query.paging());
    query.finish()?;
    let interest = Interest {
        families: families.as_deref().unwrap_or(&Family::USUAL),
        shop: key.shop.as_ref(),
        sees_codes: key.has_any(&[Scope::Codes]),
    };
    let feed = Feed { db: app.stores.db.clone(), draws: app.draws.clone() };
    feed.read(&interest, &paging).await?.map(Json).map_err(|bad| match bad {
        BadCursor::Pruned => Code::CursorPruned
            .because("events after this one have been pruned; catch up from the list of orders"),
        BadCursor::Lost { parted_after } => Code::CursorLost.because(format!(
            "this event is from a history that Postgres has lost; go on with starting_after={parted_after}"
        )),
    })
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
    _: NoBody,
) -> Result<Json<Delivery>, Problem> {
    let feed = Feed { db: app.stores.db.clone(), draws: app.draws.clone() };
    deliveries::send_again(&feed, id).await?.map(Json).ok_or_else(no_such_delivery)
}
