//! What is measured. Each figure is printed as it is taken, and their medians at the end.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use seckill::infra::unique_name;
use seckill::tools::stack::{eventually, http_client};
use tokio::task::JoinSet;

use crate::bench::{Bench, Load, PATIENCE, PLENTY, Server};
use crate::{Options, Work};

pub const UNITS: i64 = 1000;
const HOLDERS: i64 = 100_000;

/// Each ratio, as the two figures that it is made of. They are paired round by round.
const RATIOS: &[(&str, &str)] = &[
    ("seckill: payments/s", "wins, seckill: stored/s"),
    ("seckill: redemptions/s", "wins, seckill: stored/s"),
    ("seckill: cancellations/s", "wins, seckill: stored/s"),
    ("seckill: payments/s", "the other build: payments/s"),
    ("seckill: redemptions/s", "the other build: redemptions/s"),
    ("seckill: cancellations/s", "the other build: cancellations/s"),
    ("webhooks/s, one in 50 takes 5 s", "webhooks/s, each takes 100 ms"),
    ("rush, seckill: answers/s", "rush, ceiling: answers/s"),
    ("rush, 100,000 holders: answers/s", "rush, ceiling: answers/s"),
    (
        "headline, seckill: seconds to the last answer",
        "headline, ceiling: seconds to the last answer",
    ),
    (
        "aged headline, seckill: seconds to the last answer",
        "aged headline, ceiling: seconds to the last answer",
    ),
    ("rush, seckill: p99 ms", "rush, ceiling: p99 ms"),
    ("rush, seckill: answers/s", "rush, textbook: answers/s"),
    ("rush, seckill: answers/s", "rush, the other build: answers/s"),
    ("wins, seckill: stored/s", "rush, ceiling: answers/s"),
    ("wins, seckill: stored/s", "wins, textbook: stored/s"),
    ("wins, seckill: stored/s", "wins, the other build: stored/s"),
    ("wins, 1,000 vouchers: stored/s", "wins, seckill: stored/s"),
    ("wins, all the rules: stored/s", "wins, seckill: stored/s"),
    ("line: entries stored/s", "wins, seckill: stored/s"),
    ("line: places answered/s", "rush, ceiling: answers/s"),
    ("at 1,000,000 orders: stored/s", "at 100,000 orders: stored/s"),
];

pub struct Session<'a> {
    pub bench: Bench,
    pub product: Server<'a>,
    pub seconds: u64,
    /// How many orders `fill` has made.
    pub filled: i64,
    figures: Vec<(String, Vec<f64>)>,
}

