//! A standby that is a minute behind is promoted, among a million orders.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use seckill::infra::unique_name;
use seckill::tools::stack::{Credentials, eventually};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::bench::{PATIENCE, PLENTY};
use crate::large::MILLION;
use crate::works::Session;

const BUYERS_A_SECOND: u32 = 500;
const BOOKS: &str = "SELECT count(*), sum(amount)::bigint FROM order_history";

/// Every buyer pays. One in four redeems, and one in ten is refunded.
async fn visit(
    http: reqwest::Client,
    credentials: Credentials,
    api: String,
    voucher: i64,
    number: u32,
) -> anyhow::Result<()> {
    let buy = http.post(format!("{api}/vouchers/{voucher}/orders")).header("Prefer", "wait=10");
    let order: Value = buy
        .bearer_auth(credentials.token(&format!("usr_{}", unique_name()))?)
        .send()
        .await?
        .json()
        .await?;
    let id = order["id"].as_str().context("a buyer was refused")?;
    let operate = async |path: String, body: Value| {
        let request = http.post(format!("{api}/admin/{path}")).bearer_auth(&credentials.admin_key);
        request.json(&body).send().await?.error_for_status()?.json::<Value>().await
    };
    let paid = operate(
        format!("orders/{id}/pay"),
        json!({"payment_id": format!("pay_{}", unique_name()), "amount": 8000}),
    )
    .await?;
    match number % 20 {
        0..5 => {
            operate(
                "redemptions".into(),
                json!({"code": paid["redemption_code"], "redemption_id": "1"}),
            )
            .await?
        }
        5..7 => operate(format!("orders/{id}/refund"), json!({"refund_due": false})).await?,
        _ => paid,
    };
    Ok(())
}

impl Session<'_> {
    pub async fn rollback(&mut self) -> anyhow::Result<()> {
        self.bench.serve(self.product).await?;
        let vouchers = self.bench.vouchers(1, PLENTY).await?;
        let voucher = vouchers.start;
        self.fill(voucher, MILLION).await?;

        let stack = &mut self.bench.stack;
        let mut standby = stack.postgres.lay_out_spare(&mut stack.home)?;
        for instance in &mut stack.instances {
            instance.process.stop().await;
            instance.set("DATABASE_URL", &stack.postgres.url_of_both(&standby));
        }
        try_join_all(stack.instances.iter_mut().map(|instance| instance.process.start())).await?;
        standby.copy(&stack.postgres).await?;

        let size = ["MEMORY", "USAGE", &self.bench.stores.gates.keys.journal(), "SAMPLES", "0"];
        let empty: f64 = stack.redis.nodes[0].ask(&size).await?;
        let (api, mut visits) = (format!("{}/api/v1", stack.url), JoinSet::new());
        let mut arrivals = tokio::time::interval(Duration::from_secs(1) / BUYERS_A_SECOND);
        for number in 0..60 * BUYERS_A_SECOND {
            arrivals.tick().await;
            visits.spawn(visit(
                self.bench.http.clone(),
                stack.credentials.clone(),
                api.clone(),
                voucher,
                number,
            ));
        }
        visits.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        let bytes = stack.redis.nodes[0].ask::<f64>(&size).await? - empty;
        let before: (i64, i64) = sqlx::query_as(BOOKS).fetch_one(&self.bench.stores.db.0).await?;

        stack.postgres.process.kill();
        standby.promote().await?;
        let began = Instant::now();
        stack.postgres = standby;
        let is_in_use = "SELECT compared_life = postgres_life() FROM rollback_check";
        eventually(PATIENCE, async || {
            stack.postgres.holds(is_in_use).await?.then_some(()).context("it is not in use")
        })
        .await?;
        self.note(
            "rollback: seconds from the promotion until Postgres is in use",
            began.elapsed().as_secs_f64(),
        );
        self.note(
            "rollback: the journal's bytes for each paid order",
            bytes / f64::from(60 * BUYERS_A_SECOND),
        );

        self.bench.serve(self.product).await?;
        let after: (i64, i64) = sqlx::query_as(BOOKS).fetch_one(&self.bench.stores.db.0).await?;
        ensure!(after == before, "the history had {before:?}, and has {after:?}");
        self.bench.end(&vouchers).await
    }
}
