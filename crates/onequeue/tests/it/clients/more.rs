//! The clients of `more-requirements.txt`, on Slurm.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::cases::{ON_SLURM, only_job, submitted, text};
use super::client::Client;
use crate::support::assert_has;
use crate::support::lab::Lab;

#[test]
#[ignore = "needs more clients and the lab"]
fn reframe_spreads_a_flexible_test_over_the_nodes_of_the_home_cluster_alone() {
    // Both clusters have a partition named `batch`, so ReFrame would count alpha's nodes too.
    let lab = Lab::sharing(&["alpha", "dev"]);
    lab.settings("default: dev");
    // By default ReFrame counts only idle nodes, but other tests have jobs on these nodes.
    let line = "reframe --config-file reframe_site.py --checkpath reframe_check.py --run \
        --flex-alloc-nodes all --report-file report.json";
    let mut reframe = Client::start(&lab, "reframe", line);
    reframe.exits_with(0);
    let id = only_job(&lab);
    let report: Value = serde_json::from_str(&reframe.read("report.json")).unwrap();
    let case = &report["runs"][0]["testcases"][0];
    assert_eq!(case["result"], "pass", "{case:#}");
    assert_eq!(case["jobid"], id, "{case:#}");
    assert_eq!(case["job_nodelist"], json!(["dev1", "dev2"]), "{case:#}");
    assert_eq!(lab.ok(&format!("sort {}/rfm_job.out", text(&case["outputdir"]))), "dev1\ndev2");
    assert_eq!(lab.ends(&id, "completed", Some(0))["cluster"], "dev");
}

#[test]
#[ignore = "needs more clients and the lab"]
fn batchspawner_starts_polls_and_stops_a_server() {
    let lab = Lab::sharing(&[ON_SLURM]);
    let mut spawner = Client::drive(&lab, "batchspawner", "");
    spawner.until("the server has started", |client| !client.read("started").is_empty());
    let id = only_job(&lab);
    let host = lab.slurm(ON_SLURM, &format!("/usr/bin/squeue -h -j {} -o %B", lab.native_id(&id)));
    lab.write("batchspawner/stop", "");
    let expected = json!({
        "id": id,
        "host": host,
        "status": format!("RUNNING {host}"),
        "poll_while_running": null,
        "poll_after_stop": 1,
    });
    assert_eq!(spawner.report(), expected);
    lab.until_state(&id, "cancelled");
    assert_has(&spawner.read(&format!("jupyterhub_slurmspawner_{id}.log")), &["CANCELLED"]);
}

#[test]
#[ignore = "needs more clients and the lab"]
fn maestro_runs_a_step_after_the_step_that_it_depends_on() {
    let lab = Lab::sharing(&[ON_SLURM]);
    let line = "maestro run -fg --autoyes --sleeptime 1 --out study maestro_study.yml";
    let mut maestro = Client::start(&lab, "maestro", line);
    maestro.exits_with(0);
    let [square, add] = submitted(&lab).try_into().unwrap();
    let status = maestro.read("study/status.csv");
    for (step, id, result) in [("square", square, 49), ("add", add, 50)] {
        assert_has(&status, &[&format!("{step},{id},{step},FINISHED,")]);
        assert_eq!(maestro.read(&format!("study/{step}/id")), format!("{id}\n"));
        assert_eq!(maestro.read(&format!("study/{step}/result")), format!("{result}\n"));
        lab.ends(&id, "completed", Some(0));
    }
}

#[test]
#[ignore = "needs more clients and the lab"]
fn aiida_runs_a_calculation_and_keeps_its_accounting_record() {
    let lab = Lab::sharing(&[ON_SLURM]);
    let seen = Client::drive(&lab, "aiida", "").report();
    let id = only_job(&lab);
    assert_eq!(seen["id"], id, "{seen:#}");
    assert_eq!(seen["listed"], json!({ "owner": "labuser1", "seconds": 600 }), "{seen:#}");
    assert_eq!(seen["exit_status"], 0, "{seen:#}");
    assert_eq!(seen["sum"], 7, "{seen:#}");
    lab.ends(&id, "completed", Some(0));

    // AiiDA asks for every field of `sacct --helpformat`. The state tells AiiDA why a job failed.
    assert_eq!(seen["accounting"]["retval"], 0, "{seen:#}");
    let rows: Vec<&str> = text(&seen["accounting"]["stdout"]).lines().collect();
    let [header, job, ..] = rows[..] else { panic!("{seen:#}") };
    assert_eq!(header.split('|').count(), job.split('|').count(), "{seen:#}");
    let record: HashMap<&str, &str> = header.split('|').zip(job.split('|')).collect();
    assert_eq!((record["JobID"], record["State"]), (id.as_str(), "COMPLETED"));
}

mod exclusive {
    use super::*;

    /// Toil picks the partition of the lowest tier that `sinfo` lists. On teach that is `windfall`,
    /// whose jobs another test could preempt. dev's `batch` has a still lower tier.
    #[test]
    #[ignore = "needs more clients and the lab"]
    fn toil_picks_a_partition_of_the_home_cluster() {
        let lab = Lab::new(&["teach"], &["dev"]);
        lab.settings("default: teach");
        let seen = Client::drive(&lab, "toil", "").report();
        let ids = submitted(&lab);
        let [parent, child, ..] = &ids[..] else { panic!("{ids:?}") };
        let expected = json!([
            { "id": parent, "partition": "windfall", "result": 49 },
            { "id": child, "partition": "windfall", "result": 50 },
        ]);
        assert_eq!(seen, expected);
        for id in &ids {
            assert_eq!(lab.ends(id, "completed", Some(0))["cluster"], "teach");
        }
    }
}
