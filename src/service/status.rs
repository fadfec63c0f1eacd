//! How the service is doing as a whole. It reports what it can learn, so it never fails.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::checkout;
use crate::domain::{Gap, Shard};
use crate::event::webhooks::{self, IS_IN_USE};
use crate::gate::Stores;
use crate::infra::broker::Broker;
use crate::infra::postgres::Db;
use crate::infra::redis::Node;
use crate::infra::{Fault, Server, sql};
use crate::order::payments::WAITS_FOR_A_PERSON;
use crate::rollback::gap;
use crate::sync::rows::SALE_END;

/// A scrape has 5 s. One that failed would report the instance as down, and not the slow server.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Serialize, ToSchema)]
pub struct Status {
    pub servers: Servers,
    /// Redis is at its `maxmemory`, so nobody can buy. It then counts as down.
    pub redis_full: bool,
    /// `null` while Redis is down.
    pub backlog: Option<Backlog>,
    /// `null` while Postgres is down.
    pub repairs: Option<Repairs>,
    /// Postgres has lost more than the journal has, and is out of use.
    pub gap: Option<Gap>,
    /// How many in drawn lines have yet to have their turn. `null` while Postgres is down.
    pub in_lines: Option<i64>,
    /// How long the oldest event that is due has waited for its webhook. `null` while Postgres is down.
    pub webhook_lag_seconds: Option<f64>,
    /// How long the oldest call to a payment provider has been due. `null` while Postgres is down.
    pub provider_lag_seconds: Option<f64>,
}

/// Whether the instance that answered can use each.
#[derive(Debug, Serialize, ToSchema)]
pub struct Servers {
    pub redis: bool,
    pub rabbitmq: bool,
    pub postgres: bool,
}

/// Accepted orders that are not in Postgres yet.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Backlog {
    pub orders: i64,
    /// None of them has waited longer.
    pub oldest_seconds: f64,
}

/// What waits for a person. Each count stops at 10,000.
#[derive(Debug, Serialize, sqlx::FromRow, ToSchema)]
pub struct Repairs {
    pub parked_messages: i64,
    pub failed_deliveries: i64,
    /// Without those that seckill is making.
    pub refunds_due: i64,
    pub stopped_webhooks: i64,
    /// What was salvaged after a gap.
    pub rollback_repairs: i64,
}

pub async fn read(stores: &Stores, unchecked_db: &Db, publisher: &Broker) -> Status {
    let (backlog, redis_full, repairs, gap, in_lines, webhook_lag, provider_lag, connection) = tokio::join!(
        Server::Redis.within(PATIENCE, backlog(stores)),
        timeout(PATIENCE, is_redis_full(stores)),
        Server::Postgres.within(PATIENCE, repairs(stores)),
        Server::Postgres.within(PATIENCE, gap::find(unchecked_db)),
        Server::Postgres.within(PATIENCE, in_lines(stores)),
        Server::Postgres.within(PATIENCE, webhooks::lag(&stores.db)),
        Server::Postgres.within(PATIENCE, checkout::lag(&stores.db)),
        Server::RabbitMQ.within(PATIENCE, publisher.connection())
    );
    let redis_full = redis_full.unwrap_or(false);
    let rabbitmq = connection.is_ok_and(|connection| !connection.status().blocked());
    let servers =
        Servers { redis: backlog.is_ok() && !redis_full, rabbitmq, postgres: repairs.is_ok() };
    Status {
        servers,
        redis_full,
        backlog: backlog.ok(),
        repairs: repairs.ok(),
        gap: gap.ok().flatten(),
        in_lines: in_lines.ok(),
        webhook_lag_seconds: webhook_lag.ok(),
        provider_lag_seconds: provider_lag.ok(),
    }
}

async fn is_redis_full(stores: &Stores) -> bool {
    let primaries = stores.gates.redis.primaries().await.unwrap_or_default();
    join_all(primaries.iter().map(Node::is_full))
        .await
        .into_iter()
        .any(|is_full| matches!(is_full, Ok(true)))
}

async fn backlog(stores: &Stores) -> Result<Backlog, Fault> {
    let shards = try_join_all(Shard::all().map(|shard| stores.gates.inspect(shard, &[]))).await?;
    let mut total = Backlog::default();
    for shard in shards.iter().filter(|shard| shard.backlog > 0) {
        total.orders += shard.backlog;
        total.oldest_seconds =
            total.oldest_seconds.max((shard.now - shard.waiting_since()).as_seconds_f64());
    }
    Ok(total)
}

async fn in_lines(stores: &Stores) -> Result<i64, Fault> {
    let query = sqlx::query_scalar(sql!(
        "SELECT coalesce(sum(greatest(size + last_late - served_through, 0)), 0)::bigint
         FROM vouchers JOIN lines ON voucher_id = id JOIN draws USING (voucher_id)
         WHERE line IS NOT NULL AND NOT archived AND {SALE_END} > now()"
    ));
    Ok(query.fetch_one(&stores.db).await?)
}

async fn repairs(stores: &Stores) -> Result<Repairs, Fault> {
    let query = sqlx::query_as(
        sql!("SELECT (SELECT count(*) FROM (SELECT FROM parked_messages LIMIT $1) AS few) AS parked_messages,
             (SELECT count(*) FROM (SELECT FROM deliveries WHERE status = 'failed' LIMIT $1) AS few)
                 AS failed_deliveries,
             (SELECT count(*) FROM (SELECT FROM payments WHERE {WAITS_FOR_A_PERSON} LIMIT $1) AS few)
                 AS refunds_due,
             (SELECT count(*) FROM webhook_cursors WHERE stopped_at IS NOT NULL AND {IS_IN_USE}) AS stopped_webhooks,
             (SELECT count(*) FROM (SELECT FROM repairs WHERE resolved_at IS NULL LIMIT $1) AS few)
                 AS rollback_repairs"),
    );
    Ok(query.bind(10_000_i64).fetch_one(&stores.db).await?)
}
