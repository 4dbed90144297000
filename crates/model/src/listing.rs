//! What a scheduler says about its jobs.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::preemption::Preemptor;
use crate::tasks::LeftOut;
use crate::{Attempt, Attributes, FileName, NativeId, Owner, Placement, State, SubmissionId};

/// How a scheduler says that a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Preempted,
    NodeFail,
}

impl From<Ending> for State {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Completed => Self::Completed,
            Ending::Failed => Self::Failed,
            Ending::Cancelled => Self::Cancelled,
            Ending::Timeout => Self::Timeout,
            Ending::OutOfMemory => Self::OutOfMemory,
            Ending::Preempted => Self::Preempted,
            Ending::NodeFail => Self::NodeFail,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NativeState {
    #[default]
    Pending,
    Held,
    Running,
    Suspended,
    /// The job's processes are being ended, and a requeue may follow.
    Finishing,
    /// A federation's marker that a sibling has the job. Never an end.
    Elsewhere,
    Ended(Ending),
    /// A state that this version does not know. Never an end.
    Other(String),
}

impl NativeState {
    /// Whether a cancel has anything left to do.
    pub fn is_live(&self) -> bool {
        !matches!(self, Self::Finishing | Self::Elsewhere | Self::Ended(_))
    }

    /// Returns the job's state as the scheduler alone would have it.
    pub fn as_state(&self) -> Option<State> {
        match self {
            Self::Pending => Some(State::Pending),
            Self::Held => Some(State::Held),
            Self::Running => Some(State::Running),
            Self::Suspended => Some(State::Suspended),
            Self::Finishing => Some(State::Ending),
            Self::Ended(ending) => Some((*ending).into()),
            Self::Elsewhere | Self::Other(_) => None,
        }
    }
}

/// A scheduler's record of an end, from its queue, its accounting or its messages.
///
/// The `local` scheduler keeps this type as JSON in its queue, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub ending: Ending,
    pub exit_code: Option<i32>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The scheduler's own words: a reason, or who cancelled.
    pub detail: Option<String>,
    /// The scheduler may yet put the job back in its queue.
    pub may_requeue: bool,
    /// The record would read no differently had the job been cancelled.
    #[serde(default)]
    pub hides_cancel: bool,
    /// The scheduler could not start the job's first process.
    #[serde(default)]
    pub launch_failed: bool,
    /// The exit code stands for a signal.
    #[serde(default)]
    pub is_by_signal: bool,
}

impl Record {
    /// Returns a record that tells nothing but the kind of end.
    pub fn of(ending: Ending) -> Self {
        Self {
            ending,
            exit_code: None,
            is_by_signal: false,
            started_at: None,
            ended_at: None,
            detail: None,
            may_requeue: false,
            hides_cancel: false,
            launch_failed: false,
        }
    }
}

/// What keeps a job waiting, as far as routing cares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PendingReason {
    /// The job waits its turn for nodes.
    #[default]
    Queue,
    /// The job's own options keep it waiting, as they would on any cluster.
    OwnOptions,
    /// A limit or an outage on this cluster keeps the job waiting, and leaves the nodes to other
    /// jobs.
    Limit,
    /// This cluster accepted the job, and will never start it unless it is changed.
    Refusal,
    /// The job's launch failed, and the scheduler holds the job.
    LaunchFailure,
}

/// One job in a listing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub native_id: NativeId,
    /// See [`Listing::queue_host`].
    pub queue_host: Option<Box<str>>,
    pub array_index: Option<u32>,
    pub submission_id: Option<SubmissionId>,
    pub owner: Owner,
    pub name: String,
    pub comment: Option<String>,
    pub state: NativeState,
    pub reason: Option<String>,
    pub pending_reason: PendingReason,
    /// Among the waiting jobs of one tier, the highest goes first.
    pub priority: Option<u32>,
    /// The job that last preempted this one, if the scheduler says.
    pub preemptor: Option<Preemptor>,
    pub exit_code: Option<i32>,
    /// The exit code stands for a signal.
    pub is_by_signal: bool,
    /// The job ended because the scheduler could not start its first process.
    pub launch_failed: bool,
    pub restarts: u32,
    pub requeueable: bool,
    /// The scheduler warns the job before a cancel, and records a success if it then exits with 0.
    pub may_exit_on_cancel: bool,
    pub submitted_at: Timestamp,
    /// `submitted_at` was renewed, by a move or by a requeue that `restarts` may not count.
    pub restamped: bool,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub placement: Placement,
    pub attributes: Attributes,
    /// When and on which nodes the scheduler expects the job to start.
    pub expected_start: Option<Timestamp>,
    pub expected_nodes: Option<String>,
    pub workdir: String,
    pub stdout: Option<FileName>,
    pub stderr: Option<FileName>,
    /// In a federation: the member that the job was submitted to.
    pub origin: Option<String>,
    /// In a federation: the row is from a member other than the origin.
    pub from_sibling: bool,
    /// In a federation: the members that may run the job.
    pub viable: Vec<String>,
    /// In a federation: the members that have the job.
    pub active: Vec<String>,
}

