use axum::Json;

use crate::domain::{Page, Paging, ParkedId};
use crate::http::State;
use crate::http::auth::access::{Admin, Reader};
use crate::http::support::problem::{Problem, no_such_message};
use crate::http::support::request::{NoBody, PageParameters};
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
    paging: Paging<ParkedId>,
) -> Result<Json<Page<Parked>>, Problem> {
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
    _: NoBody,
) -> Result<Json<Parked>, Problem> {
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
    _: NoBody,
) -> Result<Json<Parked>, Problem> {
    parked::remove(&app.stores.db, id).await?.map(Json).ok_or_else(no_such_message)
}
