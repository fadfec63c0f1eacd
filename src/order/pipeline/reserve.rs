//! Step 1: one Lua call decides a batch of buyers.
//!
//! The script writes to the outbox itself, so a win is as durable as Redis once the call returns.
//! Repeating it is safe, since a buyer who holds an order is given that order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::leases::{Leases, Lessee};
use super::{RelayWakers, spans};
use crate::domain::{
    Claims, Order, OrderId, Person, QueuedOrder, Refusal, Shard, Tick, UniqueClaim, UserId,
    VoucherId, WantedClaims, Wish,
};
use crate::gate::{
    Answer, Counts, Decided, Demand, Entrant, Holding, LineAction, LineState, OpenSale, Position,
    Reservation, Reserved, Rules, Sale, SaleAnswers, Stores,
};
use crate::infra::batcher::Handler;
use crate::infra::redis::DEADLINE;
use crate::infra::{Fault, METRICS, Server};
use crate::order::read::traffic::Meter;
use crate::sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Buy,
    Look,
    InLine(LineAction),
}

#[derive(Clone)]
pub struct Ask {
    pub voucher: VoucherId,
    pub user: UserId,
    pub purpose: Purpose,
    pub wish: Wish,
    pub papers: Papers,
    /// The `traceparent` of a purchase that is being traced.
    pub trace: Option<String>,
}

/// What is known of who asks.
#[derive(Clone)]
pub enum Papers {
    Token(Arc<Claims>),
    /// An operator vouches for them, so eligibility is not asked for. An earlier order may say who they are.
    Vouched(Option<Person>),
}

impl Ask {
    /// For anything but buying and entering.
    pub fn plain(voucher: VoucherId, user: UserId, purpose: Purpose) -> Self {
        let (wish, papers) = (Wish::default(), Papers::Vouched(None));
        Self { voucher, user, purpose, wish, papers, trace: None }
    }
}

#[derive(Clone, Debug)]
pub enum Decision {
    Won(Box<Held>),
    Held(Box<Held>),
    InLine(Box<Place>),
    Refused(Refusal),
    /// The user only looked, and holds nothing.
    Nothing,
    Backlog,
    /// The gate sells once its leases have run out, which takes this long.
    Wait(Duration),
    /// The gate is missing, closed, or not to be trusted.
    NoGate,
    Draft,
}

#[derive(Clone, Debug)]
pub struct Held {
    /// As it is while it is queued.
    pub order: Order,
    pub has_left_queue: bool,
    is_kept: bool,
}

#[derive(Clone, Debug)]
pub struct Place {
    pub entrant: Entrant,
    pub is_new: bool,
    pub line: LineState,
    is_kept: bool,
}

impl Decision {
    /// The win or change of an entry that it tells of, and whether that would outlast a crash of Redis.
    pub fn fact(&self) -> Option<(Tick, bool)> {
        match self {
            Self::Won(held) | Self::Held(held) => Some((held.order.id.tick(), held.is_kept)),
            Self::InLine(place) => Some((place.entrant.changed, place.is_kept)),
            _ => None,
        }
    }
}

/// For each voucher, and apart from it for its line, the indexes of its askers, with buyers first.
type Groups = BTreeMap<(VoucherId, bool), Vec<usize>>;

impl Purpose {
    fn in_line(self) -> Option<LineAction> {
        if let Self::InLine(action) = self { Some(action) } else { None }
    }
}

/// What this instance has learnt of a gate.
#[derive(Default)]
struct Known {
    /// If a gate is ever behind what it has already reported, Redis has lost data.
    position: Position,
    rules: Rules,
    requirements: Option<WantedClaims>,
    unique: Option<UniqueClaim>,
    lessee: Lessee,
}

impl Known {
    /// Who the buyer is, if that matters. The error is the claim that their token does not meet.
    fn identify(&self, ask: &Ask) -> Result<Option<Person>, &str> {
        let claims = match &ask.papers {
            Papers::Token(claims) => claims,
            Papers::Vouched(person) => return Ok(*person),
        };
        if let Some(unmet) = self.requirements.as_ref().and_then(|wanted| wanted.unmet_by(claims)) {
            return Err(unmet);
        }
        self.unique
            .as_ref()
            .map(|unique| unique.person_of(claims).ok_or(unique.name.as_str()))
            .transpose()
    }
}

