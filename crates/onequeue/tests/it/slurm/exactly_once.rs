//! Whatever fails around a submit, the script runs once, and no attempt is left behind.

use std::time::Instant;

use nix::sys::signal::Signal;

use crate::support::lab::Lab;
use crate::support::tab::Tab;
use crate::support::{assert_has, until};

const TIMED_OUT: &str = "echo 'sbatch: error: Batch job submission failed: \
    Socket timed out on send/recv operation' >&2; exit 1";

/// Lets the job end, and checks that it ran once and is listed once.
#[track_caller]
fn ran_once(lab: &Lab, cluster: &str, id: &str) {
    lab.let_jobs_end();
    lab.ends(id, "completed", Some(0));
    until("no attempt is left", || lab.queue(cluster).is_empty());
    assert_eq!(lab.runs(), 1);
    let jobs = lab.jobs("--all");
    let details = jobs.iter().filter(|job| job["name"] == "job.sh");
    let here = details.filter(|job| lab.show(&job["id"].to_string())["workdir"] == lab.dir());
    assert_eq!(here.count(), 1, "it is listed once");
}

#[test]
#[ignore = "needs the lab"]
fn submit_whose_answer_is_lost_is_found_by_its_submission_id() {
    let lab = Lab::sharing(&["teach"]);
    lab.wrap_command("teach", "sbatch", &format!(r#"sbatch "$@" >>submits; {TIMED_OUT}"#));
    let id = lab.submit("job.sh");
    ran_once(&lab, "teach", &id);
    assert_eq!(lab.read("submits"), format!("Submitted batch job {}\n", lab.native_id(&id)));
}

#[test]
#[ignore = "needs the lab"]
fn submit_that_lands_after_it_was_given_up_is_stopped_by_the_gate() {
    let lab = Lab::sharing(&["teach"]);
    let keep = r#"printf '%s\0' "$@" >late.args; cat >late.sh"#;
    lab.wrap_command(
        "teach",
        "sbatch",
        &format!(r#"[[ -e late.sh ]] && exec sbatch "$@"; {keep}; {TIMED_OUT}"#),
    );
    let id = lab.submit("job.sh");
    lab.until_runs(1);

    lab.ok("onequeue stop");
    let late =
        lab.slurm("teach", "mapfile -d '' a <late.args; sbatch --parsable \"${a[@]}\" <late.sh");
    lab.until_native("teach", &late, "FAILED");
    assert_eq!(lab.until_state(&id, "running")["copies"].as_array().unwrap().len(), 2);
    ran_once(&lab, "teach", &id);
}

#[test]
#[ignore = "needs the lab"]
fn daemon_killed_at_each_step_of_dispatch_runs_the_script_once() {
    for step in ["recorded", "staged", "intended", "opened", "submitted", "answered"] {
        let lab = Lab::sharing(&["teach"]);
        lab.start_daemon_that_crashes_at(step);
        let doomed = lab.daemon();
        let id = lab.submit("job.sh");
        until(format_args!("the daemon has died at {step}"), || lab.daemon() != doomed);
        ran_once(&lab, "teach", &id);
    }
}

#[test]
#[ignore = "needs the lab"]
fn daemon_killed_at_each_step_of_a_cancel_completes_the_cancel() {
    for step in ["closing", "shut"] {
        let lab = Lab::sharing(&["dev"]);
        lab.start_daemon_that_crashes_at(step);
        let doomed = lab.daemon();
        let id = lab.submit("--hold job.sh");
        lab.ok(&format!("onequeue cancel {id}"));
        lab.ends(&id, "cancelled", None);
        assert_ne!(lab.daemon(), doomed);
        until("no attempt is left", || lab.queue("dev").is_empty());
    }
}

/// Returns the ids of a job that has run on teach, whose controller forgot that and tried to launch
/// it again. Leaves the daemon stopped.
pub(super) fn ended_and_launched_again(lab: &Lab) -> (String, String) {
    let id = lab.submit("--hold -w teach1 job.sh");
    let native_id = lab.native_id(&id);
    lab.ok("onequeue stop");
    lab.checkpoint("teach");
    lab.slurm("teach", &format!("scontrol release {native_id}"));
    lab.until_runs(1);
    lab.signal_controller("teach", Signal::SIGKILL);
    lab.let_jobs_end();
    until("the script has ended", || lab.sh(&format!("ls oq/spool/{id}-*/receipt.1")).code == 0);

    lab.crash_controller("teach");
    lab.slurm("teach", &format!("scontrol release {native_id}"));
    let show = format!("scontrol show job {native_id}");
    until("Slurm counts a restart", || lab.slurm("teach", &show).contains("Restarts=1"));
    (id, native_id)
}

#[test]
#[ignore = "needs the lab"]
fn job_that_was_dropped_since_its_last_listing_gets_no_signal_and_no_shell() {
    let lab = Lab::sharing(&["dev"]);
    lab.wrap_command("dev", "squeue", r#"[[ $* == *' -j '* ]] && set -- -j 60000000; squeue "$@""#);
    let id = lab.submit("job.sh");
    lab.until_job(&id, "placed", |job| job["state"] == "running" && !job["nodes"].is_null());
    lab.ok("onequeue shims install shims");
    assert_has(&lab.sh(&format!("shims/scancel -fs TERM {id}")).stderr, &["it has left the queue"]);
    assert_has(&Tab::of(&lab).terminal(&format!("job={id}")).end(), &["It has left the queue"]);
    lab.let_jobs_end();
    lab.ends(&id, "completed", Some(0));
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn submit_that_times_out_on_a_frozen_controller_and_lands_runs_once() {
        let lab = Lab::owning(&["teach"]);
        let wait = "until [[ -e frozen ]]; do sleep 0.1; done";
        lab.wrap_command(
            "teach",
            "sbatch",
            &format!(r#"touch sending; {wait}; sbatch "$@"; s=$?; touch sent; exit $s"#),
        );
        let id = lab.submit("--no-wait job.sh");
        lab.until_file("sending");
        lab.signal_controller("teach", Signal::SIGSTOP);
        lab.write("frozen", "");
        lab.until_file("sent");
        lab.signal_controller("teach", Signal::SIGCONT);
        ran_once(&lab, "teach", &id);
        assert_has(&lab.ok(&format!("onequeue show {id}")), &["timed out"]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_a_crashed_controller_forgot_runs_and_the_other_job_with_its_id_is_left_alone() {
        let lab = Lab::owning(&["teach"]);
        lab.checkpoint("teach");
        lab.slurm_as("root", "teach", "scontrol update partition=defq state=down");
        let id = lab.submit("job.sh");
        let native_id = lab.native_id(&id);
        lab.ok("onequeue stop");
        lab.crash_controller("teach");
        assert_eq!(lab.sbatch("teach", "--hold -J stranger --wrap true"), native_id);

        assert_ne!(lab.until_state(&id, "running")["native_id"], *native_id);
        lab.let_jobs_end();
        lab.ends(&id, "completed", Some(0));
        assert_eq!(lab.runs(), 1);
        assert_eq!(lab.until_state(&format!("teach:{native_id}"), "held")["name"], "stranger");
        assert_eq!(lab.native_state("teach", &native_id), "PENDING");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn controller_that_launches_a_job_again_does_not_run_its_script_again() {
        let lab = Lab::owning(&["teach"]);
        lab.let_jobs_end();
        let id = lab.submit("--hold job.sh");
        let native_id = lab.native_id(&id);
        lab.ok("onequeue stop");
        lab.checkpoint("teach");
        // On another node the second time, since the first would refuse to launch it twice.
        let launch = |node| {
            format!(
                "scontrol update job={native_id} nodelist={node} && scontrol release {native_id}"
            )
        };
        lab.slurm("teach", &launch("teach1"));
        lab.until_native("teach", &native_id, "COMPLETED");
        let output = format!("slurm-{id}.out");
        lab.write(&output, "the first run's output");

        lab.crash_controller("teach");
        lab.slurm("teach", &launch("teach2"));
        lab.until_native("teach", &native_id, "FAILED");
        ran_once(&lab, "teach", &id);
        assert!(lab.read(&output).starts_with("the first run's output"));
    }

    #[test]
    #[ignore = "needs the lab"]
    fn second_launch_that_the_node_refuses_is_no_requeue() {
        let lab = Lab::owning(&["teach"]);
        let (id, native_id) = ended_and_launched_again(&lab);
        lab.resume_nodes("teach");
        assert_eq!(lab.ends(&id, "completed", Some(0))["restarts"], 0);
        lab.until_native("teach", &native_id, "CANCELLED");
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn controller_that_forgets_an_end_does_not_run_the_script_again() {
        let lab = Lab::owning(&["teach"]);
        let id = lab.submit("--hold -w teach1 job.sh");
        let native_id = lab.native_id(&id);
        lab.ok("onequeue stop");
        lab.slurm("teach", &format!("scontrol release {native_id}"));
        lab.until_runs(1);
        lab.checkpoint("teach");
        lab.let_jobs_end();
        lab.until_native("teach", &native_id, "COMPLETED");

        lab.crash_controller("teach");
        lab.miss_jobs_on("teach1", Instant::now());
        let show = format!("scontrol show job {native_id}");
        until("Slurm counts a restart", || lab.slurm("teach", &show).contains("Restarts=1"));
        let job = lab.ends(&id, "completed", Some(0));
        assert_eq!((&job["restarts"], job["started_at"].is_string()), (&0.into(), true));
        lab.until_native("teach", &native_id, "CANCELLED");
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn outcome_stands_when_a_controller_forgets_the_end_and_requeues_the_job() {
        let lab = Lab::owning(&["teach"]);
        let id = lab.submit("-w teach1 --wrap './job.sh; exit 3'");
        let native_id = lab.native_id(&id);
        lab.until_runs(1);
        lab.checkpoint("teach");
        lab.let_jobs_end();
        lab.ends(&id, "failed", Some(3));
        lab.ok("onequeue stop");

        lab.crash_controller("teach");
        lab.slurm("teach", &format!("scontrol requeue {native_id}"));
        lab.until_native("teach", &native_id, "PENDING");
        lab.ok("onequeue jobs");
        lab.until_native("teach", &native_id, "CANCELLED");
        lab.ends(&id, "failed", Some(3));
        assert_eq!(lab.runs(), 1);
        assert_eq!(lab.states(&id).iter().filter(|state| *state == "pending").count(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cancel_spares_the_job_that_got_its_id_from_a_controller_that_crashed() {
        let lab = Lab::owning(&["dev"]);
        lab.settings("confirm_seconds: 3");
        // While there is a file `late`, the first listing is held back until that is gone.
        let slow = r#"[ -e silent ] && exit 1
        rows=$(squeue "$@") || exit
        [ -e late ] && mkdir listed && while [ -e late ]; do sleep 0.1; done
        printf '%s\n' "$rows""#;
        lab.wrap_command("dev", "squeue", slow);
        lab.checkpoint("dev");
        let id = lab.submit("--hold job.sh");
        let native_id = lab.native_id(&id);
        lab.ok("touch silent");
        lab.until_job(&id, "stale", |job| job["stale"] == true);
        lab.ok(&format!("onequeue cancel {id} && touch late && rm silent"));
        until("the job is listed", || lab.sh("ls listed").code == 0);

        lab.crash_controller("dev");
        assert_eq!(lab.sbatch("dev", "--hold --wrap true"), native_id);
        lab.ok("rm late");
        // A later cancel has its effect only after the first would have had its own.
        let later = lab.submit("--hold job.sh");
        let later_native_id = lab.native_id(&later);
        lab.ok(&format!("onequeue cancel {later}"));
        lab.until_native("dev", &later_native_id, "CANCELLED");
        assert_eq!(lab.native_state("dev", &native_id), "PENDING");
    }
}
