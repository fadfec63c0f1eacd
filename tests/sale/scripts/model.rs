//! Random steps, each checked against a model of one gate. `SEED=n` picks others.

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
}

impl std::fmt::Display for Terms {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { version, stock, price, paused } = self;
        write!(f, "{version} stock={stock} price={price} paused={paused}")
    }
}

#[derive(Default)]
struct Model {
    terms: Terms,
    generation: u32,
    seq: u32,
    is_closed: bool,
    /// Which of their orders each holder has, counting from 1.
    holders: BTreeMap<&'static str, usize>,
    orders_won: BTreeMap<&'static str, usize>,
}

/// A step, and the outcome that the model expects.
type Expected = (String, String);

impl Model {
    fn buy(&mut self, user: &'static str) -> String {
        if let Some(order) = self.holders.get(user) {
            return format!("holds#{order}");
        }
        if self.terms.paused {
            return "paused".into();
        }
        if self.holders.len() >= self.terms.stock {
            return "sold_out".into();
        }
        let orders = self.orders_won.entry(user).or_default();
        (*orders, self.seq) = (*orders + 1, self.seq + 1);
        self.holders.insert(user, *orders);
        format!("won@{}", self.terms.price)
    }

    fn release(&mut self, user: &str, order: usize) -> &'static str {
        if self.is_closed {
            return "no_gate";
        }
        self.holders.retain(|holder, held| (*holder, *held) != (user, order));
        "released"
    }

    fn cut(&mut self, stock: usize, from: Terms) -> String {
        if self.is_closed || self.terms.version > from.version {
            return "not_now".into();
        }
        if self.holders.len() > stock {
            return format!("too_deep taken {}", self.holders.len());
        }
        self.set(from);
        self.terms.stock = self.terms.stock.min(stock);
        "made".into()
    }

    fn set(&mut self, terms: Terms) {
        if terms.version > self.terms.version {
            self.terms = terms;
        }
    }

    /// Some orders have died while the gate was closed.
    fn rebuild(&mut self, terms: Terms, random: &mut StdRng) -> Vec<Expected> {
        self.holders.retain(|_, _| random.random_ratio(3, 4));
        (self.generation, self.seq, self.is_closed) = (self.generation + 1, 0, false);
        self.set(terms);
        let users: Vec<_> = self.holders.keys().copied().collect();
        vec![
            (format!("load {} {}", self.generation, users.join(" ")), "loaded".into()),
            (format!("open {} {} {terms}", self.generation, users.len()), "opened".into()),
        ]
    }

    fn state(&self) -> String {
        match self.is_closed {
            true => "closed".into(),
            false => format!(
                "{}.{} {}/{}",
                self.generation,
                self.seq,
                self.holders.len(),
                self.terms.stock
            ),
        }
    }

    fn next(&mut self, random: &mut StdRng) -> Vec<Expected> {
        let user = *USERS.choose(random).unwrap();
        let terms = Terms {
            version: self.terms.version + random.random_range(0..3) - 1,
            stock: random.random_range(0..7),
            price: random.random_range(0..3) * 50,
            paused: random.random_ratio(1, 6),
        };
        vec![match random.random_range(0..12) {
            0..=4 => {
                let length = random.random_range(1..6);
                let batch: Vec<_> = (0..length).map(|_| *USERS.choose(random).unwrap()).collect();
                let answers = match self.is_closed {
                    true => "no_gate".into(),
                    false => batch.iter().map(|user| self.buy(user)).collect::<Vec<_>>().join(" "),
                };
                (format!("buy {}", batch.join(" ")), answers)
            }
            5..=7 => {
                let latest = self.orders_won.get(user).copied().unwrap_or_default();
                let order = latest.saturating_sub(random.random_range(0..2)).max(1);
                (format!("release {user} {order}"), self.release(user, order).into())
            }
            8 => {
                self.set(terms);
                (format!("terms {terms}"), String::new())
            }
            9 => {
                let stock = random.random_range(0..5);
                (format!("cut {stock} {terms}"), self.cut(stock, terms))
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
        let terms = Terms { version: 1, stock: 3, price: 100, paused: false };
        let mut model = Model { terms, generation: 1, ..Model::default() };
        let (mut steps, mut table) =
            (vec![(format!("open 1 0 {terms}"), "opened".into())], String::new());
        for _ in 0..150 {
            steps.push(("state".into(), model.state()));
            for (step, expected) in steps {
                table += &format!("{step} => {expected}\n");
                assert_eq!(caller.step(&step).await, expected, "seed {seed}:\n{table}");
            }
            steps = model.next(&mut random);
        }
    }
}
