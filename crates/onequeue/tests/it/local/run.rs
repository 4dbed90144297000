//! `onequeue run`

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Home, assert_has};

#[test]
fn first_command_works_with_no_files_and_leaves_none_in_the_directory() {
    let home = Home::new();
    let line = "mkdir work && cd work && env -u ONEQUEUE_HOME onequeue run -- uname -n";
    let result = home.sh(&format!("{line}; env -u ONEQUEUE_HOME onequeue stop >/dev/null 2>&1"));
    assert_eq!(result.ok(), home.ok("uname -n"));
    assert_eq!(home.ok("ls -A work; stat -c %a .local/state/onequeue"), "700");
}

#[test]
fn streams_and_exit_code_are_the_commands_own() {
    let home = Home::new();
    let result = home.sh("onequeue run -- sh -c 'printf out; echo err >&2; exit 3'");
    assert_eq!((result.code, result.stdout.as_str()), (3, "out"));
    assert_has(&result.stderr, &["err\n", "failed", "exited with code 3"]);
    assert_eq!(home.sh("onequeue run -- sh -c 'kill -KILL $$'").code, 137);
    assert_eq!(home.sh("onequeue run -- no-such-program").code, 127);
    assert_eq!(home.sh("onequeue run -p nosuch -- true").code, 125);
}

#[test]
fn arguments_and_output_pass_byte_for_byte() {
    let home = Home::new();
    let args = r#"printf '[%s]' '' 'a b' '$(x)' --json -h $'\xff\n'"#;
    home.ok(&format!("cmp <(onequeue run -- {args}) <(env {args})"));
    home.ok("head -c 3000000 /dev/urandom >big && onequeue run cat big | cmp - big");
}

#[test]
fn ctrl_c_cancels_the_job() {
    let home = Home::new();
    let mut run = home.command("exec onequeue run -- ./job.sh 2>said").spawn().unwrap();
    home.until_runs(1);
    kill(Pid::from_raw(run.id().try_into().unwrap()), Signal::SIGINT).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
    home.ends("100000001", "cancelled", Some(143));
}

#[test]
fn reader_that_goes_away_cancels_the_job() {
    let home = Home::new();
    home.write("chat.sh", "#!/bin/sh\nwhile [ -e chat.sh ]; do echo y; sleep 0.1; done\n");
    let result = home.sh("set -o pipefail; onequeue run ./chat.sh | head -n 1");
    assert_eq!((result.code, result.stdout.as_str()), (141, "y\n"));
    home.until_state("100000001", "cancelled");
}

#[test]
fn run_outlasts_the_daemon() {
    let home = Home::new();
    let line = "onequeue run -- sh -c 'echo a; ./job.sh; echo b; exit 4' >out 2>said";
    let mut run = home.command(line).spawn().unwrap();
    home.until_runs(1);
    home.kill_daemon();
    home.let_jobs_end();
    assert_eq!(run.wait().unwrap().code(), Some(4));
    assert_eq!((home.read("out").as_str(), home.runs()), ("a\nb\n", 1));
}
