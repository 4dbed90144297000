//! Faults that the simulation has found. Each story is played with enough seeds to meet the timing
//! that the fault needs, and the checker judges every play.

use onequeue_model::State;
use onequeue_sim::scenario::{Action, Condition, Request};
use onequeue_sim::time::{MINUTE, Millis, SECOND};
use onequeue_sim::world::{ClusterSetup, Command, Fault, Kind, OnTerm, Twist};

use crate::story::{Story, TEACH, assert_some_play_shows, plays, plays_of, slurm};

fn grid_engine() -> ClusterSetup {
    ClusterSetup::usual("cell", Kind::GridEngine)
}

#[test]
fn job_whose_final_receipt_is_seen_only_after_its_requeue_runs_once() {
    let cluster = ClusterSetup { requeue_delay: 2 * MINUTE, ..slurm() };
    let endings = plays(&cluster, 8 * SECOND, |story, _| {
        story.at(8 * SECOND, Action::Fault(Fault::Crash(0, 13 * SECOND)));
        story.at(8 * SECOND, Action::Fault(Fault::SpoolStale(MINUTE)));
        story.at(22 * SECOND, Action::Fault(Fault::Preemption(0)));
    });
    assert_some_play_shows(&endings, "the gate stops launch");
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
}

#[test]
fn native_requeue_of_an_ended_job_that_starts_while_the_daemon_is_dead_is_left_running() {
    let cluster = ClusterSetup { lists_ended_for: 5 * MINUTE, ..slurm() };
    // One of these kills comes between opening the gate and recording that the job waits again.
    for after_steps in 1..80 {
        let mut story = Story::on(cluster.clone());
        story.submit_plain(MINUTE, 0);
        story.at(70 * SECOND, Action::ActDirectly(0, Command::Requeue));
        story.at(70 * SECOND, Action::Kill { after_steps, downtime: 30 * SECOND });
        assert!(story.play(1).0.world.histories[0].runs.iter().all(|run| !run.was_signalled));
    }
}

#[test]
fn script_that_is_slow_to_stop_is_not_completed_when_its_controller_forgets_the_preemption() {
    let endings = plays(&slurm(), 2 * MINUTE, |story, _| {
        story.0.scripts[0].on_term = OnTerm::ExitsWithZero(20 * SECOND);
        story.at(9 * SECOND, Action::Kill { after_steps: 1, downtime: 8 * SECOND });
        story.at(10 * SECOND, Action::Fault(Fault::Preemption(0)));
        story.at(10 * SECOND + 1, Action::Fault(Fault::Crash(0, 2 * SECOND)));
    });
    endings.iter().for_each(|ending| ending.assert(0, State::Lost, None, 1));
}

#[test]
fn job_that_runs_out_of_memory_says_so_though_its_controller_forgets_the_launch() {
    let endings = plays(&slurm(), 8 * SECOND, |story, _| {
        story.0.scripts[0].twist = Some(Twist::RunsOutOfMemory);
        story.at(2500, Action::Fault(Fault::Crash(0, MINUTE)));
    });
    assert_some_play_shows(&endings, "back to Some(Pending)");
    for ending in endings.iter().filter(|ending| ending.trace().contains("launch 1: Memory")) {
        ending.assert(0, State::OutOfMemory, Some(137), 1);
    }
}

#[test]
fn job_that_qdel_kills_between_its_launch_and_the_gate_is_not_submitted_again() {
    // The way to the gate takes a tenth of a second, so many jobs are deleted, each at its own time.
    let endings = plays(&ClusterSetup { slots: 20, ..grid_engine() }, MINUTE, |story, _| {
        for job in 0..20 {
            if job > 0 {
                story.submit_plain(MINUTE, 0);
            }
            story.at(2 * SECOND + 150 * job as Millis, Action::ActDirectly(job, Command::Cancel));
        }
    });
    assert_some_play_shows(&endings, "it was killed first");
    let mut histories = endings.iter().flat_map(|ending| &ending.0.world.histories);
    assert!(histories.all(|history| history.submits.len() == 1));
}

#[test]
fn requeue_waits_for_a_preempted_run_that_is_slow_to_stop() {
    let endings = plays(&slurm(), MINUTE, |story, _| {
        story.0.scripts[0].on_term = OnTerm::Ignores;
        story.at(10 * SECOND, Action::Fault(Fault::Preemption(0)));
        story.request(17 * SECOND, 0, Request::Requeue);
    });
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 2));
}

