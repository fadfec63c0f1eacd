//! A voucher lives in Postgres, and has a gate in Redis that can be rebuilt from there.

mod cache;
pub mod campaign;
mod catalog;
mod change;
mod create;
mod delete;
mod directory;
pub mod entries;
pub mod heal;
pub mod history;
mod listing;
pub mod sheet;

use std::time::Duration;

use sqlx::types::Json;

pub use self::catalog::{Catalog, Standing};
pub use self::change::{Editor, Rejection, change};
pub use self::create::{Creation, create};
pub use self::delete::delete;
pub use self::listing::{Listing, Sort};
use crate::domain::{CampaignRules, Terms, Time, Voucher, VoucherId};
use crate::gate::{Filling, GateId, GateTerms, State, Stores};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};

const TERMS: &str = Terms::COLUMNS;
/// The columns of a [`Row`].
const ROW: &str = const_format::formatcp!(
    "id, {TERMS}, version, taken, generation, archived,
     abs(extract(epoch FROM now() - created_at)) < 1 OR (opening_until > now()) IS TRUE AS is_new,
     (SELECT to_jsonb(campaigns) FROM campaigns WHERE campaigns.id = campaign_id) AS campaign,
     CASE WHEN line IS NOT NULL THEN line_secret('salt', id) END AS salt"
);

/// A voucher's row in Postgres.
#[derive(Clone, Debug, sqlx::FromRow)]
struct Row {
    id: VoucherId,
    #[sqlx(flatten)]
    terms: Terms,
    version: i64,
    taken: i64,
    generation: i64,
    archived: bool,
    /// Its creator may still be opening its gate.
    is_new: bool,
    campaign: Option<Json<CampaignRules>>,
    salt: Option<String>,
}

impl Row {
    fn gate_terms(&self) -> GateTerms {
        GateTerms::new(&self.terms, self.version).with_salt(self.salt.clone())
    }

    /// That of a gate with no buyers.
    fn filling(&self) -> Filling {
        Filling::empty(self.id.into(), self.generation, self.gate_terms())
    }

    fn show(self, taken: i64, now: Time) -> Voucher {
        Voucher::new(
            self.id,
            (self.terms, self.version),
            self.campaign.map(|rules| rules.0),
            taken,
            now,
        )
    }

    /// Shows the voucher once every instance can sell it, as the answer to an operator promises.
    async fn once_open(self, stores: &Stores) -> Result<Voucher, Fault> {
        let campaign = self.terms.campaign_id.map(GateId::from);
        let ids: Vec<_> = [self.id.into()].into_iter().chain(campaign).collect();
        let wait = async {
            loop {
                let shard = stores.gates.inspect_gates(self.id.shard(), &ids).await?;
                let are_open = shard.gates.iter().all(|gate| gate.state == State::Open);
                let taken = match shard.gates.first() {
                    _ if self.archived => Some(self.taken),
                    Some(gate) if are_open => Some(gate.taken),
                    Some(gate) if gate.state != State::Open => self.taken_if_gone(stores).await?,
                    _ => None,
                };
                if let Some(taken) = taken {
                    return Ok(self.show(taken, shard.now));
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(4), wait).await.unwrap_or(Err(Fault::Rebuilding))
    }

    /// `None` unless it has been archived or deleted since this row was read.
    async fn taken_if_gone(&self, stores: &Stores) -> Result<Option<i64>, Fault> {
        let query = sqlx::query_as(sql!("SELECT archived, taken FROM vouchers WHERE id = $1"));
        let row = timely(query.bind(self.id).fetch_optional(&stores.db)).await?;
        Ok(row.map_or(Some(0), |(archived, taken): (bool, i64)| archived.then_some(taken)))
    }
}
