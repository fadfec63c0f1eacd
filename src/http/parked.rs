use axum::Json;

use super::State;
use super::access::{Admin, Reader};
use super::problem::{Problem, no_such_message};
use super::request::{Body, PageParameters, Query};
use crate::domain::{Page, ParkedId};
use crate::order::pipeline::parked::{self, Parked};

/// List parked messages
///
/// These are queue messages that could not be stored.
#[utoipa::path(
    get, path = "/api/v1/admin/parked", tag = "operators", security(("key" = ["read"])),
    params(PageParameters),
    responses((status = 200, description = "Newest first", body = Page<Parked>)),
)]
pub async fn list_parked(
    app: State,
    _: Reader,
    Query(mut query): Query,
) -> Result<Json<Page<Parked>>, Problem> {
    let paging = query.paging();
    query.finish()?;
    Ok(Json(parked::list(&app.stores.db, &paging).await?))
}

/// Replay a parked message
///
/// It goes through the queue again. If it still cannot be stored, it is parked under a new id.
#[utoipa::path(
    post, path = "/api/v1/admin/parked/{message}/replay", tag = "operators", security(("key" = ["admin"])),
    params(("message" = ParkedId, Path)),
    responses((status = 200, description = "The message, no longer parked", body = Parked)),
)]
pub async fn replay_parked(
    app: State,
    _: Admin,
    id: ParkedId,
    Body(body): Body,
) -> Result<Json<Parked>, Problem> {
    body.finish()?;
    parked::replay(&app.stores, id).await?.map(Json).ok_or_else(no_such_message)
}

/// Discard a parked message
#[utoipa::path(
    post, path = "/api/v1/admin/parked/{message}/discard", tag = "operators", security(("key" = ["admin"])),
    params(("message" = ParkedId, Path)),
    responses((status = 200, description = "The message, which is gone for good", body = Parked)),
)]
pub async fn discard_parked(
    app: State,
    _: Admin,
    id: ParkedId,
    Body(body): Body,
) -> Result<Json<Parked>, Problem> {
    body.finish()?;
    parked::remove(&app.stores.db, id).await?.map(Json).ok_or_else(no_such_message)
}