#[test]
fn job_that_is_held_after_its_second_restart_on_grid_engine_can_be_released() {
    let endings = plays(&grid_engine(), MINUTE, |story, _| {
        story.at(10 * SECOND, Action::Fault(Fault::Preemption(0)));
        story.at(20 * SECOND, Action::Fault(Fault::Preemption(0)));
        for delay in (100..=600).step_by(50) {
            story.at(20 * SECOND + delay, Action::ActDirectly(0, Command::Hold));
        }
    });
    assert_some_play_shows(&endings, "as held");
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 3));
}

#[test]
fn job_ends_though_its_controller_forgets_the_launch_and_its_directory_is_purged() {
    let endings = plays(&ClusterSetup { slots: 10, ..slurm() }, MINUTE, |story, _| {
        // The jobs are saved as waiting, and start only just before the crash.
        for job in 1..10 {
            story.submit(&["--hold"], MINUTE, &[(None, 0)]);
            story.request(10 * SECOND, job, Request::Release);
        }
        story.at(13 * SECOND, Action::Fault(Fault::Crash(0, SECOND)));
        story.at(13_500, Action::Fault(Fault::SpoolPurge(1.0)));
        for job in 1..10 {
            story.at(14_001, Action::ActDirectly(job, Command::Release));
        }
    });
    assert_some_play_shows(&endings, "HeldAfterFailedLaunch");
}

#[test]
fn race_whose_directory_is_purged_comes_to_an_end() {
    let endings = plays(&slurm(), SECOND, |story, _| {
        story.0.site.clusters.push(ClusterSetup { name: "teach".to_owned(), ..slurm() });
        story.0.jobs[0].options.extend(["--clusters=dev,teach", "--route=race"].map(str::to_owned));
        story.0.jobs[0].is_race = true;
        story.at(500, Action::Fault(Fault::SpoolPurge(1.0)));
    });
    assert_some_play_shows(&endings, "racing on");
}

#[test]
fn ended_job_that_a_crashed_controller_lists_again_is_not_adopted() {
    let endings = plays(&slurm(), SECOND, |story, number| {
        // A request with a filter makes the daemon poll, so that it soon sees the purge.
        for time in (13 * SECOND..19 * SECOND).step_by(500) {
            story.request(time, 0, Request::CancelOn(0));
        }
        story.at(14 * SECOND + 150 * number, Action::Fault(Fault::Crash(0, SECOND)));
    });
    assert_some_play_shows(&endings, "the daemon removes its directory");
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
}

#[test]
fn success_in_accounting_does_not_hide_a_preemption_that_the_controller_forgot() {
    let endings = plays(&slurm(), 2 * MINUTE, |story, _| {
        story.0.scripts[0].on_term = OnTerm::ExitsWithZero(8 * SECOND);
        story.at(8 * SECOND, Action::Kill { after_steps: 1, downtime: MINUTE });
        story.at(10 * SECOND, Action::Fault(Fault::Preemption(0)));
        story.at(10 * SECOND + 1, Action::Fault(Fault::Crash(0, 2 * SECOND)));
    });
    endings.iter().for_each(|ending| ending.assert(0, State::Lost, None, 1));
}

#[test]
fn race_gets_no_new_attempt_once_its_directory_is_purged_under_a_running_one() {
    let endings = plays(&ClusterSetup { slots: 20, ..slurm() }, MINUTE, |story, number| {
        story.0.site.clusters.push(ClusterSetup { name: "teach".to_owned(), slots: 20, ..slurm() });
        for job in 0..10 {
            if job > 0 {
                story.submit_plain(MINUTE, 0);
            }
            story.0.jobs[job]
                .options
                .extend(["--clusters=dev,teach", "--route=race"].map(str::to_owned));
            story.0.jobs[job].is_race = true;
        }
        story.at(2 * SECOND + 100 * number, Action::Fault(Fault::SpoolPurge(1.0)));
    });
    assert_some_play_shows(&endings, "its directory is purged");
}

