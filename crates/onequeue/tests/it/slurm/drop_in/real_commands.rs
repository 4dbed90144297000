//! What Onequeue leaves to Slurm's own commands, and how it chooses their cluster.

use nix::sys::signal::Signal;

use super::{shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn missing_option_goes_to_the_real_command_with_the_native_id() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    let ask = |line: &str| lab.ok(&shimmed(line));
    let id = lab.submit("--wrap 'srun ./job.sh; ./job.sh'");
    let native_id = lab.native_id(&id);
    lab.until_runs(1);
    assert_has(
        &ask(&format!("scontrol -d show job {id}")),
        &[&format!("JobId={native_id} "), "CPU_IDs="],
    );
    until("a poll has shown the step", || {
        ask(&format!("squeue -s -h -o %i -j {id}")).contains(&format!("{id}.0"))
    });
    assert_eq!(ask("sinfo -T"), lab.slurm("teach", "sinfo -T"));
    ask(&format!("scancel {id}.0"));
    lab.until_runs(2);
    lab.until_state(&id, "running");
    assert_eq!(ask(&format!("squeue -h --notme -j {id}")), "");
    assert_eq!(ask(&format!("squeue -h -i 1 -o %T -j {id} | head -n 3")), "RUNNING\n\nRUNNING");
}

#[test]
#[ignore = "needs the lab"]
fn script_is_written_back_and_updates_reach_the_job() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    let ask = |line: &str| lab.ok(&shimmed(line));
    lab.write("a.sh", b"#!/bin/sh\n# \xe9\necho $SLURM_NTASKS$SLURM_CPUS_ON_NODE\n");
    let id = ask("sbatch --parsable -H a.sh");
    ask(&format!("scontrol write batch_script {id} && cmp a.sh slurm-{id}.sh"));
    ask(&format!("scontrol update job={id} NumCPUs=2 Requeue=0 Switches=1"));
    assert_has(
        &lab.slurm("teach", &format!("scontrol show job {id}")),
        &["NumCPUs=2", "Requeue=0", "Switches=1"],
    );
    ask(&format!("scontrol update job={id} StdOut=$PWD/new-%j && scontrol release {id}"));
    lab.ends(&id, "completed", Some(0));
    assert!(lab.read(&format!("new-{id}")).ends_with("2\n"));
}

