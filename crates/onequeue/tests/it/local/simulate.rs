//! `onequeue simulate`

use std::path::Path;

use serde_json::{Value, json};

use super::tiers::TIERS;
use crate::support::{Home, assert_has};

const SIMULATE: &str = "onequeue simulate --slurm-conf a.conf --jobs jobs.csv";
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn home_with(conf: &str, jobs: &str) -> Home {
    let home = Home::new();
    home.write("a.conf", conf);
    home.write("jobs.csv", format!("id,submit,partition,cpus,runtime,time_limit\n{jobs}"));
    home
}

/// Each job's id, state, start, end and restarts.
fn outcomes_of(report: &Value) -> Value {
    let outcome_of =
        |job: &Value| json!([job["id"], job["state"], job["start"], job["end"], job["restarts"]]);
    report["jobs"].as_array().unwrap().iter().map(outcome_of).collect()
}

#[test]
fn defq_displaces_windfall_and_a_group_requeues_defq() {
    let home = home_with(TIERS, "1,0,windfall,2,1000\n2,10,defq,2,100\n3,30,lab1,1,50\n");
    let report = home.json(&format!("{SIMULATE} --json"));
    let expected = json!([
        [1, "preempted", 0, 10, 0],
        [2, "completed", 80, 180, 1],
        [3, "completed", 30, 80, 0]
    ]);
    assert_eq!(outcomes_of(&report), expected);
    assert_eq!(
        (&report["jobs"][0]["preempted_by"], &report["jobs"][1]["preempted_by"]),
        (&json!(2), &json!(3))
    );
    let figures = |summary: &Value| {
        json!([
            summary["mean_wait"],
            summary["utilization"],
            summary["preemptions"],
            summary["lost_cpu_seconds"]
        ])
    };
    assert_eq!(figures(&report["summary"]), json!([70.0 / 3.0, 310.0 / 360.0, 2, 60.0]));
    assert_eq!(figures(&report["partitions"][1]), json!([70.0, 240.0 / 360.0, 1, 40.0]));
    assert!(home.daemon().is_none());
}

#[test]
fn grace_suspension_and_time_limits_take_their_time() {
    let jobs = "nap,0,nap,1,100,120\nlow,0,windfall,1,500\ntop,10,lab1,2,900,60\n";
    let home = home_with(&TIERS.replace("CANCEL", "CANCEL GraceTime=30"), jobs);
    let expected = json!([
        ["nap", "completed", 0, 190, 0],
        ["low", "preempted", 0, 40, 0],
        ["top", "timeout", 40, 100, 0]
    ]);
    assert_eq!(outcomes_of(&home.json(&format!("{SIMULATE} --json"))), expected);
}

#[test]
fn two_configurations_are_compared_and_what_is_not_modelled_is_listed() {
    let home =
        home_with(TIERS, "1,0,windfall,2,1000\n2,10,defq,2,100\n3,0,defq,3,5\n4,0,deqf,1,5\n");
    home.write("b.conf", TIERS.replace("preempt/partition_prio", "preempt/none\nOverTimeLimit=10"));
    let report = home.json(&format!("{SIMULATE} --compare b.conf --json"));
    assert_eq!(
        (&report["jobs"][1]["start"], &report["compared"]["jobs"][1]["start"]),
        (&json!(10), &json!(1000))
    );
    let result = home.sh(&format!("{SIMULATE} --compare b.conf"));
    assert_has(
        &result.stdout,
        &["2 refused", "CONFIGURATION", "Not modelled: OverTimeLimit=10 (b.conf:2)"],
    );
    assert_has(
        &result.stderr,
        &["jobs.csv:4: job 3 did not run", "3 CPUs", "jobs.csv:5", "no such partition"],
    );
}

#[test]
fn routes_differ_as_the_brokers_do() {
    // By the time limits, cluster `a` would be free first. In fact `b` is.
    let jobs = "1,0,,1,500,600\n2,1,,1,100,6000\n3,2,,1,50,60\n";
    let home = home_with("NodeName=a CPUs=1\nPartitionName=p Nodes=a Default=YES", jobs);
    home.write("b.conf", "NodeName=b CPUs=1\nPartitionName=q Nodes=b Default=YES");
    let last = |route: &str| {
        let report = home.json(&format!("{SIMULATE} --slurm-conf b.conf --route {route} --json"));
        assert_eq!(report["routes"][route], report["summary"]);
        (report["jobs"][2]["cluster"].clone(), report["jobs"][2]["start"].clone())
    };
    assert_eq!(
        ["first-fit", "earliest", "race"].map(last),
        [(); 3].map(|()| (json!("b"), json!(101)))
    );

    let report = home.json(&format!("{SIMULATE} --slurm-conf b.conf --json"));
    assert_eq!(
        [&report["summary"], &report["chosen_once"]].map(|summary| &summary["makespan"]),
        [500, 550]
    );

    // Now `b` is free before a job that waits on `a` is allowed to move.
    home.ok("sed -i s/,100,/,4,/ jobs.csv");
    assert_eq!(["first-fit", "earliest", "race"].map(|route| last(route).1), [5, 12, 5]);
    // First-fit waits for the last cluster, whatever happens on the first.
    home.ok("sed -i 's/,4,/,100,/; s/,500,/,20,/' jobs.csv");
    assert_eq!(["first-fit", "earliest", "race"].map(|route| last(route).1), [101, 20, 20]);
}

