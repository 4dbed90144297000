//! Finds out whether a controller that crashed has forgotten that it ran a copy, or that the run ended.

use jiff::{SignedDuration, Timestamp};

use super::{CLOCK_SKEW, Pass};
use crate::{Hindrance, Job, JobCopy, NativeState, Row, Seen, Sighting, State};

/// Within this time of a controller's return, its nodes have told it of their jobs. They try every 15 s.
const NODES_REPORT: SignedDuration = SignedDuration::from_secs(60);

/// When to read a job's directory for an end that its controller, which has just started, forgot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootCheck {
    Needless,
    Later,
    Now,
}

impl BootCheck {
    pub fn of(job: &Job, sightings: &[Sighting<'_>], boot: Timestamp) -> Self {
        let active = job.copies.iter().zip(sightings).rfind(|(copy, _)| !copy.withdrawn);
        match active.filter(|_| job.state != State::Lost && !job.is_adopted()) {
            None => Self::Needless,
            // A requeue shows its time only once the last run has been cleared away.
            Some((_, Sighting::Seen(seen))) if seen.row.state == NativeState::Finishing => {
                Self::Later
            }
            Some((_, Sighting::Seen(seen))) if job.state.is_final() => match seen.row.state {
                _ if seen.asked_at < boot => Self::Later,
                NativeState::Pending => Self::Now,
                _ => Self::Needless,
            },
            // It can have run, and ended, before its claim was ever read.
            Some((copy, Sighting::Seen(Seen { row, asked_at, .. }))) => {
                let has_started = row.restarts > 0 || row.started_at.is_some();
                match has_started || copy.claim.is_some() {
                    true => Self::Now,
                    // A listing from before the crash says nothing of its last moments.
                    false if *asked_at < boot => Self::Later,
                    false => Self::Needless,
                }
            }
            Some(_) => Self::Later,
        }
    }
}

/// A requeue renews a job's submit time.
fn is_requeued_soon_after(boot: Timestamp, row: &Row) -> bool {
    let after = row.submitted_at.duration_since(boot);
    row.state == NativeState::Pending && (SignedDuration::ZERO..NODES_REPORT).contains(&after)
}

impl Pass<'_> {
    /// An outcome that has been told stands, whatever becomes of a copy that a crash has revived.
    pub(super) fn notice_forgotten_end(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) {
        let (Sighting::Seen(Seen { row, .. }), Some(ended_at)) = (sighting, self.job.ended_at)
        else {
            return;
        };
        if !copy.run_forgotten && copy.claim.is_some() {
            let boot =
                self.evidence.booted_at.filter(|it| ended_at.duration_since(*it) <= CLOCK_SKEW);
            copy.run_forgotten = match copy.job_restarts() > self.job.restarts {
                true => {
                    copy.current_claim().is_none()
                        && boot.is_some_and(|it| is_requeued_soon_after(it, row))
                }
                false => row.state.is_live(),
            };
            if copy.run_forgotten {
                self.note(format!(
                    "{} has forgotten the end, so its copy is removed",
                    copy.cluster
                ));
            }
        }
        if copy.run_forgotten {
            self.shut(copy);
        }
    }

