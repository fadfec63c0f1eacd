//! Step 1: one Lua call decides a batch of buyers.
//!
//! A win is durable once the call returns, since the script writes the outbox entry itself.
//! Repeating it is safe, since a buyer who holds an order is given that order.

use std::collections::{BTreeMap, HashMap};

use redis::{ScriptInvocation, Value};
use tokio::time::Instant;

use super::Doorbells;
use super::traffic::{Counts, Meter};
use crate::domain::{Amount, Currency, Order, OrderId, Refusal, Shard, Tick, UserId, VoucherId};
use crate::infra::batcher::Handler;
use crate::infra::redis::DEADLINE;
use crate::infra::{Fault, METRICS, Server, Stores, sale_script};
use crate::voucher::gate::{self, Holding, Position};

sale_script!(RESERVE, "reserve.lua");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    Buy,
    Look,
}

pub struct Ask {
    pub voucher: VoucherId,
    pub user: UserId,
    pub intent: Intent,
}

#[derive(Clone, Debug)]
pub enum Decision {
    Won(Box<Order>),
    Held(Box<Held>),
    Refused(Refusal),
    /// The user only looked, and holds nothing.
    Nothing,
    Backlog,
    /// The gate is missing, closed, or not to be trusted.
    NoGate,
}

#[derive(Clone, Debug)]
pub struct Held {
    /// The order as Redis knows it, which is always as queued.
    pub order: Order,
    pub has_left_queue: bool,
}

/// The script's reply about one voucher.
struct Verdict {
    state: String,
    position: Position,
    price: i64,
    currency: Option<Currency>,
    refusal: Decision,
    answers: Vec<Value>,
}

/// For each voucher, the indexes of its askers, with buyers first.
type Groups = BTreeMap<VoucherId, Vec<usize>>;

pub struct Reserver {
    stores: Stores,
    shard: Shard,
    relays: Doorbells,
    meter: Meter,
    backlog_limit: u64,
    /// If a gate is ever behind what it has already reported, Redis has lost data.
    seen: HashMap<VoucherId, Position>,
    last_tick: Tick,
    /// Redis's clock in milliseconds, and when it was read.
    clock: (i64, Instant),
}

impl Reserver {
    pub fn new(
        stores: Stores,
        shard: Shard,
        relays: Doorbells,
        meter: Meter,
        backlog_limit: u64,
    ) -> Self {
        let (seen, last_tick, clock) = (HashMap::new(), Tick::default(), (0, Instant::now()));
        Self { stores, shard, relays, meter, backlog_limit, seen, last_tick, clock }
    }

    fn call(&self, asks: &[Ask], groups: &Groups) -> ScriptInvocation<'static> {
        let keys = &self.stores.keys;
        let void_after = self.clock.0 + (self.clock.1.elapsed() + DEADLINE).as_millis() as i64;
        let mut call = self.stores.call(&RESERVE, self.shard);
        call.key(keys.outbox(self.shard));
        call.arg(void_after)
            .arg(self.last_tick.0)
            .arg(rand::random::<u16>())
            .arg(self.backlog_limit);
        for (&voucher, members) in groups {
            let seen = self.seen.get(&voucher).copied().unwrap_or_default();
            let buying = members.partition_point(|&index| asks[index].intent == Intent::Buy);
            call.key(keys.gate(voucher)).key(keys.buyers(voucher));
            call.arg(voucher.0).arg(seen.generation).arg(seen.seq).arg(members.len()).arg(buying);
            for &index in members {
                call.arg(asks[index].user.as_str());
            }
        }
        call
    }

    /// A void call wrote nothing, and tells the time. That is how the clock is first set.
    async fn run(&mut self, asks: &[Ask], groups: &Groups) -> Result<(Tick, Vec<Verdict>), Fault> {
        for _ in 0..2 {
            let call = self.call(asks, groups);
            // A primary that has been replaced would deny the orders that its successor accepted.
            let denies_orders = asks.iter().any(|ask| ask.intent == Intent::Look);
            let is_about_an_order = |(_, _, verdicts): &(i64, i64, Vec<Verdict>)| {
                denies_orders
                    || verdicts
                        .iter()
                        .flat_map(|verdict| &verdict.answers)
                        .any(|answer| *answer != Value::Nil)
            };
            let (now, stored_through, verdicts) =
                self.stores.run_replicated(self.shard, &call, is_about_an_order).await?;
            self.clock = (now, Instant::now());
            if !verdicts.is_empty() {
                return Ok((Tick(stored_through), verdicts));
            }
        }
        Err(Fault::Silent(Server::Redis))
    }

    fn decide(
        &mut self,
        ask: &Ask,
        answer: &Value,
        verdict: &Verdict,
        stored_through: Tick,
    ) -> Option<Decision> {
        let order = |tick, price| {
            let id = OrderId::new(tick, ask.voucher.shard());
            Order::queued(id, ask.voucher, ask.user.clone(), price, verdict.currency.clone())
        };
        Some(match answer {
            Value::Int(tick) => {
                self.last_tick = Tick(*tick).max(self.last_tick);
                Decision::Won(Box::new(order(Tick(*tick), Amount::try_from(verdict.price).ok()?)))
            }
            Value::BulkString(entry) => {
                let Holding { tick, price } = Holding::decode(entry)?;
                let has_left_queue = tick <= stored_through;
                Decision::Held(Box::new(Held { order: order(tick, price), has_left_queue }))
            }
            _ if ask.intent == Intent::Look => Decision::Nothing,
            _ => verdict.refusal.clone(),
        })
    }

    async fn close_gate_that_is_behind(&mut self, voucher: VoucherId, found: Position) {
        // Until it is closed, the position that this instance has seen keeps it from selling.
        let cause = "Redis has gone back in time";
        if gate::close(&self.stores, voucher, found.generation, cause).await.is_ok() {
            self.seen.remove(&voucher);
            self.relays.ring(self.shard);
        }
    }
}

