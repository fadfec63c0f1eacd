//! 100,000 people click for 1,000 vouchers in the same second.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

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
            let (mut slowest, cpu) = (Duration::ZERO, self.bench.cpu());
            let seen = tokio::select! {
                seen = crowd => seen?,
                failure = self.keep_operating(vouchers.start + 1, &mut slowest), if is_product => return failure,
            };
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
                    &format!("{name}: the slowest payment or pause, ms"),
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

    /// Buys for a user, pays, pauses and resumes, each on a new connection to the operators' port.
    async fn keep_operating(&self, voucher: i64, slowest: &mut Duration) -> anyhow::Result<()> {
        let stack = &self.bench.stack;
        let mut operate = async |method: &str, path: String, body| {
            let url = format!("{}/api/v1/admin/{path}", stack.operators_url);
            let request =
                self.bench.http.request(method.parse()?, url).header("Connection", "close");
            let (request, began) =
                (request.bearer_auth(&stack.credentials.admin_key).json(&body), Instant::now());
            let answer: serde_json::Value =
                request.send().await?.error_for_status()?.json().await?;
            *slowest = began.elapsed().max(*slowest);
            tokio::time::sleep(Duration::from_millis(100)).await;
            anyhow::Ok(answer["id"].as_str().unwrap_or_default().to_owned())
        };
        tokio::time::sleep(BEGINS_IN).await;
        for user in 0.. {
            let order =
                operate("POST", format!("vouchers/{voucher}/orders"), json!({"user_id": user}))
                    .await?;
            operate(
                "POST",
                format!("orders/{order}/pay"),
                json!({"payment_id": order, "amount": 8000}),
            )
            .await?;
            for paused in [true, false] {
                operate("PATCH", format!("vouchers/{voucher}"), json!({"paused": paused})).await?;
            }
        }
        Ok(())
    }
}
