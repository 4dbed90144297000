//! The job that tries a cluster's spool, gate and receipt, and what its fate means.

use onequeue_api::{Finding, JobDetail};
use onequeue_model::text::last_words;
use onequeue_model::{Problem, State};

use crate::Code;
use crate::finding::Amend;

const GREETING: &str = "onequeue test job ran on ";

pub fn script() -> String {
    format!("#!/bin/bash\necho \"{GREETING}$HOSTNAME\"\n")
}

/// It was not queued, or could not be followed.
pub fn failed(cluster: &str, problem: &Problem) -> Finding {
    let message = format!("the test job could not be run: {problem}");
    let hint = format!(
        "{}; SBATCH_ACCOUNT and SBATCH_PARTITION set the test job's account and partition",
        problem.hint
    );
    Code::TEST_JOB_FAILED.finding(cluster, message, hint).showing(&problem.details)
}

/// `detail` is the job as it ended, or as it was when the time was up.
pub fn verdict(cluster: &str, detail: &JobDetail, output: Result<&str, &Problem>) -> Finding {
    let JobDetail { job, nodes, history, .. } = detail;
    let (id, reason) = (job.id, job.reason.as_deref().unwrap_or("no reason is given"));
    let story = history.iter().map(|event| &event.message);
    let shows = format!("'onequeue show {id}' has its history");
    let spool = "set 'custom.onequeue.spool' to a directory that this host and the nodes share";
    match (job.state, output) {
        (State::Completed, Ok(output)) if output.contains(GREETING) => {
            let place = job.cluster.as_deref().unwrap_or(cluster);
            let node = nodes.as_ref().map(|nodes| format!(" (node {nodes})")).unwrap_or_default();
            let message = format!(
                "job {id} ran on {place}{node}: it won its gate, left a receipt of 0, and its output was read"
            );
            Code::TEST_JOB_PASSED.finding(cluster, message, shows)
        }
        (State::Completed, output) => {
            let seen = output
                .map_or_else(Problem::to_string, |it| format!("it has: '{}'", last_words(it)));
            let message = format!("job {id} completed, but its output did not come back");
            Code::TEST_JOB_FAILED.finding(cluster, message, spool).showing([seen])
        }
        (state, output) if state.is_final() => {
            let said = output.ok().map(last_words).filter(|words| !words.is_empty());
            let hint = format!("{shows}; if a node could not use its directory, {spool}");
            Code::TEST_JOB_FAILED
                .finding(cluster, format!("job {id} ended as {state}: {reason}"), hint)
                .showing(story)
                .showing(said.map(|words| format!("its output: {words}")))
        }
        (state, _) => {
            let message = format!(
                "job {id} was still {state} when the time was up, and is cancelled: {reason}"
            );
            let hint = "give it longer with --timeout, or another partition with SBATCH_PARTITION";
            Code::TEST_JOB_WAITING.finding(cluster, message, hint).showing(story)
        }
    }
}
