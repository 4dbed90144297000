//! Finds the jobs that an id on a command line stands for. The number is Onequeue's id, or else a
//! native id that only one cluster has.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use onequeue_broker::clusters::ManagedCluster;
use onequeue_broker::query::{CallingJob, ClusterScope, Number, array_named_by};
use onequeue_model::{Indices, Job, RequestError};
use onequeue_shims::{Id, Output, SelectedJob};

use crate::invocation::Invocation;

/// A Slurm cluster chooses only these low bits of an id. The rest are its number in its federation.
const SLURM_LOCAL_ID_BITS: u32 = 26;

/// The jobs of an id.
pub(crate) struct Found {
    pub jobs: Vec<SelectedJob>,
    /// The names with which a control request reaches these jobs and no others.
    pub names: Vec<String>,
}

/// The jobs of an id's number, before the id's task indices are applied.
struct Resolved {
    /// The name of all these jobs in a control request.
    name: String,
    jobs: Vec<Arc<Job>>,
    /// The number, if it is a native id. The output then shows the jobs under that number.
    alias: Option<u64>,
}

/// Returns the names for a control request. There are none if `indices` selects no task.
fn control_names(name: String, indices: Option<&Indices>, jobs: &[Arc<Job>]) -> Vec<String> {
    let Some(indices) = indices else { return vec![name] };
    match jobs.iter().find_map(|job| job.array()) {
        Some(array) if indices.iter().any(|index| array.indices.position(index).is_some()) => {
            vec![format!("{name}_[{indices}]")]
        }
        Some(_) => Vec::new(),
        // An adopted array has no record of its own, so each task is named.
        None => jobs.iter().map(|job| job.id.to_string()).collect(),
    }
}

impl Invocation<'_> {
    /// Returns the job in which the command runs, according to the command's environment.
    pub fn calling_job(&self) -> Option<CallingJob<'_>> {
        CallingJob::of(|name| self.variable(name))
    }

    /// Returns `None` if these clusters have no such job. With `from_accounting`, a native id that
    /// the ledger does not know is also looked up in the clusters' accounting.
    pub async fn find(
        &self,
        id: &Id,
        scope: &ClusterScope,
        from_accounting: bool,
    ) -> Result<Option<Found>, Output> {
        let found = async {
            match self.resolve(id, scope, from_accounting).await? {
                Some(resolved) => self.select_tasks(id, resolved).await,
                None => Ok(None),
            }
        };
        found.await.map_err(|error| self.failure(error))
    }

    async fn resolve(
        &self,
        id: &Id,
        scope: &ClusterScope,
        from_accounting: bool,
    ) -> Result<Option<Resolved>, RequestError> {
        let Self { broker, site, caller, .. } = self;
        let is_acted_on = !matches!(self.command, "squeue" | "sacct" | "sprio");
        let number =
            Number { value: id.number, scope, calling_job: self.calling_job(), is_acted_on };
        let Some(job) = broker.query.job_with_own_id(site, caller, number).await? else {
            return self.resolve_native_id(id, scope, from_accounting).await;
        };
        let mut name = job.id.to_string();
        let mut jobs;
        if let Some(native_id) = array_named_by(&job) {
            // The id of an adopted array's first task stands for the whole array. The native id may
            // have been reissued, so only the tasks that belong to this first task count.
            jobs = broker.query.by_native_id(caller, &job.submitted_to, &native_id).await?;
            jobs.retain(|task| task.first_task() == Some(job.id));
            if jobs.is_empty() {
                jobs.push(job);
            } else {
                name = format!("{}:{native_id}", job.submitted_to);
            }
        } else {
            jobs = self.tasks_to_load(&job, id.indices.as_ref()).await?;
            jobs.push(job);
        }
        Ok(Some(Resolved { name, jobs, alias: None }))
    }

    async fn resolve_native_id(
        &self,
        id: &Id,
        scope: &ClusterScope,
        from_accounting: bool,
    ) -> Result<Option<Resolved>, RequestError> {
        let Self { broker, site, caller, .. } = self;
        let number = id.number.to_string();
        let calling_job = self.calling_job();
        // A job that gives its own native id means itself, whichever other cluster has that id too.
        let own_cluster = calling_job.and_then(|job| job.scope_of(site, &number));
        let wanted = (number.as_str(), own_cluster.as_ref().unwrap_or(scope), from_accounting);
        let Some(cluster) = broker.query.cluster_with_native_id(site, caller, wanted).await? else {
            return Ok(None);
        };
        let jobs = broker.query.by_native_id(caller, &cluster, &number).await?;
        // The last task of a native array has the array's id as its own. If that task runs the
        // command, it means only itself.
        let is_calling_task = |job: &&Arc<Job>| {
            id.indices.is_none() && calling_job.is_some_and(|calling| calling.is_task(&number, job))
        };
        let (name, jobs) = match jobs.iter().find(is_calling_task) {
            Some(task) => (task.id.to_string(), vec![Arc::clone(task)]),
            None => (format!("{cluster}:{number}"), jobs),
        };
        // The id that Slurm gave a single task is not its array's.
        let is_of_task = matches!(&jobs[..], [job] if job.offered_number() != Some(id.number) && job.run_number() == id.number);
        Ok(Some(Resolved { name, jobs, alias: (!is_of_task).then_some(id.number) }))
    }

    /// Keeps the jobs that the caller may see, and that the id's task indices select.
    async fn select_tasks(
        &self,
        id: &Id,
        resolved: Resolved,
    ) -> Result<Option<Found>, RequestError> {
        let Resolved { mut name, mut jobs, alias } = resolved;
        if id.component.is_some() {
            jobs.retain(|job| job.component() == id.component);
            let Some(part) = jobs.first() else { return Ok(None) };
            name = part.id.to_string();
        }
        let only = id.indices.clone().map(Arc::new);
        let is_selected = |job: &Job| match &only {
            Some(only) => job.array_index().is_some_and(|index| only.position(index).is_some()),
            None => true,
        };
        jobs.retain(|job| self.caller.sees(job) && (job.is_array() || is_selected(job)));
        let names = control_names(name, id.indices.as_ref(), &jobs);
        let found_before = self.jobs_found.fetch_add(jobs.len(), Ordering::Relaxed);
        self.caller.await_turn_to_read(found_before + jobs.len()).await?;
        let mut jobs = self.with_parents(jobs).await?;
        for selected in &mut jobs {
            selected.alias = alias;
            selected.only.clone_from(&only);
        }
        Ok((!names.is_empty()).then_some(Found { jobs, names }))
    }

    /// Polls each Slurm cluster whose ids could have jumped into Onequeue's range since its last
    /// poll, as they do when `FirstJobId` is raised. Commands call this before they change jobs by
    /// id.
    pub async fn catch_up_with_id_ranges(&self, scope: &ClusterScope) {
        let first_id = u64::from(self.site.config.settings.first_job_id.get());
        let could_jump = |managed: &ManagedCluster| {
            let next =
                managed.spec.description.as_ref().and_then(|scheduler| scheduler.next_job_id);
            next.is_some_and(|next| next >> SLURM_LOCAL_ID_BITS == first_id >> SLURM_LOCAL_ID_BITS)
        };
        let clusters = self
            .site
            .clusters
            .iter()
            .filter(|(name, managed)| scope.has(name) && could_jump(managed));
        self.catch_up(clusters.map(|(name, _)| name).collect()).await;
    }
}
