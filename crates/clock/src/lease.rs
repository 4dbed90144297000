//! The time for which a daemon may act as its ledger's only owner.

use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;
use tokio::sync::watch;

/// Reads the kernel's clock that also counts while the host is suspended.
pub fn since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map_or(Duration::MAX, Duration::from)
}

/// A lease that has lapsed can be renewed, but one that was ended cannot. The default lease lasts
/// until it is ended.
#[derive(Clone, Debug)]
pub struct Lease(Arc<watch::Sender<Option<Duration>>>);

impl Default for Lease {
    fn default() -> Self {
        Self::until(Duration::MAX)
    }
}

impl Lease {
    /// `end` is a reading of [`since_boot`].
    pub fn until(end: Duration) -> Self {
        Self(Arc::new(watch::Sender::new(Some(end))))
    }

    pub fn renew(&self, new_end: Duration) {
        self.0.send_modify(|end| *end = end.and(Some(new_end)));
    }

    pub fn end(&self) {
        self.0.send_replace(None);
    }

    pub fn is_held(&self) -> bool {
        self.is_held_at(since_boot())
    }

    /// `now` is a reading of [`since_boot`].
    pub fn is_held_at(&self, now: Duration) -> bool {
        self.0.borrow().is_some_and(|end| now < end)
    }

    /// Returns once the lease is held, which may be never. Another daemon may have taken over, so
    /// until then the caller must neither act nor answer.
    pub async fn held(&self) {
        if !self.is_held() {
            let _ =
                self.0.subscribe().wait_for(|end| end.is_some_and(|end| since_boot() < end)).await;
        }
    }

    pub async fn ended(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_none).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lease_can_be_renewed_after_a_lapse_but_not_after_its_end() {
        let lease = Lease::until(since_boot());
        assert!(!lease.is_held());
        lease.renew(Duration::MAX);
        assert!(lease.is_held());
        lease.end();
        lease.renew(Duration::MAX);
        assert!(!lease.is_held());
    }
}
