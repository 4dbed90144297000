//! A cache for blocking lookups in the host's user database, which can be on a directory server.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

const TIME_TO_LIVE: Duration = Duration::from_secs(10);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// This is more than a site has users. The limit is needed because a job filter can name any number
/// of users who do not exist.
const MAX_ENTRIES: usize = 100_000;

/// Holds each value with the time of its last lookup.
pub(crate) struct LookupCache<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for LookupCache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + 'static> LookupCache<K, V> {
    /// Returns the cached value if it is recent, and otherwise calls `look_up`. If that fails or
    /// times out, the last value is returned however old it is, so an outage locks no known user
    /// out.
    pub async fn get(&self, key: K, look_up: fn(K) -> Option<V>) -> Option<V> {
        let cached = self.0.lock().get(&key).cloned();
        if let Some((value, looked_up_at)) = &cached
            && looked_up_at.elapsed() < TIME_TO_LIVE
        {
            return Some(value.clone());
        }
        let moved_key = key.clone();
        let found = timeout(LOOKUP_TIMEOUT, spawn_blocking(move || look_up(moved_key))).await;
        let value = found.ok().and_then(Result::ok).flatten().or(cached.map(|(value, _)| value))?;
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(key, (value.clone(), Instant::now()));
        Some(value)
    }
}
