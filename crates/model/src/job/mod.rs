//! A job and its copies. The ledger stores these types as JSON: a new field needs a default.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::array::Array;
use crate::dependency::Dependency;
use crate::gate::Claim;
use crate::order::{JobAction, Order};
use crate::preemption::Interruption;
use crate::route::Routing;
use crate::scope::Bar;
use crate::{
    FileName, JobId, NativeState, Particulars, PendingReason, Record, State, SubmissionId,
    TimeLimit,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    pub comment: Option<String>,
    /// The interactive app that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    pub owner: Owner,
    /// The cluster whose reconciler follows it: that of its copy, when it has just one.
    #[serde(rename = "via")]
    pub submitted_to: String,
    /// The cluster that has it or is to get it. Empty while that is open.
    pub cluster: String,
    pub state: State,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    /// Why the state cannot be confirmed now, if it cannot.
    pub stale: Option<String>,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub restarts: u32,
    /// The last time that its scheduler stopped a run, as it does to preempt one.
    pub interruption: Option<Box<Interruption>>,
    pub placement: Placement,
    /// By its options, and by its scheduler's last listing.
    pub asked: Particulars,
    pub listed: Particulars,
    /// As of its start, or else of its first listing.
    pub priority: Option<u32>,
    pub workdir: String,
    pub stdin: Option<FileName>,
    pub stdout: Option<FileName>,
    /// Absent when it goes with `stdout`.
    pub stderr: Option<FileName>,
    /// Files that go to a cluster on other storage before it, and that come back after it.
    pub copy_in: Vec<FileName>,
    pub copy_out: Vec<FileName>,
    /// Its index, if it is a task of an array. Each task is a job, with its own copies.
    pub array_index: Option<u32>,
    /// The array that it is a task of, unless that was adopted.
    pub array_id: Option<JobId>,
    /// For an adopted task, the first of its native array to be adopted, whose id stands for them all.
    pub first_task: Option<JobId>,
    /// Its tasks, if it stands for a whole array. It then has no copies, and no reconciler.
    pub array: Option<Box<Array>>,
    /// What it still waits for before it is routed.
    pub dependency: Option<Dependency>,
    /// Empty for an adopted job.
    pub routing: Box<Routing>,
    /// Clusters that it is being taken off.
    pub bar: Option<Bar>,
    /// Absent for an adopted job.
    pub spool: Option<Spool>,
    /// Whether a new copy would be submitted held.
    pub hold: bool,
    pub order: Option<Order>,
    /// Why the last order could not be carried out.
    pub order_refused: Option<String>,
    /// Why the last order was dropped: the job had left the state that the order was meant for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_dropped: Option<String>,
    /// Why the last try at making a copy failed before anything was sent.
    #[serde(rename = "obstacle")]
    pub dispatch_error: Option<String>,
    /// Tries at placing it that have come to nothing since it was submitted or requeued.
    #[serde(rename = "setbacks")]
    pub dispatch_retries: u32,
    /// How often it was submitted again to its last cluster after a launch that never reached its script.
    #[serde(skip_serializing_if = "is_zero")]
    pub relaunches: u32,
    /// No copy is made before this time.
    pub not_before: Option<Timestamp>,
    /// For how many more jobs a large record counts against its owner's limit.
    #[serde(skip_serializing_if = "is_zero")]
    pub extra_weight: u32,
    /// Oldest first. Only a race has several that are not withdrawn.
    #[serde(rename = "copies")]
    pub attempts: Vec<Attempt>,
    /// When the backup that it was restored from was taken, while it may have run since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backed_up_at: Option<Timestamp>,
    /// No cluster would take it.
    pub rejected: bool,
    /// Its submitter got an error and no id, so listings leave it out.
    pub unlisted: bool,
    /// Nothing is left to do or to learn.
    pub closed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub name: String,
}

impl Owner {
    /// No account has this uid.
    pub const NO_UID: u32 = u32::MAX;

    /// An account that is known by its name alone.
    pub fn named(name: impl Into<String>) -> Self {
        Self { uid: Self::NO_UID, name: name.into() }
    }

    /// Whether two accounts of one host are the same.
    pub fn is(&self, other: &Self) -> bool {
        match self.uid == Self::NO_UID || other.uid == Self::NO_UID {
            true => self.name == other.name,
            false => self.uid == other.uid,
        }
    }
}

