//! Routes, credentials and problems. No SQL and no Redis.

mod access;
mod cached;
mod csv;
mod events;
mod fields;
mod health;
mod keys;
mod limits;
mod orders;
mod parked;
mod path;
mod problem;
mod records;
mod server;
mod settle;
mod vouchers;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Method, header};
use tokio::sync::watch;
use tower_http::cors::{AllowHeaders, CorsLayer};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::health::Phase;
pub use self::keys::ApiKeys;
pub use self::limits::Limits;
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
    pub limits: Limits,
    pub origins: Vec<HeaderValue>,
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
        .routes(routes!(settle::cancel_my_order))
        .routes(routes!(vouchers::create_voucher))
        .routes(routes!(vouchers::audit_voucher))
        .routes(routes!(vouchers::change_voucher))
        .routes(routes!(records::list_orders))
        .routes(routes!(records::export_orders))
        .routes(routes!(records::read_order))
        .routes(routes!(settle::pay_order))
        .routes(routes!(settle::cancel_order))
        .routes(routes!(settle::refund_order))
        .routes(routes!(settle::list_payments))
        .routes(routes!(settle::refund_payment))
        .routes(routes!(settle::redeem))
        .routes(routes!(events::list_events))
        .routes(routes!(events::list_deliveries))
        .routes(routes!(events::retry_delivery))
        .routes(routes!(parked::list_parked))
        .routes(routes!(parked::replay_parked))
        .routes(routes!(parked::discard_parked))
}

fn router(app: Arc<App>, role: Role) -> Router {
    let mut routes =
        OpenApiRouter::new().routes(routes!(health::livez)).routes(routes!(health::readyz));
    if role != Role::Worker {
        routes = routes.merge(api());
    }
    let router = Router::from(routes)
        .fallback(async || Code::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || {
            Code::MethodNotAllowed.because("see the Allow header")
        });
    let router = if app.origins.is_empty() { router } else { router.layer(cors(&app.origins)) };
    router.with_state(app)
}

/// Without credentials: pages send a token, and the console's cookie stays with the console.
fn cors(origins: &[HeaderValue]) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(origins.to_vec())
        .allow_methods([Method::GET, Method::POST, Method::PATCH])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::LOCATION, header::RETRY_AFTER, header::ETAG, server::REQUEST_ID])
        .max_age(Duration::from_secs(7200))
}
