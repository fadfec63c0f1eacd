//! RabbitMQ: a quorum queue for each shard, confirmed publishing, and reconnection.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::runtime::default_runtime;
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer,
    ExchangeKind,
};
use tokio::sync::Mutex;

use super::hosts::MultiHostUrl;
use super::{Fault, Server};

const DEADLINE: Duration = Duration::from_secs(3);
/// For a node that is not the last to be tried.
const NODE_DEADLINE: Duration = Duration::from_millis(1500);
/// Sixteen new queues may be electing their leaders at once.
const OPEN_DEADLINE: Duration = Duration::from_secs(10);
/// RabbitMQ passes a frozen consumer's queue on after two or three missed beats.
const HEARTBEAT_SECONDS: u16 = 3;
const PERSISTENT: u8 = 2;

/// `amqp://user:password@host,host/vhost`, whose hosts are nodes of one cluster.
#[derive(Clone)]
pub struct BrokerUrl {
    nodes: Vec<AMQPUri>,
    authorities: Option<String>,
}

impl BrokerUrl {
    /// Trusts these authorities beside the system's.
    pub fn trusting(self, authorities: Option<String>) -> Self {
        Self { authorities, ..self }
    }
}

impl FromStr for BrokerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The parser's own errors may repeat the URL.
        const FORM: &str = "must look like amqp://user:password@host/vhost";
        let url = MultiHostUrl::split(text).ok_or(FORM)?;
        let node = |host: &&str| {
            let mut uri: AMQPUri = url.with_host(host).parse().or(Err(FORM))?;
            // By the specification a bare trailing slash names the empty vhost, which nobody means.
            if uri.vhost.is_empty() {
                uri.vhost = "/".into();
            }
            uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
            uri.query.connection_timeout.get_or_insert(DEADLINE.as_millis() as u64);
            Ok(uri)
        };
        Ok(Self {
            nodes: url.hosts.iter().map(node).collect::<Result<_, Self::Err>>()?,
            authorities: None,
        })
    }
}

/// One connection, opened again whenever it has failed. Publishers and consumers each have their
/// own, because a memory alarm blocks a publishing connection's acks too.
#[derive(Clone)]
pub struct Broker {
    url: Arc<BrokerUrl>,
    name: &'static str,
    connection: Arc<Mutex<Option<Arc<Connection>>>>,
    /// Moves on with every try, so that a node that has just failed is the last to be asked.
    next_node: Arc<AtomicUsize>,
}

impl Broker {
    pub fn new(url: &BrokerUrl, name: &'static str) -> Self {
        Self {
            url: Arc::new(url.clone()),
            name,
            connection: Arc::default(),
            next_node: Arc::default(),
        }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, Fault> {
        Server::RabbitMQ
            .within(DEADLINE, async {
                let mut slot = self.connection.lock().await;
                if let Some(connection) = slot.take().filter(|open| open.status().connected()) {
                    return Ok(slot.insert(connection).clone());
                }
                Ok::<_, Fault>(slot.insert(Arc::new(self.connect_to_any().await?)).clone())
            })
            .await
    }

    async fn connect_to_any(&self) -> Result<Connection, Fault> {
        for _ in 1..self.url.nodes.len() {
            match Server::RabbitMQ.within(NODE_DEADLINE, self.connect_to_next()).await {
                Err(fault) if !is_refusal(&fault) => {}
                outcome => return outcome,
            }
        }
        Ok(self.connect_to_next().await?)
    }

    async fn connect_to_next(&self) -> lapin::Result<Connection> {
        let BrokerUrl { nodes, authorities } = &*self.url;
        let node = nodes[self.next_node.fetch_add(1, Ordering::Relaxed) % nodes.len()].clone();
        let properties = ConnectionProperties::default().with_connection_name(self.name.into());
        let tls = OwnedTLSConfig { identity: None, cert_chain: authorities.clone() };
        Connection::connect_uri_with_config(node, properties, tls, default_runtime()?).await
    }

    async fn unblocked(&self) -> Result<Arc<Connection>, Fault> {
        let connection = self.connection().await?;
        if connection.status().blocked() {
            return Err(Server::RabbitMQ.unusable("a memory or disk alarm blocks publishers"));
        }
        Ok(connection)
    }

    /// Opens a channel to a queue, which is created if need be.
    pub async fn queue(&self, name: &str) -> Result<Queue, Fault> {
        let connection = self.unblocked().await?;
        let open = async {
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments()).await?;
            Ok::<_, Fault>(Queue { channel, name: name.to_owned() })
        };
        self.or_reconnect(&connection, Server::RabbitMQ.within(OPEN_DEADLINE, open).await).await
    }

