//! The commands that change a queue: `sbatch`, `scancel` and `scontrol`, or Grid Engine's equivalents.

use std::sync::Arc;

use super::{
    Actor, Cause, ClusterId, End, NativeJob, NativeKey, ScriptId, Status, Stop, Submission, World,
};
use crate::time::{Millis, SECOND};
use crate::totals::Counter;

/// What sbatch prints when it has queued the job all the same.
const ERRORS_AFTER_ACCEPTING: [&str; 4] = [
    "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
    "sbatch: error: Batch job submission failed: Unspecified error",
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (MaxSubmitJob)",
    "site-wrapper: the audit log cannot be written",
];
const REFUSALS: [&str; 4] = [
    "sbatch: error: Batch job submission failed: Invalid account or account/partition combination",
    "sbatch: error: Batch job submission failed: MaxJobCount limit reached",
    "sbatch: error: Batch job submission failed: Zero Bytes were transmitted or received",
    "site-wrapper: your allocation is used up",
];
/// The longest time from the daemon's check of an id until its command reaches the controller.
const REISSUE_WINDOW: Millis = 15 * SECOND;
/// The start time of a job that waits for its dependency.
pub const NEVER: Millis = Millis::MAX / 2;
const FINISHED: &str = "Job has already finished";
const UNKNOWN: &str = "Invalid job id specified";

/// One submit: a job, or the tasks of a native array with their indices.
pub struct Batch {
    pub jobs: Vec<(Option<u32>, Submission)>,
    pub is_held: bool,
    /// It has a start time that never comes.
    pub is_parked: bool,
    /// The members of the federation that may start it. Empty means all.
    pub viable: Vec<ClusterId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Cancel,
    CancelIfWaiting,
    Hold,
    Release,
    Requeue,
    KeepTo(Vec<ClusterId>),
    /// Sets the start time to now.
    Unpark,
}