impl Row {
    pub fn record(&self) -> Option<Record> {
        let NativeState::Ended(ending) = self.state else { return None };
        Some(Record {
            ending,
            exit_code: self.exit_code,
            is_by_signal: self.is_by_signal,
            started_at: self.started_at,
            ended_at: self.ended_at,
            detail: self.reason.clone(),
            may_requeue: self.requeueable && matches!(ending, Ending::Preempted | Ending::NodeFail),
            hides_cancel: false,
            launch_failed: self.launch_failed,
        })
    }

    pub fn was_cancelled_unstarted(&self) -> bool {
        self.state == NativeState::Ended(Ending::Cancelled) && self.started_at.is_none()
    }

    /// Whether this row is the attempt. A native id alone proves nothing: ids wrap and are
    /// reissued.
    fn is(&self, attempt: &Attempt) -> bool {
        let same_submission_id =
            attempt.submission_id.is_some() && self.submission_id == attempt.submission_id;
        let same_submit = attempt.native_submit == Some(self.submitted_at);
        // A requeue renews the submit time, which Slurm does some time after it counts the restart.
        let is_requeued = self.restarts > 0 && self.restarts >= attempt.restarts;
        match &attempt.native_id {
            known if known.as_deref() != Some(self.native_id.as_str()) => false,
            // A job's owner can point its output elsewhere, which drops the submission id.
            _ if attempt.submission_id.is_some() && self.submission_id.is_none() => {
                same_submit || (is_requeued && attempt.is_listed_without_submission_id)
            }
            _ if attempt.submission_id.is_some() => same_submission_id,
            // An adopted job cannot gain a submission id, so its native id has been reissued.
            _ if attempt.is_listed_without_submission_id && self.submission_id.is_some() => false,
            // A sibling stamps its own submit time, but its ids are the origin's.
            _ if self.from_sibling => self.origin.as_ref() == attempt.members.first(),
            _ if self.restamped => attempt.native_submit <= Some(self.submitted_at),
            _ => same_submit || attempt.native_submit.is_none() || is_requeued,
        }
    }
}

/// One scheduler's own jobs.
#[derive(Debug)]
pub struct Listing {
    /// When the listing was asked for. Its contents are no older than this.
    pub asked_at: Timestamp,
    /// False if any part could not be read, in which case no absence is proven.
    pub complete: bool,
    /// Native ids that have no row and are not proven absent, each with the error if there was one.
    pub doubts: HashMap<String, Option<String>>,
    /// Waiting tasks that are in the queue and have no row.
    pub left_out: LeftOut,
    /// Only the polling user's jobs were asked for, so the listing says nothing of other users'
    /// jobs.
    pub is_own_only: bool,
    /// The host of a queue that only a daemon on that host can see. The listing proves nothing about
    /// an attempt that was last known on another host.
    pub queue_host: Option<String>,
    rows: Vec<Row>,
    by_id: HashMap<String, usize>,
    /// Anyone can give a job another job's submission id, so there may be several rows for one.
    by_submission_id: HashMap<(SubmissionId, Option<u32>), Vec<usize>>,
    /// For each submission id, one row of each user who has a job with that id.
    submits: HashMap<SubmissionId, Vec<usize>>,
    arrays: HashMap<String, usize>,
}

