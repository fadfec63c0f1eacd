//! Campaigns. A change reaches Postgres first, which goes on allowing what was won under the rules
//! before. If the instance dies before Redis has it too, the background check sends it.

use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool};

use crate::domain::{
    Campaign, CampaignChange, CampaignId, CampaignRules, FieldError, Label, Page, Paging, Reason,
    Terms,
};
use crate::gate::{Filling, GateTerms, Leased, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

const CAMPAIGNS: &str = "id, name, shop_id, max_units_per_user, paused, totals.* FROM campaigns, LATERAL (
    SELECT count(*) AS vouchers, coalesce(sum(stock), 0)::bigint AS stock, coalesce(sum(taken), 0)::bigint AS taken,
        coalesce(sum(stock - taken), 0)::bigint AS remaining
    FROM vouchers WHERE campaign_id = campaigns.id
) AS totals";

/// The columns of a [`CampaignRow`].
pub(super) const CAMPAIGN_ROW: &str = "id, max_units_per_user, paused, version, generation";

#[derive(sqlx::FromRow)]
pub(super) struct CampaignRow {
    pub id: CampaignId,
    #[sqlx(flatten)]
    pub rules: CampaignRules,
    pub version: i64,
    pub generation: i64,
}

impl CampaignRow {
    pub fn gate_terms(&self) -> GateTerms {
        GateTerms::of_campaign(self.rules, self.version)
    }

    /// That of a gate with no buyers.
    pub fn filling(&self) -> Filling {
        Filling::empty(self.id.into(), self.generation, self.gate_terms())
    }
}

pub async fn create(
    stores: &Stores,
    name: Label,
    shop: Option<Label>,
    rules: CampaignRules,
) -> Result<Campaign, Fault> {
    let insert = sqlx::query_as(sql!(
        "INSERT INTO campaigns (name, shop_id, max_units_per_user, paused) VALUES ($1, $2, $3, $4)
         RETURNING {CAMPAIGN_ROW}"
    ));
    let insert = insert.bind(name).bind(shop).bind(rules.max_units_per_user).bind(rules.paused);
    let row: CampaignRow = timely(insert.fetch_one(&stores.db)).await?;
    stores.gates.open(&row.filling()).await?;
    find(&stores.db, row.id).await?.ok_or(Fault::PostgresChanged)
}

pub async fn change(
    stores: &Stores,
    id: CampaignId,
    change: &CampaignChange,
) -> Result<Option<Campaign>, Fault> {
    let update = sqlx::query_as(sql!(
        "UPDATE campaigns SET version = version + 1, (name, max_units_per_user, paused) =
             (SELECT name, max_units_per_user, paused FROM jsonb_populate_record(campaigns, $2))
         WHERE id = $1 RETURNING {CAMPAIGN_ROW}"
    ));
    let update = update.bind(id).bind(Json(change)).fetch_optional(&stores.db);
    let Some(row): Option<CampaignRow> = timely(update).await? else { return Ok(None) };
    stores.gates.set_terms(id.into(), &row.gate_terms()).await?;
    // Leases are its vouchers', so its own gate cannot tell.
    Leased(true).wait_out().await;
    find(&stores.db, id).await
}

pub async fn find(db: &PgPool, id: CampaignId) -> Result<Option<Campaign>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {CAMPAIGNS} WHERE id = $1"));
    timely(query.bind(id).fetch_optional(db)).await
}

pub async fn list(
    db: &PgPool,
    shop: Option<&Label>,
    paging: &Paging<CampaignId>,
) -> Result<Page<Campaign>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {CAMPAIGNS} WHERE ($1::text IS NULL OR shop_id = $1) AND ($2::bigint IS NULL OR id < $2)
         ORDER BY id DESC LIMIT $3"
    ));
    let query = query.bind(shop).bind(paging.starting_after).bind(paging.rows_to_fetch());
    Ok(paging.page(timely(query.fetch_all(db)).await?))
}

/// Why a voucher cannot be in the campaign that it names.
pub(super) async fn misfit(
    db: impl PgExecutor<'_>,
    terms: &Terms,
) -> Result<Option<FieldError>, Fault> {
    let Some(id) = terms.campaign_id else { return Ok(None) };
    let query = sqlx::query_scalar(sql!(
        "SELECT EXISTS (SELECT FROM campaigns WHERE id = $1 AND (shop_id IS NULL OR shop_id = $2))"
    ));
    let fits: bool = timely(query.bind(id).bind(&terms.shop_id).fetch_one(db)).await?;
    Ok((!fits).then(no_such_campaign))
}

pub fn no_such_campaign() -> FieldError {
    Reason::OutOfRange
        .because("must name a campaign that this shop's vouchers can join")
        .at("campaign_id")
}
