//! The three promises, under seeded random sequences of faults and routing decisions.
#![cfg(test)]

mod cluster;
mod world;

use onequeue_model::control::JobAction;
use onequeue_model::routing::Route;
use onequeue_model::{NativeState, State, invariants};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use world::Move::At;
use world::{Act, Local, Move, Run, Submit, World};

const POLL: Local = Local::Poll { answered: true };
const SUBMIT: Local = Local::Dispatch(Submit::Works);
const RECONCILE: Move = Move::Reconcile(Act::AtOnce);

fn everywhere(local: Local) -> Vec<Move> {
    (0..world::NAMES.len()).map(|at| At(at, local)).collect()
}

fn any_moves() -> impl Strategy<Value = Vec<Move>> {
    use Submit::*;
    let submits = [
        DaemonDiesAfterIntent,
        OpenHangs,
        DaemonDiesAfterOpening,
        DaemonDiesAfterSending,
        AnswerIsLost,
        LandsLate,
        Rejected,
        Deferred,
        RejectedYetLands,
        DeferredYetLands,
        Works,
    ];
    let faults = vec![
        Local::Poll { answered: false },
        Local::NativeCancel(0),
        Local::NativeCancel(143),
        Local::PreemptAndRequeue,
        Local::Forget,
        Local::Relaunch,
        Local::FailedRelaunch,
        Local::ForgetEndAndRequeue,
        Local::Crash(2),
        Local::Crash(5),
        Local::Crash(9),
        Local::FailedLaunch,
        Local::ForgetFailedLaunch,
        Local::LaunchFailure,
        Local::LateSubmitLands,
    ];
    let changes = vec![
        Local::MoveHere,
        Local::ScopedCancel,
        Local::Drain(true),
        Local::Drain(false),
        Local::Fill(true),
        Local::Fill(false),
    ];
    let local = prop_oneof![
        5 => select(submits.map(Local::Dispatch).to_vec()),
        3 => Just(POLL),
        3 => Just(Local::Launch),
        2 => select(vec![Local::Exit(0), Local::Exit(3)]),
        5 => select(faults),
        2 => select(changes),
    ];
    let one = prop_oneof![
        20 => (0..world::NAMES.len(), local).prop_map(|(at, local)| At(at, local)),
        4 => Just(Move::Route),
        4 => Just(RECONCILE),
        2 => select(vec![Move::Reconcile(Act::DaemonDiesFirst), Move::Reconcile(Act::AppendsHang), Move::HungAppendLands]),
        2 => select(vec![Move::Sleep(5), Move::Sleep(130), Move::Sleep(400)]),
        1 => select(vec![JobAction::Cancel, JobAction::Hold, JobAction::Release, JobAction::Requeue]).prop_map(Move::Control),
        1 => Just(Move::CancelWaiting),
    ];
    let group = prop_oneof![
        8 => one.prop_map(|one| vec![one]),
        2 => Just([everywhere(POLL), vec![RECONCILE]].concat()),
        1 => Just([vec![Move::Route], everywhere(SUBMIT)].concat()),
    ];
    prop::collection::vec(group, 0..70).prop_map(|groups| groups.concat())
}

/// Makes a move, and checks what must hold after any.
fn step(world: &mut World, step: Move) -> Result<(), TestCaseError> {
    let earlier = world.job.clone();
    let before = earlier.state;
    world.make(step);
    let kept = invariants::check_transition(&earlier, &world.job);
    prop_assert_eq!(kept, Ok(()), "from {:#?} to {:#?}", earlier, world.job);
    let job = &world.job;
    let last_run = world.runs.last();
    prop_assert!(world.runs.len() <= 1 + world.requeues, "run twice: {:?}", world.runs);
    let going = world.runs.iter().filter(|run| matches!(run, Run::Going { .. })).count();
    prop_assert!(going <= usize::from(!job.state.is_final()), "{:?} and {job:#?}", world.runs);
    prop_assert!(!world.stopped_a_run_unasked, "a run was cancelled: {job:#?}");
    if job.state == before {
        return Ok(());
    }
    let is_requeue = matches!(step, Move::Control(JobAction::Requeue));
    prop_assert!(!before.is_final() || before == State::Lost || is_requeue, "{before}: {job:#?}");
    let is_true = match job.state {
        State::Completed => last_run == Some(&Run::Exited(0)),
        State::Failed => match (last_run, job.exit_code) {
            (_, None) => world.let_down,
            (Some(Run::Exited(code)), Some(told)) => *code != 0 && told == *code,
            (run, Some(_)) => run == Some(&Run::Stopped),
        },
        State::Cancelled => world.cancelled,
        State::Lost if matches!(last_run, Some(Run::Exited(_))) && world.requeues == 0 => false,
        State::Lost => {
            world.cancelled || world.forgotten || world.let_down || last_run == Some(&Run::Stopped)
        }
        state => !state.is_final(),
    };
    prop_assert!(is_true, "after {:?}: {job:#?}", world.runs);
    prop_assert!(job.reason.is_some() || job.state == State::Running, "unexplained: {job:#?}");
    Ok(())
}

