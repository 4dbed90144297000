//! A job: what the ledger keeps of it, and what can be read from that.

pub(crate) mod attempt;
pub(crate) mod attributes;
pub(crate) mod event;
pub(crate) mod ids;
pub(crate) mod kind;
pub(crate) mod number;
pub(crate) mod phase;
mod rewind;
pub(crate) mod state;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::control::exclusion::Exclusion;
use crate::control::{ControlRequest, JobAction};
use crate::dependency::Dependency;
use crate::mail::Mail;
use crate::preemption::Interruption;
use crate::routing::Routing;
use crate::{
    Attempt, Attributes, Event, EventKind, FileName, JobId, JobKind, Numbering, State, TimeLimit,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub numbering: Numbering,
    pub kind: JobKind,
    pub name: String,
    pub comment: Option<String>,
    pub mail: Option<Box<Mail>>,
    /// The interactive app that the job runs.
    pub app: Option<String>,
    pub owner: Owner,
    /// The cluster whose reconciler follows the job. With one live attempt, that is the attempt's
    /// cluster.
    pub submitted_to: String,
    /// The cluster that has the job or is to get it. Empty until one is chosen.
    pub cluster: String,
    pub state: State,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    /// The exit code stands for the signal that the script died of.
    pub is_by_signal: bool,
    /// Why the state cannot be confirmed now, if it cannot.
    pub stale: Option<String>,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub restarts: u32,
    /// The last time that a scheduler stopped a run, as it does to preempt the job.
    pub interruption: Option<Box<Interruption>>,
    pub placement: Placement,
    /// The attributes that the job's options ask for, and the attributes in its last listing.
    pub asked: Attributes,
    pub listed: Attributes,
    /// The priority at the job's start, or else in its first listing.
    pub priority: Option<u32>,
    pub workdir: String,
    pub stdin: Option<FileName>,
    pub stdout: Option<FileName>,
    /// Absent when errors go to `stdout`.
    pub stderr: Option<FileName>,
    /// The files to stage in before a run on other storage, and to stage out after that run.
    pub copy_in: Vec<FileName>,
    pub copy_out: Vec<FileName>,
    /// What the job still waits for before it is routed.
    pub dependency: Option<Dependency>,
    /// Empty for an adopted job.
    pub routing: Box<Routing>,
    /// The clusters that the job is being taken off.
    pub exclusion: Option<Exclusion>,
    /// Whether a new attempt would be submitted held.
    pub hold: bool,
    pub control: Option<ControlRequest>,
    /// Why the last control request could not be carried out.
    pub control_refused: Option<String>,
    /// Why the last control request was dropped: the job had left the state that the request was
    /// for.
    pub control_dropped: Option<String>,
    /// Why the last try at an attempt failed before anything was submitted.
    pub dispatch_error: Option<String>,
    /// How many tries at placing the job have failed since it was submitted or requeued.
    pub dispatch_retries: u32,
    /// How often the job went back to its last cluster after a launch that never reached the
    /// script.
    pub relaunches: u32,
    /// No attempt is made before this time.
    pub not_before: Option<Timestamp>,
    /// A job with a large record counts as this many more jobs against its owner's limit.
    pub extra_weight: u32,
    /// Oldest first. Only a race has several that are not withdrawn.
    pub attempts: Vec<Attempt>,
    /// The time of the backup that the job was restored from, for as long as the job may have run
    /// since.
    pub backed_up_at: Option<Timestamp>,
    /// No cluster would take the job.
    pub rejected: bool,
    /// The submitter got an error and no id, so listings leave the job out.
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
    /// No user has this uid.
    pub const NO_UID: u32 = u32::MAX;

    /// A user who is known only by name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { uid: Self::NO_UID, name: name.into() }
    }

    /// Whether two users of one host are the same.
    pub fn is(&self, other: &Self) -> bool {
        match self.uid == Self::NO_UID || other.uid == Self::NO_UID {
            true => self.name == other.name,
            false => self.uid == other.uid,
        }
    }
}

/// What the scheduler has given a job, or will.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub partition: Option<String>,
    pub nodes: Option<String>,
    pub cpus: Option<u32>,
    pub time_limit: Option<TimeLimit>,
}

impl Job {
    /// Returns the clusters whose dispatcher or reconciler may have work with the job. A name can
    /// repeat.
    pub fn clusters(&self) -> impl Iterator<Item = &String> {
        let routed = self.routing.targets.iter().chain(&self.routing.deprioritized);
        [&self.submitted_to]
            .into_iter()
            .chain(self.attempts.iter().map(|attempt| &attempt.submitted_to))
            .chain(routed)
    }

    pub fn copies_files(&self) -> bool {
        match self.array() {
            Some(array) => array.patterns.copies_files(),
            None => !self.copy_in.is_empty() || !self.copy_out.is_empty(),
        }
    }

    /// Whether files have to come back from this attempt's cluster after a run.
    pub(crate) fn copies_back_from(&self, attempt: &Attempt) -> bool {
        !self.copy_out.is_empty() && self.routing.needs_staging.contains(&attempt.submitted_to)
    }

    /// Returns the newest live attempt, which stands for the job.
    pub fn active_attempt(&self) -> Option<&Attempt> {
        self.live_attempts().next_back()
    }

    /// Returns the attempts that are not withdrawn, which the gate may still let through.
    pub fn live_attempts(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| !attempt.is_withdrawn())
    }

    pub(crate) fn live_attempts_mut(&mut self) -> impl Iterator<Item = &mut Attempt> {
        self.attempts.iter_mut().filter(|attempt| !attempt.is_withdrawn())
    }

    /// Returns the active attempt, or the last attempt if the job has ended without an active one.
    pub fn main_attempt(&self) -> Option<&Attempt> {
        match self.active_attempt() {
            None if self.state.is_final() => self.attempts.last(),
            active => active,
        }
    }

    /// Returns the partitions that the job asked for, by the user's names. Leaves out any that the
    /// scheduler has since dropped, by starting the job in another partition or on an update.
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
        let kept = asked.iter().copied().enumerate().filter(|entry| is_unknown || is_kept(entry));
        kept.map(|(_, name)| name).collect()
    }

    /// Returns the ledger's id of the job, or of its array if it is a task.
    pub fn group(&self) -> JobId {
        self.array_id().unwrap_or(self.id)
    }

    pub fn native_id(&self) -> Option<&str> {
        self.main_attempt()?.native_id.as_deref()
    }

    pub fn requested_action(&self) -> Option<JobAction> {
        self.control.as_ref().map(|request| request.action)
    }

    /// Returns the short name of the host that the latest run started on.
    pub fn host(&self) -> Option<&str> {
        self.attempts
            .iter()
            .rev()
            .find_map(|attempt| attempt.claim())
            .map(|claim| claim.host.as_str())
    }

    /// Returns the job's state, or for an array the state of its unexpanded tasks.
    pub fn own_state(&self) -> State {
        self.array().map_or(self.state, |array| array.unexpanded_state)
    }

    pub(crate) fn waiting_state(&self) -> State {
        if self.hold { State::Held } else { State::Pending }
    }

    /// Sets the state and its reason. Returns an event if the state has changed.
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
            self.is_by_signal = false;
        }
        if state.is_waiting() {
            self.started_at = None;
        } else {
            self.routing.targets.clear();
        }
        changed.then(|| {
            let place = || format!("on {}", self.cluster);
            let reason = self.reason.clone().unwrap_or_else(place);
            EventKind::StateChanged { state, reason }.at(now)
        })
    }
}
