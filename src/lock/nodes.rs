//! The protocol: ask every node, and count. One node is a quorum of one.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{FromRedisValue, Script, ScriptInvocation};
use tokio::sync::broadcast;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Options, Quorum};
use crate::infra::redis::{self as client, Heard, Redis};
use crate::infra::{Fault, Server};

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(include_str!(concat!("../../lua/lock/", $file))))
    };
}
static ACQUIRE: LazyLock<Script> = script!("acquire.lua");
static AGREE: LazyLock<Script> = script!("agree.lua");
static RENEW: LazyLock<Script> = script!("renew.lua");
static RELEASE: LazyLock<Script> = script!("release.lua");

const LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(365 * 86_400);
/// Lua counts exactly up to 2^53.
const MAX_TOKEN: u64 = 1 << 52;
pub const RETRY_UNANSWERED: Duration = Duration::from_millis(100);

pub struct Nodes {
    nodes: Vec<Redis>,
    needed: usize,
    options: Options,
    listeners: OnceLock<(broadcast::Sender<Heard>, Vec<AbortOnDropHandle<()>>)>,
}

/// One entry into a lock. Its name is secret, and is what entitles a caller to renew or release.
pub struct Hold {
    pub key: String,
    pub name: String,
    pub lease: Duration,
}

pub struct Attempt<'a> {
    pub owner: &'a str,
    pub lowest_token: u64,
}

#[derive(Clone, Copy)]
pub struct Grant {
    pub token: u64,
    pub holds: u32,
    pub valid_until: Instant,
}

pub struct Denial {
    pub error: Error,
    pub retry_in: Duration,
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self { error, retry_in: RETRY_UNANSWERED }
    }
}

pub enum Renewal {
    Until(Instant),
    Unanswered,
    Gone,
}

struct Vote<'a> {
    node: &'a Redis,
    reentered: bool,
    token: u64,
    holds: u32,
}

