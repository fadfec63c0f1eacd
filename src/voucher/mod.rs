//! A voucher lives in Postgres, and has a gate in Redis that can be rebuilt from there.

mod cache;
mod catalog;
mod change;
mod create;
mod directory;
pub mod heal;

use std::time::Duration;

pub use self::catalog::{Catalog, Standing};
pub use self::change::{Rejection, change};
pub use self::create::{Creation, create};
use crate::domain::{Terms, Tick, Voucher, VoucherId};
use crate::gate::{Filling, GateTerms, State, Stores};
use crate::infra::Fault;

const TERMS: &str = Terms::COLUMNS;
/// The columns of a [`Row`].
const ROW: &str = const_format::formatcp!(
    "id, {TERMS}, version, taken, generation, archived,
     abs(extract(epoch FROM now() - created_at)) < 1 AS is_new"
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
}

impl Row {
    fn gate_terms(&self) -> GateTerms {
        GateTerms::new(&self.terms, self.version)
    }

    fn filling(&self, buyers: usize, highest_tick: Tick) -> Filling {
        let (voucher, generation) = (self.id, self.generation);
        Filling { voucher, generation, buyers, highest_tick, terms: self.gate_terms() }
    }

    /// Shows the voucher once every instance can sell it, as the answer to an operator promises.
    async fn once_open(self, stores: &Stores) -> Result<Voucher, Fault> {
        let wait = async {
            loop {
                let shard = stores.gates.inspect(self.id.shard(), &[self.id]).await?;
                let taken = match shard.gates.first() {
                    _ if self.archived => Some(self.taken),
                    Some(gate) if gate.state == State::Open => Some(gate.taken),
                    _ => None,
                };
                if let Some(taken) = taken {
                    return Ok(Voucher::new(self.id, self.terms, taken, shard.now));
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(4), wait).await.unwrap_or(Err(Fault::Rebuilding))
    }
}
