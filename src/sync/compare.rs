//! Compares gates with Postgres in the middle of a sale.
//!
//! Postgres is read between two readings of Redis. Each figure compared moves one way only, so
//! the two readings bound what Redis held at that instant, and orders in flight raise no alarm.

use crate::domain::{CampaignId, Shard, Tick, Time, VoucherId};
use crate::gate::{Gate, GateState, Inspection, Stores};
use crate::infra::{Fault, sql};

/// The columns of a [`Stored`], and their tables.
pub(super) const STORED: &str = "id, stock, tally.*, version, generation, needs_rebuild, archived, campaign_id, least(ends_at, valid_until) AS ends_at,
        (SELECT coalesce(sum(units), 0)::bigint FROM gate_updates WHERE voucher_id = vouchers.id) AS releasing
    FROM vouchers, LATERAL (SELECT taken, stored_seq, units_sold FROM tallies WHERE id = vouchers.id OFFSET 0) AS tally";

/// What Postgres has.
#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub struct Stored {
    pub id: VoucherId,
    pub stock: i64,
    pub taken: i64,
    pub version: i64,
    pub generation: i64,
    pub stored_seq: i64,
    pub units_sold: i64,
    pub campaign_id: Option<CampaignId>,
    pub needs_rebuild: bool,
    pub archived: bool,
    pub ends_at: Option<Time>,
    /// Units of dead orders, which Redis may or may not have taken back.
    pub releasing: i64,
}

#[derive(Clone, Debug)]
pub struct Comparison {
    pub before: Gate,
    pub stored_through: Tick,
    pub stored: Stored,
    pub after: Gate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Sound,
    Archived,
    /// The gate is closed or missing, and needs its rebuild.
    NoGate,
    /// A rebuild finished between the two readings.
    JustRebuilt,
    /// A change of terms has not reached both sides.
    TermsDiffer,
    Drift(Drift),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Drift {
    #[error("`needs_rebuild` is set: by an operator, or for an order rejected or out of sequence")]
    Reported,
    #[error("Redis holds another generation than Postgres issued")]
    Generation,
    #[error("Postgres has orders that Redis has forgotten")]
    RedisBehind,
    #[error("accepted orders never reached Postgres")]
    OrdersLost,
    #[error("Redis and Postgres count different numbers of units as taken")]
    Units,
}

/// Compares vouchers of one shard. Those that Postgres does not have are left out.
pub async fn compare(
    stores: &Stores,
    shard: Shard,
    ids: &[VoucherId],
) -> Result<(Vec<Comparison>, Inspection), Fault> {
    let query = sqlx::query_as(sql!("SELECT {STORED} WHERE id = ANY($1)"));
    let gates: Vec<_> = ids.iter().copied().map(Into::into).collect();
    let first = stores.gates.inspect(shard, &gates).await?;
    let stored: Vec<Stored> = query.bind(ids).fetch_all(&stores.db).await?;
    let second = stores.gates.inspect(shard, &gates).await?;

    let pair = |stored: Stored| {
        let index = ids.iter().position(|id| *id == stored.id)?;
        let (before, after) = (*first.gates.get(index)?, *second.gates.get(index)?);
        Some(Comparison { before, stored_through: first.stored_through, stored, after })
    };
    Ok((stored.into_iter().filter_map(pair).collect(), second))
}

impl Stored {
    /// Whether a gate has just the same, with no order on its way. One reading shows that.
    pub fn is_matched_by(&self, gate: Gate) -> bool {
        Comparison { before: gate, stored_through: Tick::MAX, stored: self.clone(), after: gate }
            .finding()
            == Finding::Sound
    }
}

impl Comparison {
    /// Orders that were accepted before the comparison began, and are not stored.
    pub fn queued(&self) -> i64 {
        (self.before.position.seq - self.stored.stored_seq).max(0)
    }

    pub fn finding(&self) -> Finding {
        let Self { before, stored, after, .. } = self;
        if stored.archived {
            return Finding::Archived;
        }
        if after.state != GateState::Open {
            return Finding::NoGate;
        }
        if before.state != GateState::Open
            || before.position.generation != after.position.generation
        {
            return Finding::JustRebuilt;
        }
        if let Some(drift) = self.drift() {
            return Finding::Drift(drift);
        }
        let terms = |gate: &Gate| (gate.version, gate.stock, gate.is_frozen);
        if terms(before) == terms(after) && terms(after) != (stored.version, stored.stock, false) {
            return Finding::TermsDiffer;
        }
        Finding::Sound
    }

    fn drift(&self) -> Option<Drift> {
        let Self { before, stored, after, stored_through } = self;
        if stored.needs_rebuild {
            return Some(Drift::Reported);
        }
        if stored.generation != after.position.generation {
            return Some(Drift::Generation);
        }
        if stored.stored_seq > after.position.seq {
            return Some(Drift::RedisBehind);
        }
        if self.queued() > 0 && before.last_order <= *stored_through {
            return Some(Drift::OrdersLost);
        }
        // Units taken less units sold: a win leaves it as it is, and units that come back lower it.
        let in_redis = |gate: &Gate| gate.taken - gate.units_sold;
        let in_postgres = stored.taken - stored.units_sold;
        let agree =
            in_redis(before) >= in_postgres && in_redis(after) <= in_postgres + stored.releasing;
        (!agree).then_some(Drift::Units)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::Position;

    /// Each side as (orders accepted or stored, units taken).
    fn finding(
        before: (i64, i64),
        postgres: (i64, i64),
        releasing: i64,
        after: (i64, i64),
    ) -> Finding {
        let gate = |(seq, taken)| Gate {
            state: GateState::Open,
            position: Position { generation: 0, seq },
            taken,
            last_order: Tick(1),
            version: 0,
            stock: 0,
            units_sold: seq,
            is_frozen: false,
            is_changing: false,
        };
        let stored = Stored {
            stored_seq: postgres.0,
            units_sold: postgres.0,
            taken: postgres.1,
            releasing,
            ..Stored::default()
        };
        Comparison { before: gate(before), stored_through: Tick(0), stored, after: gate(after) }
            .finding()
    }

    #[test]
    fn work_in_flight_is_not_drift_but_a_single_stray_unit_is() {
        let units = Finding::Drift(Drift::Units);
        for (case, before, postgres, releasing, after, expected) in [
            ("at rest", (9, 9), (9, 9), 0, (9, 9), Finding::Sound),
            ("orders queued", (50, 50), (9, 9), 0, (90, 90), Finding::Sound),
            ("stored between readings", (5, 5), (9, 9), 0, (9, 9), Finding::Sound),
            ("update waiting", (9, 9), (9, 8), 1, (9, 9), Finding::Sound),
            ("update applied, row not deleted", (9, 8), (9, 8), 1, (9, 8), Finding::Sound),
            ("cancelled after Postgres was read", (9, 9), (9, 9), 0, (9, 8), Finding::Sound),
            ("update lost, in a rush", (50, 50), (9, 8), 0, (90, 90), units),
            ("unit freed twice, in a rush", (50, 49), (9, 9), 0, (90, 89), units),
            ("old snapshot", (5, 5), (9, 9), 0, (5, 5), Finding::Drift(Drift::RedisBehind)),
        ] {
            assert_eq!(finding(before, postgres, releasing, after), expected, "{case}");
        }
    }
}
