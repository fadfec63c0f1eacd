//! A distributed lock on Redis: re-entrant, renewed by a watchdog, with fencing tokens, on one
//! deployment or across several independent ones.
//!
//! ```no_run
//! use std::time::Duration;
//! use seckill::lock::{Locks, Options};
//!
//! # async fn write_report(_: u64) {}
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let locks = Locks::new(&["redis://localhost".parse()?], Options::default())?;
//!
//! let guard = locks.named("nightly-report").lock(Duration::from_secs(10)).await?;
//! tokio::select! {
//!     () = write_report(guard.token()) => {}
//!     () = guard.lost() => eprintln!("somebody else may be writing the report"),
//! }
//! guard.release().await;
//! # Ok(()) }
//! ```
//!
//! # What it guarantees
//!
//! No lock with a lease can stop a holder that was paused from waking up and carrying on. So pass
//! [`Guard::token`] along with each write, and have the store refuse a token lower than one it has
//! seen. The lock keeps holders from getting in each other's way; that check keeps data safe.
//!
//! | Nodes | One owner at a time, unless | Available while |
//! | --- | --- | --- |
//! | One | it loses its data, or fails over to a replica that lacks the lock | it is up |
//! | [`Quorum::All`] | the clocks of all of them jump | all are up |
//! | [`Quorum::Majority`] | clocks jump on nodes that the majority needed | most are up |
//!
//! Tokens rise from owner to owner as long as a node that granted the last one remembers it. When
//! the store refuses a token, give what it has seen to [`Lock::token_above`].

mod guard;
mod nodes;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

pub use self::guard::Guard;
use self::nodes::{Attempt, Hold, Nodes};
use crate::infra::redis::Redis;
pub use crate::infra::redis::{InvalidRedisUrl, RedisUrl};
use crate::infra::unique_name;

/// How many of several nodes must grant a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quorum {
    /// More than half, as in Redlock.
    #[default]
    Majority,
    /// Every one, as in Redisson's MultiLock.
    All,
}

/// Settings that all users of the same locks should share.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Starts every key and channel name. The default is `seckill`.
    pub prefix: String,
    /// How long a lock outlives a holder that died, and how long one of several nodes stays out
    /// when it is new, has restarted or has lost its data. The default is 30 seconds.
    pub lease: Duration,
    /// Matters only with several nodes.
    pub quorum: Quorum,
    /// How long to wait for each of several nodes. The default is 250 ms.
    pub node_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            prefix: "seckill".into(),
            lease: Duration::from_secs(30),
            quorum: Quorum::default(),
            node_timeout: Duration::from_millis(250),
        }
    }
}

/// Why a lock was not granted.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another owner holds it, or nodes that lost their data are still staying out.
    #[error("the lock is taken")]
    Busy,
    /// Too few nodes answered in time.
    #[error("too few lock nodes answered: {0}")]
    Unavailable(String),
    /// The nodes, options or lease cannot work.
    #[error("{0}")]
    Invalid(&'static str),
}

/// Whoever holds a lock. It is a value rather than a thread, because tasks move between threads:
/// pass it to code that may enter the same lock again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner(Arc<str>);

impl Owner {
    /// An owner that is equal only to its clones.
    pub fn unique() -> Self {
        Self(unique_name().into())
    }
}

/// The locks that live on one set of nodes. Clones share connections.
#[derive(Clone)]
pub struct Locks(Arc<Nodes>);

impl Locks {
    /// Takes one Redis deployment of any topology, or several independent primaries. It connects
    /// when first used, and must be called within a Tokio runtime.
    pub fn new(nodes: &[RedisUrl], options: Options) -> Result<Self, Error> {
        if nodes.iter().enumerate().any(|(i, node)| nodes[..i].iter().any(|n| n.overlaps(node))) {
            return Err(Error::Invalid("a lock node is listed twice"));
        }
        let nodes = nodes.iter().map(Redis::new).collect::<Result<_, _>>();
        let nodes = nodes.map_err(|fault| Error::Unavailable(fault.to_string()))?;
        Nodes::new(nodes, options).map(|nodes| Self(Arc::new(nodes)))
    }

    /// The lock of this name, for an owner of its own. Nothing is taken yet.
    pub fn named(&self, name: &str) -> Lock {
        Lock {
            nodes: self.0.clone(),
            key: self.0.key(name),
            owner: Owner::unique(),
            fixed_lease: None,
            lowest_token: 0,
        }
    }
}

/// One owner's handle on one lock. Taking it again while it is held adds a hold, and the lock is
/// free when every [`Guard`] is gone. Clones are the same owner.
#[derive(Clone)]
#[must_use]
pub struct Lock {
    nodes: Arc<Nodes>,
    key: String,
    owner: Owner,
    fixed_lease: Option<Duration>,
    lowest_token: u64,
}

impl Lock {
    /// Acts for this owner.
    pub fn owner(self, owner: &Owner) -> Self {
        Self { owner: owner.clone(), ..self }
    }

    /// Holds for this long at most, with no watchdog. Across several nodes it may not exceed
    /// [`Options::lease`], which is all the time that a node without data stays out.
    pub fn fixed_lease(self, lease: Duration) -> Self {
        Self { fixed_lease: Some(lease), ..self }
    }

    /// Asks for a token above one that a store has seen, in case Redis has forgotten it.
    pub fn token_above(self, seen: u64) -> Self {
        Self { lowest_token: seen.saturating_add(1), ..self }
    }

    /// Takes the lock if it can be had at once. Cancelling leaves nothing held.
    pub async fn try_lock(&self) -> Result<Guard, Error> {
        self.attempt().await.map_err(|denial| denial.error)
    }

    /// Waits up to `patience` for the lock, and then gives the last attempt's error. Waiters are
    /// woken by a release or by the lease's end, in no particular order. Cancelling leaves
    /// nothing held.
    pub async fn lock(&self, patience: Duration) -> Result<Guard, Error> {
        const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 86_400);
        let deadline = Instant::now() + patience.min(FOR_EVER);
        let mut releases = None;
        loop {
            let denial = match self.attempt().await {
                Ok(guard) => return Ok(guard),
                Err(denial) => denial,
            };
            if Instant::now() >= deadline || matches!(denial.error, Error::Invalid(_)) {
                return Err(denial.error);
            }
            // An uncontended lock needs no subscription. A release may have come before this
            // one began, hence another attempt at once.
            let Some(releases) = &mut releases else {
                releases = Some(self.nodes.releases());
                continue;
            };
            let retry_at = deadline.min(Instant::now() + denial.retry_in);
            let _ = timeout_at(retry_at, releases.of(&self.key)).await;
            sleep(self.nodes.stagger()).await;
        }
    }

    /// Runs in its own task: were it cancelled half way, a release could overtake the acquire
    /// that it is meant to undo. A guard that nobody collects is dropped, and so released.
    async fn attempt(&self) -> Result<Guard, nodes::Denial> {
        let lock = self.clone();
        let attempt = tokio::spawn(async move {
            let lease = lock.nodes.lease(lock.fixed_lease)?;
            let hold = Hold { key: lock.key, name: unique_name(), lease };
            let attempt = Attempt { owner: &lock.owner.0, lowest_token: lock.lowest_token };
            match lock.nodes.acquire(&hold, attempt).await {
                Ok(grant) => Ok(Guard::watch(lock.nodes, hold, grant, lock.fixed_lease.is_none())),
                Err(denial) => Err(denial),
            }
        });
        attempt.await.unwrap_or_else(|ended| Err(Error::Unavailable(ended.to_string()).into()))
    }
}
