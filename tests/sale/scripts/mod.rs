//! The Lua scripts by themselves, on a real Redis. A step is a line of words, and so is its outcome,
//! so that a failure of the random test reads as a scenario.

mod model;
mod scenarios;

use std::collections::HashMap;
use std::time::Duration;

use seckill::domain::fields::Fields;
use seckill::domain::{
    CampaignId, CampaignRules, Person, Shard, Terms, TermsChange, Tick, Time, UserId, VoucherId,
    Wish,
};
use seckill::gate::*;
use seckill::infra::redis::Redis;
use seckill::infra::unique_name;
use seckill::tools::stack::{Home, RedisNode};

use crate::support::{Value, json, scratch};

/// In the same shard as vouchers 7 and 23.
const CAMPAIGN: CampaignId = CampaignId(7);

struct Server {
    node: RedisNode,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn start() -> Self {
        let folder = scratch();
        let mut home = Home::open(folder.path()).unwrap();
        let mut node =
            RedisNode::lay_out(&mut home, "redis-server", "redis", "save \"\"\n").unwrap();
        node.process.start().await.unwrap();
        Self { node, _folder: folder }
    }

    fn caller(&self) -> Caller {
        let redis = Redis::new(&self.node.url.parse().unwrap()).unwrap();
        let keys = Keys::new(&unique_name().parse().unwrap());
        Caller {
            gates: Gates::new(redis, keys),
            voucher: VoucherId(7),
            won: HashMap::new(),
            last_tick: Tick::default(),
            seen: Position::default(),
            backlog_limit: u64::MAX >> 12,
            handed_out: Vec::new(),
            arrival: None,
            leasing: None,
        }
    }
}

/// Stands for the instances, in a namespace of its own.
struct Caller {
    gates: Gates,
    /// The one that steps are about.
    voucher: VoucherId,
    /// Each user's orders, oldest first.
    won: HashMap<(VoucherId, UserId), Vec<Holding>>,
    last_tick: Tick,
    seen: Position,
    backlog_limit: u64,
    /// The messages that relays were handed, oldest first.
    handed_out: Vec<Span>,
    arrival: Option<Arrival>,
    /// While this is `None`, a recall counts as waited out at once.
    leasing: Option<Leasing>,
}

#[derive(Default)]
struct Leasing {
    holders: String,
    recall: Option<String>,
    waited_out: Option<String>,
}