impl Handler for Reserver {
    type Question = Ask;
    type Answer = Decision;

    const MAX_BATCH: usize = 256;
    const MAX_QUEUED: usize = 4096;

    async fn answer(&mut self, asks: &[Ask]) -> Result<Vec<Decision>, Fault> {
        METRICS.batch("reserve", asks.len());
        let mut groups = Groups::new();
        for (index, ask) in asks.iter().enumerate() {
            groups.entry(ask.voucher).or_default().push(index);
        }
        groups.values_mut().for_each(|members| members.sort_by_key(|&index| asks[index].intent));

        let last_tick = self.last_tick;
        let (stored_through, verdicts) = self.run(asks, &groups).await?;
        let mut decisions = vec![Decision::NoGate; asks.len()];
        for ((voucher, members), verdict) in groups.into_iter().zip(verdicts) {
            match verdict.state.as_str() {
                "open" => {
                    self.seen.insert(voucher, verdict.position);
                    let mut counts = Counts::default();
                    for (index, answer) in members.into_iter().zip(&verdict.answers) {
                        let decision = self.decide(&asks[index], answer, &verdict, stored_through);
                        decisions[index] = decision.unwrap_or(Decision::NoGate);
                        match decisions[index] {
                            Decision::Won(_) => counts.won += 1,
                            Decision::Refused(_) | Decision::Backlog => counts.refused += 1,
                            _ => {}
                        }
                    }
                    if counts != Counts::default() {
                        self.meter.add(voucher, counts);
                    }
                }
                "behind" => self.close_gate_that_is_behind(voucher, verdict.position).await,
                _ => {}
            }
        }
        if self.last_tick > last_tick {
            self.relays.ring(self.shard);
        }
        Ok(decisions)
    }
}

impl redis::FromRedisValue for Verdict {
    fn from_redis_value(reply: Value) -> Result<Self, redis::ParsingError> {
        type Reply = (String, i64, i64, i64, String, String, u64, Vec<Value>);
        let (state, generation, seq, price, currency, refusal, starts_in_ms, answers): Reply =
            redis::from_redis_value(reply)?;
        let refusal = match refusal.as_str() {
            "ended" => Decision::Refused(Refusal::Ended),
            "paused" => Decision::Refused(Refusal::Paused),
            "not_started" => Decision::Refused(Refusal::NotStarted { starts_in_ms }),
            "sold_out" => Decision::Refused(Refusal::SoldOut),
            _ => Decision::Backlog,
        };
        let (position, currency) = (Position { generation, seq }, currency.parse().ok());
        Ok(Self { state, position, price, currency, refusal, answers })
    }
}
