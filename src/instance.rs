//! One running instance: wires the parts together, and stops them in the right order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use chrono::TimeDelta;
use futures_util::future::try_join_all;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::doctor::{self, Symptom};
use crate::domain::Shard;
use crate::event::{Endpoint, Pruner, Sender, deliveries};
use crate::http::{self, ApiKeys, App, Limits, Phase};
use crate::infra::broker::Broker;
use crate::infra::worker::Worker;
use crate::infra::{Fault, Stores, postgres, unique_name};
use crate::order::traffic::{Meter, Reporter};
use crate::order::{Consumer, Desk, Doorbells, Expirer, Relay, Releaser};
use crate::settings::{Role, Settings};
use crate::voucher::{Catalog, Keeper, gate};

/// For each of: storing what was accepted, and the workers' last rounds.
const SHUTDOWN_STEP: Duration = Duration::from_secs(5);

pub async fn run(
    settings: Settings,
    listener: TcpListener,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let stores = settings.servers.stores.open()?;
    let (amqp, locks) =
        (settings.servers.amqp_uri()?, settings.lock.open(&settings.servers.stores)?);
    let endpoints = settings.events.endpoints()?;
    let (doorbells, catalog) = (Doorbells::default(), Catalog::new(stores.clone()));
    let (publisher, meter) = (Broker::new(&amqp, "seckill relay"), Meter::default());
    let (phase, current_phase) = watch::channel(Phase::Starting);
    let app = Arc::new(App {
        name: settings.instance_name.clone().map_or_else(|| unique_name()[..8].parse(), Ok)?,
        phase: current_phase,
        desk: Desk::new(
            stores.clone(),
            catalog.clone(),
            doorbells.clone(),
            &meter,
            settings.max_backlog,
        ),
        catalog,
        stores: stores.clone(),
        tokens: settings.access.verifier()?,
        publisher: publisher.clone(),
        origins: settings.access.origins()?,
        limits: Limits::new(settings.rate_limit, settings.max_requests, settings.max_connections),
        keys: ApiKeys::new(&settings.access)?,
    });

    if let Some(address) = settings.metrics_listen {
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("could not listen on {address} for metrics"))?;
        tokio::spawn(axum::serve(listener, http::metrics::router(app.clone())).into_future());
    }
    let (stop_http, stop_workers) = (CancellationToken::new(), CancellationToken::new());
    tracing::info!(address = %listener.local_addr()?, role = ?settings.role, "listening");
    let server = tokio::spawn(http::serve(listener, app, settings.role, stop_http.clone()));

    let mut workers = JoinSet::new();
    workers.spawn(Reporter { stores: stores.clone(), meter }.run(stop_workers.clone()));
    for relay in Relay::for_each_shard(&stores, &publisher, &doorbells) {
        workers.spawn(relay.run(stop_workers.clone()));
    }
    let schema = shutdown
        .run_until_cancelled(await_schema(&settings, &endpoints, &phase))
        .await
        .transpose()?;
    if schema.is_some() && settings.role != Role::Api {
        // With connections of their own, no flood of requests can keep orders from being stored.
        let stores = settings.servers.stores.open()?;
        let subscriber = Broker::new(&amqp, "seckill consumer");
        for shard in Shard::all() {
            let consumer = Consumer::new(stores.clone(), subscriber.clone(), locks.clone(), shard);
            workers.spawn(consumer.run(stop_workers.clone()));
        }
        let retention = TimeDelta::seconds(settings.sale_retention_seconds.into());
        workers.spawn(Keeper::new(stores.clone(), retention).run(stop_workers.clone()));
        workers.spawn(Expirer(stores.db.clone()).run(stop_workers.clone()));
        workers.spawn(Releaser::new(stores.clone()).run(stop_workers.clone()));
        for endpoint in &endpoints {
            workers
                .spawn(Sender::new(stores.db.clone(), endpoint.clone())?.run(stop_workers.clone()));
        }
        let retention = Duration::from_secs(settings.events.event_retention_seconds.into());
        workers.spawn(
            Pruner { db: stores.db.clone(), retention, endpoints }.run(stop_workers.clone()),
        );
    }
    phase.send_replace(Phase::Ready);
    tokio::spawn(report_risks(stores.clone(), publisher));

    tokio::select! {
        () = shutdown.cancelled() => {}
        // Better to be restarted than to go on accepting orders that nothing stores.
        Some(ended) = workers.join_next() => ended.context("a background step crashed")?,
    }

    tracing::info!("draining");
    phase.send_replace(Phase::Draining);
    sleep(Duration::from_secs(settings.drain_seconds.into())).await;
    phase.send_replace(Phase::Closing);
    stop_http.cancel();
    server.await?;
    if !matches!(timeout(SHUTDOWN_STEP, hand_over(&stores, settings.role)).await, Ok(Ok(()))) {
        tracing::warn!("some accepted orders are left for other instances, or the next start");
    }
    stop_workers.cancel();
    let _ = timeout(SHUTDOWN_STEP, workers.join_all()).await;
    tracing::info!("stopped");
    Ok(())
}

async fn report_risks(stores: Stores, broker: Broker) {
    for Symptom { gravity, server, finding, remedy } in doctor::examine(&stores, &broker).await {
        tracing::warn!(%gravity, server, remedy, "{finding}");
    }
}

/// Waits out an outage, but not a wrong password or a schema that does not fit.
async fn await_schema(
    settings: &Settings,
    endpoints: &[Endpoint],
    phase: &watch::Sender<Phase>,
) -> anyhow::Result<()> {
    let options = settings.servers.stores.database.options()?;
    loop {
        let attempt = async {
            let mut db =
                postgres::connect(&options).await.context("could not use SECKILL_DATABASE_URL")?;
            if settings.no_migrate {
                postgres::check_schema(&mut db).await?;
            } else {
                postgres::migrate(&mut db).await?;
            }
            Ok(deliveries::register(&mut db, endpoints).await?)
        };
        match attempt.await {
            Err(error) if postgres::is_outage(&error) => {
                tracing::warn!(fault = %error.root_cause(), "waiting for Postgres")
            }
            outcome => return outcome,
        }
        // Selling needs only Redis, so an instance that restarts in an outage of Postgres sells.
        phase.send_replace(Phase::Ready);
        sleep(Duration::from_secs(1)).await;
    }
}

/// Waits until the orders accepted so far have gone as far as this instance can take them.
async fn hand_over(stores: &Stores, role: Role) -> Result<(), Fault> {
    // Read later, a shard's clock would count in what other instances have accepted since.
    let clocks = try_join_all(Shard::all().map(|shard| stores.now(shard))).await?;
    for (shard, closed_at) in Shard::all().zip(clocks) {
        loop {
            let state = gate::inspect(stores, shard, &[]).await?;
            let is_stored = state.backlog <= 0 || state.stored_through.time() > closed_at;
            if is_stored || (role == Role::Api && state.outbox_entries == 0) {
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}
