use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use super::{Home, Process, Readiness, eventually, programs};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Postgres {
    pub process: Process,
    pub port: u16,
    pub data: PathBuf,
    password: String,
    programs: PathBuf,
}

impl Postgres {
    pub fn lay_out(home: &mut Home) -> anyhow::Result<Self> {
        let folder = home.folder("postgres")?;
        let server = Self::named(home, "postgres", programs_for(&folder.join("data"))?)?;
        if !server.data.exists() {
            initialise(&server.programs, &folder, &server.password)?;
        }
        Ok(server)
    }

    /// A second server, which has no data until it copies this one's.
    pub fn lay_out_spare(&self, home: &mut Home) -> anyhow::Result<Self> {
        Self::named(home, "postgres-2", self.programs.clone())
    }

    fn named(home: &mut Home, name: &str, programs: PathBuf) -> anyhow::Result<Self> {
        let (port, password) = (home.port(name)?, home.secret("postgres")?);
        let folder = home.folder(name)?;
        let data = folder.join("data");
        let mut command = unprivileged(&programs.join("postgres"))?;
        command.current_dir(&folder).arg("-D").arg(&data);
        command.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        command.args(["-c", "max_connections=400", "-c", "shared_buffers=256MB"]);
        let readiness = Readiness::Postgres(url(&password, port, "postgres"));
        let mut process = Process::new(home, name, command, readiness)?;
        // SIGTERM would wait for every client to leave.
        process.stop_signal = Signal::SIGINT;
        Ok(Self { process, port, data, password, programs })
    }

    /// SCRAM costs an unoptimised build some 70 ms of a core for each connection. On a busy machine
    /// its pools then give up on each one, and start another. A plain password has the server do that work.
    pub fn ask_for_a_plain_password(&self) -> anyhow::Result<()> {
        let rules = self.data.join("pg_hba.conf");
        Ok(fs::write(&rules, "host all all 127.0.0.1/32 password\n")?)
    }

    pub fn url(&self, database: &str) -> String {
        url(&self.password, self.port, database)
    }

    pub fn url_of_both(&self, other: &Self) -> String {
        self.url("postgres").replace(
            &format!(":{}/", self.port),
            &format!(":{},127.0.0.1:{}/", self.port, other.port),
        )
    }

    /// Runs statements whose last one gives a truth.
    pub async fn holds(&self, statements: &str) -> anyhow::Result<bool> {
        let mut db = PgConnection::connect(&self.url("postgres")).await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut db).await?;
        db.close().await?;
        Ok(rows.last().context("no row")?.try_get(0)?)
    }

    /// Becomes a standby with all that the primary has now. It gets no more until it is started.
    pub async fn copy(&mut self, primary: &Self) -> anyhow::Result<()> {
        self.process.kill();
        fs::remove_dir_all(&self.data).ok();
        let mut backup =
            tokio::process::Command::from(unprivileged(&self.programs.join("pg_basebackup"))?);
        backup.args(["--checkpoint=fast", "--no-sync", "--no-manifest", "--write-recovery-conf"]);
        backup.arg("--dbname").arg(primary.url("postgres")).arg("-D").arg(&self.data);
        let output = backup.kill_on_drop(true).output().await?;
        ensure!(
            output.status.success(),
            "pg_basebackup: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }

    /// Becomes an asynchronous standby that keeps up.
    pub async fn follow(&mut self, primary: &Self) -> anyhow::Result<()> {
        self.copy(primary).await?;
        self.start().await?;
        let is_streaming =
            "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')";
        eventually(PATIENCE, async || {
            primary.holds(is_streaming).await?.then_some(()).context("it lags")
        })
        .await
    }

    /// It will not start while a killed process still has its shared memory.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        eventually(PATIENCE, async || self.process.start().await).await
    }

    pub async fn promote(&mut self) -> anyhow::Result<()> {
        self.start().await?;
        ensure!(self.holds("SELECT pg_promote()").await?, "it was not promoted");
        Ok(())
    }

    /// Hands over to a standby with nothing lost, and comes back as a server that only reads.
    pub async fn switch_over_to(&mut self, standby: &mut Self) -> anyhow::Result<()> {
        ensure!(self.process.stop().await.is_some(), "it did not stop in good order");
        standby.promote().await?;
        fs::write(self.data.join("standby.signal"), "")?;
        self.start().await
    }
}

fn url(password: &str, port: u16, database: &str) -> String {
    format!("postgres://seckill:{password}@127.0.0.1:{port}/{database}")
}

/// Data opens only with the major version that made it, which may no longer be first on the PATH.
fn programs_for(data: &Path) -> anyhow::Result<PathBuf> {
    let made_with =
        fs::read_link(data.with_file_name("bin")).ok().filter(|bin| data.exists() && bin.exists());
    if let Some(programs) = made_with {
        return Ok(programs);
    }
    let server = programs::find("postgres")?.canonicalize()?;
    Ok(server.parent().context("postgres is in no folder")?.to_owned())
}

/// Works in a draft folder, so that an interrupted start leaves no half-made data.
fn initialise(programs: &Path, folder: &Path, password: &str) -> anyhow::Result<()> {
    let (draft, password_file) = (folder.join("draft"), folder.join("password"));
    fs::remove_dir_all(&draft).ok();
    fs::write(&password_file, password)?;
    let mut initdb = unprivileged(&programs.join("initdb"))?;
    initdb.current_dir(folder).arg("-D").arg(&draft).arg("--pwfile").arg(&password_file);
    initdb.args([
        "--username=seckill",
        "--auth=scram-sha-256",
        "--encoding=UTF8",
        "--locale=C",
        "--no-sync",
    ]);
    let output = initdb.output().context("could not run initdb")?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));
    fs::remove_file(folder.join("bin")).ok();
    std::os::unix::fs::symlink(programs, folder.join("bin"))?;
    Ok(fs::rename(draft, folder.join("data"))?)
}

/// Postgres refuses to run as root. As `nobody` it keeps the right to pass through root's folders,
/// where its programs and data may well be.
pub fn unprivileged(program: &Path) -> anyhow::Result<Command> {
    if !geteuid().is_root() {
        return Ok(Command::new(program));
    }
    let nobody =
        User::from_name("nobody")?.context("there is no user `nobody` to run Postgres as")?;
    let mut command = Command::new(
        which::which("setpriv").context("as root, `setpriv` from util-linux is needed")?,
    );
    command.args([format!("--reuid={}", nobody.uid), format!("--regid={}", nobody.gid)]);
    command.args(["--clear-groups", "--securebits=+no_setuid_fixup"]);
    command.args(["--inh-caps=-all,+dac_override", "--ambient-caps=+dac_override"]).arg(program);
    Ok(command)
}
