//! The servers that are too slow to start for each test. They end with the test process.

use std::path::Path;
use std::sync::Mutex;

use seckill::domain::Shard;
use seckill::gate::Keys;
use seckill::infra::broker::Broker;
use seckill::infra::unique_name;
use seckill::tools::stack::{Home, Postgres, RabbitMq};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::sync::OnceCell;

pub struct Shared {
    pub rabbitmq: RabbitMq,
    postgres: Postgres,
    /// Sixteen quorum queues take a while to create, so their names are used again.
    spare_namespaces: Mutex<Vec<String>>,
    _home: Home,
}

pub async fn shared() -> &'static Shared {
    static SHARED: OnceCell<Shared> = OnceCell::const_new();
    SHARED.get_or_init(start).await
}

async fn start() -> Shared {
    let runs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shared");
    for earlier in std::fs::read_dir(&runs).into_iter().flatten().flatten() {
        if Home::open(&earlier.path()).is_ok() {
            std::fs::remove_dir_all(earlier.path()).unwrap();
        }
    }
    let mut home = Home::open(&runs.join(unique_name())).unwrap();
    let mut rabbitmq = RabbitMq::lay_out(&mut home).unwrap();
    let mut postgres = Postgres::lay_out(&mut home).unwrap();
    tokio::try_join!(rabbitmq.start(), postgres.process.start()).unwrap();
    Shared { rabbitmq, postgres, spare_namespaces: Mutex::default(), _home: home }
}

impl Shared {
    pub async fn new_database(&self) -> String {
        let name = format!("test_{}", unique_name());
        let mut db = PgConnection::connect(&self.postgres.url("postgres")).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
            .execute(&mut db)
            .await
            .unwrap();
        self.postgres.url(&name)
    }

    /// A namespace whose queues are empty.
    pub async fn namespace(&self) -> String {
        let Some(namespace) = self.spare_namespaces.lock().unwrap().pop() else {
            return unique_name();
        };
        let broker = Broker::new(&self.rabbitmq.url.parse().unwrap(), "tests");
        let keys = Keys::new(&namespace.parse().unwrap());
        broker.drop_claim(&keys.claim()).await.unwrap();
        for shard in Shard::all() {
            // RabbitMQ 3.10 closes the connection if the queue is still being created.
            super::until(async || {
                let queue = broker.queue(&keys.queue(shard)).await?;
                let channel = broker.connection().await?.create_channel().await?;
                let passive =
                    lapin::options::QueueDeclareOptions { passive: true, ..Default::default() };
                let state = channel
                    .queue_declare(keys.queue(shard).into(), passive, Default::default())
                    .await?;
                // A purge spares the messages that a dead consumer has yet to give back.
                anyhow::ensure!(state.consumer_count() == 0);
                Ok(queue.purge().await?)
            })
            .await;
        }
        namespace
    }

    pub fn give_back(&self, namespace: String) {
        self.spare_namespaces.lock().unwrap().push(namespace);
    }
}
