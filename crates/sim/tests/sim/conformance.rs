//! The adapters' conformance suite, on the simulated schedulers.
//!
//! The real suite drives the binary with shell commands, so each promise is restated here under the
//! same name. A test fails if the real suite gains a promise that this file does not account for.

use onequeue_model::State;
use onequeue_sim::scenario::{Action, Request};
use onequeue_sim::time::{MINUTE, SECOND};
use onequeue_sim::totals::Counter;
use onequeue_sim::world::{ClusterSetup, Kind, OnTerm};

use crate::story::Story;

const REAL_SUITE: &str = include_str!("../../../onequeue/tests/it/conformance/promises.rs");
/// A simulated script has no files and no environment, and a simulated name is never quoted.
const ABOUT_REAL_PROCESSES: [&str; 3] = [
    "script_gets_its_submitters_variables_and_slurms",
    "drop_in_job_gets_the_missing_directories_of_its_output",
    "any_name_is_kept_and_stays_text",
];

fn stories() -> [Story; 3] {
    let without_accounting =
        ClusterSetup { has_accounting: false, ..ClusterSetup::usual("dev", Kind::Slurm) };
    [
        ClusterSetup::usual("alpha", Kind::Slurm),
        without_accounting,
        ClusterSetup::usual("cell", Kind::GridEngine),
    ]
    .map(Story::on)
}

#[test]
fn each_promise_of_the_real_suite_is_restated_or_concerns_real_processes() {
    let names = REAL_SUITE
        .lines()
        .filter_map(|line| Some(line.strip_prefix("pub fn ")?.split_once('(')?.0));
    let names: Vec<&str> = names.collect();
    assert!(names.len() > ABOUT_REAL_PROCESSES.len());
    for name in names.into_iter().filter(|name| !ABOUT_REAL_PROCESSES.contains(name)) {
        assert!(include_str!("conformance.rs").contains(&format!("fn {name}()")), "{name}");
    }
}

#[test]
fn script_gets_its_arguments_and_files_and_its_exit_code_is_the_outcome() {
    for mut story in stories() {
        let jobs = [0, 3, 99].map(|code| (story.submit_plain(SECOND, code), code));
        let ending = story.play(1);
        for (job, code) in jobs {
            ending.assert(
                job,
                if code == 0 { State::Completed } else { State::Failed },
                Some(code),
                1,
            );
        }
    }
}

#[test]
fn held_job_waits_until_it_is_released() {
    for mut story in stories() {
        let job = story.submit(&["--hold"], SECOND, &[(None, 0)]);
        story.request(MINUTE, job, Request::Release);
        let ending = story.play(1);
        ending.assert(job, State::Completed, Some(0), 1);
        assert!(ending.0.world.histories[job].runs[0].started_at > MINUTE);
    }
}

#[test]
fn job_that_is_cancelled_while_it_waits_never_runs() {
    for mut story in stories() {
        let job = story.submit(&["--hold"], SECOND, &[(None, 0)]);
        story.request(10 * SECOND, job, Request::Cancel);
        story.play(1).assert(job, State::Cancelled, None, 0);
    }
}

#[test]
fn cancelled_job_is_cancelled_even_if_its_script_exits_with_0() {
    for mut story in stories() {
        // Grid Engine sends KILL, which no script can trap.
        let exit_code = if story.0.site.clusters[0].kind == Kind::Slurm { 0 } else { 137 };
        let job = story.submit_plain(MINUTE, 0);
        story.0.scripts[job].on_term = OnTerm::ExitsWithZero(0);
        story.request(10 * SECOND, job, Request::Cancel);
        let ending = story.play(1);
        ending.assert(job, State::Cancelled, Some(exit_code), 1);
        assert_eq!(ending.0.dealings[job].outcomes, [State::Cancelled]);
    }
}

#[test]
fn each_task_of_an_array_runs_once_and_has_its_own_outcome() {
    for mut story in stories() {
        let indices = [0, 1, 2, 7];
        story.submit(&["--array=0-2,7"], SECOND, &indices.map(|index| (Some(index as u32), index)));
        let ending = story.play(1);
        for (script, index) in indices.into_iter().enumerate() {
            ending.assert(
                script,
                if index == 0 { State::Completed } else { State::Failed },
                Some(index),
                1,
            );
        }
    }
}

#[test]
fn requeued_job_runs_again_under_its_id() {
    for mut story in stories() {
        let job = story.submit_plain(MINUTE, 0);
        story.request(10 * SECOND, job, Request::Requeue);
        story.play(1).assert(job, State::Completed, Some(0), 2);
    }
}

#[test]
fn job_runs_once_wherever_its_submit_is_cut_short() {
    let mut repeated_submits = 0;
    for after_steps in 1..80 {
        for mut story in stories() {
            story.at(0, Action::Kill { after_steps, downtime: SECOND });
            let job = story.submit_plain(SECOND, 0);
            let ending = story.play(1);
            ending.assert(job, State::Completed, Some(0), 1);
            repeated_submits += ending.0.world.totals.get(Counter::RepeatedSubmits);
        }
    }
    assert!(repeated_submits > 0, "no kill came during a submit");
}

#[test]
fn job_that_ends_while_the_daemon_is_dead_has_its_true_outcome() {
    for mut story in stories() {
        let job = story.submit_plain(MINUTE, 5);
        story.at(10 * SECOND, Action::Kill { after_steps: 1, downtime: 10 * MINUTE });
        story.play(1).assert(job, State::Failed, Some(5), 1);
    }
}

#[test]
fn job_that_no_node_could_hold_is_refused_with_the_cause() {
    for mut story in stories() {
        story.submit(&["--cpus-per-task=9999"], SECOND, &[(None, 0)]);
        story.submit(&["--partition=nosuch"], SECOND, &[(None, 0)]);
        let ending = story.play(1);
        let trace = ending.trace();
        assert_eq!(ending.0.world.totals.get(Counter::Refused), 2, "{trace}");
        assert!(trace.contains("9999 CPUs") && trace.contains("nosuch"), "{trace}");
    }
}
