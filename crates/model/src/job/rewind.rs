//! Corrects the times that an earlier daemon stored by a clock that was ahead of this daemon's.
//!
//! A job's steps are ordered by their times. A stored time that lies in the future would make every
//! new listing look too old to count, and would stall the job and its control requests until then.

use jiff::{SignedDuration, Timestamp};

use crate::Job;

/// Longer than any rule trusts a scheduler to remember a job that has left its queue.
const LONG_AGO: SignedDuration = SignedDuration::from_hours(48);

impl Job {
    /// Leaves the job's end no later than `wall`, the system's time. An end that no scheduler dated
    /// has the monotonic clock's time, which is ahead of the system's after a step back.
    pub fn cap_end_time(&mut self, wall: Timestamp) {
        self.ended_at = self.ended_at.min(Some(wall));
    }

    /// Leaves none of the times that order the job's steps later than `now`.
    pub fn rewind_to(&mut self, now: Timestamp) {
        let rewind = |time: &mut Timestamp| *time = now.min(*time);
        // The wait may have run out already, and an early retry does no harm.
        let latest_retry = now.checked_add(crate::dispatch::LONGEST_BACK_OFF).unwrap_or(now);
        self.not_before.take_if(|time| *time > latest_retry);
        if let Some(request) = &mut self.control {
            [&mut request.at].into_iter().chain(&mut request.tried_at).for_each(rewind);
        }
        for attempt in &mut self.attempts {
            // Nothing says how long the daemon was down, so the attempt must not count as just
            // seen.
            if attempt.is_accepted() && attempt.last_seen.max(Some(attempt.sent_at)) > Some(now) {
                attempt.last_seen = None;
                attempt.sent_at = now.checked_sub(LONG_AGO).unwrap_or(now);
            }
            rewind(&mut attempt.sent_at);
            attempt.last_seen.iter_mut().for_each(rewind);
            attempt.presence.times_mut().into_iter().for_each(rewind);
            attempt.run.iter_mut().flat_map(|run| &mut run.zombie_since).for_each(rewind);
        }
    }
}
