//! The periods in which a cluster gets no new jobs, because an admin has said so.
//!
//! Whether a drain is in force follows from the system's clock alone. Nothing has to happen at its
//! start or its end, so a daemon that was down at either misses nothing.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{ErrorKind, RequestError};

const MAX_REASON_BYTES: usize = 1024;
const MAX_DRAINS: usize = 100;
/// A start this far in the past still means "now": the client's clock may differ, and a request
/// may have waited for the daemon. An earlier one is more likely a mistyped date.
const LATE_START: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// `None` if the drain began as soon as it was asked for.
    pub from: Option<Timestamp>,
    /// `None` if the drain lasts until the cluster is resumed.
    pub until: Option<Timestamp>,
    pub reason: String,
}

/// A cluster's drains, in the order of their starts. They may overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Drains(Vec<Drain>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    List(Vec<Drain>),
    /// Version 0.1.0 stored only the reason of a drain in force.
    Reason(Option<String>),
}

impl From<Stored> for Drains {
    fn from(stored: Stored) -> Self {
        let endless = |reason| Drain { from: None, until: None, reason };
        Self(match stored {
            Stored::List(drains) => drains,
            Stored::Reason(reason) => reason.map(endless).into_iter().collect(),
        })
    }
}

/// Formats a time for a text that readers in any time zone may see.
fn utc(time: Timestamp) -> impl fmt::Display {
    let has_seconds = time.as_second() % 60 != 0;
    time.strftime(if has_seconds { "%Y-%m-%d %H:%M:%S UTC" } else { "%Y-%m-%d %H:%M UTC" })
}

impl Drain {
    /// Checks what an admin asks for.
    pub fn new(
        from: Option<Timestamp>,
        until: Option<Timestamp>,
        reason: String,
        now: Timestamp,
    ) -> Result<Self, RequestError> {
        if reason.len() > MAX_REASON_BYTES {
            let message =
                format!("the reason is longer than the limit of {MAX_REASON_BYTES} bytes");
            return Err(ErrorKind::TooLarge.because(message, "shorten it"));
        }
        let (message, hint) = match (from, until) {
            (_, Some(until)) if until <= now => (
                format!("the drain would end at {}, which has passed", utc(until)),
                "give a later end, or give none to drain the cluster until it is resumed",
            ),
            (Some(from), _) if now.duration_since(from) > LATE_START => (
                format!("the drain would start at {}, which has passed", utc(from)),
                "give a later start, or give none to drain the cluster at once",
            ),
            (Some(from), Some(until)) if until <= from => (
                format!(
                    "the drain would end at {}, which is not after its start at {}",
                    utc(until),
                    utc(from)
                ),
                "give a later end; a date without a time means the midnight at which that day begins",
            ),
            _ => return Ok(Self { from: from.filter(|from| *from > now), until, reason }),
        };
        Err(ErrorKind::Invalid.because(message, hint))
    }

    pub fn has_begun(&self, now: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= now)
    }

    fn is_over(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// Returns " until TIME", or nothing for a drain with no end.
    pub fn end_clause(&self) -> String {
        self.until.map(|until| format!(" until {}", utc(until))).unwrap_or_default()
    }

    /// Returns a clause that follows the cluster's name, for a drain that has not begun.
    pub fn announcement(&self) -> String {
        let start = self.from.map(|from| format!(" from {}", utc(from))).unwrap_or_default();
        format!("will be drained{start}{} ({})", self.end_clause(), self.reason)
    }
}

impl Drains {
    /// Returns the drains that are in force or still to come.
    pub fn remaining(&self, now: Timestamp) -> impl Iterator<Item = &Drain> {
        self.0.iter().filter(move |drain| !drain.is_over(now))
    }

    /// Returns the drain that is in force. Of several, that is the one that ends last.
    pub fn in_force(&self, now: Timestamp) -> Option<&Drain> {
        let begun = self.remaining(now).filter(|drain| drain.has_begun(now));
        begun.max_by_key(|drain| drain.until.unwrap_or(Timestamp::MAX))
    }

    /// Returns the first drain that has not begun.
    pub fn next(&self, now: Timestamp) -> Option<&Drain> {
        self.0.iter().find(|drain| !drain.has_begun(now))
    }

    /// Adds a drain. It replaces one with the same start, so that a repeated request adds nothing.
    /// A drain that starts at once replaces those in force.
    pub fn add(&mut self, drain: Drain, now: Timestamp) -> Result<(), RequestError> {
        let start = |drain: &Drain| drain.from.filter(|from| *from > now);
        self.0.retain(|other| !other.is_over(now) && start(other) != start(&drain));
        if self.0.len() >= MAX_DRAINS && !drain.has_begun(now) {
            let message = format!("the cluster has {MAX_DRAINS} drains, which is the limit");
            return Err(ErrorKind::TooLarge.because(message, "cancel one first"));
        }
        self.0.push(drain);
        self.0.sort_by_key(|drain| drain.from);
        Ok(())
    }

