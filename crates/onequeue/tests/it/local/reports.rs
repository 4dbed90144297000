//! `jobs`, `show`, `logs`, `clusters` and the help.

use serde_json::Value;

use crate::support::{Home, assert_has, until};

fn assert_keys(object: &Value, keys: &str) {
    for key in keys.split_whitespace() {
        assert!(object.get(key).is_some(), "no {key} in {object:#}");
    }
}

#[test]
fn json_has_the_promised_keys_and_types() {
    let home = Home::new();
    let id = home.submit("--wrap true");
    let shown = home.ends(&id, "completed", Some(0));
    for job in [&shown, &home.jobs("--all")[0]] {
        assert_keys(
            job,
            "id name user state reason cluster native_id partition exit_code stale last_seen \
             submitted_at started_at ended_at restarts viable copies",
        );
        assert_keys(&job["copies"][0], "cluster native_id state");
        assert!(job["id"] == 100_000_001 && job["native_id"].is_string());
        job["ended_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
    let cluster = &home.json("onequeue clusters --json")[0];
    assert_keys(cluster, "name adapter reachable last_seen features");
    assert_eq!((&cluster["name"], &cluster["reachable"]), (&"local".into(), &true.into()));
}

#[test]
fn jobs_lists_the_unfinished_unless_asked_for_others() {
    let home = Home::new();
    let [failed, held] = ["--wrap false", "-H job.sh"].map(|args| home.submit(args));
    home.ends(&failed, "failed", Some(1));
    let ids = |args: &str| -> Vec<String> {
        home.jobs(args).iter().map(|job| job["id"].to_string()).collect()
    };
    assert_eq!(ids(""), [held.as_str()]);
    assert_eq!(ids("--all -M local -u $(id -un)"), [failed.as_str(), &held]);
    assert_eq!(ids("--state FAILED,timeout"), [failed]);
    assert!(ids("-u nobody").is_empty());
    home.sh("onequeue jobs --state done").refused(&["'done' is not a state", "completed"]);
}

#[test]
fn table_fits_the_terminal_and_keeps_ids_and_states_whole() {
    let home = Home::new();
    let id = home.submit(&format!("-H -J {} job.sh", "漢字".repeat(40)));
    for width in [60, 80, 120] {
        let table = home.ok(&format!("COLUMNS={width} onequeue jobs"));
        assert_has(&table, &[&id, "held", "漢字"]);
        let columns = |line| unicode_width::UnicodeWidthStr::width(line);
        assert!(table.lines().all(|line| columns(line) <= width), "{table}");
    }
}

#[test]
fn control_codes_in_a_name_never_reach_the_terminal() {
    let home = Home::new();
    let id = home.submit(r"-H -J $'a\e[2J\nb' --comment=$'\e]0;x\a' job.sh");
    let output = home.ok(&format!("onequeue jobs; onequeue show {id}; onequeue cancel {id}"));
    assert!(!output.contains(['\x1b', '\x07']) && output.contains(r"a\u{1b}[2J\nb"), "{output}");
    assert_eq!(home.show(&id)["name"], "a\x1b[2J\nb");
}

#[test]
fn show_gives_the_history_with_its_evidence() {
    let home = Home::new();
    let id = home.submit("--wrap 'exit 3'");
    home.ends(&id, "failed", Some(3));
    let evidence = ["submitted by", "gate: ", "record: ", "receipt: the script exited with code 3"];
    assert_has(&home.ok(&format!("onequeue show {id}")), &evidence);
}

#[test]
fn followed_log_grows_until_the_job_ends() {
    let home = Home::new();
    let id = home.submit("--wrap 'echo a; ./job.sh; echo b'");
    let mut logs = home.command(&format!("onequeue logs -f {id} >seen")).spawn().unwrap();
    until("the first line is there", || home.read("seen") == "a\n");
    home.let_jobs_end();
    assert!(logs.wait().unwrap().success());
    assert_eq!(home.read("seen"), "a\nb\n");
}

#[test]
fn long_wait_shows_its_progress_on_a_terminal() {
    let home = Home::new();
    let id = home.submit("-H --wrap true");
    let line = format!("TERM=xterm script -qefc 'stty cols 100; onequeue wait {id}' screen >out");
    let mut wait = home.command(&line).spawn().unwrap();
    until("it is shown", || home.read("screen").contains("held until it is released"));
    home.ok(&format!("onequeue release {id}"));
    assert!(wait.wait().unwrap().success());
}

#[test]
fn every_command_has_help_with_examples_and_starts_no_daemon_for_it() {
    let home = Home::new();
    let commands =
        "run submit jobs show logs wait cancel hold release requeue clusters doctor serve stop";
    for command in commands.split(' ') {
        let help = home.ok(&format!("onequeue {command} --help"));
        assert_has(help.split_once("Examples:").unwrap().1, &[&format!("onequeue {command}")]);
    }
    assert!(home.daemon().is_none());
}