#[test]
fn run_keeps_its_receipt_when_the_controller_forgets_a_requeue_that_came_after_its_end() {
    let cluster = ClusterSetup { lists_ended_for: 5 * MINUTE, ..slurm() };
    let endings = plays(&cluster, 8 * SECOND, |story, _| {
        story.at(8 * SECOND, Action::Fault(Fault::Crash(0, 13 * SECOND)));
        story.at(24 * SECOND, Action::Fault(Fault::Preemption(0)));
        story.at(26 * SECOND, Action::Fault(Fault::Crash(0, 2 * SECOND)));
    });
    assert_some_play_shows(&endings, "back to Some(Running)");
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
}

#[test]
fn refused_relaunch_does_not_fail_a_script_that_exited_with_0() {
    // Few seeds lead to the refusal, so the story is played with the crash at several times.
    let with_crash_at = |time| {
        plays(&slurm(), 4 * SECOND, move |story, _| {
            story.0.scripts[0].twist = Some(Twist::SignalsItsGroup);
            story.at(time, Action::Fault(Fault::Crash(0, 6 * SECOND)));
        })
    };
    let endings: Vec<_> = (2..=8).map(|half| half * SECOND / 2).flat_map(with_crash_at).collect();
    assert_some_play_shows(&endings, "fails: Code(1)");
    assert!(endings.iter().all(|ending| !ending.0.dealings[0].outcomes.contains(&State::Failed)));
}

#[test]
fn job_that_was_seen_waiting_again_is_not_preempted_when_its_controller_forgets_it() {
    let endings = plays(&slurm(), MINUTE, |story, _| {
        story.0.scripts[0].on_term = OnTerm::ExitsWithZero(500);
        story.at(2 * SECOND, Action::Fault(Fault::Preemption(0)));
        story.at(3500, Action::Fault(Fault::Crash(0, SECOND)));
    });
    assert_some_play_shows(&endings, "back to None");
}

#[test]
fn held_job_that_is_to_move_can_be_released_after_its_directory_is_purged() {
    let mut story = Story::on(slurm());
    story.0.site.clusters.push(ClusterSetup { name: "teach".to_owned(), ..slurm() });
    let job = story.submit(&["--hold"], SECOND, &[(None, 0)]);
    story.at(10 * SECOND, Action::Fault(Fault::SpoolPurge(1.0)));
    story.request(20 * SECOND, job, Request::MoveTo(1));
    story.request(30 * SECOND, job, Request::Release);
    story.play(1).assert(job, State::Completed, Some(0), 1);
}

#[test]
fn job_is_not_submitted_again_on_a_failed_launch_that_only_accounting_shows() {
    let endings = plays(&slurm(), SECOND, |story, number| {
        // While the daemon is down, the job runs, is requeued by a controller that forgot its end,
        // and fails to launch because its directory is gone.
        story.submit(&["--hold"], 8 * SECOND, &[(None, 0)]);
        story.at(5 * SECOND, Action::Kill { after_steps: 1, downtime: 10 * MINUTE });
        story.at(20 * SECOND, Action::ActDirectly(1, Command::Release));
        story.at(28 * SECOND + 150 * number, Action::Fault(Fault::Crash(0, SECOND)));
        story.at(35 * SECOND, Action::Fault(Fault::SpoolPurge(1.0)));
    });
    assert_some_play_shows(&endings, "CouldNotOpenLog");
}

#[test]
fn run_counts_though_its_controller_has_taken_back_a_restart() {
    let endings = plays_of(|number| {
        // In a federation, a lower count in a listing proves nothing, so only the claim can tell.
        let federation = vec![0, 1];
        let origin =
            ClusterSetup { slots: 20, lists_ended_for: 10 * MINUTE, federation, ..slurm() };
        let sibling =
            ClusterSetup { name: "beta".to_owned(), slots: 1, has_file: false, ..origin.clone() };
        let mut story = Story::on(origin);
        story.0.site.clusters.push(sibling);
        story.0.flakiness.launch_failures = 0.5;
        let crash_at = 12 * SECOND + 50 * number;
        story.at(crash_at, Action::Fault(Fault::Crash(0, SECOND)));
        story.at(crash_at, Action::Kill { after_steps: 1, downtime: 2 * MINUTE });
        for _ in 0..10 {
            let job = story.submit_at(0, &["--hold"], SECOND);
            story.request(10 * SECOND, job, Request::Release);
            story.at(crash_at + 2 * SECOND, Action::ActDirectly(job, Command::Release));
        }
        story
    });
    assert_some_play_shows(&endings, "launch failed requeued held");
}

