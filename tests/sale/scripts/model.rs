//! Random steps, each checked against a model of two vouchers in a campaign. `SEED=n` picks others.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::Server;

const USERS: [&str; 8] = ["ann", "bob", "cy", "dee", "eve", "1", "张三", "a\"b\\/"];

#[derive(Clone, Copy, Default)]
struct Terms {
    version: u32,
    stock: usize,
    price: u32,
    paused: bool,
    max_quantity: usize,
}

impl std::fmt::Display for Terms {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { version, stock, price, paused, max_quantity } = self;
        write!(
            f,
            "{version} stock={stock} price={price} paused={paused} max_quantity={max_quantity} campaign_id=\"7\""
        )
    }
}

#[derive(Default)]
struct Model {
    id: u32,
    terms: Terms,
    generation: u32,
    seq: u32,
    is_closed: bool,
    /// Which of their orders each holder has, counting from 1, and its units.
    holders: BTreeMap<&'static str, (usize, usize)>,
    orders_won: BTreeMap<&'static str, usize>,
}

struct Campaign {
    version: u32,
    limit: usize,
    paused: bool,
    /// The voucher that steps are not about.
    other: Model,
}

/// A step, and the outcome that the model expects.
type Expected = (String, String);

impl Model {
    fn taken(&self) -> usize {
        self.holders.values().map(|(_, units)| units).sum()
    }

    fn buy(&mut self, user: &'static str, units: usize, campaign: &Campaign) -> String {
        let remaining = self.terms.stock.saturating_sub(self.taken());
        let elsewhere = campaign.other.holders.get(user).map_or(0, |(_, units)| *units);
        let allowed = campaign.limit.saturating_sub(elsewhere);
        match self.holders.get(user) {
            Some((order, _)) => format!("holds#{order}"),
            None if self.terms.paused || campaign.paused => "paused".into(),
            None if remaining == 0 => "sold_out".into(),
            None if units > self.terms.max_quantity => {
                format!("too_many{}", self.terms.max_quantity)
            }
            None if units > allowed => format!("campaign_limit{allowed}"),
            None if units > remaining => format!("not_enough_stock{remaining}"),
            None => {
                let orders = self.orders_won.entry(user).or_default();
                (*orders, self.seq) = (*orders + 1, self.seq + 1);
                self.holders.insert(user, (*orders, units));
                format!("won@{}", self.terms.price)
            }
        }
    }

