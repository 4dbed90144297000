//! A job is known by the id that Slurm gave it, unless another job has that number.

use super::{shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

const SAYS_ID: &str = "-o out-%j --wrap 'srun printenv SLURM_JOB_ID'";

#[test]
#[ignore = "needs the lab"]
fn printed_id_is_slurms_and_every_command_takes_it() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    let id = lab.ok(&shimmed(&format!("sbatch --parsable -H {SAYS_ID}")));
    assert_eq!(lab.native_id(&id), id);
    lab.ok(&format!(
        "onequeue stop; onequeue why {id} && onequeue release {id} && onequeue wait {id}"
    ));
    assert_eq!(lab.ok(&format!("onequeue logs {id}")), id);
    assert_eq!(lab.read(&format!("out-{id}")), format!("{id}\n"));
    assert_eq!(
        lab.ok(&shimmed(&format!("sacct -XnP -o jobid,state -j {id}"))),
        format!("{id}|COMPLETED")
    );
    assert_eq!(lab.jobs(&format!("--all {id}"))[0]["id"].to_string(), id);
}

#[test]
#[ignore = "needs the lab"]
fn adopted_job_and_array_keep_their_numbers() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let [job, array] = ["-H job.sh", "-H -a 1-3 job.sh"].map(|args| lab.sbatch("dev", args));
    lab.until_state(&format!("{array}_3"), "held");
    let listed = lab.ok(&shimmed("squeue -h -o %i"));
    assert_has(&format!("\n{listed}\n"), &[&format!("\n{job}\n"), &format!("\n{array}_[1-3]\n")]);
    lab.ok(&format!("onequeue cancel {job} {array}_[1-2]"));
    lab.until_state(&format!("{array}_2"), "cancelled");
    assert_eq!(lab.show(&format!("{array}_3"))["state"], "held");
    lab.ok(&format!("onequeue cancel {array}"));
    lab.until_state(&format!("{array}_3"), "cancelled");
}

