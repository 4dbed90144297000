//! Keeps each attempt in step with the listings, and cancels withdrawn attempts that are still
//! queued.

use jiff::SignedDuration;

use super::{Action, CommandKind, Reconciliation, SchedulerCommand};
use crate::control::{ControlRequest, JobAction};
use crate::{
    Attempt, Ending, EventKind, GateStatus, NativeState, Observation, PendingReason, Presence,
    Seen, SubmitStatus, preemption,
};

/// A controller that has just stopped hanging may answer a listing before it gets to an older
/// submit.
const LATE_SUBMIT: SignedDuration = SignedDuration::from_secs(3);

impl Reconciliation<'_> {
    pub(super) fn track(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) {
        match observation {
            Observation::Seen(seen) => {
                self.seen(attempt, seen);
                if attempt.is_withdrawn() {
                    self.send_action(JobAction::Cancel, attempt, seen);
                }
            }
            Observation::Absent { .. } if attempt.is_gone() => {}
            // Listings are taken at different moments, and a job can be between two members. So an
            // absence counts only when every member has confirmed it after its first report.
            Observation::Absent { oldest, newest, .. } => {
                let absence = attempt.presence.absence_after(*newest, self.now);
                let margin = match attempt.submit {
                    SubmitStatus::Intended | SubmitStatus::Unknown { refusal: false, .. } => {
                        LATE_SUBMIT
                    }
                    _ => SignedDuration::ZERO,
                };
                attempt.presence = if oldest.duration_since(absence.since) > margin {
                    Presence::Gone(absence)
                } else {
                    Presence::Missing(absence)
                };
                if !attempt.is_gone() && attempt.record().is_none() {
                    self.look_again(attempt);
                }
            }
            Observation::CouldNotTell(_) => {}
        }
    }

    fn seen(&mut self, attempt: &mut Attempt, seen: &Seen<'_>) {
        let row = seen.row;
        if attempt.native_id.as_deref() != Some(row.native_id.as_str()) {
            attempt.native_id = Some(row.native_id.to_string());
            // Slurm keeps a record of some submits that it refuses.
            if !attempt.is_refused() || row.state.is_live() {
                self.note(EventKind::SubmitFoundInListing { attempt: attempt.label() });
            }
        }
        attempt.queue_host = row.queue_host.as_deref().map(str::to_owned);
        let requeued = row.restarts > attempt.restarts;
        if !attempt.is_withdrawn() {
            let last_seen = self.wall(self.seen_at(attempt));
            let found =
                preemption::interruption(&self.job, row, requeued, last_seen, self.wall(self.now));
            self.job.interruption = found.map(Box::new).or(self.job.interruption.take());
        }
        let was_stopping =
            matches!(attempt.native_state, Some(NativeState::Finishing | NativeState::Ended(_)));
        // A controller may have crashed and come back between two listings.
        if was_stopping && !requeued && row.state == NativeState::Running && !self.job.is_adopted()
        {
            self.actions.push(Action::Describe);
        }
        if self.has_forgotten_requeue(attempt, seen) {
            attempt.restarts = row.restarts;
            attempt.admitted_restarts = attempt.admitted_restarts.min(row.restarts);
        }
        if requeued {
            attempt.restarts = row.restarts;
            attempt.ran_on = None;
            attempt.listed_start = None;
            attempt.native_submit = None;
            self.note(EventKind::Requeued {
                cluster: attempt.cluster.clone(),
                preemptor: row.preemptor.clone(),
            });
            if (attempt.is_withdrawn() || attempt.gate.is_closing()) && self.job.state.is_final() {
                self.note(EventKind::RequeueBlockedByGate);
            }
        }
        for member in row.viable.iter().map(String::as_str).chain([seen.member]) {
            if !attempt.members.iter().any(|known| known == member) {
                attempt.members.push(member.to_owned());
            }
        }
        if row.state == NativeState::Running && attempt.submission_id.is_some() {
            attempt.listed_start = attempt.listed_start.or(row.started_at);
        }
        if row.started_at.is_some() {
            attempt.ran_on = Some(seen.member.to_owned());
        }
        let name = |member: &str| (self.evidence.cluster_of)(&attempt.submitted_to, member);
        let holders = seen.live_on.iter().map(|(member, _)| *member).chain([seen.member]);
        // For an attempt that was submitted to several members, the origin is the member that
        // sbatch chose.
        if attempt.submission_id.is_some() {
            attempt.members.sort_by_key(|member| row.origin.as_ref() != Some(member));
        }
        let mut eligible: Vec<&str> =
            row.viable.iter().map(String::as_str).chain(holders).collect();
        eligible.sort_unstable();
        eligible.dedup();
        attempt.cluster = name(seen.member);
        attempt.eligible = eligible.into_iter().map(name).collect();
        // The job has been launched since the last listing. A second release would run it again.
        let is_new_error = row.pending_reason == PendingReason::LaunchFailure
            && attempt.pending_reason != row.pending_reason;
        // A held job can be released and launched between two polls.
        if (row.started_at.is_some() || is_new_error) && !attempt.is_withdrawn() {
            self.job.hold = false;
        }
        let is_spent = |request: &mut ControlRequest| {
            request.action == JobAction::Release && request.at <= seen.asked_at
        };
        if is_new_error && !attempt.is_withdrawn() && self.job.control.take_if(is_spent).is_some() {
            self.note(EventKind::LaunchFailedAgain { attempt: attempt.label() });
        }
        let listed_name = attempt.submission_id.as_ref().map(|_| row.name.clone());
        let was_named = std::mem::replace(&mut attempt.listed_name, listed_name);
        if was_named.is_some_and(|name| name != row.name) && !attempt.is_withdrawn() {
            self.job.name = row.name.clone();
        }
        attempt.is_listed_without_submission_id = row.submission_id.is_none();
        attempt.pending_reason = row.pending_reason;
        attempt.may_exit_on_cancel = row.may_exit_on_cancel;
        if !attempt.is_refused() {
            attempt.submit = SubmitStatus::Accepted;
        }
        if !row.from_sibling {
            attempt.native_submit = Some(row.submitted_at);
        }
        attempt.native_state = Some(row.state.clone());
        // The gate is being closed because of a cancel, which stands even if a sibling that lags or a
        // controller that has crashed lists the attempt as waiting again.
        let is_cancel_standing = attempt.gate == GateStatus::Closing
            && attempt.current_claim().is_none()
            && !requeued
            && !self.job.state.is_final();
        let cancel = attempt.record().filter(|record| record.ending == Ending::Cancelled);
        let record = row.record().or(cancel.filter(|_| is_cancel_standing).cloned());
        attempt.presence = attempt.presence.after_listed(record, self.now);
        if row.state == NativeState::Finishing {
            let submitted_to = attempt.submitted_to.clone();
            let members = vec![seen.member.to_owned()];
            self.actions.push(Action::LookAgain { submitted_to, members });
        }
    }

    /// Asks for a scheduler command, if the attempt waits or runs anywhere.
    pub(super) fn send_action(&mut self, action: JobAction, attempt: &Attempt, seen: &Seen<'_>) {
        self.send_command(CommandKind::Apply(action), attempt, seen);
    }

    pub(super) fn send_command(&mut self, kind: CommandKind, attempt: &Attempt, seen: &Seen<'_>) {
        let as_of = seen.live_on.iter().map(|(_, asked_at)| *asked_at).min();
        // A requeue applies to a job that has ended too.
        let is_requeue = kind == CommandKind::Apply(JobAction::Requeue);
        let as_of = if is_requeue { as_of.or(Some(seen.asked_at)) } else { as_of };
        let request = self.job.control.as_ref().filter(|request| kind == request.command_kind());
        let array =
            request.filter(|request| request.whole_array).and_then(|_| seen.row.native_id.array());
        if let Some((as_of, origin)) = as_of.zip(attempt.members.first()) {
            self.actions.push(Action::Command(SchedulerCommand {
                kind,
                submitted_to: attempt.submitted_to.clone(),
                native_id: array.as_ref().unwrap_or(&seen.row.native_id).to_string(),
                origin: origin.clone(),
                live_on: seen.live_on.iter().map(|(member, _)| (*member).to_owned()).collect(),
                as_of,
            }));
        }
    }
}
