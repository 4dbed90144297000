//! The last steps for a job whose attempts are accounted for: remove its directory, then close the
//! job.

use jiff::SignedDuration;

use super::{Action, Reconciliation};
use crate::control::{self, JobAction};
use crate::{
    Attempt, ControllerStarts, Ending, Job, NativeState, Observation, Record, State, SubmitStatus,
};

/// How long a submit with an unknown result is watched for.
const LATE_LANDING: SignedDuration = SignedDuration::from_hours(1);
/// A job's directory stays while the scheduler lists the job, and so can requeue it, but no longer
/// than this.
const KEEP_DIRECTORY: SignedDuration = SignedDuration::from_hours(1);
/// How long evidence for a lost job is looked for.
const LOST_WATCH: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A Slurm controller saves a change within 5 s.
const UNSAVED: SignedDuration = SignedDuration::from_secs(10);

impl Reconciliation<'_> {
    /// Whether a crash could still undo a cancel that took the attempt straight out of its queue,
    /// as happens to a waiting task. The job stays open meanwhile, so that it can be cancelled
    /// again.
    fn may_come_back(&self, attempt: &Attempt, observation: &Observation<'_>) -> bool {
        let Some(since) = attempt.presence.absent_since() else { return false };
        let is_saved = matches!(observation, Observation::Absent { oldest, .. }
            if oldest.duration_since(since) >= UNSAVED);
        // A race's loser may be on another kind of scheduler than the job's own cluster has.
        let has_controller = [&self.evidence.controllers, &attempt.controllers]
            .into_iter()
            .any(|starts| *starts != ControllerStarts::default());
        has_controller
            && attempt.native_state.as_ref().is_none_or(NativeState::is_live)
            && self.since(since) < LATE_LANDING
            && !is_saved
    }

    pub(super) fn clean_up(&mut self) {
        let now = self.now;
        let mut observed = self.job.attempts.iter().zip(&self.evidence.observations);
        let may_come_back =
            observed.any(|(attempt, observation)| self.may_come_back(attempt, observation));
        let in_doubt = |attempt: &Attempt| {
            matches!(attempt.submit, SubmitStatus::Unknown { .. } | SubmitStatus::Intended)
                && attempt.is_gone()
        };
        let overdue = |attempt: &Attempt| now.duration_since(attempt.sent_at) >= LATE_LANDING;
        self.job
            .attempts
            .retain(|attempt| !(attempt.is_withdrawn() && in_doubt(attempt) && overdue(attempt)));
        // A refused attempt that was queued and cancelled is kept, since a crash can undo that
        // cancel.
        let was_never_queued =
            |record: &Record| record.started_at.is_none() && record.ending != Ending::Cancelled;
        let never_started =
            |attempt: &Attempt| attempt.is_gone() || attempt.record().is_some_and(was_never_queued);
        self.job.attempts.retain(|attempt| {
            let is_watched = may_come_back && attempt.native_state.is_some();
            !(attempt.is_withdrawn() && attempt.is_refused() && never_started(attempt))
                || is_watched
        });

        if !self.job.state.is_final() {
            return;
        }
        let all_gone = self.job.attempts.iter().all(Attempt::is_gone);
        if all_gone && self.job.requested_action() == Some(JobAction::Requeue) {
            let why = "the scheduler has forgotten the job";
            self.events.extend(control::refused(&mut self.job, JobAction::Requeue, why, now));
        }
        let age = self.wall(now).duration_since(self.job.ended_at.unwrap_or(now));
        // An attempt that was made after the backup may still need a restored job's directory.
        let may_be_shared = self.job.backed_up_at.is_some();
        if (self.job.state == State::Lost || may_be_shared) && age < LOST_WATCH {
            return;
        }
        if self.job.spool().is_some_and(|spool| !spool.cleaned) {
            if all_gone || age >= KEEP_DIRECTORY {
                self.actions.push(Action::CleanUp);
            }
        } else {
            self.job.closed = all_gone && !may_come_back && !self.job.attempts.iter().any(in_doubt);
        }
    }
}

/// Records that [`Action::CleanUp`] is done. A job that was requeued meanwhile needs a directory
/// again, so it is not marked.
pub fn record_directory_removed(job: &mut Job) {
    let is_final = job.state.is_final();
    if let Some(spool) = job.spool_mut() {
        spool.cleaned = is_final;
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::lifecycle::fixtures::at;
    use crate::lifecycle::{Evidence, Rules, advance};
    use crate::{JobKind, Presence};

    #[test]
    fn cancelled_loser_on_slurm_is_watched_though_the_winner_has_no_controller() {
        let loser = Attempt {
            submit: SubmitStatus::Refused { why: "no".to_owned(), for_now: true },
            gate: crate::GateStatus::Withdrawn,
            native_state: Some(NativeState::Pending),
            presence: Presence::Gone(Default::default()),
            controllers: [at(-1)].into_iter().collect(),
            ..Attempt::default()
        };
        let job = Job { state: State::Completed, attempts: vec![loser], ..Job::default() };
        let attempts_left = |second| {
            let (oldest, newest) = (at(second), at(second));
            let absent =
                Observation::Absent { oldest, newest, array_listed: false, id_reused: false };
            let evidence = Evidence::new(vec![absent], &|_, _| String::new());
            let rules = Rules { evidence_wait: SignedDuration::ZERO };
            advance(&job, &evidence, &rules, at(second)).job.attempts.len()
        };
        assert_eq!((attempts_left(2), attempts_left(10)), (1, 0));
    }

    #[test]
    fn directory_of_a_job_that_had_ended_at_the_backup_is_kept_for_a_later_run() {
        let ended_at = Timestamp::UNIX_EPOCH;
        let is_removed = |backed_up_at, age| {
            let job = Job {
                state: State::Failed,
                ended_at: Some(ended_at),
                backed_up_at,
                kind: JobKind::own(Default::default(), None),
                attempts: vec![Attempt {
                    submit: SubmitStatus::Accepted,
                    presence: Presence::Gone(Default::default()),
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
