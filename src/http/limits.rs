//! What keeps one user, or everyone together, from swamping an instance.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;
use std::sync::atomic::{AtomicU32, Ordering};

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::problem::{Code, Problem};
use crate::domain::UserId;

/// A user who is within their rate is forgotten at the next sweep. So memory is bounded by this
/// many users, and those who have sent a burst in the last two seconds.
const SWEEP_EVERY: u32 = 16_384;
/// So that a crowd cannot shut out the pause button, or a payment.
const OPERATORS_RESERVE: usize = 256;

pub struct Limits {
    /// Keyed by a hash, so that a long id costs no more than a short one.
    users: Option<DefaultKeyedRateLimiter<u64>>,
    hasher: RandomState,
    checks: AtomicU32,
    requests: Semaphore,
    operators_requests: Semaphore,
    pub(super) max_connections: usize,
}

pub(super) const ADMIN_API: &str = "/api/v1/admin/";

pub(super) fn is_operators(path: &str) -> bool {
    path.starts_with(ADMIN_API) || path.starts_with("/console")
}

impl Limits {
    pub fn new(per_user: u16, max_requests: u32, max_connections: u32) -> Self {
        let quota = |rate: NonZero<u32>| {
            Quota::per_second(rate).allow_burst(rate.saturating_add(rate.get()))
        };
        Self {
            users: NonZero::new(per_user.into()).map(quota).map(RateLimiter::keyed),
            hasher: RandomState::new(),
            checks: 0.into(),
            requests: Semaphore::new(max_requests as usize),
            operators_requests: Semaphore::new(OPERATORS_RESERVE),
            max_connections: max_connections as usize,
        }
    }

    pub(super) fn room_for(&self, path: &str) -> Option<SemaphorePermit<'_>> {
        let reserve = || is_operators(path).then(|| self.operators_requests.try_acquire().ok())?;
        self.requests.try_acquire().ok().or_else(reserve)
    }

    pub(super) fn admit(&self, user: &UserId) -> Result<(), Problem> {
        let Some(users) = &self.users else { return Ok(()) };
        if self.checks.fetch_add(1, Ordering::Relaxed).is_multiple_of(SWEEP_EVERY) {
            users.retain_recent();
        }
        users.check_key(&self.hasher.hash_one(user)).map_err(|refusal| {
            let wait = refusal.wait_time_from(users.clock().now());
            Code::RateLimited
                .because("too many requests from this user")
                .retry_after_ms(wait.as_millis() as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_who_came_once_are_forgotten() {
        let limits = Limits::new(u16::MAX, 1, 1);
        for user in 0..20 * SWEEP_EVERY {
            limits.admit(&user.to_string().parse().unwrap()).unwrap();
        }
        assert!(limits.users.unwrap().len() < 2 * SWEEP_EVERY as usize);
    }
}
