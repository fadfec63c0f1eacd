//! How a sale fares beside other work on the same instance, and in the same shard.

use std::io::{Cursor, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use seckill::infra::unique_name;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use crate::bench::{PATIENCE, PLENTY};
use crate::crowd::Crowd;
use crate::large::sheet;
use crate::works::Session;

const BUYERS_A_SECOND: u32 = 25;
const PAGES_A_SECOND: u32 = 230;

#[derive(Clone, Copy)]
enum Disturbance {
    Line,
    Workbooks,
    Import,
    Exports,
    Storefront,
}

impl Session<'_> {
    /// `large` is a voucher with many orders, among those of [`sheet`].
    pub async fn neighbours(&mut self, large: i64, round: usize) -> anyhow::Result<()> {
        for (name, disturbance) in [
            ("14,000 who wait in a line", Disturbance::Line),
            ("two workbooks", Disturbance::Workbooks),
            ("10,000 changed rows", Disturbance::Import),
            ("20 slow exports", Disturbance::Exports),
            ("a storefront", Disturbance::Storefront),
        ] {
            self.bench.serve(self.product).await?;
            let terms = json!({"stock": 1000, "starts_at": "2999-01-01T00:00:00Z", "line": {}});
            let line = self.bench.vouchers_with(1, terms).await?.start;
            self.bench.vouchers(16, PLENTY).await?;
            let (workbook, redis, began) = (workbook()?, self.bench.cpu()[2].1, Instant::now());
            let disturb = async {
                match disturbance {
                    Disturbance::Line => self.wait_in_line(line).await,
                    Disturbance::Workbooks => {
                        let import = || self.import("dry_run=true", workbook.clone());
                        tokio::try_join!(import(), import()).map(drop)
                    }
                    Disturbance::Import => {
                        self.import("", sheet(0..10_000, 2_000_000 + round as u32)).await.map(drop)
                    }
                    Disturbance::Exports => {
                        try_join_all((0..20).map(|_| self.export_slowly(large))).await.map(drop)
                    }
                    Disturbance::Storefront => self.browse(large).await,
                }
            };
            // One of the sheet's own vouchers in that shard sells meanwhile.
            let in_sheet = large + 16 + (line - large) % 16;
            let mut visits = JoinSet::new();
            tokio::select! {
                done = disturb => done?,
                failure = self.keep_buying(line + 16, in_sheet, &mut visits) => return failure,
            }
            let busy = (self.bench.cpu()[2].1 - redis) / began.elapsed().as_secs_f64();
            let visits = visits.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
            let name = format!("beside {name}");
            for (step, what) in ["201", "payment"].into_iter().enumerate() {
                let mut times = Vec::from_iter(visits.iter().flatten().map(|times| times[step]));
                times.sort();
                let p99 = times.get(times.len() * 99 / 100).context("nobody was served")?;
                self.note(&format!("{name}: p99 of a {what}, ms"), p99.as_secs_f64() * 1e3);
            }
            self.note(
                &format!("{name}: refused"),
                visits.iter().filter(|times| times.is_none()).count() as f64,
            );
            self.note(&format!("{name}: peak MB"), self.bench.peak_megabytes());
            self.note(&format!("{name}: Redis busy, %"), 100.0 * busy);
            self.note(&format!("{name}: seconds"), began.elapsed().as_secs_f64());
            self.bench.until_drained().await?;
        }
        Ok(())
    }

    /// Each visit gives the times of its `201` and of its payment, unless one was refused.
    async fn keep_buying(
        &self,
        voucher: i64,
        other: i64,
        visits: &mut JoinSet<anyhow::Result<Option<[Duration; 2]>>>,
    ) -> anyhow::Result<()> {
        let (stack, mut arrivals) =
            (&self.bench.stack, interval(Duration::from_secs(1) / BUYERS_A_SECOND));
        loop {
            let (due, http, key) = (
                arrivals.tick().await,
                self.bench.http.clone(),
                stack.credentials.admin_key.clone(),
            );
            let (api, token) = (
                format!("{}/api/v1", stack.instances[0].url),
                stack.credentials.token(&unique_name())?,
            );
            visits.spawn(async move {
                let buy =
                    |id: i64| http.post(format!("{api}/vouchers/{id}/orders")).bearer_auth(&token);
                let (won, beside) = tokio::try_join!(
                    buy(voucher).header("Prefer", "wait=10").send(),
                    buy(other).send()
                )?;
                if won.status() != 201 || beside.status() != 202 {
                    return Ok(None);
                }
                let (order, stored) = (won.json::<Value>().await?["id"].take(), due.elapsed());
                let pay = http
                    .post(format!("{api}/admin/orders/{}/pay", order.as_str().unwrap_or_default()));
                let paid = pay
                    .bearer_auth(key)
                    .json(&json!({"payment_id": order, "amount": 8000}))
                    .send()
                    .await?;
                Ok((paid.status() == 200).then(|| [stored, due.elapsed() - stored]))
            });
        }
    }

    async fn wait_in_line(&self, line: i64) -> anyhow::Result<()> {
        let crowd = Crowd {
            server: ([127, 0, 0, 1], self.bench.stack.instances[0].port).into(),
            voucher: line,
            people: 14_000,
            arrive_within: Duration::from_secs(5),
            is_for_line: true,
            leave_after: Duration::from_secs(12),
        };
        let entered = self.bench.crowd(crowd).await?.won;
        ensure!(entered == 14_000, "only {entered} entered");
        Ok(())
    }

    async fn export_slowly(&self, voucher: i64) -> anyhow::Result<()> {
        let stack = &self.bench.stack;
        let export = self.bench.http.get(format!(
            "{}/api/v1/admin/orders.csv?voucher_id={voucher}",
            stack.instances[0].url
        ));
        let mut export = export
            .bearer_auth(&stack.credentials.admin_key)
            .timeout(PATIENCE)
            .send()
            .await?
            .error_for_status()?;
        let read = async {
            while let Some(chunk) = export.chunk().await? {
                sleep(Duration::from_micros(5) * chunk.len() as u32).await;
            }
            anyhow::Ok(())
        };
        timeout(Duration::from_secs(self.seconds), read).await.unwrap_or(Ok(()))
    }

    /// Full pages, no two alike.
    async fn browse(&self, before_all: i64) -> anyhow::Result<()> {
        let (mut arrivals, mut pages) =
            (interval(Duration::from_secs(1) / PAGES_A_SECOND), JoinSet::new());
        for number in 0..i64::from(PAGES_A_SECOND) * self.seconds as i64 {
            arrivals.tick().await;
            let after = before_all + 200 + number * 101 % 19_000;
            let page = self.bench.http.get(format!(
                "{}/api/v1/vouchers?limit=100&starting_after={after}",
                self.bench.stack.url
            ));
            pages.spawn(
                async move { page.send().await?.error_for_status()?.bytes().await.map(drop) },
            );
        }
        Ok(pages.join_all().await.into_iter().collect::<Result<(), _>>()?)
    }
}

