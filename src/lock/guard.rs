use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio::time::{sleep, sleep_until, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::nodes::{Grant, Hold, Nodes, RETRY_UNANSWERED, Renewal};

/// One hold on a lock. Dropping it releases the hold in the background.
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    token: u64,
    holds: u32,
    lost: CancellationToken,
    done: DropGuard,
    watchdog: JoinHandle<bool>,
}

impl Guard {
    /// The watchdog also does the releasing, so that no renewal can come after it.
    pub(super) fn watch(nodes: Arc<Nodes>, hold: Hold, grant: Grant, renew: bool) -> Self {
        let (lost, done) = (CancellationToken::new(), CancellationToken::new());
        let (on_loss, when_done) = (lost.clone().drop_guard(), done.clone());
        let watchdog = tokio::spawn(async move {
            let keep = async {
                if renew {
                    renew_until_lost(&nodes, &hold, grant).await;
                } else {
                    sleep_until(grant.valid_until).await;
                }
            };
            let kept = tokio::select! {
                biased;
                () = keep => false,
                () = when_done.cancelled() => true,
            };
            drop(on_loss);
            nodes.release(&hold).await && kept
        });
        Self { token: grant.token, holds: grant.holds, lost, done: done.drop_guard(), watchdog }
    }

    /// The fencing token: higher than any earlier owner's, and the same for an inner hold.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// How many holds the owner had once this one was granted: 1 for the outermost.
    pub fn holds(&self) -> u32 {
        self.holds
    }

    /// Returns once the lock can no longer be counted on: its lease ran out before it could be
    /// renewed, or a renewal found it gone.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Releases the hold, and tells whether it is known to have lasted until now. A node that
    /// cannot be reached lets go when the lease ends.
    pub async fn release(self) -> bool {
        drop(self.done);
        self.watchdog.await.unwrap_or(false)
    }
}

async fn renew_until_lost(nodes: &Nodes, hold: &Hold, grant: Grant) {
    let mut valid_until = grant.valid_until;
    loop {
        let renewal = async {
            sleep_until(valid_until - hold.lease * 2 / 3).await;
            loop {
                match nodes.renew(hold).await {
                    Renewal::Until(extended) => return Some(extended),
                    Renewal::Gone => return None,
                    Renewal::Unanswered => sleep(RETRY_UNANSWERED).await,
                }
            }
        };
        match timeout_at(valid_until, renewal).await {
            Ok(Some(extended)) => valid_until = extended,
            _ => return,
        }
    }
}
