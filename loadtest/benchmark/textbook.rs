//! The design that tutorials teach, with the same durability settings. For each request: a pooled
//! connection, an id and a script call. For each order: a confirmed message, a lock and a transaction.

use std::sync::{Arc, LazyLock};

use anyhow::anyhow;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use deadpool_redis::{Config, Pool, PoolConfig, Runtime};
use futures_util::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use redis::{AsyncCommands, Script};
use seckill::token::Verifier;
use sqlx::PgPool;

use crate::{BUY, SOLD_OUT, buyer, setting, verifier};

const QUEUE: &str = "textbook.orders";
const CONSUMERS: usize = 4;

pub const SCHEMA: &str = "
    CREATE TABLE textbook_vouchers (id bigserial PRIMARY KEY, stock bigint NOT NULL);
    CREATE TABLE textbook_orders (
        id bigint PRIMARY KEY, voucher_id bigint NOT NULL, user_id text NOT NULL, UNIQUE (voucher_id, user_id)
    )";

static RESERVE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if tonumber(redis.call('GET', KEYS[1])) <= 0 then return 0 end
         if redis.call('SADD', KEYS[2], ARGV[1]) == 0 then return 0 end
         redis.call('DECR', KEYS[1])
         return 1",
    )
});
static UNLOCK: LazyLock<Script> = LazyLock::new(|| {
    Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end")
});

/// Its id, voucher and user.
type Order = (i64, i64, String);

struct App {
    tokens: Verifier,
    redis: Pool,
    db: PgPool,
    publisher: Channel,
}

pub async fn routes() -> anyhow::Result<Router> {
    let connect = async || {
        let connection = Connection::connect(&setting("AMQP_URL")?, Default::default()).await?;
        anyhow::Ok(connection.create_channel().await?)
    };
    let (publisher, subscriber) = (connect().await?, connect().await?);
    let mut quorum = FieldTable::default();
    quorum.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    publisher.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), quorum).await?;
    publisher.confirm_select(Default::default()).await?;
    subscriber.basic_qos(250, Default::default()).await?;
    let deliveries = subscriber
        .basic_consume(QUEUE.into(), "".into(), Default::default(), Default::default())
        .await?;

    let redis =
        Config { pool: Some(PoolConfig::new(64)), ..Config::from_url(setting("REDIS_URL")?) };
    let (redis, db) = (
        redis.create_pool(Some(Runtime::Tokio1))?,
        PgPool::connect(&setting("DATABASE_URL")?).await?,
    );
    let app = Arc::new(App { tokens: verifier()?, redis, db, publisher });
    let consumer = app.clone();
    tokio::spawn(deliveries.for_each_concurrent(CONSUMERS, move |delivery| {
        let app = consumer.clone();
        async move {
            let handle = async {
                let delivery = delivery?;
                app.store(serde_json::from_slice(&delivery.data)?).await?;
                anyhow::Ok(delivery.ack(Default::default()).await?)
            };
            if let Err(error) = handle.await {
                eprintln!("{error:#}");
            }
        }
    }));
    Ok(Router::new().route(BUY, post(buy)).with_state(app))
}

async fn buy(
    State(app): State<Arc<App>>,
    Path(voucher): Path<i64>,
    headers: HeaderMap,
) -> Response {
    let Some(user) = buyer(&app.tokens, &headers).await else {
        return StatusCode::UNAUTHORIZED.into_response();
    };
    match app.reserve(voucher, user.as_str()).await {
        Ok(Some(order)) => (StatusCode::ACCEPTED, Json(order)).into_response(),
        Ok(None) => SOLD_OUT.into_response(),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

impl App {
    async fn reserve(&self, voucher: i64, user: &str) -> anyhow::Result<Option<Order>> {
        let mut redis = self.redis.get().await?;
        let id = redis.incr("textbook:id", 1).await?;
        let mut call = RESERVE.key(format!("textbook:stock:{voucher}"));
        if !call
            .key(format!("textbook:buyers:{voucher}"))
            .arg(user)
            .invoke_async(&mut redis)
            .await?
        {
            return Ok(None);
        }
        drop(redis);

        let order = (id, voucher, user.to_owned());
        let (body, persistent) =
            (serde_json::to_vec(&order)?, BasicProperties::default().with_delivery_mode(2));
        let confirm = self.publisher.basic_publish(
            "".into(),
            QUEUE.into(),
            Default::default(),
            &body,
            persistent,
        );
        confirm
            .await?
            .await?
            .is_ack()
            .then_some(Some(order))
            .ok_or(anyhow!("the queue refused the order"))
    }

    async fn store(&self, (id, voucher, user): Order) -> anyhow::Result<()> {
        let (mut redis, lock) = (self.redis.get().await?, format!("textbook:lock:{user}"));
        let is_locked: bool = redis::cmd("SET")
            .arg(&lock)
            .arg(id)
            .arg("NX")
            .arg("EX")
            .arg(10)
            .query_async(&mut redis)
            .await?;
        anyhow::ensure!(is_locked, "the user's lock is taken");

        let mut transaction = self.db.begin().await?;
        let insert =
            sqlx::query("INSERT INTO textbook_orders VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        if insert
            .bind(id)
            .bind(voucher)
            .bind(user)
            .execute(&mut *transaction)
            .await?
            .rows_affected()
            == 1
        {
            let take = sqlx::query(
                "UPDATE textbook_vouchers SET stock = stock - 1 WHERE id = $1 AND stock > 0",
            );
            take.bind(voucher).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(UNLOCK.key(lock).arg(id).invoke_async(&mut redis).await?)
    }
}
