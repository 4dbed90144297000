//! Keeps each copy's own record in step with the listings, and removes withdrawn copies.

use jiff::SignedDuration;

use super::{Action, Instruction, Pass, Tell};
use crate::order::{JobAction, Order};
use crate::tasks::task_of;
use crate::{Attempt, NativeState, Observation, PendingReason, Seen, Sending, preemption};

/// A controller that has just thawed may answer a listing before it gets to an older submit.
const LATE_SUBMIT: SignedDuration = SignedDuration::from_secs(3);

impl Pass<'_> {
    pub(super) fn track(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) {
        match observation {
            Observation::Seen(seen) => {
                self.seen(attempt, seen);
                if attempt.withdrawn {
                    self.tell(JobAction::Cancel, attempt, seen);
                }
            }
            Observation::Absent { .. } if attempt.gone => {}
            // Listings are taken at different moments, and a job can be between two members. So
            // absence counts only when every member has said it after the first report of it.
            Observation::Absent { oldest, newest, .. } => {
                let since = *attempt.absent_since.get_or_insert(*newest);
                attempt.out_since.get_or_insert(self.now);
                let margin = match attempt.sending {
                    Sending::Intended | Sending::Unknown { refusal: false, .. } => LATE_SUBMIT,
                    _ => SignedDuration::ZERO,
                };
                attempt.gone = oldest.duration_since(since) > margin;
                if !attempt.gone && attempt.record.is_none() {
                    self.look_again(attempt);
                }
            }
            Observation::CouldNotTell(_) => {}
        }
    }

    fn seen(&mut self, attempt: &mut Attempt, seen: &Seen<'_>) {
        let row = seen.row;
        if attempt.native_id.as_ref() != Some(&row.native_id) {
            attempt.native_id = Some(row.native_id.clone());
            // Slurm keeps a record of some submits that it refuses.
            if !attempt.is_refused() || row.state.is_live() {
                self.note(format!(
                    "the submit had landed: found by its token as {}",
                    attempt.label()
                ));
            }
        }
        let requeued = row.restarts > attempt.restarts;
        if !attempt.withdrawn {
            let times = (self.wall(self.seen_at(attempt)), self.wall(self.now));
            let found = preemption::interruption(&self.job, row, requeued, times);
            self.job.interruption = found.map(Box::new).or(self.job.interruption.take());
        }
        let was_stopping =
            matches!(attempt.native_state, Some(NativeState::Finishing | NativeState::Ended(_)));
        // A controller may have crashed and come back between two listings.
        if was_stopping && !requeued && row.state == NativeState::Running && !self.job.is_adopted()
        {
            self.actions.push(Action::Describe);
        }
        if requeued {
            attempt.restarts = row.restarts;
            attempt.ran_on = None;
            attempt.native_submit = None;
            let by = row.preemptor.iter().map(|by| format!(" for {by}")).collect::<String>();
            self.note(format!("{} requeued it{by}", attempt.cluster));
            if (attempt.withdrawn || attempt.closing) && self.job.state.is_final() {
                self.note("its start gate is shut, so it is removed again; requeue it through Onequeue instead");
            }
        }
        for member in row.viable.iter().map(String::as_str).chain([seen.member]) {
            if !attempt.members.iter().any(|known| known == member) {
                attempt.members.push(member.to_owned());
            }
        }
        if row.started_at.is_some() {
            attempt.ran_on = Some(seen.member.to_owned());
            // A held job can be released and start between two polls.
            self.job.hold &= attempt.withdrawn;
        }
        let name = |member: &str| (self.evidence.cluster_of)(&attempt.submitted_to, member);
        let holders = seen.live_on.iter().map(|(member, _)| *member).chain([seen.member]);
        // A copy that was aimed at several members has for its origin the one that sbatch chose.
        if attempt.token.is_some() {
            attempt.members.sort_by_key(|member| row.origin.as_ref() != Some(member));
        }
        let mut reach: Vec<&str> = row.viable.iter().map(String::as_str).chain(holders).collect();
        reach.sort_unstable();
        reach.dedup();
        (attempt.cluster, attempt.reach) =
            (name(seen.member), reach.into_iter().map(name).collect());
        // It has been launched since the last listing. A second release would run it again.
        let is_new_error = row.pending_reason == PendingReason::FalseStart
            && attempt.pending_reason != row.pending_reason;
        let is_spent =
            |order: &mut Order| order.verb == JobAction::Release && order.at <= seen.asked_at;
        if is_new_error && !attempt.withdrawn && self.job.order.take_if(is_spent).is_some() {
            self.note(format!(
                "{} has a new error, which the release does not clear",
                attempt.label()
            ));
        }
        let listed_name = attempt.token.as_ref().map(|_| row.name.clone());
        let was_named = std::mem::replace(&mut attempt.listed_name, listed_name);
        if was_named.is_some_and(|name| name != row.name) && !attempt.withdrawn {
            self.job.name = row.name.clone();
        }
        attempt.is_listed_without_token = attempt.token.is_some() && row.token.is_none();
        attempt.pending_reason = row.pending_reason;
        attempt.may_exit_on_cancel = row.may_exit_on_cancel;
        if !attempt.is_refused() {
            attempt.sending = Sending::Accepted;
        }
        if !row.from_sibling {
            attempt.native_submit = Some(row.submitted_at);
        }
        attempt.native_state = Some(row.state.clone());
        attempt.record = row.record();
        attempt.out_since = attempt.record.as_ref().and(attempt.out_since.or(Some(self.now)));
        attempt.absent_since = None;
        attempt.gone = false;
        if row.state == NativeState::Finishing {
            let (submitted_to, members) =
                (attempt.submitted_to.clone(), vec![seen.member.to_owned()]);
            self.actions.push(Action::LookAgain { submitted_to, members });
        }
    }

    /// Asks for a native command, if the copy waits or runs anywhere.
    pub(super) fn tell(&mut self, verb: JobAction, attempt: &Attempt, seen: &Seen<'_>) {
        self.instruct(Instruction::Order(verb), attempt, seen);
    }

    pub(super) fn instruct(&mut self, what: Instruction, attempt: &Attempt, seen: &Seen<'_>) {
        let as_of = seen.live_on.iter().map(|(_, asked_at)| *asked_at).min();
        let as_of =
            as_of.or((what == Instruction::Order(JobAction::Requeue)).then_some(seen.asked_at));
        let order = self.job.order.as_ref().filter(|order| what == order.instruction());
        let array = order.filter(|it| it.whole_array).and_then(|_| task_of(&seen.row.native_id));
        if let Some((as_of, origin)) = as_of.zip(attempt.members.first()) {
            self.actions.push(Action::Tell(Tell {
                what,
                submitted_to: attempt.submitted_to.clone(),
                native_id: array.map_or_else(|| seen.row.native_id.clone(), |(array, _)| array),
                origin: origin.clone(),
                live_on: seen.live_on.iter().map(|(member, _)| (*member).to_owned()).collect(),
                as_of,
            }));
        }
    }
}
