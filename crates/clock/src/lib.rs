//! The daemon's two clocks.
//!
//! [`now`] is monotonic. Use it to order the daemon's own steps and to measure its waits. [`wall`] is
//! the system's clock. Use it for a time that is shown, or compared with a scheduler's or a node's.
//! The two agree until the system's clock is stepped back, and again when the daemon next starts.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// The two clocks cannot be read at the same instant, so a smaller difference between them is noise.
const SMALLEST_STEP: SignedDuration = SignedDuration::from_secs(1);

/// A reading of the system's clock, from which the kernel's monotonic clock counts on.
#[derive(Clone, Copy)]
struct Anchor {
    time: Timestamp,
    at: Instant,
}

impl Anchor {
    /// A step forward is followed, because the kernel's monotonic clock stands still while a host is
    /// suspended, and the clusters do not.
    fn read(&mut self, wall: Timestamp, at: Instant) -> Timestamp {
        let counted = self.time.checked_add(at - self.at).unwrap_or(Timestamp::MAX);
        if wall > counted {
            *self = Self { time: wall, at };
        }
        counted.max(wall)
    }
}

/// Returns the monotonic time and the system's.
fn read_both() -> (Timestamp, Timestamp) {
    static ANCHOR: Mutex<Option<Anchor>> = Mutex::new(None);
    let mut anchor = ANCHOR.lock();
    // In the other order, a pause between the two readings would look like a step forward.
    let wall = wall();
    let at = Instant::now();
    (anchor.get_or_insert(Anchor { time: wall, at }).read(wall, at), wall)
}

/// The monotonic time. It never goes back and never stands still.
pub fn now() -> Timestamp {
    read_both().0
}

/// The system's time, which can be stepped in either direction.
pub fn wall() -> Timestamp {
    Timestamp::now()
}

/// How far [`now`] is ahead of [`wall`].
pub fn lead() -> SignedDuration {
    let (now, wall) = read_both();
    Some(now.duration_since(wall)).filter(|lead| *lead >= SMALLEST_STEP).unwrap_or_default()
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
    use std::time::Duration;

    use super::*;

    #[test]
    fn time_counts_on_through_a_step_back_and_follows_a_step_forward() {
        let start = Instant::now();
        let time = |second| Timestamp::from_second(second).unwrap();
        let mut anchor = Anchor { time: time(1000), at: start };
        let mut read = |wall, elapsed| {
            anchor.read(time(wall), start + Duration::from_secs(elapsed)).as_second()
        };
        assert_eq!([read(1001, 1), read(402, 2), read(410, 10)], [1001, 1002, 1010]);
        assert_eq!([read(1011, 11), read(5000, 12), read(0, 13)], [1011, 5000, 5001]);
    }
}
