//! Searches all of the ledger's jobs a page at a time, and looks up a job's script and files, for
//! the portal.

use std::sync::Arc;

use onequeue_api as api;
use onequeue_model::job_index::{Search, Viewer};
use onequeue_model::{Job, Request, RequestError};
use tokio::sync::watch;

use super::Query;
use super::view::job_view;
use crate::access::Caller;
use crate::jobs::last_run;

#[derive(Default)]
pub struct JobPage {
    pub jobs: Vec<api::Job>,
    /// The number of matches on all pages.
    pub total: usize,
}

impl Query {
    pub async fn prepare_search(&self) {
        // This only builds the index early. If it fails, the first real search reports the error.
        let _ = self.jobs.ledger.search(&Search::default()).await;
    }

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
        search.viewer = (!caller.is_admin).then(|| {
            let open = site.clusters.keys().filter(|name| caller.sees_others_on(name));
            let finished = open.clone().filter(|name| caller.sees_finished_on(name));
            Viewer {
                uid: caller.owner().uid,
                sees_others_on: open.cloned().collect(),
                sees_finished_on: finished.cloned().collect(),
            }
        });
        let found = self.jobs.ledger.search(&search).await?;
        let open: Option<Vec<_>> =
            found.ids.iter().map(|id| self.jobs.ledger.open_job(*id)).collect();
        let jobs = match open {
            Some(jobs) => jobs,
            None => {
                let read = self.jobs.ledger.read(|records| {
                    found.ids.into_iter().filter_map(|id| records.job(id).transpose()).collect()
                });
                let jobs: Vec<Job> = read.await?;
                jobs.into_iter().map(Arc::new).collect()
            }
        };
        // A job can have moved to a cluster that hides it since the index was searched.
        let jobs = jobs.iter().filter(|job| caller.sees(job));
        let jobs = jobs.map(|job| job_view(&site, job)).collect();
        Ok(JobPage { jobs, total: found.total })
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

    /// Returns a channel that changes with every commit that changes a job.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.jobs.ledger.commits()
    }
}

pub struct JobLocation {
    pub is_own: bool,
    /// `None` if the files are on the daemon's host.
    pub cluster: Option<String>,
    pub directory: String,
}
