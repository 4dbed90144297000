//! The three promises, under seeded random sequences of faults.
#![cfg(test)]

mod world;

use onequeue_model::order::Verb;
use onequeue_model::{NativeState, State};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use world::{Move, Run, Submit, World};

const POLL: Move = Move::Poll { answered: true };
const SUBMIT: Move = Move::Dispatch(Submit::Works);
const RECONCILE: Move = Move::Reconcile { dies_before_acting: false };

fn any_moves() -> impl Strategy<Value = Vec<Move>> {
    use Submit::*;
    let submits = vec![
        DaemonDiesAfterIntent,
        DaemonDiesAfterOpening,
        DaemonDiesAfterSending,
        AnswerIsLost,
        LandsLate,
        Works,
    ];
    let faults = vec![
        Move::Poll { answered: false },
        Move::Reconcile { dies_before_acting: true },
        Move::NativeCancel(0),
        Move::NativeCancel(143),
        Move::PreemptAndRequeue,
        Move::Forget,
        Move::Relaunch,
    ];
    let one = prop_oneof![
        4 => select(submits).prop_map(Move::Dispatch),
        4 => Just(POLL),
        4 => Just(RECONCILE),
        3 => Just(Move::Launch),
        1 => Just(Move::LateSubmitLands),
        2 => select(vec![Move::Exit(0), Move::Exit(3)]),
        2 => select(vec![Move::Sleep(5), Move::Sleep(130), Move::Sleep(400)]),
        2 => select(vec![Verb::Cancel, Verb::Hold, Verb::Release, Verb::Requeue]).prop_map(Move::Order),
        4 => select(faults),
    ];
    let group = prop_oneof![3 => one.prop_map(|one| vec![one]), 1 => Just(vec![POLL, RECONCILE])];
    prop::collection::vec(group, 0..60).prop_map(|groups| groups.concat())
}

/// Makes a move, and checks what must hold after any.
fn step(world: &mut World, step: Move) -> Result<(), TestCaseError> {
    let before = world.job.state;
    world.make(step);
    let (job, last_run) = (&world.job, world.runs.last());
    prop_assert!(world.runs.len() <= 1 + world.requeues, "run twice: {:?}", world.runs);
    let going = world.runs.iter().filter(|run| matches!(run, Run::Going { .. })).count();
    prop_assert!(going <= usize::from(!job.state.is_final()), "{:?} and {job:#?}", world.runs);
    if job.state == before {
        return Ok(());
    }
    let by_order = matches!(step, Move::Order(Verb::Requeue));
    prop_assert!(!before.is_final() || before == State::Lost || by_order, "{before}: {job:#?}");
    let is_true = match job.state {
        State::Completed => last_run == Some(&Run::Exited(0)),
        State::Failed => match last_run {
            Some(Run::Exited(code)) => *code != 0 && job.exit_code == Some(*code),
            run => run == Some(&Run::Stopped) && job.exit_code.is_some(),
        },
        State::Cancelled => world.cancelled,
        State::Lost => world.cancelled || world.forgotten || last_run == Some(&Run::Stopped),
        state => !state.is_final(),
    };
    prop_assert!(is_true, "after {:?}: {job:#?}", world.runs);
    prop_assert!(job.reason.is_some() || job.state == State::Running, "unexplained: {job:#?}");
    Ok(())
}

/// Makes the moves, lets the faults cease, and gives the job's end.
fn play(moves: &[Move]) -> Result<State, TestCaseError> {
    let mut world = World::new();
    moves.iter().try_for_each(|next| step(&mut world, *next))?;
    for _ in 0..14 {
        if world.job.state == State::Held {
            step(&mut world, Move::Order(Verb::Release))?;
        }
        for next in [POLL, RECONCILE, SUBMIT, Move::Launch, Move::Exit(0), Move::Sleep(40)] {
            step(&mut world, next)?;
        }
    }
    prop_assert!(world.job.state.is_final(), "{:#?}", world.job);
    prop_assert_eq!(world.find(NativeState::is_live), None, "{:#?}", world.job);
    Ok(world.job.state)
}

const LATE_AND_MISSED: [Move; 5] =
    [Move::Dispatch(Submit::LandsLate), POLL, RECONCILE, Move::Sleep(5), POLL];

#[test]
fn late_copy_that_the_gate_turns_away_is_replaced() {
    let rest = [RECONCILE, Move::LateSubmitLands, Move::Launch];
    assert_eq!(play(&[&LATE_AND_MISSED[..], &rest].concat()).unwrap(), State::Completed);
}

#[test]
fn late_copy_that_starts_after_the_listings_is_not_lost() {
    let rest = [Move::LateSubmitLands, Move::Launch, Move::Sleep(130), RECONCILE];
    assert_eq!(play(&[&LATE_AND_MISSED[..], &rest].concat()).unwrap(), State::Completed);
}

#[test]
fn hold_does_not_turn_a_requeue_into_a_cancel() {
    let (requeue, hold) = (Move::Order(Verb::Requeue), Move::Order(Verb::Hold));
    let running = [SUBMIT, Move::Launch, POLL, RECONCILE];
    let rest = [requeue, Move::PreemptAndRequeue, POLL, RECONCILE, hold];
    assert_eq!(play(&[&running[..], &rest].concat()).unwrap(), State::Completed);
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100_000,
        ..Config::with_cases(10_000)
    })]

    #[test]
    fn job_runs_at_most_once_ends_as_it_truly_did_and_leaves_no_copy(moves in any_moves()) {
        play(&moves)?;
    }
}
