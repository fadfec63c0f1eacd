//! Routes, credentials and problems. No SQL and no Redis.

mod admin;
mod auth;
mod buyer;
mod connections;
mod health;
pub mod metrics;
mod pages;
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
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use utoipa_swagger_ui::{Config, SwaggerUi};

use self::admin::{
    campaigns, events, jobs, keys, parked, payments, payouts, records, repairs, settlements,
    sheets, shops, takings, till, users, vouchers, watch, webhooks,
};
use self::auth::keyring::Keyring;
use self::auth::session;
use self::buyer::{checkout, held, line, orders};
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

fn api() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::with_openapi(openapi::Preamble::openapi())
        .routes(routes!(buyer::vouchers::time))
        .routes(routes!(buyer::vouchers::list_vouchers))
        .routes(routes!(buyer::vouchers::get_voucher))
        .routes(routes!(orders::buy))
        .routes(routes!(orders::get_my_order))
        .routes(routes!(orders::get_order))
        .routes(routes!(orders::list_my_orders))
        .routes(routes!(held::cancel_my_order))
        .routes(routes!(held::refund_my_order))
        .routes(routes!(held::get_qr))
        .routes(routes!(checkout::list_providers))
        .routes(routes!(checkout::open_checkout))
        .routes(routes!(checkout::notify))
        .routes(routes!(line::list_my_entries))
        .routes(routes!(line::enter_line, line::get_my_entry, line::leave_line))
        .routes(routes!(line::get_draw))
        .routes(routes!(line::get_receipts))
        .routes(routes!(vouchers::create_voucher, vouchers::list_all_vouchers))
        .routes(routes!(sheets::import_vouchers))
        .routes(routes!(sheets::export_vouchers))
        .routes(routes!(vouchers::audit_voucher))
        .routes(routes!(
            vouchers::change_voucher,
            vouchers::get_any_voucher,
            vouchers::delete_voucher
        ))
        .routes(routes!(orders::buy_for_user))
        .routes(routes!(campaigns::create_campaign, campaigns::list_campaigns))
        .routes(routes!(campaigns::get_campaign, campaigns::change_campaign))
        .routes(routes!(watch::voucher_stats))
        .routes(routes!(watch::sale_figures))
        .routes(routes!(watch::service_status))
        .routes(routes!(records::list_orders))
        .routes(routes!(records::search_orders))
        .routes(routes!(records::export_orders))
        .routes(routes!(records::read_order))
        .routes(routes!(payments::pay_order))
        .routes(routes!(admin::support::cancel_order))
        .routes(routes!(admin::support::refund_order))
        .routes(routes!(admin::support::reissue_code))
        .routes(routes!(admin::support::extend_code))
        .routes(routes!(takings::list_payments))
        .routes(routes!(takings::get_payment))
        .routes(routes!(takings::export_payments))
        .routes(routes!(takings::list_takings))
        .routes(routes!(shops::create_shop, shops::list_shops))
        .routes(routes!(shops::get_shop, shops::change_shop))
        .routes(routes!(payouts::create_payout, payouts::list_payouts))
        .routes(routes!(payouts::get_payout))
        .routes(routes!(payouts::export_statement))
        .routes(routes!(payouts::read_books))
        .routes(routes!(payments::refund_payment))
        .routes(routes!(till::check_code))
        .routes(routes!(till::redeem, till::list_redemptions))
        .routes(routes!(till::undo_redemption))
        .routes(routes!(keys::create_key, keys::list_keys))
        .routes(routes!(keys::revoke_key))
        .routes(routes!(settlements::list_settlements))
        .routes(routes!(settlements::export_settlements))
        .routes(routes!(settlements::export_movements))
        .routes(routes!(records::order_history))
        .routes(routes!(vouchers::voucher_history))
        .routes(routes!(users::erase_user))
        .routes(routes!(users::block_user, users::unblock_user, users::get_block))
        .routes(routes!(users::block_users))
        .routes(routes!(users::unblock_users))
        .routes(routes!(jobs::create_job, jobs::list_jobs))
        .routes(routes!(jobs::get_job))
        .routes(routes!(events::list_events))
        .routes(routes!(events::list_deliveries))
        .routes(routes!(events::retry_delivery))
        .routes(routes!(webhooks::list_webhooks, webhooks::create_webhook))
        .routes(routes!(webhooks::delete_webhook))
        .routes(routes!(webhooks::resume_webhook))
        .routes(routes!(repairs::get_gap))
        .routes(routes!(repairs::accept_gap))
        .routes(routes!(repairs::list_repairs))
        .routes(routes!(repairs::resolve_repair))
        .routes(routes!(repairs::resolve_all_repairs))
        .routes(routes!(parked::list_parked))
        .routes(routes!(parked::replay_parked))
        .routes(routes!(parked::discard_parked))
}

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
