//! Scripts against people, once first come, first served, and once through a line.

use std::time::Duration;

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use futures_util::future::try_join_all;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::Shop;
use crate::infra::unique_name;

const UNITS: usize = 60;
const SCRIPTS: usize = 100;
const PEOPLE: usize = 600;
const LEAD: Duration = Duration::from_secs(4);

#[derive(Serialize)]
pub struct Contest {
    scripts: usize,
    people: usize,
    first_come: Winners,
    line: Winners,
}

#[derive(Serialize)]
struct Winners {
    scripts: usize,
    people: usize,
}

struct Contested<'a> {
    shop: &'a Shop,
    url: String,
    start: Instant,
    has_line: bool,
}

pub async fn run(shop: &Shop) -> anyhow::Result<Contest> {
    let (first_come, line) = (sell(shop, false).await?, sell(shop, true).await?);
    Ok(Contest { scripts: SCRIPTS, people: PEOPLE, first_come, line })
}

async fn sell(shop: &Shop, has_line: bool) -> anyhow::Result<Winners> {
    let (start, starts_at) = (Instant::now() + LEAD, Utc::now() + LEAD);
    let terms = json!({
        "title": if has_line { "Scripts against people, in a line" } else { "Scripts against people" },
        "unlisted": true, "stock": UNITS, "price": 0, "line": has_line.then(|| json!({})),
        "starts_at": starts_at, "ends_at": starts_at + TimeDelta::minutes(1),
    });
    let create = shop.http.post(format!("{}/api/v1/admin/vouchers", shop.url)).json(&terms);
    let voucher: Value =
        create.bearer_auth(&shop.credentials.admin_key).send().await?.json().await?;
    let id = voucher["id"].as_str().context("the voucher was refused")?;
    let sale =
        Contested { shop, url: format!("{}/api/v1/vouchers/{id}", shop.url), start, has_line };

    let (scripts, people) = tokio::try_join!(
        try_join_all((0..SCRIPTS).map(|_| sale.compete(true))),
        try_join_all((0..PEOPLE).map(|_| sale.compete(false))),
    )?;
    let count = |outcomes: Vec<bool>| outcomes.into_iter().filter(|has_won| *has_won).count();
    Ok(Winners { scripts: count(scripts), people: count(people) })
}

impl Contested<'_> {
    /// A script is there first, and asks without pause. A person needs a moment to click.
    async fn compete(&self, is_script: bool) -> anyhow::Result<bool> {
        let token = self.shop.credentials.token(&unique_name())?;
        let ask = async |method, path: &str| {
            let request = self.shop.http.request(method, format!("{}/{path}", self.url));
            anyhow::Ok(request.bearer_auth(&token).send().await?.json::<Value>().await?)
        };
        let moment =
            Duration::from_millis(if is_script { 0 } else { rand::random_range(300..3000) });
        if !self.has_line {
            sleep_until(self.start + moment).await;
            loop {
                let answer = ask(Method::POST, "orders").await?;
                if answer["code"] != "not_started" {
                    return Ok(answer["id"].is_string());
                }
            }
        }
        sleep(moment).await;
        ask(Method::PUT, "entries/mine").await?;
        sleep_until(self.start + moment).await;
        for _ in 0..100 {
            if let Some(rank) = ask(Method::GET, "entries/mine").await?["rank"].as_u64() {
                return Ok(rank <= UNITS as u64);
            }
            sleep(Duration::from_millis(300)).await;
        }
        anyhow::bail!("the line was not drawn")
    }
}
