//! A server as a child process that cannot outlive its parent.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep};

use super::home::Home;
use super::readiness::Readiness;

/// RabbitMQ's first start takes a minute on a small, busy machine.
pub(super) const START_DEADLINE: Duration = Duration::from_secs(240);
const STOP_DEADLINE: Duration = Duration::from_secs(25);
const POLL: Duration = Duration::from_millis(20);

/// Waits for its input to close, which happens however the parent ends, even by SIGKILL.
/// Children outside the group follow the server by themselves, unless they are frozen.
const TETHER: &str =
    r#"read -r _; kill -s CONT $(cat "/proc/$0/task/$0/children"); kill -s KILL -- "-$0""#;

pub struct Process {
    name: String,
    pub command: Command,
    readiness: Readiness,
    log: PathBuf,
    pub(super) stop_signal: Signal,
    running: Option<Running>,
}

struct Running {
    server: Child,
    tether: Child,
}

impl Process {
    pub fn new(
        home: &Home,
        name: &str,
        mut command: Command,
        readiness: Readiness,
    ) -> anyhow::Result<Self> {
        let log = home.folder("logs")?.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log)?;
        // In a group of its own, it does not get the terminal's Ctrl-C before its turn.
        command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(Self {
            name: name.to_owned(),
            command,
            readiness,
            log,
            stop_signal: Signal::SIGTERM,
            running: None,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn log(&self) -> &Path {
        &self.log
    }

    pub fn pid(&self) -> Option<u32> {
        self.running.as_ref().map(|running| running.server.id())
    }

    /// Starts it, unless it is running.
    pub fn spawn(&mut self) -> anyhow::Result<()> {
        self.newly_exited();
        if self.running.is_none() {
            let server =
                self.command.spawn().with_context(|| format!("could not start {}", self.name))?;
            let mut tether = Command::new("sh");
            tether.args(["-c", TETHER, &server.id().to_string()]).process_group(0);
            let tether =
                tether.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            self.running = Some(Running { server, tether });
        }
        Ok(())
    }

    /// Starts it, and waits until it serves.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.spawn()?;
        let deadline = Instant::now() + START_DEADLINE;
        while let Err(why) = self.readiness.check().await {
            if let Some(status) = self.newly_exited() {
                bail!("{} stopped as it started ({status}). {}", self.name, self.end_of_log());
            }
            if Instant::now() > deadline {
                bail!("{} does not answer ({why}). {}", self.name, self.end_of_log());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    pub fn end_of_log(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        format!(
            "{} ends:\n{}",
            self.log.display(),
            lines[lines.len().saturating_sub(20)..].join("\n")
        )
    }

    /// How it ended, if it has since this was last asked.
    pub fn newly_exited(&mut self) -> Option<ExitStatus> {
        let status = self.running.as_mut()?.server.try_wait().ok()??;
        self.reap();
        Some(status)
    }

    /// Asks it to stop, and kills it if it will not.
    pub async fn stop(&mut self) -> Option<ExitStatus> {
        self.thaw();
        kill(Pid::from_raw(self.pid()?.cast_signed()), self.stop_signal).ok();
        let deadline = Instant::now() + STOP_DEADLINE;
        while Instant::now() < deadline {
            if let Some(status) = self.newly_exited() {
                return Some(status);
            }
            sleep(POLL).await;
        }
        self.kill();
        None
    }

    pub fn kill(&mut self) {
        // Frozen first, so that none of its processes sees another die and tidies up.
        self.freeze();
        self.signal_all(Signal::SIGKILL);
        self.reap();
    }

    pub fn freeze(&self) {
        self.signal_all(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal_all(Signal::SIGCONT);
    }

    /// Postgres's children each leave the process group.
    fn signal_all(&self, signal: Signal) {
        let Some(pid) = self.pid() else { return };
        let pid = Pid::from_raw(pid.cast_signed());
        // Read first, because a dead process has no children.
        let children =
            fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        killpg(pid, signal).ok();
        for child in children.split_whitespace().filter_map(|child| child.parse().ok()) {
            kill(Pid::from_raw(child), signal).ok();
        }
    }

    /// Waiting for the tether closes its input, so it clears away what is left of the group.
    fn reap(&mut self) {
        if let Some(Running { mut server, mut tether }) = self.running.take() {
            tether.wait().ok();
            server.wait().ok();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
