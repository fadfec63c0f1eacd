//! The connections to one Redis server.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, Pool, PoolError, QueueMode, RecycleResult};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::AsyncDNSResolver;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, ConnectionInfo, FromRedisValue, RedisFuture, Script};

use super::keeping::{Belief, Keeping};
use super::{DEADLINE, RedisRequest};
use crate::infra::{Fault, Server};

const MAX_CONNECTIONS: usize = 96;
const REPLICA_WAIT_MS: u64 = 1000;

static TOUCH: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../../lua/touch.lua")));

#[derive(Clone)]
pub struct Node {
    info: ConnectionInfo,
    alias: Option<Arc<ConnectionInfo>>,
    pool: Pool<Manager>,
    belief: Arc<Belief>,
}

impl Node {
    pub(super) fn new(info: ConnectionInfo) -> Result<Self, Fault> {
        Self::with_alias(info, None)
    }

    /// `alias` is the server's address, and a name that its certificate may have in place of that.
    pub(super) fn with_alias(
        info: ConnectionInfo,
        alias: Option<(IpAddr, ConnectionInfo)>,
    ) -> Result<Self, Fault> {
        let connector = |info: &ConnectionInfo, config: AsyncConnectionConfig| {
            let info = info.clone().set_tcp_settings(TcpSettings::default().set_nodelay(true));
            // Callers set the deadlines. The client's own would cut WAIT short.
            let config = config.set_connection_timeout(None).set_response_timeout(None);
            deadpool_redis::Manager::new_with_config(info, config)
        };
        let by_alias = |(ip, info): &(_, _)| {
            connector(info, AsyncConnectionConfig::new().set_dns_resolver(AlwaysAt(*ip)))
        };
        let belief = Arc::<Belief>::default();
        let manager = Manager {
            belief: belief.clone(),
            direct: connector(&info, AsyncConnectionConfig::new())?,
            by_alias: alias.as_ref().map(by_alias).transpose()?,
        };
        let pool = Pool::builder(manager).max_size(MAX_CONNECTIONS).queue_mode(QueueMode::Lifo);
        let pool = pool.build().map_err(|error| Server::Redis.unusable(error))?;
        Ok(Self { info, alias: alias.map(|(_, info)| info.into()), pool, belief })
    }

    pub fn address(&self) -> &redis::ConnectionAddr {
        self.info.addr()
    }

    /// As it was last seen, if ever.
    pub fn keeping(&self) -> Option<Keeping> {
        self.belief.last()
    }

    /// Sends a request to this very server, whichever keys it serves.
    pub async fn send<T: FromRedisValue>(
        &self,
        request: impl Into<RedisRequest<'_>>,
    ) -> Result<T, Fault> {
        let request = request.into();
        Server::Redis.within(DEADLINE, async { self.connect().await?.send(request).await }).await
    }

    /// Whether it is at its `maxmemory`. It then refuses any script that might write, so this one need not.
    pub async fn is_full(&self) -> Result<bool, Fault> {
        match self.send::<()>(redis::cmd("EVAL").arg("#!lua\nreturn").arg(0)).await {
            Err(Fault::Redis(error)) => match error.code() {
                Some(code) => Ok(code == "OOM"),
                None => Err(error.into()),
            },
            outcome => outcome.map(|()| false),
        }
    }

    pub(super) async fn connect(&self) -> Result<Connection, Fault> {
        match self.pool.get().await {
            Ok(object) => {
                Ok(Connection { object: Some(object), sound: true, belief: self.belief.clone() })
            }
            Err(PoolError::Backend(error)) => Err(error.into()),
            Err(error) => Err(Server::Redis.unusable(error)),
        }
    }

    pub(super) async fn subscribe(&self, channel: &str) -> redis::RedisResult<PubSub> {
        let open =
            async |info: &ConnectionInfo| Client::open(info.clone())?.get_async_pubsub().await;
        // The name may lead to another node, which will do: a Cluster passes messages on.
        let mut subscription = match (open(&self.info).await, &self.alias) {
            (Err(error), Some(alias)) if is_bad_certificate(&error) => open(alias).await?,
            (direct, _) => direct?,
        };
        subscription.subscribe(channel).await?;
        Ok(subscription)
    }
}

/// A connection for one caller's use, as WAIT needs.
pub struct Connection {
    object: Option<Object<Manager>>,
    /// False from a request until its reply, so that a timeout retires the connection.
    sound: bool,
    belief: Arc<Belief>,
}

impl Connection {
    pub(super) async fn send<T: FromRedisValue>(
        &mut self,
        request: RedisRequest<'_>,
    ) -> Result<T, Fault> {
        let object = self.object.as_mut().ok_or(Fault::Silent(Server::Redis))?;
        let connection: &mut MultiplexedConnection = object;
        self.sound = false;
        let reply = match request {
            RedisRequest::Script(call) => call.invoke_async(connection).await,
            RedisRequest::Command(command) => command.query_async(connection).await,
            RedisRequest::Pipeline(commands) => commands.query_async(connection).await,
        };
        // Behind a name that has moved to a new primary, only a new connection finds it.
        let broken = reply.as_ref().is_err_and(|error| {
            error.is_unrecoverable_error()
                || error.is_io_error()
                || error.code() == Some("READONLY")
        });
        if broken && let Some(pool) = Object::pool(object) {
            pool.retain(|_, _| false);
        }
        self.sound = !broken;
        Ok(reply?)
    }

    pub async fn keeping(&mut self) -> Result<Keeping, Fault> {
        Server::Redis.within(DEADLINE, self.belief.clone().renewed(self)).await
    }

    /// Returns once `replicas` have everything that this connection has written or read.
    pub async fn await_replicas(mut self, scratch_key: &str, replicas: u8) -> Result<(), Fault> {
        let wait = async {
            self.send::<()>((&TOUCH.key(scratch_key)).into()).await?;
            self.send(redis::cmd("WAIT").arg(replicas).arg(REPLICA_WAIT_MS).into()).await
        };
        let acknowledged: u32 = Server::Redis.within(DEADLINE, wait).await?;
        if acknowledged < replicas.into() {
            let shortfall = format!("{acknowledged} of {replicas} replicas acknowledged in time");
            return Err(Server::Redis.unusable(shortfall));
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        drop(self.object.take_if(|_| !self.sound).map(Object::take));
    }
}

/// deadpool-redis, without its PING for a connection that was working a moment ago.
struct Manager {
    direct: deadpool_redis::Manager,
    by_alias: Option<deadpool_redis::Manager>,
    belief: Arc<Belief>,
}

impl managed::Manager for Manager {
    type Type = MultiplexedConnection;
    type Error = redis::RedisError;

    async fn create(&self) -> redis::RedisResult<MultiplexedConnection> {
        self.belief.outdate();
        match (self.direct.create().await, &self.by_alias) {
            (Err(error), Some(by_alias)) if is_bad_certificate(&error) => by_alias.create().await,
            (direct, _) => direct,
        }
    }

    async fn recycle(
        &self,
        connection: &mut Self::Type,
        usage: &Metrics,
    ) -> RecycleResult<Self::Error> {
        if usage.last_used() < Duration::from_millis(200) {
            return Ok(());
        }
        self.direct.recycle(connection, usage).await
    }
}

/// The client passes on only the words of a TLS error.
pub(super) fn is_bad_certificate(error: &redis::RedisError) -> bool {
    error.to_string().contains("invalid peer certificate")
}

struct AlwaysAt(IpAddr);

impl AsyncDNSResolver for AlwaysAt {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(std::iter::once((self.0, port).into())) as Box<_>) })
    }
}
