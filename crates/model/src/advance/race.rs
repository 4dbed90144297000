//! A job with several copies: the first to claim the gate becomes its only one.
//!
//! Nothing here ends a job or follows a run. It only brings the copies down to one, or to none for
//! a cancel, and leaves the rest to the next pass.

use super::{Action, Pass};
use crate::gate::Entry;
use crate::order::Verb;
use crate::{Ending, JobCopy, Sending, Sighting, State};

type Rival<'r, 'a> = (&'r mut JobCopy, &'a Sighting<'a>);

impl Pass<'_> {
    pub(super) fn race(&mut self, rivals: &mut [Rival<'_, '_>]) {
        rivals.iter_mut().for_each(|(copy, sighting)| self.read_claim(copy, sighting));
        if let Some(winner) = rivals.iter().find(|(copy, _)| copy.claim.is_some()) {
            let why = format!("{} started first", winner.0.label());
            for (copy, sighting) in rivals.iter_mut().filter(|(copy, _)| copy.claim.is_none()) {
                self.withdraw(copy, sighting, &why);
            }
            self.job.routing.targets.clear();
            return self.actions.push(Action::Again);
        }
        self.thin_out(rivals);
        self.close_to_unwanted(rivals);
        if rivals.iter().any(|(copy, _)| copy.withdrawn) {
            return self.actions.push(Action::Again);
        }
        self.report(rivals);
    }

    /// Marks the copies that are to go.
    fn thin_out(&mut self, rivals: &mut [Rival<'_, '_>]) {
        // If all are out, one is left for the next pass to find the cause of. A cancel comes last,
        // so that it is that one.
        rivals.sort_by_key(|(copy, _)| {
            copy.record.as_ref().is_some_and(|it| it.ending == Ending::Cancelled)
        });
        let mut staying = rivals.iter().filter(|(copy, _)| copy.unwanted.is_none()).count();
        for (copy, sighting) in rivals.iter_mut().filter(|(copy, _)| copy.unwanted.is_none()) {
            if self.job.ordered() == Some(Verb::Cancel) {
                copy.unwanted = Some("the job is cancelled".to_owned());
            } else if staying > 1 {
                self.give_up_if_hopeless(copy, sighting);
                self.give_up_if_out(copy);
                staying -= usize::from(copy.unwanted.is_some());
            }
        }
        match self.job.ordered() {
            Some(Verb::Hold) => {
                let staying = rivals.iter_mut().filter(|(copy, _)| copy.unwanted.is_none());
                staying
                    .skip(1)
                    .for_each(|(copy, _)| copy.unwanted = Some("the job is held".to_owned()));
            }
            Some(Verb::Release) => self.job.order = None,
            _ => {}
        }
    }

    fn give_up_if_out(&mut self, copy: &mut JobCopy) {
        // Only a look at the gate, later than the listing, shows that it did not run.
        if !copy.is_out() || self.spool().is_none() {
            return;
        }
        match (copy.record.as_ref().map(|record| record.ending), copy.sending.clone()) {
            (Some(Ending::Failed | Ending::NodeFail), _) => {
                copy.false_start = true;
                self.give_up(copy, "failed the job before its script started".to_owned());
            }
            (Some(_), _) => drop(self.give_up(copy, "ended its copy while that waited".to_owned())),
            (None, Sending::Unknown { why, refusal: true }) => {
                self.give_up(copy, format!("rejected the job: {why}"));
            }
            (None, _) => crate::dispatch::back_off(&mut self.job, self.now),
        }
        copy.unwanted.get_or_insert_with(|| "it is gone from its queue".to_owned());
    }

    /// Opens the gate to the other copies alone, and withdraws the unwanted ones once it is so.
    fn close_to_unwanted(&mut self, rivals: &mut [Rival<'_, '_>]) {
        let staying = rivals.iter().filter(|(copy, _)| copy.unwanted.is_none());
        let staying: Vec<_> = staying.filter_map(|(copy, _)| copy.token.clone()).collect();
        let entry = if staying.is_empty() { Entry::Shut } else { Entry::Open(staying) };
        for (copy, sighting) in rivals {
            let Some((why, token)) = copy.unwanted.clone().zip(copy.token.as_ref()) else {
                continue;
            };
            match self.spool() {
                Some(spool) if spool.gate.has_passed_over(token, copy.gate_index) => {
                    self.withdraw(copy, sighting, &why);
                }
                Some(_) => self.append(entry.clone()),
                None if self.evidence.spool.is_none() => self.actions.push(Action::Again),
                None => {}
            }
        }
    }

    fn report(&mut self, rivals: &[Rival<'_, '_>]) {
        let trouble = |(_, sighting): &Rival<'_, '_>| match sighting {
            Sighting::CouldNotTell(why) => why.clone(),
            _ => None,
        };
        let troubles: Option<Vec<String>> = rivals.iter().map(trouble).collect();
        self.set_stale(troubles.map(|whys| whys.join("; ")));
        let place = |(copy, sighting): &Rival<'_, '_>| match sighting {
            Sighting::Seen(seen) if let Some(why) = &seen.row.reason => {
                format!("{} ({why})", copy.cluster)
            }
            Sighting::CouldNotTell(Some(_)) => format!("{} (not answering)", copy.cluster),
            _ => copy.cluster.clone(),
        };
        let places: Vec<String> = rivals.iter().map(place).collect();
        self.job.hold = false;
        self.enter(State::Pending, Some(format!("racing on {}", places.join(", "))));
        if let Some((copy, _)) = rivals.iter().max_by_key(|(copy, _)| copy.sent_at) {
            self.job.cluster = copy.cluster.clone();
        }
    }
}
