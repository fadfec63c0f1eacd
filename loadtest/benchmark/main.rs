//! The benchmark, and the two servers that the product is measured against.

mod after_sale;
mod bench;
mod ceiling;
mod crowd;
mod headline;
mod large;
mod lines;
mod neighbours;
mod profile;
mod rollback;
mod script;
mod textbook;
mod works;

use std::path::PathBuf;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::serve::ListenerExt;
use clap::{Parser, ValueEnum};
use seckill::domain::UserId;
use seckill::token::Verifier;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    Measure(Options),
    /// Run the rival that SECKILL_RIVAL names
    Serve,
    /// Be a part of a crowd
    Crowd(crowd::Part),
}

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all]
    works: Vec<Work>,
    /// Interleaved runs of each, of which the median is reported
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The length of a run, from 2 to 30. Its users' tokens are all held in memory
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(2..=30))]
    seconds: u64,
    #[arg(long, hide = true)]
    program: PathBuf,
    /// Another build of seckill, to run in `rush`, `wins` and `settle` too
    #[arg(long)]
    against: Option<PathBuf>,
    /// After each run, show the dearest statements, Redis commands and functions. It slows them, and needs perf
    #[arg(long)]
    profile: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Work {
    /// Many buyers for 1,000 units
    Rush,
    /// The same once 100,000 hold a unit. It needs `rush`
    Holders,
    /// 100,000 people, each on a new connection, in the same second
    Headline,
    /// The processor time at rest, among 20,000 vouchers and a million orders; then `headline` again, if it is chosen
    Aged,
    /// A sale beside a line's crowd, imports, exports and a storefront
    Neighbours,
    /// Everyone wins, on one voucher
    Wins,
    /// The same with a quantity, an expected price, a campaign and eligibility
    Rules,
    /// The same on 1,000 vouchers; then latency at half the rate of one. It needs `wins`
    Spread,
    /// Payments, redemptions and cancellations. It needs `wins`
    Settle,
    /// Webhooks to slow receivers
    Webhooks,
    /// Payments and pauses while 14,000 connections list their orders
    Flood,
    /// The script alone, on one Redis core
    Script,
    /// Lists, a settlement and a rebuild, among millions of orders
    History,
    /// Replaying a minute's work among a million orders, and the journal's size
    Rollback,
    /// Importing up to 100,000 vouchers, and the first win after a wipe
    Catalogue,
    /// Entering a line, and asking for places. It needs `wins`
    Line,
    /// Drawing 100,000 and 1,000,000 entries
    Draw,
    /// The textbook design, in whichever of those two are chosen
    Textbook,
    /// One instance under 256, 1,280 and 10,000 connections
    Overload,
    /// Rebuilding and expiring 100,000 orders
    Chores,
    /// Calling off 100,000 orders, beside another sale
    CallOff,
    /// A voucher with a million orders, and their export
    Million,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    rlimit::increase_nofile_limit(1 << 20)?;
    let routes = match Command::parse() {
        Command::Measure(options) => return works::measure(options).await,
        Command::Crowd(part) => return crowd::play(part).await,
        Command::Serve if setting("RIVAL")? == "ceiling" => ceiling::routes()?,
        Command::Serve => textbook::routes().await?,
    };
    let routes: Router = routes.route("/readyz", axum::routing::get(async || "ok"));
    // As long a queue as the product's, or a crowd would overflow only a rival's.
    let listener = seckill::infra::listen(setting("LISTEN")?.parse()?)?;
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes).await?)
}

const BUY: &str = "/api/v1/vouchers/{id}/orders";
const SOLD_OUT: (StatusCode, [(header::HeaderName, &str); 1], &str) = (
    StatusCode::CONFLICT,
    [(header::CONTENT_TYPE, "application/problem+json")],
    r#"{"title":"Conflict","status":409,"code":"sold_out","detail":"every unit is taken"}"#,
);

fn setting(name: &str) -> anyhow::Result<String> {
    Ok(std::env::var(format!("SECKILL_{name}"))?)
}

fn verifier() -> anyhow::Result<Verifier> {
    Verifier::new(Some(&setting("JWT_SECRET")?.into()), "sub")
}

/// The product's own token check.
async fn buyer(tokens: &Verifier, headers: &HeaderMap) -> Option<UserId> {
    tokens
        .verify(headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?)
        .await
        .ok()
}
