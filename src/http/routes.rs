//! Every route of the API. A handler's own attribute has its method and its path.

use std::sync::Arc;

use axum::extract::Request;
use axum::handler::Handler;
use axum::response::Response;
use futures_util::future::BoxFuture;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use super::App;
use super::support::openapi::Preamble;

/// To axum, all handlers are of this one type. Otherwise its routing is compiled again for each of them,
/// which is much of the build's time.
#[derive(Clone, Copy)]
struct AnyHandler(fn(Request, Arc<App>) -> BoxFuture<'static, Response>);

impl Handler<(), Arc<App>> for AnyHandler {
    type Future = BoxFuture<'static, Response>;

    fn call(self, request: Request, app: Arc<App>) -> Self::Future {
        self.0(request, app)
    }
}

macro_rules! table {
    ($($area:ident::$module:ident: $($handler:ident),+;)+) => {{
        let mut router = OpenApiRouter::with_openapi(Preamble::openapi());
        $({
            use super::$area::$module::*;
            $(
                // `routes!` finds the documentation by the handler's name, so the name stays.
                let $handler = AnyHandler(|request, app| Handler::call($handler, request, app));
                router = router.routes(utoipa_axum::routes!($handler));
            )+
        })+
        router
    }};
}

pub fn api() -> OpenApiRouter<Arc<App>> {
    table! {
        buyer::vouchers: time, list_vouchers, get_voucher;
        buyer::orders: buy, get_my_order, get_order, list_my_orders, buy_for_user;
        buyer::held: cancel_my_order, refund_my_order, get_qr;
        buyer::checkout: list_providers, open_checkout, notify;
        buyer::line: list_my_entries, enter_line, get_my_entry, leave_line, get_draw, get_receipts;
        admin::vouchers: create_voucher, list_all_vouchers, change_voucher, get_any_voucher,
            delete_voucher, audit_voucher, voucher_history;
        admin::sheets: import_vouchers, export_vouchers;
        admin::campaigns: create_campaign, list_campaigns, get_campaign, change_campaign;
        admin::watch: voucher_stats, sale_figures, service_status;
        admin::records: list_orders, search_orders, export_orders, read_order, order_history;
        admin::payments: pay_order, refund_payment;
        admin::support: cancel_order, refund_order, reissue_code, extend_code;
        admin::takings: list_payments, get_payment, export_payments, list_takings;
        admin::shops: create_shop, list_shops, get_shop, change_shop;
        admin::payouts: create_payout, list_payouts, get_payout, export_statement, read_books;
        admin::till: check_code, redeem, list_redemptions, undo_redemption;
        admin::keys: create_key, list_keys, revoke_key;
        admin::settlements: list_settlements, export_settlements, export_movements;
        admin::users: erase_user, block_user, unblock_user, get_block, block_users, unblock_users;
        admin::jobs: create_job, list_jobs, get_job;
        admin::events: list_events, list_deliveries, retry_delivery;
        admin::webhooks: list_webhooks, create_webhook, delete_webhook, resume_webhook;
        admin::repairs: get_gap, accept_gap, list_repairs, resolve_repair, resolve_all_repairs;
        admin::parked: list_parked, replay_parked, discard_parked;
    }
}