/// Makes the moves, lets the faults cease, and gives the job's end.
fn play(clusters: usize, route: Route, moves: &[Move]) -> Result<State, TestCaseError> {
    let mut world = World::new(clusters, route);
    moves.iter().try_for_each(|next| step(&mut world, *next))?;
    let [resume, poll, submit, launch, exit] =
        [Local::Drain(false), POLL, SUBMIT, Local::Launch, Local::Exit(0)].map(everywhere);
    let round =
        [resume, poll, vec![RECONCILE, Move::Route], submit, launch, exit, vec![Move::Sleep(30)]]
            .concat();
    for _ in 0..20 {
        if world.job.state == State::Held {
            step(&mut world, Move::Control(JobAction::Release))?;
        }
        round.iter().try_for_each(|next| step(&mut world, *next))?;
    }
    prop_assert!(world.job.state.is_final(), "{:#?}", world.job);
    let live = world.clusters.iter().find_map(|cluster| cluster.find(NativeState::is_live));
    prop_assert_eq!(live, None, "{:#?}", world.job);
    Ok(world.job.state)
}

fn completes(clusters: usize, route: Route, parts: &[&[Move]]) {
    assert_eq!(play(clusters, route, &parts.concat()).unwrap(), State::Completed);
}

const LATE_AND_MISSED: [Move; 6] = [
    Move::Route,
    At(0, Local::Dispatch(Submit::LandsLate)),
    At(0, POLL),
    RECONCILE,
    Move::Sleep(5),
    At(0, POLL),
];
const LANDS_AND_LAUNCHES: [Move; 2] = [At(0, Local::LateSubmitLands), At(0, Local::Launch)];

#[test]
fn late_attempt_that_the_gate_turns_away_is_replaced() {
    completes(1, Route::Earliest, &[&LATE_AND_MISSED, &[RECONCILE], &LANDS_AND_LAUNCHES]);
}

#[test]
fn late_attempt_that_starts_after_the_listings_is_not_lost() {
    completes(
        1,
        Route::Earliest,
        &[&LATE_AND_MISSED, &LANDS_AND_LAUNCHES, &[Move::Sleep(130), RECONCILE]],
    );
}

#[test]
fn hold_does_not_turn_a_requeue_into_a_cancel() {
    let requeue = Move::Control(JobAction::Requeue);
    let hold = Move::Control(JobAction::Hold);
    let running = [Move::Route, At(0, SUBMIT), At(0, Local::Launch), At(0, POLL), RECONCILE];
    let rest = [requeue, At(0, Local::PreemptAndRequeue), At(0, POLL), RECONCILE, hold];
    completes(1, Route::Earliest, &[&running, &rest]);
}

#[test]
fn run_counts_though_its_controller_has_taken_back_a_restart() {
    let requeued = [Move::Route, At(0, SUBMIT), At(0, Local::FailedLaunch), At(0, POLL), RECONCILE];
    let run = [Local::ForgetFailedLaunch, Local::Launch, Local::Exit(0)].map(|local| At(0, local));
    completes(1, Route::Earliest, &[&requeued, &run]);
}

#[test]
fn refusal_ends_a_job_only_once_the_attempts_that_it_was_moved_from_cannot_start() {
    let refused = At(0, Local::Dispatch(Submit::Rejected));
    let moved = [Move::Route, At(1, SUBMIT), refused, At(0, Local::MoveHere), RECONCILE, RECONCILE];
    let moves = [&moved[..], &[At(1, Local::Launch)]].concat();
    assert_eq!(play(2, Route::Race, &moves).unwrap(), State::Failed);
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100_000,
        ..Config::with_cases(std::env::var("PROPTEST_CASES").map_or(10_000, |n| n.parse().unwrap()))
    })]

    #[test]
    fn job_runs_at_most_once_ends_as_it_truly_did_and_leaves_no_attempt(
        clusters in 1..=world::NAMES.len(),
        route in select(&Route::ALL[..]),
        moves in any_moves(),
    ) {
        play(clusters, route, &moves)?;
    }
}
