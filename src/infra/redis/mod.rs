//! One client for a lone Redis, Sentinel and Cluster: find the key's primary, then use a plain
//! pooled connection to it.
//!
//! The stock Cluster client would not do. It resends a command whose fate is unknown, and it
//! cannot put WAIT on the connection that made the write.

mod address;
mod discovery;
mod keeping;
mod node;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue, Pipeline, ScriptInvocation};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub use self::address::{InvalidRedisUrl, RedisUrl};
use self::discovery::Routes;
pub use self::keeping::Keeping;
pub use self::node::{Connection, Node};
use super::{Fault, Server, supervisor};

pub const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum RedisRequest<'a> {
    Script(&'a ScriptInvocation<'a>),
    Command(&'a Cmd),
    Pipeline(&'a Pipeline),
}

impl<'a> From<&'a ScriptInvocation<'a>> for RedisRequest<'a> {
    fn from(call: &'a ScriptInvocation<'a>) -> Self {
        Self::Script(call)
    }
}

impl<'a> From<&'a Cmd> for RedisRequest<'a> {
    fn from(command: &'a Cmd) -> Self {
        Self::Command(command)
    }
}

impl<'a> From<&'a mut Cmd> for RedisRequest<'a> {
    fn from(command: &'a mut Cmd) -> Self {
        Self::Command(command)
    }
}

impl<'a> From<&'a Pipeline> for RedisRequest<'a> {
    fn from(commands: &'a Pipeline) -> Self {
        Self::Pipeline(commands)
    }
}

#[derive(Clone, Debug)]
pub enum Heard {
    /// Listening has started, or started again. Anything sent before was missed.
    Subscribed,
    Message(String),
}

#[derive(Clone)]
pub struct Redis {
    routes: watch::Receiver<Option<Result<Routes, Fault>>>,
    doubted: Arc<Notify>,
    discovery: Option<Arc<AbortOnDropHandle<()>>>,
}

impl Redis {
    /// Connects when first used, and again after any outage.
    pub fn new(url: &RedisUrl) -> Result<Self, Fault> {
        let seeds = url.seeds.iter().cloned().map(Node::new).collect::<Result<Vec<_>, _>>()?;
        let (found, routes) = watch::channel(None);
        let doubted = Arc::new(Notify::new());
        let discovery = if url.topology == address::Topology::Standalone {
            let only = seeds.into_iter().map(|node| (discovery::ALL_SLOTS, node));
            found.send_replace(Some(Ok(only.collect())));
            None
        } else {
            let follow = discovery::follow(url.clone(), seeds, found, doubted.clone());
            Some(Arc::new(AbortOnDropHandle::new(supervisor::spawn("discovery", follow))))
        };
        Ok(Self { routes, doubted, discovery })
    }

    pub fn can_fail_over(&self) -> bool {
        self.discovery.is_some()
    }

    /// Sends a request to the primary that serves `key`.
    pub async fn send<T: FromRedisValue>(
        &self,
        key: &str,
        request: impl Into<RedisRequest<'_>>,
    ) -> Result<T, Fault> {
        Ok(self.exchange(key, request).await?.0)
    }

    /// Like [`Self::send`], and hands over the connection that was used. A request is sent again
    /// only when Redis says that it did not run.
    pub async fn exchange<T: FromRedisValue>(
        &self,
        key: &str,
        request: impl Into<RedisRequest<'_>>,
    ) -> Result<(T, Connection), Fault> {
        let request = request.into();
        let attempts = async {
            loop {
                let mut connection = self.primary_of(key).await?.connect().await?;
                match connection.send(request).await {
                    Err(Fault::Redis(error)) if has_moved(&error) => self.doubted.notify_one(),
                    reply => return reply.map(|reply| (reply, connection)),
                }
                drop(connection);
                sleep(Duration::from_millis(25)).await;
            }
        };
        Server::Redis.within(DEADLINE, attempts).await.inspect_err(|_| self.doubted.notify_one())
    }

