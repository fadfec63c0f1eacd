//! Routes, credentials and problems. No SQL and no Redis.

mod admin;
mod auth;
mod buyer;
mod connections;
mod health;
pub mod metrics;
mod pages;
mod routes;
mod server;
mod support;
mod traces;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Method, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use tower_http::cors::{AllowHeaders, CorsLayer};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use utoipa_swagger_ui::{Config, SwaggerUi};

use self::auth::keyring::Keyring;
use self::auth::session;
use self::routes::api;
pub use self::server::serve;
use self::support::limits::Limits;
use self::support::openapi;
use self::support::problem::{self, Code};
use self::traces::TraceSampler;
use crate::checkout::Checkouts;
use crate::event::Networks;
use crate::gate::Stores;
use crate::infra::broker::Broker;
use crate::infra::postgres::Db;
use crate::infra::unique_name;
use crate::line::Draws;
use crate::order::Orders;
use crate::service::settings::Role;
use crate::service::{Instance, Phase};
use crate::shop::figures::FigureCache;
use crate::token::Verifier;
use crate::voucher::Catalog;

pub struct App {
    pub name: HeaderValue,
    pub phase: tokio::sync::watch::Receiver<Phase>,
    pub stores: Stores,
    pub unchecked_db: Db,
    pub publisher: Broker,
    pub catalog: Catalog,
    pub orders: Orders,
    pub checkouts: Checkouts,
    pub draws: Draws,
    pub figures: FigureCache,
    pub tokens: Verifier,
    pub keys: Keyring,
    pub webhook_networks: Networks,
    pub undo_within: Duration,
    pub limits: Limits,
    pub origins: Vec<HeaderValue>,
    sampler: Option<Arc<TraceSampler>>,
}

impl App {
    pub fn new(instance: &Instance) -> anyhow::Result<Self> {
        let settings = &instance.settings;
        Ok(Self {
            name: settings.instance_name.clone().map_or_else(|| unique_name()[..8].parse(), Ok)?,
            phase: instance.phase.subscribe(),
            stores: instance.stores.clone(),
            unchecked_db: instance.unchecked_db.clone(),
            publisher: instance.publisher.clone(),
            catalog: instance.catalog.clone(),
            orders: instance.orders(),
            checkouts: Checkouts::new(instance.stores.clone(), instance.providers.clone()),
            draws: instance.draws.clone(),
            figures: FigureCache::default(),
            tokens: settings.access.verifier()?,
            keys: Keyring::new(&settings.access, instance.stores.clone())?,
            webhook_networks: settings.events.networks()?,
            undo_within: Duration::from_secs(settings.undo_seconds.into()),
            limits: Limits::new(
                settings.rate_limit,
                settings.max_requests,
                settings.max_connections,
            ),
            origins: settings.access.origins()?,
            sampler: settings.traces.read()?.map(|tracing| TraceSampler::new(tracing.share)),
        })
    }

    /// Ends an answer that is being held, in time for the instance to stop.
    async fn until_it_must_stop(&self) {
        let _ = self.phase.clone().wait_for(|phase| *phase == Phase::Closing).await.is_ok();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

type State = axum::extract::State<Arc<App>>;

fn with_pages(api: OpenApiRouter<Arc<App>>) -> Router<Arc<App>> {
    let (api, declared) = api.split_for_parts();
    // By default the page would send the document's address to an online validator.
    let offline = Config::default().validator_url("none").use_base_layout();
    let docs = SwaggerUi::new("/docs").config(offline);
    let docs =
        Router::from(docs.external_url_unchecked("/openapi.json", openapi::complete(&declared)));
    api.merge(docs.layer(from_fn(pages::docs)))
        .merge(pages::widget())
        .route("/console", get(pages::console))
        .route("/console/", get(pages::console))
        .route("/console/{*file}", get(pages::file))
        .route(
            "/console/session",
            get(session::show).post(session::sign_in).delete(session::sign_out),
        )
}

fn router(app: Arc<App>, role: Role) -> Router {
    let health =
        OpenApiRouter::new().routes(routes!(health::livez)).routes(routes!(health::readyz));
    let api = match app.sampler.clone() {
        Some(sampler) => api().route_layer(from_fn_with_state(sampler, traces::trace)),
        None => api(),
    };
    let routes = if role == Role::Worker { health.into() } else { with_pages(api.merge(health)) };
    let router = routes.fallback(async || problem::no_such_route()).method_not_allowed_fallback(
        async || Code::MethodNotAllowed.because("see the Allow header"),
    );
    let router = if app.origins.is_empty() { router } else { router.layer(cors(&app.origins)) };
    router.with_state(app)
}

/// Without credentials: pages send a token, and the console's cookie stays with the console.
fn cors(origins: &[HeaderValue]) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(origins.to_vec())
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::LOCATION, header::RETRY_AFTER, header::ETAG, server::REQUEST_ID])
        .max_age(Duration::from_secs(7200))
}
