//! Decides what became of a job whose active attempt is out of the queue.

use jiff::SignedDuration;

use super::launch::{Launch, Traces};
use super::outcome::{self, Outcome, RunEvidence};
use super::{AccountingAnswer, Action, CLOCK_SKEW, Reconciliation, SpoolView, success};
use crate::control::{self, ControlRequest, JobAction};
use crate::text::last_words;
use crate::{Attempt, Ending, EventKind, GateStatus, NativeState, PendingReason, Record, State};

/// A preempted job can be listed as ended for a moment before it is requeued.
const REQUEUE_WAIT: SignedDuration = SignedDuration::from_secs(15);

impl<'a> Reconciliation<'a> {
    pub(super) fn finalize(&mut self, attempt: &mut Attempt) {
        let waited = self.time_out_of_queue(attempt);
        let may_wait = waited < self.rules.evidence_wait;
        let Some(run) = self.run(attempt, may_wait) else { return };
        let unstarted = matches!(run, RunEvidence::NeverStarted);
        if unstarted && attempt.record().is_none() && self.replace_if_unsent(attempt) {
            return;
        }

        if unstarted
            && attempt.gate.was_closed_early()
            && attempt.record().is_some_and(outcome::was_refused)
        {
            return self.replace_late_submit(attempt);
        }

        // Once the controller has forgotten the run, its record describes a later launch.
        let mut record = if attempt.is_run_forgotten() { None } else { attempt.record().cloned() };
        if let Some(record) = record.as_ref().filter(|record| record.may_requeue)
            && !attempt.is_gone()
            && waited < REQUEUE_WAIT
        {
            let said = outcome::describe(&attempt.cluster, record);
            return self.await_evidence(format!("{said}; it may yet be requeued"));
        }
        // A crash can undo the cancel of a waiting job, while a sibling still lists that cancel.
        let denies_the_run = record.as_ref().is_some_and(|record| record.started_at.is_none())
            && attempt.current_claim().is_some();
        if denies_the_run && matches!(run, RunEvidence::NoReceipt) && may_wait {
            let cluster = &attempt.cluster;
            return self
                .await_evidence(format!("it has started, yet {cluster} says that it has not"));
        }
        let is_unlisted = record.is_none() && !attempt.is_run_forgotten();
        if is_unlisted {
            record = self.accounted(attempt);
        }
        let stated = self.spool().and_then(|spool| spool.stated_end.as_ref());
        let stated = stated.filter(|end| !run.overrules(end));
        // A controller may have stopped the run, forgotten that in a crash, and taken the script's
        // exit for the job's own end. The log then knows better.
        let is_disputed = stated.is_some() && takes_stop_for_own_end(record.as_ref(), run);
        let has_restarted = self.has_controller_restarted(attempt);
        let is_asked_since = self.evidence.controllers_as_of > attempt.presence.out_since();
        if is_disputed && !has_restarted && !is_asked_since && may_wait {
            self.actions.push(Action::Describe);
            let cluster = &attempt.cluster;
            return self.await_evidence(format!("its log tells of a stop; asking {cluster} why"));
        }
        let is_deleted = self.has_lost_directory(attempt);
        let traces = Traces {
            run,
            has_directory: self.spool().is_some() && !is_deleted,
            is_requeue_logged: stated.is_some_and(|end| end.may_requeue),
        };
        // A line about a cancel may concern a later launch, but no such launch can reach a limit.
        let states_limit =
            stated.is_some_and(|end| matches!(end.ending, Ending::Timeout | Ending::OutOfMemory));
        let is_of_later_event = attempt.is_run_forgotten()
            || record.as_ref().is_some_and(|record| {
                let launch = Launch::described_by(record, attempt, traces);
                matches!(launch, Launch::RefusedByGate | Launch::FailedOnNode)
                    || run.overrules(record)
            });
        if (is_disputed && has_restarted)
            || (stated.is_some() && attempt.is_cancel_forgotten())
            || (states_limit && is_of_later_event)
        {
            record = stated.filter(|end| !end.may_requeue).cloned();
        } else if is_unlisted {
            record = record.or(stated.filter(|end| !end.may_requeue).cloned());
            let awaited = match &self.evidence.accounting {
                AccountingAnswer::NotAsked => Some(String::new()),
                AccountingAnswer::Unreachable(why) if may_wait => {
                    Some(format!(", which said: {why}"))
                }
                AccountingAnswer::Blank { awaited: true, trouble }
                    if may_wait && !run.ended_by_itself() =>
                {
                    Some(trouble.iter().map(|why| format!(", which said: {why}")).collect())
                }
                _ => None,
            };
            if let Some(trouble) = awaited.filter(|_| record.is_none()) {
                let cluster = &attempt.cluster;
                let reason = format!("asking {cluster}'s accounting{trouble}");
                if unstarted && self.was_lost_in_a_crash(attempt) {
                    self.job.reason = Some(reason);
                    return;
                }
                return self.await_evidence(reason);
            }
        }
        // Accounting comes first, since it can hold a cancel that the controller has forgotten.
        if unstarted && record.is_none() && self.replace_if_lost(attempt) {
            return;
        }

        // The record of a launch that found no files says nothing of any run.
        if is_deleted
            && self.job.backed_up_at.is_none()
            && let Some(launch) = record.take_if(|record| outcome::never_began(record))
            && self.restage(attempt, &launch)
        {
            return;
        }

        let launch = record.as_ref().map(|record| Launch::described_by(record, attempt, traces));
        record.take_if(|_| launch == Some(Launch::FailedOnNode));

        // A scheduler whose records hide a cancel lists a job as finishing only when it is deleted.
        if let Some(record) = record.as_mut().filter(|record| record.hides_cancel)
            && attempt.native_state == Some(NativeState::Finishing)
            && !run.ended_by_itself()
        {
            record.ending = Ending::Cancelled;
            record.detail = None;
        }

        self.check_state_filter_by_record(record.as_ref());
        let request =
            self.job.control.as_ref().filter(|request| request.action == JobAction::Cancel);
        let unrecorded =
            request.filter(|request| self.was_ended_by(request, attempt, record.as_ref(), run));
        let outcome = match (self.job.spool(), &self.evidence.spool) {
            _ if let Some(request) = unrecorded => {
                outcome::of_cancel(&request.by, record.as_ref(), run)
            }
            (None, _) => outcome::of_adopted(&attempt.cluster, record.as_ref()),
            _ if let (Some(record), Some(Launch::FailedAfterRequeue)) = (&record, launch) => {
                outcome::of_failed_launch(&attempt.cluster, record)
            }
            _ if record.is_none() && stated.is_some() => outcome::of_interrupted(&attempt.cluster),
            (Some(spool), _) if is_deleted && record.is_none() => {
                outcome::of_removed(&attempt.cluster, &spool.dir)
            }
            // The daemon that ran after the backup has read the receipt, and removed the directory.
            (_, Some(SpoolView::Missing)) if self.job.backed_up_at.is_some() => {
                outcome::of_adopted(&attempt.cluster, record.as_ref())
            }
            _ => {
                let own = record.as_ref().filter(|_| launch != Some(Launch::RefusedByGate));
                let cancelled_by = request.map(|request| request.by.as_str());
                outcome::of_own(&attempt.cluster, own, run, cancelled_by)
            }
        };
        let no_more_to_come = matches!(
            (run, &self.evidence.accounting),
            (RunEvidence::Ended(_), AccountingAnswer::NotKept)
        );
        if !outcome.sure && may_wait && !no_more_to_come {
            let cluster = &attempt.cluster;
            if unstarted && record.is_none() {
                self.job.reason = Some(format!("it has left {cluster}'s queue; finding out why"));
                return;
            }
            return self
                .await_evidence(format!("it has left {cluster}'s queue; awaiting evidence"));
        }
        if unstarted && self.close_and_retry(attempt, record.as_ref(), &outcome.reason) {
            return;
        }
        let has_vanished = is_unlisted && !self.evidence.lists_ended_for.is_zero();
        if self.job.requested_action() == Some(JobAction::Requeue)
            && has_vanished
            && self.may_still_run(attempt)
        {
            return self.await_evidence("it is requeued once its last run has stopped".to_owned());
        }
        self.finish(attempt, outcome, record.as_ref(), run);
    }

