//! Slurm's own federations. The origin offers a waiting job to its siblings, and the first member
//! that has room starts it.

use std::sync::Arc;

use super::{Actor, Cause, ClusterId, End, NativeJob, NativeKey, ScriptId, Status, World};
use crate::totals::Counter;

impl World {
    /// The record that another member has of the same job, and not of one that got its id.
    pub(super) fn counterpart(
        &self,
        member: ClusterId,
        key: NativeKey,
        job: &NativeJob,
    ) -> Option<&NativeJob> {
        self.job(member, key).filter(|other| Arc::ptr_eq(&other.submission, &job.submission))
    }

    fn siblings_up(&self, cluster: ClusterId) -> Vec<ClusterId> {
        let members = self.clusters[cluster].setup.federation.iter().copied();
        members.filter(|member| *member != cluster && self.clusters[*member].is_up()).collect()
    }

    /// Brings the siblings in line with the jobs that this cluster is the origin of.
    pub(super) fn sync_federation(&mut self, origin: ClusterId) {
        for sibling in self.siblings_up(origin) {
            for key in self.clusters[sibling]
                .keys_where(|job| job.origin == origin && job.status.is_live())
            {
                self.cancel_if_forgotten(origin, sibling, key);
            }
            for key in self.clusters[origin].keys_where(|job| job.origin == origin) {
                self.sync_job(origin, sibling, key);
            }
        }
    }

    /// Whether a member other than the job's origin has a record of the script's job.
    pub fn is_on_a_sibling(&self, script: ScriptId) -> bool {
        self.clusters.iter().enumerate().any(|(id, cluster)| {
            cluster
                .queue
                .jobs
                .values()
                .any(|job| job.submission.script == script && job.origin != id)
        })
    }

    fn cancel_if_forgotten(&mut self, origin: ClusterId, sibling: ClusterId, key: NativeKey) {
        let Some(job) = self.job(sibling, key) else { return };
        match job.status {
            _ if self.counterpart(origin, key, job).is_some() => {}
            Status::Running => self.stop_run(sibling, key, Cause::ForgottenByOrigin),
            Status::Completing(_) => {}
            _ => self.cancel_waiting(sibling, key, Cause::ForgottenByOrigin),
        }
    }

    fn sync_job(&mut self, origin: ClusterId, sibling: ClusterId, key: NativeKey) {
        let Some(job) = self.job(origin, key) else { return };
        let is_offered = job.status == Status::Pending && job.viable.contains(&sibling);
        let is_taken = job.status == Status::Revoked(sibling);
        let now = self.now;
        let Some(remote) = self.counterpart(sibling, key, job) else {
            if is_offered && self.job(sibling, key).is_none_or(|other| !other.status.is_live()) {
                self.put_job(sibling, key, Some(job.clone()));
            } else if is_taken && job.ended_at.is_none() {
                self.change(origin, key, |job| job.ended_at = Some(now));
            }
            return;
        };
        let job = job.clone();
        let remote = remote.clone();
        let has_started = remote.started_at.is_some() && remote.restarts >= job.restarts;
        match (job.status, remote.status) {
            _ if remote.is_stray && remote.status.is_waiting() => {}
            // The origin has forgotten the start, or was down at the time.
            (Status::Pending | Status::Held, _) if has_started => {
                self.change(origin, key, |job| job.status = Status::Revoked(sibling));
            }
            (_, status)
                if is_taken
                    && status.is_live()
                    && let Some(actor) = job.owes_cancel =>
            {
                self.change(origin, key, |job| job.owes_cancel = None);
                match status.is_waiting() {
                    true => self.cancel_waiting(sibling, key, Cause::Cancel(actor)),
                    false => self.stop_run(sibling, key, Cause::Cancel(actor)),
                }
            }
            // A requeue goes back through the origin.
            (_, Status::Pending) if remote.restarts > job.restarts && !job.status.has_slot() => {
                let job = NativeJob { restarts: remote.restarts, ..job };
                self.put_back(origin, key, job, Status::Pending);
            }
            (_, Status::Ended(_)) if is_taken && job.ended_at.is_none() => {
                self.change(origin, key, |job| job.ended_at = Some(now));
            }
            _ if is_taken => {}
            (_, Status::Ended(End::Cancelled)) if is_offered && remote.restarts >= job.restarts => {
                self.end_job(origin, key, job, End::Cancelled);
            }
            (_, Status::Ended(_)) if is_offered => self.put_job(sibling, key, Some(job)),
            (Status::Ended(End::Cancelled), Status::Pending) if job.started_at.is_none() => {
                self.end_job(sibling, key, remote, End::Cancelled);
            }
            (_, Status::Pending) if !is_offered => self.put_job(sibling, key, None),
            (_, Status::Pending)
                if remote.restarts < job.restarts || remote.viable != job.viable =>
            {
                self.put_job(sibling, key, Some(job));
            }
            _ => {}
        }
    }

    /// Returns whether the cluster may start the job, and if so keeps the other members from it.
    pub(super) fn take_federation_lock(&mut self, cluster: ClusterId, key: NativeKey) -> bool {
        let Some(job) = self.job(cluster, key).cloned() else { return false };
        if job.origin == cluster || job.is_stray {
            return job.viable.contains(&cluster);
        }
        let may_start = if self.clusters[job.origin].is_up() {
            self.counterpart(job.origin, key, &job).is_some_and(|at_origin| {
                let is_offered =
                    at_origin.status == Status::Pending && at_origin.viable.contains(&cluster);
                at_origin.restarts == job.restarts
                    && (is_offered || at_origin.status == Status::Revoked(cluster))
            })
        } else {
            // Without the origin, all the other siblings must agree.
            let mut others =
                job.viable.iter().filter(|member| ![cluster, job.origin].contains(member));
            others.all(|member| {
                let other = self.counterpart(*member, key, &job);
                self.clusters[*member].is_up()
                    && other.is_some_and(|other| other.status == Status::Pending)
            })
        };
        if may_start {
            self.count(Counter::SiblingStarts);
            if self.clusters[job.origin].is_up() {
                self.change(job.origin, key, |job| {
                    job.status = Status::Revoked(cluster);
                    job.ended_at = None;
                });
            }
        }
        may_start
    }

    /// A cancel of a waiting job at a sibling reaches the origin, but not the other siblings.
    pub(super) fn cancel_at_origin_too(
        &mut self,
        sibling: ClusterId,
        key: NativeKey,
        job: &NativeJob,
        actor: Actor,
    ) {
        let waits_at = |world: &Self, member| {
            world.counterpart(member, key, job).is_some_and(|other| other.status.is_waiting())
        };
        if sibling == job.origin
            || !self.clusters[job.origin].is_up()
            || !waits_at(self, job.origin)
        {
            self.histories[job.submission.script].outlived_a_cancel |= sibling != job.origin;
            return;
        }
        self.cancel_waiting(job.origin, key, Cause::Cancel(actor));
        for member in self.siblings_up(sibling) {
            if waits_at(self, member) {
                self.count(Counter::StrayCopies);
                self.change(member, key, |job| job.is_stray = true);
                self.histories[job.submission.script].outlived_a_cancel = true;
            }
        }
    }
}
