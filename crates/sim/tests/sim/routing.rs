//! Which cluster a job goes to, and when it moves.

use onequeue_model::State;
use onequeue_sim::scenario::{Action, Request};
use onequeue_sim::time::{MINUTE, SECOND};
use onequeue_sim::world::Command;

use crate::story::{DEV, Story, TEACH, assert_some_play_shows, plays_of};

#[test]
fn first_fit_fills_the_clusters_in_order_and_then_queues_on_the_last() {
    let mut story = Story::on_dev_and_teach(2);
    let options = ["--clusters=teach,dev", "--route=first-fit"];
    let jobs = [1, 2, 3, 4, 5].map(|turn| story.submit_at(turn * SECOND, &options, MINUTE));
    let ending = story.play(1);
    assert_eq!(jobs.map(|job| ending.submitted_to(job)), [[TEACH], [TEACH], [DEV], [DEV], [DEV]]);
}

#[test]
fn burst_of_jobs_is_spread_before_any_listing_shows_it() {
    let endings = plays_of(|_| {
        let mut story = Story::on_dev_and_teach(4);
        for _ in 0..8 {
            story.submit_at(5 * SECOND, &["--clusters=dev,teach"], MINUTE);
        }
        story
    });
    for ending in endings {
        let mut clusters: Vec<_> = (0..8).flat_map(|job| ending.submitted_to(job)).collect();
        clusters.sort_unstable();
        assert_eq!(clusters, [[DEV; 4], [TEACH; 4]].concat(), "{}", ending.trace());
    }
}

#[test]
fn waiting_job_moves_to_the_cluster_that_frees_up() {
    let endings = plays_of(|number| {
        let mut story = Story::on_dev_and_teach(1);
        let [soon_free, busy] = if number % 2 == 0 { ["dev", "teach"] } else { ["teach", "dev"] };
        story.submit_at(0, &[&format!("--clusters={soon_free}")], 30 * SECOND);
        story.submit_at(0, &[&format!("--clusters={busy}")], 10 * MINUTE);
        story.submit_at(10 * SECOND, &["--clusters=dev,teach"], SECOND);
        story
    });
    assert_some_play_shows(&endings, "has room for it");
    for ending in endings {
        ending.assert(2, State::Completed, Some(0), 1);
        assert!(ending.started_at(2) < 5 * MINUTE, "{}", ending.trace());
    }
}

#[test]
fn raced_job_is_held_and_cancelled_on_every_cluster() {
    let mut story = Story::on_dev_and_teach(1);
    story.submit_at(0, &["--clusters=dev"], MINUTE);
    story.submit_at(0, &["--clusters=teach"], MINUTE);
    let race = ["--clusters=dev,teach", "--route=race"];
    let [held, cancelled] = [(); 2].map(|()| story.submit_at(10 * SECOND, &race, SECOND));
    story.request(30 * SECOND, held, Request::Hold).request(5 * MINUTE, held, Request::Release);
    story.request(30 * SECOND, cancelled, Request::Cancel);
    let ending = story.play(1);
    ending.assert(held, State::Completed, Some(0), 1);
    assert!(ending.started_at(held) > 5 * MINUTE);
    ending.assert(cancelled, State::Cancelled, None, 0);
    for job in [held, cancelled] {
        assert!(ending.time_of(job, "racing on") < 30 * SECOND);
    }
}

#[test]
fn race_that_is_held_on_every_cluster_with_the_schedulers_own_command_is_held() {
    let mut story = Story::on_dev_and_teach(1);
    story.submit_at(0, &["--clusters=dev"], MINUTE);
    story.submit_at(0, &["--clusters=teach"], MINUTE);
    let job = story.submit_at(10 * SECOND, &["--clusters=dev,teach", "--route=race"], SECOND);
    for _ in [DEV, TEACH] {
        story.at(30 * SECOND, Action::ActDirectly(job, Command::Hold));
    }
    story.request(5 * MINUTE, job, Request::Release);
    let ending = story.play(1);
    assert!(ending.time_of(job, "as held") < MINUTE && ending.started_at(job) > 5 * MINUTE);
}
