//! Deciding a batch of buyers.

use serde::{Deserialize, Deserializer, Serialize};

use super::script::{Awaits, ScriptReply, script};
use super::{Entrant, Gates, Holding, LeaseOffer, LineState, Position};
use crate::domain::{
    Amount, CampaignId, Currency, Edition, ForScript, Person, Shard, Tick, Time, UniqueClaim,
    UserId, VoucherId, WantedClaims, Wish,
};
use crate::infra::{Fault, Server};

script!(RESERVE, "sell/reserve");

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
    /// As the caller believes them to be.
    pub rules: &'a Rules,
    pub users: Vec<&'a UserId>,
    /// How many of the users buy. Those after them only look.
    pub buying: usize,
    /// One for each buyer.
    #[serde(rename = "wishes", skip_serializing_if = "are_plain")]
    pub requests: Vec<Demand>,
    /// One for each user, if they have come for the line.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<LineAction>,
    /// With the tag of the holders that the caller has, or an empty one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wants_lease: Option<&'a str>,
    /// A recall that the caller saw long enough ago.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_out: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LineAction {
    Enter,
    Leave,
    Look,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Demand {
    #[serde(flatten)]
    pub wish: Wish,
    /// The buyer's token does not meet the requirements.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_barred: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<Person>,
    /// It goes into the record of a win.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
}

fn are_plain(requests: &[Demand]) -> bool {
    requests.iter().all(|request| *request == Demand::default())
}

/// The terms that a caller must know beforehand, exactly as the gate has them. By default, none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    campaign: String,
    requires: String,
    /// A secret, a colon, and the `unique_claim` of the campaign or else of the voucher.
    #[serde(skip_serializing_if = "Option::is_none")]
    unique: Option<String>,
}

impl Rules {
    pub fn campaign(&self) -> Option<CampaignId> {
        self.campaign.parse().ok()
    }

    pub fn unique_claim(&self) -> Option<UniqueClaim> {
        let (secret, name) = self.unique.as_ref()?.split_once(':')?;
        Some(UniqueClaim::new(name, secret))
    }

