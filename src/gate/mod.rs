//! All that is known of a sale's state in Redis: its keys, its scripts, and their replies.
//!
//! Each script in `lua/sale` has one method on [`Gates`], with typed arguments and an enum for its
//! reply. `lua/sale/lib` describes what the keys hold.

mod evidence;
mod forget;
mod holders;
mod id;
mod inspect;
mod keys;
mod layout;
mod lease;
mod line;
mod outbox;
mod rebuild;
mod release;
mod reserve;
mod script;
mod show;
mod span;
mod stores;
mod terms;
mod traffic;

use serde::{Deserialize, Serialize};

pub use self::evidence::{GateEvidence, ShardEvidence, Witness};
pub use self::holders::{Holders, Holding, OfGates, ScanCursor};
pub use self::id::GateId;
pub use self::inspect::{Gate, Inspection, State};
pub use self::keys::{Keys, Namespace};
pub use self::layout::LAYOUT;
pub use self::lease::{Grant, LEASE, LEASES_END_WITHIN, Leased};
pub use self::line::{Entrant, Head, Heads, LineCounts, LineState, Served, Serving};
pub use self::outbox::{Announcement, Arrival, Flush, Reached, Resent, Turn};
pub use self::rebuild::{Closing, Dropping, Filling, Loading, Opening, RebuildId};
pub use self::release::{DeadOrder, Release, Released, Returning};
pub use self::reserve::{
    Action, Answer, Decided, OpenSale, Request, Reservation, Reserved, Rules, Sale, SaleAnswers,
};
pub use self::show::Shown;
pub use self::span::{EntryId, Span};
pub use self::stores::Stores;
pub use self::terms::{Cut, GateTerms, Hold};
pub use self::traffic::{Counts, Second};
use crate::infra::redis::Redis;

/// The gates of all vouchers and campaigns, and the shards that they are in.
#[derive(Clone)]
pub struct Gates {
    pub redis: Redis,
    pub keys: Keys,
    /// How many replicas must have a write before anything is built on it.
    pub replica_acks: u8,
}

/// How far a gate has got. It only ever rises, unless Redis loses data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub generation: i64,
    pub seq: i64,
}
