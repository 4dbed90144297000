//! When a standby daemon may take over from the leader.
//!
//! No two clocks are compared. The leader acts only for [`LEASE`] after it *began* a heartbeat that
//! showed it still leading. A standby takes over only [`TAKEOVER`] after it first *saw* that heartbeat.
//! So the leader has stopped acting before another starts.

use std::time::Duration;

pub const HEARTBEAT: Duration = Duration::from_secs(1);
pub const LEASE: Duration = Duration::from_secs(6);
pub const TAKEOVER: Duration = Duration::from_secs(7);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub epoch: i64,
    pub daemon: String,
    /// `None` if the daemon is no longer listed.
    pub heartbeats: Option<i64>,
}

/// What a standby remembers of the leader.
#[derive(Debug, Default)]
pub struct Watch(Option<(Leader, Duration)>);

impl Watch {
    /// Notes what was read before the time `now`, and returns whether the daemon `own` should try to
    /// take over. A daemon's id is tied to a lock, so an earlier leader with the same id has ended.
    pub fn may_take_over(&mut self, leader: Option<&Leader>, own: &str, now: Duration) -> bool {
        let Some(leader) = leader.filter(|leader| leader.daemon != own) else { return true };
        self.0.take_if(|(last, _)| last != leader);
        let (_, since) = self.0.get_or_insert_with(|| (leader.clone(), now));
        now.saturating_sub(*since) >= TAKEOVER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leader(epoch: i64, heartbeats: i64) -> Leader {
        Leader { epoch, daemon: "a".to_owned(), heartbeats: Some(heartbeats) }
    }

    #[test]
    fn standby_waits_out_a_lease_from_each_new_heartbeat_or_term() {
        let mut watch = Watch::default();
        for (seconds, leader, expected) in [
            (100, leader(1, 1), false),
            (106, leader(1, 1), false),
            (107, leader(1, 2), false),
            (114, leader(2, 2), false),
            (120, leader(2, 2), false),
            (121, leader(2, 2), true),
        ] {
            assert_eq!(
                watch.may_take_over(Some(&leader), "b", Duration::from_secs(seconds)),
                expected
            );
        }
        assert!(TAKEOVER > LEASE);
    }

    #[test]
    fn nobody_waits_for_a_leader_that_has_resigned_or_for_its_own_predecessor() {
        assert!(Watch::default().may_take_over(None, "b", Duration::ZERO));
        assert!(Watch::default().may_take_over(Some(&leader(1, 1)), "a", Duration::ZERO));
    }
}
