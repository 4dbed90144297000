//! The leader is killed, frozen or cut off.

use nix::sys::signal::Signal;

use super::{A, B, Pair};
use crate::support::assert_has;

/// Runs one job across the fault and submits another during it.
fn jobs_ride_out(fault: impl Fn(&Pair)) -> Pair {
    let pair = Pair::serving("");
    pair.log_ann_in(B);
    let ann = &pair.ann;
    let before = ann.submit("job.sh 3");
    ann.until_runs(1);
    fault(&pair);
    let during = ann.submit("job.sh");
    pair.until_roles(B, "leader: b; no standby; silent: a");
    ann.let_jobs_end();
    ann.ends(&before, "failed", Some(3));
    ann.ends(&during, "completed", Some(0));
    assert_eq!(
        (ann.jobs("--all").len(), ann.runs(), ann.read("submits")),
        (2, 2, "a\nb\n".to_owned())
    );
    pair
}

#[test]
#[ignore = "needs the lab"]
fn takeover_from_a_leader_that_is_killed() {
    let mut pair = jobs_ride_out(|pair| pair.signal(A, Signal::SIGKILL));
    assert_has(&pair.ann.sh("onequeue doctor").stdout, &["warning[standby-silent]: a:"]);
    pair.nodes[A].first_process.take().unwrap().wait().unwrap();
    pair.start(A, "");
    pair.until_roles(A, "leader: b; standby: a");
    // A leader that is stopped hands over.
    pair.signal(B, Signal::SIGTERM);
    pair.until_roles(A, "leader: a; no standby");
}

#[test]
#[ignore = "needs the lab"]
fn takeover_from_a_leader_that_is_cut_off_but_still_reaches_slurm() {
    let pair = jobs_ride_out(|pair| pair.network.plug(pair.host(A), false));
    pair.network.plug(pair.host(A), true);
    pair.until_roles(A, "leader: b; standby: a");
}

#[test]
#[ignore = "needs the lab"]
fn takeover_from_a_leader_that_wakes_up_in_the_middle_of_a_submit() {
    let mut pair = Pair::new("");
    pair.start(A, "ONEQUEUE_FREEZE_AT=opened");
    pair.start(B, "");
    pair.log_ann_in(B);
    let ann = &pair.ann;
    let id = ann.submit("job.sh");
    ann.until_runs(1);
    let commits = "SELECT commits FROM terms ORDER BY epoch LIMIT 1";
    let before = pair.server.sql(commits);
    // This request waits in the old leader's socket, which must not answer it from what it knew.
    let stale = ann.command(&pair.at(A, &format!("onequeue show --json {id} >shown"))).spawn();
    pair.signal(A, Signal::SIGCONT);
    assert!(stale.unwrap().wait().unwrap().success());
    assert_has(&ann.read("shown"), &[r#""native_id":""#]);
    pair.until_roles(A, "leader: b; standby: a");
    ann.let_jobs_end();
    ann.ends(&id, "completed", Some(0));
    assert_eq!(
        (ann.runs(), ann.read("submits"), pair.server.sql(commits)),
        (1, "b\n".to_owned(), before)
    );
}

#[test]
#[ignore = "needs the lab"]
fn takeover_leaves_the_jobs_of_a_local_queue_to_their_host() {
    let pair = Pair::serving("");
    pair.nodes.iter().for_each(|node| node.cluster("here", "adapter: local"));
    pair.log_ann_in(B);
    let ann = &pair.ann;
    let [runs, held] = ["", "-H"].map(|hold| ann.submit(&format!("-M here {hold} job.sh")));
    ann.until_state(&runs, "running");
    pair.network.plug(pair.host(A), false);
    for id in [&runs, &held] {
        let is_explained = |job: &serde_json::Value| {
            job.to_string().contains("in the local queue of a, and the daemon now runs on b")
        };
        ann.until_job(id, "stale", is_explained);
    }
    assert_eq!(ann.ok("onequeue run -M here -- uname -n"), "b");
    ann.ok(&format!("onequeue cancel {held}"));
    ann.ends(&held, "cancelled", None);

    ann.let_jobs_end();
    pair.network.plug(pair.host(A), true);
    pair.until_roles(A, "leader: b; standby: a");
    pair.signal(B, Signal::SIGTERM);
    pair.log_ann_in(A);
    ann.ends(&runs, "completed", Some(0));
    assert_eq!(ann.runs(), 1);
}