#[test]
fn timeline_needs_no_other_file_and_keeps_names_as_text() {
    let home = home_with(TIERS, "<script>alert(1)</script>,0,windfall,2,1000\n2,10,defq,2,100\n");
    home.ok(&format!("{SIMULATE} --html out.html"));
    let page = home.read("out.html");
    assert_has(&page, &["<svg", "cancelled for job 2", "alert(1)"]);
    assert!(["<script", "src=", "href=", "url("].iter().all(|markup| !page.contains(markup)));
}

#[test]
fn bad_files_are_refused_with_their_line() {
    let home = home_with(TIERS, "1,0,defq,two,5\n");
    home.sh(SIMULATE).refused(&["jobs.csv:2", "its cpus is 'two'"]);
    for (conf, expected) in [
        (TIERS.replace("CANCEL", "CHECKPOINT"), ["a.conf:4", "the partition windfall"]),
        (TIERS.replace("=n1", "=n[1-999999999999]"), ["a.conf:2", "limit"]),
        (TIERS.replace("CPUs=2", "CPUs=many"), ["a.conf:2", "CPUs=many"]),
    ] {
        home.write("a.conf", conf);
        home.sh(SIMULATE).refused(&expected);
    }
}

#[test]
fn example_of_three_tiers_shows_each_kind_of_preemption() {
    let files = format!(
        "--slurm-conf {ROOT}/examples/three-tiers/slurm.conf --jobs {ROOT}/examples/three-tiers/jobs.csv"
    );
    let report = Home::new().json(&format!("onequeue simulate {files} --json"));
    let any = |key: &str, value: Value| {
        report["jobs"].as_array().unwrap().iter().any(|job| job[key] == value)
    };
    assert!(
        any("state", json!("preempted")) && any("restarts", json!(1)) && !any("start", Value::Null)
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_data_trace_never_has_more_cpus_in_use_than_there_are() {
    let trace = format!("{ROOT}/../shared/data/traces/KTH-SP2-1996-2.1-cln.swf");
    assert!(Path::new(&trace).exists(), "there is no {trace}");
    let home = home_with(
        "NodeName=n[1-25] CPUs=4\nSelectTypeParameters=CR_CPU\nPartitionName=p Nodes=ALL Default=YES",
        "",
    );
    home.ok(&format!("grep -v '^;' {trace} | head -n 3000 >jobs.csv"));
    let report = home.json(&format!("{SIMULATE} --json"));
    let mut changes = Vec::new();
    for (job, line) in report["jobs"].as_array().unwrap().iter().zip(home.read("jobs.csv").lines())
    {
        let fields: Vec<f64> =
            line.split_whitespace().map(|field| field.parse().unwrap()).collect();
        let [submit, start, end] = ["submit", "start", "end"].map(|key| job[key].as_i64().unwrap());
        assert!(job["id"] == fields[0] as u64 && start >= submit);
        assert!((end - start) as f64 == fields[3] || job["state"] == "timeout");
        changes.extend([(start, fields[7] as i64), (end, -fields[7] as i64)]);
    }
    changes.sort_unstable();
    let used = changes.iter().scan(0, |sum, (_, change)| {
        *sum += change;
        Some(*sum)
    });
    assert_eq!((changes.len(), used.max()), (6000, Some(100)));
}

#[test]
fn what_slurm_would_refuse_or_do_otherwise_is_said_beside_the_figures() {
    let more = "PartitionName=q PriorityTeir=3 DefMemPerCPU=2G\nSchedulerType=sched/backfil";
    let home = home_with(&format!("{TIERS}{more}\nPreemptMode=REQUEUE"), "1,0,defq,1,5\n");
    let result = home.sh(&format!("{SIMULATE} --json"));
    let expected = [
        "warning[preemption-idle]: a.conf:5: the partition nap",
        "warning[key-misspelt]: a.conf:8: PriorityTeir",
        "a.conf:8: in DefMemPerCPU=2G",
        "hint: write SchedulerType=sched/backfill",
    ];
    assert_has(&result.stderr, &expected);
    let report: Value = serde_json::from_str(&result.ok()).unwrap();
    assert_eq!(report["jobs"][0]["state"], "completed");

    home.write("a.conf", format!("{TIERS}PreemptMode=SUSPEND,GANG"));
    assert_eq!(home.sh(SIMULATE).stderr, "");
}