    /// Whether Onequeue's cancel ended the attempt, on a scheduler that keeps no trace of a cancel.
    fn was_ended_by(
        &self,
        request: &ControlRequest,
        attempt: &Attempt,
        record: Option<&Record>,
        run: RunEvidence,
    ) -> bool {
        // The cancel is sent only after a listing that is newer than the request.
        let told = self.seen_at(attempt) >= request.at;
        let unseen = attempt
            .presence
            .absent_since()
            .unwrap_or(self.now)
            .duration_since(self.seen_at(attempt));
        !run.ended_by_itself()
            && match record {
                Some(record) => {
                    let killed = record.exit_code == Some(outcome::KILLED);
                    let since = |end| self.wall(request.at).duration_since(end) < CLOCK_SKEW;
                    record.hides_cancel && (told || (killed && record.ended_at.is_some_and(since)))
                }
                None => {
                    let is_blank = match self.evidence.accounting {
                        AccountingAnswer::NotKept => self.evidence.lists_ended_for.is_zero(),
                        AccountingAnswer::Blank { .. } => true,
                        AccountingAnswer::Answered(Some(ref ignored)) => ignored.hides_cancel,
                        _ => false,
                    };
                    is_blank && told && unseen < self.rules.evidence_wait
                }
            }
    }

