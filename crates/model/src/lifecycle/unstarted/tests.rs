use jiff::Timestamp;

use super::*;
use crate::Observation;
use crate::gate::Entry;
use crate::lifecycle::fixtures::{accepted_attempt, open_gate, own_job};
use crate::lifecycle::{AccountingAnswer, Evidence, Rules, SpoolContents, advance};

#[derive(Clone, Copy, Default)]
struct Signs {
    restarted: bool,
    array_listed: bool,
    id_reused: bool,
    cancel_accounted: bool,
    /// For how many seconds ended jobs were listed at the submit.
    listed_then: Option<u32>,
}

const RESTARTED: Signs = Signs {
    restarted: true,
    array_listed: false,
    id_reused: false,
    cancel_accounted: false,
    listed_then: None,
};

/// Whether a waiting attempt, last listed at 0 by a scheduler that keeps ended jobs for 10 s and
/// whose accounting has nothing, is submitted again after a listing without it. The times are in
/// milliseconds.
fn is_sent_again(asked: i64, answered: i64, signs: Signs) -> bool {
    let at = |ms| Timestamp::from_millisecond(ms).unwrap();
    let mut gate = open_gate();
    let mut job = own_job(Attempt { lists_ended_seconds: signs.listed_then, ..accepted_attempt() });
    let later = (1..5).map(|step| (answered + step, answered + step));
    for (asked, now) in [(asked, answered)].into_iter().chain(later) {
        let Signs { restarted, array_listed, id_reused, cancel_accounted, .. } = signs;
        let absent =
            Observation::Absent { oldest: at(asked), newest: at(asked), array_listed, id_reused };
        let evidence = Evidence {
            spool: Some(SpoolView::Read(SpoolContents {
                gate: gate.clone(),
                ..Default::default()
            })),
            accounting: AccountingAnswer::Answered(
                cancel_accounted.then(|| Record::of(Ending::Cancelled)),
            ),
            lists_ended_for: SignedDuration::from_secs(10),
            controllers: restarted.then(|| at(5000)).into_iter().collect(),
            ..Evidence::new(vec![absent], &|_, _| String::new())
        };
        let step =
            advance(&job, &evidence, &Rules { evidence_wait: SignedDuration::ZERO }, at(now));
        job = step.job;
        if step.actions.iter().any(|action| matches!(action, Action::Append { .. })) {
            gate.0.push(Entry::Closed);
        }
    }
    assert_ne!(job.state.is_final(), job.attempts[0].is_withdrawn(), "{job:#?}");
    job.attempts[0].is_withdrawn()
}

#[test]
fn vanished_attempt_is_sent_again_only_after_a_restart_and_if_its_cancel_would_still_be_listed() {
    assert!(is_sent_again(8000, 8100, RESTARTED));
    assert!(!is_sent_again(8000, 8100, Signs::default()));
    assert!(!is_sent_again(9500, 9600, RESTARTED));
    assert!(!is_sent_again(2000, 12_000, RESTARTED));
    assert!(!is_sent_again(8000, 8100, Signs { listed_then: Some(5), ..RESTARTED }));
    assert!(!is_sent_again(8000, 8100, Signs { cancel_accounted: true, ..RESTARTED }));
}

#[test]
fn id_that_a_restarted_controller_has_given_again_shows_a_loss_however_late() {
    assert!(is_sent_again(50_000, 50_100, Signs { id_reused: true, ..RESTARTED }));
    assert!(!is_sent_again(50_000, 50_100, Signs { id_reused: true, ..Signs::default() }));
}

#[test]
fn task_whose_array_is_still_listed_is_never_sent_again() {
    for asked in [1000, 50_000] {
        let signs = Signs { array_listed: true, id_reused: true, ..RESTARTED };
        assert!(!is_sent_again(asked, asked + 100, signs));
    }
}
