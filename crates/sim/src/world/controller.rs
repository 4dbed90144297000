//! What a controller does by itself: it saves its queue, starts jobs, stops them and forgets them.

use super::node::{Exit, LaunchId};
use super::{Cause, ClusterId, End, NativeJob, NativeKey, Sequel, Status, Stop, Twist, World};
use crate::time::{Millis, SECOND};
use crate::totals::Counter;

/// Slurm's controller saves a change within this time.
const LONGEST_UNSAVED: Millis = 5 * SECOND;

impl World {
    pub(super) fn job(&self, cluster: ClusterId, key: NativeKey) -> Option<&NativeJob> {
        self.clusters[cluster].queue.jobs.get(&key)
    }

    /// Every change to a queue goes through this or [`Self::change`], so that it is saved.
    pub(super) fn put_job(&mut self, cluster: ClusterId, key: NativeKey, job: Option<NativeJob>) {
        let saves_at = self.now + self.rng.i64(1..LONGEST_UNSAVED);
        let state = &mut self.clusters[cluster];
        match job {
            Some(job) => state.queue.jobs.insert(key, job),
            None => state.queue.jobs.remove(&key),
        };
        if state.saves_at.is_none() {
            state.saves_at = Some(saves_at);
            self.at(saves_at, move |world| world.save(cluster));
        }
    }

    pub(super) fn change(
        &mut self,
        cluster: ClusterId,
        key: NativeKey,
        change: impl FnOnce(&mut NativeJob),
    ) {
        if let Some(mut job) = self.job(cluster, key).cloned() {
            change(&mut job);
            self.put_job(cluster, key, Some(job));
        }
    }

    fn save(&mut self, cluster: ClusterId) {
        let state = &mut self.clusters[cluster];
        // A crash in the meantime has called this save off.
        if state.saves_at.take_if(|time| *time <= self.now).is_some() {
            state.saved = state.queue.clone();
            state.saved_at = self.now;
        }
    }

    /// One round of the controller's main loop.
    pub(super) fn tick(&mut self, cluster: ClusterId) {
        self.after(200..=2 * SECOND, move |world| world.tick(cluster));
        if !self.clusters[cluster].is_up() {
            return;
        }
        self.sync_federation(cluster);
        self.enforce_time_limits(cluster);
        self.check_nodes(cluster);
        self.purge_ended_jobs(cluster);
        let now = self.now;
        let is_ready = |job: &NativeJob| job.status == Status::Pending && job.eligible_at <= now;
        for key in self.clusters[cluster].keys_where(is_ready) {
            if self.clusters[cluster].free_slots() > 0 && self.take_federation_lock(cluster, key) {
                self.start_job(cluster, key);
            }
        }
    }

    fn start_job(&mut self, cluster: ClusterId, key: NativeKey) {
        let Some(mut job) = self.job(cluster, key).cloned() else { return };
        self.launches += 1;
        job.status = Status::Running;
        job.started_at = Some(self.now);
        job.launch = Some(self.launches);
        if self.clusters[cluster].is_slurm() {
            self.account_for(cluster, key, &job, None);
        }
        self.launch(self.launches, cluster, key, &job);
        self.put_job(cluster, key, Some(job));
    }

    fn enforce_time_limits(&mut self, cluster: ClusterId) {
        let is_over = |job: &NativeJob| match self.scripts[job.submission.script].twist {
            Some(Twist::TimeLimit(limit)) if job.status == Status::Running => {
                job.started_at.is_some_and(|start| start + limit <= self.now)
            }
            _ => false,
        };
        for key in self.clusters[cluster].keys_where(is_over) {
            self.count(Counter::LimitKills);
            self.stop_run(cluster, key, Cause::TimeLimit);
        }
    }

    /// A job that its node does not have counts as hit by a node failure, even if it ended well and
    /// the controller has only forgotten that.
    fn check_nodes(&mut self, cluster: ClusterId) {
        if self.now < self.clusters[cluster].checks_nodes_at {
            return;
        }
        self.clusters[cluster].checks_nodes_at = self.now + self.rng.i64(15 * SECOND..60 * SECOND);
        let is_missing = |job: &NativeJob| {
            job.status.has_slot() && job.launch.is_some_and(|id| !self.steps.contains_key(&id))
        };
        for key in self.clusters[cluster].keys_where(is_missing) {
            self.stop_run(cluster, key, Cause::NodeFailure);
        }
    }

    fn purge_ended_jobs(&mut self, cluster: ClusterId) {
        let cutoff = self.now - self.clusters[cluster].setup.lists_ended_for;
        let is_old = |job: &NativeJob| {
            !job.status.is_live() && job.ended_at.is_some_and(|end| end <= cutoff)
        };
        for key in self.clusters[cluster].keys_where(is_old) {
            self.put_job(cluster, key, None);
        }
    }

