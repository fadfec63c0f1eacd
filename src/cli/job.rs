//! Jobs, through a running service's API.

use std::io::IsTerminal;
use std::time::Duration;

use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::service::{Remote, SAFE_TO_REPEAT, Service, send, time, with_more};
use crate::domain::{
    CampaignId, Impact, Job, JobAction, JobId, JobStatus, Page, Time, VoucherId, in_major_units,
    parse_time,
};

#[derive(clap::Subcommand)]
pub enum JobCommand {
    /// End a sale, cancel what is unpaid, and refund what is unspent
    CallOff(JobArgs),
    /// Cancel what is unpaid or still queued
    Cancel(JobArgs),
    /// Refund what is unspent
    Refund(JobArgs),
    /// Make codes that were sold work for longer
    Extend {
        #[arg(long, value_parser = parse_time, value_name = "TIME")]
        valid_until: Time,
        #[command(flatten)]
        args: JobArgs,
    },
    /// Follow a job until it is done
    Watch { id: JobId },
    /// List jobs, newest first
    List {
        /// The last id of the page before
        #[arg(long, value_name = "ID")]
        starting_after: Option<JobId>,
    },
}

#[derive(clap::Args)]
pub struct JobArgs {
    #[command(flatten)]
    about: About,
    /// For each order's history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only show what it would touch
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args, Serialize)]
#[group(required = true, multiple = false)]
struct About {
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    voucher_id: Option<VoucherId>,
    #[arg(long, value_name = "ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    campaign_id: Option<CampaignId>,
    /// All orders of these users
    #[arg(long = "user-id", num_args = 1.., value_name = "USER")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    user_ids: Vec<String>,
}

pub async fn run(Remote { action, service }: Remote<JobCommand>) -> anyhow::Result<()> {
    let (action, valid_until, args) = match action {
        JobCommand::CallOff(args) => (JobAction::CallOff, None, args),
        JobCommand::Cancel(args) => (JobAction::Cancel, None, args),
        JobCommand::Refund(args) => (JobAction::Refund, None, args),
        JobCommand::Extend { valid_until, args } => (JobAction::Extend, Some(valid_until), args),
        JobCommand::Watch { id } => return watch(&service, id).await,
        JobCommand::List { starting_after } => {
            return service.list("jobs", starting_after, describe).await;
        }
    };
    let ask = async |dry_run: bool| {
        let mut job = json!(args.about);
        (job["action"], job["reason"], job["dry_run"]) =
            (json!(action), json!(args.reason), json!(dry_run));
        valid_until.into_iter().for_each(|until| job["valid_until"] = json!(until));
        send(service.operate(Method::POST, &["jobs"])?.json(&job), SAFE_TO_REPEAT).await
    };
    if args.dry_run {
        return service.print(ask(true).await?, |impact| touches(&impact));
    }
    service.consent.ask(async { Ok(touches(&serde_json::from_value(ask(true).await?)?)) }).await?;
    let job: Job = serde_json::from_value(ask(false).await?)?;
    watch(&service, job.id).await
}

fn touches(Impact { orders, units, money }: &Impact) -> String {
    let lines = money.iter().map(|sum| {
        let [paid, unpaid] =
            [sum.paid, sum.unpaid].map(|sum_of| in_major_units(sum_of, Some(&sum.currency)));
        format!("\n  {paid} {0} paid, and {unpaid} {0} unpaid", sum.currency)
    });
    format!("Orders: {orders}. Unspent units: {units}.{}", String::from_iter(lines))
}

fn outcome(job: &Job) -> String {
    let done = format!("Job {} is done. {}", job.id, touches(&job.impact));
    let refunds = matches!(job.action, JobAction::CallOff | JobAction::Refund);
    if !refunds || job.impact.money.iter().all(|sum| sum.paid == 0) {
        return done;
    }
    format!(
        "{done}\nseckill now sends back what was paid through its checkout. Any payment that you reported \
         is yours to return:\nthe console's Refunds page lists those."
    )
}

async fn watch(service: &Service, id: JobId) -> anyhow::Result<()> {
    let if_unknown = format!("the job goes on; follow it with `seckill job watch {id}`");
    loop {
        let answer =
            send(service.operate(Method::GET, &["jobs", &id.to_string()])?, &if_unknown).await?;
        let job: Job = serde_json::from_value(answer.clone())?;
        let is_done = job.status == JobStatus::Done;
        if std::io::stderr().is_terminal() {
            let filled = if is_done { 40 } else { 40 * job.done / job.impact.orders.max(1) };
            let bar = "#".repeat(filled.clamp(0, 40) as usize);
            eprint!(
                "\r[{bar:-<40}] {} of {}{}",
                job.done,
                job.impact.orders,
                if is_done { "\n" } else { "" }
            );
        }
        if is_done {
            return service.print(answer, |job| outcome(&job));
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

fn describe(page: &Page<Job>) -> String {
    let Some(last) = page.data.last() else { return "There are no jobs.".into() };
    let row = |job: &Job| {
        let progress = format!("{} of {}", job.done, job.impact.orders);
        let reason = job.reason.clone().unwrap_or_default();
        [
            job.id.to_string(),
            job.action.to_string(),
            job.status.to_string(),
            progress,
            time(job.created_at),
            job.actor.clone(),
            reason,
        ]
    };
    let header = ["ID", "ACTION", "STATUS", "ORDERS", "MADE", "KEY", "REASON"];
    with_more(super::table(header, page.data.iter().map(row)), page.has_more.then_some(last.id))
}