impl Nodes {
    pub fn new(nodes: Vec<Redis>, mut options: Options) -> Result<Self, Error> {
        if nodes.is_empty() {
            return Err(Error::Invalid("a lock needs at least one node"));
        }
        if options.prefix.contains(['{', '}']) {
            return Err(Error::Invalid("the prefix must not contain braces"));
        }
        if nodes.len() == 1 {
            // There is no other node to go on with.
            options.node_timeout = client::DEADLINE;
        }
        let needed = match options.quorum {
            Quorum::Majority => nodes.len() / 2 + 1,
            Quorum::All => nodes.len(),
        };
        Ok(Self { nodes, needed, options, listeners: OnceLock::new() })
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}:{{lock:{name}}}", self.options.prefix)
    }

    fn channel(&self) -> String {
        format!("{}:unlocked", self.options.prefix)
    }

    fn are_several(&self) -> bool {
        self.nodes.len() > 1
    }

    pub fn lease(&self, fixed: Option<Duration>) -> Result<Duration, Error> {
        let lease = fixed.unwrap_or(self.options.lease);
        if !LEASES.contains(&lease) {
            return Err(Error::Invalid("a lease must last from 10 ms to a year"));
        }
        if self.are_several() && lease > self.options.lease {
            return Err(Error::Invalid("a fixed lease must not exceed Options::lease"));
        }
        Ok(lease)
    }

    /// Waiters who all ask several nodes at the same instant split the vote.
    pub fn stagger(&self) -> Duration {
        Duration::from_millis(if self.are_several() { rand::random_range(0..20) } else { 0 })
    }

    /// Leaves the hold on no node unless it is granted.
    pub async fn acquire(&self, hold: &Hold, attempt: Attempt<'_>) -> Result<Grant, Denial> {
        if attempt.lowest_token > MAX_TOKEN {
            return Err(Error::Invalid("a token must be below 2^52").into());
        }
        let valid_until = validity(hold);
        let mut call = ACQUIRE.key(&hold.key);
        call.key(counter_key(hold));
        if self.are_several() {
            call.key(format!("{}:lock-node-since", self.options.prefix));
        }
        call.arg(attempt.owner).arg(&hold.name).arg(millis(hold.lease));
        call.arg(attempt.lowest_token).arg(millis(self.options.lease));

        let (mut votes, mut waits, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        let replies = self.ask::<(String, i64, u32)>(&self.nodes, hold, &call).await;
        for (node, reply) in self.nodes.iter().zip(replies) {
            match reply {
                Ok((word, ms, _)) if word == "busy" => waits.push(ms.max(1).unsigned_abs()),
                Ok((word, token, holds)) => {
                    let (reentered, token) = (word == "reentered", token.unsigned_abs());
                    votes.push(Vote { node, reentered, token, holds });
                }
                Err(fault) => faults.push(fault),
            }
        }

        // The nodes that kept silent may be those that know the outer hold's token.
        let reentered = votes.iter().filter(|vote| vote.reentered).count();
        let may_be_inner =
            (1..self.needed).contains(&reentered) && reentered + faults.len() >= self.needed;
        let denial = match faults.first() {
            Some(fault) if may_be_inner => Error::Unavailable(fault.to_string()).into(),
            _ if votes.len() >= self.needed => match self.agree(hold, &votes).await {
                Some((token, holds)) if Instant::now() < valid_until => {
                    return Ok(Grant { token, holds, valid_until });
                }
                _ => Error::Unavailable("the grant was not settled in time".into()).into(),
            },
            Some(fault) if self.nodes.len() - faults.len() < self.needed => {
                Error::Unavailable(fault.to_string()).into()
            }
            _ => {
                let retry_in = Duration::from_millis(waits.into_iter().min().unwrap_or(1));
                Denial { error: Error::Busy, retry_in }
            }
        };
        // A node that did not answer may have granted it all the same.
        if !(votes.is_empty() && faults.is_empty()) {
            self.release(hold).await;
        }
        Err(denial)
    }

    /// Settles on the quorum's highest token, and sees that a quorum remembers it.
    async fn agree(&self, hold: &Hold, votes: &[Vote<'_>]) -> Option<(u64, u32)> {
        // An inner hold keeps the outer one's token, whatever a node that was away suggests.
        let is_inner = votes.iter().filter(|vote| vote.reentered).count() >= self.needed;
        let deciding = || votes.iter().filter(|vote| vote.reentered || !is_inner);
        let token = deciding().map(|vote| vote.token).max()?;
        let holds = deciding().map(|vote| vote.holds).max().filter(|_| is_inner).unwrap_or(1);

        let others: Vec<_> = votes.iter().filter(|vote| vote.token != token).collect();
        let mut call = AGREE.key(&hold.key);
        call.key(counter_key(hold)).arg(&hold.name).arg(token);
        let replies = self.ask(others.iter().map(|vote| vote.node), hold, &call).await;
        (votes.len() - others.len() + count(&replies, true) >= self.needed)
            .then_some((token, holds))
    }

    pub async fn renew(&self, hold: &Hold) -> Renewal {
        let valid_until = validity(hold);
        let mut call = RENEW.key(&hold.key);
        call.arg(&hold.name).arg(millis(hold.lease));
        let replies = self.ask(&self.nodes, hold, &call).await;
        if count(&replies, true) >= self.needed {
            Renewal::Until(valid_until)
        } else if self.nodes.len() - count(&replies, false) < self.needed {
            Renewal::Gone
        } else {
            Renewal::Unanswered
        }
    }

    /// Tells whether a quorum still had the hold.
    pub async fn release(&self, hold: &Hold) -> bool {
        let mut call = RELEASE.key(&hold.key);
        call.arg(&hold.name).arg(self.channel());
        count(&self.ask(&self.nodes, hold, &call).await, true) >= self.needed
    }

    async fn ask<T: FromRedisValue>(
        &self,
        nodes: impl IntoIterator<Item = &Redis>,
        hold: &Hold,
        call: &ScriptInvocation<'_>,
    ) -> Vec<Result<T, Fault>> {
        let timeout = self.options.node_timeout;
        let calls: Vec<_> = (nodes.into_iter())
            .map(|node| Server::Redis.within(timeout, node.send(&hold.key, call)))
            .collect();
        join_all(calls).await
    }

    /// All waiters share one subscription per node, which ends when the last handle is dropped.
    pub fn releases(&self) -> Releases {
        let (heard, _) = self.listeners.get_or_init(|| {
            let heard = broadcast::Sender::new(256);
            let listen = |node: &Redis| {
                let (node, channel, heard) = (node.clone(), self.channel(), heard.clone());
                AbortOnDropHandle::new(tokio::spawn(async move {
                    node.listen(&channel, |news| drop(heard.send(news))).await;
                }))
            };
            let listeners = self.nodes.iter().map(listen).collect();
            (heard, listeners)
        });
        Releases(heard.subscribe())
    }
}

pub struct Releases(broadcast::Receiver<Heard>);

impl Releases {
    /// Returns when this lock was released, or when news of that may have been missed.
    pub async fn of(&mut self, key: &str) {
        while matches!(self.0.recv().await, Ok(Heard::Message(other)) if other != key) {}
        // Every node reports the same release.
        self.0 = self.0.resubscribe();
    }
}

/// Counted from before the request, less 1% and 2 ms for clocks that run at different speeds.
fn validity(hold: &Hold) -> Instant {
    Instant::now() + hold.lease - hold.lease / 100 - Duration::from_millis(2)
}

fn counter_key(hold: &Hold) -> String {
    format!("{}:token", hold.key)
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn count(replies: &[Result<bool, Fault>], answer: bool) -> usize {
    replies.iter().filter(|reply| matches!(reply, Ok(given) if *given == answer)).count()
}