#[test]
#[ignore = "needs the lab"]
fn death_by_a_signal_is_told_from_an_exit_with_the_same_code() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    lab.cluster("here", "adapter: local");
    for (command, expected) in
        [("kill -9 $$", "0:9"), ("kill -SEGV $$", "0:11"), ("exit 137", "137:0")]
    {
        for sbatch in ["shims/sbatch -M teach", "shims/sbatch -M here", "sbatch"] {
            let id = lab.slurm("teach", &format!("{sbatch} --parsable --wrap '{command}'"));
            lab.until_state(&id, "failed");
            let shown = lab.ok(&shimmed(&format!("sacct -XnP -o exitcode -j {id}")));
            assert_eq!(shown, expected, "{sbatch} {command}");
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn interactive_and_heterogeneous_jobs_are_routed_under_the_policy_and_the_drains() {
    let lab = with_shims(Lab::sharing(&["dev", "teach"]));
    lab.write(
        "oq/policy.lua",
        "function slurm_job_submit(job, parts, uid)\n\
         if job.name == 'bad' then slurm.log_user('not that') return slurm.ERROR end\n\
         job.comment = 'seen' return slurm.SUCCESS end",
    );
    lab.ok("onequeue clusters drain dev");
    let look = "sh -c '/usr/bin/squeue -h -o \"$SLURM_CLUSTER_NAME %k\" -j $SLURM_JOB_ID'";
    for command in ["salloc -Q", "srun -Q --pty"] {
        lab.write("ask", format!("#!/bin/sh\n{command} \"$@\" {look}"));
        let ask =
            |options: &str| lab.sh(&shimmed(&format!("script -qec './ask {options}' /dev/null")));
        assert_has(&ask("-M dev,teach").stdout, &["teach seen"]);
        for (options, why) in [("-M dev", "drained"), ("-M teach -J bad", "not that")] {
            let refused = ask(options);
            assert!(refused.code == 1 && refused.stdout.contains(why), "{refused:#?}");
        }
    }
    lab.write("het.sh", "#!/bin/sh\n#SBATCH -n1 -o out\n#SBATCH hetjob\n#SBATCH -n2\necho $SLURM_CLUSTER_NAME $SLURM_HET_SIZE");
    for line in
        ["het.sh", "<het.sh", "-o out : -n2 --wrap 'echo $SLURM_CLUSTER_NAME $SLURM_HET_SIZE'"]
    {
        let id = lab.ok(&shimmed(&format!("rm -f out; sbatch --parsable -M dev,teach {line}")));
        until("it has ended", || {
            lab.ok(&shimmed(&format!("sacct -XnP -M teach -o state -j {id} | xargs")))
                == "COMPLETED COMPLETED"
        });
        assert_eq!(lab.read("out"), "teach 2\n", "{line}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn only_jobs_that_end_before_a_scheduled_drain_reach_slurm() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let ask = |line: &str| lab.ok(&shimmed(line));
    lab.ok("onequeue clusters drain dev --from now+5minutes --until now+1hour");
    let [long, array] =
        ["", "-a 1-2"].map(|more| ask(&format!("sbatch --parsable -t 10 {more} --wrap true")));
    let refused = lab.sh(&shimmed("salloc -t 10 true"));
    assert!(refused.code == 1 && refused.stderr.contains("will be drained"), "{refused:#?}");
    ask("sbatch -W -t 1 --wrap true");
    assert_eq!(ask(&format!("squeue -h -o %r -j {long}")), "ReqNodeNotAvail");
    assert_eq!(lab.states(&format!("{array}_1")), ["pending"]);
    assert_ne!(lab.sh(&shimmed("sbatch --test-only -t 10 --wrap true")).code, 0);
    lab.ok(&format!("onequeue clusters drain dev --cancel && onequeue wait {long} {array}"));
}

#[test]
#[ignore = "needs the lab"]
fn home_is_what_sinfo_shows_and_inside_a_job_is_that_jobs() {
    let lab = with_shims(Lab::sharing(&["dev", "teach"]));
    lab.settings("default: dev");
    assert_eq!(lab.ok(&shimmed("sinfo -h -o %N; scontrol -o show node | wc -l")), "dev[1-2]\n2");
    lab.write("a.sh", "#!/bin/sh\nsinfo -h -N -o %N | uniq; sbatch -Q -W -o inner --wrap 'echo $SLURM_CLUSTER_NAME'; cat inner");
    for sbatch in ["sbatch -M teach", "/usr/bin/sbatch"] {
        lab.slurm("teach", &shimmed(&format!("{sbatch} -W -o out a.sh")));
        assert_eq!(lab.read("out"), "teach1\nteach2\nteach\n", "{sbatch}");
    }
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn drain_and_outage_show_in_slurms_terms() {
        let lab = with_shims(Lab::owning(&["dev"]));
        let ask = |line: &str| lab.ok(&shimmed(line));
        let running = ask("sbatch --parsable job.sh");
        lab.until_state(&running, "running");
        lab.ok("onequeue clusters drain dev");
        assert_eq!(ask("sinfo -h -o %t | sort | xargs"), "drain drng");
        let waiting = ask("sbatch --parsable job.sh");
        until("it says why it waits", || {
            ask(&format!("squeue -h -o %r -j {waiting}")) == "ReqNodeNotAvail"
        });

        lab.signal_controller("dev", Signal::SIGSTOP);
        until("the nodes are down", || ask("sinfo -h -o '%t %E'") == "down* dev is not answering");
        lab.until_job(&running, "stale", |job| job["stale"] == true);
        let cancel = lab.sh(&shimmed(&format!("scancel {running}")));
        lab.signal_controller("dev", Signal::SIGCONT);
        assert_has(&cancel.stderr, &["will be cancelled once its cluster answers"]);
        lab.until_state(&running, "cancelled");
    }
}

#[test]
#[ignore = "needs the lab"]
fn srun_passes_on_input_that_comes_after_the_start_and_signals() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let late = "{ until [[ -e up ]]; do sleep 0.1; done; echo late; } | srun sh -c ': >up; cat'";
    assert_eq!(lab.ok(&shimmed(late)), "late");
    let signalled = "srun bash -c 'trap \"echo got; exit 0\" USR1; : >set; while :; do sleep 0.1; done' & \
        until [[ -e set ]]; do sleep 0.1; done; kill -USR1 $!; wait $!";
    assert_has(&lab.ok(&shimmed(signalled)), &["got"]);
}

#[test]
#[ignore = "needs the lab"]
fn new_limit_of_an_array_and_new_working_directory_take_effect() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let ask = |line: &str| lab.ok(&shimmed(line));
    let array = ask("sbatch --parsable -a 0-3%1 --wrap '[ $SLURM_ARRAY_TASK_ID = 0 ] || ./job.sh'");
    lab.until_runs(1);
    ask(&format!("scontrol update job={array} ArrayTaskThrottle=3"));
    lab.until_runs(3);
    lab.let_jobs_end();

    let id = ask("mkdir other; sbatch --parsable -H -o $PWD/out --wrap pwd");
    ask(&format!("scontrol update job={id} WorkDir=$PWD/other && scontrol release {id}"));
    lab.ends(&id, "completed", Some(0));
    assert_eq!(lab.read("out"), format!("{}/other\n", lab.dir()));
}

#[test]
#[ignore = "needs the lab"]
fn singleton_waits_for_a_namesake_that_has_just_gone_straight_to_slurm() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let name = lab.ok(&shimmed("squeue >/dev/null; basename $PWD"));
    lab.sbatch("dev", &format!("-J {name} job.sh"));
    let id =
        lab.ok(&shimmed(&format!("sbatch --parsable -J {name} -d singleton --wrap 'test -e go'")));
    lab.until_runs(1);
    assert_eq!(lab.ok(&shimmed(&format!("squeue -h -o %r -j {id}"))), "Dependency");
    lab.let_jobs_end();
    lab.ends(&id, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn parts_of_a_heterogeneous_job_have_slurms_ids() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    let ask = |line: &str| lab.ok(&shimmed(line));
    let id = ask("sbatch --parsable -H : -H job.sh");
    assert_eq!(ask(&format!("squeue -h -o %i -j {id} | sort")), format!("{id}+0\n{id}+1"));
    assert_eq!(ask(&format!("squeue -h -o %i -j {id}+1")), format!("{id}+1"));
    assert_eq!(ask(&format!("squeue -h -O HetJobOffset:1 -j {id} | sort")), "0\n1");
    assert_eq!(ask(&format!("scancel {id} 2>&1")), "");
    until("it has ended", || ask(&format!("squeue -h -j {id}")).is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn job_without_its_submitters_variables_still_finds_the_daemon() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    let line = "sbatch -Q -W -o out --export=NONE --wrap 'shims/squeue -h -o %j -j $SLURM_JOB_ID'";
    lab.ok(&shimmed(line));
    assert_eq!(lab.read("out"), "wrap\n");
}