    fn give_back(&mut self, user: &str, order: usize) -> &'static str {
        if self.is_closed {
            return "waits";
        }
        self.holders.retain(|holder, (held, _)| (*holder, *held) != (user, order));
        "done"
    }

    fn cut(&mut self, stock: usize, from: Terms) -> String {
        if self.is_closed || self.terms.version > from.version {
            return if self.is_closed { "no_gate" } else { "moved_on" }.into();
        }
        if self.taken() > stock {
            return format!("too_deep taken {}", self.taken());
        }
        self.set(from);
        self.terms.stock = self.terms.stock.min(stock);
        "ready".into()
    }

    fn set(&mut self, terms: Terms) {
        if terms.version > self.terms.version {
            self.terms = terms;
        }
    }

    /// Some orders have died while the gate was closed.
    fn rebuild(&mut self, terms: Terms, random: &mut StdRng) -> Vec<Expected> {
        let dead: Vec<_> = self.holders.extract_if(.., |_, _| random.random_ratio(1, 4)).collect();
        let give_back = |(user, (order, _))| (format!("give-back {user} {order}"), "done".into());
        (self.generation, self.seq, self.is_closed) = (self.generation + 1, 0, false);
        self.set(terms);
        let users: Vec<_> = self.holders.keys().copied().collect();
        let steps = [
            (format!("load {} {}", self.generation, users.join(" ")), "loaded".into()),
            (
                format!("open {} {}/{} {terms}", self.generation, users.len(), self.taken()),
                "opened".into(),
            ),
        ];
        steps.into_iter().chain(dead.into_iter().map(give_back)).collect()
    }

    fn state(&self) -> String {
        match self.is_closed {
            true => "closed".into(),
            false => {
                format!("{}.{} {}/{}", self.generation, self.seq, self.taken(), self.terms.stock)
            }
        }
    }

    fn next(&mut self, campaign: &mut Campaign, random: &mut StdRng) -> Vec<Expected> {
        let user = *USERS.choose(random).unwrap();
        let terms = Terms {
            version: self.terms.version + random.random_range(0..3) - 1,
            stock: random.random_range(0..12),
            price: random.random_range(0..3) * 50,
            paused: random.random_ratio(1, 6),
            max_quantity: random.random_range(1..4),
        };
        vec![match random.random_range(0..16) {
            0..=4 => {
                let length = random.random_range(1..6);
                let batch: Vec<_> = (0..length)
                    .map(|_| (*USERS.choose(random).unwrap(), random.random_range(1..4)))
                    .collect();
                let answers = match self.is_closed {
                    true => "no_gate".into(),
                    false => batch
                        .iter()
                        .map(|(user, units)| self.buy(user, *units, campaign))
                        .collect::<Vec<_>>()
                        .join(" "),
                };
                let batch: Vec<_> =
                    batch.iter().map(|(user, units)| format!("{user}*{units}")).collect();
                (format!("buy {}", batch.join(" ")), answers)
            }
            5..=7 => {
                let latest = self.orders_won.get(user).copied().unwrap_or_default();
                let order = latest.saturating_sub(random.random_range(0..2)).max(1);
                (format!("give-back {user} {order}"), self.give_back(user, order).into())
            }
            8 => {
                self.set(terms);
                (format!("terms {terms}"), String::new())
            }
            9 => {
                let stock = random.random_range(0..5);
                (format!("cut {stock} {terms}"), self.cut(stock, terms))
            }
            10..=12 => {
                std::mem::swap(self, &mut campaign.other);
                (format!("on {}", self.id), String::new())
            }
            13 => {
                campaign.version += 1;
                (campaign.limit, campaign.paused) =
                    (random.random_range(1..6), random.random_ratio(1, 6));
                let paused = if campaign.paused { "paused" } else { "" };
                (
                    format!("campaign {} {} {paused}", campaign.version, campaign.limit),
                    String::new(),
                )
            }
            _ if self.is_closed => return self.rebuild(terms, random),
            _ => {
                let generation = self.generation - random.random_range(0..2);
                self.is_closed = generation == self.generation;
                let outcome = if self.is_closed { "closed" } else { "rebuilt_since" };
                (format!("close {generation}"), outcome.into())
            }
        }]
    }
}

#[tokio::test]
async fn the_scripts_agree_with_their_model() {
    let server = Server::start().await;
    let first = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first..first + 20 {
        let (mut caller, mut random) = (server.caller(), StdRng::seed_from_u64(seed));
        let terms = Terms { version: 1, stock: 6, price: 100, paused: false, max_quantity: 3 };
        let [other, mut model] =
            [7, 23].map(|id| Model { id, terms, generation: 1, ..Model::default() });
        let mut campaign = Campaign { version: 1, limit: 4, paused: false, other };
        let open = (format!("new {terms}"), String::new());
        let [start, switch] =
            ["campaign 1 4", "on 23"].map(|step| (step.to_owned(), String::new()));
        let (mut steps, mut table) = (vec![start, open.clone(), switch, open], String::new());
        for _ in 0..150 {
            steps.push(("state".into(), model.state()));
            for (step, expected) in steps {
                table += &format!("{step} => {expected}\n");
                assert_eq!(caller.step(&step).await, expected, "seed {seed}:\n{table}");
            }
            steps = model.next(&mut campaign, &mut random);
        }
    }
}
