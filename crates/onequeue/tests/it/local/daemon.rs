//! The personal daemon and its ledger.

use std::collections::BTreeSet;

use crate::support::{Home, assert_has, until};

#[test]
fn many_commands_at_once_get_one_daemon_and_an_id_each() {
    let home = Home::new();
    let ids = home.ok("for i in $(seq 24); do onequeue submit -H job.sh & done; wait");
    assert_eq!(ids.lines().collect::<BTreeSet<_>>().len(), 24, "{ids}");
    assert_eq!(home.jobs("").len(), 24);
    assert_eq!(home.read("oq/daemon.log").matches("serving").count(), 1);
}

#[test]
fn every_printed_id_survives_kills_amid_submits_and_runs_once() {
    let home = Home::new();
    // A slow submit can outlive so many daemons that the command gives up. Its key makes a repeat safe.
    let script = r#"#!/bin/bash
        until [[ -e go || ! -e job.sh ]]; do
            key=$1-$((++count))
            until [[ ! -e job.sh ]] || onequeue submit --idempotency-key "$key" -o /dev/null \
                --wrap 'echo $ONEQUEUE_JOB_ID >>ran' >>ids; do :; done
        done"#;
    home.write("submitter", script);
    let mut submitters =
        home.command("for i in 1 2 3; do ./submitter $i & done; wait").spawn().unwrap();
    let printed = || home.read("ids").lines().count();
    for _ in 0..4 {
        let before = printed();
        until("more ids are printed", || printed() >= before + 10);
        until("a daemon runs", || home.daemon().is_some());
        home.kill_daemon();
    }
    home.let_jobs_end();
    submitters.wait().unwrap();
    home.ok("onequeue wait --timeout 150 $(cat ids)");
    assert_eq!(home.ok("sort ran"), home.ok("sort ids"));
}

#[test]
fn script_runs_once_whichever_step_the_daemon_dies_at() {
    std::thread::scope(|scope| {
        for step in ["recorded", "staged", "intended", "opened", "submitted", "answered"] {
            scope.spawn(move || {
                let home = Home::new();
                home.let_jobs_end();
                home.start_daemon_that_crashes_at(step);
                home.ends(&home.submit("job.sh"), "completed", Some(0));
                assert_eq!(home.read("oq/daemon.log").matches("serving").count(), 2, "{step}");
                assert_eq!((home.runs(), home.jobs("--all").len()), (1, 1), "{step}");
            });
        }
    });
}

#[test]
fn serve_runs_in_the_foreground_until_stopped_and_admits_no_second() {
    let home = Home::new();
    let mut daemon = home.command("exec onequeue serve 2>log").spawn().unwrap();
    home.until_file("oq/onequeue.sock");
    home.sh("onequeue serve").refused(&["already running"]);
    let id = home.submit("job.sh");
    home.until_state(&id, "running");
    home.ok("onequeue stop");
    assert!(daemon.wait().unwrap().success());
    assert_eq!(home.show(&id)["state"], "running");
}

#[test]
fn secrets_are_in_private_files_and_in_no_log() {
    let home = Home::new();
    let id = home.ok("umask 0; KEY=hunter2 onequeue submit -H --wrap ': hunter2'");
    let holders = home.ok("grep -rl hunter2 oq | xargs stat -c '%a %n'");
    assert!(holders.lines().all(|line| line.starts_with("600 ")), "{holders}");
    assert!(!holders.contains(".log") && !home.show(&id).to_string().contains("hunter2"));
    assert_eq!(home.ok("find oq/onequeue.sock -perm /077"), "");
}

#[test]
fn change_of_settings_is_noticed_and_a_broken_one_is_reported_and_not_used() {
    let home = Home::new();
    home.cluster("one", "adapter: local");
    home.cluster("two", "adapter: local");
    home.sh("onequeue submit job.sh").refused(&["no cluster is chosen among one, two"]);
    let daemon = home.daemon();
    home.settings("default: two\nfirst_job_id: 500");
    assert_eq!(home.show(&home.submit("-H job.sh"))["cluster"], "two");

    home.settings("default: [one");
    home.write("oq/clusters.d/two.yml", "v2:\n  job: {adapter: [}\n");
    let result = home.sh("onequeue submit -H job.sh");
    assert_has(&result.stderr, &["warning: ", "onequeue.yml:", "two.yml:2"]);
    assert_eq!((result.ok().as_str(), &home.show("501")["cluster"]), ("501", &"two".into()));

    home.settings("default: two");
    home.cluster("two", "adapter: local");
    let result = home.sh("ONEQUEUE_CLUSTER=one onequeue submit -H job.sh");
    assert_eq!(result.stderr, "");
    assert_eq!(home.show(&result.ok())["cluster"], "one");
    assert_eq!(home.daemon(), daemon);
}