/// `OffDuty` becomes `off_duty`, and `TooDeep { taken: 2 }` becomes `too_deep taken 2`.
fn words(reply: impl std::fmt::Debug) -> String {
    let mut text = String::new();
    for letter in format!("{reply:?}").chars().filter(|letter| !"{}:,()".contains(*letter)) {
        if letter.is_uppercase() && !text.is_empty() {
            text.push('_');
        }
        text.push(letter.to_ascii_lowercase());
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// From words such as `stock=3 paused=true`.
fn terms(version: i64, settings: &[&str]) -> GateTerms {
    let mut given = json!({"title": "Tea", "stock": 1, "price": 100, "currency": "CNY"});
    for (name, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
        given[name] = value.parse().unwrap_or_else(|_| json!(value));
    }
    let mut fields = Fields::new(given.as_object().unwrap().clone().into_iter().collect());
    let change = TermsChange::read(&mut fields);
    fields.finish().unwrap();
    GateTerms::new(&Terms::new(change, Time::UNIX_EPOCH).unwrap(), version, Some("salt".into()))
}

fn person(name: &str) -> Option<Person> {
    (!name.is_empty()).then(|| format!("{name:0>32}").parse().unwrap())
}

/// `ann*2` wants two units, `ann@50` expects that price, `ann!` is not eligible, and `ann=1` is that person.
fn buyer(word: &str) -> (UserId, Demand) {
    let (word, name) = word.split_once('=').unwrap_or((word, ""));
    let (word, is_barred) = (word.trim_end_matches('!'), word.ends_with('!'));
    let (word, price) = word.split_once('@').unwrap_or((word, ""));
    let (user, quantity) = word.split_once('*').unwrap_or((word, "1"));
    let wish = Wish {
        quantity: quantity.parse().unwrap(),
        expected_price: serde_json::from_str(price).ok(),
    };
    (user.parse().unwrap(), Demand { wish, is_barred, person: person(name), trace: None })
}

impl Caller {
    async fn step(&mut self, line: &str) -> String {
        self.try_step(line).await.unwrap_or_else(|error| format!("error {error}"))
    }

    async fn try_step(&mut self, line: &str) -> anyhow::Result<String> {
        let (gates, voucher, shard) = (self.gates.clone(), self.voucher, self.voucher.shard());
        let number = |word: &str| word.parse::<i64>().unwrap();
        let position =
            |generation, seq| Position { generation: number(generation), seq: number(seq) };
        Ok(match line.split_whitespace().collect::<Vec<_>>().as_slice() {
            ["buy", users @ ..] => self.reserve(users, users.len(), i64::MAX >> 12).await?,
            ["look", users @ ..] => self.reserve(users, 0, i64::MAX >> 12).await?,
            ["buy-late", users @ ..] => self.reserve(users, users.len(), 1).await?,
            [how @ ("give-back" | "lapse"), user, which, keeps @ ..] => {
                let ((user, Demand { person, .. }), has_lapsed) = (buyer(user), *how == "lapse");
                let order = self
                    .won
                    .get(&(voucher, user.clone()))
                    .and_then(|won| won.get(number(which) as usize - 1));
                let (tick, keeps) = (
                    order.map_or(Tick(1), |order| order.tick),
                    keeps.iter().copied().map(number).sum(),
                );
                let orders =
                    vec![ReturnedUnits { user, tick, units: 1, keeps, has_lapsed, person }];
                match self.apply(voucher, News::GiveBack { orders }).await? {
                    Applied::Leased if self.leasing.is_none() => "done".into(),
                    applied => words(applied),
                }
            }
            ["new", version, settings @ ..] => {
                self.prepare(Intent::to_open(voucher)).await?;
                words(
                    self.apply(voucher, News::Terms(terms(number(version), settings)))
                        .await
                        .map(drop)?,
                )
            }
            ["terms", version, settings @ ..] => {
                let applied =
                    self.apply(voucher, News::Terms(terms(number(version), settings))).await?;
                if applied == Applied::Leased && self.leasing.is_some() { "leased" } else { "" }
                    .into()
            }
            [what @ ("cut" | "freeze"), figure, version, settings @ ..] => {
                let (from, figure) = (Some(terms(number(version), settings)), Some(number(figure)));
                let (stock, unused_at) =
                    if *what == "cut" { (figure, None) } else { (None, figure) };
                words(self.prepare(Intent { gate: voucher.into(), from, stock, unused_at }).await?)
            }
            ["erase", user, which] => {
                let user: UserId = user.parse()?;
                let ticks =
                    vec![self.won[&(voucher, user.clone())][number(which) as usize - 1].tick];
                let erasure = Erasure {
                    user,
                    alias: "nobody".into(),
                    ticks,
                    last_entry: Tick(0),
                    persons: vec![],
                };
                words(self.apply(voucher, News::Erase(erasure)).await?)
            }
            [action @ ("enter" | "leave" | "entry"), buyers @ ..] => {
                self.act(action, buyers).await?
            }
            ["serve", after, users @ ..] => {
                let head = |(rank, user): (i64, &&str)| Head {
                    rank,
                    user: buyer(user).0,
                    is_blocked: user.ends_with('!'),
                    late: 0,
                    nonce: Tick(0),
                };
                let entries = (number(after) + 1..).zip(users).map(head).collect();
                let next = Heads {
                    after: number(after),
                    through: number(after) + users.len() as i64,
                    entries,
                };
                let (seen, backlog_limit) = (self.seen, self.backlog_limit);
                words(
                    gates
                        .serve(&Serving {
                            voucher,
                            campaign: Some(CAMPAIGN),
                            seen,
                            backlog_limit,
                            next: Some(next),
                        })
                        .await?,
                )
            }
            ["close", generation] => words(gates.close(voucher.into(), number(generation)).await?),
            ["load", generation, users @ ..] => self.load(number(generation), users).await?,
            ["open", generation, buyers, version, settings @ ..] => {
                let filling = Filling {
                    gate: voucher.into(),
                    generation: number(generation),
                    holders: number(buyers.split('/').next().unwrap()),
                    taken: number(buyers.rsplit('/').next().unwrap()),
                    noted: 0,
                    highest_tick: self.last_tick,
                    line: LineCounts::default(),
                    terms: terms(number(version), settings),
                };
                words(gates.open(&filling).await?)
            }
            ["drop", generation, seq] => {
                words(self.apply(voucher, News::Drop(position(generation, seq))).await.map(drop)?)
            }
            ["state"] => {
                let Gate { state, position, taken, stock, .. } =
                    gates.inspect(shard, &[voucher.into()]).await?.gates[0];
                match state {
                    GateState::Open => {
                        format!("{}.{} {taken}/{stock}", position.generation, position.seq)
                    }
                    _ => words(state),
                }
            }
            ["relay", name] => self.relay(shard, name).await?,
            ["arrive", messages @ ..] => {
                let span = |message: &&str| self.handed_out[number(message) as usize - 1];
                let arrival =
                    gates.arrive(shard, &Vec::from_iter(messages.iter().map(span))).await?;
                let early: Vec<_> = arrival.early.iter().map(|place| messages[*place]).collect();
                self.arrival = Some(arrival);
                if early.is_empty() { String::new() } else { format!("early {}", early.join(" ")) }
            }
            ["stored"] => {
                let last = gates.inspect(shard, &[]).await?.accepted_through;
                let reached = Reached { last, issued: u64::MAX >> 12, last_order: self.last_tick };
                gates.announce(shard, self.arrival.as_ref().unwrap(), reached).await?;
                String::new()
            }
            ["on", id] => {
                self.voucher = id.parse()?;
                String::new()
            }
            ["campaign", version, limit, more @ ..] => {
                let rules = CampaignRules {
                    max_units_per_user: limit.parse().ok(),
                    unique_claim: (more == ["unique"]).then(|| "phone".parse().unwrap()),
                    paused: more == ["paused"],
                };
                let terms = GateTerms::of_campaign(&rules, number(version), "salt");
                self.prepare(Intent::to_open(CAMPAIGN)).await?;
                words(self.apply(CAMPAIGN, News::Terms(terms)).await.map(drop)?)
            }
            ["close-anyway"] => words(gates.close_anyway(voucher.into()).await?),
            ["close-campaign"] => words(gates.close_anyway(CAMPAIGN.into()).await?),
            ["title", user] => {
                let Some(SaleAnswers::Open(sale)) =
                    self.ask(&[user], 0, None, i64::MAX >> 12).await?
                else {
                    panic!()
                };
                let Answer::Holds(Some(holding)) = sale.answers[0] else { panic!() };
                sale.edition_at(holding.tick)
                    .map_or("unknown".into(), |edition| edition.title.to_string())
            }
            ["want-leases"] => {
                self.leasing = Some(Leasing::default());
                String::new()
            }
            ["wait"] => {
                let leasing = self.leasing.as_mut().unwrap();
                leasing.waited_out = leasing.recall.clone();
                String::new()
            }
            ["flush"] => words(gates.flush(shard, self.last_tick).await?),
            ["resend", id] => {
                let (hex, rebuild) =
                    (hex::encode(b"\xff a record"), serde_json::from_value(json!(id))?);
                words(self.apply(voucher, News::Resend { hex, rebuild }).await?)
            }
            ["upgrade"] => words(gates.upgrade(&[shard]).await?),
            ["seen", generation, seq] => {
                self.seen = position(generation, seq);
                String::new()
            }
            ["limit", orders] => {
                self.backlog_limit = number(orders) as u64;
                String::new()
            }
            ["leases-end-by"] => {
                let gate = gates.keys.gate(voucher);
                gates.redis.send(&gate, redis::cmd("HGET").arg(&gate).arg("lease")).await?
            }
            // However slow the test is: rounds of 200 ms follow each other, and only the first has a unit.
            ["next-round-is-near"] => {
                let (gate, now) = (gates.keys.gate(voucher), chrono::Utc::now().timestamp_millis());
                let round = |place: i64| {
                    let starts = now + (place - 5) * 200;
                    format!("{starts}:{}:{} ", starts + 200, u8::from(place == 0))
                };
                let mut set = redis::cmd("HSET");
                set.arg(&gate).arg("rounds").arg(String::from_iter((0..3000).map(round)));
                words(gates.redis.send::<()>(&gate, &set).await?)
            }
            ["redis", command, key, rest @ ..] => {
                let key = gates.keys.counters(shard).replace("ledger", key);
                words(gates.redis.send::<()>(&key, redis::cmd(command).arg(&key).arg(rest)).await?)
            }
            _ => panic!("no such step: {line}"),
        })
    }

    async fn apply(&self, gate: impl Into<GateId>, news: News) -> anyhow::Result<Applied> {
        let update = Update::of(gate, Some(CAMPAIGN), news);
        Ok(self.gates.apply(update.shard, &[&update]).await?[0])
    }

    async fn prepare(&self, intent: Intent) -> anyhow::Result<Prepared> {
        Ok(self.gates.prepare(intent.gate.shard(), &[&intent], Duration::ZERO).await?[0])
    }

    /// `None` if the call was void.
    async fn ask(
        &self,
        buyers: &[&str],
        buying: usize,
        action: Option<LineAction>,
        void_after: i64,
    ) -> anyhow::Result<Option<SaleAnswers>> {
        let (users, requests): (Vec<_>, Vec<_>) = buyers.iter().map(|word| buyer(word)).unzip();
        let mut rules = Rules::default();
        let mut waited_out = self.leasing.as_ref().and_then(|leasing| leasing.waited_out.clone());
        loop {
            let sale = Sale {
                voucher: self.voucher,
                seen: self.seen,
                rules: &rules,
                users: users.iter().collect(),
                buying,
                requests: requests[..buying].to_vec(),
                actions: action.map(|action| vec![action; users.len()]).unwrap_or_default(),
                wants_lease: self.leasing.as_ref().map(|leasing| leasing.holders.as_str()),
                waited_out: waited_out.as_deref(),
            };
            let reservation = Reservation {
                void_after,
                last_tick: self.last_tick,
                salt: 0,
                backlog_limit: self.backlog_limit,
                sales: vec![sale],
            };
            match self.gates.reserve(self.voucher.shard(), &reservation).await? {
                Reserved::Void { .. } => return Ok(None),
                Reserved::OtherRules(mut other) => rules = other.remove(0).rules,
                Reserved::Decided(mut decided) => match decided.sales.pop() {
                    Some(SaleAnswers::Open(sale))
                        if sale.recall.is_some() && self.leasing.is_none() =>
                    {
                        waited_out = sale.recall
                    }
                    answers => return Ok(answers),
                },
            }
        }
    }

    async fn reserve(
        &mut self,
        buyers: &[&str],
        buying: usize,
        void_after: i64,
    ) -> anyhow::Result<String> {
        let sale = match self.ask(buyers, buying, None, void_after).await? {
            None => return Ok("void".into()),
            Some(SaleAnswers::Open(sale)) => sale,
            Some(SaleAnswers::Behind(_)) => return Ok("behind".into()),
            Some(SaleAnswers::NoGate | SaleAnswers::Draft) => return Ok("no_gate".into()),
        };
        let mut lease = String::new();
        if let Some(leasing) = &mut self.leasing {
            leasing.recall = sale.recall.clone();
            match &sale.lease {
                Some(LeaseOffer::Granted(_)) => lease = " lease".into(),
                Some(LeaseOffer::ReadHolders { tag, count }) => {
                    (leasing.holders, lease) = (tag.clone(), format!(" read({count})"));
                }
                None => {}
            }
        }
        let describe = |(word, answer): (&&str, Answer)| {
            let (user, request) = buyer(word);
            let orders = self.won.entry((self.voucher, user)).or_default();
            match answer {
                Answer::Won(tick) => {
                    assert!(
                        tick > std::mem::replace(&mut self.last_tick, tick),
                        "an id was reused"
                    );
                    orders.push(Holding { tick, price: sale.price, units: request.wish.quantity });
                    format!("won@{}", sale.price.minor_units())
                }
                Answer::Holds(held) => match orders.iter().position(|order| Some(*order) == held) {
                    Some(index) => format!("holds#{}", index + 1),
                    None => "holds?".into(),
                },
                refusal => words(refusal),
            }
        };
        Ok(buyers.iter().zip(sale.answers).map(describe).collect::<Vec<_>>().join(" ") + &lease)
    }

    /// Gives each entry's status, `+` if it is new, and `#` with its number if it is late.
    async fn act(&self, action: &str, buyers: &[&str]) -> anyhow::Result<String> {
        let action = match action {
            "enter" => LineAction::Enter,
            "leave" => LineAction::Leave,
            _ => LineAction::Look,
        };
        let Some(SaleAnswers::Open(sale)) =
            self.ask(buyers, buyers.len(), Some(action), i64::MAX >> 12).await?
        else {
            return Ok("no_gate".into());
        };
        let describe = |answer: Answer| match answer {
            Answer::Entered(entry) | Answer::Entry(Some(entry)) => {
                let new = if answer == Answer::Entered(entry) { "+" } else { "" };
                let late = if entry.late > 0 { format!("#{}", entry.late) } else { String::new() };
                format!("{new}{}{late}", words(entry.status))
            }
            refusal => words(refusal),
        };
        Ok(sale.answers.into_iter().map(describe).collect::<Vec<_>>().join(" "))
    }

    /// Loads these users' latest orders, for the rebuild that the gate waits for.
    async fn load(&self, generation: i64, users: &[&str]) -> anyhow::Result<String> {
        let key = self.gates.keys.gate(self.voucher);
        let id: Option<String> =
            self.gates.redis.send(&key, redis::cmd("HGET").arg(&key).arg("ticket")).await?;
        let id = serde_json::from_value(json!(id.unwrap_or_default()))?;
        let latest = |user: &&str| {
            let ((_, user), orders) =
                self.won.get_key_value(&(self.voucher, user.parse().unwrap())).unwrap();
            (user, *orders.last().unwrap())
        };
        let buyers: Vec<_> = users.iter().map(latest).collect();
        Ok(match self.gates.load(self.voucher.into(), &id, generation, &buyers).await? {
            Loading::Loaded(_) => "loaded".into(),
            other => words(other),
        })
    }

    /// Confirms what was handed out before, if the name ends in `+`. With `!`, nothing has moved for long.
    async fn relay(&mut self, shard: Shard, name: &str) -> anyhow::Result<String> {
        let confirmed = self.handed_out.last().copied().filter(|_| name.ends_with('+'));
        // How long a step takes must not decide whether the outbox counts as stalled.
        let (key, now) = (self.gates.keys.counters(shard), self.gates.now(shard).await?);
        let moved = if name.ends_with('!') { 0 } else { now.timestamp_millis() };
        self.gates
            .redis
            .send::<()>(&key, redis::cmd("HSET").arg(&key).arg("moved").arg(moved))
            .await?;
        let duty = Duration::from_secs(600);
        Ok(
            match self
                .gates
                .relay(shard, name.trim_end_matches(['+', '!']), duty, confirmed)
                .await?
            {
                Relaying::Send { span, message, .. } => {
                    self.handed_out.push(span);
                    let describe = |line: &[u8]| match serde_json::from_slice::<Value>(line) {
                        Ok(line) if line["wins"].is_object() => {
                            line["wins"]["users"].to_string().replace('"', "")
                        }
                        Ok(line) if line["rebuild"].is_object() => "marker".into(),
                        Ok(_) => "flush".into(),
                        Err(_) => "bytes".into(),
                    };
                    message.split(|byte| *byte == b'\n').map(describe).collect::<Vec<_>>().join(" ")
                }
                other => words(other),
            },
        )
    }
}