/// 10,000 rows that share 2 kB of `metadata`, in very many small parts.
fn workbook() -> anyhow::Result<Vec<u8>> {
    let schemas = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let relation = |kind: &str, target: &str| {
        format!(
            r#"<Relationships><Relationship Id="r" Type="{schemas}/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let metadata = json!({"sizes": vec![json!({"a": 1}); 250]}).to_string();
    let texts = ["title", "stock", "price", "metadata", &metadata]
        .map(|text| format!("<si><t>{text}</t></si>"));
    let text = |number| format!(r#"<c t="s"><v>{number}</v></c>"#);
    let row = |n| format!("<row><c><v>{n}</v></c><c><v>1</v></c><c><v>0</v></c>{}</row>", text(4));
    let (header, rows) =
        (String::from_iter((0..4).map(text)), String::from_iter((0..10_000).map(row)));
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in [
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/1.xml")),
        (
            "xl/workbook.xml",
            format!(
                r#"<workbook xmlns:r="{schemas}"><sheets><sheet name="A" sheetId="1" r:id="r"/></sheets></workbook>"#
            ),
        ),
        ("xl/sharedStrings.xml", format!("<sst>{}</sst>", texts.concat())),
        (
            "xl/worksheets/1.xml",
            format!("<worksheet><sheetData><row>{header}</row>{rows}</sheetData></worksheet>"),
        ),
    ] {
        archive.start_file(name, zip::write::SimpleFileOptions::default())?;
        archive.write_all(xml.as_bytes())?;
    }
    Ok(archive.finish()?.into_inner())
}