impl Listing {
    pub fn new(asked_at: Timestamp, rows: Vec<Row>, complete: bool) -> Self {
        let mut by_id = HashMap::with_capacity(rows.len());
        let mut by_submission_id = HashMap::<_, Vec<_>>::new();
        let mut arrays = HashMap::new();
        let mut submits = HashMap::<_, Vec<usize>>::new();
        for (index, row) in rows.iter().enumerate() {
            by_id.insert(row.native_id.to_string(), index);
            if let Some(submission_id) = &row.submission_id {
                by_submission_id
                    .entry((submission_id.clone(), row.array_index))
                    .or_default()
                    .push(index);
                let known = submits.entry(submission_id.clone()).or_default();
                if !known
                    .iter()
                    .filter_map(|index| rows.get(*index))
                    .any(|other| other.owner == row.owner)
                {
                    known.push(index);
                }
            }
            arrays.extend(row.native_id.bare_array().map(|array| (array.to_owned(), index)));
        }

        Self {
            asked_at,
            complete,
            doubts: HashMap::new(),
            left_out: LeftOut::default(),
            is_own_only: false,
            queue_host: None,
            rows,
            by_id,
            by_submission_id,
            submits,
            arrays,
        }
    }

    fn row_of(&self, index: usize, login: &Owner) -> Option<&Row> {
        self.rows.get(index).filter(|row| row.owner.is(login))
    }

    /// Whether any job is listed under the attempt's native id, or under that of its array.
    pub(crate) fn has_id_of(&self, attempt: &Attempt) -> bool {
        let parsed = attempt.native_id.as_deref().map(NativeId::from);
        let id = parsed.as_ref().map(|id| id.bare_array().unwrap_or(id));
        id.is_some_and(|id| self.by_id.contains_key(id) || self.arrays.contains_key(id))
    }

    /// Whether the attempt is a task of an array that is listed, if only as a record with no tasks
    /// left.
    pub(crate) fn has_array_of(&self, attempt: &Attempt, owner: &Owner) -> bool {
        self.has_task_beside(attempt, owner) || self.has_emptied_array_of(attempt, owner)
    }

    fn has_task_beside(&self, attempt: &Attempt, owner: &Owner) -> bool {
        // The array's native id may have gone to another array, but its submission id cannot have.
        if let Some(submission_id) = &attempt.submission_id {
            let mut rows = self.submits.get(submission_id).into_iter().flatten();
            return attempt.native_index.is_some()
                && rows.any(|index| self.row_of(*index, attempt.login(owner)).is_some());
        }
        let id = attempt.native_id.as_deref().map(NativeId::from);
        let task = id.and_then(|id| self.arrays.get(id.bare_array()?));
        task.is_some_and(|index| self.row_of(*index, attempt.login(owner)).is_some())
    }

    /// When the last waiting tasks of an array are cancelled by their indices, as `scancel -t PD`
    /// does, Slurm lists what is left as one cancelled job under the array's bare id.
    fn has_emptied_array_of(&self, attempt: &Attempt, owner: &Owner) -> bool {
        let array = attempt.native_id.as_deref().and_then(|id| NativeId::from(id).array());
        let Some(array) = array else { return false };
        let whole = Attempt { native_id: Some(array.into()), ..attempt.clone() };
        self.find(&whole, owner).is_some_and(Row::was_cancelled_unstarted)
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn find(&self, attempt: &Attempt, owner: &Owner) -> Option<&Row> {
        let row = |index: &usize| self.row_of(*index, attempt.login(owner));
        let by_id = attempt.native_id.as_ref().and_then(|id| self.by_id.get(id)).and_then(row);
        // Until a listing or a claim confirms the native id, that id is only what a submit printed.
        let unproven = attempt.native_state.is_none() && attempt.claim().is_none();
        by_id.filter(|row| row.is(attempt)).or_else(|| {
            let submission_id = attempt.submission_id.clone().filter(|_| unproven)?;
            self.by_submission_id
                .get(&(submission_id, attempt.native_index))?
                .iter()
                .rev()
                .find_map(row)
        })
    }
}

/// The result of the latest poll of one scheduler.
#[derive(Clone, Debug, Default)]
pub enum Poll {
    #[default]
    NotAsked,
    Answered(Arc<Listing>),
    Unreachable(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adopted_job_is_not_a_requeued_attempt_of_onequeues_that_got_its_id() {
        let adopted = Attempt {
            native_id: Some("7".into()),
            native_submit: Some(Timestamp::MIN),
            is_listed_without_submission_id: true,
            ..Attempt::default()
        };
        let requeued = Row { native_id: "7".into(), restarts: 1, ..Row::default() };
        assert!(requeued.is(&adopted));
        assert!(
            !Row { submission_id: Some(SubmissionId::from_random(1)), ..requeued }.is(&adopted)
        );
    }
}
