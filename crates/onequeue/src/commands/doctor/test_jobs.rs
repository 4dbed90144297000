//! Runs the jobs of `--test-job` like any other job: as the caller, and subject to the site's
//! policy.

use std::time::Duration;

use onequeue_api::{ControlRequest, Finding, Job, LogQuery, Submission};
use onequeue_doctor::test_job;
use onequeue_model::control::JobAction;
use onequeue_model::{Bytes, Problem};
use tokio::signal::unix::{SignalKind, signal};

use crate::client::Client;
use crate::commands::wait::await_all;
use crate::error::Error;

/// The variables that a test job inherits, because a site may require them of every job. Other
/// `SBATCH_` variables could turn the job into an array, or hold it.
const INHERITED_VARIABLES: [&str; 7] = [
    "PATH",
    "HOME",
    "USER",
    "SBATCH_ACCOUNT",
    "SBATCH_PARTITION",
    "SBATCH_QOS",
    "SBATCH_RESERVATION",
];

fn submission(cluster: &str) -> Submission {
    let variable =
        |name: &&str| Some(((*name).to_owned(), std::env::var(name).ok()?.as_str().into()));
    Submission {
        script: Bytes(test_job::script().into()),
        // This directory exists on every node.
        directory: "/".to_owned(),
        script_name: Some("onequeue-doctor".to_owned()),
        // A raced job sees an id that is not Slurm's, as a moved job does.
        options: vec![format!("--clusters={cluster}"), "--time=2".into(), "--route=race".into()],
        environment: INHERITED_VARIABLES.iter().filter_map(variable).collect(),
        keep_output: true,
        drop_in: true,
        ..Submission::default()
    }
}

async fn evaluate(client: &Client, cluster: &str, job: &Job) -> Result<Finding, Problem> {
    let detail = client.show(&job.id.to_string()).await?;
    let output = client.logs(job.id, &LogQuery::default()).await;
    let output = output.map(|(bytes, _)| String::from_utf8_lossy(&bytes).into_owned());
    Ok(test_job::verdict(cluster, &detail, output.as_deref()))
}

pub async fn run(
    client: &Client,
    clusters: Vec<&str>,
    timeout: Duration,
) -> Result<Vec<Finding>, Error> {
    // From here on, a signal is queued instead of ending the process, so that the jobs get
    // cancelled.
    let listen = |kind| signal(kind).map_err(|error| Problem::new(error, "leave out --test-job"));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut findings = Vec::new();
    let mut accepting_clusters = Vec::new();
    let mut jobs = Vec::new();
    for cluster in clusters {
        let key = onequeue_spool::random_id().to_string();
        match client.submit(&submission(cluster), &key).await {
            Ok(submitted) => {
                accepting_clusters.push(cluster);
                jobs.push(submitted.job);
            }
            Err(error) => findings.push(test_job::failed(cluster, error.problem())),
        }
    }
    let waited = tokio::select! {
        waited = await_all(client, &mut jobs, Some(timeout)) => waited,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    for (cluster, job) in accepting_clusters.into_iter().zip(&jobs) {
        let finding = evaluate(client, cluster, job).await;
        findings.push(finding.unwrap_or_else(|problem| test_job::failed(cluster, &problem)));
    }
    let unfinished: Vec<String> =
        jobs.iter().filter(|job| !job.state.is_final()).map(|job| job.id.to_string()).collect();
    if !unfinished.is_empty() {
        client
            .control(
                JobAction::Cancel,
                &ControlRequest { jobs: unfinished, ..ControlRequest::default() },
            )
            .await?;
    }
    waited.map(|()| findings)
}
