//! The faults of the world. Those of the daemon's own host are in [`crate::scenario`].

use std::sync::Arc;

use super::cluster::Health;
use super::{Cause, ClusterId, Crash, Outage, Status, World};
use crate::time::{MINUTE, Millis, SECOND};
use crate::totals::Counter;

/// The probabilities of the small faults that can hit any command or launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flakiness {
    pub refusals: f64,
    pub errors_after_accepting: f64,
    pub launch_failures: f64,
    pub slow_messages: f64,
    pub unreadable_rows: f64,
    /// A controller crashes just after it has stopped a job, so that it may forget the stop.
    pub crashes_after_stops: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The controller is killed, and starts again after this time.
    Crash(ClusterId, Millis),
    /// The controller is killed, and its backup takes over after this time.
    Failover(ClusterId, Millis),
    Freeze(ClusterId, Millis),
    AccountingDown(ClusterId, Millis),
    SshDown(ClusterId, Millis),
    /// The cluster refuses every submit from now on.
    Refusals(ClusterId),
    Preemption(ClusterId),
    NodeFailure(ClusterId),
    SpoolFull(Millis),
    SpoolStale(Millis),
    /// Each directory is deleted with this probability.
    SpoolPurge(f64),
}

impl World {
    pub fn record_outage(&mut self, length: Millis) {
        self.outages.push(Outage { from: self.now, until: self.now + length });
    }

    pub fn inject(&mut self, fault: Fault) {
        let now = self.now;
        match fault {
            Fault::Crash(cluster, _)
            | Fault::Failover(cluster, _)
            | Fault::Freeze(cluster, _)
            | Fault::Preemption(cluster)
                if !self.clusters[cluster].is_up() => {}
            Fault::Crash(cluster, length) => {
                self.count(Counter::ControllerCrashes);
                self.crash(cluster, length, now + length);
            }
            Fault::Failover(cluster, length) => {
                self.count(Counter::Failovers);
                // A backup reports its own start, which is long past.
                let booted_at =
                    self.clusters[cluster].booted_at.min(0) - self.rng.i64(MINUTE..60 * MINUTE);
                self.crash(cluster, length, booted_at);
            }
            Fault::Freeze(cluster, length) => {
                self.count(Counter::Freezes);
                self.begin_outage(cluster, "is frozen", length);
                self.clusters[cluster].health = Health::FrozenUntil(now + length);
                self.at(now + length, move |world| world.clusters[cluster].health = Health::Up);
            }
            Fault::AccountingDown(cluster, length) => {
                self.count(Counter::AccountingOutages);
                self.begin_outage(cluster, "has no accounting", length);
                let until = &mut self.clusters[cluster].accounting_down_until;
                *until = (*until).max(now + length);
            }
            Fault::SshDown(cluster, length) => {
                self.begin_outage(cluster, "refuses SSH", length);
                let until = &mut self.clusters[cluster].ssh_down_until;
                *until = (*until).max(now + length);
            }
            Fault::Preemption(cluster) => {
                let running =
                    self.clusters[cluster].keys_where(|job| job.status == Status::Running);
                if let Some(key) = self.rng.choice(running) {
                    self.count(Counter::Preemptions);
                    self.stop_run(cluster, key, Cause::Preemption);
                }
            }
            Fault::Refusals(cluster) => self.clusters[cluster].refuses_submits = true,
            Fault::NodeFailure(cluster) => self.fail_node(cluster),
            Fault::SpoolFull(length) => {
                self.announce(format!("the spool is full for {length} ms"));
                self.record_outage(length);
                self.spool.full_until = self.spool.full_until.max(now + length);
            }
            Fault::SpoolStale(length) => {
                self.announce(format!("the spool shows stale entries for {length} ms"));
                self.record_outage(length + MINUTE);
                self.spool.stale_until = self.spool.stale_until.max(now + length);
            }
            Fault::SpoolPurge(probability) => self.purge_spool(probability),
        }
    }

    pub(super) fn perhaps_crash_soon(&mut self, cluster: ClusterId) {
        if self.chance(self.flakiness.crashes_after_stops) {
            let length = self.rng.i64(SECOND..8 * SECOND);
            self.after(1..=2 * SECOND, move |world| world.inject(Fault::Crash(cluster, length)));
        }
    }

    fn begin_outage(&mut self, cluster: ClusterId, what: &str, length: Millis) {
        self.announce(format!("{} {what} for {length} ms", self.clusters[cluster].setup.name));
        self.record_outage(length);
    }

    fn crash(&mut self, cluster: ClusterId, length: Millis, booted_at: Millis) {
        let now = self.now;
        self.begin_outage(cluster, "crashes, and is down", length);
        self.clusters[cluster].health = Health::Down;
        // Grid Engine writes each change to its spool at once.
        if self.clusters[cluster].is_slurm() {
            self.forget_unsaved(cluster);
        }
        self.at(now + length, move |world| {
            let checks_nodes_at = world.now + world.rng.i64(SECOND..MINUTE);
            let state = &mut world.clusters[cluster];
            state.health = Health::Up;
            state.booted_at = booted_at;
            state.checks_nodes_at = checks_nodes_at;
            world.after(100..=8 * SECOND, move |world| world.kill_orphans(cluster));
        });
    }

    fn forget_unsaved(&mut self, cluster: ClusterId) {
        let now = self.now;
        let state = &mut self.clusters[cluster];
        let lost = std::mem::replace(&mut state.queue, state.saved.clone());
        // The rows that it had yet to send to slurmdbd were only in its memory.
        state.accounting.retain(|row| row.arrives_at <= now);
        let saved_at = if state.saves_at.take().is_some() { state.saved_at } else { now };
        self.crashes.push(Crash { cluster, saved_at, at: now });
        for (key, job) in lost.jobs {
            let saved = self
                .job(cluster, key)
                .filter(|saved| Arc::ptr_eq(&saved.submission, &job.submission));
            let status = saved.map(|saved| saved.status);
            match saved {
                Some(saved) if saved.status == job.status && saved.launch == job.launch => continue,
                None => self.count(Counter::ForgottenSubmits),
                Some(saved) if job.launch.is_some() && saved.launch != job.launch => {
                    self.count(Counter::ForgottenLaunches);
                }
                Some(saved) if saved.status.has_slot() => self.count(Counter::ForgottenEnds),
                Some(_) => {}
            }
            self.note(job.submission.script, format!("the crash takes {key} back to {status:?}"));
        }
    }
}
