//! Deciding a batch of buyers.

use serde::{Deserialize, Serialize};

use super::script::script;
use super::{Gates, Holding, Position};
use crate::domain::{Amount, Currency, Shard, Tick, UserId, VoucherId};
use crate::infra::{Fault, Server};

script!(RESERVE, "reserve");

#[derive(Serialize)]
pub struct Reservation<'a> {
    /// In milliseconds on Redis's clock.
    pub void_after: i64,
    /// The last that this caller was given.
    pub last_tick: Tick,
    /// Decides where the ticks of a new millisecond start.
    pub salt: u16,
    pub backlog_limit: u64,
    pub sales: Vec<Sale<'a>>,
}

#[derive(Serialize)]
pub struct Sale<'a> {
    pub voucher: VoucherId,
    /// The furthest that the caller has seen this gate get.
    pub seen: Position,
    pub users: Vec<&'a UserId>,
    /// How many of the users buy. Those after them only look.
    pub buying: usize,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reserved {
    /// The call came too late, and did nothing.
    Void {
        now: i64,
    },
    Decided(Decided),
}

#[derive(Debug, Deserialize)]
pub struct Decided {
    pub now: i64,
    pub stored_through: Tick,
    pub sales: Vec<SaleAnswers>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SaleAnswers {
    Open(OpenSale),
    /// The gate is behind what the caller has seen, so Redis has lost data.
    Behind(Position),
    /// It is closed or missing.
    NoGate,
}

#[derive(Debug, Deserialize)]
pub struct OpenSale {
    pub position: Position,
    pub price: Amount,
    pub currency: Option<Currency>,
    pub starts_in_ms: u64,
    /// One for each user.
    pub answers: Vec<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Won(Tick),
    /// `None` if the entry cannot be read, which must not fail the other users.
    #[serde(deserialize_with = "Holding::if_readable")]
    Holds(Option<Holding>),
    /// The user only looked, and holds nothing.
    Nothing,
    Ended,
    Paused,
    NotStarted,
    SoldOut,
    Backlog,
}

impl Gates {
    pub async fn reserve(&self, shard: Shard, args: &Reservation<'_>) -> Result<Reserved, Fault> {
        let call = self.call(&RESERVE, shard, args).outbox();
        let call = args.sales.iter().fold(call, |call, sale| call.gate(sale.voucher));
        // A primary that has been replaced would deny the orders that its successor accepted.
        let is_about_an_order = |reply: &Reserved| {
            let Reserved::Decided(Decided { sales, .. }) = reply else { return false };
            let names_one = |sale: &SaleAnswers| {
                matches!(sale, SaleAnswers::Open(open) if open.answers.iter().any(|answer| {
                    matches!(answer, Answer::Won(_) | Answer::Holds(_) | Answer::Nothing)
                }))
            };
            sales.iter().any(names_one)
        };
        let reply = call.run_replicated(is_about_an_order).await?;
        match &reply {
            Reserved::Decided(decided) if !decided.answers_all_of(args) => {
                Err(Server::Redis.unusable("a script left some buyers out"))
            }
            _ => Ok(reply),
        }
    }
}

impl Decided {
    fn answers_all_of(&self, asked: &Reservation<'_>) -> bool {
        let fits = |(answers, sale): (&SaleAnswers, &Sale<'_>)| match answers {
            SaleAnswers::Open(open) => open.answers.len() == sale.users.len(),
            SaleAnswers::Behind(_) | SaleAnswers::NoGate => true,
        };
        self.sales.len() == asked.sales.len() && self.sales.iter().zip(&asked.sales).all(fits)
    }
}
