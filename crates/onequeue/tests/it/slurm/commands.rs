//! Submits and control requests, on Slurm.

use crate::support::lab::{Lab, RESTART_SOON};
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn options_reach_slurm_with_sbatchs_precedence() {
    let lab = Lab::sharing(&["teach"]);
    let head = "#SBATCH -t 2-12 --nice=7 -J script\n\n# a remark\n#SBATCH --mem=1G -p windfall";
    lab.write(
        "a.sh",
        format!("\u{feff}#!/bin/sh\n{head}\n:\n#SBATCH -c 4\n").replace('\n', "\r\n"),
    );
    let id = lab
        .ok("SBATCH_PARTITION=lab1 SBATCH_JOB_NAME=env onequeue submit -HJ line --comment=c a.sh");
    let native = lab.slurm("teach", &format!("scontrol show job {}", lab.native_id(&id)));
    let fields = ["TimeLimit=2-12:00:00", "Nice=7", "JobName=line", "MinMemoryNode=1G"];
    assert_has(&native, &[&fields[..], &["Partition=lab1", "CPUs/Task=1", "Comment=c"]].concat());
}

#[test]
#[ignore = "needs the lab"]
fn job_that_slurm_rejects_is_an_error_and_is_not_listed() {
    let lab = Lab::sharing(&["dev"]);
    lab.settings("adopt: mine");
    for (option, cause) in [
        ("-w nosuch", "node name"),
        ("-L nosuch", "Invalid license"),
        ("--no-such-thing", "unrecognized option"),
        ("--begin=whenever", "begin"),
    ] {
        lab.sh(&format!("onequeue submit -J unwanted {option} job.sh"))
            .refused(&["dev rejected", cause]);
    }
    assert!(lab.jobs("--all").iter().all(|job| job["name"] != "unwanted"));
}

#[test]
#[ignore = "needs the lab"]
fn slow_rejection_is_an_error_within_confirm_seconds_and_fails_the_job_after_them() {
    let lab = Lab::sharing(&["dev"]);
    // Slower than the default allows for.
    lab.wrap_command("dev", "sbatch", r#"sleep 4; exec sbatch "$@""#);
    lab.sh("onequeue submit -L nosuch job.sh").refused(&["Invalid license"]);

    lab.ok("onequeue stop");
    lab.settings("confirm_seconds: 1");
    lab.wrap_command("dev", "sbatch", r#"until [ -e go ]; do sleep 0.1; done; exec sbatch "$@""#);
    let id = lab.submit("-L nosuch job.sh");
    lab.let_jobs_end();
    assert_has(&lab.ends(&id, "failed", None)["reason"].to_string(), &["Invalid license"]);
}

#[test]
#[ignore = "needs the lab"]
fn hold_release_and_requeue_act_on_the_native_job() {
    let lab = Lab::sharing(&["teach"]);
    let id = lab.submit("--begin=now+1hour job.sh");
    let native_id = lab.native_id(&id);
    lab.ok(&format!("onequeue hold {id}"));
    assert_eq!(lab.until_state(&id, "held")["reason"], "JobHeldUser");
    lab.ok(&format!("onequeue release {id}"));
    lab.until_state(&id, "pending");
    lab.slurm("teach", &format!("scontrol update job={native_id} {RESTART_SOON}"));
    lab.until_state(&id, "running");
    lab.slurm_as("root", "teach", &format!("scontrol suspend {native_id}"));
    lab.until_state(&id, "suspended");
    lab.slurm_as("root", "teach", &format!("scontrol resume {native_id}"));

    let id = lab.submit("--wrap 'echo $SLURM_RESTART_COUNT. >>counts; exec ./job.sh'");
    lab.until_runs(2);
    lab.ok(&format!("onequeue requeue {id}"));
    lab.until_runs(3);
    lab.let_jobs_end();
    assert_eq!(lab.ends(&id, "completed", Some(0))["restarts"], 1);
    assert_eq!(lab.read("counts"), ".\n1.\n");
}

#[test]
#[ignore = "needs the lab"]
fn two_files_for_one_controller_are_reported_and_make_no_second_job() {
    let lab = Lab::sharing(&["dev"]);
    lab.cluster("twin", &format!("adapter: slurm, conf: {}", lab.conf("dev")));
    let warning = "dev and twin reach the same controller";
    until("it is reported", || lab.sh("onequeue clusters").stderr.contains(warning));
    let own = lab.native_id(&lab.submit("-M twin --hold job.sh"));
    let adopted = lab.sbatch("dev", "--hold job.sh");
    lab.until_state(&format!("dev:{adopted}"), "held");
    for native_id in [own, adopted] {
        assert_eq!(lab.jobs("").iter().filter(|job| job["native_id"] == *native_id).count(), 1);
    }
}

#[test]
#[ignore = "needs the lab"]
fn job_is_followed_to_its_end_after_its_clusters_file_is_removed() {
    let lab = Lab::sharing(&["teach"]);
    let id = lab.submit("job.sh 6");
    lab.until_state(&id, "running");
    lab.ok("rm oq/clusters.d/teach.yml && onequeue stop");
    lab.sh("onequeue submit -M teach job.sh").refused(&["no cluster named 'teach'"]);
    lab.let_jobs_end();
    lab.ends(&id, "failed", Some(6));
}

#[test]
#[ignore = "needs the lab"]
fn sbatch_that_cannot_be_run_is_an_error_and_nothing_is_queued() {
    let lab = Lab::sharing(&["dev"]);
    lab.cluster_file("dev", "bin_overrides: {sbatch: /no/sbatch}");
    lab.sh("onequeue submit -J unsent job.sh").refused(&["/no/sbatch cannot be run"]);
    assert!(lab.jobs("--all").iter().all(|job| job["name"] != "unsent"));
}

#[test]
#[ignore = "needs the lab"]
fn slurm_jwt_is_neither_stored_nor_passed_on_unless_export_names_it() {
    let lab = Lab::sharing(&["dev"]);
    // A daemon that had the variable would offer it to Slurm.
    lab.ok("onequeue clusters");
    let run = |args: &str| {
        let line = "sh -c 'echo ${SLURM_JWT-none} $SLURM_MINE'";
        lab.ok(&format!("SLURM_JWT=eyJclassified SLURM_MINE=kept onequeue run {args} -- {line}"))
    };
    for args in ["-M dev", "-M dev --export=ALL", "-M dev --export=HOME"] {
        assert_eq!(run(args), "none kept", "{args}");
    }
    assert_eq!(lab.sh("grep -rl eyJclassified oq").stdout, "");
    assert_eq!(run("-M dev --export=ALL,SLURM_JWT"), "eyJclassified kept");
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn same_native_id_on_two_clusters_is_two_jobs() {
        let lab = Lab::owning(&["dev", "teach"]);
        lab.align_ids();
        let [dev, teach] = ["dev", "teach"].map(|name| lab.submit(&format!("-M {name} job.sh")));
        let native_id = lab.native_id(&dev);
        assert_eq!(lab.native_id(&teach), native_id);
        lab.until_runs(2);

        lab.sh(&format!("onequeue cancel -M dev {teach}")).refused(&["rules out"]);
        lab.ok(&format!("onequeue cancel dev:{native_id}"));
        lab.ends(&dev, "cancelled", Some(143));
        assert_eq!(lab.native_state("teach", &native_id), "RUNNING");
        lab.let_jobs_end();
        lab.ends(&teach, "completed", Some(0));
    }
}