    /// Returns what the job's directory says of the latest run, or `None` if the daemon has to wait
    /// for that.
    fn run(&mut self, attempt: &Attempt, may_wait: bool) -> Option<RunEvidence<'a>> {
        match (self.job.spool(), &self.evidence.spool) {
            (None, _) | (_, Some(SpoolView::Missing)) => Some(RunEvidence::NoReceipt),
            _ if self.has_lost_directory(attempt) => Some(RunEvidence::NoReceipt),
            (_, None) => None,
            (_, Some(SpoolView::Unreadable(why))) if may_wait => {
                self.await_evidence(format!("its directory cannot be read: {why}"));
                None
            }
            (_, Some(SpoolView::Unreadable(_))) => Some(RunEvidence::NoReceipt),
            (_, Some(SpoolView::Read(spool))) => {
                Some(match (attempt.current_claim(), &spool.receipt) {
                    (None, _) => RunEvidence::NeverStarted,
                    (Some(_), None) => RunEvidence::NoReceipt,
                    (Some(_), Some(receipt)) => RunEvidence::Ended(receipt),
                })
            }
        }
    }

    /// Returns the last time at which the attempt is known to have been in the queue.
    pub(super) fn seen_at(&self, attempt: &Attempt) -> jiff::Timestamp {
        attempt.last_seen.max(self.seen_at).unwrap_or(attempt.sent_at).max(attempt.sent_at)
    }

    fn accounted(&mut self, attempt: &Attempt) -> Option<Record> {
        let record = match &self.evidence.accounting {
            AccountingAnswer::NotKept => return None,
            AccountingAnswer::Answered(record) => record.clone(),
            AccountingAnswer::NotAsked
            | AccountingAnswer::Unreachable(_)
            | AccountingAnswer::Blank { .. } => None,
        };
        let record = record.filter(|record| {
            let interrupted = matches!(record.ending, Ending::Preempted | Ending::NodeFail);
            // A record that allows a requeue is the end only if the job stayed in the resulting
            // error state.
            let stayed = attempt.pending_reason == PendingReason::LaunchFailure
                && attempt.current_claim().is_none();
            !(interrupted && self.may_precede_a_requeue(record, attempt))
                && (stayed || !record.may_requeue)
        });
        if record.is_none() {
            self.actions.push(Action::AskAccounting);
        }
        record
    }

    /// Whether accounting's record may be that of a run after which the job was requeued.
    /// Accounting lags, and never hears more of a job that the controller has forgotten in a crash.
    fn may_precede_a_requeue(&self, record: &Record, attempt: &Attempt) -> bool {
        let claim_and_end = attempt.claim().zip(record.ended_at);
        let has_run_since =
            claim_and_end.is_some_and(|(claim, end)| claim.at.duration_since(end) >= CLOCK_SKEW);
        // Slurm lists the restart while the run is still stopping, and then `ran_on` stays set.
        let waited = attempt.ran_on.is_none()
            || matches!(
                attempt.native_state,
                Some(NativeState::Finishing | NativeState::Pending | NativeState::Held)
            );
        let was_waiting_again = attempt.restarts > 0 && waited && attempt.current_claim().is_none();
        // The claim's time holds even if the daemon's clock has been set back since the listing.
        let last_known =
            Some(self.wall(self.seen_at(attempt))).max(attempt.claim().map(|claim| claim.at));
        let began_later = (record.started_at.zip(last_known))
            .is_some_and(|(start, known)| start.duration_since(known) >= CLOCK_SKEW);
        has_run_since || (was_waiting_again && !began_later)
    }

    fn await_evidence(&mut self, reason: String) {
        if self.job.state != State::Lost {
            self.enter(State::Ending, Some(reason));
        }
    }

    fn finish(
        &mut self,
        attempt: &mut Attempt,
        outcome: Outcome,
        record: Option<&Record>,
        run: RunEvidence,
    ) {
        let outcome = success::verified(outcome, &self.job, attempt, record);
        if outcome.state == State::Lost && self.job.state == State::Lost {
            return;
        }
        let receipt = if let RunEvidence::Ended(receipt) = run { Some(receipt) } else { None };
        if let Some(record) = record {
            self.note(EventKind::RecordRead {
                cluster: attempt.cluster.clone(),
                record: record.clone(),
            });
        }
        let record = record.filter(|record| !run.overrules(record));
        if let Some(receipt) = receipt {
            self.note(EventKind::ReceiptRead(receipt.clone()));
        }
        let messages = self.spool().map(|spool| last_words(&spool.messages));
        if let Some(messages) = messages.filter(|messages| !messages.is_empty()) {
            self.note(EventKind::LogRead { last_lines: messages });
        }
        let has_run = match run {
            RunEvidence::NeverStarted => false,
            _ => record.is_none_or(|record| record.started_at.is_some()),
        };
        match self.job.requested_action() {
            Some(JobAction::Requeue) if !self.job.is_adopted() => {
                attempt.gate = GateStatus::Withdrawn;
                return self.events.extend(control::start_over(&mut self.job, self.now));
            }
            Some(JobAction::Requeue) if !attempt.is_gone() => {}
            Some(JobAction::Cancel) | None => {}
            // A released job can start and leave the queue between two polls.
            Some(JobAction::Release) if has_run => self.job.control = None,
            Some(action) => {
                let why = "the job ended first";
                self.events.extend(control::refused(&mut self.job, action, why, self.now));
            }
        }
        self.job.started_at = match run {
            RunEvidence::NeverStarted => None,
            _ => record.and_then(|record| record.started_at).or(self.job.started_at),
        };
        self.job.ended_at =
            record.and_then(|record| record.ended_at).or(receipt.map(|receipt| receipt.ended_at));
        self.job.exit_code = outcome.exit_code;
        let recorded = record.is_some_and(|record| record.is_by_signal);
        self.job.is_by_signal = receipt.map_or(recorded, |receipt| receipt.is_by_signal);
        self.enter(outcome.state, Some(outcome.reason));
    }
}

/// Whether the scheduler records a success or a failure for a run that may have been stopped.
fn takes_stop_for_own_end(record: Option<&Record>, run: RunEvidence) -> bool {
    let is_own_end = |record: &Record| {
        matches!(record.ending, Ending::Completed | Ending::Failed) && !outcome::was_refused(record)
    };
    matches!(run, RunEvidence::Ended(receipt) if receipt.finality == Some(false) || !run.ended_by_itself())
        && record.is_some_and(is_own_end)
}

#[cfg(test)]
mod tests;