    /// The outer `None` is for requirements that cannot be read.
    pub fn requirements(&self) -> Option<Option<WantedClaims>> {
        if self.requires.is_empty() {
            Some(None)
        } else {
            serde_json::from_str(&self.requires).ok()
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct OtherRules {
    pub voucher: VoucherId,
    pub rules: Rules,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reserved {
    /// The call came too late, and did nothing.
    Void {
        now: i64,
    },
    /// Some gates have other rules than the caller believed, so the call did nothing.
    OtherRules(Vec<OtherRules>),
    Decided(Decided),
}

#[derive(Debug, Deserialize)]
pub struct Decided {
    pub now: i64,
    pub stored_through: Tick,
    /// RabbitMQ has had every order up to this one.
    sent_through: Tick,
    #[serde(skip)]
    awaits: Awaits,
    pub sales: Vec<SaleAnswers>,
    /// Only if the call wrote to the outbox.
    pub last_tick: Option<Tick>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SaleAnswers {
    Open(Box<OpenSale>),
    /// The gate is behind what the caller has seen, so Redis has lost data.
    Behind(Position),
    /// It is closed or missing.
    NoGate,
    Draft,
}

#[derive(Debug, Deserialize)]
pub struct OpenSale {
    pub position: Position,
    pub price: Amount,
    pub currency: Option<Currency>,
    pub starts_in_ms: u64,
    #[serde(default, deserialize_with = "if_readable")]
    pub next_round: Option<Time>,
    /// One for each user.
    pub answers: Vec<Answer>,
    pub line: Option<LineState>,
    pub lease: Option<LeaseOffer>,
    /// The gate could sell, once its leases have run out.
    pub recall: Option<String>,
    #[serde(default, deserialize_with = "if_readable")]
    edition: Option<Edition>,
    #[serde(default)]
    earlier: Vec<EarlierEdition>,
}

#[derive(Debug, Deserialize)]
struct EarlierEdition {
    through: Tick,
    #[serde(deserialize_with = "if_readable")]
    edition: Option<Edition>,
}

fn if_readable<'de, D: Deserializer<'de>, T: ForScript>(text: D) -> Result<Option<T>, D::Error> {
    Ok(T::from_script(&String::deserialize(text)?))
}

impl OpenSale {
    /// That of a queued order. `None` if it cannot be read.
    pub fn edition_at(&self, tick: Tick) -> Option<Edition> {
        let earlier = self.earlier.iter().find(|earlier| tick <= earlier.through);
        earlier.map_or(&self.edition, |earlier| &earlier.edition).clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Won(Tick),
    /// `None` if the holding cannot be read, which must not fail the other users.
    #[serde(deserialize_with = "Holding::if_readable")]
    Holds(Option<Holding>),
    Entered(Entrant),
    /// The user's latest entry, or `None` as above.
    #[serde(deserialize_with = "Entrant::if_readable")]
    Entry(Option<Entrant>),
    /// The user only looked, and holds nothing.
    Nothing,
    /// For the recall.
    Wait,
    Ended,
    Paused,
    NotStarted,
    SoldOut,
    LineOnly,
    NoLine,
    LineClosed,
    LineFull,
    NotEligible,
    AlreadyClaimed,
    TooManyLapses,
    /// The voucher's `max_quantity`.
    TooMany(i64),
    PriceChanged,
    /// How many more units the user may have.
    CampaignLimit(i64),
    /// How many remain.
    NotEnoughStock(i64),
    Backlog,
}

impl Gates {
    pub async fn reserve(&self, shard: Shard, args: &Reservation<'_>) -> Result<Reserved, Fault> {
        let call = self.call(&RESERVE, shard, args).outbox();
        let call = call.gates(args.sales.iter().map(|sale| sale.voucher));
        let call = call.gates(args.sales.iter().filter_map(|sale| sale.rules.campaign()));
        let in_line = args.sales.iter().filter(|sale| !sale.actions.is_empty());
        let call = in_line.fold(call, |call, sale| call.entrants(sale.voucher));
        // A primary that has been replaced would deny the orders that its successor accepted.
        let is_about_an_order = |reply: &Reserved| {
            let Reserved::Decided(Decided { sales, .. }) = reply else { return false };
            let names_one = |sale: &SaleAnswers| {
                matches!(sale, SaleAnswers::Open(open) if open.answers.iter().any(|answer| {
                    matches!(answer, Answer::Won(_) | Answer::Holds(_) | Answer::Entered(_) | Answer::Entry(_) | Answer::Nothing)
                }))
            };
            sales.iter().any(names_one)
        };
        let ScriptReply { value, awaits, .. } = call.exchange(is_about_an_order).await?;
        match value {
            Reserved::Decided(decided) if !decided.answers_all_of(args) => {
                Err(Server::Redis.unusable("a script left some buyers out"))
            }
            Reserved::Decided(decided) => Ok(Reserved::Decided(Decided { awaits, ..decided })),
            other => Ok(other),
        }
    }
}

impl Decided {
    /// Up to this tick, what has been accepted outlasts a crash of Redis.
    pub fn kept_through(&self) -> Tick {
        match self.awaits {
            Awaits::Nothing => Tick::MAX,
            Awaits::RabbitMq => self.sent_through,
            Awaits::Postgres => self.stored_through,
        }
    }

    fn answers_all_of(&self, asked: &Reservation<'_>) -> bool {
        let fits = |(answers, sale): (&SaleAnswers, &Sale<'_>)| match answers {
            SaleAnswers::Open(open) => open.answers.len() == sale.users.len(),
            SaleAnswers::Behind(_) | SaleAnswers::NoGate | SaleAnswers::Draft => true,
        };
        self.sales.len() == asked.sales.len() && self.sales.iter().zip(&asked.sales).all(fits)
    }
}
