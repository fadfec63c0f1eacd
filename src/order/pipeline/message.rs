//! What travels through an outbox and a queue. A message is outbox items as the Lua scripts wrote
//! them: records in JSON, with newlines between. Each format has only added fields to a record.
//! The journal has them too. A script rewrites them there, and would make an object of an empty list.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::{
    Amount, Currency, OrderId, Person, Receipt, Shard, Terms, Tick, Time, UserId, VoucherId,
};
use crate::gate::{Entrant, GateId, RebuildId};
use crate::infra::postgres::schema::FORMAT;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    format: i32,
    /// How many orders the shard had accepted, and the last tick that it had handed out.
    pub issued: u64,
    pub last: Tick,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wins: Option<Wins>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<LineStep>,
    #[serde(skip_serializing)]
    pub rebuild: Option<Marker>,
}

/// What one call did to a voucher's line. It is one step of the gate's sequence, behind the wins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineStep {
    pub voucher: VoucherId,
    pub generation: i64,
    pub seq: i64,
    /// The seal comes before the changes.
    #[serde(default)]
    pub seals: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<(UserId, Entrant)>,
    /// In the journal, one for each change: an erasure there replaces the user that it is made from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub receipts: Vec<Receipt>,
    pub served: Option<Ranks>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ranks {
    pub after: u32,
    pub through: u32,
}

/// Orders for one voucher. They have consecutive ticks and sequence numbers, which end at the
/// record's `last` and at `last_seq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wins {
    pub voucher: VoucherId,
    pub generation: i64,
    pub last_seq: i64,
    pub price: Amount,
    pub currency: Option<Currency>,
    pub pay_within: Option<i64>,
    pub users: Vec<UserId>,
    /// One for each user, unless all have one unit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    quantities: Vec<i64>,
    /// One for each user, unless none has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    persons: Vec<Option<Person>>,
    /// Of the terms, and of the campaign's rules, under which they were won.
    pub version: Option<i64>,
    pub campaign_version: Option<i64>,
    /// In the journal, those that Postgres refused. A replay may have other units free.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<OrderId>,
    /// The `traceparent` of each that is being traced.
    #[serde(default, skip_serializing)]
    pub traces: BTreeMap<Tick, String>,
    /// In a replay, when they were first stored.
    #[serde(skip)]
    pub stored_at: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marker {
    #[serde(rename = "voucher")]
    pub gate: GateId,
    #[serde(rename = "ticket")]
    pub id: RebuildId,
}

#[derive(Clone, Copy)]
pub struct Win<'a> {
    pub id: OrderId,
    pub seq: i64,
    pub user: &'a UserId,
    pub quantity: i64,
    pub person: Option<Person>,
    pub of: &'a Wins,
}

impl LineStep {
    pub fn receipts(&self, salt: &str) -> Vec<Receipt> {
        let made = self.changes.iter().map(|(user, change)| Receipt::new(salt, change.nonce, user));
        if self.receipts.len() == self.changes.len() {
            self.receipts.clone()
        } else {
            made.collect()
        }
    }
}

impl Record {
    /// The error is the reason for parking it.
    pub fn parse(text: &[u8], shard: Shard) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Envelope {
            format: i32,
        }

        let unreadable =
            |error: serde_json::Error| format!("it is not a record from an outbox: {error}");
        let Envelope { format } = serde_json::from_slice(text).map_err(unreadable)?;
        if !(1..=FORMAT).contains(&format) {
            return Err(format!("it has format {format}, and this release reads format {FORMAT}"));
        }
        let record: Self = serde_json::from_slice(text).map_err(unreadable)?;

        let won = record.vouchers().map(GateId::from);
        let marked = record.rebuild.as_ref().map(|marker| marker.gate);
        if won.chain(marked).any(|gate| gate.shard() != shard) {
            return Err("its voucher belongs to another shard".into());
        }
        let fits = |wins: &Wins| {
            wins.users.len() as i64 <= wins.last_seq.min(record.last.0)
                && [0, wins.users.len()].contains(&wins.quantities.len())
                && [0, wins.users.len()].contains(&wins.persons.len())
                && wins
                    .quantities
                    .iter()
                    .all(|&units| units > 0 && wins.price.times(units).is_some())
                && wins.quantities.iter().all(|&units| units <= i64::from(i32::MAX))
                && wins
                    .pay_within
                    .is_none_or(|seconds| Terms::PAY_WITHIN_SECONDS.contains(&seconds))
        };
        if record.last > Tick::MAX || !record.wins.as_ref().is_none_or(fits) {
            return Err("it has a number that is out of range".into());
        }
        Ok(record)
    }

    pub fn vouchers(&self) -> impl Iterator<Item = VoucherId> {
        let won = self.wins.iter().map(|wins| wins.voucher);
        won.chain(self.entries.iter().map(|step| step.voucher))
    }

    /// How many rows it is for.
    pub fn size(&self) -> usize {
        self.wins().count() + self.entries.as_ref().map_or(0, |step| step.changes.len())
    }

    /// The same orders, a record for each. Those of a line stay together, and so in order.
    pub fn split(&self) -> Vec<Self> {
        if self.entries.is_some() {
            return vec![self.clone()];
        }
        let alone = |Win { id, seq, user, quantity, person, of }: Win<'_>| {
            let (users, currency) = (vec![user.clone()], of.currency.clone());
            let wins = Some(Wins {
                last_seq: seq,
                users,
                quantities: vec![quantity],
                persons: vec![person],
                currency,
                rejected: of.rejected.clone(),
                traces: BTreeMap::new(),
                ..*of
            });
            Self { last: id.tick(), wins, entries: None, rebuild: None, ..*self }
        };
        self.wins().map(alone).collect()
    }

    pub fn wins(&self) -> impl Iterator<Item = Win<'_>> {
        self.wins.iter().flat_map(|of| {
            of.users.iter().enumerate().map(|(place, user)| {
                let back = (of.users.len() - 1 - place) as i64;
                let quantity = of.quantities.get(place).copied().unwrap_or(1);
                let id = OrderId::new(Tick(self.last.0 - back), of.voucher.shard());
                let person = of.persons.get(place).copied().flatten();
                Win { id, seq: of.last_seq - back, user, quantity, person, of }
            })
        })
    }
}
