//! The jobs that a bare number stands for: Onequeue's id, or else a native one that only one cluster has.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use onequeue_broker::clusters::ManagedCluster;
use onequeue_broker::query::{ClusterScope, Inside, Number, array_named_by};
use onequeue_model::{Job, RequestError};
use onequeue_shims::{Id, Output, SelectedJob};

use crate::Shim;

/// The jobs of an id.
pub(crate) struct Found {
    pub entries: Vec<SelectedJob>,
    /// The names by which an order reaches just these.
    pub names: Vec<String>,
}

impl Shim<'_> {
    pub(crate) fn inside(&self) -> Option<Inside<'_>> {
        Inside::of(|name| self.variable(name))
    }

    /// Nothing if there is no such job on these clusters.
    pub(crate) async fn find(
        &self,
        id: &Id,
        scope: &ClusterScope,
        recalls: bool,
    ) -> Result<Option<Found>, Output> {
        self.look_up(id, scope, recalls).await.map_err(|error| self.failure(error))
    }

    pub async fn look_up(
        &self,
        id: &Id,
        scope: &ClusterScope,
        recalls: bool,
    ) -> Result<Option<Found>, RequestError> {
        let (Self { broker, site, caller, .. }, number) = (self, id.number.to_string());
        let (mut alias, only) = (None, id.indices.clone().map(Arc::new));
        let is_acted_on = !matches!(self.command, "squeue" | "sacct" | "sprio");
        let asked = Number { value: id.number, scope, inside: self.inside(), is_acted_on };
        let (name, jobs) = match broker.query.job_meant_by(site, caller, asked).await? {
            Some(job) if let Some(array) = array_named_by(&job) => {
                let mut tasks =
                    broker.query.by_native_id(caller, &job.submitted_to, &array).await?;
                tasks.retain(|task| task.first_task() == Some(job.id));
                // The native id may have been given out again.
                if tasks.is_empty() {
                    (number, vec![job])
                } else {
                    (format!("{}:{array}", job.submitted_to), tasks)
                }
            }
            Some(job) => {
                let tasks = self.slurm.tasks_in_reach(caller, &job, id.indices.as_ref()).await?;
                (number, tasks.into_iter().chain([job]).collect())
            }
            None => {
                let own = self.inside().and_then(|it| it.scope_of(site, &number));
                let asked = (number.as_str(), own.as_ref().unwrap_or(scope), recalls);
                let Some(cluster) = broker.query.cluster_with(site, caller, asked).await? else {
                    return Ok(None);
                };
                alias = Some(id.number);
                let jobs = broker.query.by_native_id(caller, &cluster, &number).await?;
                // The last task of a native array has the array's id as its own.
                let is_caller = |job: &&Arc<Job>| {
                    id.indices.is_none() && self.inside().is_some_and(|it| it.is_task(&number, job))
                };
                match jobs.iter().find(is_caller) {
                    Some(task) => (task.id.to_string(), vec![Arc::clone(task)]),
                    None => (format!("{cluster}:{number}"), jobs),
                }
            }
        };
        let is_asked = |job: &Job| {
            only.as_ref()
                .is_none_or(|only| job.array_index().is_some_and(|it| only.position(it).is_some()))
        };
        let jobs: Vec<_> = jobs
            .into_iter()
            .filter(|job| caller.sees(job) && (job.is_array() || is_asked(job)))
            .collect();
        let names = match (&id.indices, jobs.iter().find_map(|job| job.array())) {
            (None, _) => vec![name],
            (Some(asked), Some(array))
                if asked.iter().any(|it| array.indices.position(it).is_some()) =>
            {
                vec![format!("{name}_[{asked}]")]
            }
            (Some(_), Some(_)) => Vec::new(),
            (Some(_), None) => jobs.iter().map(|job| job.id.to_string()).collect(),
        };
        let found_before = self.found.fetch_add(jobs.len(), Ordering::Relaxed);
        caller.await_turn_to_read(found_before + jobs.len()).await?;
        let mut entries = self.entries(jobs).await?;
        entries.iter_mut().for_each(|entry| (entry.alias, entry.only) = (alias, only.clone()));
        Ok((!names.is_empty()).then_some(Found { entries, names }))
    }
}

/// A Slurm cluster chooses only these low bits of an id. The rest are its number in its federation.
const SLURM_LOCAL_ID_BITS: u32 = 26;

impl Shim<'_> {
    /// Polls each Slurm cluster whose ids could have jumped into Onequeue's range since it was last
    /// heard, as they do when `FirstJobId` is raised. This comes before a change to named jobs.
    pub(crate) async fn catch_up_with_ids(&self, scope: &ClusterScope) {
        let own = u64::from(self.site.config.settings.first_job_id.get());
        let could_jump = |managed: &ManagedCluster| {
            let next = managed.spec.description.as_ref().and_then(|it| it.next_job_id);
            next.is_some_and(|next| next >> SLURM_LOCAL_ID_BITS == own >> SLURM_LOCAL_ID_BITS)
        };
        let clusters =
            self.site.clusters.iter().filter(|(name, it)| scope.has(name) && could_jump(it));
        let names: Vec<&String> = clusters.map(|(name, _)| name).collect();
        self.broker.clusters.catch_up(&self.site, names.into_iter()).await;
    }
}
