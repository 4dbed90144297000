//! A command touches only the job that it names.

use super::{shimmed, with_shims};
use crate::support::assert_has;
use crate::support::lab::Lab;

/// Task 1 completes, task 2 runs on, and task 3 runs its arguments on itself when the test says so.
const TASKS: &str = r#"#!/bin/bash
echo run >>runs
[[ $SLURM_ARRAY_TASK_ID != 1 ]] || exit 0
if [[ $SLURM_ARRAY_TASK_ID == 3 && -z $SLURM_RESTART_COUNT ]]; then
    until [[ -e act || ! -e runs ]]; do sleep 0.1; done
    eval "$@"
fi
until [[ -e go || ! -e runs ]]; do sleep 0.1; done
"#;

/// Has an array's last task run the command. Asserts that no other task is affected, and returns
/// the last task.
fn last_task_after(submit: &str, command: &str) -> serde_json::Value {
    let lab = with_shims(Lab::sharing(&["dev"]));
    lab.write("tasks.sh", TASKS);
    let array = lab.ok(&format!("{submit} -a 1-3 tasks.sh '{command}'"));
    let [first, second, last] = [1, 2, 3].map(|index| format!("{array}_{index}"));
    lab.until_state(&first, "completed");
    lab.until_runs(3);
    lab.write("act", "");
    let is_affected = |job: &serde_json::Value| job["restarts"] == 1 || job["state"] == "cancelled";
    let task = lab.until_job(&last, "requeued or cancelled", is_affected);
    lab.let_jobs_end();
    for sibling in [&first, &second] {
        assert_eq!(lab.ends(sibling, "completed", Some(0))["restarts"], 0);
    }
    task
}

#[test]
#[ignore = "needs the lab"]
fn last_task_that_requeues_itself_leaves_its_siblings_alone() {
    for submit in [shimmed("sbatch --parsable"), "onequeue submit".to_owned()] {
        let task = last_task_after(&submit, "scontrol requeue ${SLURM_ARRAY_JOB_ID}_3");
        assert_eq!(task["restarts"], 1);
    }
    let task = last_task_after(&shimmed("sbatch --parsable"), "scontrol requeue $SLURM_JOB_ID");
    assert_eq!(task["restarts"], 1);
}

#[test]
#[ignore = "needs the lab"]
fn last_task_that_cancels_itself_leaves_its_siblings_alone() {
    for (submit, command) in [
        ("shims/sbatch --parsable", "scancel ${SLURM_ARRAY_JOB_ID}_3"),
        ("onequeue submit", "shims/scancel $SLURM_JOB_ID"),
    ] {
        assert_eq!(last_task_after(submit, command)["state"], "cancelled");
    }
}

#[test]
#[ignore = "needs the lab"]
fn task_cancels_its_array_by_the_arrays_id_whether_slurm_has_it_whole_or_in_parts() {
    let lab = Lab::sharing(&["dev"]);
    for first in [1, 5001] {
        let script =
            format!("[ $SLURM_ARRAY_TASK_ID != {first} ] || scancel $SLURM_ARRAY_JOB_ID; ./job.sh");
        let array = lab.submit(&format!("-a {first}-{}%2 --wrap '{script}'", first + 2));
        assert_eq!(lab.until_state(&array, "cancelled")["tasks"]["cancelled"], 3);
    }
}

#[test]
#[ignore = "needs the lab"]
fn number_that_is_also_a_native_id_is_refused_and_the_doctor_warns() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let plain = lab.sbatch("dev", "-H job.sh");
    // A task that is changed gets a bare id of its own, which no listing of Onequeue's has.
    let array = lab.sbatch("dev", "-H -a 1-2 job.sh");
    let split = format!("scontrol update job={array}_1 comment=x && squeue -hr -o %A -j {array}_1");
    let of_task = lab.slurm("dev", &split);

    // Without the cluster's file, no adopted job takes these ids first.
    lab.ok("rm oq/clusters.d/dev.yml");
    lab.cluster("here", "adapter: local");
    for number in [&plain, &of_task] {
        lab.settings(&format!("first_job_id: {number}"));
        assert_eq!(lab.submit("-H job.sh"), *number);
    }
    lab.cluster_file("dev", "");
    lab.doctor("").has("job-ids-overlap", &["warning: dev", "first_job_id"]);
    lab.until_state(&format!("dev:{plain}"), "held");

    for line in [
        format!("scancel {plain}"),
        format!("scancel {of_task}"),
        format!("scontrol release {plain}"),
        format!("squeue -j {plain}"),
        format!("sbatch -M here -d afterok:{plain} job.sh"),
    ] {
        let result = lab.sh(&shimmed(&line));
        assert_eq!(result.code, 1, "{line}: {result:#?}");
        assert_has(&result.stderr, &["is ambiguous", "on dev"]);
    }
    assert_eq!([&plain, &of_task].map(|id| lab.show(id)["state"].clone()), ["held", "held"]);

    lab.ok(&shimmed(&format!("SLURM_JOB_ID={plain} SLURM_CLUSTER_NAME=dev scancel {plain}")));
    lab.until_state(&format!("dev:{plain}"), "cancelled");
    assert_eq!(lab.show(&plain)["state"], "held");
    lab.ok(&shimmed(&format!("scancel -M here {plain} {of_task}")));
    lab.ends(&plain, "cancelled", None);

    lab.settings("first_job_id: 1000000001");
    lab.doctor("").lacks("job-ids-overlap");
}
