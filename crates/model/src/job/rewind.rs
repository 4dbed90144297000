//! Mends the times that an earlier daemon stored by a clock that was ahead of this daemon's.
//!
//! A job's steps are ordered by their times. A stored time that lies in the future would make every
//! new listing look too old to count, and would hold the job and its orders back until it came.

use jiff::{SignedDuration, Timestamp};

use crate::{Job, Sending};

/// Longer than any rule trusts a scheduler to remember a job that has left its queue.
const LONG_AGO: SignedDuration = SignedDuration::from_hours(48);

impl Job {
    /// Leaves none of the times that order the job's steps later than `now`.
    pub fn rewind_to(&mut self, now: Timestamp) {
        let rewind = |time: &mut Timestamp| *time = now.min(*time);
        // The wait may have run out already, and an early retry does no harm.
        let latest_retry = now.checked_add(crate::dispatch::LONGEST_BACK_OFF).unwrap_or(now);
        self.not_before.take_if(|time| *time > latest_retry);
        if let Some(order) = &mut self.order {
            [&mut order.at].into_iter().chain(&mut order.tried_at).for_each(rewind);
        }
        for attempt in &mut self.attempts {
            // Nothing says how long the daemon was down, so the copy must not count as just seen.
            if attempt.sending == Sending::Accepted
                && attempt.last_seen.max(Some(attempt.sent_at)) > Some(now)
            {
                attempt.last_seen = None;
                attempt.sent_at = now.checked_sub(LONG_AGO).unwrap_or(now);
            }
            let marks = [
                &mut attempt.last_seen,
                &mut attempt.out_since,
                &mut attempt.absent_since,
                &mut attempt.overstays_since,
            ];
            marks.into_iter().flatten().chain([&mut attempt.sent_at]).for_each(rewind);
        }
    }
}
