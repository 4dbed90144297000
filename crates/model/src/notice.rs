//! What users are told without asking: that a job has ended, or is near its time limit.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::span;
use crate::{Job, JobId, State, TimeLimit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    Ended,
    NearTimeLimit,
}

/// The ledger keeps this type as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    pub at: Timestamp,
    /// The job, or the array that it is a task of.
    pub group: JobId,
    /// The id that users know that job or array by.
    pub number: u64,
    pub uid: u32,
    pub user: String,
    pub name: String,
    pub cluster: Option<String>,
    /// `None` for an adopted array, whose tasks have only their own states.
    pub state: Option<State>,
    pub exit_code: Option<i32>,
    pub tasks: Option<BTreeMap<State, u32>>,
    /// A sentence that holds no text of the user's.
    pub message: String,
    /// A notice is given only once for each value of this.
    pub once: Option<String>,
}

impl Notice {
    fn about(job: &Job, kind: NoticeKind, message: String, at: Timestamp) -> Self {
        Self {
            kind,
            at,
            group: job.first_task().unwrap_or(job.group()),
            number: job.group_number(),
            uid: job.owner.uid,
            user: job.owner.name.clone(),
            name: job.name.clone(),
            cluster: Some(job.cluster.clone()).filter(|name| !name.is_empty()),
            state: Some(job.state),
            exit_code: job.exit_code,
            tasks: job.array().map(|array| array.states()),
            message,
            once: None,
        }
    }

    /// Returns the notice of a job's end, if this change is one. The notice for a task of an adopted
    /// array is about the array, and is due only if no other task is left.
    pub fn of_end(before: &Job, job: &Job, now: Timestamp) -> Option<Self> {
        if !job.state.is_final() || before.state == job.state || job.array_id().is_some() {
            return None;
        }
        let number = job.group_number();
        let about = |message| Self::about(job, NoticeKind::Ended, message, now);
        let count =
            |(state, count): (State, u32)| format!("{count} {}", state.as_str().replace('_', " "));
        Some(match job.array() {
            Some(array) => {
                let counts: Vec<String> = array.states().into_iter().map(count).collect();
                about(format!("Array {number} has ended: {}.", counts.join(", ")))
            }
            None if job.first_task().is_some() => {
                let notice = about(format!("The last task of array {number} has ended."));
                Self { state: None, exit_code: None, ..notice }
            }
            None => about(format!("Job {number} {}{}.", job.state.predicate(), place(job))),
        })
    }

    /// Returns a warning if the job has `seconds` left, or a fifth of its time if that is less. An
    /// array gets one warning, for the first task that comes so near.
    pub fn of_near_limit(job: &Job, seconds: u64, now: Timestamp) -> Option<Self> {
        let TimeLimit::Minutes(minutes) = job.placement.time_limit? else { return None };
        let limit = 60 * u64::from(minutes);
        let ran = u64::try_from(now.duration_since(job.started_at?).as_secs()).ok()?;
        let left = limit.saturating_sub(ran);
        let is_running = job.state == State::Running && job.stale.is_none() && !job.is_array();
        if !is_running || left > seconds.min(limit / 5) {
            return None;
        }
        let message = format!(
            "Job {}{} has about {} left of its time limit of {}.",
            job.label(),
            place(job),
            span(left),
            span(limit)
        );
        let notice = Self::about(job, NoticeKind::NearTimeLimit, message, now);
        let run = if job.array_index().is_some() { 0 } else { job.restarts };
        Some(Self { once: Some(format!("{}/{run}/{minutes}", notice.group)), ..notice })
    }
}

fn place(job: &Job) -> String {
    if job.cluster.is_empty() { String::new() } else { format!(" on {}", job.cluster) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{JobKind, Placement, Spool};

    fn running(minutes: u32) -> Job {
        Job {
            id: JobId(7),
            name: "<!everyone>".into(),
            cluster: "a".into(),
            state: State::Running,
            started_at: Some(Timestamp::UNIX_EPOCH),
            placement: Placement {
                time_limit: Some(TimeLimit::Minutes(minutes)),
                ..Placement::default()
            },
            ..Job::default()
        }
    }

    #[test]
    fn end_is_told_once_and_not_for_each_task() {
        let message = |before: &Job, job: &Job| {
            Notice::of_end(before, job, Timestamp::UNIX_EPOCH).map(|notice| notice.message)
        };
        let ended = Job { state: State::Timeout, ..running(5) };
        assert_eq!(message(&running(5), &ended).unwrap(), "Job 7 reached its time limit on a.");
        assert_eq!(message(&ended, &ended), None);
        let kind = JobKind::Task { spool: Spool::default(), array_id: JobId(6), index: 0 };
        assert_eq!(message(&running(5), &Job { kind, ..ended }), None);
    }

    #[test]
    fn warning_comes_ten_minutes_or_a_fifth_before_the_limit() {
        let warning = |minutes, second| {
            Notice::of_near_limit(&running(minutes), 600, Timestamp::from_second(second).unwrap())
        };
        assert_eq!((warning(120, 6599), warning(5, 239)), (None, None));
        let message = "Job 7 on a has about 10 min left of its time limit of 2 h.";
        assert_eq!(warning(120, 6600).unwrap().message, message);
        assert_eq!(warning(5, 240).unwrap().once, warning(5, 299).unwrap().once);
    }
}
