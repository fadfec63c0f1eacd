//! Routes, credentials and problems. No SQL and no Redis.

mod access;
mod fields;
mod health;
mod orders;
mod path;
mod problem;
mod server;
mod vouchers;

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderValue;
use tokio::sync::watch;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::access::ApiKeys;
pub use self::health::Phase;
use self::problem::Code;
pub use self::server::serve;
use crate::infra::Stores;
use crate::order::Desk;
use crate::settings::Role;
use crate::token::Verifier;
use crate::voucher::Catalog;

pub struct App {
    pub name: HeaderValue,
    pub phase: watch::Receiver<Phase>,
    pub stores: Stores,
    pub catalog: Catalog,
    pub desk: Desk,
    pub tokens: Verifier,
    pub keys: ApiKeys,
}

type State = axum::extract::State<Arc<App>>;

fn api() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(vouchers::time))
        .routes(routes!(vouchers::list_vouchers))
        .routes(routes!(vouchers::get_voucher))
        .routes(routes!(orders::buy))
        .routes(routes!(orders::get_my_order))
        .routes(routes!(orders::get_order))
        .routes(routes!(orders::list_my_orders))
        .routes(routes!(vouchers::create_voucher))
        .routes(routes!(vouchers::audit_voucher))
}

fn router(app: Arc<App>, role: Role) -> Router {
    let mut routes =
        OpenApiRouter::new().routes(routes!(health::livez)).routes(routes!(health::readyz));
    if role != Role::Worker {
        routes = routes.merge(api());
    }
    Router::from(routes)
        .fallback(async || Code::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || {
            Code::MethodNotAllowed.because("see the Allow header")
        })
        .with_state(app)
}
