//! A ledger that is restored from a backup, after the clusters have moved on.

use onequeue_model::State;
use onequeue_sim::scenario::{Action, Condition, Request};
use onequeue_sim::time::{MINUTE, SECOND};
use onequeue_sim::world::{ClusterSetup, Fault, Kind};

use crate::story::{Story, TEACH};

#[test]
fn restored_ledger_follows_what_it_knew_adopts_the_rest_and_holds_what_has_moved() {
    for as_plain_copy in [false, true] {
        let mut story = Story::on_dev_and_teach(4);
        let options = ["--clusters=dev", "--hold"];
        let ended = story.submit(&options, SECOND, &[(None, 3)]);
        let moved = story.submit_at(0, &options, 3 * MINUTE);
        let stayed = story.submit_at(0, &options, SECOND);
        story.at(10 * SECOND, Action::BackUp { as_plain_copy });
        story.request(15 * SECOND, moved, Request::MoveTo(TEACH));
        story.request(20 * SECOND, moved, Request::Release);
        story.request(20 * SECOND, ended, Request::Release);
        story.at(MINUTE, Action::Restore).request(2 * MINUTE, stayed, Request::Release);
        let ending = story.play(1);
        ending.assert(ended, State::Failed, Some(3), 1);
        ending.assert(stayed, State::Completed, Some(0), 1);
        assert!(ending.time_of(moved, "may have run since") > MINUTE);
        assert!(ending.time_of(moved, "the daemon adopts teach:") > MINUTE);
        assert_eq!(ending.0.world.histories[moved].runs.len(), 1);
    }
}

#[test]
fn job_that_was_requeued_and_cleaned_up_after_the_backup_is_not_taken_for_cancelled() {
    let mut story = Story::on(ClusterSetup::usual("dev", Kind::Slurm));
    let job = story.submit_plain(30 * SECOND, 0);
    story.at(10 * SECOND, Action::BackUp { as_plain_copy: false });
    story.request(15 * SECOND, job, Request::Requeue).at(10 * MINUTE, Action::Restore);
    let ending = story.play(1);
    assert!(ending.time_of(job, "the daemon removes its directory") < 10 * MINUTE);
    assert!(ending.time_of(job, "as held") > 10 * MINUTE);
    assert_eq!(ending.0.world.histories[job].runs.len(), 2);
}

#[test]
fn dependent_job_that_was_submitted_after_the_backup_is_held_and_says_why() {
    let mut story = Story::on(ClusterSetup::usual("dev", Kind::Slurm));
    let parent = story.submit_plain(5 * MINUTE, 0);
    let child = story.submit_at(20 * SECOND, &[], MINUTE);
    story.0.jobs[child].dependency = Some((Condition::AfterOk, parent));
    story.at(10 * SECOND, Action::BackUp { as_plain_copy: false }).at(MINUTE, Action::Restore);
    let ending = story.play(1);
    assert!(ending.time_of(child, "as held: it was submitted with a dependency") > MINUTE);
    assert!(ending.0.world.histories[child].runs.is_empty());
}

#[test]
fn restored_job_does_not_wait_for_ever_for_its_dependency_once_its_directory_is_purged() {
    let mut story = Story::on(ClusterSetup::usual("dev", Kind::Slurm));
    let parent = story.submit_plain(2 * MINUTE, 0);
    let child = story.submit_at(5 * SECOND, &[], MINUTE);
    story.0.jobs[child].dependency = Some((Condition::AfterAny, parent));
    story.at(10 * SECOND, Action::BackUp { as_plain_copy: false });
    story.at(20 * SECOND, Action::Fault(Fault::SpoolPurge(1.0))).at(MINUTE, Action::Restore);
    assert!(story.play(1).time_of(child, "gets Unpark") > 2 * MINUTE);
}
