//! sbatch can queue a job and still fail. Whatever it says, the user is told the truth.

use crate::support::lab::Lab;
use crate::support::until;

const LATER: &str = r#"sbatch --parsable --begin=now+1hour "$@" >landed"#;
const STARTED: &str = r#"sbatch --parsable "$@" >landed; until [[ -e runs ]]; do sleep 0.1; done"#;

/// Gives each cluster an sbatch that queues the very first job with the command `queue`, names its
/// slurm.conf in the file `first`, and then fails with this message.
fn fail_after_queueing(lab: &Lab, clusters: &[&str], queue: &str, message: &str) {
    let fail = format!("echo 'sbatch: error: Batch job submission failed: {message}' >&2; exit 1");
    let script =
        format!(r#"[[ -e first ]] && exec sbatch "$@"; echo $SLURM_CONF >first; {queue}; {fail}"#);
    clusters.iter().for_each(|cluster| lab.wrap_command(cluster, "sbatch", &script));
}

#[test]
#[ignore = "needs the lab"]
fn job_that_was_reported_as_rejected_cannot_run_and_is_removed() {
    let lab = Lab::sharing(&["teach"]);
    fail_after_queueing(&lab, &["teach"], LATER, "Some new trouble");
    lab.sh("onequeue submit job.sh").refused(&["Some new trouble", "nothing was queued"]);
    lab.until_native("teach", lab.read("landed").trim(), "CANCELLED");
    assert_eq!(lab.runs(), 0);
}

#[test]
#[ignore = "needs the lab"]
fn job_that_has_started_is_kept_whatever_sbatch_says_and_goes_to_no_other_cluster() {
    for message in [
        "Header lengths are longer than data received",
        "Some new trouble",
        "Job violates accounting/QOS policy (MaxJobCount)",
    ] {
        let lab = Lab::sharing(&["dev", "teach"]);
        fail_after_queueing(&lab, &["dev", "teach"], STARTED, message);
        let id = lab.submit("-M dev,teach job.sh");
        lab.let_jobs_end();
        let job = lab.ends(&id, "completed", Some(0));
        assert_eq!(job["native_id"], lab.read("landed").trim(), "{job:#}");
        assert_eq!((job["copies"].as_array().unwrap().len(), lab.runs()), (1, 1));
    }
}

#[test]
#[ignore = "needs the lab"]
fn job_that_one_cluster_queued_and_rejected_runs_once_on_another() {
    let lab = Lab::sharing(&["dev", "teach"]);
    fail_after_queueing(&lab, &["dev", "teach"], LATER, "Some new trouble");
    let id = lab.submit("-M dev,teach job.sh");
    let job = lab.until_state(&id, "running");
    let (first, second) =
        if lab.read("first").contains("/dev/") { ("dev", "teach") } else { ("teach", "dev") };
    assert_eq!(job["cluster"], second);
    until("the first attempt is removed", || lab.queue(first).is_empty());
    lab.let_jobs_end();
    lab.ends(&id, "completed", Some(0));
    assert_eq!(lab.runs(), 1);
}
