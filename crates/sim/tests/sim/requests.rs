//! Requests that cross a submit, a refusal, a crash or each other.

use onequeue_model::State;
use onequeue_sim::scenario::{Action, Request, Target};
use onequeue_sim::time::{MINUTE, Millis, SECOND};
use onequeue_sim::world::{ClusterSetup, Command, Fault, Kind, Script};

use crate::story::{DEV, Ending, Story, TEACH, assert_some_play_shows, plays, plays_of, slurm};

#[test]
fn task_that_is_held_while_its_array_is_being_submitted_does_not_start() {
    let endings = plays_of(|number| {
        let mut story = Story::on(slurm());
        let job = story.submit(&["--array=0-1"], SECOND, &[(Some(0), 0), (Some(1), 0)]);
        story.0.jobs[job].waits_for_verdict = false;
        story.0.actions = vec![(5 * SECOND, Action::Submit(job))];
        let hold = Action::Request(Target { job, index: Some(1) }, Request::Hold);
        story.at(5 * SECOND + 10 + 4 * number, hold);
        story
    });
    assert_some_play_shows(&endings, "Hold is answered with Some(Done)");
}

#[test]
fn hold_does_not_turn_a_requeue_into_a_cancel() {
    let endings = plays(&slurm(), MINUTE, |story, number| {
        story.request(10 * SECOND, 0, Request::Requeue);
        story.at(10 * SECOND + 1, Action::Fault(Fault::Preemption(DEV)));
        story.request(10 * SECOND + 40 * number, 0, Request::Hold);
    });
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 2));
}

#[test]
fn refusal_ends_a_job_only_once_the_attempts_that_it_was_moved_from_cannot_start() {
    let endings = plays_of(|number| {
        let mut story = Story::on_dev_and_teach(1);
        story.submit_at(0, &["--clusters=dev"], 20 * SECOND);
        story.submit_at(0, &["--clusters=teach"], 10 * MINUTE);
        let job = story.submit_at(10 * SECOND, &["--clusters=dev,teach", "--route=race"], SECOND);
        story.at(9 * SECOND, Action::Fault(Fault::Refusals(TEACH)));
        // The submit to teach is slow, so the move arrives before the refusal.
        story.at(10 * SECOND, Action::Fault(Fault::Freeze(TEACH, 4 * SECOND)));
        story.request(12 * SECOND, job, Request::MoveTo(TEACH));
        story.at(12 * SECOND - 1, Action::Fault(Fault::SpoolFull(5 * SECOND)));
        let kill = Action::Kill { after_steps: 1, downtime: MINUTE };
        story.at(17 * SECOND + 100 * number, kill);
        story
    });
    assert_some_play_shows(&endings, "the submit prints");
}

#[test]
fn job_stays_cancelled_when_its_controller_forgets_the_cancel_and_requeues_it() {
    let cluster = ClusterSetup { requeue_delay: 2 * MINUTE, ..slurm() };
    let endings = plays(&cluster, 5 * MINUTE, |story, _| {
        story.at(MINUTE, Action::ActDirectly(0, Command::Cancel));
        story.at(MINUTE + 700, Action::Fault(Fault::Crash(DEV, 2 * SECOND)));
    });
    assert_some_play_shows(&endings, "back to Some(Running)");
    endings.iter().for_each(|ending| ending.assert(0, State::Cancelled, Some(143), 1));
}

#[test]
fn job_that_is_to_move_shows_a_hold_that_comes_after_its_directory_is_purged() {
    let endings = plays_of(|number: Millis| {
        let mut story = Story::on_dev_and_teach(1);
        story.submit_at(0, &["--clusters=dev"], MINUTE);
        let job = story.submit_at(5 * SECOND, &["--clusters=dev"], SECOND);
        story.at(10 * SECOND, Action::Fault(Fault::SpoolPurge(1.0)));
        story.request(15 * SECOND, job, Request::MoveTo(TEACH));
        story.at(15 * SECOND + 100 * number, Action::ActDirectly(job, Command::Hold));
        story
    });
    endings.iter().for_each(|ending| ending.assert(1, State::Completed, Some(0), 1));
}

