//! Searches all of the ledger's jobs a page at a time, and looks up a job's script and files, for
//! the portal.

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_api as api;
use onequeue_model::job_search::{Search, Viewer};
use onequeue_model::{Job, JobId, Request, RequestError};
use tokio::sync::watch;

use super::Query;
use super::view::job_view;
use crate::access::Caller;
use crate::jobs::last_run;

#[derive(Default)]
pub struct JobPage {
    pub jobs: Vec<api::Job>,
    /// The number of matches on all pages, as far as they were counted.
    pub total: usize,
    /// There are more matches than `total`.
    pub has_more: bool,
}

impl Query {
    /// Returns one page of matches. `clusters` is a list of cluster and federation names.
    pub async fn search(
        &self,
        caller: &Caller,
        mut search: Search,
        clusters: Option<&str>,
    ) -> Result<JobPage, RequestError> {
        let site = self.clusters.await_first_polls().await;
        if let Some(number) = search.array {
            search.array =
                Some(self.jobs.ledger.job_numbered(number.0).await?.map_or(number, |job| job.id));
        }
        search.clusters = self.clusters.named(&site, clusters)?;
        let is_own = search.uid == Some(caller.owner().uid);
        search.viewer = (!caller.is_admin && !is_own).then(|| {
            let open = site.clusters.keys().filter(|name| caller.sees_others_on(name));
            let finished = open.clone().filter(|name| caller.sees_finished_on(name));
            Viewer {
                uid: caller.owner().uid,
                sees_others_on: open.cloned().collect(),
                sees_finished_on: finished.cloned().collect(),
            }
        });
        let found = self.jobs.ledger.search(&search).await?;
        let ledger = &self.jobs.ledger;
        let mut jobs: HashMap<JobId, Arc<Job>> =
            found.ids.iter().filter_map(|id| Some((*id, ledger.open_job(*id)?))).collect();
        let closed: Vec<JobId> =
            found.ids.iter().copied().filter(|id| !jobs.contains_key(id)).collect();
        if !closed.is_empty() {
            let closed = ledger.read(move |records| records.jobs(&closed)).await?;
            jobs.extend(closed.into_iter().map(|job| (job.id, Arc::new(job))));
        }
        // A job can have moved to a cluster that hides it since the index was searched.
        let jobs = found.ids.iter().filter_map(|id| jobs.get(id)).filter(|job| caller.sees(job));
        let jobs = jobs.map(|job| job_view(&site, job)).collect();
        Ok(JobPage { jobs, total: found.total, has_more: found.has_more })
    }

    /// Returns a job that the caller controls, with its script and options. An adopted job has
    /// none.
    pub async fn request_of(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(Arc<Job>, Option<Request>), RequestError> {
        let job = self.resolve_one(caller, name).await?;
        caller.must_control(&job, "read the script of")?;
        let request = self.jobs.ledger.request(&job).await?;
        Ok((job, request))
    }

    /// Returns where a job's files are, if the caller may change the job.
    pub async fn location_of(&self, caller: &Caller, name: &str) -> Option<JobLocation> {
        let job = self.resolve_one(caller, name).await.ok().filter(|job| caller.controls(job))?;
        let attempt = last_run(&job);
        Some(JobLocation {
            is_own: job.owner.uid == caller.owner().uid,
            cluster: attempt
                .filter(|attempt| attempt.host.is_some())
                .map(|attempt| attempt.submitted_to.clone()),
            directory: attempt
                .and_then(|attempt| attempt.remote_workdir.clone())
                .unwrap_or(job.workdir.clone()),
        })
    }

    /// Returns the names that a list of jobs can be limited to: first the federations, then the
    /// clusters.
    pub fn places(&self) -> Vec<String> {
        let site = self.clusters.snapshot();
        let federations = site.config.settings.federations().map(|(name, _)| name);
        federations.chain(site.clusters.keys()).cloned().collect()
    }

    /// Returns a channel that changes with every commit that changes a job, of one user or of any.
    pub fn changes(&self, uid: Option<u32>) -> watch::Receiver<u64> {
        uid.map_or_else(|| self.jobs.ledger.commits(), |uid| self.jobs.ledger.commits_of(uid))
    }
}

pub struct JobLocation {
    pub is_own: bool,
    /// `None` if the files are on the daemon's host.
    pub cluster: Option<String>,
    pub directory: String,
}
