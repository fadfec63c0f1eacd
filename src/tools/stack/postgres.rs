use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use super::{Home, Process, Readiness, programs};

pub struct Postgres {
    pub process: Process,
    pub port: u16,
    pub data: PathBuf,
    password: String,
}

impl Postgres {
    pub fn lay_out(home: &mut Home) -> anyhow::Result<Self> {
        let (port, password) = (home.port("postgres")?, home.secret("postgres")?);
        let folder = home.folder("postgres")?;
        let data = folder.join("data");
        let programs = programs_for(&data)?;
        if !data.exists() {
            initialise(&programs, &folder, &password)?;
        }

        let mut command = unprivileged(&programs.join("postgres"))?;
        command.current_dir(&folder).arg("-D").arg(&data).args([
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            &port.to_string(),
        ]);
        command.args(["-c", "max_connections=400", "-c", "shared_buffers=256MB"]);
        let readiness = Readiness::Postgres(url(&password, port, "postgres"));
        let mut process = Process::new(home, "postgres", command, readiness)?;
        // SIGTERM would wait for every client to leave.
        process.stop_signal = Signal::SIGINT;
        Ok(Self { process, port, data, password })
    }

    pub fn url(&self, database: &str) -> String {
        url(&self.password, self.port, database)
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
fn unprivileged(program: &Path) -> anyhow::Result<Command> {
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
