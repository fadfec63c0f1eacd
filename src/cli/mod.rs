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
mod settlement;
mod signals;
mod support;
mod terminal;
mod till;
mod token;
mod voucher;
mod webhook;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::signals::on_signal;
use self::terminal::{printable, table};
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
    Till(till::Args),
    /// Find an order, read its history or refund it, or erase its user
    Order(support::Args),
    /// Sum up what each shop took, spent and gave back on each day, in minor units
    Settlement(settlement::Args),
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
        Command::Till(args) => till::run(args).await?,
        Command::Order(args) => support::run(args).await?,
        Command::Settlement(args) => settlement::run(args).await?,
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
