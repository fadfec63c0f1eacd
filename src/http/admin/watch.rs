//! What the console shows, every second.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{Time, Voucher, VoucherId};
use crate::gate::Second;
use crate::http::State;
use crate::http::auth::access::{Reader, SaleReader};
use crate::http::support::problem::{Problem, no_such_voucher};
use crate::service::audit::{self, Glance};
use crate::service::status::{self, Status};

/// See how the service is doing
#[utoipa::path(
    get, path = "/api/v1/admin/status", tag = "operators", security(("key" = ["read"])),
    responses((status = 200, description = "The servers, the backlog, and what waits for a person", body = Status)),
)]
pub async fn service_status(app: State, _: Reader) -> Json<Status> {
    Json(status::read(&app.stores, &app.unchecked_db, &app.publisher).await)
}

#[derive(Serialize, ToSchema)]
pub struct Stats {
    /// On the sale's clock.
    #[schema(value_type = String, format = DateTime)]
    now: Time,
    voucher: Voucher,
    audit: Glance,
    /// The last two minutes over all instances, oldest first. Quiet seconds are left out.
    traffic: Vec<Second>,
}

/// See how a sale is doing
#[utoipa::path(
    get, path = "/api/v1/admin/vouchers/{id}/stats", tag = "operators", security(("key" = ["read", "catalogue", "figures"])),
    params(("id" = VoucherId, Path)),
    responses((status = 200, description = "The voucher, its traffic, and whether its counters agree", body = Stats)),
)]
pub async fn voucher_stats(
    app: State,
    _: SaleReader,
    id: VoucherId,
) -> Result<Json<Stats>, Problem> {
    let (voucher, audit, traffic, now) = tokio::join!(
        app.catalog.read(id),
        audit::glance(&app.stores, id),
        app.stores.gates.traffic(id),
        app.stores.gates.now(id.shard()),
    );
    Ok(Json(Stats {
        voucher: voucher?.ok_or_else(no_such_voucher)?,
        audit,
        traffic: traffic?,
        now: now?,
    }))
}
