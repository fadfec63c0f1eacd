//! Step 1: one Lua call decides a batch of buyers.
//!
//! A win is durable once the call returns, since the script writes the outbox entry itself.
//! Repeating it is safe, since a buyer who holds an order is given that order.

use std::collections::{BTreeMap, HashMap};

use tokio::time::Instant;

use super::RelayWakers;
use crate::domain::{Order, OrderId, Refusal, Shard, Tick, UserId, VoucherId};
use crate::gate::{
    Answer, Counts, Decided, Holding, OpenSale, Position, Reservation, Reserved, Sale, SaleAnswers,
    Stores,
};
use crate::infra::batcher::Handler;
use crate::infra::redis::DEADLINE;
use crate::infra::{Fault, METRICS, Server};
use crate::order::read::traffic::Meter;
use crate::voucher::heal;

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

/// For each voucher, the indexes of its askers, with buyers first.
type Groups = BTreeMap<VoucherId, Vec<usize>>;

pub struct Reserver {
    stores: Stores,
    shard: Shard,
    relays: RelayWakers,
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
        relays: RelayWakers,
        meter: Meter,
        backlog_limit: u64,
    ) -> Self {
        let (seen, last_tick, clock) = (HashMap::new(), Tick::default(), (0, Instant::now()));
        Self { stores, shard, relays, meter, backlog_limit, seen, last_tick, clock }
    }

    /// A void call wrote nothing, and tells the time. That is how the clock is first set.
    async fn run(&mut self, asks: &[Ask], groups: &Groups) -> Result<Decided, Fault> {
        for _ in 0..2 {
            let sale = |(&voucher, members): (_, &Vec<usize>)| Sale {
                voucher,
                seen: self.seen.get(&voucher).copied().unwrap_or_default(),
                users: members.iter().map(|&index| &asks[index].user).collect(),
                buying: members.partition_point(|&index| asks[index].intent == Intent::Buy),
            };
            let reservation = Reservation {
                void_after: self.clock.0 + (self.clock.1.elapsed() + DEADLINE).as_millis() as i64,
                last_tick: self.last_tick,
                salt: rand::random(),
                backlog_limit: self.backlog_limit,
                sales: groups.iter().map(sale).collect(),
            };
            match self.stores.gates.reserve(self.shard, &reservation).await? {
                Reserved::Void { now } => self.clock = (now, Instant::now()),
                Reserved::Decided(decided) => {
                    self.clock = (decided.now, Instant::now());
                    return Ok(decided);
                }
            }
        }
        Err(Fault::Silent(Server::Redis))
    }

    fn decide(
        &mut self,
        ask: &Ask,
        answer: Answer,
        sale: &OpenSale,
        stored_through: Tick,
    ) -> Decision {
        let order = |tick, price| {
            let id = OrderId::new(tick, ask.voucher.shard());
            Order::queued(id, ask.voucher, ask.user.clone(), price, sale.currency.clone())
        };
        match answer {
            Answer::Won(tick) => {
                self.last_tick = tick.max(self.last_tick);
                Decision::Won(Box::new(order(tick, sale.price)))
            }
            Answer::Holds(Some(Holding { tick, price })) => {
                let has_left_queue = tick <= stored_through;
                Decision::Held(Box::new(Held { order: order(tick, price), has_left_queue }))
            }
            Answer::Holds(None) => Decision::NoGate,
            Answer::Nothing => Decision::Nothing,
            Answer::Ended => Decision::Refused(Refusal::Ended),
            Answer::Paused => Decision::Refused(Refusal::Paused),
            Answer::NotStarted => {
                Decision::Refused(Refusal::NotStarted { starts_in_ms: sale.starts_in_ms })
            }
            Answer::SoldOut => Decision::Refused(Refusal::SoldOut),
            Answer::Backlog => Decision::Backlog,
        }
    }

    async fn close_gate_that_is_behind(&mut self, voucher: VoucherId, found: Position) {
        // Until it is closed, the position that this instance has seen keeps it from selling.
        let cause = "Redis has gone back in time";
        if heal::close(&self.stores, voucher, found.generation, cause).await.is_ok() {
            self.seen.remove(&voucher);
            self.relays.wake(self.shard);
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
        let Decided { stored_through, sales, .. } = self.run(asks, &groups).await?;
        let mut decisions = vec![Decision::NoGate; asks.len()];
        for ((voucher, members), sale) in groups.into_iter().zip(sales) {
            match sale {
                SaleAnswers::Open(sale) => {
                    self.seen.insert(voucher, sale.position);
                    let mut counts = Counts::default();
                    for (index, &answer) in members.into_iter().zip(&sale.answers) {
                        decisions[index] = self.decide(&asks[index], answer, &sale, stored_through);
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
                SaleAnswers::Behind(found) => self.close_gate_that_is_behind(voucher, found).await,
                SaleAnswers::NoGate => {}
            }
        }
        if self.last_tick > last_tick {
            self.relays.wake(self.shard);
        }
        Ok(decisions)
    }
}
