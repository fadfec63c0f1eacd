//! The background check of campaigns' gates. Their buyers go wrong only together with a voucher's,
//! whose rebuild is followed by theirs, so there are no counts to compare.

use super::close_missing;
use crate::domain::{CampaignId, Shard};
use crate::gate::{GateId, State, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};
use crate::voucher::campaign::{CAMPAIGN_ROW, CampaignRow};

pub(super) async fn check(stores: &Stores, shard: Shard, ids: &[CampaignId]) -> Result<(), Fault> {
    if ids.is_empty() {
        return Ok(());
    }
    let query = sqlx::query_as(sql!("SELECT {CAMPAIGN_ROW} FROM campaigns WHERE id = ANY($1)"));
    let rows: Vec<CampaignRow> = timely(query.bind(ids).fetch_all(&stores.db)).await?;
    let ids: Vec<GateId> = rows.iter().map(|row| row.id.into()).collect();
    for (row, gate) in rows.iter().zip(stores.gates.inspect_gates(shard, &ids).await?.gates) {
        if gate.state != State::Open {
            close_missing(stores, row.id.into()).await?;
        } else if gate.version < row.version {
            stores.gates.set_terms(row.id.into(), &row.gate_terms()).await?;
        }
    }
    Ok(())
}
