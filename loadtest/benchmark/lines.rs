//! What is measured of a line.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use seckill::tools::stack::eventually;
use serde_json::json;

use crate::bench::{Load, PATIENCE, PLENTY};
use crate::works::Session;

const UNITS: i64 = 1000;

impl Session<'_> {
    async fn open_line(&mut self, max_entries: i64) -> anyhow::Result<Range<i64>> {
        self.bench.serve(self.product).await?;
        let terms = json!({"stock": UNITS, "starts_at": "2999-01-01T00:00:00Z", "line": {"max_entries": max_entries}});
        self.bench.vouchers_with(1, terms).await
    }

    /// Returns the entries that the line now has, and how long it took to store the new ones.
    async fn enter(&self, line: &Range<i64>) -> anyhow::Result<(i64, f64)> {
        let load = Load {
            route: "PUT /api/v1/vouchers/%d/entries/mine",
            ..self.bench.load(line, self.seconds)
        };
        let run = self.bench.wrk(load).await?;
        self.bench.until_drained().await?;
        let seconds = run.since_first_request();
        let count = sqlx::query_scalar("SELECT count(*) FROM entries WHERE voucher_id = $1")
            .bind(line.start);
        Ok((count.fetch_one(&self.bench.stores.db.0).await?, seconds))
    }

    /// Returns the time from the start until the first 1,000 have their orders in Postgres.
    async fn start(&self, line: &Range<i64>) -> anyhow::Result<f64> {
        let (start, began) = (json!({"starts_at": "2020-01-01T00:00:00Z"}), Instant::now());
        self.bench.operate("PATCH", &format!("vouchers/{}", line.start), &start).await?;
        eventually(PATIENCE, async || {
            let taken =
                sqlx::query_scalar("SELECT taken FROM tallies WHERE id = $1").bind(line.start);
            let taken: i64 = taken.fetch_one(&self.bench.stores.db.0).await?;
            (taken == UNITS)
                .then(|| began.elapsed().as_secs_f64())
                .context("the line is not served")
        })
        .await
    }

    pub async fn line(&mut self) -> anyhow::Result<()> {
        let line = self.open_line(2_000_000).await?;
        let cpu = self.bench.cpu();
        let (entries, seconds) = self.enter(&line).await?;
        self.note("line: entries stored/s", entries as f64 / seconds);
        self.note_cpu("line, entering", cpu, entries as f64);
        self.start(&line).await?;

        // Only those who have entered ask, again and again, while some of the winners pay.
        self.bench.keep_users(entries as usize - 1000)?;
        let orders =
            sqlx::query_scalar("SELECT id FROM orders WHERE voucher_id = $1").bind(line.start);
        let orders: Vec<i64> = orders.fetch_all(&self.bench.stores.db.0).await?;
        let pay = async {
            let mut slowest = Duration::ZERO;
            for order in &orders[..self.seconds as usize * 5] {
                tokio::time::sleep(Duration::from_millis(150)).await;
                let (payment, began) =
                    (json!({"payment_id": order.to_string(), "amount": 8000}), Instant::now());
                self.bench.operate("POST", &format!("orders/{order}/pay"), &payment).await?;
                slowest = slowest.max(began.elapsed());
            }
            Ok(slowest)
        };
        let load = Load {
            route: "GET /api/v1/vouchers/%d/entries/mine",
            ..self.bench.load(&line, self.seconds)
        };
        let (run, slowest) = tokio::try_join!(self.bench.wrk(load), pay)?;
        ensure!(run.refusals == 0.0, "{} were not told their place", run.refusals);
        self.note("line: places answered/s", run.answers / run.seconds);
        self.note("line: the slowest payment meanwhile, ms", slowest.as_secs_f64() * 1e3);
        self.bench.close(&line).await
    }

    pub async fn draw(&mut self, entries: i64) -> anyhow::Result<()> {
        let line = self.open_line(entries).await?;
        while self.enter(&line).await?.0 < entries {
            self.bench.new_users()?;
        }
        let neighbours = self.bench.vouchers(16, PLENTY).await?;
        let buy = self.buy_and_wait(line.start + 16)?;
        let mut slowest = Duration::ZERO;
        let keep_buying = async {
            loop {
                let began = Instant::now();
                ensure!(buy()?.await?, "another voucher in the shard did not sell");
                slowest = slowest.max(began.elapsed());
            }
        };
        let seconds = tokio::select! {
            seconds = self.start(&line) => seconds?,
            failure = keep_buying => return failure,
        };
        self.note(&format!("{entries} entries: seconds until 1,000 are served"), seconds);
        self.note(
            &format!("{entries} entries: the slowest 201 in its shard, ms"),
            slowest.as_secs_f64() * 1e3,
        );
        self.note(&format!("{entries} entries: peak MB"), self.bench.peak_megabytes());
        self.bench.until_stored(&neighbours).await?;
        self.bench.close(&(line.start..neighbours.end)).await
    }
}
