//! A waiting job that is missing from Slurm's queue is submitted again only if Slurm lost it.

use serde_json::json;

use crate::support::lab::Lab;
use crate::support::until;

/// Waits until Slurm has all of the array's tasks, and returns the array's id and the native id of
/// its first task's array.
fn queued_array(lab: &Lab, cluster: &str, args: &str, tasks: usize) -> (String, String) {
    let id = lab.submit(&format!("--begin=now+1hour --array=1-{tasks} {args} job.sh"));
    let is_queued = |job: &&serde_json::Value| {
        job["native_id"].is_string() && job["array_id"].as_u64() == id.parse().ok()
    };
    until("its tasks are queued", || lab.jobs("").iter().filter(is_queued).count() == tasks);
    let first = lab.queued_on(&format!("{id}_1"), cluster);
    (id, first.split('_').next().unwrap().to_owned())
}

#[test]
#[ignore = "needs the lab"]
fn job_or_task_that_was_cancelled_unseen_is_not_sent_again_for_want_of_an_accounting_record() {
    let lab = Lab::sharing(&["teach"]);
    lab.settings("lost_after_seconds: 2");
    // As after MinJobAge, where accounting stores no jobs or hides them.
    lab.wrap_command("teach", "scontrol", r#"scontrol "$@" | sed /MinJobAge/d"#);
    lab.wrap_command("teach", "squeue", r#"squeue "${@/#all/PD,R,CG}""#);
    lab.wrap_command("teach", "sacct", r#"sacct "$@" | head -n 1"#);
    let (array, native_array) = queued_array(&lab, "teach", "", 3);
    let single = lab.submit("--begin=now+1hour job.sh");
    let native_id = lab.queued_on(&single, "teach");
    lab.ok("onequeue stop");
    lab.slurm("teach", &format!("scancel {native_array}_2 {native_id}"));
    for id in [format!("{array}_2"), single] {
        assert_eq!(lab.ends(&id, "lost", None)["copies"].as_array().unwrap().len(), 1);
    }
    assert_eq!(lab.queue("teach"), [format!("{native_array}_[1,3]")]);
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn waiting_tasks_that_the_real_scancel_removes_are_cancelled_in_whatever_way_it_chose_them() {
        let lab = Lab::owning(&["pair"]);
        for (tasks, choice) in
            [(300, "-u labuser1"), (4, "-t PD"), (4, "-n sweep"), (4, "ARRAY_[1-4]")]
        {
            let (id, native_id) = queued_array(&lab, "pair", "-J sweep", tasks);
            lab.slurm_as(
                "root",
                "pair",
                &format!("scancel {}", choice.replace("ARRAY", &native_id)),
            );
            assert_eq!(
                lab.until_state(&id, "cancelled")["tasks"],
                json!({"cancelled": tasks}),
                "{choice}"
            );
            assert_eq!(lab.queue("pair"), [""; 0], "{choice}");
        }
    }

    #[test]
    #[ignore = "needs the lab"]
    fn array_that_a_crashed_controller_forgot_runs_though_its_id_has_gone_to_another_array() {
        let lab = Lab::owning(&["dev"]);
        lab.checkpoint("dev");
        lab.slurm_as("root", "dev", "scontrol update partition=batch state=down");
        let id = lab.submit("--array=1-3 job.sh");
        let first = lab.queued_on(&format!("{id}_1"), "dev");
        lab.queued_on(&format!("{id}_3"), "dev");
        lab.ok("onequeue stop");
        lab.crash_controller("dev");
        assert_eq!(lab.sbatch("dev", "--hold --array=2-9 --wrap true") + "_1", first);
        lab.let_jobs_end();
        assert_eq!(lab.until_state(&id, "completed")["tasks"], json!({"completed": 3}));
        assert_eq!(lab.runs(), 3);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cancelled_tasks_that_a_crashed_controller_lists_again_are_removed_and_get_no_new_ids() {
        let lab = Lab::owning(&["dev"]);
        let (id, native_id) = queued_array(&lab, "dev", "", 3);
        lab.checkpoint("dev");
        lab.until_job(&format!("{id}_1"), "followed", |job| job["stale"] == false);
        // Once it has cleaned up after the tasks, the daemon hears nothing more until after the crash.
        lab.wrap_command(
            "dev",
            "squeue",
            r#"[[ -e crashed || $(ls oq/spool | wc -l) != 1 ]] && squeue "$@""#,
        );
        lab.ok("onequeue clusters");
        lab.slurm("dev", &format!("scancel {native_id}_[2-3]"));
        for index in [2, 3] {
            lab.until_state(&format!("{id}_{index}"), "cancelled");
        }
        until("their directories are gone", || lab.ok("ls oq/spool | wc -l") == "1");
        lab.crash_controller("dev");
        let queued = || lab.slurm("dev", "squeue -rh -o %K | sort");
        assert_eq!(queued(), "1\n2\n3");
        lab.write("crashed", "");
        until("they are removed", || queued() == "1");
        // The cluster also lists the ended jobs of earlier tests, which are adopted.
        let jobs = lab.jobs("--all");
        let is_task = |job: &&serde_json::Value| {
            job["native_id"]
                .as_str()
                .is_some_and(|listed| listed.split('_').next() == Some(&native_id))
        };
        let adopted: Vec<_> = jobs.iter().filter(is_task).map(|job| &job["adopted"]).collect();
        assert!(!adopted.is_empty() && adopted.iter().all(|flag| **flag == false), "{jobs:?}");
    }
}