/// What the scheduler has given a job, or will.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub partition: Option<String>,
    pub nodes: Option<String>,
    pub cpus: Option<u32>,
    pub time_limit: Option<TimeLimit>,
}

/// The job's directory, which holds its script, gate and receipts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spool {
    /// Only its name, until the spool that it is to be in is known.
    pub dir: String,
    /// The host that has it, if that is reached by SSH.
    pub host: Option<String>,
    pub cleaned: bool,
    /// The output files lie beside the directory, and go when the job leaves the ledger.
    pub holds_output: bool,
}

/// One native job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    /// Absent for an adopted job.
    pub token: Option<SubmissionId>,
    /// The cluster that it was sent to or found on.
    #[serde(rename = "via")]
    pub submitted_to: String,
    /// The cluster that has it: `submitted_to`, or the sibling that took it.
    pub cluster: String,
    /// The clusters that may start it. Only a native federation gives it several.
    pub reach: Vec<String>,
    /// The schedulers that may hold it, by their own names. The first is its origin.
    pub members: Vec<String>,
    /// Whom its cluster knows it by, if that may not be the job's owner: SSH can lead to any account.
    pub account: Option<Owner>,
    /// Its cluster's host, if that is reached by SSH.
    pub host: Option<String>,
    /// Where it runs instead, if that host does not have the job's working directory.
    #[serde(rename = "stand_in")]
    pub remote_workdir: Option<String>,
    /// The copying back of the files of its latest run.
    #[serde(rename = "returned")]
    pub stage_out: Option<StageOut>,
    /// The member that started its latest run.
    pub ran_on: Option<String>,
    pub native_id: Option<String>,
    /// Its index in the native array that it went out in, whose tasks share one token.
    pub native_index: Option<u32>,
    pub native_submit: Option<Timestamp>,
    pub native_state: Option<NativeState>,
    #[serde(rename = "hindrance")]
    pub pending_reason: PendingReason,
    /// See [`crate::Row::may_exit_on_cancel`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_exit_on_cancel: bool,
    /// When a scheduler last listed it, as of the job's last change.
    pub last_seen: Option<Timestamp>,
    pub sending: Sending,
    /// Only a listing that was asked for after this can say anything about it.
    pub sent_at: Timestamp,
    /// The scheduler's own count.
    pub restarts: u32,
    /// The job's restarts before this copy was made.
    pub earlier_restarts: u32,
    /// The highest of the scheduler's counts that the gate is known to admit.
    #[serde(skip_serializing_if = "is_zero")]
    pub admitted_restarts: u32,
    /// Its last requeue, if that came between two listings that were close together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched_requeue: Option<WatchedRequeue>,
    /// For how long its scheduler listed ended jobs, as of its submit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lists_ended_seconds: Option<u32>,
    /// The partitions that it was sent to, by its cluster's names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// Its name in the last listing, which a scheduler may have derived from the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listed_name: Option<String>,
    /// Its owner has pointed its output elsewhere, so that only its id and its times identify it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_listed_without_token: bool,
    /// When its cluster's controllers had last started, as of its submit or a time during its run.
    pub controllers: ControllerStarts,
    /// Where in the gate the latest `open` that names it belongs.
    pub gate_index: usize,
    /// Its latest claim.
    pub claim: Option<Claim>,
    /// Why it is to be withdrawn, unless it starts first.
    pub unwanted: Option<String>,
    /// Its cluster launched it, and failed before the gate.
    #[serde(rename = "false_start")]
    pub launch_failed: bool,
    /// Its controller has forgotten that it ran, so the scheduler's word is not about the run.
    pub run_forgotten: bool,
    /// What its controller has forgotten is the cancel that ended the run, which the log still shows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancel_forgotten: bool,
    /// Since when its scheduler has listed it as unfinished, though it has a final receipt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overstays_since: Option<Timestamp>,
    /// The gate is to be shut on it. Recorded first, so that a shut gate is never a surprise.
    pub closing: bool,
    /// That was decided before it had ended, so a refusal at the gate is no fault of the job's.
    pub given_up: bool,
    /// The gate will never name it again.
    pub withdrawn: bool,
    /// The scheduler's final record.
    pub record: Option<Record>,
    /// When it was first found ended or missing.
    pub out_since: Option<Timestamp>,
    /// When it was first found missing.
    pub absent_since: Option<Timestamp>,
    /// Later listings confirmed that it is missing.
    pub gone: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageOut {
    /// The run, by the restart count of its claim.
    pub restart: u32,
    /// Why files were not copied.
    pub faults: Vec<String>,
}

