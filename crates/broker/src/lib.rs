//! The job engine: it accepts jobs, sends each to a cluster, and follows it to its end.
//!
//! [`Broker`] only wires the components together. Each component is a folder that owns its state, and
//! uses only those above it in this table. `tests/layers.rs` enforces that.
//!
//! | Component | What it does |
//! |---|---|
//! | [`jobs`] | Holds the ledger, and the locks on jobs' directories. |
//! | [`clusters`] | Follows the configuration, polls each cluster, and caches what the cluster said. |
//! | `numbering` | Settles whether a new job is known by the id that Slurm gave it. |
//! | [`access`] | Decides which clusters and jobs a caller may see and use. |
//! | [`adoption`] | Gives ids to jobs that were submitted straight to a scheduler. |
//! | `routing` | Chooses the clusters of waiting jobs, and releases dependent jobs and arrays' tasks. |
//! | [`dispatch`] | Stages jobs and submits them to the schedulers. |
//! | [`reconcile`] | Applies listings, receipts and accounting to jobs, and sends the commands that follow. |
//! | [`query`] | Finds, lists and explains jobs and clusters. |
//! | [`admission`] | Checks a submission, applies the policy and the quota, and stores the new job. |
//! | [`control`] | Cancels, holds, releases, requeues and moves jobs, and drains clusters. |
//! | [`maintenance`] | Removes old jobs, makes backups, sends mail, and reports the daemon's health. |
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod access;
pub mod admission;
pub mod adoption;
pub mod clusters;
pub mod control;
mod crash;
pub mod dispatch;
pub mod env;
pub mod jobs;
pub mod keyed_lock;
pub mod maintenance;
mod numbering;
pub mod per_user_limit;
pub mod query;
pub mod reconcile;
mod routing;
mod spool_key;
pub mod tasks;

use std::sync::Arc;
use std::time::Duration;

use onequeue_auth::Users;
use onequeue_model::Problem;

use crate::access::Callers;
use crate::admission::Admission;
use crate::adoption::Adoption;
use crate::clusters::Clusters;
use crate::control::Control;
use crate::dispatch::Dispatch;
use crate::env::Environment;
use crate::jobs::Jobs;
use crate::maintenance::Maintenance;
use crate::query::Query;
use crate::reconcile::Reconcile;
use crate::routing::Router;

/// How long a stop waits for the submits that are under way. The next daemon recovers any that it cuts off.
const STOP_WAIT: Duration = Duration::from_secs(3);

pub struct Broker {
    pub users: Arc<Users>,
    pub jobs: Arc<Jobs>,
    pub clusters: Arc<Clusters>,
    pub callers: Arc<Callers>,
    pub adoption: Arc<Adoption>,
    pub query: Arc<Query>,
    pub admission: Arc<Admission>,
    pub control: Arc<Control>,
    pub maintenance: Arc<Maintenance>,
}

impl Broker {
    /// Starts the background tasks, which take up the ledger's open jobs.
    pub async fn start(environment: Environment) -> Result<Self, Problem> {
        let users = Arc::clone(&environment.users);
        let shared_ledger = environment.shared_ledger.clone();
        let jobs =
            Arc::new(Jobs::new(environment.ledger.clone(), Arc::clone(&environment.random_id)));
        let clusters = Arc::new(Clusters::open(environment, &jobs).await?);
        let restores = jobs.ledger.read(|records| records.restores()).await?;
        let callers = Arc::new(Callers::new(&users, &clusters));
        let adoption = Arc::new(Adoption::new(&users, &jobs, &clusters, restores));
        let router = Arc::new(Router::new(&jobs, &clusters));
        let dispatch = Arc::new(Dispatch::new(&users, &jobs, &clusters));
        let reconcile = Arc::new(Reconcile::new(&users, &jobs, &clusters, &adoption));
        let query = Arc::new(Query::new(&jobs, &clusters, &adoption));
        let admission = Arc::new(Admission::new(&users, &jobs, &clusters, &dispatch, &query));
        let control =
            Arc::new(Control::new(&users, &jobs, &clusters, &callers, &query, &admission));
        let maintenance = Arc::new(Maintenance::new(&users, &jobs, &clusters, shared_ledger));

        clusters.on_each_start(move |cluster| reconcile.start(cluster));
        clusters.on_each_start(move |cluster| dispatch.start(cluster));
        clusters.start().await;
        adoption.start();
        router.start();
        maintenance.start();
        Ok(Self {
            users,
            jobs,
            clusters,
            callers,
            adoption,
            query,
            admission,
            control,
            maintenance,
        })
    }

    /// Stops following jobs. The jobs go on, and the next daemon takes them up.
    pub async fn stop(&self) {
        self.clusters.stop();
        let _ = tokio::time::timeout(STOP_WAIT, self.jobs.submits_in_flight.drained()).await;
        self.clusters.remember_last_seen().await;
        self.clusters.store_trends().await;
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.clusters.stop();
    }
}