    /// Fails if another deployment has claimed this name. RabbitMQ keeps the claim as an argument of an
    /// exchange, and refuses to declare that again with another.
    /// Unless it `may_be_first`, a name that nobody has claimed stays so.
    pub async fn claim(
        &self,
        name: &str,
        deployment: &str,
        may_be_first: bool,
    ) -> Result<(), Fault> {
        let (connection, mut arguments) = (self.unblocked().await?, FieldTable::default());
        let claim = AMQPValue::LongString(format!("{name}.{deployment}").into());
        arguments.insert("alternate-exchange".into(), claim);
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let declare = async {
            let channel = connection.create_channel().await?;
            if !may_be_first {
                let passive = ExchangeDeclareOptions { passive: true, ..options };
                channel
                    .exchange_declare(
                        name.into(),
                        ExchangeKind::Fanout,
                        passive,
                        FieldTable::default(),
                    )
                    .await?;
            }
            channel.exchange_declare(name.into(), ExchangeKind::Fanout, options, arguments).await?;
            channel.close(200, "OK".into()).await
        };
        match self
            .or_reconnect(&connection, Server::RabbitMQ.within(OPEN_DEADLINE, declare).await)
            .await
        {
            Err(fault) if is_soft(&fault, AMQPSoftError::PRECONDITIONFAILED) => {
                Err(Fault::Foreign(Server::RabbitMQ))
            }
            Err(fault) if is_soft(&fault, AMQPSoftError::NOTFOUND) => Ok(()),
            // A user who may touch nothing but the queues goes unchecked.
            Err(fault) if is_soft(&fault, AMQPSoftError::ACCESSREFUSED) => Ok(()),
            outcome => outcome,
        }
    }

    pub async fn drop_claim(&self, name: &str) -> Result<(), Fault> {
        let channel = timely(self.connection().await?.create_channel()).await?;
        timely(channel.exchange_delete(name.into(), Default::default())).await
    }

    /// A node that hangs is left for the next.
    async fn or_reconnect<T>(
        &self,
        used: &Arc<Connection>,
        outcome: Result<T, Fault>,
    ) -> Result<T, Fault> {
        if let Err(Fault::Silent(_)) = outcome {
            self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, used));
        }
        outcome
    }
}

fn is_soft(fault: &Fault, kind: AMQPSoftError) -> bool {
    let Fault::Broker(error) = fault else { return false };
    matches!(error.kind(), lapin::ErrorKind::ProtocolError(error) if *error.kind() == AMQPErrorKind::Soft(kind))
}

/// Part of the stored format: RabbitMQ refuses to declare a queue again with other arguments.
fn arguments() -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    arguments.insert("x-single-active-consumer".into(), AMQPValue::Boolean(true));
    // RabbitMQ 4 would drop a message after 20 deliveries, and 3 has no way to say "never".
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(i32::MAX));
    arguments
}

/// Dropping it, and its consumer, closes the channel and returns what was not acknowledged.
pub struct Queue {
    channel: Channel,
    name: String,
}

impl Queue {
    pub fn is_open(&self) -> bool {
        self.channel.status().connected()
    }

    /// Returns once the message is on the queue's disks.
    pub async fn publish(&self, body: &[u8]) -> Result<(), Fault> {
        self.publish_as("", body).await
    }

    pub async fn publish_as(&self, id: &str, body: &[u8]) -> Result<(), Fault> {
        // Without `mandatory`, a message for a queue that was deleted would be confirmed.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_message_id(id.into());
        let queue = self.name.as_str().into();
        let publish = async {
            self.channel.basic_publish("".into(), queue, options, body, properties).await?.await
        };
        match timely(publish).await? {
            Confirmation::Ack(None) => Ok(()),
            _ => Err(Server::RabbitMQ.unusable("the queue did not take the message")),
        }
    }

    pub async fn consume(&self, prefetch: u16) -> Result<Consumer, Fault> {
        timely(self.channel.basic_qos(prefetch, Default::default())).await?;
        let queue = self.name.as_str().into();
        let consume =
            self.channel.basic_consume(queue, "".into(), Default::default(), Default::default());
        let consumer = timely(consume).await;
        // lapin keeps the channel open for a consumer whose confirmation comes late. Nobody would
        // read from it, and as the queue's one active consumer it would shut out all others.
        if consumer.is_err() {
            self.close().await;
        }
        consumer
    }

    pub async fn purge(&self) -> Result<u32, Fault> {
        timely(self.channel.queue_purge(self.name.as_str().into(), Default::default())).await
    }

    pub async fn close(&self) {
        // A channel that cannot be closed in good order goes with its connection.
        let _ = timely(self.channel.close(200, "OK".into())).await;
    }
}

/// Whether RabbitMQ refuses this client's password, vhost or TLS, as opposed to being down.
pub fn is_refusal(fault: &Fault) -> bool {
    let Fault::Broker(error) = fault else { return false };
    match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => matches!(
            error.kind(),
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
                | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED)
        ),
        // A certificate that does not verify arrives as invalid data.
        lapin::ErrorKind::IOError(error) => error.kind() == std::io::ErrorKind::InvalidData,
        _ => false,
    }
}

pub async fn timely<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
    Server::RabbitMQ.within(DEADLINE, call).await
}
