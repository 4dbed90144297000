//! Jobs that change their cluster while they wait, and cancels for one cluster.

use crate::support::{Home, assert_has, until};

/// Two clusters, each taken up by a job that ends when the file of its name is there.
fn full_pair() -> Home {
    let home = Home::with_clusters(&["a", "b"]);
    for name in ["a", "b"] {
        let wait = format!("until [ -e {name} -o ! -e oq ]; do sleep 0.2; done");
        home.runs_on(
            &home.submit(&format!("-M {name} -J filler --exclusive --wrap '{wait}'")),
            name,
        );
    }
    home
}

#[test]
fn moved_job_takes_its_gate_to_the_other_clusters_spool() {
    let home = full_pair();
    home.add_onequeue_keys("b", &format!("spool: {}/other", home.dir()));
    let id = home.submit("-M a job.sh");
    assert_has(&home.ok(&format!("onequeue move {id} -M b")), &["move"]);
    home.queued_on(&id, "b");
    assert_eq!(home.viable(&id), "b");
    home.ok(&format!("ls -d other/{id}-* && ! ls -d oq/spool/{id}-* && touch a b go"));
    assert_eq!(home.ends(&id, "completed", Some(0))["cluster"], "b");
    assert_eq!(home.runs(), 1);
    home.sh(&format!("onequeue move {id} -M a")).refused(&["it is completed"]);
}

#[test]
fn job_whose_gate_is_out_of_reach_stays_and_says_why() {
    let home = full_pair();
    home.settings("confirm_seconds: 1");
    let id = home.submit("-M a job.sh");
    home.queued_on(&id, "a");
    home.ok(&format!("mv oq/spool away && onequeue move {id} -M b"));
    until("it is explained", || home.why(&id).contains("its gate is out of reach"));
    home.ok("mv away oq/spool");
    home.queued_on(&id, "b");
}

#[test]
fn drained_cluster_keeps_its_running_jobs_and_gets_no_others_until_it_is_resumed() {
    let home = full_pair();
    let flexible = home.submit("-M b,a --route first-fit job.sh");
    home.queued_on(&flexible, "a");
    home.ok("onequeue clusters drain a --reason 'new fans' && onequeue stop");
    assert_has(&home.ok("onequeue clusters"), &["drained", "a: new fans"]);
    home.queued_on(&flexible, "b");
    home.sh(&format!("onequeue move {flexible} -M a")).refused(&["a is drained: new fans"]);
    home.sh("onequeue clusters drain aa").refused(&["did you mean a?"]);

    let submitted = home.sh("onequeue submit -M a job.sh");
    assert_has(&submitted.stderr, &["a is drained: new fans"]);
    assert_eq!(home.jobs("-M a --state running").len(), 1);
    home.ok("touch a b go");
    home.ends(&flexible, "completed", Some(0));
    assert_eq!(home.runs(), 1);
    home.ok("onequeue clusters resume a");
    home.ends(&submitted.ok(), "completed", Some(0));
}

#[test]
fn cancel_for_one_cluster_takes_it_from_every_kind_of_job_that_has_others() {
    let home = full_pair();
    let parent = home.submit("-M b job.sh");
    let kept = [
        "-M b,a --route first-fit",
        "-M a,b --route race",
        &format!("-M a,b -d afterok:{parent}"),
        "-M a,b -H -a 1-2",
    ]
    .map(|args| home.submit(&format!("{args} job.sh")));
    let only_there = home.submit("-M a job.sh");
    home.sh(&format!("onequeue cancel -M a {parent}")).refused(&["rules out"]);
    home.ok("onequeue cancel -M a --state pending,held");
    home.ends(&only_there, "cancelled", None);
    assert_eq!(home.jobs("--name filler --state running").len(), 2);
    kept.iter().for_each(|id| assert_eq!(home.viable(id), "b"));

    home.ok(&format!(
        "touch a b go && onequeue release {} && onequeue wait {}",
        kept[3],
        kept.join(" ")
    ));
    assert!(home.jobs("--state completed --name job.sh").iter().all(|job| job["cluster"] == "b"));
    assert_eq!(home.runs(), 6);
}
