//! A job with several copies: the first to claim the gate becomes its only one.
//!
//! Nothing here ends a job or follows a run. It only brings the copies down to one, or to none for
//! a cancel, and leaves the rest to the next pass.

use super::{Action, Pass};
use crate::gate::Entry;
use crate::order::JobAction;
use crate::{Attempt, Ending, Observation, Sending, State};

type Rival<'r, 'a> = (&'r mut Attempt, &'a Observation<'a>);

impl Pass<'_> {
    pub(super) fn race(&mut self, rivals: &mut [Rival<'_, '_>]) {
        rivals.iter_mut().for_each(|(attempt, observation)| self.read_claim(attempt, observation));
        if let Some(winner) = rivals.iter().find(|(attempt, _)| attempt.claim.is_some()) {
            let why = format!("{} started first", winner.0.label());
            for (attempt, observation) in
                rivals.iter_mut().filter(|(attempt, _)| attempt.claim.is_none())
            {
                self.withdraw(attempt, observation, &why);
            }
            self.job.routing.targets.clear();
            return self.actions.push(Action::Again);
        }
        self.thin_out(rivals);
        self.close_to_unwanted(rivals);
        if rivals.iter().any(|(attempt, _)| attempt.withdrawn) {
            return self.actions.push(Action::Again);
        }
        self.report(rivals);
    }

    /// Marks the copies that are to go.
    fn thin_out(&mut self, rivals: &mut [Rival<'_, '_>]) {
        // If all are out, one is left for the next pass to find the cause of. A cancel comes last,
        // so that it is that one.
        rivals.sort_by_key(|(attempt, _)| {
            attempt.record.as_ref().is_some_and(|it| it.ending == Ending::Cancelled)
        });
        let mut staying = rivals.iter().filter(|(attempt, _)| attempt.unwanted.is_none()).count();
        for (attempt, observation) in
            rivals.iter_mut().filter(|(attempt, _)| attempt.unwanted.is_none())
        {
            if self.job.ordered() == Some(JobAction::Cancel) {
                attempt.unwanted = Some("the job is cancelled".to_owned());
            } else if staying > 1 {
                self.give_up_if_hopeless(attempt, observation);
                self.give_up_if_out(attempt);
                staying -= usize::from(attempt.unwanted.is_some());
            }
        }
        match self.job.ordered() {
            Some(JobAction::Hold) => {
                let staying = rivals.iter_mut().filter(|(attempt, _)| attempt.unwanted.is_none());
                staying
                    .skip(1)
                    .for_each(|(attempt, _)| attempt.unwanted = Some("the job is held".to_owned()));
            }
            Some(JobAction::Release) => self.job.order = None,
            _ => {}
        }
    }

    fn give_up_if_out(&mut self, attempt: &mut Attempt) {
        // Only a look at the gate, later than the listing, shows that it did not run.
        if !attempt.is_out() || self.spool().is_none() {
            return;
        }
        match (attempt.record.as_ref().map(|record| record.ending), attempt.sending.clone()) {
            (Some(Ending::Failed | Ending::NodeFail), _) => {
                attempt.launch_failed = true;
                self.give_up(attempt, "failed the job before its script started".to_owned());
            }
            (Some(_), _) => {
                self.give_up(attempt, "ended its copy while that waited".to_owned());
            }
            (None, Sending::Unknown { why, refusal: true }) => {
                self.give_up(attempt, format!("rejected the job: {why}"));
            }
            (None, _) => crate::dispatch::back_off(&mut self.job, self.now),
        }
        attempt.unwanted.get_or_insert_with(|| "it is gone from its queue".to_owned());
    }

    /// Opens the gate to the other copies alone, and withdraws the unwanted ones once it is so.
    fn close_to_unwanted(&mut self, rivals: &mut [Rival<'_, '_>]) {
        let staying = rivals.iter().filter(|(attempt, _)| attempt.unwanted.is_none());
        let staying: Vec<_> = staying.filter_map(|(attempt, _)| attempt.token.clone()).collect();
        let entry = if staying.is_empty() { Entry::Shut } else { Entry::Open(staying) };
        for (attempt, observation) in rivals {
            let Some((why, token)) = attempt.unwanted.clone().zip(attempt.token.as_ref()) else {
                continue;
            };
            match self.spool() {
                Some(spool) if spool.gate.has_passed_over(token, attempt.gate_index) => {
                    self.withdraw(attempt, observation, &why);
                }
                Some(_) => self.append(entry.clone()),
                None if self.evidence.spool.is_none() => self.actions.push(Action::Again),
                None => {}
            }
        }
    }

    fn report(&mut self, rivals: &[Rival<'_, '_>]) {
        let trouble = |(_, observation): &Rival<'_, '_>| match observation {
            Observation::CouldNotTell(why) => why.clone(),
            _ => None,
        };
        let troubles: Option<Vec<String>> = rivals.iter().map(trouble).collect();
        self.set_stale(troubles.map(|whys| whys.join("; ")));
        let place = |(attempt, observation): &Rival<'_, '_>| match observation {
            Observation::Seen(seen) if let Some(why) = &seen.row.reason => {
                format!("{} ({why})", attempt.cluster)
            }
            Observation::CouldNotTell(Some(_)) => format!("{} (not answering)", attempt.cluster),
            _ => attempt.cluster.clone(),
        };
        let places: Vec<String> = rivals.iter().map(place).collect();
        self.job.hold = false;
        self.enter(State::Pending, Some(format!("racing on {}", places.join(", "))));
        if let Some((attempt, _)) = rivals.iter().max_by_key(|(attempt, _)| attempt.sent_at) {
            self.job.cluster = attempt.cluster.clone();
        }
    }
}
