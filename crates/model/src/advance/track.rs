//! Keeps each copy's own record in step with the listings, and removes withdrawn copies.

use jiff::SignedDuration;

use super::{Action, Instruction, Pass, Tell};
use crate::order::{Order, Verb};
use crate::tasks::task_of;
use crate::{Hindrance, JobCopy, NativeState, Seen, Sending, Sighting, preemption};

/// A controller that has just thawed may answer a listing before it gets to an older submit.
const LATE_SUBMIT: SignedDuration = SignedDuration::from_secs(3);

impl Pass<'_> {
    pub(super) fn track(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) {
        match sighting {
            Sighting::Seen(seen) => {
                self.seen(copy, seen);
                if copy.withdrawn {
                    self.tell(Verb::Cancel, copy, seen);
                }
            }
            Sighting::Absent { .. } if copy.gone => {}
            // Listings are taken at different moments, and a job can be between two members. So
            // absence counts only when every member has said it after the first report of it.
            Sighting::Absent { oldest, newest, .. } => {
                let since = *copy.absent_since.get_or_insert(*newest);
                copy.out_since.get_or_insert(self.now);
                let margin = match copy.sending {
                    Sending::Intended | Sending::Unknown { refusal: false, .. } => LATE_SUBMIT,
                    _ => SignedDuration::ZERO,
                };
                copy.gone = oldest.duration_since(since) > margin;
                if !copy.gone && copy.record.is_none() {
                    self.look_again(copy);
                }
            }
            Sighting::CouldNotTell(_) => {}
        }
    }

    fn seen(&mut self, copy: &mut JobCopy, seen: &Seen<'_>) {
        let row = seen.row;
        if copy.native_id.as_ref() != Some(&row.native_id) {
            copy.native_id = Some(row.native_id.clone());
            // Slurm keeps a record of some submits that it refuses.
            if !copy.is_refused() || row.state.is_live() {
                self.note(format!("the submit had landed: found by its token as {}", copy.label()));
            }
        }
        let requeued = row.restarts > copy.restarts;
        if !copy.withdrawn {
            let times = (self.wall(self.seen_at(copy)), self.wall(self.now));
            let found = preemption::interruption(&self.job, row, requeued, times);
            self.job.interruption = found.map(Box::new).or(self.job.interruption.take());
        }
        let was_stopping =
            matches!(copy.native_state, Some(NativeState::Finishing | NativeState::Ended(_)));
        // A controller may have crashed and come back between two listings.
        if was_stopping && !requeued && row.state == NativeState::Running && !self.job.is_adopted()
        {
            self.actions.push(Action::Describe);
        }
        if requeued {
            copy.restarts = row.restarts;
            copy.ran_on = None;
            copy.native_submit = None;
            let by = row.preemptor.iter().map(|by| format!(" for {by}")).collect::<String>();
            self.note(format!("{} requeued it{by}", copy.cluster));
            if (copy.withdrawn || copy.closing) && self.job.state.is_final() {
                self.note("its start gate is shut, so it is removed again; requeue it through Onequeue instead");
            }
        }
        for member in row.viable.iter().map(String::as_str).chain([seen.member]) {
            if !copy.members.iter().any(|known| known == member) {
                copy.members.push(member.to_owned());
            }
        }
        if row.started_at.is_some() {
            copy.ran_on = Some(seen.member.to_owned());
            // A held job can be released and start between two polls.
            self.job.hold &= copy.withdrawn;
        }
        let name = |member: &str| (self.evidence.cluster_of)(&copy.via, member);
        let holders = seen.live_on.iter().map(|(member, _)| *member).chain([seen.member]);
        // A copy that was aimed at several members has for its origin the one that sbatch chose.
        if copy.token.is_some() {
            copy.members.sort_by_key(|member| row.origin.as_ref() != Some(member));
        }
        let mut reach: Vec<&str> = row.viable.iter().map(String::as_str).chain(holders).collect();
        reach.sort_unstable();
        reach.dedup();
        (copy.cluster, copy.reach) = (name(seen.member), reach.into_iter().map(name).collect());
        // It has been launched since the last listing. A second release would run it again.
        let is_new_error =
            row.hindrance == Hindrance::FalseStart && copy.hindrance != row.hindrance;
        let is_spent = |order: &mut Order| order.verb == Verb::Release && order.at <= seen.asked_at;
        if is_new_error && !copy.withdrawn && self.job.order.take_if(is_spent).is_some() {
            self.note(format!(
                "{} has a new error, which the release does not clear",
                copy.label()
            ));
        }
        let listed_name = copy.token.as_ref().map(|_| row.name.clone());
        let was_named = std::mem::replace(&mut copy.listed_name, listed_name);
        if was_named.is_some_and(|name| name != row.name) && !copy.withdrawn {
            self.job.name = row.name.clone();
        }
        copy.is_listed_without_token = copy.token.is_some() && row.token.is_none();
        copy.hindrance = row.hindrance;
        copy.may_exit_on_cancel = row.may_exit_on_cancel;
        if !copy.is_refused() {
            copy.sending = Sending::Accepted;
        }
        if !row.from_sibling {
            copy.native_submit = Some(row.submitted_at);
        }
        copy.native_state = Some(row.state.clone());
        copy.record = row.record();
        copy.out_since = copy.record.as_ref().and(copy.out_since.or(Some(self.now)));
        copy.absent_since = None;
        copy.gone = false;
        if row.state == NativeState::Finishing {
            let (via, members) = (copy.via.clone(), vec![seen.member.to_owned()]);
            self.actions.push(Action::LookAgain { via, members });
        }
    }

    /// Asks for a native command, if the copy waits or runs anywhere.
    pub(super) fn tell(&mut self, verb: Verb, copy: &JobCopy, seen: &Seen<'_>) {
        self.instruct(Instruction::Order(verb), copy, seen);
    }

    pub(super) fn instruct(&mut self, what: Instruction, copy: &JobCopy, seen: &Seen<'_>) {
        let as_of = seen.live_on.iter().map(|(_, asked_at)| *asked_at).min();
        let as_of = as_of.or((what == Instruction::Order(Verb::Requeue)).then_some(seen.asked_at));
        let order = self.job.order.as_ref().filter(|order| what == order.instruction());
        let array = order.filter(|it| it.whole_array).and_then(|_| task_of(&seen.row.native_id));
        if let Some((as_of, origin)) = as_of.zip(copy.members.first()) {
            self.actions.push(Action::Tell(Tell {
                what,
                via: copy.via.clone(),
                native_id: array.map_or_else(|| seen.row.native_id.clone(), |(array, _)| array),
                origin: origin.clone(),
                live_on: seen.live_on.iter().map(|(member, _)| (*member).to_owned()).collect(),
                as_of,
            }));
        }
    }
}
