//! A scheduler that lists a job as unfinished after its run has ended.
//!
//! A controller that crashes can forget that a job started or ended, and then launches or requeues
//! it. The start gate refuses that launch by itself. The rules here only spare the job the wait for
//! it: they remove the copy, and let the receipt decide the outcome.

use jiff::{SignedDuration, Timestamp};

use super::{CLOCK_SKEW, Pass};
use crate::gate::Entry;
use crate::{Hindrance, JobCopy, NativeState, Receipt, Seen, Sighting, State, WatchedRequeue};

/// Within this time, a node has told a working controller of a job's end. It tries every 15 s.
const NODES_REPORT: SignedDuration = SignedDuration::from_secs(60);
/// A controller that has forgotten an end takes longer than this to requeue the job: by default, 20 s
/// pass after its start before it misses a job on a node.
const TOO_SOON_FOR_A_CRASH: SignedDuration = SignedDuration::from_secs(15);

impl WatchedRequeue {
    /// Whether it came too soon after the run's end, or after a listing of that, for a crash to be
    /// its cause. Then someone asked for it.
    fn was_requested(self, receipt: &Receipt) -> bool {
        self.follows_end || self.listed_at.duration_since(receipt.ended_at) < TOO_SOON_FOR_A_CRASH
    }
}

impl Pass<'_> {
    /// `last_seen` is the time of the listing before this one.
    pub(super) fn watch_requeue(
        &self,
        copy: &mut JobCopy,
        sighting: &Sighting<'_>,
        last_seen: Option<Timestamp>,
    ) {
        if let Sighting::Seen(Seen { row, asked_at, .. }) = sighting
            && row.restarts > copy.restarts
            && row.hindrance != Hindrance::FalseStart
            && last_seen.is_some_and(|at| asked_at.duration_since(at) < TOO_SOON_FOR_A_CRASH)
        {
            copy.watched_requeue = Some(WatchedRequeue {
                restarts: row.restarts,
                listed_at: self.wall(*asked_at),
                follows_end: copy.record.as_ref().is_some_and(|record| !record.may_requeue),
            });
        }
    }

    pub(super) fn notice_forgotten_run(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) {
        let Sighting::Seen(seen) = sighting else { return };
        let is_told = self.job.state.is_final() && self.job.state != State::Lost;
        if !copy.run_forgotten
            && let Some(why) = self.forgotten(copy, seen, is_told)
        {
            copy.run_forgotten = true;
            self.note(format!("{} {why}", copy.cluster));
            if !is_told {
                self.job.started_at = copy.claim.as_ref().map(|claim| claim.at);
            }
        }
        if copy.run_forgotten && is_told {
            self.shut(copy);
        }
    }

    /// What shows that the scheduler's word is no longer about the run, if anything does.
    fn forgotten(
        &mut self,
        copy: &mut JobCopy,
        seen: &Seen<'_>,
        is_told: bool,
    ) -> Option<&'static str> {
        const RELAUNCH: &str = "has forgotten the run, and would launch it again";
        let (row, receipt) = (seen.row, self.spool().and_then(|spool| spool.receipt.as_ref()));
        let is_final = receipt.is_some_and(Receipt::is_final);
        match copy.claim.as_ref().and_then(|claim| row.restarts.checked_sub(claim.restart)) {
            Some(0) if !row.state.is_live() => None,
            Some(0) if is_told => Some("has forgotten the end, so its copy is removed"),
            Some(0) => {
                if is_final {
                    copy.overstays_since.get_or_insert(self.now);
                }
                let waits = row.state.as_state().is_some_and(State::is_waiting);
                let ended_before = receipt.is_some_and(|it| {
                    self.wall(seen.asked_at).duration_since(it.ended_at) > CLOCK_SKEW
                });
                let is_overdue = |since| seen.asked_at.duration_since(since) > NODES_REPORT;
                let is_forgotten =
                    (waits && ended_before) || copy.overstays_since.is_some_and(is_overdue);
                is_forgotten.then_some(RELAUNCH)
            }
            // A node refuses to launch a job twice, and that counts as a restart. After a true
            // requeue it would be the second.
            Some(1)
                if row.hindrance == Hindrance::FalseStart
                    && copy.admitted_restarts < row.restarts =>
            {
                Some(RELAUNCH)
            }
            _ => self.check_restart(copy, seen, is_final),
        }
    }

    /// Finds out whether the gate admits the restart that the scheduler has counted.
    fn check_restart(
        &mut self,
        copy: &mut JobCopy,
        seen: &Seen<'_>,
        is_final: bool,
    ) -> Option<&'static str> {
        // The wrapper has its last word on the receipt only just before it exits.
        if !copy.has_unchecked_restart(seen.row.restarts)
            || seen.row.state == NativeState::Finishing
        {
            return None;
        }
        let spool = self.spool()?;
        let is_open = matches!(spool.gate.0.last(), Some(Entry::Open(_)));
        let watched = copy.watched_requeue.filter(|it| it.restarts == seen.row.restarts);
        let was_requested = watched
            .zip(spool.receipt.as_ref())
            .is_some_and(|(it, receipt)| it.was_requested(receipt));
        if !is_final || is_open {
            (copy.admitted_restarts, copy.overstays_since) = (seen.row.restarts, None);
        } else if was_requested && !copy.closing {
            self.append(Entry::Open(copy.token.iter().cloned().collect()));
        } else {
            return Some(
                "requeued it after its script had ended, as a controller does that has forgotten the \
                 end. It is not run again unless you requeue it through Onequeue",
            );
        }
        None
    }
}

#[cfg(test)]
mod tests;
