//! A voucher's state in Redis: reading it, closing it and opening it. Its layout is described in
//! `lua/sale/prelude.lua`.

use std::time::Duration;

use redis::{ScriptInvocation, Value};

use super::Row;
use crate::domain::{Amount, Shard, Tick, Time, Voucher, VoucherId};
use crate::infra::{Fault, METRICS, Stores, sale_script, unique_name};

sale_script!(INSPECT, "inspect.lua");
sale_script!(PROBE, "probe.lua");
sale_script!(CLOSE, "close.lua");
sale_script!(OPEN, "open.lua");

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Open,
    /// Waiting for its rebuild.
    Closed,
    /// Absent, or at odds with itself.
    Missing,
}

/// How far a gate has got. It only ever rises, unless Redis loses data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub generation: i64,
    pub seq: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub state: State,
    pub position: Position,
    pub taken: i64,
    pub last_order: Tick,
    pub version: i64,
    pub stock: i64,
}

#[derive(Clone, Debug)]
pub struct Inspection {
    pub now: Time,
    /// The shard's orders that are accepted and not yet stored.
    pub backlog: i64,
    pub accepted_through: Tick,
    pub stored_through: Tick,
    /// No order of the backlog is older.
    pub waiting_since: Time,
    pub outbox_entries: i64,
    pub gates: Vec<Gate>,
}

/// What a buyer's entry says: which order they hold, and at what price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub tick: Tick,
    pub price: Amount,
}

impl Holding {
    pub fn decode(entry: &[u8]) -> Option<Self> {
        let (tick, price) = str::from_utf8(entry).ok()?.split_once(':')?;
        Some(Self { tick: tick.parse().ok()?, price: price.parse::<i64>().ok()?.try_into().ok()? })
    }

    pub fn encode(self) -> String {
        format!("{}:{}", self.tick, self.price.minor_units())
    }
}

/// Reads a shard, and the gates of some of its vouchers, at one instant.
pub async fn inspect(
    stores: &Stores,
    shard: Shard,
    ids: &[VoucherId],
) -> Result<Inspection, Fault> {
    let mut call = stores.call(&INSPECT, shard);
    call.key(stores.keys.outbox(shard));
    for &id in ids {
        call.key(stores.keys.gate(id)).key(stores.keys.buyers(id));
    }
    type Reply = (i64, i64, i64, i64, i64, i64, Vec<Value>);
    let (now, backlog, accepted_through, stored_through, busy_since, outbox_entries, gates): Reply =
        stores.run(shard, &call).await?;
    let gate = |reply| {
        type Reply = (String, i64, i64, i64, i64, i64, i64);
        let (state, generation, seq, taken, last_order, version, stock): Reply =
            redis::from_redis_value(reply)?;
        let (state, position) =
            (state.parse().unwrap_or(State::Missing), Position { generation, seq });
        Ok(Gate { state, position, taken, last_order: Tick(last_order), version, stock })
    };
    Ok(Inspection {
        now: Stores::time_from(now)?,
        backlog,
        accepted_through: Tick(accepted_through),
        stored_through: Tick(stored_through),
        waiting_since: Tick(busy_since.max(stored_through)).time(),
        outbox_entries,
        gates: gates.into_iter().map(gate).collect::<Result<_, Fault>>()?,
    })
}

/// Tells whether every order of a shard up to this tick has been through the queue. If that is not
/// known, a later call will know.
pub async fn probe(stores: &Stores, shard: Shard, tick: Tick) -> Result<bool, Fault> {
    let mut call = stores.call(&PROBE, shard);
    stores.run(shard, call.key(stores.keys.outbox(shard)).arg(tick.0)).await
}

/// Stops the sale and asks for a rebuild, unless the gate is open in another generation than the
/// one that was found wrong.
pub async fn close(
    stores: &Stores,
    id: VoucherId,
    wrong_generation: i64,
    cause: &str,
) -> Result<(), Fault> {
    let mut call = stores.call(&CLOSE, id.shard());
    call.key(stores.keys.outbox(id.shard())).key(stores.keys.gate(id)).key(stores.keys.buyers(id));
    call.arg(id.0).arg(wrong_generation).arg(unique_name());
    if stores.run(id.shard(), &call).await? {
        METRICS.drifts.inc();
        tracing::warn!(voucher = %id, cause, "gate closed for a rebuild");
    }
    Ok(())
}

pub(super) async fn close_missing(stores: &Stores, id: VoucherId) -> Result<(), Fault> {
    close(stores, id, 0, "Redis does not have its state").await
}

/// What a rebuild has prepared. A new voucher has none of it.
#[derive(Default)]
pub(super) struct Loaded {
    pub buyers: usize,
    pub highest_tick: Tick,
}

/// Only whoever made Postgres issue `row.generation` may call this, and only once.
pub(super) async fn open(stores: &Stores, row: &Row, loaded: Loaded) -> Result<bool, Fault> {
    let mut call = stores.call_on_gate(&OPEN, row.id);
    call.arg(row.generation).arg(loaded.buyers).arg(loaded.highest_tick.0);
    push_terms(&mut call, row);
    stores.run_replicated(row.id.shard(), &call, |&opened| opened).await
}

/// Shows a voucher once every instance can sell it, as the answer to an operator promises.
pub(super) async fn once_open(stores: &Stores, row: Row) -> Result<Voucher, Fault> {
    let wait = async {
        loop {
            let shard = inspect(stores, row.id.shard(), &[row.id]).await?;
            let taken = match shard.gates.first() {
                _ if row.archived => Some(row.taken),
                Some(gate) if gate.state == State::Open => Some(gate.taken),
                _ => None,
            };
            if let Some(taken) = taken {
                return Ok(Voucher::new(row.id, row.terms, taken, shard.now));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(4), wait).await.unwrap_or(Err(Fault::Rebuilding))
}

pub(super) fn push_terms(call: &mut ScriptInvocation<'_>, row: &Row) {
    fn or_empty(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let terms = &row.terms;
    call.arg(row.version)
        .arg(("stock", terms.stock))
        .arg(("price", terms.price.minor_units()))
        .arg(("currency", or_empty(terms.currency.as_ref())))
        .arg(("starts", terms.starts_at.timestamp_millis()))
        .arg(("ends", or_empty(terms.ends_at.map(|end| end.timestamp_millis()))))
        .arg(("pay_within", or_empty(terms.pay_within_seconds)))
        .arg(("paused", terms.paused));
}