#[test]
fn retention_removes_finished_jobs_only_and_their_ids_are_not_given_again() {
    let home = Home::new();
    let held = home.submit("-H job.sh");
    home.ok("onequeue run -- echo kept");
    home.settings("retention_days: 0");
    until("the scheduler has forgotten it", || home.ok("ls oq/local/local/*.job | wc -l") == "1");
    until("it is removed", || home.sh("onequeue stop; onequeue show 100000002").code != 0);
    until("its output is removed", || home.ok("ls oq/spool | wc -l") == "1");
    assert_eq!(home.show(&held)["state"], "held");
    assert_eq!(home.submit("-H job.sh"), "100000003");
}

#[test]
fn ledger_that_cannot_be_used_is_named_and_left_alone() {
    let home = Home::on_sqlite();
    let id = home.submit("-H job.sh");
    home.ok("onequeue stop && cp oq/ledger.db sound");
    // Bytes 60 to 63 of an SQLite file are its user version.
    let newer = r"printf '\x63' | dd of=oq/ledger.db bs=1 seek=63 conv=notrunc status=none";
    let damaged = "printf rubbish | dd of=oq/ledger.db conv=notrunc status=none";
    for (change, cause) in
        [(newer, "newer version"), (damaged, "damaged"), (": >oq/ledger.db", "empty")]
    {
        home.ok(&format!("{change} && cp oq/ledger.db changed"));
        home.sh("onequeue jobs").refused(&["ledger.db", cause]);
        home.ok("cmp changed oq/ledger.db && cp sound oq/ledger.db");
    }
    home.ok("echo elsewhere 1 >oq/daemon.lock");
    home.sh("onequeue jobs").refused(&["a daemon on the host elsewhere"]);
    home.ok("rm oq/daemon.lock");
    assert_eq!(home.show(&id)["state"], "held");
}

const FIRST_PAGE_OF_HISTORY: &str = r#"
import sqlite3
query = "SELECT rootpage - 1 FROM sqlite_schema WHERE name = 'events'"
print(*sqlite3.connect("oq/ledger.db").execute(query).fetchone())
"#;

#[test]
fn ledger_is_written_no_more_once_damage_is_found_in_its_history() {
    let home = Home::on_sqlite();
    let id = home.submit("-H --wrap true");
    let held = home.submit("-H --wrap true");
    home.ok(&format!("onequeue cancel {id}"));
    home.ends(&id, "cancelled", None);
    home.ok("onequeue stop");
    home.write("first_page.py", FIRST_PAGE_OF_HISTORY);
    let page = home.ok("python3 first_page.py");
    home.ok(&format!(
        "dd if=/dev/zero of=oq/ledger.db bs=4096 seek={page} count=1 conv=notrunc status=none"
    ));
    home.sh(&format!("onequeue show {id}")).refused(&[
        "damaged",
        "onequeue restore",
        "first_job_id",
    ]);
    home.ok("cp oq/ledger.db changed");
    home.sh("onequeue clusters drain local").refused(&["damaged"]);
    assert_eq!(home.jobs("")[0]["id"].to_string(), held);
    home.ok("onequeue stop && cmp changed oq/ledger.db");
}

#[test]
#[ignore = "needs root"]
fn full_disk_refuses_the_submit_and_damages_nothing() {
    let home = Home::new();
    let script = r#"#!/bin/bash -e
        mount -t tmpfs -o size=2m none oq
        trap 'onequeue stop >&2' EXIT
        onequeue submit -H --wrap true
        cat /dev/zero >oq/filler 2>/dev/null || true
        for try in running restarted; do
            BIG=$(seq 9000) onequeue submit job.sh 2>$try || echo refused
            onequeue stop
        done >&2
        rm oq/filler
        onequeue release 100000001 >&2
        onequeue wait 100000001 "$(onequeue submit --wrap true)" >&2
        onequeue jobs --all | grep -c ^1"#;
    home.write("full.sh", script);
    assert_eq!(home.ok("unshare --mount ./full.sh"), "100000001\n2");
    assert_has(&home.read("running"), &["error: ", "disk is full", "hint: "]);
    assert_has(&home.read("restarted"), &["error: ", "disk is full", "hint: "]);
    assert_eq!(home.runs(), 0);
}

#[test]
#[ignore = "needs root"]
fn job_that_ends_while_the_disk_is_full_keeps_its_outcome() {
    let home = Home::new();
    let script = r#"#!/bin/bash -e
        mount -t tmpfs -o size=2m none oq
        trap 'onequeue stop >&2' EXIT
        id=$(onequeue submit job.sh)
        until [[ -e runs ]]; do sleep 0.1; done
        touch -d @0 oq/spool/*
        cat /dev/zero >oq/filler 2>/dev/null || touch go
        # Until it has tried to write its receipt.
        until [[ -n $(find oq/spool/* -maxdepth 0 -newermt @1) ]]; do sleep 0.1; done
        rm oq/filler
        onequeue wait "$id""#;
    home.write("try", script);
    assert_has(&home.ok("unshare --mount ./try 2>&1"), &["completed"]);
}
