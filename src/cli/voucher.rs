//! Vouchers, through a running service's API.

use reqwest::{Method, RequestBuilder};
use serde_json::{Map, Value, json};

use super::claims::{self, Claim};
use super::import;
use super::service::{
    PAUSED, Remote, SAFE_TO_REPEAT, Service, is_only_a_pause, send, time, with_more,
};
use crate::domain::{CampaignId, Page, Time, Voucher, VoucherId, parse_time};
use crate::infra::unique_name;

#[derive(clap::Subcommand)]
pub enum VoucherAction {
    /// Put a voucher on sale
    #[command(
        after_help = "Example:\n  seckill voucher create '100 off hotpot' --stock 1000 --price 8000 --currency CNY"
    )]
    Create(Box<New>),
    /// List vouchers, newest first
    List {
        /// Only this shop's
        #[arg(long)]
        shop_id: Option<String>,
        /// Drafts and unlisted ones too, which needs a key
        #[arg(long)]
        all: bool,
        /// Up to 100
        #[arg(long, default_value_t = 20, value_name = "N")]
        limit: u16,
        /// The last id of the page before
        #[arg(long, value_name = "ID")]
        starting_after: Option<VoucherId>,
    },
    /// Show a voucher. A draft needs a key
    Show { id: VoucherId },
    /// Create and change vouchers from a spreadsheet: all of its rows, or none
    Import(import::ImportArgs),
    /// Let buyers see a draft
    Publish { id: VoucherId },
    /// Change any terms
    Set {
        id: VoucherId,
        /// As the API takes them, such as '{"unlisted": true}'
        #[arg(value_parser = |text: &str| text.parse::<Value>(), value_name = "JSON")]
        terms: Value,
    },
    /// Delete one that has no orders or entries
    Delete { id: VoucherId },
    /// Stop selling. Orders that were won stay
    Pause { id: VoucherId },
    /// Sell again after a pause
    Resume { id: VoucherId },
    /// Raise or lower the stock
    Restock {
        id: VoucherId,
        /// The new total on offer, units already taken included. So a repeat changes nothing
        #[arg(long, value_name = "UNITS")]
        total: u32,
    },
    /// Buy for a user, within stock and limits
    Buy {
        id: VoucherId,
        /// As their token would name them
        user: String,
        #[arg(long, default_value_t = 1, value_name = "UNITS")]
        quantity: u32,
    },
}