pub async fn measure(options: Options) -> anyhow::Result<()> {
    let works = if options.works.is_empty() { Work::value_variants() } else { &options.works };
    let wants = |work| works.contains(&work);
    let folder = tempfile::tempdir()?;
    let bench =
        Bench::start(folder.path(), &options.program, options.seconds, options.profile).await?;
    let product = Server::Seckill(&options.program);
    let mut session =
        Session { bench, product, seconds: options.seconds, filled: 0, figures: Vec::new() };

    let other = options.against.as_deref().map(|other| ("the other build", Server::Other(other)));

    let mut sold_out = None;
    for round in 0..options.rounds {
        let rushes = [
            (wants(Work::Rush) || wants(Work::Wins)).then_some(("ceiling", Server::Ceiling)),
            wants(Work::Rush).then_some(("seckill", product)),
            other.filter(|_| wants(Work::Rush)),
            (wants(Work::Rush) && wants(Work::Textbook)).then_some(("textbook", Server::Textbook)),
        ];
        // A run's speed depends on what ran before it, so the order is reversed each round.
        let mut rushes: Vec<_> = rushes.into_iter().flatten().collect();
        let mut builds: Vec<_> = [("seckill", product)].into_iter().chain(other).collect();
        if round % 2 == 1 {
            rushes.reverse();
            builds.reverse();
        }
        for (name, server) in rushes {
            session.rush(name, server).await?;
        }
        if wants(Work::Holders) {
            session.rush_among_holders(&mut sold_out).await?;
        }
        for (name, build) in builds.iter().copied().filter(|_| wants(Work::Wins)) {
            session.wins(name, build, 1).await?;
        }
        if wants(Work::Rules) {
            session.wins_with_rules().await?;
        }
        for (name, build) in builds.into_iter().filter(|_| wants(Work::Settle)) {
            session.settle(name, build).await?;
        }
        if wants(Work::Line) {
            session.line().await?;
        }
        if wants(Work::Spread) {
            session.wins("1,000 vouchers", product, 1000).await?;
            session.latency().await?;
        }
        if wants(Work::Wins) && wants(Work::Textbook) {
            session.textbook_wins().await?;
        }
    }
    for round in (0..options.rounds).filter(|_| wants(Work::Headline)) {
        session.headline("headline", round).await?;
    }
    if wants(Work::Webhooks) {
        session.webhooks().await?;
    }
    if wants(Work::Flood) {
        session.flood().await?;
    }
    if wants(Work::Script) {
        session.script().await?;
    }
    if wants(Work::Draw) {
        session.draw(100_000).await?;
        session.draw(1_000_000).await?;
    }
    if wants(Work::Overload) {
        session.overload().await?;
    }
    if wants(Work::Chores) {
        session.chores().await?;
    }
    if wants(Work::CallOff) {
        session.call_off().await?;
    }
    if wants(Work::Million) {
        session.million().await?;
    }
    // These come last, since what they leave would weigh on any other.
    if wants(Work::Rollback) {
        session.rollback().await?;
    }
    if wants(Work::Aged) || wants(Work::Neighbours) {
        let large = session.age().await?;
        for _ in (0..options.rounds).filter(|_| wants(Work::Aged)) {
            session.rest("aged").await?;
        }
        for round in (0..options.rounds).filter(|_| wants(Work::Aged) && wants(Work::Headline)) {
            session.headline("aged headline", round).await?;
        }
        for round in (0..options.rounds).filter(|_| wants(Work::Neighbours)) {
            session.neighbours(large, round).await?;
        }
    }
    if wants(Work::History) {
        session.history().await?;
    }
    if wants(Work::Catalogue) {
        session.catalogue().await?;
    }

    println!("\nMedians");
    session.figures.iter().for_each(|(name, values)| report(name, values));
    println!("\nRatios");
    for (above, below) in RATIOS {
        let ratios: Vec<_> =
            session.values(above).iter().zip(session.values(below)).map(|(a, b)| a / b).collect();
        report(&format!("{above} over {below}"), &ratios);
    }
    Ok(())
}

/// The median, the least and the most.
pub fn spread(values: &[f64]) -> Option<[f64; 3]> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    let (least, most) = (*values.first()?, *values.last()?);
    Some([(values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0, least, most])
}

fn report(name: &str, values: &[f64]) {
    if let Some([median, least, most]) = spread(values) {
        println!("{median:>12.2}  {name} ({least:.2} to {most:.2})");
    }
}

