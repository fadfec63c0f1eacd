//! Finds stored orders, and waits for queued ones, with one query for all who ask at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::list;
use crate::domain::{Order, OrderId, Shard, Tick};
use crate::gate::Stores;
use crate::infra::batcher::{Batcher, Handler};
use crate::infra::postgres::Db;
use crate::infra::{Fault, Pace, supervisor};

/// An announcement can be missed, so everyone who waits looks again this often, all together.
const BEAT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Tidings {
    stored_through: Tick,
    beats: u64,
}

type NewsByShard = Arc<[watch::Sender<Tidings>; Shard::COUNT]>;

pub struct Lookup {
    batcher: Batcher<ById>,
    news: NewsByShard,
    _listener: AbortOnDropHandle<()>,
}

impl Lookup {
    pub fn new(stores: &Stores) -> Self {
        let news = NewsByShard::default();
        let listener = AbortOnDropHandle::new(supervisor::spawn(
            "announcements",
            listen(stores.clone(), news.clone()),
        ));
        let batcher = Batcher::spawn(ById(stores.db.clone()), Pace::new(Duration::from_millis(2)));
        Self { batcher, news, _listener: listener }
    }

    pub async fn stored(&self, id: OrderId) -> Result<Option<Order>, Fault> {
        self.batcher.ask(id).await
    }

    /// Waits for as long as it takes, through any outage.
    pub async fn once_stored(&self, id: OrderId) -> Order {
        let mut news = self.news[id.shard().index()].subscribe();
        let mut was_announced = false;
        loop {
            let beats = news.borrow().beats;
            let is_announced = |news: &Tidings| news.stored_through >= id.tick();
            let worth_a_look =
                |news: &Tidings| news.beats != beats || (!was_announced && is_announced(news));
            was_announced = news.wait_for(worth_a_look).await.is_ok_and(|news| is_announced(&news));
            if let Ok(Some(order)) = self.stored(id).await {
                return order;
            }
        }
    }
}

async fn listen(stores: Stores, news: NewsByShard) {
    let announcements = stores.gates.listen_for_stored(|id| {
        news[id.shard().index()].send_modify(|news| news.stored_through = id.tick());
    });
    let beats = async {
        loop {
            tokio::time::sleep(BEAT).await;
            news.iter().for_each(|shard| shard.send_modify(|news| news.beats += 1));
        }
    };
    tokio::join!(announcements, beats);
}

struct ById(Db);

impl Handler for ById {
    type Question = OrderId;
    type Answer = Option<Order>;

    const MAX_BATCH: usize = 1024;
    const MAX_QUEUED: usize = 16_384;

    async fn answer(&mut self, ids: &[OrderId]) -> Result<Vec<Option<Order>>, Fault> {
        let orders = list::by_ids(&self.0, ids).await?;
        Ok(ids.iter().map(|id| orders.get(id).cloned()).collect())
    }
}
