//! A stack's folder. It remembers ports and passwords, so that the next start finds its data.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use tokio::net::TcpSocket;

use crate::infra::unique_name;

const MEMORY: &str = "stack.json";

#[derive(Default, Serialize, Deserialize)]
struct Memory {
    ports: BTreeMap<String, u16>,
    secrets: BTreeMap<String, String>,
    choices: BTreeMap<String, String>,
}

pub struct Home {
    path: PathBuf,
    memory: Memory,
    _in_use: File,
}

impl Home {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        fs::create_dir_all(path).with_context(|| format!("could not create {shown}"))?;
        let path = path.canonicalize()?;
        let in_use = File::create(path.join("lock"))
            .with_context(|| format!("could not write in {shown}"))?;
        in_use.try_lock().map_err(|_| anyhow!("another stack is running in {shown}"))?;
        let memory = match fs::read(path.join(MEMORY)) {
            Ok(json) => serde_json::from_slice(&json)
                .with_context(|| format!("{shown}/{MEMORY} is damaged"))?,
            Err(_) => Memory::default(),
        };
        Ok(Self { path, memory, _in_use: in_use })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A server's own folder, which other users of the machine cannot enter.
    pub fn folder(&self, name: &str) -> anyhow::Result<PathBuf> {
        let path = self.path.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        Ok(path)
    }

    pub fn port(&mut self, name: &str) -> anyhow::Result<u16> {
        let remembered = self.memory.ports.get(name).copied().filter(|port| is_free(*port));
        let port = remembered.map_or_else(free_port, Ok)?;
        self.memory.ports.insert(name.to_owned(), port);
        self.save().map(|()| port)
    }

    pub fn secret(&mut self, name: &str) -> anyhow::Result<String> {
        let secret = self.memory.secrets.entry(name.to_owned()).or_insert_with(unique_name).clone();
        self.save().map(|()| secret)
    }

    /// Refuses a choice other than the one that the data here was made with.
    pub fn insist(&mut self, flag: &str, choice: &str) -> anyhow::Result<()> {
        let first = self.memory.choices.entry(flag.to_owned()).or_insert(choice.to_owned());
        anyhow::ensure!(
            first == choice,
            "the data in {} was made with {flag} {first}; keep to that, or choose another --dir",
            self.path.display()
        );
        self.save()
    }

    fn save(&self) -> anyhow::Result<()> {
        self.write(MEMORY, &serde_json::to_string_pretty(&self.memory)?).map(drop)
    }

    /// Writes a file whole or not at all, for its owner's eyes only.
    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<PathBuf> {
        let (path, draft) = (self.path.join(name), self.path.join("draft"));
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        fs::rename(draft, &path)?;
        Ok(path)
    }
}

/// It does not listen: a child that another thread is starting would hold the socket, and so the port, for a moment.
pub fn is_free(port: u16) -> bool {
    let bind = |socket: TcpSocket| {
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())
    };
    TcpSocket::new_v4().and_then(bind).is_ok()
}

/// A port below the range that outgoing connections use, so that it stays free while its server
/// is down. One process never hands out the same one twice in a row of thousands.
pub fn free_port() -> anyhow::Result<u16> {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| rand::random_range(0..20_000).into());
    let next = || 11_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16;
    std::iter::repeat_with(next).take(20_000).find(|port| is_free(*port)).context("no port is free")
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_free_port_can_be_used_at_once_while_another_thread_starts_programs() {
        let starter = std::thread::spawn(|| {
            for _ in 0..300 {
                std::process::Command::new("true").status().unwrap();
            }
        });
        for _ in (0..1000).take_while(|_| !starter.is_finished()) {
            let port = free_port().unwrap();
            let _listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
            assert!(!is_free(port));
        }
        starter.join().unwrap();
    }
}
