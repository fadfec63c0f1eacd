//! What travels through an outbox and a queue. A message is outbox entries as the Lua scripts
//! wrote them, one JSON object a line.

use serde::Deserialize;

use crate::domain::{Amount, Currency, OrderId, Shard, Terms, Tick, UserId, VoucherId};
use crate::gate::RebuildId;

/// Of a line, which `lua/sale/lib/outbox.lua` gives it. The layout of Redis has a number of its own.
const FORMAT: u32 = 1;

#[derive(Debug, Deserialize)]
pub struct Entry {
    /// How many orders the shard had accepted, and the last tick that it had handed out.
    pub issued: u64,
    pub last: Tick,
    pub wins: Option<Wins>,
    pub rebuild: Option<Marker>,
}

/// Orders for one voucher. They have consecutive ticks and sequence numbers, which end at the
/// entry's `last` and at `last_seq`.
#[derive(Debug, Deserialize)]
pub struct Wins {
    pub voucher: VoucherId,
    pub generation: i64,
    pub last_seq: i64,
    pub price: Amount,
    pub currency: Option<Currency>,
    pub pay_within: Option<i64>,
    pub users: Vec<UserId>,
}

#[derive(Debug, Deserialize)]
pub struct Marker {
    pub voucher: VoucherId,
    #[serde(rename = "ticket")]
    pub id: RebuildId,
}

#[derive(Clone, Copy)]
pub struct Win<'a> {
    pub id: OrderId,
    pub seq: i64,
    pub user: &'a UserId,
    pub of: &'a Wins,
}

impl Entry {
    /// The error is the reason for parking the line.
    pub fn parse(line: &[u8], shard: Shard) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Envelope {
            format: u32,
        }

        let unreadable = |error: serde_json::Error| format!("it is not an outbox entry: {error}");
        let Envelope { format } = serde_json::from_slice(line).map_err(unreadable)?;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this release reads format {FORMAT}"));
        }
        let entry: Self = serde_json::from_slice(line).map_err(unreadable)?;

        let won = entry.wins.as_ref().map(|wins| wins.voucher);
        let marked = entry.rebuild.as_ref().map(|marker| marker.voucher);
        if won.into_iter().chain(marked).any(|voucher| voucher.shard() != shard) {
            return Err("its voucher belongs to another shard".into());
        }
        let fits = |wins: &Wins| {
            wins.users.len() as i64 <= wins.last_seq.min(entry.last.0)
                && wins
                    .pay_within
                    .is_none_or(|seconds| Terms::PAY_WITHIN_SECONDS.contains(&seconds))
        };
        if entry.last > Tick::MAX || !entry.wins.as_ref().is_none_or(fits) {
            return Err("it has a number that is out of range".into());
        }
        Ok(entry)
    }

    /// The same orders, an entry for each.
    pub fn split(&self) -> Vec<Self> {
        let alone = |Win { id, seq, user, of }: Win<'_>| {
            let (users, currency) = (vec![user.clone()], of.currency.clone());
            let wins = Some(Wins { last_seq: seq, users, currency, ..*of });
            Self { issued: self.issued, last: id.tick(), wins, rebuild: None }
        };
        self.wins().map(alone).collect()
    }

    pub fn wins(&self) -> impl Iterator<Item = Win<'_>> {
        self.wins.iter().flat_map(|of| {
            of.users.iter().zip((0..of.users.len() as i64).rev()).map(|(user, back)| {
                let id = OrderId::new(Tick(self.last.0 - back), of.voucher.shard());
                Win { id, seq: of.last_seq - back, user, of }
            })
        })
    }
}
