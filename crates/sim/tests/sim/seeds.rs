//! A few random episodes. `scripts/sim` plays many more.

use clap::Parser;
use fastrand::Rng;
use onequeue_sim::episode::play;
use onequeue_sim::scenario::{Action, Scenario};
use onequeue_sim::totals::{Counter, Totals};
use onequeue_sim::world::Fault;
use onequeue_sim::{Options, run};

use crate::story::Ending;

fn destroys_evidence(action: &Action) -> bool {
    match action {
        Action::Fault(fault) => matches!(
            fault,
            Fault::Crash(..) | Fault::Failover(..) | Fault::SpoolPurge(_) | Fault::SpoolStale(_)
        ),
        other => matches!(other, Action::Restore | Action::ActDirectly(..)),
    }
}

/// This build cannot replay an episode exactly, so a rare violation would only make it flaky. The
/// faults that lead to rare cases are therefore left to `scripts/sim`.
#[test]
fn random_episodes_that_keep_their_evidence_break_no_promise() {
    let mut totals = Totals::default();
    for seed in 0..8 {
        let mut scenario = Scenario::new(&mut Rng::with_seed(seed), 30);
        scenario.actions.retain(|(_, action)| !destroys_evidence(action));
        scenario.flakiness.crashes_after_stops = 0.0;
        let ending = Ending(play(scenario, seed).unwrap());
        assert!(ending.0.violation.is_none(), "{:?}\n{}", ending.0.violation, ending.trace());
        totals.add(&ending.0.world.totals);
    }
    assert_eq!(totals.get(Counter::Jobs), 240);
    assert!(totals.get(Counter::DaemonKills) > 0 && totals.get(Counter::Completed) > 0, "{totals}");
}

#[test]
fn report_ends_with_a_line_of_totals() {
    let mut out = Vec::new();
    let has_passed = run(&Options::parse_from(["sim", "--seed=2", "--jobs=3"]), &mut out).unwrap();
    let out = String::from_utf8(out).unwrap();
    assert!(has_passed, "{out}");
    let last_line = out.lines().last().unwrap();
    assert!(last_line.starts_with("seed 2: jobs 3, episodes 1, violations 0,"), "{out}");
}
