//! How well a Redis server keeps what is written to it.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Connection;
use crate::infra::Fault;

/// Several rounds of the background check.
const NEW_FOR_SECONDS: u64 = 10;
const BELIEVED_FOR: Duration = Duration::from_secs(1);
/// A primary that has lost its replicas may have been replaced, which every instance learns by then.
const REPLICAS_MISSED_FOR: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keeping {
    /// Its log is on disk before it answers.
    pub syncs: bool,
    /// Any that keep up. `None` if it will not say.
    pub has_replicas: Option<bool>,
    pub max_memory: Option<u64>,
    /// So its gates may be from an old snapshot, and not found out yet.
    pub has_just_started: bool,
}

impl Keeping {
    /// From the answers to `INFO` and `CONFIG GET`, either of which may be denied.
    fn read(info: Option<&str>, config: &HashMap<String, String>) -> Self {
        let facts = || info.unwrap_or_default().lines().filter_map(|line| line.split_once(':'));
        let keeps_up = |(name, state): (&str, &str)| {
            let lag =
                state.split(',').find_map(|part| part.strip_prefix("lag=")?.parse::<u32>().ok());
            name.starts_with("slave")
                && state.contains("state=online")
                && lag.is_none_or(|lag| lag <= 2)
        };
        let is_set = |name, value| config.get(name).is_some_and(|own| own == value);
        let number = |wanted| facts().find(|(name, _)| *name == wanted)?.1.parse::<u64>().ok();
        Self {
            syncs: is_set("appendonly", "yes") && is_set("appendfsync", "always"),
            has_replicas: info.map(|_| facts().any(keeps_up)),
            max_memory: number("maxmemory").filter(|bytes| *bytes > 0),
            has_just_started: number("uptime_in_seconds").is_some_and(|up| up < NEW_FOR_SECONDS),
        }
    }
}

#[derive(Clone, Copy)]
struct Seen {
    keeping: Keeping,
    at: Instant,
    is_outdated: bool,
    replicas_went_at: Option<Instant>,
}

/// What an instance has last seen of one server.
#[derive(Default)]
pub(super) struct Belief(Mutex<Option<Seen>>);

impl Belief {
    pub fn last(&self) -> Option<Keeping> {
        let Seen { keeping, replicas_went_at, .. } =
            (*self.0.lock().unwrap_or_else(PoisonError::into_inner))?;
        let are_missed = replicas_went_at.is_some_and(|at| at.elapsed() < REPLICAS_MISSED_FOR);
        Some(Keeping { has_replicas: keeping.has_replicas.map(|has| has || are_missed), ..keeping })
    }

    /// For a new connection, which may be to a server that has restarted.
    pub fn outdate(&self) {
        if let Some(seen) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            seen.is_outdated = true;
        }
    }

    pub async fn renewed(&self, connection: &mut Connection) -> Result<Keeping, Fault> {
        let seen = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.is_none_or(|seen| seen.is_outdated || seen.at.elapsed() > BELIEVED_FOR) {
            let (mut info, mut config) = (redis::cmd("INFO"), redis::cmd("CONFIG"));
            let info: Option<String> = unless_denied(
                connection.send(info.arg(&["server", "replication", "memory"]).into()).await,
            )?;
            let config =
                unless_denied(connection.send(config.arg(&["GET", "append*"]).into()).await)?;
            let mut keeping = Keeping::read(info.as_deref(), &config.unwrap_or_default());
            if keeping.has_replicas.is_none() {
                let acknowledged =
                    connection.send::<u32>(redis::cmd("WAIT").arg(1).arg(50).into()).await;
                keeping.has_replicas = unless_denied(acknowledged)?.map(|replicas| replicas > 0);
            }
            let at = Instant::now();
            let replicas_went_at = seen.and_then(|seen| match seen.keeping.has_replicas {
                Some(true) => Some(at),
                _ => seen.replicas_went_at,
            });
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(Seen { keeping, at, is_outdated: false, replicas_went_at });
        }
        Ok(self.last().unwrap_or_default())
    }
}

fn unless_denied<T>(reply: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match reply {
        Err(Fault::Redis(error)) if matches!(error.code(), Some("NOPERM" | "ERR")) => Ok(None),
        reply => reply.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_server_shows_counts() {
        let replica =
            |state| format!("role:master\r\nslave0:ip=::1,port=1,{state}\r\nmaxmemory:0\r\n");
        for (info, log, fsync, expected) in [
            (None, "", "", (false, None, None)),
            (Some("maxmemory:64\r\n".into()), "yes", "always", (true, Some(false), Some(64))),
            (Some(replica("state=online,lag=1")), "yes", "everysec", (false, Some(true), None)),
            (Some(replica("state=online,lag=9")), "no", "always", (false, Some(false), None)),
            (Some(replica("state=wait_bgsave,lag=0")), "no", "no", (false, Some(false), None)),
        ] {
            let config = [("appendonly", log), ("appendfsync", fsync)]
                .map(|(name, value)| (name.into(), value.into()));
            let Keeping { syncs, has_replicas, max_memory, .. } =
                Keeping::read(info.as_deref(), &config.into());
            assert_eq!((syncs, has_replicas, max_memory), expected, "{info:?}");
        }
    }
}