/// How far a copy's submit has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sending {
    /// The intent is recorded, and no result is.
    #[default]
    Intended,
    /// The submit failed in a way that leaves open whether the job landed.
    Unknown {
        why: String,
        /// The failure read as a refusal, so it stands as one if the job did not land.
        refusal: bool,
    },
    /// The scheduler said no. That is believed only once the gate is closed to the copy.
    Refused {
        why: String,
        /// The scheduler will take the job later.
        for_now: bool,
    },
    /// The scheduler has had it.
    Accepted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchedRequeue {
    /// The scheduler's count after it.
    pub restarts: u32,
    /// When the daemon learned of it, by the system's clock.
    pub noticed_at: Timestamp,
    /// The listing before had the job as ended.
    pub follows_end: bool,
}

/// A value that changes whenever one of a cluster's controllers restarts, or a backup takes over.
/// Only a change means anything: a backup reports an earlier start than the controller it replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControllerStarts(pub i64);

impl FromIterator<Timestamp> for ControllerStarts {
    fn from_iter<T: IntoIterator<Item = Timestamp>>(starts: T) -> Self {
        Self(starts.into_iter().fold(0, |sum, start| sum.wrapping_add(start.as_second())))
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// One line of a job's history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub at: Timestamp,
    /// The state that the job entered, if this is a change of state.
    pub state: Option<State>,
    pub message: String,
}

impl Event {
    pub fn note(at: Timestamp, message: impl Into<String>) -> Self {
        Self { at, state: None, message: message.into() }
    }

    pub fn entered(at: Timestamp, state: State, message: impl Into<String>) -> Self {
        Self { at, state: Some(state), message: message.into() }
    }
}

impl Job {
    /// The clusters whose tasks may have work with it, some of them more than once.
    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        let routed = self.routing.targets.iter().chain(&self.routing.deprioritized);
        [&self.submitted_to]
            .into_iter()
            .chain(self.attempts.iter().map(|attempt| &attempt.submitted_to))
            .chain(routed)
    }

    pub fn is_adopted(&self) -> bool {
        self.spool.is_none()
    }

    pub fn copies_files(&self) -> bool {
        match &self.array {
            Some(array) => array.patterns.copies_files(),
            None => !self.copy_in.is_empty() || !self.copy_out.is_empty(),
        }
    }

    /// Whether files have to come back from this copy's cluster after a run.
    pub(crate) fn copies_back_from(&self, attempt: &Attempt) -> bool {
        !self.copy_out.is_empty() && self.routing.needs_staging.contains(&attempt.submitted_to)
    }

    /// The copy that stands for the job, if there is one.
    pub fn active_attempt(&self) -> Option<&Attempt> {
        self.live_attempts().next_back()
    }

