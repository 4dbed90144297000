//! Decides what became of a job whose active copy is out of the queue.

use jiff::SignedDuration;

use super::{Account, Action, CLOCK_SKEW, Pass, SpoolView, success};
use crate::order::{self, JobAction, Order};
use crate::outcome::{self, Outcome, Run};
use crate::text::last_words;
use crate::{Attempt, Ending, NativeState, PendingReason, Record, State};

/// A preempted job can be listed as ended for a moment before it is requeued.
const REQUEUE_WAIT: SignedDuration = SignedDuration::from_secs(15);
/// A launch precedes its own claim of the gate, but both times are whole seconds from two clocks.
const RELAUNCH_GAP: SignedDuration = SignedDuration::from_secs(2);

impl<'a> Pass<'a> {
    pub(super) fn conclude(&mut self, attempt: &mut Attempt) {
        let waited = self.since(attempt.out_since.unwrap_or(self.now));
        let patient = waited < self.rules.evidence_wait;
        let Some(run) = self.run(attempt, patient) else { return };
        let unstarted = matches!(run, Run::NeverStarted);
        if unstarted && attempt.record.is_none() && self.replace_if_unsent(attempt) {
            return;
        }

        if unstarted
            && attempt.given_up
            && attempt.record.as_ref().is_some_and(outcome::was_refused)
        {
            return self.replace_latecomer(attempt);
        }

        let mut record = attempt.record.clone().filter(|_| !attempt.run_forgotten);
        if let Some(record) = record.as_ref().filter(|record| record.may_requeue)
            && !attempt.gone
            && waited < REQUEUE_WAIT
        {
            let said = outcome::describe(&attempt.cluster, record);
            return self.await_evidence(format!("{said}; it may yet be requeued"));
        }
        let stated = self.spool().and_then(|spool| spool.stated_end.as_ref());
        let stated = stated.filter(|end| !run.overrules(end));
        // A controller may have stopped the run, forgotten that in a crash, and taken the script's exit
        // for the job's own end. The log then knows better.
        let is_disputed = stated.is_some() && takes_stop_for_own_end(record.as_ref(), run);
        let has_restarted = self.has_controller_restarted(attempt);
        let is_asked_since = self.evidence.controllers_as_of > attempt.out_since;
        if is_disputed && !has_restarted && !is_asked_since && patient {
            self.actions.push(Action::Describe);
            let cluster = &attempt.cluster;
            return self.await_evidence(format!("its log tells of a stop; asking {cluster} why"));
        }
        if (is_disputed && has_restarted)
            || (stated.is_some() && attempt.cancel_forgotten && attempt.run_forgotten)
        {
            record = stated.filter(|end| !end.may_requeue).cloned();
        } else if record.is_none() && !attempt.run_forgotten {
            record = self.accounted(attempt).or(stated.filter(|end| !end.may_requeue).cloned());
            let awaited = match &self.evidence.account {
                Account::NotAsked => Some(String::new()),
                Account::Silent(why) if patient => Some(format!(", which said: {why}")),
                Account::Blank { awaited: true, trouble } if patient && !run.ended_by_itself() => {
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

        // Such a record is that of a launch which found no files, and says nothing of any run.
        let is_deleted = self.has_lost_directory(attempt);
        if is_deleted
            && self.job.backed_up_at.is_none()
            && record.take_if(|record| outcome::never_began(record)).is_some()
            && self.restage(attempt)
        {
            return;
        }

        record
            .take_if(|record| matches!(run, Run::NoReceipt) && is_failed_relaunch(record, attempt));

        // A scheduler whose records hide a cancel lists a job as finishing only when it is deleted.
        if let Some(record) = record.as_mut().filter(|record| record.hides_cancel)
            && attempt.native_state == Some(NativeState::Finishing)
            && !run.ended_by_itself()
        {
            (record.ending, record.detail) = (Ending::Cancelled, None);
        }

        self.check_order_condition_by_record(record.as_ref());
        let order = self.job.order.as_ref().filter(|order| order.verb == JobAction::Cancel);
        let unrecorded =
            order.filter(|order| self.was_ended_by(order, attempt, record.as_ref(), run));
        let outcome = match (&self.job.spool, &self.evidence.spool) {
            _ if let Some(order) = unrecorded => {
                outcome::of_cancel(&order.by, record.as_ref(), run)
            }
            (None, _) => outcome::of_adopted(&attempt.cluster, record.as_ref()),
            _ if record.is_none() && stated.is_some() => outcome::of_interrupted(&attempt.cluster),
            (Some(spool), _) if is_deleted && record.is_none() => {
                outcome::of_removed(&attempt.cluster, &spool.dir)
            }
            // The ledger that was lost has read its receipt, and cleaned up.
            (_, Some(SpoolView::Missing)) if self.job.backed_up_at.is_some() => {
                outcome::of_adopted(&attempt.cluster, record.as_ref())
            }
            _ => outcome::of_own(
                &attempt.cluster,
                record.as_ref(),
                run,
                order.map(|o| o.by.as_str()),
            ),
        };
        let no_more_to_come =
            matches!((run, &self.evidence.account), (Run::Ended(_), Account::NotKept));
        if !outcome.sure && patient && !no_more_to_come {
            let cluster = &attempt.cluster;
            if unstarted && record.is_none() {
                self.job.reason = Some(format!("it has left {cluster}'s queue; finding out why"));
                return;
            }
            return self
                .await_evidence(format!("it has left {cluster}'s queue; awaiting evidence"));
        }
        if unstarted && self.shut_and_retry(attempt, record.as_ref(), &outcome.reason) {
            return;
        }
        self.finish(attempt, outcome, record.as_ref(), run);
    }

    /// Whether Onequeue's cancel ended the copy, on a scheduler that keeps no trace of a cancel.
    fn was_ended_by(
        &self,
        order: &Order,
        attempt: &Attempt,
        record: Option<&Record>,
        run: Run,
    ) -> bool {
        // The command goes out on the word of a listing that is newer than the order.
        let told = self.seen_at(attempt) >= order.at;
        let unseen = attempt.absent_since.unwrap_or(self.now).duration_since(self.seen_at(attempt));
        !run.ended_by_itself()
            && match record {
                Some(record) => {
                    let killed = record.exit_code == Some(outcome::KILLED);
                    let since = |end| self.wall(order.at).duration_since(end) < CLOCK_SKEW;
                    record.hides_cancel && (told || (killed && record.ended_at.is_some_and(since)))
                }
                None => {
                    let is_blank = match self.evidence.account {
                        Account::NotKept => self.evidence.lists_ended_for.is_zero(),
                        Account::Blank { .. } => true,
                        Account::Answered(Some(ref set_aside)) => set_aside.hides_cancel,
                        _ => false,
                    };
                    is_blank && told && unseen < self.rules.evidence_wait
                }
            }
    }

    /// What the job's directory says of the latest run, or nothing if that has to wait.
    fn run(&mut self, attempt: &Attempt, patient: bool) -> Option<Run<'a>> {
        match (&self.job.spool, &self.evidence.spool) {
            (None, _) | (_, Some(SpoolView::Missing)) => Some(Run::NoReceipt),
            _ if self.has_lost_directory(attempt) => Some(Run::NoReceipt),
            (_, None) => None,
            (_, Some(SpoolView::Unreadable(why))) if patient => {
                self.await_evidence(format!("its directory cannot be read: {why}"));
                None
            }
            (_, Some(SpoolView::Unreadable(_))) => Some(Run::NoReceipt),
            (_, Some(SpoolView::Read(spool))) => {
                Some(match (attempt.current_claim(), &spool.receipt) {
                    (None, _) => Run::NeverStarted,
                    (Some(_), None) => Run::NoReceipt,
                    (Some(_), Some(receipt)) => Run::Ended(receipt),
                })
            }
        }
    }

    /// The last time at which the copy is known to have been in the queue.
    pub(super) fn seen_at(&self, attempt: &Attempt) -> jiff::Timestamp {
        attempt.last_seen.max(self.seen_at).unwrap_or(attempt.sent_at).max(attempt.sent_at)
    }

    fn accounted(&mut self, attempt: &Attempt) -> Option<Record> {
        let record = match &self.evidence.account {
            Account::NotKept => return None,
            Account::Answered(record) => record.clone(),
            Account::NotAsked | Account::Silent(_) | Account::Blank { .. } => None,
        };
        let record = record.filter(|record| {
            let interrupted = matches!(record.ending, Ending::Preempted | Ending::NodeFail);
            // Such a record is the end only of a job that stayed in the error state that it caused.
            let stayed = attempt.pending_reason == PendingReason::FalseStart
                && attempt.current_claim().is_none();
            !(interrupted && self.may_precede_a_requeue(record, attempt))
                && (stayed || !record.may_requeue)
        });
        if record.is_none() {
            self.actions.push(Action::AskAccounting);
        }
        record
    }

    /// Whether accounting's record may be that of a run after which the job was requeued. Accounting
    /// lags, and never hears more of a job that the controller has forgotten in a crash.
    fn may_precede_a_requeue(&self, record: &Record, attempt: &Attempt) -> bool {
        let claim_and_end = attempt.claim.as_ref().zip(record.ended_at);
        let has_run_since =
            claim_and_end.is_some_and(|(claim, end)| claim.at.duration_since(end) >= CLOCK_SKEW);
        let was_waiting_again =
            attempt.restarts > 0 && attempt.ran_on.is_none() && attempt.current_claim().is_none();
        let last_listed = self.wall(self.seen_at(attempt));
        let began_later =
            record.started_at.is_some_and(|start| start.duration_since(last_listed) >= CLOCK_SKEW);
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
        run: Run,
    ) {
        let outcome = success::verified(outcome, &self.job, attempt, record);
        if outcome.state == State::Lost && self.job.state == State::Lost {
            return;
        }
        let receipt = if let Run::Ended(receipt) = run { Some(receipt) } else { None };
        if let Some(record) = record {
            self.note(format!("record: {}", outcome::describe(&attempt.cluster, record)));
        }
        let record = record.filter(|record| !run.overrules(record));
        if let Some(receipt) = receipt {
            self.note(format!("receipt: {}", receipt.describe()));
        }
        let messages = self.spool().map(|spool| last_words(&spool.messages));
        if let Some(messages) = messages.filter(|messages| !messages.is_empty()) {
            self.note(format!("log: {messages}"));
        }
        let has_run = match run {
            Run::NeverStarted => false,
            _ => record.is_none_or(|record| record.started_at.is_some()),
        };
        match self.job.ordered() {
            Some(JobAction::Requeue) if !self.job.is_adopted() => {
                attempt.withdrawn = true;
                return self.events.extend(order::start_over(&mut self.job, self.now));
            }
            Some(JobAction::Requeue) if !attempt.gone => {}
            Some(JobAction::Cancel) | None => {}
            // It can start and leave the queue between two polls.
            Some(JobAction::Release) if has_run => self.job.order = None,
            Some(verb) => {
                let why = "the job ended first";
                self.events.extend(order::refused(&mut self.job, verb, why, self.now));
            }
        }
        self.job.started_at = match run {
            Run::NeverStarted => None,
            _ => record.and_then(|record| record.started_at).or(self.job.started_at),
        };
        self.job.ended_at = record.and_then(|r| r.ended_at).or(receipt.map(|r| r.ended_at));
        self.job.exit_code = outcome.exit_code;
        self.enter(outcome.state, Some(outcome.reason));
    }
}

/// Whether the scheduler records a success or a failure for a run that may have been stopped.
fn takes_stop_for_own_end(record: Option<&Record>, run: Run) -> bool {
    let is_own_end = |record: &Record| {
        matches!(record.ending, Ending::Completed | Ending::Failed) && !outcome::was_refused(record)
    };
    matches!(run, Run::Ended(receipt) if receipt.finality == Some(false) || !run.ended_by_itself())
        && record.is_some_and(is_own_end)
}

/// Whether the record is that of a later launch which the node refused, and so not of the run.
///
/// A node kills a run whose launch a crashed controller has forgotten, and then refuses the job's next
/// launch. Slurm records that as an exit with 1, and counts no restart.
fn is_failed_relaunch(record: &Record, attempt: &Attempt) -> bool {
    let start_and_claim = record.started_at.zip(attempt.current_claim());
    (record.ending, record.exit_code) == (Ending::Failed, Some(1))
        && start_and_claim
            .is_some_and(|(start, claim)| start.duration_since(claim.at) >= RELAUNCH_GAP)
}

#[cfg(test)]
mod tests;