#[derive(clap::Args, serde::Serialize)]
pub struct New {
    /// What buyers see
    title: String,
    /// How many are on offer
    #[arg(long, required_unless_present = "rounds", value_name = "UNITS")]
    stock: Option<u32>,
    /// In place of --stock and the times, as in '[{"starts_at": "…", "ends_at": "…", "stock": 100}]'
    #[arg(long, value_parser = |text: &str| text.parse::<Value>(), value_name = "JSON")]
    rounds: Option<Value>,
    /// In minor units: 8000 for 80.00. 0 is free
    #[arg(long, value_parser = minor_units, value_name = "AMOUNT")]
    price: u64,
    /// Three letters, such as CNY. Required unless it is free
    #[arg(long, value_name = "CODE")]
    currency: Option<String>,
    /// What it is worth, in minor units
    #[arg(long, value_parser = minor_units, value_name = "AMOUNT")]
    face_value: Option<u64>,
    /// More for buyers to read
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The shop that honours it and is paid for it. An unknown id makes a new shop
    #[arg(long)]
    shop_id: Option<String>,
    /// Such as 2027-01-01T10:00:00+08:00 [default: now]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    starts_at: Option<Time>,
    /// In the same form [default: never]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    ends_at: Option<Time>,
    /// How long a winner has to pay [default: 900]
    #[arg(long, value_name = "SECONDS")]
    pay_within_seconds: Option<u32>,
    /// The most units in one order [default: 1]
    #[arg(long, value_name = "UNITS")]
    max_quantity: Option<u32>,
    /// The campaign that it joins
    #[arg(long, value_name = "ID")]
    campaign_id: Option<CampaignId>,
    /// What a buyer's token must say, such as tier=gold. Repeat a name to allow several values
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "by_name")]
    requires: Vec<Claim>,
    /// Sell to each person once, by this claim of their token, such as phone_number
    #[arg(long, value_name = "CLAIM")]
    unique_claim: Option<String>,
    /// How many of a user's orders may expire or be cancelled by them, or `none` for no limit [default: 3]
    #[arg(long, value_parser = limit, value_name = "ORDERS")]
    #[serde(skip)]
    max_lapses: Option<Value>,
    /// Sell through a line: a draw at --starts-at, and then a waiting list. It may be given its terms, as in --line='{"late_entries": false}'
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "{}", value_name = "JSON")]
    #[arg(value_parser = |text: &str| text.parse::<Value>())]
    line: Option<Value>,
    /// When its codes begin to work [default: once paid]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    valid_from: Option<Time>,
    /// When they stop [default: never]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    valid_until: Option<Time>,
    /// For how long after the payment they work
    #[arg(long, value_name = "DAYS")]
    valid_for_days: Option<u32>,
    /// The branches of its shop at which they work [default: all]
    #[arg(long, value_delimiter = ',', value_name = "IDS")]
    branch_ids: Option<Vec<String>>,
    /// The hours in which they work, as in '[{"days": ["mon"], "from": "11:00", "until": "14:00"}]'
    #[arg(long, value_parser = |text: &str| text.parse::<Value>(), value_name = "JSON")]
    usable: Option<Value>,
    /// Days on which they do not
    #[arg(long, value_delimiter = ',', value_name = "DATES")]
    unusable_dates: Option<Vec<String>>,
    /// For a free voucher, what the platform owes the shop for each unit, in minor units
    #[arg(long, value_parser = minor_units, value_name = "AMOUNT")]
    payout_per_unit: Option<u64>,
    /// Make what is unspent by then a refund due
    #[arg(long)]
    refund_unused: bool,
    /// Let a buyer refund what is unspent
    #[arg(long)]
    refundable: bool,
    /// Your own id for it, which is unique within its shop
    #[arg(long, value_name = "ID")]
    external_id: Option<String>,
    /// Keep it from buyers until it is published
    #[arg(long)]
    draft: bool,
    /// Sell nothing until it is resumed
    #[arg(long)]
    paused: bool,
    /// Makes the command safe to repeat: the same key gives the same voucher [default: random]
    #[arg(long, default_value_t = unique_name(), hide_default_value = true, value_name = "KEY")]
    #[serde(skip)]
    idempotency_key: String,
}

fn by_name<S: serde::Serializer>(claims: &[Claim], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(claims::grouped(claims))
}

pub fn limit(text: &str) -> Result<Value, &'static str> {
    let number = text.trim().parse::<u32>().ok().map(Value::from);
    number
        .or(text.trim().eq_ignore_ascii_case("none").then_some(Value::Null))
        .ok_or("must be a whole number, or `none`")
}

fn minor_units(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().or(Err("must be a whole number of minor units: 8000 for 80.00"))
}

pub async fn run(Remote { action, service }: Remote<VoucherAction>) -> anyhow::Result<()> {
    let if_unknown = match &action {
        VoucherAction::Import(args) => return import::run(args, &service).await,
        VoucherAction::Create(new) => &format!(
            "it may have been created, so repeat this with --idempotency-key {}",
            new.idempotency_key
        ),
        VoucherAction::Delete { id } => {
            let show = async {
                let voucher = read_with_key(*id, &service).await?;
                let voucher = describe_one(serde_json::from_value(voucher)?);
                Ok(format!("{voucher}\nThis voucher is deleted for good."))
            };
            service.consent.ask(show).await.map(|()| SAFE_TO_REPEAT)?
        }
        _ => SAFE_TO_REPEAT,
    };
    let answer = match (send(request(&action, &service)?, if_unknown).await, &action) {
        // The public sees no drafts. It is asked first, since not every key may read vouchers.
        (Err(refusal), VoucherAction::Show { id }) => {
            read_with_key(*id, &service).await.or(Err(refusal))?
        }
        (answer, _) => answer?,
    };
    match action {
        VoucherAction::List { .. } => service.print(answer, |page| describe(&page)),
        VoucherAction::Delete { id } => {
            service.print(answer, |()| format!("Voucher {id} is deleted."))
        }
        VoucherAction::Buy { .. } => service.print(answer, |order: Value| {
            let text = |field| order[field].as_str().unwrap_or_default();
            format!(
                "Order {} is {}, with quantity {}.",
                text("id"),
                text("status"),
                order["quantity"]
            )
        }),
        _ if is_only_a_pause(&answer) => service.print(answer, |_: Value| PAUSED.into()),
        _ => service.print(answer, describe_one),
    }
}

