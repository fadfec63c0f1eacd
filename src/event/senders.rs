//! Keeps a sender running for each endpoint, as endpoints come and go.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::send::Sender;
use super::{Endpoint, Feed, Networks, stored};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, Server, supervisor};

pub struct Senders {
    feed: Feed,
    from_settings: Vec<Endpoint>,
    max_in_flight: usize,
    networks: Networks,
    /// By name and nonce.
    running: HashMap<(String, Option<String>), (DropGuard, JoinHandle<()>)>,
}

impl Senders {
    pub fn new(
        feed: Feed,
        from_settings: Vec<Endpoint>,
        max_in_flight: usize,
        networks: Networks,
    ) -> Self {
        Self { feed, from_settings, max_in_flight, networks, running: HashMap::new() }
    }
}

impl Worker for Senders {
    const STEP: &str = "endpoints";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let all = stored::all(&self.feed.db).await?.into_iter().chain(self.from_settings.clone());
        let mut wanted: HashMap<_, _> =
            all.map(|one| ((one.name.clone(), one.nonce.clone()), one)).collect();
        self.running.retain(|id, _| wanted.remove(id).is_some());
        for (id, endpoint) in wanted {
            let sender =
                Sender::new(self.feed.clone(), endpoint, self.max_in_flight, &self.networks);
            let (sender, stop) = (
                sender.map_err(|error| Server::Webhook.unusable(error))?,
                CancellationToken::new(),
            );
            let task = supervisor::spawn(Sender::STEP, sender.run(stop.clone()));
            self.running.insert(id, (stop.drop_guard(), task));
        }
        Ok(Progress::Idle)
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }

    async fn finish(&mut self) {
        join_all(self.running.drain().map(|(_, (_stop, task))| task)).await;
    }
}
