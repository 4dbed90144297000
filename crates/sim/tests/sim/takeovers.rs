//! A leader stalls, another daemon takes over, and what the old leader had begun lands afterwards.

use onequeue_model::State;
use onequeue_sim::daemon::{Operation, Stall};
use onequeue_sim::scenario::{Action, Request};
use onequeue_sim::time::{MINUTE, Millis, SECOND};

use crate::story::{Ending, Story, plays, slurm};

fn stall(during: Operation, lateness: Millis) -> Action {
    Action::Stall(Stall { during, takeover: 8 * SECOND, lateness })
}

/// Plays a job of a minute. The seeds land the operation before, during and after the job's run.
fn plays_with_late(operation: Operation, write: impl Fn(&mut Story)) -> Vec<Ending> {
    let endings = plays(&slurm(), MINUTE, |story, number| {
        story.at(0, stall(operation, number * 10 * SECOND));
        write(story);
    });
    for ending in &endings {
        assert!(ending.0.world.totals.get(operation.counter()) > 0, "{}", ending.trace());
    }
    endings
}

/// Makes the story last until the job's directory has been removed.
fn keep_going(story: &mut Story) {
    story.at(10 * MINUTE, Action::StepClock(0));
}

#[test]
fn job_runs_once_whenever_the_old_leaders_submit_lands() {
    let endings = plays_with_late(Operation::Submit, |_| {});
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
    assert!(endings.iter().any(|ending| ending.submitted_to(0).len() == 2));
}

#[test]
fn job_runs_once_whenever_the_old_leaders_work_on_its_directory_lands() {
    for operation in [Operation::Staging, Operation::GateEntry, Operation::CleanUp] {
        for ending in plays_with_late(operation, keep_going) {
            ending.assert(0, State::Completed, Some(0), 1);
        }
    }
}

#[test]
fn new_leader_does_not_wait_for_the_old_leaders_cancel() {
    let endings = plays_with_late(Operation::Cancel, |story| {
        story.request(10 * SECOND, 0, Request::Cancel);
    });
    endings.iter().for_each(|ending| ending.assert(0, State::Cancelled, Some(143), 1));
}

#[test]
fn late_clean_up_of_a_job_that_has_been_requeued_leaves_it_the_schedulers_word() {
    let mut story = Story::on(slurm());
    let job = story.submit_plain(10 * MINUTE, 0);
    story.at(0, stall(Operation::CleanUp, 10 * MINUTE));
    story.request(15 * MINUTE, job, Request::Requeue);
    let ending = story.play(1);
    ending.assert(job, State::Completed, Some(0), 2);
    assert!(ending.time_of(job, "dev says that it completed") > 25 * MINUTE);
}

#[test]
fn submit_whose_commit_the_old_leader_never_heard_of_makes_one_job() {
    let endings = plays_with_late(Operation::Commit, |_| {});
    endings.iter().for_each(|ending| ending.assert(0, State::Completed, Some(0), 1));
    for ending in &endings {
        assert!(ending.time_of(0, "its submit is answered") > 8 * SECOND);
    }
}
