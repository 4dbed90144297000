//! Arrays whose tasks go out as native arrays.

use std::collections::BTreeSet;

use crate::support::lab::{Lab, RESTART_SOON};
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn tasks_run_once_when_the_daemon_dies_before_it_hears_of_their_native_array() {
    let lab = Lab::sharing(&["teach"]);
    lab.start_daemon_that_crashes_at("submitted");
    lab.let_jobs_end();
    let id = lab.submit("--no-wait --array=1-3 job.sh");
    until("the daemon is dead", || lab.runs() == 3);
    lab.ends(&id, "completed", Some(0));
    assert_eq!(
        (lab.runs(), lab.show(&format!("{id}_2"))["copies"].as_array().unwrap().len()),
        (3, 1)
    );
}

#[test]
#[ignore = "needs the lab"]
fn one_waiting_task_is_held_and_released_by_itself() {
    let lab = Lab::sharing(&["dev"]);
    let id = lab.submit("--array=1-3 --begin=now+1hour job.sh");
    let task = format!("{id}_2");
    let native_id = lab.native_id(&task);
    lab.ok(&format!("onequeue hold {task}"));
    lab.until_state(&task, "held");
    assert_eq!(lab.show(&format!("{id}_3"))["state"], "pending");
    lab.ok(&format!("onequeue release {task}"));
    lab.until_state(&task, "pending");
    assert_ne!(lab.slurm("dev", &format!("squeue -hr -o %Q -j {native_id}")), "0");
}

#[test]
#[ignore = "needs the lab"]
fn requeued_task_keeps_its_restart_count_while_others_of_its_array_wait() {
    let lab = Lab::sharing(&["dev"]);
    let id = lab.submit("--array=1-3 --begin=now+1hour --requeue job.sh");
    let task = format!("{id}_1");
    let native_id = lab.native_id(&task);
    lab.slurm("dev", &format!("scontrol update job={native_id} starttime=now"));
    lab.until_runs(1);
    lab.until_state(&task, "running");
    lab.slurm("dev", &format!("scontrol requeue {native_id}"));
    lab.until_state(&task, "pending");
    assert_eq!(lab.show(&task)["restarts"], 1);
    assert_eq!(lab.show(&format!("{id}_2"))["restarts"], 0);
    lab.let_jobs_end();
    lab.slurm("dev", &format!("scontrol update job={native_id} {RESTART_SOON}"));
    lab.ends(&task, "completed", Some(0));
    assert_eq!(lab.runs(), 2);
}

#[test]
#[ignore = "needs the lab"]
fn array_goes_out_in_smaller_parts_where_a_limit_on_queued_jobs_demands_it() {
    let lab = Lab::sharing(&["teach"]);
    let limit = "sbatch: error: AssocMaxSubmitJobLimit\nsbatch: error: Batch job submission failed: Job violates accounting/QOS policy";
    lab.wrap_command("teach", "sbatch", &format!(r#"[[ $* != *--array=?-[4-9]* ]] || {{ echo '{limit}' >&2; exit 1; }}; exec sbatch "$@""#));
    lab.let_jobs_end();
    lab.ends(&lab.submit("--array=1-4 job.sh"), "completed", Some(0));
    assert_eq!(lab.runs(), 4);
}

#[test]
#[ignore = "needs the lab"]
fn array_that_slurm_rejects_is_an_error_and_leaves_no_task() {
    let lab = Lab::sharing(&["dev"]);
    lab.sh("onequeue submit -J refused --array=1-2000 -L none job.sh")
        .refused(&["Invalid license"]);
    assert_eq!(lab.jobs("--all --name refused"), Vec::<serde_json::Value>::new());
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn array_spreads_over_two_clusters_and_a_job_on_a_third_waits_for_all_of_it() {
        let lab = Lab::new(&["dev", "teach"], &["alpha"]);
        let look = "echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT $SLURM_CLUSTER_NAME";
        lab.write("a.sh", format!("#!/bin/sh\n{look}\n./job.sh && echo >>done"));
        let id = lab.submit("-M dev,teach -c4 --array=990-1023:3 a.sh");
        let after = lab.submit(&format!("-M alpha -d afterok:{id} --wrap 'wc -l <done >seen'"));
        lab.until_runs(8);
        assert!(
            ["dev", "teach"]
                .iter()
                .all(|cluster| lab.queue(cluster).iter().any(|id| id.contains('_')))
        );
        assert_has(
            &lab.ok("onequeue jobs"),
            &[&format!("{id}_990 "), &format!("{id}_[990-1023:3]")],
        );
        assert_has(&lab.why(&after), &[&format!("waits for job {id} to complete")]);

        lab.let_jobs_end();
        lab.ends(&after, "completed", Some(0));
        assert_eq!((lab.read("seen").as_str(), lab.runs()), ("12\n", 12));
        assert_eq!(lab.ends(&id, "completed", Some(0))["tasks"]["completed"], 12);
        let mut clusters = BTreeSet::new();
        for index in (990..=1023).step_by(3) {
            let cluster =
                lab.show(&format!("{id}_{index}"))["cluster"].as_str().unwrap().to_owned();
            assert_eq!(
                lab.read(&format!("slurm-{id}_{index}.out")),
                format!("{id} {index} 12 {cluster}\n")
            );
            clusters.insert(cluster);
        }
        assert_eq!(clusters.len(), 2);
        let adopted = |job: &&serde_json::Value| job["adopted"] == true && job["name"] == "a.sh";
        assert_eq!(lab.jobs("-M dev,teach").iter().find(adopted), None);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn task_of_a_native_array_is_cancelled_alone_by_onequeue_or_by_slurm() {
        let lab = Lab::owning(&["teach"]);
        let id = lab.submit("-c8 --array=1-6 job.sh");
        lab.until_runs(2);
        lab.slurm("teach", &format!("scancel {}", lab.queued_on(&format!("{id}_5"), "teach")));
        lab.ends(&format!("{id}_5"), "cancelled", None);
        lab.ok(&format!("onequeue cancel {id}_4"));
        lab.ok(&format!("onequeue cancel {id}_1"));
        lab.ends(&format!("{id}_1"), "cancelled", Some(143));
        lab.let_jobs_end();
        let tasks = &lab.until_state(&id, "cancelled")["tasks"];
        assert_eq!((tasks, lab.runs()), (&serde_json::json!({"completed": 3, "cancelled": 3}), 4));
    }
}