impl World {
    /// Returns the new id, or what the command printed as it failed.
    pub fn submit(&mut self, cluster: ClusterId, batch: Batch) -> Result<u64, &'static str> {
        let scripts: Vec<ScriptId> = batch.jobs.iter().map(|(_, job)| job.script).collect();
        let error = if self.clusters[cluster].refuses_submits {
            REFUSALS[0]
        } else if self.chance(self.flakiness.refusals) {
            self.count(Counter::Refusals);
            REFUSALS[self.rng.usize(..REFUSALS.len())]
        } else {
            let id = self.enqueue(cluster, batch);
            if !self.chance(self.flakiness.errors_after_accepting) {
                return Ok(id);
            }
            self.count(Counter::ErrorsAfterAccepting);
            ERRORS_AFTER_ACCEPTING[self.rng.usize(..ERRORS_AFTER_ACCEPTING.len())]
        };
        for script in scripts {
            self.histories[script].was_refused = true;
            self.note(script, format!("the submit prints: {error}"));
        }
        Err(error)
    }

    fn enqueue(&mut self, cluster: ClusterId, batch: Batch) -> u64 {
        let state = &mut self.clusters[cluster];
        let id = state.queue.next_id;
        state.queue.next_id += 1;
        if id <= state.highest_id_given {
            self.totals.count(Counter::ReissuedIds);
        }
        state.highest_id_given = state.highest_id_given.max(id);
        let members = &state.setup.federation;
        let viable = if batch.viable.is_empty() { members.clone() } else { batch.viable };
        for (index, submission) in batch.jobs {
            let key = NativeKey { id, index };
            let name = &self.clusters[cluster].setup.name;
            self.note(submission.script, format!("{name} queues it as {key}"));
            self.histories[submission.script].submits.push((self.now, cluster));
            self.histories[submission.script].was_submitted_held |= batch.is_held;
            let job = NativeJob {
                submission: Arc::new(submission),
                status: if batch.is_held { Status::Held } else { Status::Pending },
                restarts: 0,
                submitted_at: self.now,
                eligible_at: if batch.is_parked { NEVER } else { self.now },
                started_at: None,
                ended_at: None,
                exit_code: None,
                could_not_open_log: false,
                launch: None,
                origin: cluster,
                // An array stays on its origin.
                viable: if index.is_some() || viable.is_empty() {
                    vec![cluster]
                } else {
                    viable.clone()
                },
                owes_cancel: None,
                is_stray: false,
            };
            self.put_job(cluster, key, Some(job));
        }
        id
    }

    /// Returns why the scheduler refused, if it did. An array's bare id stands for all its tasks.
    pub fn control(
        &mut self,
        cluster: ClusterId,
        key: NativeKey,
        command: &Command,
        actor: Actor,
    ) -> Option<&'static str> {
        let is_named =
            |other: &&NativeKey| **other == key || (key.index.is_none() && other.id == key.id);
        let keys: Vec<_> =
            self.clusters[cluster].queue.jobs.keys().filter(is_named).copied().collect();
        // scancel says nothing about a job that it does not know.
        if keys.is_empty() && !matches!(command, Command::Cancel | Command::CancelIfWaiting) {
            return self.clusters[cluster].is_slurm().then_some(UNKNOWN);
        }
        keys.into_iter().filter_map(|key| self.control_one(cluster, key, command, actor)).last()
    }

    fn control_one(
        &mut self,
        cluster: ClusterId,
        key: NativeKey,
        command: &Command,
        actor: Actor,
    ) -> Option<&'static str> {
        let job = self.job(cluster, key)?.clone();
        let script = job.submission.script;
        let name = &self.clusters[cluster].setup.name;
        self.note(script, format!("{name} gets {command:?} for {key} from {actor:?}"));
        // The daemon checks an id just before it uses it, so only a crash in between can mislead it.
        let is_new = self.now - job.submitted_at < REISSUE_WINDOW;
        let has_just_crashed = self
            .crashes
            .iter()
            .any(|crash| crash.cluster == cluster && self.now - crash.at < REISSUE_WINDOW);
        self.histories[script].was_hit_under_reissued_id |=
            actor == Actor::Daemon && is_new && has_just_crashed;
        let set_status = |status| move |job: &mut NativeJob| job.status = status;
        match (command, job.status) {
            (Command::Cancel | Command::CancelIfWaiting, status) if status.is_waiting() => {
                self.cancel_at_origin_too(cluster, key, &job, actor);
                self.cancel_waiting(cluster, key, Cause::Cancel(actor));
            }
            (Command::Cancel, Status::Revoked(_)) => {
                self.change(cluster, key, |job| job.owes_cancel = Some(actor));
                self.sync_federation(cluster);
            }
            (Command::Hold | Command::Release | Command::Requeue, Status::Revoked(sibling))
                if self.clusters[sibling].is_up() =>
            {
                return self
                    .counterpart(sibling, key, &job)
                    .is_some()
                    .then(|| self.control_one(sibling, key, command, actor))?;
            }
            (Command::Cancel, _) => self.stop_run(cluster, key, Cause::Cancel(actor)),
            // A sibling passes a hold on to the origin.
            (Command::Hold, Status::Pending) if job.origin != cluster && !job.is_stray => {
                let origin = job.origin;
                let waits = self.counterpart(origin, key, &job)?.status == Status::Pending;
                if waits && self.clusters[origin].is_up() {
                    return self.control_one(origin, key, command, actor);
                }
            }
            (Command::Hold, Status::Pending) => self.change(cluster, key, set_status(Status::Held)),
            (Command::Release, Status::Held | Status::HeldAfterFailedLaunch) => {
                if actor == Actor::User {
                    self.histories[script].released_at = Some(self.now);
                }
                self.change(cluster, key, set_status(Status::Pending));
            }
            (Command::Hold | Command::Release, Status::Ended(_)) => return Some(FINISHED),
            (Command::Requeue, _) if !self.scripts[script].is_requeueable => {
                return Some("Requested operation is presently disabled");
            }
            (Command::Requeue, Status::Running) => {
                self.stop_run(cluster, key, Cause::Requeue(actor))
            }
            (Command::Requeue, Status::Ended(_)) => {
                let cause = Cause::Requeue(actor);
                self.record_stop(
                    script,
                    Stop { at: self.now, cluster, cause, launch: None, requeues: true },
                );
                let job = NativeJob { restarts: job.restarts + 1, ..job };
                self.put_back(cluster, key, job, Status::Pending);
            }
            (Command::Unpark, status) if status.is_waiting() => {
                // Any member passes an update on to those of the others that it can reach.
                let now = self.now;
                for member in
                    self.clusters[cluster].setup.federation.clone().into_iter().chain([cluster])
                {
                    if self.clusters[member].is_up()
                        && self.counterpart(member, key, &job).is_some()
                    {
                        self.change(member, key, |job| job.eligible_at = job.eligible_at.min(now));
                    }
                }
            }
            (Command::KeepTo(members), Status::Pending | Status::Held) => {
                self.change(cluster, key, |job| job.viable.clone_from(members));
                self.sync_federation(cluster);
            }
            _ => {}
        }
        None
    }

    pub(super) fn cancel_waiting(&mut self, cluster: ClusterId, key: NativeKey, cause: Cause) {
        let Some(job) = self.job(cluster, key).cloned() else { return };
        let stop = Stop { at: self.now, cluster, cause, launch: None, requeues: false };
        self.record_stop(job.submission.script, stop);
        let is_slurm = self.clusters[cluster].is_slurm();
        // Until a task is launched, Slurm has only its index in the array's one record.
        let is_bare_index = key.index.is_some() && job.restarts == 0;
        self.histories[job.submission.script].is_cancel_recorded = is_slurm && !is_bare_index;
        if !is_slurm || is_bare_index {
            self.count(Counter::UnrecordedCancels);
        }
        if !is_slurm || !is_bare_index {
            return self.end_job(cluster, key, job, End::Cancelled);
        }
        self.put_job(cluster, key, None);
        let mut others = self.clusters[cluster].queue.jobs.iter();
        if !others.any(|(other, task)| other.id == key.id && task.status.is_waiting()) {
            // What is left of the array is listed as one cancelled job under its bare id.
            self.end_job(cluster, NativeKey { index: None, ..key }, job, End::Cancelled);
        }
    }

    /// The user gives the scheduler's own command for one of the script's native jobs, if it has any.
    pub fn act_directly(&mut self, script: ScriptId, command: &Command) {
        let applies = |job: &NativeJob| match command {
            Command::Requeue => job.started_at.is_some(),
            Command::Hold => job.status == Status::Pending,
            Command::Release => job.status == Status::Held,
            _ => job.status.is_live(),
        };
        let mut targets = Vec::new();
        for (cluster, state) in self.clusters.iter().enumerate().filter(|(_, state)| state.is_up())
        {
            let keys = state.keys_where(|job| {
                let may_be_here = job.origin == cluster || *command != Command::Hold;
                job.submission.script == script && applies(job) && may_be_here
            });
            targets.extend(keys.into_iter().map(|key| (cluster, key)));
        }
        let Some((cluster, key)) = self.rng.choice(targets) else { return };
        match command {
            Command::Cancel | Command::CancelIfWaiting => self.count(Counter::NativeCancels),
            Command::Hold => {
                self.histories[script].was_held_natively = true;
                self.count(Counter::NativeHolds);
            }
            Command::Requeue => self.count(Counter::NativeRequeues),
            Command::Release | Command::KeepTo(_) | Command::Unpark => {}
        }
        self.control_one(cluster, key, command, Actor::User);
    }

    /// The user submits a script with the scheduler's own command.
    pub fn submit_directly(&mut self, cluster: ClusterId, script: ScriptId) {
        if self.clusters[cluster].is_up() {
            let name = self.scripts[script].label.clone();
            let jobs = vec![(None, Submission { script, name, wrapping: None })];
            self.count(Counter::DirectJobs);
            self.enqueue(
                cluster,
                Batch { jobs, is_held: false, is_parked: false, viable: vec![cluster] },
            );
        }
    }
}