    pub(super) fn notice_forgotten_run(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) {
        let (Some(claim), Sighting::Seen(seen), false) =
            (&copy.claim, sighting, copy.run_forgotten)
        else {
            return;
        };
        let (row, receipt) = (seen.row, self.spool().and_then(|spool| spool.receipt.as_ref()));
        let ended_before = receipt
            .is_some_and(|it| self.wall(seen.asked_at).duration_since(it.ended_at) > CLOCK_SKEW);
        let is_uninterrupted = self.spool().is_some_and(|spool| spool.stated_end.is_none());
        let ended_by_itself = receipt.filter(|it| it.signals.is_empty() && is_uninterrupted);
        let ended_before_boot = |boot: &Timestamp| {
            ended_by_itself.is_some_and(|it| it.ended_at.duration_since(*boot) <= CLOCK_SKEW)
        };
        let boot = self.evidence.booted_at.filter(ended_before_boot);
        // The mark stands until the directory can be read.
        let overstayed = copy.overstays_since.take_if(|_| self.spool().is_some());
        copy.run_forgotten = match row.restarts.checked_sub(claim.restart) {
            Some(0) if row.state == NativeState::Running && ended_by_itself.is_some() => {
                let since = overstayed.filter(|since| boot.is_none_or(|boot| boot <= *since));
                copy.overstays_since = since.or(boot.map(|boot| seen.asked_at.max(boot)));
                since.is_some_and(|since| seen.asked_at.duration_since(since) > NODES_REPORT)
            }
            Some(0) => ended_before && row.state.as_state().is_some_and(State::is_waiting),
            // A node refuses to launch a job twice, and that counts as a restart. After a true
            // requeue it would be the second.
            Some(1) if row.hindrance == Hindrance::FalseStart => true,
            // A job that its node no longer has is requeued. So may one be that failed, by the site's rule.
            Some(1) if ended_by_itself.is_some_and(|it| it.exit_code == 0) => {
                overstayed.is_some() || boot.is_some_and(|it| is_requeued_soon_after(it, row))
            }
            _ => false,
        };
        if copy.run_forgotten {
            self.job.started_at = Some(claim.at);
            self.note(format!("{} has forgotten the run, and would launch it again", copy.cluster));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::advance::{Evidence, Rules, SpoolContents, SpoolView, advance};
    use crate::gate::Claim;
    use crate::{Receipt, Sending, Token};

    /// Its time, the boot that is news, and when the job was requeued if it no longer runs.
    type Listed = (i64, Option<i64>, Option<i64>);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// The state of a job whose script ended at 10 s, and whether its run counts as forgotten.
    fn after(receipt: (i32, Option<&str>), listings: &[Listed]) -> (State, bool) {
        after_state(State::Running, receipt, listings)
    }

    fn after_state(
        state: State,
        (exit_code, signal): (i32, Option<&str>),
        listings: &[Listed],
    ) -> (State, bool) {
        let (token, native_id) = (Token::from_random(1), "7".to_owned());
        let claim =
            Claim { token: token.clone(), native_id, restart: 0, at: at(1), host: "n".into() };
        let (token, claim, sending) = (Some(token), Some(claim), Sending::Accepted);
        let copies = vec![JobCopy { token, claim, sending, ..JobCopy::default() }];
        let spool = Some(Default::default());
        let mut job = Job {
            state,
            ended_at: state.is_final().then(|| at(10)),
            copies,
            spool,
            ..Job::default()
        };
        let signals = signal.iter().map(|it| it.to_string()).collect();
        let receipt = Some(Receipt { exit_code, ended_at: at(10), signals, error: None });
        for &(second, boot, requeued) in listings {
            let row = Row {
                native_id: "7".into(),
                state: requeued.map_or(NativeState::Running, |_| NativeState::Pending),
                restarts: requeued.is_some().into(),
                submitted_at: at(requeued.unwrap_or(0)),
                ..Row::default()
            };
            let seen = Seen { member: "", row: &row, asked_at: at(second), live_on: Vec::new() };
            let contents = SpoolContents { receipt: receipt.clone(), ..Default::default() };
            let evidence = Evidence {
                spool: Some(SpoolView::Read(contents)),
                booted_at: boot.map(at),
                ..Evidence::new(vec![Sighting::Seen(seen)], &|_, _| String::new())
            };
            let rules = Rules { evidence_wait: SignedDuration::ZERO };
            job = advance(&job, &evidence, &rules, at(second)).job;
        }
        (job.state, job.copies[0].run_forgotten)
    }

    #[test]
    fn check_after_a_boot_needs_no_known_claim_and_outlasts_the_clearing_of_a_run() {
        let spool = Some(Default::default());
        let job = Job { copies: vec![JobCopy::default()], spool, ..Job::default() };
        let check_after = |boot, state, restarts, started_at| {
            let row = Row { state, restarts, started_at, ..Row::default() };
            let seen = Seen { member: "", row: &row, asked_at: at(9), live_on: Vec::new() };
            BootCheck::of(&job, &[Sighting::Seen(seen)], at(boot))
        };
        let check = |state, restarts, started_at| check_after(5, state, restarts, started_at);
        assert_eq!(check_after(10, NativeState::Pending, 0, None), BootCheck::Later);
        assert_eq!(check(NativeState::Pending, 0, None), BootCheck::Needless);
        assert_eq!(check(NativeState::Running, 0, Some(at(1))), BootCheck::Now);
        assert_eq!(check(NativeState::Finishing, 1, Some(at(1))), BootCheck::Later);
        assert_eq!(check(NativeState::Pending, 1, None), BootCheck::Now);
        assert_eq!(BootCheck::of(&job, &[Sighting::CouldNotTell(None)], at(5)), BootCheck::Later);
    }

    #[test]
    fn ended_run_that_is_listed_as_running_is_given_up_only_a_minute_after_the_last_boot() {
        let (clean, first, late) = ((0, None), (20, Some(15), None), (81, None, None));
        assert_eq!(after(clean, &[first, (30, Some(15), None), late]), (State::Ending, true));
        assert_eq!(after(clean, &[first, (79, None, None)]), (State::Ending, false));
        assert_eq!(after(clean, &[first, (70, Some(69), None), late]), (State::Ending, false));
        assert_eq!(after(clean, &[(20, Some(2), None), late]), (State::Running, false));
        assert_eq!(after((0, Some("TERM")), &[first, late]), (State::Running, false));
    }

    #[test]
    fn outcome_stands_unless_a_requeue_has_nothing_to_do_with_a_crash() {
        let after = |listings| after_state(State::Failed, (3, None), listings);
        assert_eq!(after(&[(20, None, None), (21, None, Some(21))]), (State::Failed, true));
        assert_eq!(after(&[(30, Some(15), Some(28))]), (State::Failed, true));
        assert_eq!(after(&[(30, Some(2), Some(28))]), (State::Pending, false));
        assert_eq!(after(&[(900, Some(15), Some(800))]), (State::Pending, false));
    }

    #[test]
    fn requeue_is_barred_only_where_a_boot_has_lost_a_clean_end() {
        let (clean, barred, stands) = ((0, None), (State::Ending, true), (State::Pending, false));
        assert_eq!(after(clean, &[(30, Some(15), Some(28))]), barred);
        assert_eq!(after(clean, &[(30, None, Some(28)), (70, Some(15), Some(28))]), barred);
        assert_eq!(after(clean, &[(20, Some(15), None), (78, None, Some(77))]), barred);
        assert_eq!(after(clean, &[(30, Some(2), Some(28))]), stands);
        assert_eq!(after(clean, &[(30, Some(15), Some(12))]), stands);
        assert_eq!(after(clean, &[(900, Some(15), Some(800))]), stands);
        assert_eq!(after((3, None), &[(30, Some(15), Some(28))]), stands);
        assert_eq!(after((0, Some("TERM")), &[(30, Some(15), Some(28))]), stands);
    }
}
