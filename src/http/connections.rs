//! Which connection is closed to make room for a new one, so that neither idle nor slow clients can
//! keep out a buyer or a probe.

use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

const FIRST_REQUEST_DEADLINE: Duration = Duration::from_secs(15);
/// However many others are busy, this many stay open. So a newcomer has time to send its request.
const SPARED: usize = 256;

/// What a connection's requests tell of it.
#[derive(Default)]
pub struct Usage {
    has_asked: AtomicBool,
    is_busy: AtomicBool,
    must_close: Notify,
}

impl Usage {
    pub fn begin_request(&self) {
        self.has_asked.store(true, Ordering::Relaxed);
        self.is_busy.store(true, Ordering::Relaxed);
    }

    pub fn end_request(&self) {
        self.is_busy.store(false, Ordering::Relaxed);
    }

    /// One that is picked just as its request begins is spared.
    async fn until_it_must_close(&self) {
        self.must_close.notified().await;
        while self.is_busy.load(Ordering::Relaxed) {
            self.must_close.notified().await;
        }
    }

    async fn until_first_request_is_late(&self) {
        tokio::time::sleep(FIRST_REQUEST_DEADLINE).await;
        if self.has_asked.load(Ordering::Relaxed) {
            pending::<()>().await;
        }
    }
}

/// The connections with no request in hand: idle, slow to send their headers, or reading an answer.
#[derive(Clone, Default)]
pub struct QuietConnections(Arc<Mutex<QuietestFirst>>);

#[derive(Default)]
struct QuietestFirst {
    by_rank: BTreeMap<u64, Arc<Usage>>,
    last_rank: u64,
}

impl QuietConnections {
    pub fn close_quietest(&self) {
        let mut quiet = self.lock();
        if quiet.by_rank.len() >= SPARED
            && let Some((_, usage)) = quiet.by_rank.pop_first()
        {
            usage.must_close.notify_one();
        }
    }

    /// Runs a connection until it ends, or has to make room.
    pub fn watch<C: Future>(
        &self,
        usage: Arc<Usage>,
        connection: C,
    ) -> impl Future<Output = ()> + use<C> {
        let mut listing = QuietListing { list: self.clone(), usage: usage.clone(), rank: None };
        listing.renew();
        async move {
            let mut connection = pin!(connection);
            // It is polled when bytes move, so a download that gets on is not taken for idle.
            let served = poll_fn(|context| {
                let progress = connection.as_mut().poll(context).map(drop);
                listing.renew();
                progress
            });
            tokio::select! {
                biased;
                () = usage.until_it_must_close() => {}
                () = served => {}
                () = usage.until_first_request_is_late() => {}
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, QuietestFirst> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct QuietListing {
    list: QuietConnections,
    usage: Arc<Usage>,
    rank: Option<u64>,
}

impl QuietListing {
    /// Moves it to the end of the list, or off it while it is busy.
    fn renew(&mut self) {
        let is_busy = self.usage.is_busy.load(Ordering::Relaxed);
        if is_busy && self.rank.is_none() {
            return;
        }
        let mut quiet = self.list.lock();
        if let Some(rank) = self.rank.take() {
            quiet.by_rank.remove(&rank);
        }
        if !is_busy {
            quiet.last_rank += 1;
            let rank = *self.rank.insert(quiet.last_rank);
            quiet.by_rank.insert(rank, self.usage.clone());
        }
    }
}

impl Drop for QuietListing {
    fn drop(&mut self) {
        if let Some(rank) = self.rank {
            self.list.lock().by_rank.remove(&rank);
        }
    }
}
