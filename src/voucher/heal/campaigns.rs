//! The background check of campaigns' gates. Their buyers go wrong only together with a voucher's,
//! whose rebuild is followed by theirs, so there are no counts to compare.

use super::{archive, close_missing};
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
            close_missing_unless_over(stores, row.id).await?;
        } else if gate.version < row.version {
            stores.gates.set_terms(row.id.into(), &row.gate_terms()).await?;
        }
    }
    Ok(())
}

/// Archiving its last voucher drops the gate before that commits, with the campaign's row locked.
async fn close_missing_unless_over(stores: &Stores, id: CampaignId) -> Result<(), Fault> {
    let wait = sqlx::query(sql!("SELECT FROM campaigns WHERE id = $1 FOR SHARE"));
    timely(wait.bind(id).execute(&stores.db)).await?;
    if timely(archive::is_over(&stores.db, id)).await? {
        return Ok(());
    }
    close_missing(stores, id.into()).await
}