impl Session<'_> {
    pub fn note(&mut self, name: &str, value: f64) {
        eprintln!("{value:>12.2}  {name}");
        match self.figures.iter_mut().find(|(known, _)| known == name) {
            Some((_, values)) => values.push(value),
            None => self.figures.push((name.to_owned(), vec![value])),
        }
    }

    fn values(&self, name: &str) -> &[f64] {
        self.figures.iter().find(|(known, _)| known == name).map_or(&[], |(_, values)| values)
    }

    pub fn note_cpu(&mut self, work: &str, before: [(&str, f64); 5], requests: f64) {
        for ((part, after), (_, before)) in self.bench.cpu().into_iter().zip(before) {
            self.note(&format!("{work}: µs of {part}"), (after - before) * 1e6 / requests);
        }
    }

    async fn rush(&mut self, name: &str, server: Server<'_>) -> anyhow::Result<()> {
        self.bench.serve(server).await?;
        let voucher = match server {
            Server::Seckill(_) | Server::Other(_) => self.bench.vouchers(1, UNITS).await?,
            Server::Textbook => self.bench.textbook_voucher(UNITS).await?,
            Server::Ceiling => 1..2,
        };
        let cpu = self.bench.cpu();
        let run = self.bench.wrk(self.bench.load(&voucher, self.seconds)).await?;
        self.note(&format!("rush, {name}: answers/s"), run.answers / run.seconds);
        self.note(&format!("rush, {name}: p99 ms"), run.p99_ms);
        match server {
            Server::Seckill(_) | Server::Other(_) => {
                self.note_cpu(&format!("rush, {name}"), cpu, run.answers);
                self.note(&format!("rush, {name}: peak MB"), self.bench.peak_megabytes());
                let busy = (self.bench.cpu()[2].1 - cpu[2].1) / run.seconds;
                self.note(&format!("rush, {name}: Redis busy, %"), 100.0 * busy);
                let asked = self.bench.buyers_sent_to_redis().await? - UNITS as f64;
                self.note(
                    &format!("rush, {name}: losers that reach Redis, %"),
                    100.0 * asked / run.refusals,
                );
                let (stored, won) =
                    (self.bench.until_stored(&voucher).await?, run.answers - run.refusals);
                ensure!(
                    stored == UNITS && won == UNITS as f64,
                    "of {UNITS} units, {won} were won and {stored} stored"
                );
                self.bench.close(&voucher).await?;
            }
            Server::Textbook => {
                _ = self.bench.until_textbook_stored(voucher.start, UNITS, &run).await?
            }
            Server::Ceiling => self.note_cpu("rush, ceiling", cpu, run.answers),
        }
        Ok(())
    }

    /// Each round has fresh instances, which have yet to read the holders.
    async fn rush_among_holders(
        &mut self,
        sold_out: &mut Option<Range<i64>>,
    ) -> anyhow::Result<()> {
        self.bench.serve(self.product).await?;
        if sold_out.is_none() {
            self.fill(sold_out.insert(self.bench.vouchers(1, HOLDERS).await?).start, HOLDERS)
                .await?;
        }
        let Some(voucher) = sold_out else { return Ok(()) };
        let run = self.bench.wrk(self.bench.load(voucher, self.seconds)).await?;
        ensure!(run.refusals == run.answers, "somebody won");
        self.note("rush, 100,000 holders: answers/s", run.answers / run.seconds);
        let asked = self.bench.buyers_sent_to_redis().await?;
        self.note("rush, 100,000 holders: losers that reach Redis, %", 100.0 * asked / run.answers);
        Ok(())
    }

    /// Returns the orders that the vouchers now have, and how many were stored each second, from
    /// the first request to the last commit.
    pub async fn sell(&self, load: Load) -> anyhow::Result<(i64, f64)> {
        let vouchers = &load.vouchers.clone();
        let before = self.bench.until_stored(vouchers).await?;
        let run = self.bench.wrk(load).await?;
        self.bench.until_drained().await?;
        let (seconds, after) =
            (run.since_first_request(), self.bench.until_stored(vouchers).await?);
        ensure!(
            run.refusals == 0.0 && (after - before) as f64 >= run.answers,
            "not everyone won a new order"
        );
        Ok((after, (after - before) as f64 / seconds))
    }

    async fn wins(&mut self, name: &str, build: Server<'_>, vouchers: i64) -> anyhow::Result<()> {
        self.bench.serve(build).await?;
        let vouchers = self.bench.vouchers(vouchers, PLENTY).await?;
        let cpu = self.bench.cpu();
        let (orders, rate) = self.sell(self.bench.load(&vouchers, self.seconds)).await?;
        self.note(&format!("wins, {name}: stored/s"), rate);
        self.note_cpu(&format!("wins, {name}"), cpu, orders as f64);
        self.bench.close(&vouchers).await
    }

    async fn wins_with_rules(&mut self) -> anyhow::Result<()> {
        self.bench.serve(self.product).await?;
        let campaign = self.bench.stack.create_campaign(4).await?.id;
        let terms = serde_json::json!({"stock": PLENTY, "max_quantity": 2, "campaign_id": campaign, "requires": {"tier": ["gold"]}});
        let (voucher, cpu) = (self.bench.vouchers_with(1, terms).await?, self.bench.cpu());
        let body = r#"{"quantity": 2, "expected_price": 8000}"#;
        let (orders, rate) =
            self.sell(Load { body, ..self.bench.load(&voucher, self.seconds) }).await?;
        self.note("wins, all the rules: stored/s", rate);
        self.note_cpu("wins, all the rules", cpu, orders as f64);
        self.bench.close(&voucher).await
    }

    async fn textbook_wins(&mut self) -> anyhow::Result<()> {
        self.bench.serve(Server::Textbook).await?;
        let voucher = self.bench.textbook_voucher(PLENTY).await?;
        let run = self.bench.wrk(self.bench.load(&voucher, self.seconds)).await?;
        let orders = self.bench.until_textbook_stored(voucher.start, PLENTY, &run).await?;
        self.note("wins, textbook: stored/s", orders as f64 / run.since_first_request());
        Ok(())
    }

    /// A request that is answered with `201` has been stored.
    pub fn buy_and_wait(
        &self,
        voucher: i64,
    ) -> anyhow::Result<impl Fn() -> anyhow::Result<Buy> + use<>> {
        let (http, credentials) = (http_client()?, self.bench.stack.credentials.clone());
        let url = format!("{}/api/v1/vouchers/{voucher}/orders", self.bench.stack.url);
        Ok(move || {
            let request = http
                .post(&url)
                .bearer_auth(credentials.token(&unique_name())?)
                .header("Prefer", "wait=10");
            Ok(Box::pin(async move { Ok(request.send().await?.status() == 201) }) as Buy)
        })
    }

    /// wrk keeps up half the peak rate. Beside it, buyers who wait for `201` come on a fixed schedule.
    async fn latency(&mut self) -> anyhow::Result<()> {
        let [peak, ..] = spread(self.values("wins, seckill: stored/s"))
            .context("the peak is not known: add `wins`")?;
        self.bench.new_users()?;
        let voucher = self.bench.vouchers(1, PLENTY).await?;
        let (buy, mut buyers) = (self.buy_and_wait(voucher.start)?, JoinSet::new());
        let try_buying = async {
            tokio::time::sleep(Duration::from_millis(700)).await;
            let mut schedule = tokio::time::interval(Duration::from_millis(5));
            for _ in 0..(self.seconds - 1) * 200 {
                let (due, request) = (schedule.tick().await, buy()?);
                buyers.spawn(async move {
                    request.await.map(|stored| stored.then(|| due.elapsed().as_secs_f64() * 1e3))
                });
            }
            anyhow::Ok(())
        };
        // A request takes some 5 ms at this rate, which comes on top of the pause.
        let load = Load {
            pause_ms: ((256.0 * 2000.0 / peak) as u64).saturating_sub(5),
            ..self.bench.load(&voucher, self.seconds)
        };
        let (run, ()) = tokio::try_join!(self.bench.wrk(load), try_buying)?;

        let times: Option<Vec<_>> =
            buyers.join_all().await.into_iter().collect::<anyhow::Result<_>>()?;
        let mut times = times.context("an order was not stored in time")?;
        times.sort_by(f64::total_cmp);
        let orders = self.bench.until_stored(&voucher).await?;
        self.note("half rate: share of the peak", orders as f64 / run.seconds / peak);
        self.note("half rate: request to stored, median ms", times[times.len() / 2]);
        self.note("half rate: request to stored, p99 ms", times[times.len() * 99 / 100]);
        self.bench.close(&voucher).await
    }

    async fn overload(&mut self) -> anyhow::Result<()> {
        for connections in [256, 1280, 10_000] {
            self.bench.serve(self.product).await?;
            let (voucher, url) =
                (self.bench.vouchers(1, PLENTY).await?, self.bench.stack.instances[0].url.clone());
            let run = self
                .bench
                .wrk(Load { url, connections, ..self.bench.load(&voucher, self.seconds) })
                .await?;
            let name = format!("one instance, {connections} connections");
            self.note(&format!("{name}: wins/s"), (run.answers - run.refusals) / run.seconds);
            self.note(&format!("{name}: shed/s"), run.refusals / run.seconds);
            self.note(&format!("{name}: p99 ms"), run.p99_ms);
            self.note(&format!("{name}: peak MB"), self.bench.peak_megabytes());
            self.bench.until_stored(&voucher).await?;
            self.bench.close(&voucher).await?;
        }
        Ok(())
    }

    async fn chores(&mut self) -> anyhow::Result<()> {
        self.bench.serve(self.product).await?;
        let voucher = self.bench.vouchers(1, 100_001).await?;
        let db = self.bench.stores.db.0.clone();
        while self.bench.until_stored(&voucher).await? <= 100_000 {
            self.bench.new_users()?;
            self.bench.wrk(self.bench.load(&voucher, self.seconds)).await?;
        }
        let of_voucher = |query: &'static str| sqlx::query(query).bind(voucher.start).execute(&db);
        let last = sqlx::query_scalar("SELECT max(id) FROM orders WHERE voucher_id = $1");
        let last: i64 = last.bind(voucher.start).fetch_one(&db).await?;
        self.bench
            .operate("POST", &format!("orders/{last}/cancel"), &serde_json::json!({}))
            .await?;

        let buy = self.buy_and_wait(voucher.start)?;
        self.bench.stack.redis.nodes[0].ask::<()>(&["FLUSHALL", "ASYNC"]).await?;
        let wiped = Instant::now();
        eventually(PATIENCE, async || buy()?.await?.then_some(()).context("it does not sell"))
            .await?;
        self.note(
            "100,000 orders: seconds from a wipe to the next stored order",
            wiped.elapsed().as_secs_f64(),
        );

        let due = Instant::now() + Duration::from_secs(8);
        of_voucher("UPDATE orders SET pay_by = now() + interval '8 seconds' WHERE voucher_id = $1 AND status = 'unpaid'").await?;
        eventually(PATIENCE, async || {
            let gate = self.bench.stores.gates.keys.gate(seckill::domain::VoucherId(voucher.start));
            let taken: i64 = self
                .bench
                .stores
                .gates
                .redis
                .send(&gate, redis::cmd("HGET").arg(&gate).arg("taken"))
                .await?;
            (taken == 0).then_some(()).context("units are still out")
        })
        .await?;
        self.note(
            "100,000 orders: seconds from their deadline until all are back on sale",
            due.elapsed().as_secs_f64(),
        );
        self.bench.close(&voucher).await
    }

    async fn million(&mut self) -> anyhow::Result<()> {
        self.bench.serve(self.product).await?;
        let voucher = self.bench.vouchers(1, PLENTY).await?;
        let redis_bytes = async |bench: &Bench| {
            let info: redis::InfoDict = bench.stack.redis.nodes[0].ask(&["INFO", "memory"]).await?;
            info.get::<f64>("used_memory").context("INFO has no used_memory")
        };
        let (empty, mut orders, mut runs_at_full_size) = (redis_bytes(&self.bench).await?, 0, 0);
        while runs_at_full_size < 3 {
            self.bench.new_users()?;
            let (after, rate) = self.sell(self.bench.load(&voucher, self.seconds)).await?;
            if orders < 150_000 {
                self.note("at 100,000 orders: stored/s", rate);
            } else if orders >= 950_000 {
                runs_at_full_size += 1;
                self.note("at 1,000,000 orders: stored/s", rate);
                self.note(
                    "at 1,000,000 orders: bytes of Redis each",
                    (redis_bytes(&self.bench).await? - empty) / after as f64,
                );
            }
            orders = after;
        }

        self.bench.serve(self.product).await?;
        let (stack, began, mut lines) = (&self.bench.stack, Instant::now(), 0);
        let export = http_client()?
            .get(format!("{}/api/v1/admin/orders.csv?voucher_id={}", stack.url, voucher.start));
        let mut export =
            export.bearer_auth(&stack.credentials.admin_key).timeout(PATIENCE).send().await?;
        while let Some(chunk) = export.chunk().await? {
            lines += chunk.iter().filter(|byte| **byte == b'\n').count() as i64;
        }
        ensure!(lines == orders + 1, "the export has {lines} lines for {orders} orders");
        self.note("export: rows/s", orders as f64 / began.elapsed().as_secs_f64());
        self.note("export: peak MB", self.bench.peak_megabytes());
        self.bench.close(&voucher).await
    }
}

/// Tells whether the answer was `201`.
pub type Buy = std::pin::Pin<Box<dyn Future<Output = anyhow::Result<bool>> + Send>>;
