//! Vouchers, through a running service's API.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use chrono::SecondsFormat;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use crate::domain::{Page, Time, Voucher, VoucherId, parse_time};
use crate::infra::unique_name;
use crate::service::settings::secret;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// Where the service is
    #[arg(long, global = true, env = "SECKILL_URL", default_value = "http://127.0.0.1:8080")]
    url: Url,

    /// A key with the scope `admin`. Reading needs none
    #[arg(long, global = true, env = "SECKILL_ADMIN_KEY", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    admin_key: Option<SecretString>,

    /// Print the API's answer rather than a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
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
        /// Up to 100
        #[arg(long, default_value_t = 20, value_name = "N")]
        limit: u16,
        /// The last id of the page before
        #[arg(long, value_name = "ID")]
        starting_after: Option<VoucherId>,
    },
    /// Show a voucher
    Show { id: VoucherId },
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
}

#[derive(clap::Args, serde::Serialize)]
struct New {
    /// What buyers see
    title: String,
    /// How many are on offer
    #[arg(long, value_name = "UNITS")]
    stock: u32,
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
    /// Your own id for the shop, by which lists filter
    #[arg(long)]
    shop_id: Option<String>,
    /// Such as 2027-01-01T10:00:00+08:00 [default: now]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    starts_at: Option<Time>,
    /// In the same form [default: never]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    ends_at: Option<Time>,
    /// How long a winner has to pay [default: 900]
    #[arg(long, value_name = "SECONDS")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pay_within_seconds: Option<u32>,
    /// Sell nothing until it is resumed
    #[arg(long)]
    paused: bool,
    /// Makes the command safe to repeat: the same key gives the same voucher [default: random]
    #[arg(long, default_value_t = unique_name(), hide_default_value = true, value_name = "KEY")]
    #[serde(skip)]
    idempotency_key: String,
}

fn minor_units(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().or(Err("must be a whole number of minor units: 8000 for 80.00"))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (status, answer) = exchange(request(&args)?).await.with_context(|| match &args.action {
        Action::Create(new) => format!(
            "it may have been created, so repeat this with --idempotency-key {}",
            new.idempotency_key
        ),
        _ => "the outcome is unknown, and it is safe to repeat this".into(),
    })?;
    ensure!(status.is_success(), refusal(status, &answer));

    let text = match args.action {
        _ if args.json => serde_json::to_string_pretty(&answer)?,
        Action::List { .. } => describe(&serde_json::from_value(answer)?),
        _ => describe(&Page { data: vec![serde_json::from_value(answer)?], has_more: false }),
    };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Fails unless the answer is a clear yes or no.
async fn exchange(request: RequestBuilder) -> anyhow::Result<(StatusCode, Value)> {
    let response = request
        .send()
        .await
        .map_err(reqwest::Error::without_url)
        .context("no answer; check --url")?;
    let status = response.status();
    let answer = response
        .json()
        .await
        .map_err(|_| anyhow!("the answer ({status}) is not seckill's; check --url"))?;
    ensure!(!status.is_server_error(), refusal(status, &answer));
    Ok((status, answer))
}

fn refusal(status: StatusCode, problem: &Value) -> String {
    format!("{} ({status})", super::printable(problem["detail"].as_str().unwrap_or("refused")))
}

fn request(args: &Args) -> anyhow::Result<RequestBuilder> {
    let http = reqwest::Client::builder().timeout(Duration::from_secs(30)).build()?;
    let api = format!("{}/api/v1", args.url.as_str().trim_end_matches('/'));
    let operate = |method, path: String, body: Value| {
        let key =
            args.admin_key.as_ref().context("this needs --admin-key, or SECKILL_ADMIN_KEY")?;
        anyhow::Ok(
            http.request(method, format!("{api}/admin/{path}"))
                .bearer_auth(key.expose_secret())
                .json(&body),
        )
    };
    let change = |id, terms| operate(Method::PATCH, format!("vouchers/{id}"), terms);
    match &args.action {
        Action::Create(new) => {
            let create = operate(Method::POST, "vouchers".into(), json!(new))?;
            Ok(create.header("Idempotency-Key", &new.idempotency_key))
        }
        Action::List { shop_id, limit, starting_after } => Ok(http
            .get(format!("{api}/vouchers"))
            .query(&[("shop_id", shop_id)])
            .query(&[("limit", limit)])
            .query(&[("starting_after", starting_after)])),
        Action::Show { id } => Ok(http.get(format!("{api}/vouchers/{id}"))),
        Action::Pause { id } => change(id, json!({"paused": true})),
        Action::Resume { id } => change(id, json!({"paused": false})),
        Action::Restock { id, total } => change(id, json!({"stock": total})),
    }
}

fn describe(page: &Page<Voucher>) -> String {
    let Some(last) = page.data.last() else { return "There are no vouchers.".into() };
    let time = |time: Time| time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let row = |Voucher { id, terms, remaining, state }: &Voucher| {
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
    let table = super::table(header, page.data.iter().map(row));
    if page.has_more {
        format!("{table}\nFor more, add --starting-after {}", last.id)
    } else {
        table
    }
}
