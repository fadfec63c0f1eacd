//! A TCP link to a local server that can be made to misbehave.

use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Env, LocalInstance, RedisGroup, RedisSetup};
use crate::infra::hosts::MultiHostUrl;

/// The start of the protocol's Execute message for the unnamed portal.
const POSTGRES_EXECUTE: &[u8] = b"E\0\0\0\x09\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Sound,
    /// Connections are closed, and so are new ones.
    Cut,
    /// Nothing gets through and nobody is told. What was sent arrives late, once it is over.
    BlackHole,
    Delay(Duration),
    /// Requests arrive and replies do not. A connection that lost one is closed afterwards.
    DropReplies,
    /// Sound until a request contains these bytes. That one arrives, and then it is a black hole.
    BlackHoleAfter(&'static [u8]),
    /// The same, but that request is held back too.
    BlackHoleAt(&'static [u8]),
}

struct Shared {
    link: watch::Sender<Link>,
    disturbances: AtomicU64,
    executions: AtomicU64,
    watched_for: OnceLock<Vec<u8>>,
    sightings: AtomicU64,
    latest_host: AtomicUsize,
}

pub struct Proxy {
    /// The server's URL, by way of this proxy.
    pub url: String,
    shared: Arc<Shared>,
    _listeners: Vec<AbortOnDropHandle<()>>,
}

/// One instance's links to its three servers.
pub struct Links {
    /// In use only with a lone Redis. Otherwise an instance finds the nodes by itself.
    pub redis: Proxy,
    pub rabbitmq: Proxy,
    pub postgres: Proxy,
}

impl Links {
    pub async fn insert(
        instance: &mut LocalInstance,
        env: &Env,
        redis: &RedisGroup,
    ) -> anyhow::Result<Self> {
        let links = Self {
            redis: Proxy::to(&redis.nodes[0].url).await?,
            rabbitmq: Proxy::to(&env["AMQP_URL"]).await?,
            postgres: Proxy::to(&env["DATABASE_URL"]).await?,
        };
        instance.set("AMQP_URL", &links.rabbitmq.url).set("DATABASE_URL", &links.postgres.url);
        if redis.topology == RedisSetup::Standalone {
            instance.set("REDIS_URL", &links.redis.url);
        }
        Ok(links)
    }
}

impl Proxy {
    pub async fn to(server_url: &str) -> anyhow::Result<Self> {
        let url = MultiHostUrl::split(server_url).context("it is no URL")?;
        let shared = Arc::new(Shared {
            link: watch::Sender::new(Link::Sound),
            disturbances: 0.into(),
            executions: 0.into(),
            watched_for: OnceLock::new(),
            sightings: 0.into(),
            latest_host: 0.into(),
        });
        let (mut hosts, mut listeners) = (Vec::new(), Vec::new());
        for (index, host) in url.hosts.iter().enumerate() {
            let server_port = host.rsplit_once(':').context("the URL has no port")?.1.parse()?;
            let listener = TcpListener::bind(("127.0.0.1", super::free_port()?)).await?;
            hosts.push(listener.local_addr()?.to_string());
            let state = shared.clone();
            listeners.push(AbortOnDropHandle::new(tokio::spawn(async move {
                let mut connections = tokio::task::JoinSet::new();
                while let Ok((client, _)) = listener.accept().await {
                    connections.spawn(state.clone().carry(client, index, server_port));
                    while connections.try_join_next().is_some() {}
                }
            })));
        }
        Ok(Self { url: url.with_host(&hosts.join(",")), shared, _listeners: listeners })
    }

    /// Which of the URL's hosts was last connected to.
    pub fn latest_host(&self) -> usize {
        self.shared.latest_host.load(Ordering::Relaxed)
    }

    pub fn set(&self, link: Link) {
        self.shared.link.send_replace(link);
    }

    /// Closes every connection, with whatever it was holding back, and is sound again.
    pub async fn sever(&self) {
        self.set(Link::Cut);
        self.shared.link.closed().await;
        self.set(Link::Sound);
    }

    /// Returns once a black hole has begun.
    pub async fn sprung(&self) {
        let _ = self.shared.link.subscribe().wait_for(|link| *link == Link::BlackHole).await;
    }

    /// How many queries have been sent, if the server is Postgres.
    pub fn executions(&self) -> u64 {
        self.shared.executions.load(Ordering::Relaxed)
    }

    /// Counts the requests from now on that contain these bytes.
    pub fn watch_for(&self, bytes: impl Into<Vec<u8>>) {
        self.shared.watched_for.get_or_init(|| bytes.into());
    }

    pub fn sightings(&self) -> u64 {
        self.shared.sightings.load(Ordering::Relaxed)
    }

    /// How often traffic has been cut, held, delayed or dropped.
    pub fn disturbances(&self) -> u64 {
        self.shared.disturbances.load(Ordering::Relaxed)
    }
}

impl Shared {
    async fn carry(
        self: Arc<Self>,
        mut client: TcpStream,
        host: usize,
        server_port: u16,
    ) -> io::Result<()> {
        let mut link = self.link.subscribe();
        let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
        self.latest_host.store(host, Ordering::Relaxed);
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            _ = link.wait_for(|link| *link == Link::Cut) => {
                self.disturbances.fetch_add(1, Ordering::Relaxed);
                Ok(())
            }
            end = self.pump(from_client, to_server, true) => end,
            end = self.pump(from_server, to_client, false) => end,
        }
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        requests: bool,
    ) -> io::Result<()> {
        let (mut link, mut buffer) = (self.link.subscribe(), vec![0; 64 * 1024]);
        loop {
            let length = from.read(&mut buffer).await?;
            let chunk = &buffer[..length];
            let mentions = |bytes: &[u8]| requests && memchr::memmem::find(chunk, bytes).is_some();
            self.executions.fetch_add(mentions(POSTGRES_EXECUTE).into(), Ordering::Relaxed);
            self.sightings.fetch_add(
                self.watched_for.get().is_some_and(|bytes| mentions(bytes)).into(),
                Ordering::Relaxed,
            );
            let mut state = *link.borrow();
            match state {
                Link::BlackHoleAfter(bytes) if mentions(bytes) => {
                    _ = self.link.send_replace(Link::BlackHole)
                }
                Link::BlackHoleAt(bytes) if mentions(bytes) => {
                    self.link.send_replace(Link::BlackHole);
                    state = Link::BlackHole;
                }
                _ => {}
            }
            match state {
                Link::BlackHole => self.endure(&mut link, state).await,
                Link::Delay(delay) => {
                    self.disturbances.fetch_add(1, Ordering::Relaxed);
                    tokio::time::sleep(delay).await;
                }
                Link::DropReplies if !requests => {
                    self.endure(&mut link, state).await;
                    return Ok(());
                }
                _ => {}
            }
            if chunk.is_empty() {
                return Ok(());
            }
            to.write_all(chunk).await?;
        }
    }

    async fn endure(&self, link: &mut watch::Receiver<Link>, fault: Link) {
        self.disturbances.fetch_add(1, Ordering::Relaxed);
        let _ = link.wait_for(|link| *link != fault).await;
    }
}
