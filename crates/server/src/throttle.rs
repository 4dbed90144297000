//! Keeps each user, and the connections from each address, to a share of the daemon.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// So many seconds' worth of requests may come at once.
const BURST: Duration = Duration::from_secs(2);
/// Past this, idle entries are dropped.
const MANY: usize = 4096;

/// The memory for one user's requests that are under way, and for that user's answers that are unsent.
pub(crate) const BODY_BYTES: u32 = 128 << 20;
const ANSWER_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Share {
    Connections(u32),
    Address(IpAddr),
    Requests(u32),
    Orders(u32),
    BodyBytes(u32),
    AnswerBytes(u32),
    Streams(u32),
}

#[derive(Default)]
pub struct Throttle {
    shares: Mutex<HashMap<Share, Arc<Semaphore>>>,
    /// By uid, or with none for all refused strangers: when the requests so far are paid for.
    paid_at: Mutex<HashMap<Option<u32>, Instant>>,
}

/// When the requests are paid for with one more, unless that is too far ahead.
fn charge(paid_at: Instant, now: Instant, per_second: NonZeroU32) -> Option<Instant> {
    let next = paid_at.max(now) + Duration::from_secs(1) / per_second.get();
    (next - now <= BURST).then_some(next)
}

impl Throttle {
    fn semaphore(&self, share: Share) -> Arc<Semaphore> {
        let size = match share {
            Share::Connections(_) | Share::Address(_) => 4096,
            Share::Requests(_) | Share::Streams(_) => 2048,
            Share::Orders(_) => 32,
            Share::BodyBytes(_) => BODY_BYTES as usize,
            Share::AnswerBytes(_) => ANSWER_BYTES,
        };
        let mut shares = self.shares.lock();
        if shares.len() > MANY {
            shares.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
        }
        Arc::clone(shares.entry(share).or_insert_with(|| Arc::new(Semaphore::new(size))))
    }

    pub fn try_take(&self, share: Share) -> Option<OwnedSemaphorePermit> {
        self.semaphore(share).try_acquire_owned().ok()
    }

    pub fn try_take_many(&self, share: Share, count: u32) -> Option<OwnedSemaphorePermit> {
        self.semaphore(share).try_acquire_many_owned(count).ok()
    }

    pub async fn take_many(&self, share: Share, count: u32) -> Option<OwnedSemaphorePermit> {
        self.semaphore(share).acquire_many_owned(count).await.ok()
    }

    pub fn admits(&self, uid: Option<u32>, per_second: NonZeroU32) -> bool {
        let (mut all, now) = (self.paid_at.lock(), Instant::now());
        let paid_at = all.entry(uid).or_insert(now);
        charge(*paid_at, now, per_second).map(|next| *paid_at = next).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_seconds_of_requests_pass_at_once_and_then_one_for_each_interval() {
        let (now, rate) = (Instant::now(), NonZeroU32::new(5).unwrap());
        let burst: Vec<_> =
            std::iter::successors(charge(now, now, rate), |at| charge(*at, now, rate)).collect();
        assert_eq!(burst.len(), 10);
        let after = |ms| charge(burst[9], now + Duration::from_millis(ms), rate).is_some();
        assert_eq!([after(199), after(200)], [false, true]);
    }
}
