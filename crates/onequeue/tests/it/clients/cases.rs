//! What each client must be able to do, on any scheduler.

use serde_json::{Value, json};

use super::client::{Client, SNAKEMAKE};
use crate::support::lab::RESTART_SOON;
use crate::support::{Home, assert_has, lab};

/// The lab's cluster that these run on. It has no accounting, so `sacct` is all Onequeue's.
pub const ON_SLURM: &str = "dev";

/// The ids of the jobs that came through the drop-in `sbatch`, in order.
pub fn submitted(home: &Home) -> Vec<String> {
    let own = home.jobs("--all").into_iter().filter(|job| job["adopted"] == false);
    let mut ids: Vec<u64> = own.map(|job| job["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    ids.iter().map(u64::to_string).collect()
}

#[track_caller]
pub fn only_job(home: &Home) -> String {
    let [id] = submitted(home).try_into().unwrap();
    id
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn submitit_gets_the_outcomes_of_a_job_and_of_an_arrays_tasks(home: &Home) {
    let seen = Client::drive(home, "submitit", "job_and_array").report();
    let [job, first, second, failing] = &seen.as_array().unwrap()[..] else { panic!("{seen:#}") };
    for (job, number) in [(job, 7), (first, 2), (second, 3)] {
        assert_eq!(job["state"], "COMPLETED", "{job:#}");
        assert_eq!(job["result"], json!([job["id"], number * number]));
        assert_has(text(&job["log"]), &[&format!("squaring {number}")]);
        home.ends(text(&job["id"]), "completed", Some(0));
    }
    assert_eq!(failing["state"], "FAILED", "{failing:#}");
    assert_has(text(&failing["result"]), &["ValueError: too small"]);
    assert!(text(&failing["id"]).ends_with("_2"), "{failing:#}");
}

pub fn submitit_resumes_a_requeued_job_from_its_checkpoint(home: &Home) {
    let mut submitit = Client::drive(home, "submitit", "checkpoint");
    home.until_file("submitit/started");
    let id = only_job(home);
    home.until_state(&id, "running");
    home.ok(&format!("scancel {id} --signal USR2"));
    let job = home.until_job(&id, "requeued", |job| job["restarts"] == 1);
    if job["cluster"] == ON_SLURM {
        // Slurm keeps a requeued job waiting for two minutes.
        home.until_job(&id, "waiting", |job| job["reason"] == "BeginTime");
        home.ok(&format!("scontrol update JobId={id} {RESTART_SOON}"));
    }
    let seen = submitit.report();
    assert_eq!(seen["result"], json!([id, id]), "{seen:#}");
    assert_eq!(seen["states"].as_array().unwrap().last().unwrap(), "COMPLETED", "{seen:#}");
    assert_eq!(home.ends(&id, "completed", Some(0))["restarts"], 1);
}

pub fn snakemake_runs_each_rule_as_a_step_of_a_job(home: &Home) {
    let mut snakemake = Client::start(home, "snakemake", &format!("{SNAKEMAKE} second"));
    snakemake.until("the first rule has run", |client| !client.read("first.txt").is_empty());
    home.until_file("snakemake/second.txt");
    snakemake.exits_with(0);
    let [first, second] = submitted(home).try_into().unwrap();
    assert_eq!(snakemake.read("second.txt"), format!("{first}.0\n{second}.0\n"));
}

pub fn snakemake_ends_its_run_when_a_job_is_cancelled_from_outside(home: &Home) {
    let mut snakemake = Client::start(home, "snakemake", &format!("{SNAKEMAKE} waiting"));
    snakemake.until_job_runs();
    let id = only_job(home);
    home.ok(&format!("scancel {id}"));
    snakemake.exits_with(1);
    let verdict = format!("SLURM-job '{id}' failed, SLURM status is: 'CANCELLED'");
    assert_has(&snakemake.read("stderr"), &[&verdict]);
    let log = format!(".snakemake/slurm_logs/rule_waiting/{id}.log");
    assert_has(&snakemake.read("stderr"), &[&log]);
    assert_has(&snakemake.read(&log), &["rule waiting"]);
}

pub fn dask_computes_on_a_worker_and_ends_its_job(home: &Home) {
    let mut dask = Client::drive(home, "dask", "");
    let seen = dask.report();
    let id = only_job(home);
    assert_eq!(seen, json!({ "sum": 10, "id_inside": id, "ids": [id] }));
    assert_has(&dask.read(&format!("logs/dask-worker-{id}.err")), &["Start worker at"]);
    // The worker is also told to leave, and may do so before it is cancelled.
    home.until_job(&id, "over", |job| job["state"] == "cancelled" || job["state"] == "completed");
}

pub fn parsl_runs_an_app_on_a_worker_and_ends_its_job(home: &Home) {
    let seen = Client::drive(home, "parsl", "app").report();
    let id = only_job(home);
    assert_eq!(seen, json!({ "id_inside": id, "ids": [id] }));
    home.until_state(&id, "cancelled");
}

pub fn parsl_does_not_take_a_new_job_for_completed(home: &Home) {
    let mut parsl = Client::drive(home, "parsl", "watch");
    parsl.until_job_runs();
    home.until_file("parsl/polled");
    parsl.let_jobs_end();
    let seen = parsl.report();
    let [first, .., last] = &seen["states"].as_array().unwrap()[..] else { panic!("{seen:#}") };
    assert!(first == "PENDING" || first == "RUNNING", "{seen:#}");
    assert_eq!(last, "COMPLETED");
}

pub fn psij_tells_each_end_apart_and_none_stalls_its_other_jobs(home: &Home) {
    let mut psij = Client::drive(home, "psij", "ends");
    psij.until_job_runs();
    let late = home.until_state(&submitted(home)[0], "running");
    if late["cluster"] == ON_SLURM {
        // Tests that need the cluster to themselves would wait out the minute too.
        let update = format!("scontrol update job={} endtime=now+2", text(&late["native_id"]));
        home.ok(&format!("SLURM_CONF={}/{ON_SLURM}/slurm.conf /usr/bin/{update}", *lab::DIR));
    }
    let seen = psij.report();
    let end = |job: &str| (text(&seen[job]["state"]), seen[job]["code"].as_i64());
    assert_eq!(end("cancelled"), ("CANCELED", None), "{seen:#}");
    assert_eq!(end("late").0, "FAILED", "{seen:#}");
    assert_has(text(&seen["late"]["message"]), &["time limit"]);
    assert_eq!(end("failing"), ("FAILED", Some(7)), "{seen:#}");
    assert_eq!(end("fine"), ("COMPLETED", Some(0)), "{seen:#}");
    assert!(!psij.read("stderr").contains("Polling error"));
}