    /// Ends the drains that are in force, and keeps those that are still to come.
    pub fn resume(&mut self, now: Timestamp) {
        self.0.retain(|drain| !drain.has_begun(now));
    }

    /// Removes the drain that is to start at `from`, or with `None` all that have not begun.
    pub fn cancel(&mut self, from: Option<Timestamp>, now: Timestamp) -> Result<(), RequestError> {
        let is_meant =
            |drain: &Drain| !drain.has_begun(now) && (from.is_none() || drain.from == from);
        if self.0.iter().any(is_meant) {
            self.0.retain(|drain| !is_meant(drain));
            return Ok(());
        }
        let start = from.map(|from| format!(" from {}", utc(from))).unwrap_or_default();
        let hint = match self.in_force(now) {
            Some(_) => "to end a drain that has begun, resume the cluster",
            None => "'onequeue clusters' lists the scheduled drains",
        };
        Err(ErrorKind::NotFound.because(format!("the cluster has no drain scheduled{start}"), hint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    /// Returns the drains that an admin has asked for at hour 1.
    fn drains(each: &[(Option<i64>, Option<i64>, &str)]) -> Drains {
        let mut drains = Drains::default();
        for &(from, until, reason) in each {
            let drain = Drain::new(from.map(hour), until.map(hour), reason.into(), hour(1));
            drains.add(drain.unwrap(), hour(1)).unwrap();
        }
        drains
    }

    fn reasons(drains: &Drains, at: i64) -> Vec<&str> {
        drains.remaining(hour(at)).map(|drain| drain.reason.as_str()).collect()
    }

    #[test]
    fn drain_is_in_force_from_its_start_until_just_before_its_end() {
        let drains = drains(&[(Some(5), Some(8), "disks"), (Some(3), Some(6), "fans")]);
        let in_force = |at| drains.in_force(hour(at)).map_or("", |drain| &drain.reason);
        assert_eq!([2, 3, 5, 7, 8].map(in_force), ["", "fans", "disks", "disks", ""]);
        let next = |at| drains.next(hour(at)).map_or("", |drain| &drain.reason);
        assert_eq!([2, 3, 5].map(next), ["fans", "disks", ""]);
    }

    #[test]
    fn unplanned_drain_and_its_resume_leave_the_schedule_alone() {
        let mut drains = drains(&[(Some(5), None, "move"), (None, None, "leak")]);
        assert_eq!(reasons(&drains, 2), ["leak", "move"]);
        drains.resume(hour(2));
        assert_eq!(reasons(&drains, 2), ["move"]);
        drains.resume(hour(5));
        assert_eq!(drains, Drains::default());
    }

    #[test]
    fn drain_replaces_the_one_with_its_start_and_can_prolong_the_one_in_force() {
        let mut drains = drains(&[(Some(3), Some(4), "first"), (Some(3), Some(6), "second")]);
        assert_eq!(reasons(&drains, 1), ["second"]);
        let longer = Drain::new(None, Some(hour(9)), "overrun".into(), hour(5)).unwrap();
        drains.add(longer, hour(5)).unwrap();
        assert_eq!(reasons(&drains, 5), ["overrun"]);
    }

    #[test]
    fn cancel_takes_only_drains_that_have_not_begun() {
        let mut drains =
            drains(&[(None, None, "now"), (Some(3), Some(4), "a"), (Some(5), Some(6), "b")]);
        assert!(drains.cancel(Some(hour(4)), hour(1)).is_err());
        drains.cancel(Some(hour(3)), hour(1)).unwrap();
        assert_eq!(reasons(&drains, 1), ["now", "b"]);
        drains.cancel(None, hour(1)).unwrap();
        assert!(drains.cancel(None, hour(1)).is_err());
        assert_eq!(reasons(&drains, 1), ["now"]);
    }

    #[test]
    fn full_schedule_still_admits_a_drain_that_starts_at_once() {
        let each: Vec<_> = (2..102).map(|start| (Some(start), None, "")).collect();
        let mut drains = drains(&each);
        let drain = |from| Drain { from, until: None, reason: String::new() };
        assert!(drains.add(drain(Some(hour(500))), hour(1)).is_err());
        drains.add(drain(None), hour(1)).unwrap();
    }
}
