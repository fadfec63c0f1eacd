//! For when Postgres has lost more than the journal has.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::{Gap, Page, Paging, Repair, RepairId, Terms, fields};
use crate::http::State;
use crate::http::auth::access::{Admin, Reader};
use crate::http::support::problem::{Code, Problem, no_such_repair};
use crate::http::support::request::{Body, NoBody, PageParameters};
use crate::rollback::{gap, repairs};

fn no_gap() -> Problem {
    Code::RepairNotFound.because("there is no gap")
}

/// Read the gap
///
/// If Postgres has lost more than the journal has, it stays out of use until this is accepted. Meanwhile
/// only keys from the settings work.
#[utoipa::path(
    get, path = "/api/v1/admin/repairs/gap", tag = "operators", security(("key" = ["read"])),
    responses((status = 200, description = "The time that is missing", body = Gap)),
    extensions(("x-problems" = json!(["repair_not_found"]))),
)]
pub async fn get_gap(app: State, _: Reader) -> Result<Json<Gap>, Problem> {
    gap::find(&app.unchecked_db).await?.map(Json).ok_or_else(no_gap)
}

/// Accept the gap
///
/// Its payments, refunds, redemptions and revocations are lost. Orders and vouchers are salvaged from
/// Redis, and listed as repairs.
#[utoipa::path(
    post, path = "/api/v1/admin/repairs/accept", tag = "operators", security(("key" = ["admin"])),
    responses((status = 200, description = "The gap", body = Gap)),
    extensions(("x-problems" = json!(["repair_not_found"]))),
)]
pub async fn accept_gap(app: State, key: Admin, _: NoBody) -> Result<Json<Gap>, Problem> {
    let gap = gap::accept(&app.unchecked_db).await?.ok_or_else(no_gap)?;
    tracing::warn!(key = &*key.name, after = %gap.after, before = %gap.before, "the gap is accepted");
    Ok(Json(gap))
}

/// List repairs after a gap
///
/// The orders and vouchers that were salvaged from Redis.
#[utoipa::path(
    get, path = "/api/v1/admin/repairs", tag = "operators", security(("key" = ["read"])),
    params(PageParameters),
    responses((status = 200, description = "Those not yet resolved, newest first", body = Page<Repair>)),
)]
pub async fn list_repairs(
    app: State,
    _: Reader,
    paging: Paging<RepairId>,
) -> Result<Json<Page<Repair>>, Problem> {
    Ok(Json(repairs::list(&app.stores.db, &paging).await?))
}

#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resolution {
    /// How long from now an unpaid order has to be paid. By default, its voucher's period.
    #[schema(nullable = false, minimum = 1, maximum = 31_536_000)]
    pay_within_seconds: Option<i64>,
}

impl Resolution {
    fn read(Body(mut body): Body) -> Result<Self, Problem> {
        let pay_within_seconds =
            body.optional("pay_within_seconds", fields::integer(Terms::PAY_WITHIN_SECONDS));
        Ok(body.finish_with(Some(Self { pay_within_seconds }))?)
    }
}

/// Resolve a repair
///
/// It leaves the list, and an order that is still unpaid gets a deadline. Report lost payments first.
#[utoipa::path(
    post, path = "/api/v1/admin/repairs/{repair}/resolve", tag = "operators", security(("key" = ["admin"])),
    params(("repair" = RepairId, Path)), request_body = Option<Resolution>,
    responses((status = 200, description = "The repair", body = Repair)),
)]
pub async fn resolve_repair(
    app: State,
    _: Admin,
    id: RepairId,
    body: Body,
) -> Result<Json<Repair>, Problem> {
    let pay_within = Resolution::read(body)?.pay_within_seconds;
    repairs::resolve(&app.stores, id, pay_within).await?.map(Json).ok_or_else(no_such_repair)
}

#[derive(Serialize, ToSchema)]
pub struct Resolved {
    resolved: u64,
}

/// Resolve every repair
#[utoipa::path(
    post, path = "/api/v1/admin/repairs/resolve", tag = "operators", security(("key" = ["admin"])),
    request_body = Option<Resolution>,
    responses((status = 200, description = "How many there were", body = Resolved)),
)]
pub async fn resolve_all_repairs(
    app: State,
    _: Admin,
    body: Body,
) -> Result<Json<Resolved>, Problem> {
    let pay_within = Resolution::read(body)?.pay_within_seconds;
    Ok(Json(Resolved { resolved: repairs::resolve_all(&app.stores, pay_within).await? }))
}
