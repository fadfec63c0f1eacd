//! What must not slow down as orders and vouchers pile up. The orders are written straight into Postgres.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use seckill::domain::{OrderId, Tick, VoucherId};
use seckill::tools::stack::eventually;
use serde_json::Value;

use crate::bench::{PATIENCE, PLENTY};
use crate::works::{Session, spread};

pub const MILLION: i64 = 1_000_000;

/// Free vouchers that are on sale.
pub fn sheet(rows: Range<usize>, stock: u32) -> String {
    let row = |n| format!("e{n},Voucher {n},{stock},0,2020-01-01T00:00Z\n");
    format!("external_id,title,stock,price,starts_at\n{}", String::from_iter(rows.map(row)))
}

impl Session<'_> {
    pub async fn sql(&self, statements: String) -> anyhow::Result<()> {
        Ok(sqlx::raw_sql(sqlx::AssertSqlSafe(statements))
            .execute(&self.bench.stores.db.0)
            .await
            .map(drop)?)
    }

    /// The first 300 stay `paid`, and so are the hardest to find.
    pub async fn add_orders(
        &self,
        voucher: i64,
        first: i64,
        count: i64,
        status: &str,
    ) -> anyhow::Result<()> {
        let id = |tick| OrderId::new(Tick(tick), VoucherId(voucher).shard()).0;
        let (base, step, last) = (id(0), id(1) - id(0), first + count - 1);
        self.sql(format!(
            "BEGIN; SET LOCAL session_replication_role = replica;
             INSERT INTO orders (id, voucher_id, user_id, generation, seq, price, currency, created_at, updated_at, paid_at, status, edition)
             SELECT {base} + n * {step}, {voucher}, 'usr_' || lpad(n::text, 32, '0'), 1, n, 8000, 'CNY', at, at, at,
                 CASE WHEN n <= 300 THEN 'paid' ELSE '{status}' END, 0
             FROM generate_series({first}::bigint, {last}) AS n, LATERAL (SELECT timestamptz '2020-01-01' + n * interval '1 second' AS at) AS time;
             COMMIT; ANALYZE orders"
        ))
        .await
    }

    /// Gives a voucher so many holders, in Redis too.
    pub async fn fill(&mut self, voucher: i64, holders: i64) -> anyhow::Result<()> {
        // The numbers below these are `history`'s.
        self.add_orders(voucher, 10 * MILLION + self.filled, holders, "redeemed").await?;
        self.filled += holders;
        self.sql(format!(
            "UPDATE tallies SET taken = {holders} WHERE id = {voucher}; UPDATE vouchers SET needs_rebuild = true WHERE id = {voucher}"
        ))
        .await?;
        eventually(PATIENCE, async || {
            let id = VoucherId(voucher);
            let gates = self.bench.stores.gates.inspect(id.shard(), &[id.into()]).await?.gates;
            ensure!(gates[0].taken == holders, "Redis does not hold them yet");
            Ok(())
        })
        .await?;
        self.sql("VACUUM orders".into()).await?;
        self.sql("CHECKPOINT".into()).await
    }

    /// Returns what it did with each row.
    pub async fn import(
        &self,
        query: &str,
        file: impl Into<reqwest::Body>,
    ) -> anyhow::Result<Vec<u8>> {
        let stack = &self.bench.stack;
        let import = self
            .bench
            .http
            .post(format!("{}/api/v1/admin/vouchers/import?{query}", stack.instances[0].url));
        let import = import.bearer_auth(&stack.credentials.admin_key).body(file).timeout(PATIENCE);
        Ok(import.send().await?.error_for_status()?.bytes().await?.into())
    }

    /// Leaves the stack with a large catalogue on sale, and a million orders. Returns their voucher.
    pub async fn age(&mut self) -> anyhow::Result<i64> {
        self.bench.serve(self.product).await?;
        let large = self.bench.vouchers(1, PLENTY).await?.start;
        self.fill(large, MILLION).await?;
        for first in [0, 10_000] {
            self.import("", sheet(first..first + 10_000, 1_000_000)).await?;
        }
        self.sql("VACUUM ANALYZE".into()).await.map(|()| large)
    }

    pub async fn rest(&mut self, name: &str) -> anyhow::Result<()> {
        const SECONDS: u32 = 10;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let (profile, before) = (self.bench.begin_profile().await?, self.bench.cpu());
        tokio::time::sleep(Duration::from_secs(SECONDS.into())).await;
        let mut all = 0.0;
        for ((part, after), (_, before)) in self.bench.cpu().into_iter().zip(before) {
            let share = (after - before) * 100.0 / f64::from(SECONDS);
            self.note(&format!("at rest, {name}: % of a core for {part}"), share);
            all += share;
        }
        self.note(&format!("at rest, {name}: % of a core"), all);
        self.bench.show_profile(profile, "each second at rest", SECONDS.into()).await.map(drop)
    }

    /// The median of five, and the answer.
    async fn time_reading(&self, path: &str) -> anyhow::Result<(f64, Value)> {
        let (stack, mut times, mut answer) = (&self.bench.stack, Vec::new(), Value::Null);
        for _ in 0..5 {
            let (request, began) =
                (self.bench.http.get(format!("{}/api/v1/admin/{path}", stack.url)), Instant::now());
            answer = request
                .bearer_auth(&stack.credentials.admin_key)
                .send()
                .await?
                .error_for_status()?
                .json()
                .await?;
            times.push(began.elapsed().as_secs_f64() * 1e3);
        }
        Ok((spread(&times).context("nothing was timed")?[0], answer))
    }

    async fn lists(&mut self, millions: i64) -> anyhow::Result<()> {
        let since =
            sqlx::query_scalar("SELECT to_json(now()) #>> '{}'").fetch_one(&self.bench.stores.db.0);
        let since: String = since.await?;
        self.sql("UPDATE orders SET updated_at = now() + interval '1 second' WHERE id IN (SELECT id FROM orders ORDER BY id LIMIT 5000)".into()).await?;
        let changed = format!("updated_since={}", since.replace('+', "%2B"));
        for (name, query) in [
            ("a rare status", "status=paid"),
            ("a common status", "status=redeemed"),
            ("5,000 old changes", &changed),
            ("all changes", "updated_since=2019-01-01T00:00:00Z"),
        ] {
            let (ms, page) = self.time_reading(&format!("orders?{query}")).await?;
            ensure!(page["has_more"] == true, "{query} found too few");
            self.note(&format!("{millions} million orders: ms to list {name}"), ms);
        }
        Ok(())
    }

    pub async fn history(&mut self) -> anyhow::Result<()> {
        self.bench.serve(self.product).await?;
        let large = self.bench.vouchers(1, PLENTY).await?;
        self.bench.end(&large).await?;
        let voucher = large.start;
        self.add_orders(voucher, 1, MILLION, "redeemed").await?;
        self.sql(format!(
            "INSERT INTO order_history (order_id, at, units, amount, spent, version, status, what, shop_id, currency)
             SELECT id, created_at, 1, price, step.version - 2, step.version, what, what, 'shop ' || seq % 20, currency
             FROM (SELECT id, created_at, price, seq, currency FROM orders WHERE voucher_id = {voucher}) AS sold,
                 (VALUES (2, 'paid'), (3, 'redeemed')) AS step (version, what);
             ANALYZE order_history"
        ))
        .await?;
        let (ms, days) = self
            .time_reading("settlements?from=2019-12-31&to=2020-01-31&time_zone=Europe/Berlin")
            .await?;
        let paid: i64 = days["data"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|day| day["paid_units"].as_i64())
            .sum();
        ensure!(paid == MILLION, "the settlement has {paid} units");
        self.note("1 million orders: ms to settle them", ms);
        self.lists(1).await?;

        self.add_orders(voucher, MILLION + 1, MILLION, "redeemed").await?;
        self.rebuild_beside_a_sale(voucher).await?;
        self.add_orders(voucher, 2 * MILLION + 1, 2 * MILLION, "expired").await?;
        self.lists(4).await
    }

    async fn rebuild_beside_a_sale(&mut self, voucher: i64) -> anyhow::Result<()> {
        let neighbours = self.bench.vouchers(16, PLENTY).await?;
        let (buy, buy_large) = (self.buy_and_wait(voucher + 16)?, self.buy_and_wait(voucher)?);
        self.sql(format!("UPDATE tallies SET taken = 2 * {MILLION} WHERE id = {voucher}; UPDATE vouchers SET ends_at = NULL, archived = false WHERE id = {voucher}")).await?;
        let (began, mut slowest) = (Instant::now(), Duration::ZERO);
        let keep_buying = async {
            loop {
                let began = Instant::now();
                ensure!(buy()?.await?, "another voucher in the shard did not sell");
                slowest = slowest.max(began.elapsed());
            }
        };
        tokio::select! {
            sold = eventually(PATIENCE, async || buy_large()?.await?.then_some(()).context("it does not sell")) => sold?,
            failure = keep_buying => return failure,
        };
        self.note("2 million orders: seconds to rebuild their gate", began.elapsed().as_secs_f64());
        self.note(
            "2 million orders: the slowest 201 in that shard meanwhile, ms",
            slowest.as_secs_f64() * 1e3,
        );
        self.bench.until_stored(&neighbours).await?;
        self.bench.end(&(voucher..neighbours.end)).await
    }

    pub async fn catalogue(&mut self) -> anyhow::Result<()> {
        self.bench.serve(self.product).await?;
        let mut made = 0;
        for total in [1000, 10_000, 100_000] {
            let mut last = 0;
            while made < total {
                let (rows, began) = ((total - made).min(5000), Instant::now());
                let new = sheet(100_000 + made..100_000 + made + rows, 10);
                let imported: Value = serde_json::from_slice(&self.import("", new).await?)?;
                last = imported["rows"][rows - 1]["id"]
                    .as_str()
                    .context("no voucher was made")?
                    .parse()?;
                made += rows;
                if rows == 5000 {
                    self.note("seconds to import 5,000 rows", began.elapsed().as_secs_f64());
                }
            }
            for _ in 0..3 {
                // A new voucher is not rebuilt for a second.
                tokio::time::sleep(Duration::from_secs(2)).await;
                self.bench.stack.redis.nodes[0].ask::<()>(&["FLUSHALL", "ASYNC"]).await?;
                for (voucher, when) in
                    [(last, "after a wipe"), (last - 1, "of another, a second later")]
                {
                    let (buy, began) = (self.buy_and_wait(voucher)?, Instant::now());
                    eventually(PATIENCE, async || {
                        buy()?.await?.then_some(()).context("it does not sell")
                    })
                    .await?;
                    self.note(
                        &format!("{total} vouchers: seconds to a first win {when}"),
                        began.elapsed().as_secs_f64(),
                    );
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
        Ok(())
    }
}
