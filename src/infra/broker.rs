//! RabbitMQ: a quorum queue for each shard, confirmed publishing, and reconnection.

use std::sync::Arc;
use std::time::Duration;

use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer};
use tokio::sync::Mutex;

use super::{Fault, Server};

const DEADLINE: Duration = Duration::from_secs(3);
/// Sixteen new queues may be electing their leaders at once.
const OPEN_DEADLINE: Duration = Duration::from_secs(10);
/// RabbitMQ passes a frozen consumer's queue on after two or three missed beats.
const HEARTBEAT_SECONDS: u16 = 3;
const PERSISTENT: u8 = 2;

/// One connection, opened again whenever it has failed. Publishers and consumers each have their
/// own, because a memory alarm blocks a publishing connection's acks too.
#[derive(Clone)]
pub struct Broker {
    uri: Arc<AMQPUri>,
    name: &'static str,
    connection: Arc<Mutex<Option<Arc<Connection>>>>,
}

impl Broker {
    pub fn new(uri: &AMQPUri, name: &'static str) -> Self {
        let mut uri = uri.clone();
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        uri.query.connection_timeout.get_or_insert(DEADLINE.as_millis() as u64);
        Self { uri: Arc::new(uri), name, connection: Arc::default() }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, Fault> {
        Server::RabbitMQ
            .within(DEADLINE, async {
                let mut slot = self.connection.lock().await;
                if let Some(connection) = slot.take().filter(|open| open.status().connected()) {
                    return Ok(slot.insert(connection).clone());
                }
                let properties =
                    ConnectionProperties::default().with_connection_name(self.name.into());
                let connection = Connection::connect_uri((*self.uri).clone(), properties).await?;
                Ok::<_, Fault>(slot.insert(Arc::new(connection)).clone())
            })
            .await
    }

    /// Opens a channel to a queue, which is created if need be.
    pub async fn queue(&self, name: &str) -> Result<Queue, Fault> {
        let connection = self.connection().await?;
        if connection.status().blocked() {
            return Err(Server::RabbitMQ.unusable("a memory or disk alarm blocks publishers"));
        }
        let open = async {
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments()).await?;
            Ok::<_, Fault>(Queue { channel, name: name.to_owned() })
        };
        let queue = Server::RabbitMQ.within(OPEN_DEADLINE, open).await;
        if let Err(Fault::Silent(_)) = queue {
            self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, &connection));
        }
        queue
    }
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
        // Without `mandatory`, a message for a queue that was deleted would be confirmed.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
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
        timely(self.channel.basic_consume(queue, "".into(), Default::default(), Default::default()))
            .await
    }

    pub async fn purge(&self) -> Result<u32, Fault> {
        timely(self.channel.queue_purge(self.name.as_str().into(), Default::default())).await
    }

    pub async fn close(self) {
        // A channel that cannot be closed in good order goes with its connection.
        let _ = timely(self.channel.close(200, "OK".into())).await;
    }
}

pub async fn timely<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T, Fault> {
    Server::RabbitMQ.within(DEADLINE, call).await
}
