use axum::Json;

use crate::domain::UserId;
use crate::http::State;
use crate::http::auth::access::Admin;
use crate::http::support::problem::{Code, Problem};
use crate::http::support::request::NoBody;
use crate::shop::erase::{self, Erased};

/// Erase a user
///
/// Their id is replaced wherever it is stored, and orders and sums stay. It is refused while they hold
/// something unspent, or an order or a place in a sale that has not ended.
#[utoipa::path(
    post, path = "/api/v1/admin/users/{user}/erase", tag = "shops", security(("key" = ["admin"])),
    params(("user" = String, Path)),
    responses((status = 200, description = "What was changed, which may be nothing", body = Erased)),
    extensions(("x-problems" = json!(["user_in_use"]))),
)]
pub async fn erase_user(
    app: State,
    _: Admin,
    user: UserId,
    _: NoBody,
) -> Result<Json<Erased>, Problem> {
    erase::erase(&app.stores, &user)
        .await?
        .map(Json)
        .map_err(|reason| Code::UserInUse.because(reason))
}
