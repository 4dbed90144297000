//! Controllers, accounting and commands that fail for a while.

use nix::sys::signal::Signal;

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn no_failure_of_squeue_is_taken_for_an_outcome() {
    let lab = Lab::sharing(&["teach"]);
    lab.write("fault", "");
    lab.wrap_command("teach", "squeue", r#"echo >>polls; . ./fault; exec squeue "$@""#);
    let id = lab.submit("job.sh");
    lab.until_state(&id, "running");
    for fault in [
        "echo 'the flux capacitor is cold' >&2; exit 1",
        "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1",
        "exit 0",
        "kill -9 $$",
        r#"squeue "$@" | head -c 700; exit 0"#,
    ] {
        lab.write("fault", fault);
        let polls = lab.read("polls").len();
        until("three polls have failed", || lab.read("polls").len() > polls + 3);
        let job = lab.until_job(&id, "stale", |job| job["stale"] == true);
        assert_eq!(job["state"], "running", "{fault}");
        lab.write("fault", "");
        lab.until_job(&id, "fresh", |job| job["stale"] == false);
    }
    lab.let_jobs_end();
    lab.ends(&id, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn command_that_hangs_is_ended_at_its_deadline_and_delays_no_other_cluster() {
    let lab = Lab::sharing(&["dev", "teach"]);
    lab.settings("command_timeout_seconds: 8");
    lab.wrap_command("dev", "squeue", "echo $$ >>hung; exec sleep 900");
    assert_eq!(lab.ok("onequeue run -M teach -- echo fine"), "fine");
    until("dev is given up", || lab.ok("onequeue clusters").contains("gave no answer in 8 s"));
    until("the command is dead", || lab.sh("kill -0 $(head -n1 hung)").code != 0);
}

#[test]
#[ignore = "needs the lab"]
fn readers_are_answered_without_a_call_to_the_scheduler() {
    let lab = Lab::sharing(&["dev"]);
    let id = lab.submit("--hold job.sh");
    lab.ok("onequeue stop");
    // Each poll is held in the first call for as long as the test lasts.
    lab.settings("command_timeout_seconds: 900");
    for program in ["squeue", "sinfo", "scontrol", "sacct"] {
        lab.wrap_command("dev", program, "echo >>calls; exec sleep 900");
    }
    lab.ok("onequeue jobs");
    until("the first poll has begun", || lab.read("calls").len() == 3);
    let read = format!("onequeue jobs --all && onequeue show {id} && onequeue clusters");
    assert_has(&lab.ok(&format!("for _ in {{1..20}}; do {read} || exit; done")), &[&id, "held"]);
    assert_eq!(lab.read("calls").len(), 3);
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn unreachable_cluster_takes_submits_and_cancels_and_acts_on_them_when_it_is_back() {
        let lab = Lab::owning(&["teach"]);
        lab.settings("confirm_seconds: 3");
        let unwanted = lab.submit("--hold --wrap 'touch unwanted'");
        let native_id = lab.native_id(&unwanted);
        lab.signal_controller("teach", Signal::SIGSTOP);
        lab.until_job(&unwanted, "stale", |job| job["stale"] == true);
        assert_has(&lab.ok("onequeue clusters"), &["unreachable", "timed out"]);

        lab.ok(&format!("onequeue cancel {unwanted}"));
        lab.ends(&unwanted, "cancelled", None);
        let submitted = lab.sh("onequeue submit job.sh");
        assert_has(&submitted.stderr, &["no scheduler has it yet", "teach is not answering"]);
        let id = submitted.ok();

        lab.signal_controller("teach", Signal::SIGCONT);
        lab.let_jobs_end();
        lab.ends(&id, "completed", Some(0));
        lab.until_native("teach", &native_id, "CANCELLED");
        assert_eq!(lab.runs(), 1);
    }
}
