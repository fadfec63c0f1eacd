use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::access::Admin;
use super::problem::{Code, Problem};
use super::request::Body;
use super::{State, path};
use crate::domain::UserId;
use crate::shop::erase::{self, Erased};

pub struct User(UserId);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        path::parameter(parts, "user")
            .await
            .map(Self)
            .ok_or_else(|| Code::NotFound.because("no user can have this id"))
    }
}

/// Erase a user
///
/// Their id is replaced wherever it is stored, and orders and sums stay. It is refused while they hold
/// something unspent, or an order or a place in a sale that has not ended.
#[utoipa::path(
    post, path = "/api/v1/admin/users/{user}/erase", tag = "shops", security(("key" = ["admin"])),
    params(("user" = String, Path)),
    responses((status = 200, description = "What was changed, which may be nothing", body = Erased)),
    extensions(("x-problems" = json!(["user_in_use", "upgrade_unfinished"]))),
)]
pub async fn erase_user(
    app: State,
    _: Admin,
    User(user): User,
    Body(body): Body,
) -> Result<Json<Erased>, Problem> {
    body.finish()?;
    app.require_upgrade(Some("erase")).await?;
    erase::erase(&app.stores, &user)
        .await?
        .map(Json)
        .map_err(|reason| Code::UserInUse.because(reason))
}
