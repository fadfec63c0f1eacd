//! One running instance: wires the parts together, and stops them in the right order.

use std::time::Duration;

use anyhow::Context;
use chrono::TimeDelta;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::settings::{Role, Settings};
use super::startup::{await_servers, report_risks};
use crate::domain::Shard;
use crate::event::{Endpoint, Feed, Pruner, Sender};
use crate::gate::Stores;
use crate::infra::Fault;
use crate::infra::broker::Broker;
use crate::infra::postgres::{Found, Primary};
use crate::infra::worker::Worker;
use crate::line::{Drawer, Draws, LineServer};
use crate::lock::Locks;
use crate::order::Checkout;
use crate::order::pipeline::{Consumer, Relay, RelayWakers};
use crate::order::read::traffic::{Meter, Reporter};
use crate::order::settle::{Expirer, Releaser, UnusedRefunder};
use crate::rollback::RollbackWatch;
use crate::voucher::Catalog;
use crate::voucher::heal::{BackgroundCheck, HolderCheck};

/// For each of: storing what was accepted, and the workers' last rounds.
const SHUTDOWN_STEP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Ready,
    /// Still serving, while balancers turn away.
    Draining,
    /// Finishing the requests in hand.
    Closing,
}

pub struct Instance {
    pub settings: Settings,
    pub stores: Stores,
    /// The relays' connection, which is the one that an alarm blocks.
    pub publisher: Broker,
    pub catalog: Catalog,
    pub draws: Draws,
    pub phase: watch::Sender<Phase>,
    locks: Locks,
    primary: Primary,
    pub endpoints: Vec<Endpoint>,
    relays: RelayWakers,
    meter: Meter,
}

impl Instance {
    /// Checks the settings. Nothing connects yet.
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let primary = Primary::new(settings.servers.stores.database.url()?);
        let db = primary.checked_pool(settings.servers.stores.pool_size());
        let stores = Stores { db, gates: settings.servers.stores.redis.open()? };
        Ok(Self {
            primary,
            publisher: Broker::new(&settings.servers.broker_url()?, "seckill relay"),
            locks: settings.lock.open(&settings.servers.stores.redis)?,
            endpoints: settings.events.endpoints()?,
            catalog: Catalog::new(stores.clone()),
            draws: Draws::new(stores.clone()),
            phase: watch::Sender::new(Phase::Starting),
            relays: RelayWakers::default(),
            meter: Meter::default(),
            stores,
            settings,
        })
    }

    pub fn checkout(&self) -> Checkout {
        let (stores, catalog) = (self.stores.clone(), self.catalog.clone());
        Checkout::new(stores, catalog, self.relays.clone(), &self.meter, self.settings.max_backlog)
    }

    /// `serve` answers requests until its token is cancelled.
    pub async fn run<Server: Future<Output = ()> + Send + 'static>(
        self,
        serve: impl FnOnce(CancellationToken) -> Server,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        let Self { settings, stores, publisher, phase, .. } = &self;
        let (stop_serving, mut workers) = (CancellationToken::new(), Workers::default());
        let server = tokio::spawn(serve(stop_serving.clone()));

        workers.start(Reporter { stores: stores.clone(), meter: self.meter.clone() });
        for relay in Relay::for_each_shard(stores, publisher, &self.relays) {
            workers.start(relay);
        }
        if let Some(found) =
            shutdown.run_until_cancelled(Box::pin(await_servers(&self))).await.transpose()?
        {
            self.start_on_postgres(found, &mut workers).await;
            if settings.role != Role::Api {
                self.start_background_steps(&mut workers)?;
            }
        }
        phase.send_replace(Phase::Ready);
        report_risks(&self)?;

        tokio::select! {
            () = shutdown.cancelled() => {}
            // Better to be restarted than to go on accepting orders that nothing stores.
            Some(ended) = workers.tasks.join_next() => ended.context("a background step crashed")?,
        }

        tracing::info!("draining");
        phase.send_replace(Phase::Draining);
        sleep(Duration::from_secs(settings.drain_seconds.into())).await;
        phase.send_replace(Phase::Closing);
        stop_serving.cancel();
        server.await?;
        if !matches!(timeout(SHUTDOWN_STEP, hand_over(stores, settings.role)).await, Ok(Ok(()))) {
            tracing::warn!("some accepted orders are left for other instances, or the next start");
        }
        workers.stop.cancel();
        let _ = timeout(SHUTDOWN_STEP, workers.tasks.join_all()).await;
        tracing::info!("stopped");
        Ok(())
    }

    /// The first check comes before the instance is ready, so that no request has to wait for it.
    async fn start_on_postgres(&self, found: Found, workers: &mut Workers) {
        self.primary.point_at(&found.options);
        let follow = self.primary.clone().follow(found);
        workers.tasks.spawn(workers.stop.clone().run_until_cancelled_owned(follow).map(drop));
        let gates = self.stores.gates.clone();
        let mut watch = RollbackWatch::new(&self.primary, gates, self.settings.role != Role::Api);
        // Its worker tries again, and says why.
        let _ = watch.run_once().await;
        workers.start(watch);
    }

    fn start_background_steps(&self, workers: &mut Workers) -> anyhow::Result<()> {
        let Self { settings, locks, endpoints, .. } = self;
        // With connections of their own, no flood of requests can keep orders from being stored.
        let db = self.primary.checked_pool(settings.servers.stores.pool_size());
        let stores = Stores { db, gates: settings.servers.stores.redis.open()? };
        let subscriber = Broker::new(&settings.servers.broker_url()?, "seckill consumer");
        for shard in Shard::all() {
            workers.start(Consumer::new(stores.clone(), subscriber.clone(), locks.clone(), shard));
        }
        let retention = TimeDelta::seconds(settings.sale_retention_seconds.into());
        workers.start(BackgroundCheck::new(stores.clone(), retention));
        workers.start(HolderCheck::new(stores.clone()));
        workers.start(Expirer(stores.db.clone()));
        workers.start(UnusedRefunder(stores.clone()));
        workers.start(Releaser::new(stores.clone()));
        workers.start(Drawer(stores.db.clone()));
        let (draws, relays) = (self.draws.clone(), self.relays.clone());
        workers.start(LineServer {
            stores: stores.clone(),
            draws,
            relays,
            backlog_limit: settings.max_backlog,
        });
        for endpoint in endpoints {
            let feed = Feed { db: stores.db.clone(), draws: self.draws.clone() };
            workers.start(Sender::new(
                feed,
                endpoint.clone(),
                settings.events.webhooks_in_flight.into(),
            )?);
        }
        let retention = Duration::from_secs(settings.events.event_retention_seconds.into());
        workers.start(Pruner { db: stores.db, retention, endpoints: endpoints.clone() });
        Ok(())
    }
}

#[derive(Default)]
struct Workers {
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Workers {
    fn start(&mut self, worker: impl Worker) {
        self.tasks.spawn(worker.run(self.stop.clone()));
    }
}

/// Waits until the orders accepted so far have gone as far as this instance can take them.
async fn hand_over(stores: &Stores, role: Role) -> Result<(), Fault> {
    // Read later, a shard's clock would count in what other instances have accepted since.
    let clocks = try_join_all(Shard::all().map(|shard| stores.gates.now(shard))).await?;
    for (shard, closed_at) in Shard::all().zip(clocks) {
        loop {
            let state = stores.gates.inspect(shard, &[]).await?;
            let is_stored = state.backlog <= 0 || state.stored_through.time() > closed_at;
            if is_stored || (role == Role::Api && !state.has_unsent) {
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}
