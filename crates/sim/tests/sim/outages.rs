//! Controllers, accounting and clocks that fail for a while.

use onequeue_model::State;
use onequeue_sim::scenario::{Action, Request};
use onequeue_sim::time::{MINUTE, SECOND};
use onequeue_sim::world::Fault;

use crate::story::{DEV, Story, TEACH, slurm};

#[test]
fn unreachable_cluster_takes_submits_and_cancels_and_acts_on_them_when_it_is_back() {
    let mut story = Story::on(slurm());
    let unwanted = story.submit_at(0, &["--hold"], SECOND);
    story.at(10 * SECOND, Action::Fault(Fault::Freeze(DEV, 3 * MINUTE)));
    story.request(MINUTE, unwanted, Request::Cancel);
    let late = story.submit_at(MINUTE, &[], SECOND);
    let ending = story.play(1);
    ending.assert(unwanted, State::Cancelled, None, 0);
    assert!(ending.time_of(unwanted, "as cancelled") < 2 * MINUTE);
    assert!(ending.time_of(late, "dev is not answering") < 2 * MINUTE);
    ending.assert(late, State::Completed, Some(0), 1);
}

#[test]
fn waiting_job_leaves_an_unreachable_cluster_by_itself_and_a_running_one_stays() {
    let mut story = Story::on_dev_and_teach(1);
    story.submit_at(0, &["--clusters=dev"], MINUTE);
    let options = ["--clusters=dev,teach", "--route=first-fit"];
    let running = story.submit_at(5 * SECOND, &options, 4 * MINUTE);
    let waiting = story.submit_at(10 * SECOND, &options, SECOND);
    let pinned = story.submit_at(10 * SECOND, &["--clusters=teach"], SECOND);
    story.at(20 * SECOND, Action::Fault(Fault::Crash(TEACH, 10 * MINUTE)));
    let ending = story.play(1);
    assert_eq!(ending.submitted_to(waiting), [TEACH, DEV]);
    assert!(ending.started_at(waiting) < 5 * MINUTE);
    for job in [running, pinned] {
        assert_eq!(ending.submitted_to(job), [TEACH]);
        assert!(ending.time_of(job, "as completed") > 10 * MINUTE);
    }
}

#[test]
fn jobs_reach_their_true_ends_while_a_controller_accounting_and_the_daemon_are_down() {
    let mut story = Story::on_dev_and_teach(1);
    let on_dev = story.submit(&["--clusters=dev"], MINUTE, &[(None, 0)]);
    let on_teach = story.submit(&["--clusters=teach"], MINUTE, &[(None, 4)]);
    story.at(20 * SECOND, Action::Fault(Fault::Crash(TEACH, 10 * MINUTE)));
    story.at(20 * SECOND, Action::Fault(Fault::AccountingDown(DEV, 10 * MINUTE)));
    story.at(20 * SECOND, Action::Kill { after_steps: 1, downtime: 2 * MINUTE });
    let ending = story.play(1);
    ending.assert(on_dev, State::Completed, Some(0), 1);
    assert!(ending.time_of(on_dev, "as completed") < 10 * MINUTE);
    ending.assert(on_teach, State::Failed, Some(4), 1);
}

#[test]
fn job_is_followed_and_cancelled_after_the_clock_is_stepped_back() {
    let mut story = Story::on(slurm());
    story.at(0, Action::StepClock(120 * MINUTE));
    let job = story.submit_at(5 * SECOND, &[], 10 * MINUTE);
    story.at(20 * SECOND, Action::StepClock(0));
    story.request(30 * SECOND, job, Request::Cancel);
    story.play(1).assert(job, State::Cancelled, Some(143), 1);
}
