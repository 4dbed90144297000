//! A script that has ended starts again only if someone asked for that, with or without the daemon.

use std::time::Instant;

use nix::sys::signal::{Signal, kill};

use super::exactly_once::ended_and_launched_again;
use crate::support::lab::{DIR, Lab};
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn job_that_cancels_itself_and_exits_at_once_is_cancelled() {
    let lab = Lab::sharing(&["dev"]);
    lab.until_state(
        &lab.submit("--wrap 'trap \"\" TERM; scancel $SLURM_JOB_ID; exit 0'"),
        "cancelled",
    );
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn ended_jobs_do_not_run_again_after_a_takeover_by_a_backup_that_has_them_as_running() {
        let lab = Lab::owning(&["pair"]);
        let boot = || {
            lab.slurm(
                "pair",
                "SLURM_TIME_FORMAT=%s scontrol show config | awk '/^BOOT_TIME/ { print $3 }'",
            )
        };
        let jobs = [("0", "completed"), ("3", "failed")].map(|(code, state)| {
            let id = lab.submit(&format!("-w pair1 job.sh {code}"));
            lab.until_state(&id, "running");
            (lab.native_id(&id), id, state, code.parse().ok())
        });
        lab.until_runs(2);
        lab.ok("onequeue stop");
        let state = format!("{}/pair/state/job_state", *DIR);
        // A restart makes the controller save its jobs.
        ["stop", "start"].iter().for_each(|verb| lab.control(verb, "pair"));
        lab.slurm_as("root", "pair", &format!("cp -a {state} saved"));
        let primarys = boot();
        lab.let_jobs_end();
        for (native_id, _, state, _) in &jobs {
            lab.until_native("pair", native_id, &state.to_uppercase());
        }
        // The primary dies before it has saved those ends.
        lab.signal_controller("pair", Signal::SIGKILL);
        lab.slurm_as("root", "pair", &format!("cp -a saved {state}"));
        lab.control("takeover", "pair");
        let taken_over_at = Instant::now();
        assert!(boot() < primarys);

        for (native_id, id, ..) in &jobs {
            assert_eq!(lab.native_state("pair", native_id), "RUNNING");
            assert_has(
                &lab.until_state(id, "ending")["reason"].to_string(),
                &["its script has ended"],
            );
        }
        lab.ok("onequeue stop");
        lab.miss_jobs_on("pair1", taken_over_at);
        jobs.iter().for_each(|(native_id, ..)| lab.restart_soon("pair", native_id));
        for (native_id, ..) in &jobs {
            // A backup that has taken over can go for minutes without scheduling, unless a job changes.
            until("the gate has refused the relaunch", || {
                lab.slurm(
                    "pair",
                    &format!("scontrol update job={native_id} comment=again || true"),
                );
                lab.native_state("pair", native_id) == "FAILED"
            });
        }
        for (_, id, state, code) in &jobs {
            assert_eq!(lab.ends(id, state, *code)["restarts"], 0);
        }
        assert_eq!(lab.runs(), 2);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn relaunched_job_that_is_released_while_the_daemon_is_down_does_not_run_again() {
        let lab = Lab::owning(&["teach"]);
        let (id, native_id) = ended_and_launched_again(&lab);
        lab.until_native("teach", &native_id, "PENDING");
        lab.resume_nodes("teach");
        lab.slurm(
            "teach",
            &format!(
                "scontrol update job={native_id} nodelist=teach2; scontrol release {native_id}"
            ),
        );
        lab.restart_soon("teach", &native_id);
        lab.until_native("teach", &native_id, "FAILED");
        assert_eq!(lab.ends(&id, "completed", Some(0))["restarts"], 0);
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_runs_again_after_its_own_requeue_a_requeue_exit_code_or_a_requeue_of_its_listed_end() {
        let lab = Lab::owning(&["pair"]);
        // The daemon hears of the setting only after the submits.
        lab.ok("onequeue clusters");
        let _setting = lab.configure("pair", "RequeueExit=40-43");
        let first_runs = [
            // It exits before the signal of its requeue can reach it.
            "trap \"\" TERM; scontrol requeue $SLURM_JOB_ID; exit 0",
            "exit 42",
        ];
        // Neither of these may keep the wrapper from asking Slurm for the job's state.
        lab.write("own/squeue", "#!/bin/sh\nexec /usr/bin/squeue --me");
        let odd_environment = "--export=ALL,POSIXLY_CORRECT=1,PATH=$PWD/own:$PATH";
        let submit = |first: &str| {
            lab.submit(&format!(
            "{odd_environment} --wrap 'echo >>runs; [ -n \"$SLURM_RESTART_COUNT\" ] || {{ {first}; }}'"
        ))
        };
        let runs_again = |id: &str| {
            lab.until_job(id, "requeued", |job| job["restarts"] == 1 && job["state"] == "pending");
            lab.restart_soon("pair", &lab.native_id(id));
            assert_eq!(lab.until_state(id, "completed")["restarts"], 1);
        };
        for id in first_runs.map(submit) {
            runs_again(&id);
        }

        // Slurm 24.11 restarts its controller to read the setting. An ended job runs again only if the
        // daemon knows that no restart came after the end, so it must have heard of this one before.
        lab.ok("onequeue stop && onequeue clusters");
        let id = submit("exit 0");
        lab.until_state(&id, "completed");
        lab.slurm("pair", &format!("scontrol requeue {}", lab.native_id(&id)));
        runs_again(&id);
        assert_eq!(lab.runs(), 6);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn ended_job_that_a_restarted_controller_requeues_at_once_does_not_run_again() {
        let lab = Lab::owning(&["dev"]);
        let id = lab.submit("job.sh");
        let native_id = lab.native_id(&id);
        lab.until_runs(1);
        lab.checkpoint("dev");
        lab.until_job(&id, "followed", |job| job["state"] == "running" && job["stale"] == false);
        lab.let_jobs_end();
        lab.until_native("dev", &native_id, "COMPLETED");
        // The daemon sees neither the crash nor a gap in its listings.
        let daemon = lab.daemon().unwrap();
        kill(daemon, Signal::SIGSTOP).unwrap();
        lab.crash_controller("dev");
        // To the daemon, this is no different from a preemption or a node's failure.
        lab.slurm("dev", &format!("scontrol requeue {native_id}"));
        kill(daemon, Signal::SIGCONT).unwrap();
        lab.until_native("dev", &native_id, "CANCELLED");
        assert_eq!(lab.until_state(&id, "completed")["restarts"], 0);
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_whose_cancel_a_crashed_controller_forgot_does_not_run_again() {
        let lab = Lab::owning(&["dev"]);
        let id = lab.submit("job.sh");
        let native_id = lab.native_id(&id);
        lab.until_runs(1);
        lab.ok("onequeue stop");
        lab.checkpoint("dev");
        lab.slurm("dev", &format!("scancel {native_id}"));
        lab.until_native("dev", &native_id, "CANCELLED");
        lab.crash_controller("dev");
        // This avoids waiting until Slurm notices that the job is missing from its node and
        // requeues it.
        lab.slurm("dev", &format!("scontrol requeue {native_id}"));
        lab.until_native("dev", &native_id, "PENDING");
        assert_has(
            &lab.ends(&id, "cancelled", Some(143)).to_string(),
            &["has forgotten the cancel"],
        );
        assert_eq!((lab.runs(), lab.queue("dev").len()), (1, 0));
    }

    #[test]
    #[ignore = "needs the lab"]
    fn run_keeps_its_outcome_after_a_crashed_controller_forgot_an_earlier_requeue() {
        let lab = Lab::owning(&["dev"]);
        lab.write("prolog", format!("#!/bin/sh\n[ ! -e {}/broken ]\n", lab.dir()));
        let _prolog = lab.configure("dev", &format!("Prolog={}/prolog", lab.dir()));
        let id = lab.submit("--hold --wrap 'echo >>runs; exit 3'");
        let release = format!("scontrol release {}", lab.native_id(&id));
        lab.checkpoint("dev");
        lab.slurm("dev", &format!("touch broken && {release}"));
        lab.until_job(&id, "requeued", |job| job["restarts"] == 1 && job["state"] == "held");
        lab.ok("rm broken");
        lab.crash_controller("dev");
        lab.slurm("dev", &release);
        assert_eq!(lab.ends(&id, "failed", Some(3))["restarts"], 0);
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_is_preempted_after_its_exit_while_its_controller_is_slow_does_not_run_again() {
        let lab = Lab::owning(&["teach"]);
        // The wrapper's question reaches the controller only after the preemption.
        lab.write(
        "slow/squeue",
        "#!/bin/bash\nlate=$((EPOCHSECONDS + 2))\nuntil ((EPOCHSECONDS >= late)); do sleep 0.1; done\n\
         touch asked\nuntil [[ $(/usr/bin/squeue \"$@\") != RUNNING* ]]; do sleep 0.1; done\n\
         exec /usr/bin/squeue \"$@\"",
    );
        let id = lab.submit("-w teach1 --export=ALL,PATH=$PWD/slow:$PATH --wrap 'echo >>runs'");
        lab.until_file("asked");
        lab.sbatch("teach", "-p lab1 -c 8 --wrap true");
        assert_eq!(lab.ends(&id, "completed", Some(0))["restarts"], 0);
        lab.until_native("teach", &lab.native_id(&id), "CANCELLED");
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_ended_on_a_sibling_whose_controller_forgot_that_keeps_its_outcome() {
        let lab = Lab::owning(&["alpha"]);
        lab.fill("alpha");
        lab.fill("gamma");
        let id = lab.submit("-M alpha job.sh");
        lab.runs_on(&id, "beta");
        let native_id = lab.native_id(&id);
        lab.until_runs(1);
        lab.ok("onequeue stop");
        lab.checkpoint("beta");
        lab.let_jobs_end();
        lab.until_native("beta", &native_id, "COMPLETED");
        lab.crash_controller("beta");
        // The origin knows that the job is over, and has beta end it.
        lab.until_native("beta", &native_id, "CANCELLED");
        lab.ends(&id, "completed", Some(0));
        assert_eq!(lab.runs(), 1);
    }
}
