//! Finds out whether a controller that crashed has forgotten that it ran a copy, or that the run ended.

use jiff::SignedDuration;

use super::{CLOCK_SKEW, Pass};
use crate::{Hindrance, JobCopy, NativeState, Seen, Sighting, State};

/// Within this time of a controller's return, its nodes have told it of their jobs. They try every 15 s.
const NODES_REPORT: SignedDuration = SignedDuration::from_secs(60);

impl Pass<'_> {
    pub(super) fn notice_forgotten_run(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) {
        let (Some(claim), Sighting::Seen(seen), false) =
            (&copy.claim, sighting, copy.run_forgotten)
        else {
            return;
        };
        let (row, receipt) = (seen.row, self.spool().and_then(|spool| spool.receipt.as_ref()));
        let ended_before =
            receipt.is_some_and(|it| seen.asked_at.duration_since(it.ended_at) > CLOCK_SKEW);
        let ended_by_itself = receipt.filter(|it| it.signals.is_empty());
        let overstayed = copy.overstays_since.take();
        copy.run_forgotten = match row.restarts.checked_sub(claim.restart) {
            Some(0) if row.state == NativeState::Running => {
                let is_new = ended_by_itself.is_some() && self.evidence.booted_at.is_some();
                copy.overstays_since = if is_new { Some(seen.asked_at) } else { overstayed };
                let long = |since| seen.asked_at.duration_since(since) > NODES_REPORT;
                ended_by_itself.is_some() && copy.overstays_since.is_some_and(long)
            }
            Some(0) => ended_before && row.state.as_state().is_some_and(State::is_waiting),
            // A node refuses to launch a job twice, and that counts as a restart. After a true
            // requeue it would be the second.
            Some(1) if row.hindrance == Hindrance::FalseStart => true,
            // A job that its node no longer has is requeued. So may one be that failed, by the site's rule.
            Some(1) => ended_by_itself.filter(|it| it.exit_code == 0).is_some_and(|it| {
                overstayed.is_some() || self.was_requeued_at_boot(seen, it.ended_at)
            }),
            _ => false,
        };
        if copy.run_forgotten {
            self.note(format!("{} has forgotten the run, and would launch it again", copy.cluster));
        }
    }

    /// A requeue renews a job's submit time.
    fn was_requeued_at_boot(&self, seen: &Seen<'_>, ended_at: jiff::Timestamp) -> bool {
        let is_uninterrupted = self.spool().is_some_and(|spool| spool.stated_end.is_none());
        self.evidence.booted_at.is_some_and(|boot| {
            let after = seen.row.submitted_at.duration_since(boot);
            is_uninterrupted
                && seen.row.state == NativeState::Pending
                && ended_at <= boot
                && (SignedDuration::ZERO..NODES_REPORT).contains(&after)
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::advance::{Evidence, Rules, SpoolContents, SpoolView, advance};
    use crate::gate::Claim;
    use crate::{Job, Receipt, Row, Sending, Token};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A job whose script ended at 10 s, after listings that have it running. Each has its time, and
    /// whether it is the first since a boot.
    fn after(signals: &[&str], listings: &[(i64, bool)]) -> (State, bool) {
        let (token, native_id) = (Token::from_random(1), "7".to_owned());
        let claim =
            Claim { token: token.clone(), native_id, restart: 0, at: at(1), host: "n".into() };
        let (token, claim, sending) = (Some(token), Some(claim), Sending::Accepted);
        let copies = vec![JobCopy { token, claim, sending, ..JobCopy::default() }];
        let spool = Some(Default::default());
        let mut job = Job { state: State::Running, copies, spool, ..Job::default() };
        let row = Row { native_id: "7".into(), state: NativeState::Running, ..Row::default() };
        let signals: Vec<String> = signals.iter().map(|it| it.to_string()).collect();
        let receipt = Some(Receipt { exit_code: 0, ended_at: at(10), signals, error: None });
        for &(second, is_first) in listings {
            let seen = Seen { member: "", row: &row, asked_at: at(second), live_on: Vec::new() };
            let contents = SpoolContents { receipt: receipt.clone(), ..Default::default() };
            let evidence = Evidence {
                spool: Some(SpoolView::Read(contents)),
                booted_at: is_first.then(|| at(second)),
                ..Evidence::new(vec![Sighting::Seen(seen)], &|_, _| String::new())
            };
            let rules = Rules { evidence_wait: SignedDuration::ZERO };
            job = advance(&job, &evidence, &rules, at(second)).job;
        }
        (job.state, job.copies[0].run_forgotten)
    }

    #[test]
    fn ended_run_that_is_listed_as_running_is_given_up_only_a_minute_after_the_last_boot() {
        assert_eq!(after(&[], &[(20, true), (81, false)]), (State::Ending, true));
        assert_eq!(after(&[], &[(20, true), (79, false)]), (State::Ending, false));
        assert_eq!(after(&[], &[(20, true), (70, true), (81, false)]), (State::Ending, false));
        assert_eq!(after(&[], &[(20, false), (900, false)]), (State::Running, false));
        assert_eq!(after(&["TERM"], &[(20, true), (900, false)]), (State::Running, false));
    }
}