    /// Plain reads of many keys, in one exchange with each primary. A read has no reply if its server has given none.
    pub async fn read_each<T: FromRedisValue>(
        &self,
        command: &str,
        keys: &[String],
        args: &[&str],
    ) -> Vec<Option<T>> {
        let mut by_node = Vec::<(Node, Pipeline, Vec<usize>)>::new();
        for (place, key) in keys.iter().enumerate() {
            let Ok(node) = self.primary_of(key).await else { continue };
            let known = by_node.iter().position(|(other, ..)| other.address() == node.address());
            let index = known.unwrap_or_else(|| {
                by_node.push((node, Pipeline::new(), Vec::new()));
                by_node.len() - 1
            });
            by_node[index].1.cmd(command).arg(key).arg(args);
            by_node[index].2.push(place);
        }
        let replies =
            join_all(by_node.iter().map(|(node, reads, _)| node.send::<Vec<T>>(reads))).await;
        let mut all = Vec::from_iter(keys.iter().map(|_| None));
        for ((.., places), replies) in by_node.into_iter().zip(replies) {
            let replies = replies.inspect_err(|_| self.doubted.notify_one()).unwrap_or_default();
            places.into_iter().zip(replies).for_each(|(place, reply)| all[place] = Some(reply));
        }
        all
    }

    pub async fn primary_of(&self, key: &str) -> Result<Node, Fault> {
        let slot = slot_of(key);
        let found = self.with_routes(|routes| {
            routes.iter().find(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node.clone())
        });
        found.await?.ok_or_else(|| Server::Redis.unusable(format!("no primary serves slot {slot}")))
    }

    pub async fn primaries(&self) -> Result<Vec<Node>, Fault> {
        let mut nodes: Vec<Node> = self
            .with_routes(|routes| routes.iter().map(|(_, node)| node.clone()).collect())
            .await?;
        nodes.sort_by_key(|node| node.address().to_string());
        nodes.dedup_by(|a, b| a.address() == b.address());
        Ok(nodes)
    }

    async fn with_routes<T>(&self, read: impl FnOnce(&Routes) -> T) -> Result<T, Fault> {
        if self.routes.borrow().is_none() {
            // Discovery outlives every clone of the client, so this ends with its first round.
            let _ = self.routes.clone().wait_for(Option::is_some).await;
        }
        match &*self.routes.borrow() {
            Some(routes) => routes.as_ref().map(read).map_err(Fault::clone),
            None => Err(Fault::Silent(Server::Redis)),
        }
    }

    /// Passes on a channel's messages for ever, through any outage. Messages can be missed, so
    /// they may speed things up but never decide them.
    pub async fn listen(&self, channel: &str, mut hear: impl FnMut(Heard)) {
        loop {
            if let Err(fault) = self.listen_once(channel, &mut hear).await {
                tracing::debug!(channel, %fault, "subscribing again");
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn listen_once(&self, channel: &str, hear: &mut impl FnMut(Heard)) -> Result<(), Fault> {
        let node = self.primary_of(channel).await?;
        let (mut sink, mut messages) =
            Server::Redis.within(DEADLINE, node.subscribe(channel)).await?.split();
        hear(Heard::Subscribed);
        while self.primary_of(channel).await?.address() == node.address() {
            match tokio::time::timeout(DEADLINE, messages.next()).await {
                Ok(Some(message)) => hear(Heard::Message(message.get_payload()?)),
                Ok(None) => break,
                Err(_) => Server::Redis.within(DEADLINE, sink.ping::<()>()).await?,
            }
        }
        Ok(())
    }
}

/// Whether Redis refuses this client's password, database, service or TLS, as opposed to being down.
pub fn is_refusal(fault: &Fault) -> bool {
    let Fault::Redis(error) = fault else { return false };
    let words = error.to_string();
    error.kind() == redis::ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"))
        || ["DB index is out of range", "is not allowed in cluster mode", "No such master"]
            .iter()
            .any(|cause| words.contains(cause))
        || node::is_bad_certificate(error)
}

/// A slot in migration is waited for rather than followed, since a script needs all of its keys
/// in one place.
fn has_moved(error: &redis::RedisError) -> bool {
    matches!(error.code(), Some("MOVED" | "ASK" | "TRYAGAIN" | "READONLY"))
}

pub fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % 16384
}