#[test]
#[ignore = "needs the lab"]
fn each_task_has_slurms_own_id_in_its_files_and_in_commands() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let array = lab.ok(&shimmed(&format!("sbatch --parsable -W -a 0-2%2 {SAYS_ID}")));
    for index in 0..3 {
        let task = format!("{array}_{index}");
        let own = lab.ok(&format!("onequeue logs {task}"));
        assert_eq!(lab.read(&format!("out-{own}")), format!("{own}\n"));
        assert_eq!(lab.native_id(&task), task);
        assert_has(
            &lab.ok(&shimmed(&format!("sacct -XnP -o jobid,jobidraw -j {own}"))),
            &[&format!("{task}|{own}")],
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn dependent_job_gets_slurms_verdict_at_once_and_no_release_starts_it_early() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    let submit = |args: &str| lab.ok(&shimmed(&format!("sbatch --parsable {args}")));
    let parent = submit("job.sh 3");
    let refused = lab.sh(&shimmed(&format!("sbatch -A nobody -d afterok:{parent} job.sh")));
    assert_has(&refused.stderr, &["Invalid account"]);
    let after =
        |kind: &str, more: &str| submit(&format!("-d {kind}:{parent} {more} --wrap 'test -e go'"));
    let [child, hopeless, kept] = [
        after("afterany", ""),
        after("afterok", "--kill-on-invalid-dep=yes"),
        after("afterok", ""),
    ];
    let kept_on_request =
        lab.submit(&format!("-d afterok:{parent} --kill-on-invalid-dep=no job.sh"));
    let later = after("afterany", "--begin=2036-01-01T00:00:00");
    lab.slurm("teach", &format!("scontrol hold {child} && scontrol release {child}"));
    let ask =
        |id: &str, format: &str| lab.ok(&shimmed(&format!("squeue -h -j {id} -o '{format}'")));
    until("it waits for its parent", || ask(&child, "%r %S") == "Dependency N/A");
    lab.let_jobs_end();
    assert_eq!(lab.ends(&child, "completed", Some(0))["native_id"], child);
    lab.ends(&hopeless, "cancelled", None);
    lab.until_native("teach", &hopeless, "CANCELLED");
    until("it says that it never starts", || {
        [&kept, &kept_on_request]
            .iter()
            .all(|id| ask(id, "%T %r") == "PENDING DependencyNeverSatisfied")
    });
    lab.ok(&shimmed(&format!("scontrol update job={kept} Dependency=afterany:{parent}")));
    assert_eq!(lab.ends(&kept, "completed", Some(0))["native_id"], kept);
    until("it has its own start time", || ask(&later, "%r %S") == "BeginTime 2036-01-01T00:00:00");
}

#[test]
#[ignore = "needs the lab"]
fn daemon_that_dies_during_a_submit_still_agrees_with_the_job_on_its_id() {
    for step in ["submitted", "answered"] {
        let lab = with_shims(Lab::sharing(&["dev"]));
        lab.start_daemon_that_crashes_at(step);
        let id = lab.ok(&shimmed(&format!("sbatch --parsable {SAYS_ID}")));
        lab.ends(&id, "completed", Some(0));
        assert_eq!(lab.read(&format!("out-{id}")), format!("{id}\n"), "{step}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn dependent_job_whose_parent_a_restore_has_lost_keeps_its_number_and_is_held_until_it_is_released()
{
    let lab = with_shims(Lab::sharing(&["dev"]));
    lab.ok("onequeue backup saved");
    let parent = lab.sbatch("dev", "-H job.sh");
    let child = lab.ok(&shimmed(&format!("sbatch --parsable -d afterok:{parent} --wrap true")));
    lab.kill_daemon();
    lab.ok("onequeue restore saved");
    lab.until_state(&child, "held");
    assert_has(&lab.why(&child), &["a dependency that this ledger has no record of"]);
    lab.ok(&format!("onequeue release {child}"));
    lab.until_state(&child, "completed");
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn number_that_is_taken_goes_to_no_second_job() {
        let lab = with_shims(Lab::owning(&["dev", "teach"]));
        lab.align_ids();
        let [first, second] = ["dev", "teach"]
            .map(|name| lab.ok(&shimmed(&format!("sbatch --parsable -W -M {name} {SAYS_ID}"))));
        assert_eq!([lab.native_id(&first), lab.native_id(&second)], [&*first, &*first]);
        assert_ne!(first, second);
        for id in [first, second] {
            assert_eq!(lab.read(&format!("out-{id}")), format!("{id}\n"));
            assert_eq!(lab.ok(&shimmed(&format!("scancel {id}; sacct -XnP -o jobid -j {id}"))), id);
        }
    }

    #[test]
    #[ignore = "needs the lab"]
    fn heterogeneous_job_is_not_mistaken_for_the_job_that_has_its_number() {
        let lab = with_shims(Lab::owning(&["dev", "teach"]));
        lab.align_ids();
        let id = lab.ok(&shimmed("sbatch --parsable -W -M dev --wrap true"));
        assert_eq!(lab.ok(&shimmed("sbatch --parsable -M teach -H : -H job.sh")), id);
        let states = |options: &str| shimmed(&format!("sacct -XnP -o state -j {id} {options}"));
        until("both parts are listed", || lab.ok(&states("-M teach")) == "PENDING\nPENDING");
        assert_eq!(lab.ok(&states("-M dev")), "COMPLETED");
        for line in [states(""), shimmed(&format!("scancel {id}"))] {
            let refused = lab.sh(&line);
            assert_eq!((refused.code, &*refused.stdout), (1, ""), "{line}");
            assert_has(&refused.stderr, &["is the id of jobs on dev and on teach"]);
        }
        lab.ok(&shimmed(&format!("scancel -M teach {id}")));
    }
}
