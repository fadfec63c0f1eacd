//! What an instance finds out about its servers before it is ready.
//!
//! An outage passes, and selling needs only Redis, so an instance starts during one, and is ready once
//! Redis has answered, unless it is only a worker. A wrong password, database or vhost does not
//! pass, and ends the process.

use std::time::Duration;

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::doctor::{self, Symptom};
use super::settings::Role;
use super::{Instance, Phase, deployment, upgrade};
use crate::event::deliveries;
use crate::infra::postgres::{self, Found, PostgresUrl};
use crate::infra::redis::Redis;
use crate::infra::{Fault, Server, broker, redis, supervisor};

/// Returns once Postgres has the schema. The instance may be ready before that.
pub async fn await_servers(instance: &Instance) -> anyhow::Result<Found> {
    let url = instance.settings.servers.stores.database.url()?;
    let (mut attempt, others) =
        tokio::join!(prepare_database(instance, &url), try_others(instance));
    others?;
    loop {
        match attempt {
            // Postgres is up, and may have no tables yet.
            Err(error) if postgres::is_caused_by_contention(&error) => {
                tracing::warn!(fault = %error.root_cause(), "waiting for a turn to migrate")
            }
            Err(error) if postgres::is_caused_by_outage(&error) => {
                tracing::warn!(fault = %error.root_cause(), "waiting for Postgres");
                be_ready_if_redis_answers(instance).await;
            }
            outcome => return outcome,
        }
        sleep(Duration::from_secs(1)).await;
        attempt = prepare_database(instance, &url).await;
    }
}

async fn prepare_database(instance: &Instance, url: &PostgresUrl) -> anyhow::Result<Found> {
    let found = postgres::find_in_session_mode(url).await;
    let mut found = found.context("could not use SECKILL_DATABASE_URL")?;
    // If Redis is down, it is asked again before its data is converted.
    if let Ok(Some(obstacle)) = upgrade::obstacle(&instance.stores.gates).await {
        anyhow::bail!(obstacle);
    }
    // The same holds for this.
    let check = deployment::check(&mut found.db, &instance.stores.gates);
    if let Err(foreign @ Fault::Foreign(_)) =
        Server::Postgres.within(postgres::DEADLINE, check).await
    {
        return Err(foreign.into());
    }
    if instance.settings.no_migrate {
        postgres::schema::check(&mut found.db).await?;
    } else {
        postgres::schema::migrate(&mut found.db).await?;
    }
    let register = deliveries::register(&mut found.db, &instance.endpoints);
    Server::Postgres.within(postgres::DEADLINE, register).await?;
    Ok(found)
}

/// Returns once Redis is known to be this database's. The instance may be ready before that.
pub async fn await_own_redis(instance: &Instance) -> anyhow::Result<()> {
    loop {
        match deployment::claim(&instance.unchecked_db, &instance.stores.gates).await {
            Ok(()) => return Ok(()),
            Err(foreign @ Fault::Foreign(_)) => return Err(foreign.into()),
            Err(fault) => tracing::warn!(%fault, "waiting to compare Redis with Postgres"),
        }
        be_ready_if_redis_answers(instance).await;
        sleep(Duration::from_millis(500)).await;
    }
}

/// A mistyped host looks like an outage. Were that instance ready, a rollout would replace every good one.
/// A worker can do nothing with Redis alone.
async fn be_ready_if_redis_answers(Instance { phase, stores, settings, .. }: &Instance) {
    if *phase.borrow() != Phase::Starting || settings.role == Role::Worker {
        return;
    }
    match ping(&stores.gates.redis).await {
        Ok(()) => _ = phase.send_replace(Phase::Ready),
        Err(fault) => tracing::warn!(%fault, "not ready until SECKILL_REDIS_URL answers"),
    }
}

async fn ping(redis: &Redis) -> Result<(), Fault> {
    redis.send("", &::redis::cmd("PING")).await
}

async fn try_others(Instance { settings, stores, .. }: &Instance) -> anyhow::Result<()> {
    let lock_nodes = settings.lock.urls(&settings.servers.stores.redis)?;
    let lock_nodes = lock_nodes.iter().map(Redis::new).collect::<Result<Vec<_>, _>>()?;
    let lock_nodes = lock_nodes.iter().map(|node| try_redis(node, "SECKILL_LOCK_URLS"));
    // On the relays' connection it would wait behind their own tries, and take the delay for an outage.
    let probe = broker::Broker::new(&settings.servers.broker_url()?, "seckill start");
    let rabbitmq =
        async { unless_refused(probe.connection().await, broker::is_refusal, "SECKILL_AMQP_URL") };
    let redis = try_redis(&stores.gates.redis, "SECKILL_REDIS_URL");
    tokio::try_join!(redis, rabbitmq, try_join_all(lock_nodes)).map(drop)
}

async fn try_redis(redis: &Redis, setting: &str) -> anyhow::Result<()> {
    unless_refused(ping(redis).await, redis::is_refusal, setting)
}

fn unless_refused<T>(
    outcome: Result<T, Fault>,
    is_refusal: fn(&Fault) -> bool,
    setting: &str,
) -> anyhow::Result<()> {
    match outcome {
        Err(fault) if is_refusal(&fault) => Err(fault).context(format!("could not use {setting}")),
        _ => Ok(()),
    }
}

pub fn report_risks(instance: &Instance) -> anyhow::Result<()> {
    let url = instance.settings.servers.stores.database.url()?;
    let (gates, broker) = (instance.stores.gates.clone(), instance.publisher.clone());
    supervisor::spawn("doctor", async move {
        for symptom in doctor::examine(&gates, &url, &broker).await {
            let Symptom { gravity, server, finding, remedy } = symptom;
            tracing::warn!(%gravity, server, remedy, "{finding}");
        }
        tracing::info!("the servers' settings have been examined");
    });
    Ok(())
}
