//! A gap after a rollback of Postgres, and its repairs, through a running service's API.

use reqwest::Method;
use serde_json::{Value, json};

use super::service::{Remote, SAFE_TO_REPEAT, send, time, with_more};
use crate::domain::{Gap, Page, Repair, RepairId};

#[derive(clap::Subcommand)]
pub enum RepairAction {
    /// Show the time that neither Postgres nor the journal has, if there is one
    Gap,
    /// Give that time up, salvage its orders from Redis, and put Postgres back in use
    Accept,
    /// List those that are not resolved, newest first
    List {
        /// The last id of the page before
        #[arg(long, value_name = "ID")]
        starting_after: Option<RepairId>,
    },
    /// Take one off the list, and give its order a deadline if it is unpaid. Report lost payments first
    Resolve {
        #[arg(required_unless_present = "all")]
        id: Option<RepairId>,
        /// Every one
        #[arg(long, conflicts_with = "id")]
        all: bool,
        /// How long from now an unpaid order has [default: its voucher's period]
        #[arg(long, value_name = "SECONDS")]
        pay_within_seconds: Option<u32>,
    },
}

pub async fn run(Remote { action, service }: Remote<RepairAction>) -> anyhow::Result<()> {
    let (id, pay_within) = match action {
        RepairAction::Gap => {
            let mut status =
                send(service.operate(Method::GET, &["status"])?, SAFE_TO_REPEAT).await?;
            let is_known = status["servers"]["postgres"] == true || !status["gap"].is_null();
            anyhow::ensure!(is_known, "Postgres is down, or is being compared with Redis");
            return service.print(status["gap"].take(), describe_gap);
        }
        RepairAction::Accept => {
            let show = async {
                let gap = send(service.operate(Method::GET, &["repairs", "gap"])?, SAFE_TO_REPEAT)
                    .await?;
                let Gap { after, before, .. } = serde_json::from_value(gap)?;
                Ok(format!(
                    "What is missing from {} to {} is given up for good.",
                    time(after),
                    time(before)
                ))
            };
            service.consent.ask(show).await?;
            let accept = service.operate(Method::POST, &["repairs", "accept"])?;
            return service.print(send(accept, SAFE_TO_REPEAT).await?, describe_gap);
        }
        RepairAction::List { starting_after } => {
            return service.list("repairs", starting_after, describe).await;
        }
        RepairAction::Resolve { id, pay_within_seconds, .. } => (id, pay_within_seconds),
    };
    let resolve = match id {
        Some(id) => service.operate(Method::POST, &["repairs", &id.to_string(), "resolve"])?,
        None => service.operate(Method::POST, &["repairs", "resolve"])?,
    };
    let body = pay_within.map_or(json!({}), |seconds| json!({"pay_within_seconds": seconds}));
    service.print(send(resolve.json(&body), SAFE_TO_REPEAT).await?, |answer: Value| {
        format!("Repairs resolved: {}.", answer["resolved"].as_u64().unwrap_or(1))
    })
}

fn describe_gap(gap: Option<Gap>) -> String {
    let Some(Gap { after, before, accepted }) = gap else { return "There is no gap.".into() };
    let next = match accepted {
        true => "Its orders are being salvaged. Then see `seckill repair list`.",
        false => "Restore a later backup, or give them up with `seckill repair accept`.",
    };
    format!(
        "Payments, refunds, redemptions and revocations from {} to {} may be missing.\n{next}",
        time(after),
        time(before)
    )
}

fn describe(page: &Page<Repair>) -> String {
    let Some(last) = page.data.last() else { return "Nothing waits for repair.".into() };
    let row = |repair: &Repair| {
        [
            repair.id.to_string(),
            time(repair.made_at),
            repair.kind.to_string(),
            repair.voucher_id.to_string(),
            repair.order_id.map_or("-".into(), |id| id.to_string()),
            repair.order_status.map_or("-".into(), |status| status.to_string()),
        ]
    };
    let header = ["ID", "WHEN", "KIND", "VOUCHER", "ORDER", "STATUS"];
    with_more(super::table(header, page.data.iter().map(row)), page.has_more.then_some(last.id))
}
