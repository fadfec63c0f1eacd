//! 100,000 people click for 1,000 vouchers in the same second.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::FutureExt;
use seckill::infra::unique_name;
use serde_json::{Value, json};

use crate::bench::Server;
use crate::crowd::{BEGINS_IN, Crowd};
use crate::works::{Session, UNITS};

pub const PEOPLE: usize = 100_000;

impl Session<'_> {
    pub async fn headline(&mut self, name: &str, round: usize) -> anyhow::Result<()> {
        let mut servers = [("ceiling", Server::Ceiling), ("seckill", self.product)];
        servers.rotate_left(round % 2);
        for (rival, server) in servers {
            self.bench.serve(server).await?;
            let is_product = matches!(server, Server::Seckill(_));
            let vouchers = if is_product { self.bench.vouchers(2, UNITS).await? } else { 1..3 };
            let crowd = self.bench.crowd(Crowd {
                server: self.bench.stack.url.trim_start_matches("http://").parse()?,
                voucher: vouchers.start,
                people: PEOPLE,
                arrive_within: Duration::from_secs(1),
                is_for_line: false,
                leave_after: Duration::from_secs(60),
            });
            let (is_crowded, cpu) = (Cell::new(true), self.bench.cpu());
            let crowd = crowd.inspect(|_| is_crowded.set(false));
            let operator = async {
                match is_product {
                    true => self.operate_while(&is_crowded, vouchers.start + 1).await,
                    false => Ok(Duration::ZERO),
                }
            };
            let (seen, slowest) = tokio::try_join!(crowd, operator)?;
            let name = format!("{name}, {rival}");
            self.note(
                &format!("{name}: seconds to the last answer"),
                seen.last_answer.as_secs_f64(),
            );
            self.note(
                &format!("{name}: people with no answer in a minute"),
                (PEOPLE - seen.answered) as f64,
            );
            self.note(&format!("{name}: retries"), seen.retries as f64);
            self.note_cpu(&name, cpu, PEOPLE as f64);
            if is_product {
                let asked = self.bench.buyers_sent_to_redis().await?;
                self.note(
                    &format!("{name}: people who reach Redis, %"),
                    100.0 * asked / PEOPLE as f64,
                );
                self.note(
                    &format!("{name}: the slowest payment, redemption or pause, ms"),
                    slowest.as_secs_f64() * 1e3,
                );
                let stored = self.bench.until_stored(&(vouchers.start..vouchers.start + 1)).await?;
                ensure!(
                    (seen.won as i64, stored) == (UNITS, UNITS),
                    "{} won, and {stored} are stored",
                    seen.won
                );
                self.bench.audit(&vouchers).await?;
            }
        }
        Ok(())
    }

    /// Buys for a user, pays, redeems with a till's key, pauses and resumes, each on a new connection to the
    /// operators' port. Returns the longest that one took.
    async fn operate_while(
        &self,
        is_crowded: &Cell<bool>,
        voucher: i64,
    ) -> anyhow::Result<Duration> {
        let (stack, mut slowest) = (&self.bench.stack, Duration::ZERO);
        let mut ask = async |key: &str, method: &str, path: &str, body: Value| {
            let url = format!("{}/api/v1/admin/{path}", stack.operators_url);
            let request =
                self.bench.http.request(method.parse()?, url).header("Connection", "close");
            let (request, began) = (request.bearer_auth(key).json(&body), Instant::now());
            let answer: Value = request.send().await?.error_for_status()?.json().await?;
            slowest = began.elapsed().max(slowest);
            tokio::time::sleep(Duration::from_millis(100)).await;
            anyhow::Ok(answer)
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (admin, voucher) = (&stack.credentials.admin_key, format!("vouchers/{voucher}"));
        let till = json!({"name": unique_name(), "scopes": ["redeem"]});
        let till = text(&ask(admin, "POST", "keys", till).await?["secret"]);
        tokio::time::sleep(BEGINS_IN).await;
        for user in (0..).take_while(|_| is_crowded.get()) {
            let buyer = json!({"user_id": user});
            let order = text(&ask(admin, "POST", &format!("{voucher}/orders"), buyer).await?["id"]);
            let payment = json!({"payment_id": order, "amount": 8000});
            let paid = ask(admin, "POST", &format!("orders/{order}/pay"), payment).await?;
            let visit = json!({"code": paid["redemption_code"], "redemption_id": "1"});
            ask(&till, "POST", "redemptions", visit).await?;
            for paused in [true, false] {
                ask(admin, "PATCH", &voucher, json!({"paused": paused})).await?;
            }
        }
        Ok(slowest)
    }
}
