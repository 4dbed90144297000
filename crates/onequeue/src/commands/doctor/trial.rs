//! Runs the test jobs as any other job is run: as the caller, and through the site's policy.

use std::time::Duration;

use onequeue_api::{Finding, Job, LogQuery, Order, Submission};
use onequeue_doctor::test_job;
use onequeue_model::order::JobAction;
use onequeue_model::{Bytes, Problem};
use tokio::signal::unix::{SignalKind, signal};

use crate::client::Client;
use crate::commands::wait::await_all;
use crate::error::Error;

/// What a site may demand of every job. Other `SBATCH_` variables could make it an array, or hold it.
const PASSED_ON: [&str; 7] = [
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
        drop_in: false,
        host: None,
        script: Bytes(test_job::script().into()),
        // Every node has it.
        directory: "/".to_owned(),
        script_name: Some("onequeue-doctor".to_owned()),
        arguments: Vec::new(),
        options: vec![format!("--clusters={cluster}"), "--time=2".to_owned()],
        environment: PASSED_ON.iter().filter_map(variable).collect(),
        umask: None,
        keep_output: true,
        no_wait: false,
    }
}

async fn judge(client: &Client, cluster: &str, job: &Job) -> Result<Finding, Problem> {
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
    // From here on a signal is kept until the jobs can be cancelled.
    let listen = |kind| signal(kind).map_err(|error| Problem::new(error, "leave out --test-job"));
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (mut findings, mut tried, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
    for cluster in clusters {
        let key = onequeue_adapters::random_id().to_string();
        match client.submit(&submission(cluster), &key).await {
            Ok(submitted) => {
                tried.push(cluster);
                jobs.push(submitted.job);
            }
            Err(problem) => findings.push(test_job::failed(cluster, &problem)),
        }
    }
    let waited = tokio::select! {
        waited = await_all(client, &mut jobs, Some(timeout)) => waited,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    for (cluster, job) in tried.into_iter().zip(&jobs) {
        let judged = judge(client, cluster, job).await;
        findings.push(judged.unwrap_or_else(|problem| test_job::failed(cluster, &problem)));
    }
    let left: Vec<String> =
        jobs.iter().filter(|job| !job.state.is_final()).map(|job| job.id.to_string()).collect();
    if !left.is_empty() {
        client.order(JobAction::Cancel, &Order { jobs: left, ..Order::default() }).await?;
    }
    waited.map(|()| findings)
}
