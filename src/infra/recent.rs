//! Lets callers who ask at the same moment share one read, and its result for a fraction of a second.

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::future::Cache;

use super::Fault;

const CAPACITY_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct Recent<K, V>(Cache<K, V>);

impl<K, V> Recent<K, V>
where
    K: Clone + Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new(bytes: fn(&V) -> u32) -> Self {
        let cache = Cache::builder().max_capacity(CAPACITY_BYTES).expire_after(Jitter);
        Self(cache.weigher(move |_, value| bytes(value)).build())
    }

    /// Errors are shared and not kept. The read runs in a task of its own, so a caller who hangs up
    /// does not make the others start again.
    pub async fn get<E, Read>(&self, key: K, read: impl FnOnce() -> Read) -> Result<V, E>
    where
        E: Clone + From<Fault> + Send + Sync + 'static,
        Read: Future<Output = Result<V, E>> + Send + 'static,
    {
        if let Some(value) = self.0.get(&key).await {
            return Ok(value);
        }
        let (cache, read) = (self.0.clone(), Box::pin(read()));
        let shared = tokio::spawn(async move { cache.try_get_with(key, read).await });
        shared.await.map_err(|_| Fault::Overloaded)?.map_err(Arc::unwrap_or_clone)
    }

    pub fn clear(&self) {
        self.0.invalidate_all();
    }
}

/// Short enough for an edit to show everywhere within a second, and never the same twice.
struct Jitter;

impl<K, V> moka::Expiry<K, V> for Jitter {
    fn expire_after_create(&self, _: &K, _: &V, _: Instant) -> Option<Duration> {
        Some(Duration::from_millis(rand::random_range(250..500)))
    }

    /// An expired entry that is read again counts as updated.
    fn expire_after_update(
        &self,
        key: &K,
        value: &V,
        at: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, value, at)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_read_outlives_the_caller_who_began_it() {
        let (recent, (send, received)) = (Recent::new(|_| 1), tokio::sync::oneshot::channel());
        let read = || async move { send.send(7).map_err(|_| Fault::Locked) };
        assert!(recent.get((), read).now_or_never().is_none());
        assert_eq!(received.await, Ok(7));
    }
}
