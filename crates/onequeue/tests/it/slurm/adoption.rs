//! Jobs that were submitted straight to Slurm.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn adopted_job_keeps_one_id_and_can_be_controlled() {
    let lab = Lab::sharing(&["teach"]);
    lab.ok("mkdir 'x|y'");
    let native_id = lab.sbatch("teach", "--hold -D 'x|y' --wrap 'echo hello; cd; exec ./job.sh'");
    let job = lab.until_state(&format!("teach:{native_id}"), "held");
    assert_eq!((&job["adopted"], &job["user"]), (&true.into(), &"labuser1".into()));
    assert_eq!(job["workdir"], format!("{}/x|y", lab.dir()));
    let id = job["id"].to_string();

    lab.kill_daemon();
    lab.ok(&format!("onequeue release {id}"));
    lab.until_runs(1);
    lab.until_state(&id, "running");
    assert_eq!(lab.ok(&format!("onequeue logs {id}")), "hello");
    lab.ok(&format!("onequeue requeue {id}"));
    lab.until_job(&id, "requeued", |job| job["restarts"] == 1 && job["state"] == "pending");
    lab.ok(&format!("onequeue cancel {id}"));
    lab.until_state(&id, "cancelled");
    assert_eq!(lab.jobs("--all").iter().filter(|job| job["native_id"] == *native_id).count(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn adopted_job_that_is_slow_to_stop_keeps_its_id_through_a_requeue() {
    let lab = Lab::sharing(&["teach"]);
    let script = "trap './job.sh; exit' TERM; touch started; sleep 900 & wait";
    let native_id = lab.sbatch("teach", &format!("--wrap \"{script}\""));
    let id = lab.until_state(&format!("teach:{native_id}"), "running")["id"].to_string();
    lab.until_file("started");
    // The new submit time must differ from the old.
    let second = || jiff::Timestamp::now().as_second();
    let began = second();
    until("the second has passed", || second() > began);
    lab.slurm("teach", &format!("scontrol requeue {native_id}"));
    lab.until_job(&id, "requeued", |job| job["restarts"] == 1);
    lab.let_jobs_end();
    lab.until_state(&id, "pending");
    lab.ok(&format!("onequeue cancel {id}"));
    lab.until_state(&id, "cancelled");
    assert_eq!(lab.jobs("--all").iter().filter(|job| job["native_id"] == *native_id).count(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn throttled_array_is_not_over_while_a_task_is_queued() {
    let lab = Lab::sharing(&["teach"]);
    let script = "'case $SLURM_ARRAY_TASK_ID in 0) ;; 9) exit 9 ;; *) ./job.sh ;; esac'";
    let array = lab.sbatch("teach", &format!("--array=0,2-4,9%1 --wrap {script}"));
    lab.ends(&format!("teach:{array}_0"), "completed", Some(0));
    lab.until_state(&format!("teach:{array}_2"), "running");
    let states = |jobs: Vec<serde_json::Value>| {
        jobs.iter().map(|j| j["state"].to_string()).collect::<String>()
    };
    let tasks = lab.jobs(&format!("teach:{array}"));
    assert_eq!(states(tasks), r#""completed""running""pending""pending""pending""#);
    assert_eq!(lab.sh(&format!("onequeue wait --timeout 0 teach:{array}")).code, 124);

    lab.ok(&format!("onequeue cancel teach:{array}_3"));
    lab.let_jobs_end();
    assert_eq!(lab.sh(&format!("onequeue wait --timeout 150 teach:{array}")).code, 1);
    let tasks = lab.jobs(&format!("teach:{array}"));
    assert_eq!(states(tasks), r#""completed""completed""cancelled""completed""failed""#);
}

#[test]
#[ignore = "needs the lab"]
fn other_users_job_is_listed_and_its_cancel_is_refused_with_slurms_reason() {
    let lab = Lab::sharing(&["dev"]);
    lab.settings("adopt: all");
    let native_id = lab.slurm_as("labuser2", "dev", "sbatch --parsable --hold --wrap true");
    let name = format!("dev:{native_id}");
    assert_eq!(lab.until_state(&name, "held")["user"], "labuser2");
    lab.sh(&format!("onequeue cancel {name}"));
    until("it is refused", || lab.ok(&format!("onequeue show {name}")).contains("was refused"));
    assert_has(&lab.ok(&format!("onequeue show {name}")), &["permission denied"]);
    assert_eq!(lab.show(&name)["state"], "held");
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn control_requests_and_wait_reach_the_task_of_an_array_that_has_no_id_yet() {
        let lab = Lab::owning(&["dev"]);
        let number = lab.sbatch("dev", "--hold --begin=now+1day --array=0-1000 --wrap true");
        let array = format!("dev:{number}");
        lab.until_state(&format!("{array}_999"), "held");
        assert_has(&lab.why(&array), &["1 more waiting"]);
        lab.sh(&format!("onequeue show {array}_1000")).refused(&["lists the task", "first 1000"]);
        lab.sh(&format!("onequeue show {array}_1001")).refused(&["there is no job"]);
        let mut wait =
            lab.command(&format!("onequeue wait {array} >waited 2>said")).spawn().unwrap();
        lab.ok(&format!("onequeue release {array}"));
        lab.until_state(&format!("{array}_999"), "pending");

        // A cancel of the whole array would leave its tasks listed, for every other test to adopt.
        lab.slurm("dev", &format!("scancel {number}_[0-999]"));
        lab.until_state(&format!("{array}_999"), "cancelled");
        assert_eq!(
            lab.until_job(&format!("{array}_1000"), "adopted", |_| true)["state"],
            "pending"
        );
        lab.ok(&format!("onequeue cancel {array}"));
        assert_eq!(
            (wait.wait().unwrap().code(), lab.read("waited").lines().count()),
            (Some(1), 1001)
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn long_reasons_and_unlimited_time_limits_are_kept() {
        let lab = Lab::owning(&["dev"]);
        lab.slurm_as("root", "dev", "scontrol update node=dev[1-2] state=drain reason=test");
        let blocked = lab.submit("-w dev1 -t 1-0 job.sh");
        let endless = format!("dev:{}", lab.sbatch("dev", "--hold -t UNLIMITED job.sh"));
        let reason =
            |job: &serde_json::Value| job["reason"].as_str().is_some_and(|r| r.contains(", "));
        let job = lab.until_job(&blocked, "explained", reason);
        lab.slurm_as("root", "dev", "scontrol update node=dev[1-2] state=resume");
        assert_eq!((&job["state"], &job["time_limit_minutes"]), (&"pending".into(), &1440.into()));
        assert!(lab.until_state(&endless, "held")["time_limit_minutes"].is_null());
    }
}