    /// The copies that the gate may still let through.
    pub fn live_attempts(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| !attempt.withdrawn)
    }

    /// The copy that stands for the job, or that last did if the job has ended.
    pub fn main_attempt(&self) -> Option<&Attempt> {
        self.active_attempt().or(self.attempts.last().filter(|_| self.state.is_final()))
    }

    /// The partitions that it asked for, by the user's names, less those that its scheduler has since
    /// taken it out of: by starting it in another, or on an update.
    pub fn asked_partitions(&self) -> Vec<&str> {
        fn names(list: Option<&String>) -> Vec<&str> {
            list.iter().flat_map(|list| list.split(',')).collect()
        }
        let asked = names(self.routing.resources.partition.as_ref());
        let listed = names(self.placement.partition.as_ref());
        let attempt = self.main_attempt().filter(|attempt| attempt.native_state.is_some());
        let sent = names(attempt.and_then(|attempt| attempt.partition.as_ref()));
        let is_kept = |&(index, _): &(usize, &str)| match sent.len() == asked.len() {
            true => sent.get(index).is_some_and(|name| listed.contains(name)),
            false => sent.iter().any(|name| listed.contains(name)),
        };
        let is_unknown = sent.is_empty() || listed.is_empty();
        let kept = asked.iter().copied().enumerate().filter(|it| is_unknown || is_kept(it));
        kept.map(|(_, name)| name).collect()
    }

    /// The id that its submitter was given.
    pub fn group(&self) -> JobId {
        self.array_id.unwrap_or(self.id)
    }

    /// Its id as users see it: `ID`, or `ID_INDEX` for a task.
    pub fn label(&self) -> String {
        match self.array_id.zip(self.array_index) {
            Some((array, index)) => format!("{array}_{index}"),
            None => self.id.to_string(),
        }
    }

    pub fn native_id(&self) -> Option<&str> {
        self.main_attempt()?.native_id.as_deref()
    }

    pub fn ordered(&self) -> Option<JobAction> {
        self.order.as_ref().map(|order| order.verb)
    }

    /// The short name of the host that its latest run started on.
    pub fn host(&self) -> Option<&str> {
        self.attempts
            .iter()
            .rev()
            .find_map(|attempt| attempt.claim.as_ref())
            .map(|c| c.host.as_str())
    }

    /// Its state, or for an array that of the tasks which have no record.
    pub fn own_state(&self) -> State {
        self.array.as_ref().map_or(self.state, |array| array.rest)
    }

    pub(crate) fn waiting_state(&self) -> State {
        if self.hold { State::Held } else { State::Pending }
    }

    /// Sets the state and its reason; a change of state is an event.
    pub(crate) fn enter(
        &mut self,
        state: State,
        reason: Option<String>,
        now: Timestamp,
    ) -> Option<Event> {
        let changed = self.state != state;
        self.state = state;
        self.reason = reason;
        if state.is_final() {
            self.stale = None;
            self.ended_at.get_or_insert(now);
        } else {
            self.ended_at = None;
            self.exit_code = None;
        }
        if state.is_waiting() {
            self.started_at = None;
        } else {
            self.routing.targets.clear();
        }
        changed.then(|| {
            let place = || format!("on {}", self.cluster);
            Event::entered(now, state, self.reason.clone().unwrap_or_else(place))
        })
    }
}

impl Attempt {
    /// Whom its cluster knows it by, given the job's owner.
    pub fn account<'a>(&'a self, owner: &'a Owner) -> &'a Owner {
        self.account.as_ref().unwrap_or(owner)
    }

    /// One of the job's paths, as this copy's cluster has it.
    pub fn path_there(&self, job: &Job, path: &str) -> String {
        let within = path.strip_prefix(&format!("{}/", job.workdir.trim_end_matches('/')));
        let in_spool = job.spool.as_ref().is_some_and(|spool| path.starts_with(&spool.dir));
        match self.remote_workdir.as_ref().zip(within).filter(|_| !in_spool) {
            Some((dir, rest)) => format!("{dir}/{rest}"),
            None => path.to_owned(),
        }
    }

    /// The claim of the run that the scheduler is at, not of one that it has since requeued.
    pub fn current_claim(&self) -> Option<&Claim> {
        self.claim.as_ref().filter(|claim| self.run_forgotten || claim.restart >= self.restarts)
    }

    /// The job's restarts, with those of this copy.
    pub(crate) fn job_restarts(&self) -> u32 {
        let own = self
            .claim
            .as_ref()
            .filter(|_| self.run_forgotten)
            .map_or(self.restarts, |it| it.restart);
        self.earlier_restarts.saturating_add(own)
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.sending, Sending::Refused { .. })
    }

    /// Whether the scheduler counts a restart that the job's directory has not been checked for.
    pub(crate) fn has_unchecked_restart(&self, restarts: u32) -> bool {
        let claimed = self.claim.as_ref().map_or(0, |claim| claim.restart);
        !self.run_forgotten && restarts > self.admitted_restarts.max(claimed)
    }

    /// Whether it is known to be neither waiting nor running.
    pub fn is_out(&self) -> bool {
        self.gone || self.record.is_some()
    }

    /// `CLUSTER:NATIVE_ID`, or as much of it as is known.
    pub fn label(&self) -> String {
        match &self.native_id {
            Some(native_id) => format!("{}:{native_id}", self.cluster),
            None => format!("the copy for {}", self.cluster),
        }
    }
}
