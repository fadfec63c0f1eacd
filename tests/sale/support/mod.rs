mod app;
mod browser;
mod client;
mod paying;
mod pgbouncer;
mod receiver;
mod shared;

use std::time::Duration;

pub use anyhow::ensure;
use nix::unistd::Pid;
pub use seckill::domain::step::Request;
pub use seckill::tools::stack::proxy::{Link, Links};
pub use serde_json::{Value, json};

pub use self::app::{Builder, SECKILL, TestApp};
pub use self::browser::Browser;
pub use self::client::{Answer, Send, assert_has, users};
pub use self::paying::Teller;
pub use self::pgbouncer::PgBouncer;
pub use self::receiver::Receiver;
pub use self::shared::shared;

/// Waits for a condition. The limit is generous, since it is there only to end a failing test.
pub async fn until<T>(condition: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    seckill::tools::stack::eventually(Duration::from_secs(60), condition).await.unwrap()
}

/// Why an instance did not start. Its workers may log more after that.
pub fn error_line(failed_start: &anyhow::Error) -> String {
    let log = failed_start.to_string();
    log.lines().rfind(|line| line.starts_with("error: ")).expect(&log).to_owned()
}

/// A secret for the settings, which is long enough.
pub fn long(secret: &str) -> String {
    format!("{secret:-<32}")
}

pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The processes that carry this mark in their environment, or work in this folder, with their names.
pub fn processes_of(folder: &std::path::Path) -> Vec<(Pid, String)> {
    let mark = folder.to_str().unwrap();
    let belongs = |process: &std::fs::DirEntry| {
        let environment = std::fs::read(process.path().join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(mark)
            || std::fs::read_link(process.path().join("cwd"))
                .is_ok_and(|cwd| cwd.starts_with(folder))
    };
    let name = |process: std::fs::DirEntry| {
        let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?);
        Some((pid, std::fs::read_to_string(process.path().join("comm")).ok()?.trim().to_owned()))
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter(belongs).filter_map(name).collect()
}
