//! A call costs much the same for one item as for a hundred, so in a rush items are left to gather.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The least time from one call's start to the next. A lone item does not wait for it. Clones share
/// it, so the more of them are busy, the longer each one gathers.
#[derive(Clone)]
pub struct Pace {
    gap: Duration,
    last_booked: Arc<Mutex<Instant>>,
}

impl Pace {
    pub fn new(gap: Duration) -> Self {
        Self { gap, last_booked: Arc::new(Mutex::new(Instant::now())) }
    }

    pub async fn rest_after(&self, call_began: Instant) {
        sleep_until(self.book_after(call_began)).await;
    }

    fn book_after(&self, call_began: Instant) -> Instant {
        let mut last = self.last_booked.lock().unwrap_or_else(PoisonError::into_inner);
        *last = call_began.max(*last) + self.gap;
        *last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_take_turns_only_while_they_are_busy_together() {
        let pace = Pace::new(Duration::from_secs(5));
        let (now, later) = (Instant::now(), Instant::now() + Duration::from_secs(60));
        let rest = |began| (pace.clone().book_after(began) - began).as_secs();
        assert_eq!([now, now, now, later].map(rest), [5, 10, 15, 5]);
    }
}
