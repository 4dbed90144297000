//! The daemon's two clocks.
//!
//! [`now`] is monotonic. Use it to order the daemon's own steps and to measure its waits. [`wall`] is
//! the system's clock. Use it for a time that is shown, or compared with a scheduler's or a node's.
//! The two agree until the system's clock is stepped back, and again when the daemon next starts.
//!
//! A simulation gives its thread other clocks with [`use_on_this_thread`].
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod lease;

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

pub use crate::lease::{Lease, since_boot};

/// The two clocks cannot be read at the same instant, so a smaller difference between them is noise.
const SMALLEST_STEP: SignedDuration = SignedDuration::from_secs(1);

/// The clocks of a host, from which the daemon's are derived.
pub trait HostClocks {
    /// The system's time, which can be stepped in either direction.
    fn wall(&self) -> Timestamp;

    /// The kernel's monotonic clock: the time since some fixed moment.
    fn uptime(&self) -> Duration;
}

struct ThisHost;

impl HostClocks for ThisHost {
    fn wall(&self) -> Timestamp {
        Timestamp::now()
    }

    fn uptime(&self) -> Duration {
        static FIRST_READING: LazyLock<Instant> = LazyLock::new(Instant::now);
        FIRST_READING.elapsed()
    }
}

/// A reading of the system's clock, from which the kernel's monotonic clock counts on.
#[derive(Clone, Copy)]
struct Anchor {
    wall: Timestamp,
    uptime: Duration,
}

impl Anchor {
    /// A step forward is followed, because the kernel's monotonic clock stands still while a host is
    /// suspended, and the clusters do not.
    fn read(&mut self, wall: Timestamp, uptime: Duration) -> Timestamp {
        let elapsed = uptime.saturating_sub(self.uptime);
        let counted = self.wall.checked_add(elapsed).unwrap_or(Timestamp::MAX);
        if wall > counted {
            *self = Self { wall, uptime };
        }
        counted.max(wall)
    }
}

struct Reading {
    monotonic: Timestamp,
    wall: Timestamp,
}

impl Reading {
    fn of(host: &dyn HostClocks, anchor: &mut Option<Anchor>) -> Self {
        // In the other order, a pause between the two readings would look like a step forward.
        let wall = host.wall();
        let uptime = host.uptime();
        Self { monotonic: anchor.get_or_insert(Anchor { wall, uptime }).read(wall, uptime), wall }
    }
}

struct OtherHost {
    clocks: Box<dyn HostClocks>,
    anchor: Option<Anchor>,
}

thread_local! {
    static OTHER_HOST: RefCell<Option<OtherHost>> = const { RefCell::new(None) };
}

/// Restores the real clocks of its thread when it is dropped.
#[must_use]
pub struct ClockGuard(());

impl Drop for ClockGuard {
    fn drop(&mut self) {
        OTHER_HOST.set(None);
    }
}

/// Makes this thread read `clocks`, as a daemon would that has just started on a host with them.
pub fn use_on_this_thread(clocks: impl HostClocks + 'static) -> ClockGuard {
    OTHER_HOST.set(Some(OtherHost { clocks: Box::new(clocks), anchor: None }));
    ClockGuard(())
}

fn read_both() -> Reading {
    static ANCHOR: Mutex<Option<Anchor>> = Mutex::new(None);
    OTHER_HOST.with_borrow_mut(|other| match other {
        Some(OtherHost { clocks, anchor }) => Reading::of(&**clocks, anchor),
        None => Reading::of(&ThisHost, &mut ANCHOR.lock()),
    })
}

/// The monotonic time. It never goes back and never stands still.
pub fn now() -> Timestamp {
    read_both().monotonic
}

/// The system's time, which can be stepped in either direction.
pub fn wall() -> Timestamp {
    OTHER_HOST.with_borrow(|other| match other {
        Some(other) => other.clocks.wall(),
        None => ThisHost.wall(),
    })
}

/// How far [`now`] is ahead of [`wall`].
pub fn lead() -> SignedDuration {
    let Reading { monotonic, wall } = read_both();
    let lead = monotonic.duration_since(wall);
    if lead >= SMALLEST_STEP { lead } else { SignedDuration::ZERO }
}

/// Converts a time that [`now`] gave to the system's clock as it is set at present.
pub fn to_wall(time: Timestamp) -> Timestamp {
    time.checked_sub(lead()).unwrap_or(time)
}

/// Drops the fraction of a second, as in every time that users see.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn time_counts_on_through_a_step_back_and_follows_a_step_forward() {
        let mut anchor = Anchor { wall: time(1000), uptime: Duration::ZERO };
        let mut read =
            |wall, elapsed| anchor.read(time(wall), Duration::from_secs(elapsed)).as_second();
        assert_eq!([read(1001, 1), read(402, 2), read(410, 10)], [1001, 1002, 1010]);
        assert_eq!([read(1011, 11), read(5000, 12), read(0, 13)], [1011, 5000, 5001]);
    }

    #[test]
    fn other_clocks_serve_one_thread_until_their_guard_is_dropped() {
        struct Stopped;
        impl HostClocks for Stopped {
            fn wall(&self) -> Timestamp {
                time(7)
            }
            fn uptime(&self) -> Duration {
                Duration::ZERO
            }
        }
        let guard = use_on_this_thread(Stopped);
        assert_eq!([now(), wall()], [time(7); 2]);
        assert!(std::thread::spawn(now).join().unwrap() > time(1_000_000));
        drop(guard);
        assert!(now() > time(1_000_000));
    }
}