pub struct Reserver {
    stores: Stores,
    shard: Shard,
    relays: RelayWakers,
    meter: Meter,
    backlog_limit: u64,
    pub leases: Leases,
    known: HashMap<VoucherId, Known>,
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
        let (known, last_tick, clock) = (HashMap::new(), Tick::default(), (0, Instant::now()));
        Self {
            stores,
            shard,
            relays,
            meter,
            backlog_limit,
            leases: Leases::default(),
            known,
            last_tick,
            clock,
        }
    }

    /// A call that does nothing tells the time, or the rules. That is how both are first learnt.
    async fn run(&mut self, asks: &[Ask], groups: &Groups) -> Result<Decided, Fault> {
        let nothing_known = Known::default();
        for _ in 0..5 {
            let sale = |(&(voucher, _), members): (_, &Vec<usize>)| {
                let known = self.known.get(&voucher).unwrap_or(&nothing_known);
                let members = || members.iter().map(|&index| &asks[index]);
                let request = |ask: &Ask| {
                    let person = known.identify(ask);
                    Demand {
                        wish: ask.wish,
                        is_barred: person.is_err(),
                        person: person.ok().flatten(),
                        trace: ask.trace.clone(),
                    }
                };
                let requests: Vec<_> = members()
                    .take_while(|ask| {
                        matches!(ask.purpose, Purpose::Buy | Purpose::InLine(LineAction::Enter))
                    })
                    .map(request)
                    .collect();
                Sale {
                    voucher,
                    seen: known.position,
                    rules: &known.rules,
                    users: members().map(|ask| &ask.user).collect(),
                    buying: requests.len(),
                    requests,
                    actions: members().filter_map(|ask| ask.purpose.in_line()).collect(),
                    wants_lease: known.lessee.wants_lease(),
                    waited_out: known.lessee.waited_out(),
                }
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
                Reserved::OtherRules(all) => {
                    for other in all {
                        let unreadable =
                            || Server::Redis.unusable("a gate has rules that cannot be read");
                        let known = self.known.entry(other.voucher).or_default();
                        known.requirements = other.rules.requirements().ok_or_else(unreadable)?;
                        known.unique = other.rules.unique_claim();
                        known.rules = other.rules;
                    }
                }
                Reserved::Decided(decided) => {
                    self.clock = (decided.now, Instant::now());
                    return Ok(decided);
                }
            }
        }
        Err(Fault::Silent(Server::Redis))
    }

    fn decide(&self, ask: &Ask, answer: Answer, sale: &OpenSale, call: &Decided) -> Decision {
        let held = |Holding { tick, price, units }| {
            let order = QueuedOrder {
                id: OrderId::new(tick, ask.voucher.shard()),
                voucher_id: ask.voucher,
                user_id: ask.user.clone(),
                price,
                quantity: units,
                currency: sale.currency.clone(),
            };
            let order = order.with(sale.edition_at(tick)?);
            Some(Box::new(Held {
                order,
                has_left_queue: tick <= call.stored_through,
                is_kept: tick <= call.kept_through(),
            }))
        };
        Decision::Refused(match answer {
            Answer::Won(tick) => {
                let holding = Holding { tick, price: sale.price, units: ask.wish.quantity };
                return held(holding).map_or(Decision::NoGate, Decision::Won);
            }
            Answer::Holds(Some(holding)) => {
                return held(holding).map_or(Decision::NoGate, Decision::Held);
            }
            Answer::Entered(entrant) | Answer::Entry(Some(entrant)) => {
                let is_new = matches!(answer, Answer::Entered(_));
                let is_kept = entrant.changed <= call.kept_through();
                let place =
                    |line| Decision::InLine(Box::new(Place { entrant, is_new, line, is_kept }));
                return sale.line.clone().map_or(Decision::NoGate, place);
            }
            Answer::Holds(None) | Answer::Entry(None) => return Decision::NoGate,
            Answer::Nothing => return Decision::Nothing,
            Answer::Wait => {
                let known = self.known.get(&ask.voucher);
                return Decision::Wait(
                    known.map(|known| known.lessee.left_to_wait()).unwrap_or_default(),
                );
            }
            Answer::Backlog => return Decision::Backlog,
            Answer::Ended => Refusal::Ended,
            Answer::Paused => Refusal::Paused,
            Answer::NotStarted => Refusal::NotStarted {
                starts_in_ms: sale.starts_in_ms,
                next_round_at: sale.next_round,
            },
            Answer::SoldOut => Refusal::SoldOut { next_round_at: sale.next_round },
            Answer::AlreadyClaimed => Refusal::AlreadyClaimed,
            Answer::TooManyLapses => Refusal::TooManyLapses,
            Answer::LineOnly => Refusal::LineOnly,
            Answer::NoLine => Refusal::NoLine,
            Answer::LineClosed => Refusal::LineClosed,
            Answer::LineFull => Refusal::LineFull,
            Answer::NotEligible => {
                let claim =
                    self.known.get(&ask.voucher).and_then(|known| known.identify(ask).err());
                Refusal::NotEligible { claim: claim.unwrap_or_default().to_owned() }
            }
            Answer::TooMany(max_quantity) => Refusal::TooMany { max_quantity },
            Answer::PriceChanged => Refusal::PriceChanged { price: sale.price },
            Answer::CampaignLimit(allowed) => Refusal::CampaignLimit { allowed },
            Answer::NotEnoughStock(remaining) => Refusal::NotEnoughStock { remaining },
        })
    }

    async fn close_gate_that_is_behind(&mut self, voucher: VoucherId, found: Position) {
        // Until it is closed, the position that this instance has seen keeps it from selling.
        let cause = "Redis has gone back in time";
        if sync::close(&self.stores, voucher.into(), found.generation, cause).await.is_ok() {
            self.known.remove(&voucher);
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
            groups.entry((ask.voucher, ask.purpose.in_line().is_some())).or_default().push(index);
        }
        groups.values_mut().for_each(|members| members.sort_by_key(|&index| asks[index].purpose));

        let asked_at = Instant::now();
        let mut call = self.run(asks, &groups).await?;
        spans::reserved(asks, asked_at.elapsed());
        let sales = std::mem::take(&mut call.sales);
        let mut decisions = vec![Decision::NoGate; asks.len()];
        for (((voucher, is_for_line), members), sale) in groups.into_iter().zip(sales) {
            match sale {
                SaleAnswers::Open(sale) => {
                    let known = self.known.entry(voucher).or_default();
                    known.position = known.position.max(sale.position);
                    if !is_for_line {
                        known.lessee.learn(
                            voucher,
                            &sale,
                            asked_at,
                            &self.leases,
                            &self.stores.gates,
                        );
                    }
                    let mut counts = Counts::default();
                    for (index, &answer) in members.into_iter().zip(&sale.answers) {
                        decisions[index] = self.decide(&asks[index], answer, &sale, &call);
                        match decisions[index] {
                            Decision::Won(_) => counts.won += asks[index].wish.quantity,
                            Decision::Refused(_) | Decision::Backlog => counts.refused += 1,
                            _ => {}
                        }
                    }
                    if counts != Counts::default() {
                        self.meter.add(voucher, counts);
                    }
                }
                SaleAnswers::Behind(found) => self.close_gate_that_is_behind(voucher, found).await,
                SaleAnswers::Draft => {
                    members.into_iter().for_each(|index| decisions[index] = Decision::Draft)
                }
                SaleAnswers::NoGate => {}
            }
        }
        if let Some(last_tick) = call.last_tick {
            self.last_tick = last_tick.max(self.last_tick);
            self.relays.wake(self.shard);
        }
        Ok(decisions)
    }
}
