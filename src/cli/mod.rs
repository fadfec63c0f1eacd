//! The commands. Each is a thin layer over the library.

mod audit;
mod campaign;
mod claims;
#[cfg(feature = "tools")]
mod dev;
mod doctor;
mod draw;
#[cfg(feature = "tools")]
mod drill;
mod import;
mod key;
mod migrate;
mod repair;
mod secret_files;
mod serve;
mod service;
mod shop;
mod token;
mod voucher;
mod webhook;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::service::settings::Servers;

/// A flash-sale backend that never oversells and never loses a win.
///
/// Start with `seckill dev`. Every setting is a flag and an environment variable alike. A secret can
/// also come from a file: add `_FILE` to its variable's name.
#[derive(Parser)]
#[command(name = "seckill", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a private stack on this machine: Redis, RabbitMQ, Postgres, instances and nginx
    #[cfg(feature = "tools")]
    Dev(dev::Args),
    /// Run one instance
    Serve(Box<serve::Args>),
    /// Bring the database's schema up to date, or finish an upgrade
    Migrate(migrate::Args),
    /// Create, import, list and change vouchers on a running service
    Voucher(voucher::Args),
    /// Create, list, limit and pause campaigns on a running service
    Campaign(campaign::Args),
    /// Check a line's draw
    #[command(subcommand)]
    Draw(draw::Action),
    /// Make, list and revoke operators' keys on a running service
    Key(key::Args),
    /// Check a code, redeem it, or undo that
    Till(shop::With<shop::Till>),
    /// Find an order, read its history or refund it, or erase its user
    Order(shop::With<shop::Support>),
    /// Sum up what each shop took, spent and gave back on each day, in minor units
    Settlement(shop::Settlement),
    /// List and resolve what was put right after Postgres went back in time
    Repair(repair::Args),
    /// List webhook endpoints, and resume one that has stopped
    Webhook(webhook::Args),
    /// Print a buyer's token, or many
    Token(token::Args),
    /// Check the promises. Exits with 0 if they hold, 1 if not, and 2 if it could not tell
    Audit(audit::Args),
    /// Report server settings that put orders at risk. Exits with 1 if there are any
    Doctor(Servers),
    /// Inject faults into a private stack while buyers shop, and check that every promise held
    #[cfg(feature = "tools")]
    Drill(drill::Args),
    /// Print a shell's completions, as in `source <(seckill completions bash)`
    Completions { shell: clap_complete::Shell },
}

/// The command could not do its job. clap uses the same code for bad arguments.
const TROUBLE: u8 = 2;

pub fn main() -> ExitCode {
    // A rush needs more connections than the usual soft limit. Child processes inherit this.
    let _ = rlimit::increase_nofile_limit(1 << 20);
    let outcome = secret_files::arguments(&Cli::command()).and_then(|arguments| {
        let (command, runtime) =
            (Cli::parse_from(arguments).command, tokio::runtime::Runtime::new()?);
        let outcome = runtime.block_on(run(command));
        // The AMQP client's own threads panic if the runtime goes before the process does.
        std::mem::forget(runtime);
        outcome
    });
    outcome.unwrap_or_else(|error| {
        // Whoever was reading, such as `head`, has had enough.
        let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        if kind == Some(std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {}", describe(&error));
        ExitCode::from(TROUBLE)
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        #[cfg(feature = "tools")]
        Command::Dev(args) => dev::run(args, on_signal()?).await?,
        Command::Serve(args) => serve::run(*args, on_signal()?).await?,
        Command::Migrate(args) => migrate::run(args).await?,
        Command::Voucher(args) => voucher::run(args).await?,
        Command::Campaign(args) => campaign::run(args).await?,
        Command::Key(args) => key::run(args).await?,
        Command::Till(args) => shop::till(args).await?,
        Command::Order(args) => shop::support(args).await?,
        Command::Settlement(args) => shop::settlement(args).await?,
        Command::Repair(args) => repair::run(args).await?,
        Command::Webhook(args) => webhook::run(args).await?,
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "seckill", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        Command::Token(args) => token::run(&args)?,
        Command::Draw(action) => return draw::run(action).await,
        Command::Audit(args) => return audit::run(args).await,
        #[cfg(feature = "tools")]
        Command::Drill(args) => return drill::run(args, on_signal()?).await,
        Command::Doctor(servers) => return doctor::run(&servers).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// An error and its causes, less those that it has already quoted.
fn describe(error: &anyhow::Error) -> String {
    error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    let hangup = (!is_under_nohup()).then(SignalKind::hangup);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

/// Then SIGHUP, the lowest bit of this mask, is ignored, and must stay so.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 == 1)
}

/// Control characters are spelt out, so that nobody's text can drive the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
