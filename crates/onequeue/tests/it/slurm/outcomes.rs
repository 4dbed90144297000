//! Each way that a job can end, for a job of Onequeue's and for an adopted one.

use crate::support::assert_has;
use crate::support::lab::{Lab, RESTART_SOON};

/// Submits the same job through Onequeue and straight to Slurm. Returns their names and native ids.
fn both(lab: &Lab, cluster: &str, args: &str) -> [(String, String); 2] {
    let id = lab.submit(args);
    let native_id = lab.sbatch(cluster, args);
    [(id.clone(), lab.native_id(&id)), (format!("{cluster}:{native_id}"), native_id)]
}

#[test]
#[ignore = "needs the lab"]
fn exit_codes_and_signals_give_the_true_state_and_code() {
    let lab = Lab::sharing(&["teach"]);
    let cases = [
        ("true", "completed", 0),
        ("exit 3", "failed", 3),
        ("exit 137", "failed", 137),
        ("exit 75", "failed", 75),
        ("kill -KILL $$", "failed", 137),
        ("ulimit -c 0; kill -SEGV $$", "failed", 139),
    ];
    let jobs = cases.map(|(command, ..)| both(&lab, "teach", &format!("--wrap '{command}'")));
    for ((_, state, code), jobs) in cases.into_iter().zip(jobs) {
        jobs.iter().for_each(|(name, _)| drop(lab.ends(name, state, Some(code))));
    }
}

#[test]
#[ignore = "needs the lab"]
fn job_cancelled_behind_onequeues_back_is_cancelled_even_if_it_exits_0() {
    let lab = Lab::sharing(&["teach"]);
    lab.write(
        "trap.sh",
        "#!/bin/bash\ntrap 'exit 0' TERM\necho >>runs\nwhile :; do sleep 0.2; done",
    );
    let [running, trapping, waiting] =
        ["job.sh", "trap.sh", "--hold job.sh"].map(|args| both(&lab, "teach", args));
    lab.until_runs(4);
    for (_, native_id) in running.iter().chain(&trapping).chain(&waiting) {
        lab.slurm("teach", &format!("scancel {native_id}"));
    }
    lab.ends(&trapping[0].0, "cancelled", Some(0));
    lab.ends(&trapping[1].0, "cancelled", None);
    for ((running, _), (waiting, _)) in running.iter().zip(&waiting) {
        lab.ends(running, "cancelled", Some(143));
        assert!(lab.ends(waiting, "cancelled", None)["started_at"].is_null());
    }
    assert_has(&lab.ok(&format!("onequeue logs {}", running[0].0)), &["CANCELLED AT"]);
}

#[test]
#[ignore = "needs the lab"]
fn job_past_its_time_limit_is_timeout() {
    let lab = Lab::sharing(&["dev"]);
    let jobs = both(&lab, "dev", "-t 1 job.sh");
    lab.until_runs(2);
    for (_, native_id) in &jobs {
        lab.slurm("dev", &format!("scontrol update job={native_id} endtime=now+2"));
    }
    jobs.iter().for_each(|(name, _)| drop(lab.ends(name, "timeout", Some(143))));
    assert_has(&lab.read(&format!("slurm-{}.out", jobs[0].0)), &["DUE TO TIME LIMIT"]);
}

#[test]
#[ignore = "needs the lab"]
fn job_that_cannot_start_fails_with_the_cause_and_never_runs_elsewhere() {
    let lab = Lab::sharing(&["teach"]);
    lab.let_jobs_end();
    lab.sh("onequeue submit -D nowhere job.sh").refused(&["working directory", "nowhere"]);
    let [own, adopted] = both(&lab, "teach", "-o /nowhere/out job.sh");
    lab.ends(&adopted.0, "failed", None);

    lab.ok("mkdir doomed");
    let moved = lab.submit("--hold -D doomed -o ../out --wrap 'echo >>~/runs'");
    lab.ok(&format!("rmdir doomed && onequeue release {moved}"));
    lab.write("alien.sh", "#!/no/such/shell\n");
    for (id, code, cause) in [
        (own.0, 1, "its output file"),
        (moved, 1, "its working directory"),
        (lab.submit("-i nothing job.sh"), 1, "its input file"),
        (lab.submit("alien.sh"), 127, "its interpreter /no/such/shell"),
    ] {
        assert_has(&lab.ends(&id, "failed", Some(code))["reason"].to_string(), &[cause]);
    }
    assert_eq!(lab.runs(), 0);
}

/// From 23.02 on, Slurm makes the directory.
#[test]
#[ignore = "needs the lab"]
fn missing_output_directory_has_the_effect_that_it_has_on_that_slurm() {
    let lab = Lab::sharing(&["teach"]);
    let ended = |job: &serde_json::Value| job["ended_at"].is_string();
    let jobs = both(&lab, "teach", "-o new-%j/out --wrap true");
    let [own, adopted] = jobs.map(|(name, _)| lab.until_job(&name, "over", ended));
    assert_eq!(own["state"], adopted["state"]);
}

/// The lab has no cgroups, so its Slurm never says this of a job by itself.
#[test]
#[ignore = "needs the lab"]
fn job_killed_for_memory_is_out_of_memory() {
    let lab = Lab::sharing(&["teach"]);
    let edit = r"s/FAILED(@f.{12})[^@]*/OUT_OF_MEMORY\1OutOfMemory/";
    lab.wrap_command("teach", "squeue", &format!(r#"squeue "$@" | sed -E '{edit}'"#));
    for (name, _) in both(&lab, "teach", "--wrap 'kill -KILL $$'") {
        lab.ends(&name, "out_of_memory", Some(137));
    }
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn preempted_job_ends_or_runs_again_as_its_partition_says() {
        let lab = Lab::owning(&["teach"]);
        let cancelled = both(&lab, "teach", "-p windfall -w teach1 job.sh");
        let unrequeued = both(&lab, "teach", "--no-requeue -w teach1 job.sh");
        let requeued = both(&lab, "teach", "-w teach1 job.sh");
        lab.until_runs(6);
        requeued.iter().for_each(|(name, _)| drop(lab.until_state(name, "running")));

        let owner = lab.submit("-p lab1 -c8 --wrap true");
        lab.ends(&owner, "completed", Some(0));
        for (name, _) in cancelled.iter().chain(&unrequeued) {
            lab.ends(name, "preempted", Some(143));
        }
        for (name, _) in &requeued {
            lab.until_job(name, "requeued", |job| {
                job["restarts"] == 1 && job["state"] == "pending"
            });
        }
        lab.let_jobs_end();
        for (name, native_id) in &requeued {
            lab.slurm(
                "teach",
                &format!("scontrol update job={native_id} nodelist=teach2 {RESTART_SOON}"),
            );
            let job = lab.ends(name, "completed", Some(0));
            assert_eq!(
                (&job["restarts"], &job["native_id"]),
                (&1.into(), &native_id.as_str().into())
            );
        }
        assert_eq!(lab.runs(), 8);
    }
}
