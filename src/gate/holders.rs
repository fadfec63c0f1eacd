//! Reading who holds a gate's units.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::script::script;
use super::{GateId, Gates};
use crate::domain::{Amount, ForScript, Tick};
use crate::infra::Fault;

script!(HOLDERS, "sync/holders");

/// An order that a buyer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub tick: Tick,
    pub price: Amount,
    pub units: i64,
}

impl Holding {
    pub(super) fn read(text: &str) -> Option<Self> {
        let (tick, rest) = text.split_once(':')?;
        let (price, units) = rest.split_once(':').unwrap_or((rest, "1"));
        let (price, units) = (Amount::from_script(price)?, units.parse().ok()?);
        (units > 0).then_some(Self { tick: tick.parse().ok()?, price, units })
    }

    pub(super) fn if_readable<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Self>, D::Error> {
        Ok(Self::read(&String::deserialize(from)?))
    }
}

impl fmt::Display for Holding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.tick, self.price.minor_units())?;
        if self.units > 1 { write!(f, ":{}", self.units) } else { Ok(()) }
    }
}

/// A place in a pass over a gate's buyers. The default is the start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanCursor(pub(super) String);

impl Default for ScanCursor {
    fn default() -> Self {
        Self("0".into())
    }
}

/// Which gates' buyers a caller can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OfGates {
    Open,
    /// Also one that is closed, until its rebuild replaces them.
    Whole,
}

/// Some of a gate's buyers, at one instant.
#[derive(Debug, Deserialize)]
pub struct Holders {
    pub generation: i64,
    holdings: HashMap<String, String>,
    cursor: ScanCursor,
    stored_through: Tick,
    last_order: Tick,
}

impl Holders {
    /// Each holding with its user. It is `None` if it cannot be read.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<Holding>)> {
        self.holdings.iter().flat_map(|(user, own)| {
            own.split(' ').map(|holding| (user.as_str(), Holding::read(holding)))
        })
    }

    /// What the user holds by this order.
    pub fn of(&self, user: &str, tick: Tick) -> Option<Holding> {
        let mut holdings = self.holdings.get(user)?.split(' ').filter_map(Holding::read);
        holdings.find(|holding| holding.tick == tick)
    }

    /// Whether this order may have been on its way to Postgres.
    pub fn may_be_queued(&self, tick: Tick) -> bool {
        self.stored_through < tick && tick <= self.last_order
    }

    /// Whether Postgres has had this order, unless it was parked.
    pub fn has_left_queue(&self, tick: Tick) -> bool {
        tick <= self.stored_through
    }

    /// Where a pass goes on, unless it is over.
    pub fn next(&self) -> Option<ScanCursor> {
        (self.cursor != ScanCursor::default()).then(|| self.cursor.clone())
    }
}

impl Gates {
    /// `None` if it is not one of those gates.
    pub async fn holders_among(
        &self,
        of: OfGates,
        gate: GateId,
        users: &[&str],
    ) -> Result<Option<Holders>, Fault> {
        self.holders(of, gate, json!({"users": users})).await
    }

    /// About `count` more of a pass that meets everyone who holds a unit throughout it.
    pub async fn scan_holders(
        &self,
        of: OfGates,
        gate: GateId,
        cursor: &ScanCursor,
        count: usize,
    ) -> Result<Option<Holders>, Fault> {
        let scan = json!({"cursor": cursor, "count": count});
        self.holders(of, gate, json!({"scan": scan})).await
    }

    async fn holders(
        &self,
        of: OfGates,
        gate: GateId,
        mut args: Value,
    ) -> Result<Option<Holders>, Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Reply {
            Found(Holders),
            NoGate,
        }

        (args["gate"], args["closed_too"]) = (json!(gate), json!(of == OfGates::Whole));
        Ok(match self.call(&HOLDERS, gate.shard(), &args).gate(gate).run().await? {
            Reply::Found(holders) => Some(holders),
            Reply::NoGate => None,
        })
    }
}
