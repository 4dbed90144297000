//! Drains that start or end at a set time.

use serde_json::{Value, json};

use crate::support::tab::Tab;
use crate::support::{Home, assert_has, until};

fn drains(home: &Home) -> Value {
    home.json("onequeue clusters --json")[0]["drains"].clone()
}

#[test]
fn drain_begins_and_ends_by_itself_after_a_restart() {
    let home = Home::with_clusters(&["a"]);
    home.ok("onequeue clusters drain a --from now+10 --reason fans && onequeue stop");
    let id = home.submit("-M a -t 1 --wrap true");
    until("the drain begins", || home.why(&id).contains("a is drained: fans"));
    assert_eq!(home.json("onequeue clusters --json")[0]["drained"], true);

    let cluster = home.json("onequeue clusters drain a --until now+10 --json");
    let end = cluster["drains"][0]["until"].as_str().unwrap();
    home.ok("onequeue stop");
    let job = home.ends(&id, "completed", Some(0));
    assert!(job["started_at"].as_str().unwrap() >= end, "{job} started before {end}");
    assert_eq!(drains(&home), json!([]));
}

#[test]
fn job_whose_time_limit_reaches_into_a_drain_goes_elsewhere_or_waits() {
    let home = Home::with_clusters(&["a", "b"]);
    let running = home.submit("-M a job.sh");
    home.runs_on(&running, "a");
    home.ok("onequeue clusters drain a --from now+2hours --until now+3hours --reason fans");
    assert_has(&home.why(&running), &["will be drained from", "does not stop a running job"]);
    home.let_jobs_end();
    home.ends(&running, "completed", Some(0));

    for (limit, cluster) in [("-t 110", "a"), ("-t 130", "b"), ("", "b")] {
        let id = home.submit(&format!("-M a,b --route first-fit {limit} --wrap true"));
        assert_eq!(home.ends(&id, "completed", Some(0))["cluster"], cluster, "{limit}");
    }
    let submitted = home.sh("onequeue submit -M a -t 130 --wrap true");
    assert_has(&submitted.stderr, &["(fans), and the job's time limit of 2 h 10 min reaches"]);
    let long = submitted.ok();
    let array = home.submit("-M a -t 130 -a 1-2 --wrap true");
    assert_has(&home.why(&long), &["will be drained from", "ends before the drain"]);
    let held = home.submit("-M b -H -t 130 --wrap true");
    home.sh(&format!("onequeue move {held} -M a")).refused(&["a will be drained from"]);
    assert_eq!(home.show(&long)["state"], "pending");

    home.ok("onequeue clusters drain a --cancel");
    home.ends(&long, "completed", Some(0));
    home.ok(&format!("onequeue wait {array}"));
}

#[test]
fn queued_job_leaves_a_cluster_once_its_time_limit_reaches_into_a_drain() {
    let home = Home::with_clusters(&["a", "b"]);
    for name in ["a", "b"] {
        home.runs_on(&home.submit(&format!("-M {name} --exclusive job.sh")), name);
    }
    let flexible = home.submit("-M b,a --route first-fit -t 90 --wrap true");
    let bound = home.submit("-M a -t 90 --wrap true");
    home.queued_on(&flexible, "a");
    home.queued_on(&bound, "a");
    home.ok("onequeue clusters drain a --from now+1hour");
    home.queued_on(&flexible, "b");
    assert_has(&home.why(&bound), &["queued there already"]);
    home.let_jobs_end();
    assert_eq!(home.ends(&flexible, "completed", Some(0))["cluster"], "b");
}

#[test]
fn job_with_no_time_limit_has_its_partitions_or_else_counts_as_a_day() {
    let home = Home::new();
    home.cluster("a", "adapter: local, conf: slurm.conf");
    home.write(
        "oq/slurm.conf",
        "NodeName=n CPUs=2 RealMemory=1000\n\
         PartitionName=open Nodes=n Default=YES\n\
         PartitionName=week Nodes=n MaxTime=7-0\n\
         PartitionName=brief Nodes=n MaxTime=7-0 DefaultTime=10\n",
    );
    home.ok("onequeue clusters drain a --from now+2days");
    let long = home.submit("-M a -p week --wrap true");
    for partition in ["open", "brief"] {
        home.ends(&home.submit(&format!("-M a -p {partition} --wrap true")), "completed", Some(0));
    }
    assert_has(&home.why(&long), &["time limit of 7 d 0 h reaches"]);
}

#[test]
fn schedule_is_in_the_users_time_zone_and_outlasts_an_unplanned_drain() {
    let home = Home::with_clusters(&["a"]);
    home.ok("TZ=UTC onequeue clusters");
    let clusters = |args: &str| home.ok(&format!("TZ=JST-9 onequeue clusters {args}"));
    let first =
        "a will be drained from 2099-03-01 22:00:00 JST until 2099-03-02 06:00:00 JST (fans)";
    assert_eq!(clusters("drain a --from 2099-03-01T22:00 --until 06:00 --reason fans"), first);
    assert_eq!(drains(&home)[0]["from"], "2099-03-01T13:00:00Z");
    clusters("drain a --from 2099-04 --reason disks");
    clusters("drain a --reason leak");
    assert_has(&clusters("resume a"), &["resumed a", first, "until it is resumed (disks)"]);
    clusters("drain a --cancel --from '2099-04-01 00:00:00'");
    let listing = clusters("");
    assert!(listing.contains(first) && !listing.contains("disks"), "{listing}");
}

#[test]
fn period_that_makes_no_sense_is_refused() {
    let home = Home::with_clusters(&["a"]);
    for (args, why) in [
        ("--from soon", "'soon' is not a time"),
        ("--until ''", "'' is not a time"),
        ("--from 2099-02-30", "is not a time"),
        ("--from 2001-01-01 --until 2099-01-01", "would start at 200"),
        ("--until now-1hour", "which has passed"),
        ("--from 2099-01-01 --until 2099-01-01", "not after its start"),
        ("--cancel", "no drain scheduled"),
    ] {
        home.sh(&format!("onequeue clusters drain a {args}")).refused(&[why]);
    }
    assert_eq!(drains(&home), json!([]));
}

#[test]
fn portal_and_api_schedule_show_and_cancel_a_drain() {
    let home = Home::with_clusters(&["a"]);
    let tab = Tab::of(&home);
    let post = |target: &str, body: &str| tab.ask("POST", target, body).0;
    assert_eq!(post("/clusters/a/drain", "reason=fans&from=2099-03-01T08:00:00.000Z&until="), 303);
    for page in ["/", "/clusters", "/clusters/a"] {
        assert_has(&tab.get(page).1, &["ill be drained from", "2099-03-01T08:00:00Z", "fans"]);
    }
    assert_eq!(post("/api/v1/clusters/a/drain", r#"{"from": "soon"}"#), 400);
    assert_eq!(post("/api/v1/clusters/a/drain", r#"{"from": "now+2days"}"#), 200);
    assert_eq!(post("/clusters/a/cancel-drain", "from=2099-03-01T08:00:00Z"), 303);
    assert_eq!(drains(&home).as_array().unwrap().len(), 1);
    assert_eq!(post("/api/v1/clusters/a/cancel-drain", "{}"), 200);
    assert_eq!(post("/api/v1/clusters/a/cancel-drain", "{}"), 404);
}
