//! Where a run's time goes: in Postgres's statements, Redis's commands and the instances' functions.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::process::{Child, Command};

use crate::bench::Bench;

pub const POSTGRES_FLAGS: [&str; 4] = [
    "-c",
    "shared_preload_libraries=pg_stat_statements",
    "-c",
    "pg_stat_statements.track_planning=on",
];
const LINES: usize = 12;

impl Bench {
    /// Returns perf, if runs are profiled.
    pub async fn begin_profile(&self) -> anyhow::Result<Option<Child>> {
        if !self.is_profiled {
            return Ok(None);
        }
        let reset =
            "CREATE EXTENSION IF NOT EXISTS pg_stat_statements; SELECT pg_stat_statements_reset()";
        sqlx::raw_sql(reset).execute(&self.stores.db.0).await?;
        self.stack.redis.nodes[0].ask::<()>(&["CONFIG", "RESETSTAT"]).await?;
        let pids = self.stack.instances.iter().filter_map(|instance| instance.process.pid());
        let mut perf = Command::new("perf");
        perf.args([
            "record",
            "--quiet",
            "--no-buildid",
            "--event=cpu-clock",
            "--freq=499",
            "--output",
        ]);
        perf.arg(self.stack.home.path().join("perf.data"));
        perf.arg("--pid").arg(Vec::from_iter(pids.map(|pid| pid.to_string())).join(","));
        // It records until `cat` has read all of its input.
        let perf = perf.arg("cat").stdin(Stdio::piped()).kill_on_drop(true).spawn();
        perf.map(Some).context("could not run perf")
    }

    /// Returns how long it has taken since the last order was stored.
    pub async fn show_profile(
        &self,
        perf: Option<Child>,
        name: &str,
        requests: f64,
    ) -> anyhow::Result<Duration> {
        let Some(mut perf) = perf else { return Ok(Duration::ZERO) };
        self.until_drained().await?;
        let began = Instant::now();
        perf.wait().await?;

        eprintln!("\n{name}\nµs elapsed for each: planning, running; calls");
        let statements = sqlx::query_as(
            r"SELECT total_plan_time, total_exec_time, calls, left(regexp_replace(query, '\s+', ' ', 'g'), 90)
              FROM pg_stat_statements ORDER BY total_plan_time + total_exec_time DESC LIMIT $1",
        );
        let statements: Vec<(f64, f64, i64, String)> =
            statements.bind(LINES as i64).fetch_all(&self.stores.db.0).await?;
        for (planning, running, calls, text) in statements {
            let [planning, running] = [planning, running].map(|ms| ms * 1e3 / requests);
            eprintln!("{planning:>9.1} {running:>9.1} {calls:>8}  {text}");
        }

        let stats: String = self.stack.redis.nodes[0].ask(&["INFO", "commandstats"]).await?;
        let read = |line| {
            let (command, figures) = str::strip_prefix(line, "cmdstat_")?.split_once(":calls=")?;
            let (calls, rest) = figures.split_once(",usec=")?;
            Some((rest.split(',').next()?.parse::<u64>().ok()?, calls, command))
        };
        let mut commands = Vec::from_iter(stats.lines().filter_map(read));
        commands.sort_unstable();
        for (micros, calls, command) in commands.into_iter().rev().take(LINES / 2) {
            eprintln!("{:>19.1} {calls:>8}  {command}", micros as f64 / requests);
        }

        let mut report = Command::new("perf");
        report.args(["report", "--quiet", "--stdio", "--sort=symbol", "--input"]);
        let report = report.arg(self.stack.home.path().join("perf.data")).output().await?;
        for line in String::from_utf8_lossy(&report.stdout).lines().take(2 * LINES) {
            eprintln!("{:.130}", line.trim_end());
        }
        Ok(began.elapsed())
    }
}
