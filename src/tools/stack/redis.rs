use std::path::PathBuf;
use std::process::Command;

use redis::FromRedisValue;

use super::{Home, Process, Readiness, programs};

/// One Redis server that syncs every write to disk before it answers.
pub struct RedisNode {
    pub process: Process,
    pub port: u16,
    pub url: String,
    pub folder: PathBuf,
}

impl RedisNode {
    /// `config` is more lines for its configuration file.
    pub fn lay_out(
        home: &mut Home,
        program: &str,
        name: &str,
        config: &str,
    ) -> anyhow::Result<Self> {
        let (port, password) = (home.port(name)?, home.secret("redis")?);
        let folder = home.folder(name)?;
        let config = format!("bind 127.0.0.1\nport {port}\nrequirepass {password}\n{config}");
        let mut command = Command::new(programs::find(program)?);
        command.current_dir(&folder).arg(home.write(&format!("{name}/redis.conf"), &config)?);
        let url = format!("redis://:{password}@127.0.0.1:{port}");
        let process = Process::new(home, name, command, Readiness::Redis(url.clone()))?;
        Ok(Self { process, port, url, folder })
    }

    /// These keep nothing on disk, which the lock allows for.
    pub fn lay_out_for_locks(home: &mut Home, count: u16) -> anyhow::Result<Vec<Self>> {
        (1..=count)
            .map(|n| Self::lay_out(home, "redis-server", &format!("lock-{n}"), "save \"\"\n"))
            .collect()
    }

    pub fn urls(nodes: &[Self]) -> Vec<String> {
        nodes.iter().map(|node| node.url.clone()).collect()
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &[&str]) -> anyhow::Result<T> {
        ask(&self.url, command).await
    }
}

pub const DURABLE: &str = "appendonly yes\nappendfsync always\nsave \"\"\n";

pub async fn ask<T: FromRedisValue>(url: &str, command: &[&str]) -> anyhow::Result<T> {
    let patience = Some(std::time::Duration::from_secs(5));
    let config = redis::AsyncConnectionConfig::new()
        .set_response_timeout(patience)
        .set_connection_timeout(patience);
    let client = redis::Client::open(url)?;
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    Ok(redis::Cmd::new().arg(command).query_async(&mut connection).await?)
}
