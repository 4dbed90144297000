//! Collects the evidence for `onequeue doctor`, which the crate `doctor` then checks.
//!
//! For an admin, a cluster is queried as the user that polls it. For anybody else it is queried as
//! the caller, so the result shows nothing that the caller could not find out alone. Such a run
//! adds nothing to the cluster's history.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod collect;
mod daemon;
mod history;
mod targets;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use onequeue_api as api;
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::keyed_lock::KeyedLock;
use onequeue_doctor::evidence::ClusterEvidence;
use onequeue_model::{ErrorKind, RequestError};
use tokio::time::{Instant, timeout_at};

use crate::history::Histories;

/// The time limit of one run. It is less than a client waits for its answer.
const RUN_TIMEOUT: Duration = Duration::from_secs(75);
const CLUSTERS_AT_ONCE: usize = 32;

pub struct Doctor {
    broker: Arc<Broker>,
    histories: Histories,
    /// Each uid has one run at a time, so that no user can flood a controller through the daemon.
    runs: KeyedLock<u32>,
}

impl Doctor {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            histories: Histories::default(),
            runs: KeyedLock::default(),
        }
    }

    /// Starts to record the history of each cluster that is polled for all users at once.
    pub fn start(self: &Arc<Self>) {
        let doctor = Arc::clone(self);
        self.broker.clusters.on_each_start(move |cluster| {
            if cluster.access.has_poller() {
                let clusters = &doctor.broker.clusters;
                // The task's name is a label in the metrics.
                let task =
                    clusters.supervised("chronicler", &doctor, cluster, Self::record_history);
                cluster.spawn(task);
            }
        });
    }

    /// Checks the daemon and the requested clusters, with fresh evidence from each cluster.
    pub async fn diagnose(
        &self,
        caller: &Caller,
        request: &api::DoctorQuery,
    ) -> Result<api::Diagnosis, RequestError> {
        let deadline = Instant::now() + RUN_TIMEOUT;
        let guard = timeout_at(deadline, self.runs.wait_for(caller.owner().uid)).await;
        let _guard = guard.map_err(|_| {
            let message = "your earlier runs of the doctor are still under way";
            ErrorKind::Unavailable.because(message, "try again")
        })?;
        self.broker.clusters.reload().await;
        let site = self.broker.clusters.await_first_polls().await;
        let names = targets::requested_clusters(&site, request.cluster.as_deref())
            .map_err(|problem| ErrorKind::Refused.of(problem))?;

        let mut findings = self.daemon_findings(&site).await;
        let mut targets = Vec::new();
        for name in &names {
            match self.targets(&site, caller, name) {
                Ok(more) => targets.extend(more),
                Err(finding) => findings.push(*finding),
            }
            findings.extend(targets::file_warnings(&site, caller, name));
        }
        let cases: Vec<_> =
            targets.iter().map(|target| self.collect(caller, target, deadline)).collect();
        let cases: Vec<ClusterEvidence> =
            stream::iter(cases).buffered(CLUSTERS_AT_ONCE).collect().await;

        let others = targets::other_identities(&site, caller, &names);
        let clusters =
            cases.iter().filter(|case| case.via.is_none()).map(|case| api::CheckedCluster {
                name: case.name.clone(),
                takes_jobs: case.answer.is_ok() && case.closed.is_none(),
            });
        let clusters = clusters.collect();
        // A large site's slurm.conf takes a while to check.
        let check = move || onequeue_doctor::cluster::check(&cases, &others);
        let checked = tokio::task::spawn_blocking(check).await;
        findings
            .extend(checked.map_err(|error| ErrorKind::Unavailable.because(error, "try again"))?);
        Ok(api::Diagnosis { findings: onequeue_doctor::in_order(findings), clusters })
    }
}
