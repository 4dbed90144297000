//! The job that tests a cluster's spool, start gate and receipt, and what its outcome means.

use onequeue_api::{Finding, JobDetail};
use onequeue_model::text::last_words;
use onequeue_model::{Problem, State};

use crate::Code;
use crate::finding::FindingExt;

const GREETING: &str = "onequeue test job ran on ";

const STEP_RAN: &str = "srun started a step";
const STEP_FAILED: &str = "srun could not start a step";

/// Returns the script. It has a login shell, since a site's profile is what can undo the translation
/// of a job's id. Only Slurm sets `SLURM_JOB_UID`.
pub fn script() -> String {
    format!(
        r#"#!/bin/bash -l
echo "{GREETING}$HOSTNAME"
[[ -n $SLURM_JOB_UID ]] || exit 0
if [[ $(srun printenv SLURM_JOB_ID) == "$SLURM_JOB_ID" ]]; then
    echo "{STEP_RAN}"
else
    echo "{STEP_FAILED}"
fi
"#
    )
}

/// Returns the finding for a test job that was not queued, or could not be followed.
pub fn failed(cluster: &str, problem: &Problem) -> Finding {
    let message = format!("the test job could not be run: {problem}");
    let hint = format!(
        "{}; SBATCH_ACCOUNT and SBATCH_PARTITION set the test job's account and partition",
        problem.hint
    );
    Code::TEST_JOB_FAILED.finding(cluster, message, hint).with_evidence(&problem.details)
}

/// Returns the finding for a test job. `detail` is the job when it ended, or when the time was up.
pub fn verdict(cluster: &str, detail: &JobDetail, output: Result<&str, &Problem>) -> Finding {
    let JobDetail { job, nodes, history, .. } = detail;
    let id = job.id;
    let reason = job.reason.as_deref().unwrap_or("no reason is given");
    let events = history.iter().map(|event| &event.message);
    let shows = format!("'onequeue show {id}' has its history");
    let spool = "set 'custom.onequeue.spool' to a directory that this host and the nodes share";
    match (job.state, output) {
        (State::Completed, Ok(output)) if output.contains(STEP_FAILED) => {
            let message = format!("job {id} ran, but {STEP_FAILED} in it under Onequeue's id");
            let hint = "jobs that are moved here need that; if the site's own srun needs the native \
                        id, set 'custom.onequeue.job_ids: native'";
            Code::TEST_JOB_FAILED
                .finding(cluster, message, hint)
                .with_evidence(output.lines().take(20))
        }
        (State::Completed, Ok(output)) if output.contains(GREETING) => {
            let place = job.cluster.as_deref().unwrap_or(cluster);
            let node = nodes.as_ref().map(|nodes| format!(" (node {nodes})")).unwrap_or_default();
            let step = if output.contains(STEP_RAN) {
                format!("; {STEP_RAN} in it")
            } else {
                String::new()
            };
            let message = format!(
                "job {id} ran on {place}{node}: it won its gate, left a receipt of 0, and its output was read{step}"
            );
            Code::TEST_JOB_PASSED.finding(cluster, message, shows)
        }
        (State::Completed, output) => {
            let seen = output
                .map_or_else(Problem::to_string, |text| format!("it has: '{}'", last_words(text)));
            let message = format!("job {id} completed, but its output did not come back");
            Code::TEST_JOB_FAILED.finding(cluster, message, spool).with_evidence([seen])
        }
        (state, output) if state.is_final() => {
            let last_output = output.ok().map(last_words).filter(|words| !words.is_empty());
            let hint = format!("{shows}; if a node could not use its directory, {spool}");
            Code::TEST_JOB_FAILED
                .finding(cluster, format!("job {id} ended as {state}: {reason}"), hint)
                .with_evidence(events)
                .with_evidence(last_output.map(|words| format!("its output: {words}")))
        }
        (state, _) => {
            let message = format!(
                "job {id} was still {state} when the time was up, and is cancelled: {reason}"
            );
            let hint = "give it longer with --timeout, or another partition with SBATCH_PARTITION";
            Code::TEST_JOB_WAITING.finding(cluster, message, hint).with_evidence(events)
        }
    }
}