    /// Tells the node to stop a job that has a slot.
    pub(super) fn stop_run(&mut self, cluster: ClusterId, key: NativeKey, cause: Cause) {
        let Some(mut job) = self.job(cluster, key).cloned() else { return };
        let Some(launch) = job.launch else { return };
        let script = job.submission.script;
        let interrupted = |end| match self.scripts[script].is_requeueable {
            true => Sequel::Requeue(Some(end)),
            false => Sequel::End(end),
        };
        let sequel = match cause {
            Cause::Cancel(_) | Cause::ForgottenByOrigin => Sequel::End(End::Cancelled),
            Cause::Requeue(_) => Sequel::Requeue(None),
            Cause::Preemption => interrupted(End::Preempted),
            Cause::NodeFailure | Cause::ForgottenLaunch => interrupted(End::NodeFail),
            Cause::TimeLimit => Sequel::End(End::Timeout),
            Cause::Memory => Sequel::End(End::OutOfMemory),
        };
        let requeues = matches!(sequel, Sequel::Requeue(_));
        let is_news = match job.status {
            Status::Running => true,
            // A cancel overrides a requeue that is under way.
            Status::Completing(Sequel::Requeue(_)) => sequel == Sequel::End(End::Cancelled),
            Status::Completing(Sequel::End(_)) => false,
            _ => return,
        };
        if is_news {
            // Slurm counts the restart at once, and Grid Engine once the job waits again.
            job.restarts += u32::from(requeues && self.clusters[cluster].is_slurm());
            job.status = Status::Completing(sequel);
            job.ended_at = Some(self.now);
            self.put_job(cluster, key, Some(job));
            self.record_stop(
                script,
                Stop { at: self.now, cluster, cause, launch: Some(launch), requeues },
            );
        }
        // The node hears only of the stop that the controller goes by.
        let Some(Status::Completing(sequel)) = self.job(cluster, key).map(|job| job.status) else {
            return;
        };
        if self.steps.contains_key(&launch) {
            self.after(2..=300, move |world| world.signal_stop(launch, sequel));
        } else {
            self.after(2..=300, move |world| {
                if world.clusters[cluster].is_up() {
                    world.take_exit(cluster, key, launch, Exit::Vanished);
                }
            });
        }
    }

    /// Takes a node's report that a launch is over. A report about a forgotten launch is dropped.
    pub(super) fn take_exit(
        &mut self,
        cluster: ClusterId,
        key: NativeKey,
        launch: LaunchId,
        exit: Exit,
    ) {
        let is_current = |job: &&NativeJob| job.status.has_slot() && job.launch == Some(launch);
        let Some(mut job) = self.job(cluster, key).filter(is_current).cloned() else { return };
        job.could_not_open_log = exit == Exit::CouldNotOpenLog;
        job.exit_code = if let Exit::Code(code) = exit { Some(code) } else { None };
        let sequel = match (job.status, exit) {
            (Status::Completing(sequel), _) => sequel,
            (_, Exit::Refused) => {
                job.restarts += u32::from(self.clusters[cluster].is_slurm());
                return self.put_back(cluster, key, job, Status::HeldAfterFailedLaunch);
            }
            (_, Exit::Code(0)) => Sequel::End(End::Completed),
            (_, Exit::OutOfMemory) => Sequel::End(End::OutOfMemory),
            _ => Sequel::End(End::Failed),
        };
        match sequel {
            Sequel::End(end) => self.end_job(cluster, key, job, end),
            Sequel::Requeue(end) => {
                let is_slurm = self.clusters[cluster].is_slurm();
                self.account_for(cluster, key, &job, end.filter(|_| is_slurm));
                // Grid Engine says whether it has restarted a job, and not how often.
                job.restarts = job.restarts.max(1);
                self.count(Counter::SchedulerRequeues);
                self.put_back(cluster, key, job, Status::Pending);
            }
        }
    }

    pub(super) fn end_job(
        &mut self,
        cluster: ClusterId,
        key: NativeKey,
        mut job: NativeJob,
        end: End,
    ) {
        job.status = Status::Ended(end);
        job.ended_at.get_or_insert(self.now);
        let state = &self.clusters[cluster];
        let is_slurm = state.is_slurm();
        let text = format!("{} has {key} as {end:?}, exit {:?}", state.setup.name, job.exit_code);
        self.note(job.submission.script, text);
        if is_slurm || job.started_at.is_some() {
            self.account_for(cluster, key, &job, Some(end));
        }
        // Grid Engine lists no job that has ended.
        self.put_job(cluster, key, is_slurm.then_some(job));
    }

    /// Puts a job back in the queue, which renews its submit time.
    pub(super) fn put_back(
        &mut self,
        cluster: ClusterId,
        key: NativeKey,
        job: NativeJob,
        status: Status,
    ) {
        let state = &self.clusters[cluster];
        let job = NativeJob {
            status,
            submitted_at: self.now,
            eligible_at: self.now + state.setup.requeue_delay,
            started_at: None,
            ended_at: None,
            exit_code: None,
            could_not_open_log: false,
            launch: None,
            ..job
        };
        let text =
            format!("{} has {key} as {status:?}, restarts {}", state.setup.name, job.restarts);
        self.note(job.submission.script, text);
        self.put_job(cluster, key, Some(job));
    }
}
