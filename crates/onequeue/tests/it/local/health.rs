//! `/healthz` and `/metrics` when the disk is full or a task panics.

use crate::support::{Home, assert_has, until};

const CURL: &str = "curl -s --unix-socket oq/onequeue.sock";

fn health(home: &Home) -> String {
    home.ok(&format!("{CURL} -w %{{http_code}} http://x/healthz"))
}

/// The value of a task's series, if there is one.
fn metric(home: &Home, name: &str, task: &str) -> Option<f64> {
    let series = format!("onequeue_task_{name}{{task=\"{task}\",");
    let metrics = home.ok(&format!("{CURL} http://x/metrics"));
    metrics.lines().find(|line| line.starts_with(&series))?.rsplit(' ').next()?.parse().ok()
}

#[test]
#[ignore = "needs root"]
fn health_is_bad_for_as_long_as_the_disk_is_full_whether_or_not_anybody_submits() {
    let home = Home::new();
    let script = r#"#!/bin/bash -e
        health() { curl -so /dev/null -w '%{http_code}\n' --unix-socket oq/onequeue.sock http://x/healthz; }
        becomes() { for _ in {1..600}; do [[ $(health) != "$1" ]] || return 0; sleep 0.1; done; return 1; }
        mount -t tmpfs -o size=4m none oq
        trap 'onequeue stop >&2' EXIT
        id=$(onequeue submit -H --wrap true)
        health
        cat /dev/zero >oq/filler 2>/dev/null || true
        becomes 503
        for _ in 1 2 3; do
            ! BIG=$(seq 9000) onequeue submit job.sh 2>/dev/null
            # A small change may still fit, and proves nothing.
            onequeue clusters drain local >&2 || true
            onequeue clusters resume local >&2 || true
            health
        done
        rm oq/filler
        becomes 200
        onequeue cancel "$id" 2>&1 >/dev/null"#;
    home.write("full.sh", script);
    assert_eq!(home.ok("unshare --mount ./full.sh"), "200\n503\n503\n503");
}

#[test]
#[ignore = "needs root"]
fn health_is_bad_while_the_disk_of_a_clusters_spool_is_full() {
    let home = Home::with_clusters(&["one"]);
    home.add_onequeue_keys("one", &format!("spool: '{}/scratch/%u/spool'", home.dir()));
    let script = r#"#!/bin/bash -e
        health() { curl -sw ' %{http_code}\n' --unix-socket oq/onequeue.sock http://x/healthz; }
        mkdir scratch && mount -t tmpfs -o size=1m none scratch
        trap 'onequeue stop >&2' EXIT
        onequeue clusters >&2
        cat /dev/zero >scratch/filler 2>/dev/null || health
        rm scratch/filler
        health"#;
    home.write("full.sh", script);
    let answers = home.ok("unshare --mount ./full.sh");
    assert_has(&answers, &["one's spool is full", " 503\n{\"status\":\"ok\"} 200"]);
}

#[test]
fn task_that_panics_is_reported_and_started_again() {
    let home = Home::new();
    home.ok("ONEQUEUE_PANIC_FILE=$PWD/panic onequeue clusters");
    home.let_jobs_end();
    home.ends(&home.submit("job.sh"), "completed", Some(0));
    for task in ["poller", "reconciler", "router", "submitter"] {
        let before = metric(&home, "last_pass_timestamp_seconds", task).unwrap();
        home.write("panic", task);
        let id = home.submit("job.sh");
        until(format_args!("the {task} has panicked"), || health(&home).ends_with("503"));
        assert_has(&health(&home), &[task, "panicked"]);
        assert_has(&home.sh("onequeue jobs").stderr, &["warning: ", task]);
        assert_eq!(metric(&home, "up", task), Some(0.0));

        home.ok("rm panic");
        home.ends(&id, "completed", Some(0));
        until(format_args!("the {task} is back"), || health(&home).ends_with("200"));
        assert!(metric(&home, "panics_total", task) >= Some(1.0));
        assert!(metric(&home, "last_pass_timestamp_seconds", task) > Some(before));
    }
    assert_eq!(home.runs(), 5);
}
