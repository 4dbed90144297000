//! Virtual time, in milliseconds since an episode began.

use jiff::Timestamp;

pub type Millis = i64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
/// Every episode begins in January 2027.
const EPOCH: Millis = 1_800_000_000 * SECOND;

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(EPOCH + time).unwrap_or_default()
}

/// The time as a scheduler or the wrapper prints it.
pub fn whole_seconds(time: Millis) -> Timestamp {
    timestamp(time.div_euclid(SECOND) * SECOND)
}

pub fn seconds(time: Millis) -> f64 {
    time as f64 / SECOND as f64
}
