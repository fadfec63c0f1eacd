use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;

use crate::service::audit::{Audit, Verdict, audit_all};
use crate::service::settings::StoreSettings;

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Print JSON rather than a table
    #[arg(long)]
    json: bool,

    /// How long to wait for accepted orders to be stored
    #[arg(long, default_value_t = 10, value_name = "SECONDS")]
    wait: u32,

    #[command(flatten)]
    stores: StoreSettings,
}

pub async fn run(args: AuditArgs) -> anyhow::Result<ExitCode> {
    let stores = args.stores.open().await.context("could not audit")?;
    let audit = audit_all(&stores, Duration::from_secs(args.wait.into())).await;
    let audit = audit.context("could not audit")?;
    let text = if args.json { serde_json::to_string_pretty(&audit)? } else { describe(&audit) };
    // The exit code must tell the verdict even if nobody reads to the end.
    let _ = writeln!(std::io::stdout(), "{text}");
    Ok(ExitCode::from(match audit.verdict {
        Verdict::Holds => 0,
        Verdict::Broken => 1,
        Verdict::Unknown => super::TROUBLE,
    }))
}

fn describe(audit: &Audit) -> String {
    let header = [
        "VOUCHER",
        "STOCK",
        "REMAINING",
        "UNITS",
        "ORDERS",
        "BUYERS",
        "QUEUED",
        "REJECTED",
        "VERDICT",
    ];
    let rows = audit.vouchers.iter().map(|voucher| {
        [
            voucher.voucher_id.to_string(),
            voucher.stock.to_string(),
            voucher.remaining.map_or("-".into(), |units| units.to_string()),
            voucher.live_units.to_string(),
            voucher.live_orders.to_string(),
            voucher.buyers.to_string(),
            voucher.queued.to_string(),
            voucher.rejected_orders.to_string(),
            if voucher.ok { "ok".into() } else { voucher.problems.join("; ") },
        ]
    });
    let verdict = match audit.verdict {
        Verdict::Holds => "The promises hold.",
        Verdict::Broken => "A promise is broken.",
        Verdict::Unknown => "The audit could not tell.",
    };
    let parked = match audit.parked_messages {
        0 => String::new(),
        count => format!(" Parked messages: {count}."),
    };
    let rollback = match audit.rollback_repairs {
        _ if audit.gap.is_some() => {
            " Postgres has lost more than the journal has; see `seckill repair gap`.".into()
        }
        _ if audit.postgres_in_doubt => " Postgres has yet to be compared with Redis.".into(),
        0 => String::new(),
        count => format!(" Repairs after a rollback: {count}; see `seckill repair list`."),
    };
    format!("{}\n{verdict}{parked}{rollback}", super::table(header, rows))
}
