//! What is left to do once the copies are accounted for: clean up, or close the job.

use jiff::SignedDuration;

use super::{Action, Pass};
use crate::order::{self, JobAction};
use crate::{Attempt, ControllerStarts, Ending, NativeState, Observation, Record, Sending, State};

/// How long a submit with an unknown result is watched for.
const LATE_LANDING: SignedDuration = SignedDuration::from_hours(1);
/// A job's directory stays while the scheduler lists the job, and so can requeue it, but no longer
/// than this.
const KEEP_DIRECTORY: SignedDuration = SignedDuration::from_hours(1);
/// How long evidence for a lost job is looked for.
const LOST_WATCH: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A Slurm controller saves a change within 5 s.
const UNSAVED: SignedDuration = SignedDuration::from_secs(10);

impl Pass<'_> {
    /// Whether a crash could still undo the cancel that took the copy straight out of its queue, as a
    /// cancel does to a waiting task. The job stays open meanwhile, so that it is cancelled again.
    fn may_come_back(&self, attempt: &Attempt, observation: &Observation<'_>) -> bool {
        let Some(since) = attempt.absent_since else { return false };
        let is_saved = matches!(observation, Observation::Absent { oldest, .. }
            if oldest.duration_since(since) >= UNSAVED);
        self.job.state == State::Cancelled
            && self.evidence.controllers != ControllerStarts::default()
            && attempt.native_state.as_ref().is_none_or(NativeState::is_live)
            && self.since(since) < LATE_LANDING
            && !is_saved
    }

    pub(super) fn tidy(&mut self) {
        let now = self.now;
        let mut sighted = self.job.attempts.iter().zip(&self.evidence.observations);
        let may_come_back =
            sighted.any(|(attempt, observation)| self.may_come_back(attempt, observation));
        let in_doubt = |attempt: &Attempt| {
            matches!(attempt.sending, Sending::Unknown { .. } | Sending::Intended) && attempt.gone
        };
        let overdue = |attempt: &Attempt| now.duration_since(attempt.sent_at) >= LATE_LANDING;
        self.job
            .attempts
            .retain(|attempt| !(attempt.withdrawn && in_doubt(attempt) && overdue(attempt)));
        // One that had landed and was cancelled stays, since a crash can undo that cancel.
        let was_never_queued =
            |it: &Record| it.started_at.is_none() && it.ending != Ending::Cancelled;
        let never_started = |attempt: &Attempt| {
            attempt.gone || attempt.record.as_ref().is_some_and(was_never_queued)
        };
        self.job.attempts.retain(|attempt| {
            !(attempt.withdrawn && attempt.is_refused() && never_started(attempt))
        });

        if !self.job.state.is_final() {
            return;
        }
        let all_gone = self.job.attempts.iter().all(|attempt| attempt.gone);
        if all_gone && self.job.ordered() == Some(JobAction::Requeue) {
            let why = "the scheduler has forgotten the job";
            self.events.extend(order::refused(&mut self.job, JobAction::Requeue, why, now));
        }
        let age = self.wall(now).duration_since(self.job.ended_at.unwrap_or(now));
        // A copy that only the lost ledger knew may still need a restored job's directory.
        let may_be_shared = self.job.backed_up_at.is_some();
        if (self.job.state == State::Lost || may_be_shared) && age < LOST_WATCH {
            return;
        }
        if self.job.spool.as_ref().is_some_and(|spool| !spool.cleaned) {
            if all_gone || age >= KEEP_DIRECTORY {
                self.actions.push(Action::CleanUp);
            }
        } else {
            self.job.closed = all_gone && !may_come_back && !self.job.attempts.iter().any(in_doubt);
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::Job;
    use crate::advance::{Evidence, Rules, advance};

    #[test]
    fn directory_of_a_job_that_had_ended_at_the_backup_is_kept_for_a_later_run() {
        let ended_at = Timestamp::UNIX_EPOCH;
        let is_removed = |backed_up_at, age| {
            let job = Job {
                state: State::Failed,
                ended_at: Some(ended_at),
                backed_up_at,
                spool: Some(Default::default()),
                attempts: vec![Attempt {
                    sending: Sending::Accepted,
                    gone: true,
                    ..Attempt::default()
                }],
                ..Job::default()
            };
            let cluster_of = |submitted_to: &str, _: &str| submitted_to.to_owned();
            let evidence = Evidence::new(vec![Observation::CouldNotTell(None)], &cluster_of);
            let rules = Rules { evidence_wait: SignedDuration::ZERO };
            advance(&job, &evidence, &rules, ended_at + age).actions.contains(&Action::CleanUp)
        };
        assert!(is_removed(None, KEEP_DIRECTORY));
        assert!(!is_removed(Some(ended_at), KEEP_DIRECTORY));
        assert!(is_removed(Some(ended_at), LOST_WATCH));
    }
}
