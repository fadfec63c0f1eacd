//! What an instance finds out about its servers before it is ready.

use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Phase;
use super::doctor::{self, Symptom};
use super::settings::Settings;
use crate::event::{Endpoint, deliveries};
use crate::gate::Stores;
use crate::infra::broker::Broker;
use crate::infra::postgres;

pub async fn report_risks(stores: Stores, broker: Broker) {
    for Symptom { gravity, server, finding, remedy } in doctor::examine(&stores, &broker).await {
        tracing::warn!(%gravity, server, remedy, "{finding}");
    }
}

/// Waits out an outage, but not a wrong password or a schema that does not fit.
pub async fn await_servers(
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
                postgres::schema::check(&mut db).await?;
            } else {
                postgres::schema::migrate(&mut db).await?;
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
