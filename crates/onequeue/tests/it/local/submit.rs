//! `onequeue submit`: where scripts and options come from, and what a job is given.

use crate::support::{Home, assert_has};

/// The output of the job that this command line submits.
#[track_caller]
fn output(home: &Home, line: &str) -> String {
    let id = home.ok(line);
    home.ends(&id, "completed", Some(0));
    home.ok(&format!("onequeue logs {id}"))
}

#[test]
fn script_comes_from_a_file_from_stdin_or_from_wrap() {
    let home = Home::new();
    home.write("a.sh", "#!/bin/sh\necho \"$SLURM_JOB_NAME:$*\"\n");
    assert_eq!(output(&home, "onequeue submit ./a.sh -J x 'y z'"), "a.sh:-J x y z");
    assert_eq!(output(&home, "onequeue submit <a.sh"), "sbatch:");
    assert_eq!(output(&home, "onequeue submit --wrap 'echo $SLURM_JOB_NAME'"), "wrap");
    assert_eq!(home.read("slurm-100000003.out"), "wrap\n");
}

#[test]
fn script_is_run_as_it_was_when_submitted() {
    let home = Home::new();
    home.write("a.sh", "#!/bin/sh\necho first\n");
    let line = "id=$(onequeue submit -H a.sh) && rm a.sh && onequeue release $id >&2 && echo $id";
    assert_eq!(output(&home, line), "first");
}

#[test]
fn command_line_wins_over_the_environment_and_that_over_the_script() {
    let home = Home::new();
    home.write("a.sh", "#!/bin/sh\n#SBATCH -J script\necho $SLURM_JOB_NAME\n");
    assert_eq!(output(&home, "onequeue submit a.sh"), "script");
    assert_eq!(output(&home, "SBATCH_JOB_NAME=env onequeue submit a.sh"), "env");
    assert_eq!(output(&home, "SBATCH_JOB_NAME=env onequeue submit --job=line a.sh"), "line");
}

#[test]
fn files_follow_their_patterns_in_the_working_directory() {
    let home = Home::new();
    home.write("sub/in", "fed\n");
    home.write("sub/nm-100000001.err", "kept\n");
    let options = "-D sub -J nm -i in -o %x-%j-%N.out -e %x-%j.err --open-mode=append";
    let id = home.ok(&format!("umask 027; onequeue submit {options} --wrap 'cat; pwd >&2'"));
    home.ends(&id, "completed", Some(0));
    let out = format!("sub/nm-{id}-{}.out", home.ok("uname -n | cut -d. -f1"));
    assert_eq!(home.read(&out), "fed\n");
    assert_eq!(home.ok(&format!("stat -c %a {out}")), "640");
    assert_eq!(home.read("sub/nm-100000001.err"), format!("kept\n{}/sub\n", home.dir()));
}

#[test]
fn export_chooses_the_jobs_variables() {
    let home = Home::new();
    home.ok("DAEMON=leak onequeue clusters");
    for (option, seen) in [
        ("", "1|2|"),
        ("--export=NONE", "||"),
        ("--export=A", "1||"),
        ("--export=B=x", "|x|"),
        ("--export=ALL,B='\"x,y\"'", "1|x,y|"),
    ] {
        let line = format!("A=1 B=2 onequeue submit {option} --wrap 'echo \"$A|$B|$DAEMON\"'");
        assert_eq!(output(&home, &line), seen, "{option}");
    }
}

#[test]
fn job_that_submits_another_does_not_pass_its_own_description_on() {
    let home = Home::new();
    home.write("child.sh", "#!/bin/sh\necho $ONEQUEUE_JOB_ID $SLURM_JOB_NAME $MINE $SLURM_NTASKS");
    let parent = "MINE=kept SLURM_NTASKS=64 onequeue submit child.sh";
    let child = output(&home, &format!("onequeue submit -J parent --wrap '{parent}'"));
    assert_eq!(output(&home, &format!("echo {child}")), format!("{child} child.sh kept"));
}

#[test]
fn directive_after_the_first_command_is_ignored_with_a_warning() {
    let home = Home::new();
    home.write("a.sh", "#!/bin/sh\nset -e\n#SBATCH -t 9\n");
    let result = home.sh("onequeue submit a.sh");
    assert_has(&result.stderr, &["warning: a.sh:3", "after the first command, on line 2"]);
    assert!(home.show(&result.ok())["time_limit_minutes"].is_null());
}

#[test]
fn repeat_with_the_same_key_gives_the_first_job() {
    let home = Home::new();
    let id = home.submit("--idempotency-key k job.sh");
    home.kill_daemon();
    assert_eq!(home.submit("--idempotency-key k job.sh"), id);
    home.sh("onequeue submit --idempotency-key k job.sh 1").refused(&["another submission"]);
    assert_eq!(home.jobs("--all").len(), 1);
}

#[test]
fn wait_option_gives_the_jobs_exit_code() {
    let result = Home::new().sh("onequeue submit -W --wrap 'exit 9'");
    assert_eq!((result.code, result.stdout.as_str()), (9, "100000001\n"));
}
