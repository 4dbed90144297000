//! Limits how much of the daemon each user, and each client address, can use.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A user may send this many seconds' worth of requests in one burst.
const BURST: Duration = Duration::from_secs(2);
/// When there are more semaphores than this, the idle ones are dropped.
const MAX_IDLE_SEMAPHORES: usize = 4096;

/// The memory for one user's requests in progress.
pub(crate) const BODY_BYTES: u32 = 128 << 20;
/// The memory for one user's responses that have not been sent yet.
const RESPONSE_BYTES: usize = 256 << 20;

/// Something that has a limit. Each `u32` is a uid.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource {
    Connections(u32),
    Address(IpAddr),
    Requests(u32),
    ControlRequests(u32),
    BodyBytes(u32),
    ResponseBytes(u32),
    Streams(u32),
}

#[derive(Default)]
pub struct Throttle {
    semaphores: Mutex<HashMap<Resource, Arc<Semaphore>>>,
    /// For each uid, the time by which its requests so far would have been sent at the allowed
    /// rate. The key `None` stands for all unauthenticated clients.
    paid_at: Mutex<HashMap<Option<u32>, Instant>>,
}

/// Returns `paid_at` after one more request, or `None` if that request exceeds the burst. This is
/// the generic cell rate algorithm.
fn charge(paid_at: Instant, now: Instant, per_second: NonZeroU32) -> Option<Instant> {
    let next = paid_at.max(now) + Duration::from_secs(1) / per_second.get();
    (next - now <= BURST).then_some(next)
}

impl Throttle {
    fn semaphore(&self, resource: Resource) -> Arc<Semaphore> {
        let size = match resource {
            Resource::Connections(_) | Resource::Address(_) => 4096,
            Resource::Requests(_) | Resource::Streams(_) => 2048,
            Resource::ControlRequests(_) => 32,
            Resource::BodyBytes(_) => BODY_BYTES as usize,
            Resource::ResponseBytes(_) => RESPONSE_BYTES,
        };
        let mut semaphores = self.semaphores.lock();
        if semaphores.len() > MAX_IDLE_SEMAPHORES {
            semaphores.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
        }
        Arc::clone(semaphores.entry(resource).or_insert_with(|| Arc::new(Semaphore::new(size))))
    }

    pub fn try_take(&self, resource: Resource) -> Option<OwnedSemaphorePermit> {
        self.semaphore(resource).try_acquire_owned().ok()
    }

    pub fn try_take_many(&self, resource: Resource, count: u32) -> Option<OwnedSemaphorePermit> {
        self.semaphore(resource).try_acquire_many_owned(count).ok()
    }

    pub async fn take_many(&self, resource: Resource, count: u32) -> Option<OwnedSemaphorePermit> {
        self.semaphore(resource).acquire_many_owned(count).await.ok()
    }

    /// Counts one request, and returns false if it exceeds the rate. The rate is an argument
    /// because the settings can change at any time.
    pub fn admits(&self, uid: Option<u32>, per_second: NonZeroU32) -> bool {
        let mut by_uid = self.paid_at.lock();
        let now = Instant::now();
        let paid_at = by_uid.entry(uid).or_insert(now);
        let Some(next) = charge(*paid_at, now, per_second) else { return false };
        *paid_at = next;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_seconds_of_requests_pass_at_once_and_then_one_for_each_interval() {
        let now = Instant::now();
        let rate = NonZeroU32::new(5).unwrap();
        let burst: Vec<_> =
            std::iter::successors(charge(now, now, rate), |paid_at| charge(*paid_at, now, rate))
                .collect();
        assert_eq!(burst.len(), 10);
        let after = |ms| charge(burst[9], now + Duration::from_millis(ms), rate).is_some();
        assert_eq!([after(199), after(200)], [false, true]);
    }
}