#[test]
fn script_that_exits_while_its_controller_is_frozen_runs_once_though_a_preemption_follows() {
    let endings = plays(&slurm(), 10 * SECOND, |story, _| {
        story.at(9 * SECOND, Action::Fault(Fault::Freeze(0, 9 * SECOND)));
        story.at(18 * SECOND + 1, Action::Fault(Fault::Preemption(0)));
    });
    assert_some_play_shows(&endings, "Preemption");
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
}

#[test]
fn preempted_script_that_exits_with_0_at_once_is_not_completed_when_its_controller_crashes() {
    let endings = plays(&slurm(), MINUTE, |story, _| {
        story.0.scripts[0].on_term = OnTerm::ExitsWithZero(2 * SECOND);
        story.at(20 * SECOND, Action::Fault(Fault::Preemption(0)));
        story.at(20 * SECOND + 1, Action::Fault(Fault::Crash(0, SECOND)));
    });
    endings.iter().for_each(|ending| ending.assert(0, State::Lost, None, 1));
}

#[test]
fn waiting_job_on_grid_engine_is_submitted_again_after_its_directory_is_purged() {
    let endings = plays_of(|_| {
        let mut story = Story::on(grid_engine());
        let job = story.submit_at(0, &["--hold"], SECOND);
        story.at(10 * SECOND, Action::Fault(Fault::SpoolPurge(1.0)));
        story.request(20 * SECOND, job, Request::Release);
        story
    });
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
}

#[test]
fn dependent_job_ends_though_its_directory_is_purged_while_it_waits() {
    for (condition, state, exit_code, runs) in [
        (Condition::AfterOk, State::Completed, Some(0), 1),
        (Condition::AfterNotOk, State::Cancelled, None, 0),
    ] {
        let mut story = Story::on_dev_and_teach(2);
        let parent = story.submit_at(0, &["--clusters=dev", "--hold"], MINUTE);
        let child = story.submit_at(5 * SECOND, &["--clusters=dev"], MINUTE);
        story.0.jobs[child].dependency = Some((condition, parent));
        story.at(20 * SECOND, Action::Fault(Fault::SpoolPurge(1.0)));
        story.request(30 * SECOND, child, Request::MoveTo(TEACH));
        story.request(40 * SECOND, parent, Request::Release);
        story.play(1).assert(child, state, exit_code, runs);
    }
}

#[test]
fn requeue_waits_for_a_run_that_is_slow_to_stop_when_its_controller_forgets_the_job() {
    let endings = plays(&slurm(), 2 * MINUTE, |story, number| {
        story.0.scripts[0].on_term = OnTerm::ExitsWithZero(25 * SECOND);
        story.request(2 * SECOND, 0, Request::Requeue);
        story.at(2500 + 50 * number, Action::Fault(Fault::Crash(0, 2 * SECOND)));
    });
    assert_some_play_shows(&endings, "once its last run has stopped");
}

#[test]
fn submit_that_is_repeated_while_the_first_fails_gets_no_id_of_a_rejected_job() {
    let endings = plays_of(|number| {
        let mut story = Story::on(slurm());
        story.at(SECOND, Action::Fault(Fault::SpoolFull(20 * SECOND)));
        let job = story.submit_at(5 * SECOND, &[], MINUTE);
        story.at(5 * SECOND + 5 * number, Action::Submit(job)).at(MINUTE, Action::Submit(job));
        story
    });
    assert_some_play_shows(&endings, "No space left on device");
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
}

#[test]
fn dependent_job_ends_though_its_controller_forgets_that_it_was_let_start() {
    let endings = plays(&slurm(), 10 * SECOND, |story, number| {
        let child = story.submit_at(SECOND, &[], MINUTE);
        story.0.jobs[child].dependency = Some((Condition::AfterAny, 0));
        story.at(13 * SECOND + 200 * number, Action::Fault(Fault::Crash(0, 2 * SECOND)));
    });
    assert_some_play_shows(&endings, "it has started, yet dev lists it as waiting");
}