async fn read_with_key(id: VoucherId, service: &Service) -> anyhow::Result<Value> {
    send(service.operate(Method::GET, &["vouchers", &id.to_string()])?, SAFE_TO_REPEAT).await
}

fn request(action: &VoucherAction, service: &Service) -> anyhow::Result<RequestBuilder> {
    let change = |id: &VoucherId, terms: Value| {
        Ok(service.operate(Method::PATCH, &["vouchers", &id.to_string()])?.json(&terms))
    };
    match action {
        VoucherAction::Create(new) => {
            // A flag that is left out means the term's default, and `null` might not.
            let mut terms: Map<_, _> = serde_json::from_value(json!(new))?;
            terms.retain(|_, value| !value.is_null());
            terms.extend(new.max_lapses.clone().map(|most| ("max_lapses".into(), most)));
            let create = service.operate(Method::POST, &["vouchers"])?.json(&terms);
            Ok(create.header("Idempotency-Key", &new.idempotency_key))
        }
        VoucherAction::List { shop_id, all, limit, starting_after } => Ok(if *all {
            service.operate(Method::GET, &["vouchers"])?
        } else {
            service.request(Method::GET, &["vouchers"])?
        }
        .query(&[("shop_id", shop_id)])
        .query(&[("limit", limit)])
        .query(&[("starting_after", starting_after)])),
        VoucherAction::Show { id } => service.request(Method::GET, &["vouchers", &id.to_string()]),
        VoucherAction::Import(_) => anyhow::bail!("an import is more than one request"),
        VoucherAction::Publish { id } => change(id, json!({"draft": false})),
        VoucherAction::Set { id, terms } => change(id, terms.clone()),
        VoucherAction::Delete { id } => {
            service.operate(Method::DELETE, &["vouchers", &id.to_string()])
        }
        VoucherAction::Pause { id } => change(id, json!({"paused": true})),
        VoucherAction::Resume { id } => change(id, json!({"paused": false})),
        VoucherAction::Restock { id, total } => change(id, json!({"stock": total})),
        VoucherAction::Buy { id, user, quantity } => {
            let buy = service.operate(Method::POST, &["vouchers", &id.to_string(), "orders"])?;
            Ok(buy.header("Prefer", "wait=5").json(&json!({"user_id": user, "quantity": quantity})))
        }
    }
}

fn describe_one(voucher: Voucher) -> String {
    let round = voucher.round.map(|round| {
        let (from, until) = (time(round.starts_at), time(round.ends_at));
        format!("\nREMAINING is of round {}, from {from} until {until}.", round.number)
    });
    describe(&Page { data: vec![voucher], has_more: false }) + &round.unwrap_or_default()
}

fn describe(page: &Page<Voucher>) -> String {
    let Some(last) = page.data.last() else { return "There are no vouchers.".into() };
    let row = |Voucher { id, terms, remaining, state, .. }: &Voucher| {
        let currency = terms.currency.as_ref().map(ToString::to_string).unwrap_or_default();
        [
            id.to_string(),
            terms.title.to_string(),
            state.to_string(),
            remaining.to_string(),
            terms.stock.to_string(),
            format!("{} {currency}", terms.price.minor_units()),
            time(terms.starts_at),
            terms.ends_at.map_or("-".into(), time),
        ]
    };
    let header = ["ID", "TITLE", "STATE", "REMAINING", "STOCK", "PRICE (MINOR)", "STARTS", "ENDS"];
    with_more(super::table(header, page.data.iter().map(row)), page.has_more.then_some(last.id))
}
