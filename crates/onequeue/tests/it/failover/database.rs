//! PostgreSQL restarts, fails over, or refuses the daemon.

use super::{A, B, Pair};
use crate::support::hosts::SWITCH;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn crash_and_failover_of_postgres_lose_no_job() {
    let pair = Pair::serving("");
    pair.log_ann_in(B);
    let (ann, server, switch) = (&pair.ann, &pair.server, &pair.network.switch);
    let replica = switch.on(|| server.replica());
    until("the doctor warns", || {
        ann.sh("onequeue doctor").stdout.contains("warning[commits-at-risk]")
    });
    server.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
    until("the doctor is content", || {
        !ann.sh("onequeue doctor").stdout.contains("commits-at-risk")
    });

    let submits =
        "until [[ -e enough ]]; do onequeue submit -H job.sh >>ids || echo >>failures; done";
    let mut submitter = ann.command(submits).spawn().unwrap();
    let more_jobs = || {
        let count = || ann.read("ids").lines().count();
        let before = count();
        until("more jobs are acknowledged", || count() > before + 2);
    };
    more_jobs();
    switch.on(|| server.control("restart --mode immediate"));
    more_jobs();
    server.control("stop --mode immediate");
    replica.control("promote");
    more_jobs();
    ann.write("enough", "");
    submitter.wait().unwrap();

    let stored: Vec<String> = ann.jobs("--all").iter().map(|job| job["id"].to_string()).collect();
    assert_eq!(stored, ann.read("ids").lines().collect::<Vec<_>>());
    assert_eq!(ann.read("failures"), "");
    ann.ok("xargs onequeue cancel <ids");
}

#[test]
#[ignore = "needs the lab"]
fn replica_that_lacks_commits_is_treated_as_a_restored_backup() {
    let pair = Pair::serving("");
    pair.log_ann_in(B);
    let (ann, server, switch) = (&pair.ann, &pair.server, &pair.network.switch);
    pair.nodes[A].ok("onequeue clusters drain dev");
    let waiting = ann.submit("job.sh");
    let replica = switch.on(|| server.replica());
    replica.control("stop");
    pair.nodes[A].ok("onequeue clusters resume dev");
    ann.let_jobs_end();
    ann.ends(&waiting, "completed", Some(0));
    let lost: u64 = ann.submit("--wrap true").parse().unwrap();
    server.control("stop --mode immediate");
    switch.on(|| replica.control("start"));
    replica.control("promote");

    let job =
        ann.until_job(&waiting, "restored", |job| job["history"].to_string().contains("backup"));
    assert_ne!(job["state"], "pending");
    assert_has(&ann.sh("onequeue doctor").stdout, &["warning[ledger-restored]"]);
    assert_has(&pair.nodes[A].read("oq/daemon.log"), &["has lost commits"]);
    pair.nodes[B].ok("onequeue clusters resume dev");
    assert!(ann.submit("--wrap true").parse::<u64>().unwrap() > lost);
    assert_eq!(ann.runs(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn connection_that_is_unsafe_or_refused_is_explained() {
    let pair = Pair::new("");
    let ann = &pair.ann;
    let servers = pair.server.dir();
    pair.nodes[A].ok(&format!(
        "install -m600 -olabuser1 {servers}/password {servers}/ca.pem {}/oq",
        ann.dir()
    ));
    ann.ok(
        "echo wrong >oq/wrong && cp oq/password oq/open && chmod 600 oq/wrong && chmod 644 oq/open",
    );
    ann.ok("printf '\\xef\\xbb\\xbf%s\\r\\n\\r\\n' \"$(<oq/password)\" >oq/windows && chmod 600 oq/windows");
    let jobs = |place: &str, file: &str| {
        ann.settings(&format!(
            "ledger: {{url: 'postgres://onequeue@{place}', password_file: {file}}}"
        ));
        pair.host(A).on(|| ann.sh("onequeue jobs; code=$?; onequeue stop >/dev/null; exit $code"))
    };
    let good = format!("{SWITCH}/onequeue?sslrootcert=ca.pem");
    jobs(&good, "windows").ok();
    for (place, file, cause) in [
        (&*good, "wrong", "password authentication failed"),
        (&*good, "open", "other users have access to it"),
        (&*good, "missing", "oq/missing"),
        (&format!("{SWITCH}/onequeue"), "password", "UnknownIssuer"),
        (&format!("{SWITCH}/onequeue?sslmode=disable"), "password", "no encryption"),
        (&format!("{SWITCH}/other?sslrootcert=ca.pem"), "password", "does not exist"),
    ] {
        jobs(place, file).refused(&[cause]);
    }
    assert_has(&ann.read("oq/daemon.log"), &["password authentication failed"]);
}

#[test]
#[ignore = "needs the lab"]
fn broken_edit_on_every_host_outlasts_a_restart_of_postgres() {
    let pair = Pair::serving("");
    pair.log_ann_in(B);
    for node in &pair.nodes {
        node.until_file("oq/last-valid-configuration.json");
        node.ok("echo 'bad: [' | tee -a oq/onequeue.yml >>oq/clusters.d/dev.yml");
    }
    pair.network.switch.on(|| pair.server.control("restart --mode fast"));
    let ran = pair.ann.sh("onequeue run -- echo through");
    assert_has(&ran.stderr, &["stays in force"]);
    assert_eq!(ran.ok(), "through");
    pair.signal(A, nix::sys::signal::Signal::SIGTERM);
    pair.until_roles(B, "leader: b; no standby");
    assert_eq!(pair.ann.ok("onequeue run -- echo again"), "again");
}

#[test]
#[ignore = "needs the lab"]
fn commits_that_wait_for_a_missing_replica_are_explained_and_their_job_runs_once() {
    let pair = Pair::serving("");
    pair.log_ann_in(B);
    let set = |names: &str| {
        pair.server.sql(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{names}'; SELECT pg_reload_conf()"
        ))
    };
    set("nobody");
    let mut submit = pair.ann.command("onequeue submit job.sh >id").spawn().unwrap();
    until("the log says why", || {
        pair.nodes[B].read("oq/daemon.log").contains("does not finish its commits")
    });
    set("");
    assert!(submit.wait().unwrap().success());
    pair.ann.let_jobs_end();
    pair.ann.ends(pair.ann.read("id").trim(), "completed", Some(0));
    assert_eq!(pair.ann.runs(), 1);
}
