//! Inside a job: its id, `srun`, and the commands that are Slurm's own.

use super::{shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

const STEPS: &str = r#"#!/bin/bash
#SBATCH -N2 -o log-%j
echo "script $SLURM_JOB_ID"
srun -l --task-prolog="$PWD/prolog" bash -c 'echo "$SLURM_JOB_ID $SLURMD_NODENAME $OWN $1"' _ %j | sort
srun -N1 -n1 -o 'step-%j-%t' printenv SLURM_JOBID
scontrol show job "$SLURM_JOB_ID" | grep -o -E '^JobId=[0-9]+|JobState=\S+|StdOut=\S+'
squeue -h -j "$SLURM_JOB_ID" -o '%i %T'
bash -lc 'srun -N1 -n1 printenv SLURM_JOB_ID'
sbcast "$PWD/prolog" "$PWD/cast" -f
"#;

#[test]
#[ignore = "needs the lab"]
fn job_has_one_id_in_its_script_in_its_tasks_on_two_nodes_and_in_its_files() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    lab.write("steps.sh", STEPS);
    lab.write("prolog", "#!/bin/sh\necho export OWN=prolog-$SLURM_JOB_ID\n");
    let id = lab.ok(&shimmed("sbatch --parsable steps.sh"));
    lab.ends(&id, "completed", Some(0));
    let expected = format!(
        "script {id}\n0: {id} dev1 prolog-{id} %j\n1: {id} dev2 prolog-{id} %j\n\
         JobId={id}\nJobState=RUNNING\nStdOut={}/log-{id}\n{id} RUNNING\n{id}\n",
        lab.dir()
    );
    assert_eq!(lab.read(&format!("log-{id}")), expected);
    assert_eq!(lab.read(&format!("step-{id}-0")), format!("{id}\n"));
    assert_eq!(lab.read("cast"), lab.read("prolog"));
}

#[test]
#[ignore = "needs the lab"]
fn native_setting_gives_the_job_slurms_id_and_srun_still_works() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let submit = |option: &str| {
        let line =
            format!("sbatch --parsable -W -o out {option} --wrap 'srun printenv SLURM_JOB_ID'");
        (lab.ok(&shimmed(&line)), lab.read("out").trim().to_owned())
    };
    let (id, seen) = submit("--job-ids=native");
    assert_eq!(seen, lab.native_id(&id));
    lab.add_onequeue_keys("dev", "job_ids: native");
    let (id, seen) = submit("");
    assert_eq!(seen, lab.native_id(&id));
    let (id, seen) = submit("--job-ids=onequeue");
    assert_eq!(seen, id);
}

#[test]
#[ignore = "needs the lab"]
fn srun_outside_a_job_is_a_job_and_salloc_and_other_verbs_are_slurms() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let result = lab
        .sh(&shimmed("srun -N2 bash -c 'echo $SLURMD_NODENAME; exit 4' | sort; exit $PIPESTATUS"));
    assert_eq!((result.code, result.stdout.as_str()), (4, "dev1\ndev2\n"), "{result:#?}");
    assert_eq!(lab.ok(&shimmed("salloc -Q srun printenv SLURM_CLUSTER_NAME")), "dev");
    assert_has(&lab.ok(&shimmed("scontrol show reservation")), &["No reservations"]);
}

#[test]
#[ignore = "needs the lab"]
fn job_that_cancels_itself_and_another_reaches_both() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let other = lab.ok(&shimmed("sbatch --parsable -H job.sh"));
    let id = lab.ok(&shimmed(&format!(
        "sbatch --parsable --wrap 'scancel {other} $SLURM_JOB_ID; ./job.sh'"
    )));
    lab.ends(&other, "cancelled", None);
    lab.until_state(&id, "cancelled");
}

#[test]
#[ignore = "needs the lab"]
fn cluster_that_fails_to_list_its_steps_gets_a_warning() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let fails =
        r#"[[ -e broken && " $* " == *" --steps "* ]] && echo 'no steps today' >&2 && exit 1"#;
    lab.wrap_command("dev", "squeue", &format!("{fails}\nexec /usr/bin/squeue \"$@\""));
    let id = lab.ok(&shimmed("sbatch --parsable --wrap 'srun ./job.sh'"));
    let steps = || lab.sh(&shimmed(&format!("squeue -hs -o %i -j {id}")));
    until("the step is listed", || steps().stdout.contains(&format!("{id}.0")));
    lab.write("broken", "");
    until("squeue warns", || {
        steps().stderr.contains("the steps that run on dev cannot be listed: no steps today")
    });
    assert_eq!(steps().code, 0);
}
