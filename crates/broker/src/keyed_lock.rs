//! A set of locks, one for each key.

use std::collections::HashSet;
use std::hash::Hash;

use tokio::sync::watch;

pub struct KeyedLock<T>(watch::Sender<HashSet<T>>);

pub struct KeyGuard<'a, T: Eq + Hash>(&'a KeyedLock<T>, T);

impl<T> Default for KeyedLock<T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<T: Clone + Eq + Hash> KeyedLock<T> {
    pub fn take(&self, thing: T) -> Option<KeyGuard<'_, T>> {
        self.0
            .send_if_modified(|things| things.insert(thing.clone()))
            .then(|| KeyGuard(self, thing))
    }

    /// Waits for the key's lock. To avoid a deadlock, take several keys in ascending order.
    pub async fn wait_for(&self, thing: T) -> KeyGuard<'_, T> {
        loop {
            if let Some(turn) = self.take(thing.clone()) {
                return turn;
            }
            let _ = self.0.subscribe().wait_for(|things| !things.contains(&thing)).await;
        }
    }

    pub fn now(&self) -> HashSet<T> {
        self.0.borrow().clone()
    }

    pub async fn drained(&self) {
        let _ = self.0.subscribe().wait_for(HashSet::is_empty).await;
    }
}

impl<T: Eq + Hash> Drop for KeyGuard<'_, T> {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|things| things.remove(&self.1));
    }
}