/// A job waits on dev behind another. Its owner gives the scheduler a command, and then moves it.
fn moves_after(command: Command, kind: Kind) -> Vec<Ending> {
    plays_of(|number| {
        let mut story = Story::on_dev_and_teach(1);
        story.0.site.clusters[DEV] = ClusterSetup { slots: 1, ..ClusterSetup::usual("dev", kind) };
        story.submit_at(0, &["--clusters=dev"], 5 * MINUTE);
        let job = story.submit_at(20 * SECOND, &["--clusters=dev"], SECOND);
        let moved_at = MINUTE + 370 * number;
        story.at(moved_at - 100, Action::ActDirectly(job, command.clone()));
        story.request(moved_at, job, Request::MoveTo(TEACH));
        if command == Command::Hold {
            story.request(3 * MINUTE, job, Request::Release);
        }
        story
    })
}

#[test]
fn move_does_not_revive_a_job_that_was_just_cancelled_on_its_cluster() {
    for kind in [Kind::Slurm, Kind::GridEngine] {
        for ending in moves_after(Command::Cancel, kind) {
            let stayed = ending.submitted_to(1) == [DEV];
            assert!(stayed, "violation: request ignored: it was moved\n{}", ending.trace());
        }
    }
}

#[test]
fn move_keeps_a_hold_that_was_just_given_on_the_cluster() {
    for ending in moves_after(Command::Hold, Kind::Slurm) {
        assert_eq!(ending.submitted_to(1), [DEV, TEACH]);
        assert!(ending.started_at(1) >= 3 * MINUTE, "{}", ending.trace());
    }
}

#[test]
fn move_does_not_run_a_race_whose_attempts_were_just_cancelled_or_held_on_their_clusters() {
    for second in [Command::Cancel, Command::Hold] {
        let endings = plays_of(|number| {
            let mut story = Story::on_dev_and_teach(1);
            story.0.site.clusters.push(ClusterSetup { name: "spare".to_owned(), ..slurm() });
            story.submit_at(0, &["--clusters=dev"], 5 * MINUTE);
            story.submit_at(0, &["--clusters=teach"], 5 * MINUTE);
            let job =
                story.submit_at(20 * SECOND, &["--clusters=dev,teach", "--route=race"], SECOND);
            let moved_at = MINUTE + 370 * number;
            story.at(moved_at - 200, Action::ActDirectly(job, Command::Cancel));
            story.at(moved_at - 100, Action::ActDirectly(job, second.clone()));
            story.request(moved_at, job, Request::MoveTo(2));
            story.request(3 * MINUTE, job, Request::Cancel);
            story
        });
        endings.iter().for_each(|ending| ending.assert(2, State::Cancelled, None, 0));
    }
}

#[test]
fn race_is_not_held_because_one_cluster_failed_its_launch_and_the_other_forgot_it() {
    let endings = plays_of(|_| {
        let mut story = Story::on_dev_and_teach(1);
        story.0.flakiness.launch_failures = 0.8;
        story.submit_at(20 * SECOND, &["--clusters=dev,teach", "--route=race"], SECOND);
        story.at(20_400, Action::Kill { after_steps: 1, downtime: 30 * SECOND });
        story.at(20_400, Action::Fault(Fault::Crash(1, SECOND)));
        story
    });
    let shows_both =
        |trace: String| trace.contains("fails: Refused") && trace.contains("back to None");
    assert!(endings.iter().map(|ending| ending.trace()).any(shows_both));
}

#[test]
fn cancel_spares_a_requeued_job_that_has_the_id_of_a_forgotten_one() {
    let endings = plays_of(|_| {
        let mut story = Story::on(slurm());
        let forgotten = story.submit_at(5 * SECOND, &["--hold"], SECOND);
        let direct = story.0.scripts.len();
        story.0.scripts.push(Script::plain("direct".to_owned(), MINUTE, 0));
        story.at(5500, Action::Fault(Fault::Crash(DEV, SECOND)));
        story.at(5500, Action::Kill { after_steps: 1, downtime: 40 * SECOND });
        story.at(8 * SECOND, Action::SubmitDirectly(DEV, direct));
        story.at(15 * SECOND, Action::Fault(Fault::Preemption(DEV)));
        story.request(MINUTE, forgotten, Request::Cancel);
        story
    });
    assert_some_play_shows(&endings, "back to None");
    endings.iter().for_each(|ending| ending.assert(1, State::Completed, Some(0), 2));
}
