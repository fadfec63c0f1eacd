//! Counts in a file, which is only safe under a lock. Run several at once:
//!
//! ```sh
//! cargo run --example lock -- --file /tmp/count redis://localhost
//! ```
//!
//! With more than one URL, a majority of the nodes must grant the lock.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use seckill::lock::{Locks, Options, RedisUrl};

#[derive(Parser)]
struct Args {
    /// Gets a line for each round: the count, and the fencing token
    #[arg(long)]
    file: PathBuf,
    #[arg(long, default_value_t = 10)]
    rounds: u32,
    /// How long each round works
    #[arg(long, default_value_t = 100)]
    work_ms: u64,
    #[arg(required = true)]
    nodes: Vec<RedisUrl>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut options = Options::default();
    options.lease = Duration::from_secs(3);
    let lock = Locks::new(&args.nodes, options)?.named("count");

    for _ in 0..args.rounds {
        let guard = lock.lock(Duration::from_secs(60)).await?;
        println!("holding token {}", guard.token());
        let lines = std::fs::read_to_string(&args.file).unwrap_or_default();
        // The work may outlast the lease, since the watchdog renews it.
        tokio::select! {
            biased;
            () = guard.lost() => anyhow::bail!("lost the lock"),
            () = tokio::time::sleep(Duration::from_millis(args.work_ms)) => {}
        }
        let count = lines.lines().count() + 1;
        std::fs::write(&args.file, format!("{lines}{count} {}\n", guard.token()))?;
        guard.release().await;
    }
    Ok(())
}
