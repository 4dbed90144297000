//! Limits how many operations of one kind each user has under way at once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct PerUserLimit {
    each: usize,
    by_uid: Mutex<HashMap<u32, Arc<Semaphore>>>,
}

impl PerUserLimit {
    pub fn new(each: usize) -> Self {
        Self { each, by_uid: Mutex::default() }
    }

    fn of(&self, uid: u32) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(self.each));
        Arc::clone(self.by_uid.lock().entry(uid).or_insert_with(new))
    }

    pub async fn wait_for(&self, uid: u32) -> Option<OwnedSemaphorePermit> {
        self.of(uid).acquire_owned().await.ok()
    }

    /// Returns a permit without waiting, or `None` if the user is at the limit.
    pub fn take(&self, uid: u32) -> Option<OwnedSemaphorePermit> {
        self.of(uid).try_acquire_owned().ok()
    }
}
