//! An attempt: one submission of a job to one scheduler.

use jiff::Timestamp;

use crate::gate::Claim;
use crate::{
    ControllerMemory, GateStatus, Job, NativeState, Owner, PendingReason, Presence, Record, Run,
    SubmissionId, SubmitStatus,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attempt {
    /// Absent for an adopted job.
    pub submission_id: Option<SubmissionId>,

    pub submit: SubmitStatus,
    pub gate: GateStatus,
    /// Absent until the attempt has claimed the start gate.
    pub run: Option<Run>,
    pub presence: Presence,
    /// Why the attempt is to be withdrawn, unless it starts first. A withdrawn attempt keeps this
    /// text, to explain why the job left the cluster.
    pub unwanted: Option<String>,
    /// The cluster launched the attempt, and the launch failed before the start gate.
    pub launch_failed: bool,

    /// The cluster that the attempt was submitted to or found on.
    pub submitted_to: String,
    /// The cluster that has the attempt: `submitted_to`, or the federation sibling that took it.
    pub cluster: String,
    /// The clusters that may start the attempt. There are several only in a native federation.
    pub eligible: Vec<String>,
    /// The schedulers that may hold the attempt, by their own names. The first is the origin.
    pub members: Vec<String>,
    /// The member that started the latest run.
    pub ran_on: Option<String>,
    /// The user that the cluster knows the attempt by, if that may not be the job's owner. SSH can
    /// lead to any login.
    pub login: Option<Owner>,
    /// The cluster's host, if that host is reached by SSH.
    pub host: Option<String>,
    /// Where the script runs instead, if the cluster lacks the job's working directory.
    pub remote_workdir: Option<String>,
    /// The result of copying the latest run's files back.
    pub stage_out: Option<StageOut>,
    /// The partitions that the attempt was submitted to, by the cluster's names.
    pub partition: Option<String>,
    /// The place in the gate of the latest `open` entry that names the attempt.
    pub gate_index: usize,

    pub native_id: Option<String>,
    /// The attempt's index in its native array. The tasks of that array share one submission id.
    pub native_index: Option<u32>,
    /// The native array holds the job's whole array, so the scheduler enforces the array's limit.
    pub in_whole_array: bool,
    /// The submit time that the scheduler lists.
    pub native_submit: Option<Timestamp>,
    pub native_state: Option<NativeState>,
    pub pending_reason: PendingReason,
    /// See [`crate::Row::may_exit_on_cancel`].
    pub may_exit_on_cancel: bool,
    /// The name in the last listing, which a scheduler may have derived from the job's name.
    pub listed_name: Option<String>,
    /// See [`crate::Listing::queue_host`].
    pub queue_host: Option<String>,
    /// The start of the first launch that was listed as running under the present restart count.
    pub listed_start: Option<Timestamp>,
    /// The job is adopted, or its owner has pointed the output elsewhere, which takes the submission
    /// id out of the listings. Only the native id and the times then identify the attempt.
    pub is_listed_without_submission_id: bool,

    /// When the attempt was submitted. Only a listing that was asked for later says anything of it.
    pub sent_at: Timestamp,
    /// When a scheduler last listed the attempt, as of the job's last change.
    pub last_seen: Option<Timestamp>,
    /// For how long the scheduler listed ended jobs, as of the submit.
    pub lists_ended_seconds: Option<u32>,
    /// When the cluster's controllers had last started, as of the submit or a time during the run.
    pub controllers: ControllerStarts,

    /// The scheduler's own count of restarts.
    pub restarts: u32,
    /// The job's restarts before this attempt was made.
    pub earlier_restarts: u32,
    /// The highest of the scheduler's restart counts that the gate is known to admit.
    pub admitted_restarts: u32,
    /// The last requeue, if it came between two listings that were close together.
    pub watched_requeue: Option<WatchedRequeue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StageOut {
    /// Names the run, by the restart count of its claim.
    pub restart: u32,
    /// Why files were not copied.
    pub faults: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WatchedRequeue {
    /// The scheduler's restart count after the requeue.
    pub restarts: u32,
    /// When the daemon learned of the requeue, by the system's clock.
    pub noticed_at: Timestamp,
    /// The listing before the requeue showed the job as ended.
    pub follows_end: bool,
}

/// A value that changes whenever one of a cluster's controllers restarts, or a backup takes over.
/// Only a change means anything: a backup reports an earlier start than the controller it replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ControllerStarts(pub i64);

impl FromIterator<Timestamp> for ControllerStarts {
    fn from_iter<T: IntoIterator<Item = Timestamp>>(starts: T) -> Self {
        Self(starts.into_iter().fold(0, |sum, start| sum.wrapping_add(start.as_second())))
    }
}

impl Attempt {
    pub fn is_accepted(&self) -> bool {
        self.submit == SubmitStatus::Accepted
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.submit, SubmitStatus::Refused { .. })
    }

    pub fn is_withdrawn(&self) -> bool {
        self.gate == GateStatus::Withdrawn
    }

    /// Whether somebody has held the attempt. A scheduler also holds a job by itself after a failed
    /// launch, but that says nothing about whether the job's next attempt should run.
    pub(crate) fn is_held_on_request(&self) -> bool {
        self.native_state == Some(NativeState::Held)
            && self.pending_reason != PendingReason::LaunchFailure
    }

    /// Returns the attempt's latest claim of the start gate.
    pub fn claim(&self) -> Option<&Claim> {
        self.run.as_ref().map(|run| &run.claim)
    }

    /// Returns the latest claim, unless the scheduler has requeued the job since that run.
    pub fn current_claim(&self) -> Option<&Claim> {
        self.claim().filter(|claim| self.is_run_forgotten() || claim.restart >= self.restarts)
    }

    /// Whether the controller has forgotten the run, so that its listings describe another launch.
    pub fn is_run_forgotten(&self) -> bool {
        self.run.as_ref().is_some_and(|run| {
            matches!(run.memory, ControllerMemory::ForgotRun | ControllerMemory::ForgotCancel)
        })
    }

    pub(crate) fn is_cancel_forgotten(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.memory == ControllerMemory::ForgotCancel)
    }

    pub(crate) fn zombie_since(&self) -> Option<Timestamp> {
        self.run.as_ref()?.zombie_since
    }

    /// Returns the scheduler's final record, if a listing has shown one.
    pub fn record(&self) -> Option<&Record> {
        self.presence.record()
    }

    /// Whether the listings have confirmed that no scheduler has the attempt.
    pub fn is_gone(&self) -> bool {
        matches!(self.presence, Presence::Gone(_))
    }

    /// Whether the attempt is known to be neither waiting nor running.
    pub fn is_out(&self) -> bool {
        self.is_gone() || self.record().is_some()
    }

    /// Returns the user that the cluster knows the attempt by, given the job's owner.
    pub fn login<'a>(&'a self, owner: &'a Owner) -> &'a Owner {
        self.login.as_ref().unwrap_or(owner)
    }

    /// Translates one of the job's paths for this attempt's cluster.
    pub fn path_there(&self, job: &Job, path: &str) -> String {
        let within = path.strip_prefix(&format!("{}/", job.workdir.trim_end_matches('/')));
        let in_spool = job.spool().is_some_and(|spool| path.starts_with(&spool.dir));
        match (&self.remote_workdir, within) {
            (Some(dir), Some(relative)) if !in_spool => format!("{dir}/{relative}"),
            _ => path.to_owned(),
        }
    }

    /// Returns the job's restarts, including this attempt's.
    pub(crate) fn job_restarts(&self) -> u32 {
        let own = match self.claim() {
            Some(claim) if self.is_run_forgotten() => claim.restart,
            _ => self.restarts,
        };
        self.earlier_restarts.saturating_add(own)
    }

    /// Whether the scheduler counts a restart that the job's directory has not been checked for.
    pub(crate) fn has_unchecked_restart(&self, restarts: u32) -> bool {
        let claimed = self.claim().map_or(0, |claim| claim.restart);
        !self.is_run_forgotten() && restarts > self.admitted_restarts.max(claimed)
    }

    /// Returns `CLUSTER:NATIVE_ID`, or as much of that as is known.
    pub fn label(&self) -> String {
        match &self.native_id {
            Some(native_id) => format!("{}:{native_id}", self.cluster),
            None => format!("the attempt on {}", self.cluster),
        }
    }
}
