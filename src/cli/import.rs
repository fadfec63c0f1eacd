//! Imports a sheet of vouchers, through a running service's API.

use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::service::{SAFE_TO_REPEAT, Service, send};
use crate::voucher::sheet::{Imported, MAX_FILE_BYTES};

#[derive(clap::Args)]
pub struct ImportArgs {
    /// CSV or xlsx. Columns are the API's names or the console's labels, and prices are in major units
    file: PathBuf,
    /// For times without an offset, such as Asia/Shanghai
    #[arg(long, value_name = "NAME")]
    time_zone: Option<String>,
    /// Of a CSV file, such as gb18030 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(
    ImportArgs { file, time_zone, encoding, dry_run }: &ImportArgs,
    service: &Service,
) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(file)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("could not read {}", file.display()))?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "a sheet must be at most {} MiB", MAX_FILE_BYTES >> 20);
    let upload = |dry_run: bool| {
        let request = service
            .operate(Method::POST, &["vouchers", "import"])?
            .timeout(Duration::from_secs(180));
        let request = request
            .query(&[("time_zone", &time_zone), ("encoding", &encoding)])
            .query(&[("dry_run", dry_run)]);
        anyhow::Ok(request.body(bytes.clone()))
    };

    let mut answer =
        with_progress("Checking the sheet", send(upload(true)?, SAFE_TO_REPEAT)).await?;
    if !dry_run {
        let doing =
            format!("Importing {} new and {} changed", answer["created"], answer["updated"]);
        let if_unknown =
            "it may have been imported; a repeat is safe only if every row has an external_id";
        answer = with_progress(&doing, send(upload(false)?, if_unknown)).await?;
    }
    service.print(answer, describe)
}

async fn with_progress(
    doing: &str,
    work: impl Future<Output = anyhow::Result<Value>>,
) -> anyhow::Result<Value> {
    let (began, mut work) = (Instant::now(), std::pin::pin!(work));
    eprintln!("{doing}…");
    loop {
        match tokio::time::timeout(Duration::from_secs(2), &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => eprintln!("{doing}… {} s", began.elapsed().as_secs()),
        }
    }
}

fn describe(Imported { dry_run, created, updated, unchanged, rows }: Imported) -> String {
    let cells = rows.iter().map(|row| {
        let terms = json!(row.terms);
        let changes: Vec<_> = row
            .before
            .iter()
            .map(|(term, before)| format!("{term}: {} → {}", before.as_str(), terms[term]))
            .collect();
        [
            row.row.to_string(),
            row.action.to_string(),
            row.id.map_or("-".into(), |id| id.to_string()),
            row.terms.title.to_string(),
            row.terms.stock.to_string(),
            format!("{} {}", row.terms.price, terms["currency"].as_str().unwrap_or_default()),
            super::service::time(row.terms.starts_at),
            changes.join("; "),
        ]
    });
    let table = super::table(
        ["ROW", "ACTION", "ID", "TITLE", "STOCK", "PRICE (MINOR)", "STARTS", "CHANGES"],
        cells,
    );
    let note = if dry_run { " This was a dry run, so nothing has changed." } else { "" };
    format!("{table}\nNew: {created}. Changed: {updated}. Unchanged: {unchanged}.{note}")
}
