//! Decides whether the dependencies of waiting jobs are met, or can never be.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_ledger::{Ledger, LedgerError, Records};
use onequeue_model::dependency::{self, Parents};
use onequeue_model::{Job, JobId};
use tokio::time::Instant;

use super::{Change, Router};

/// Looks up parent jobs in the ledger.
struct DependencyResolver<'a> {
    ledger: &'a Ledger,
    records: &'a Records<'a>,
    /// The oldest unfinished job for each owner and job name, which decides `singleton`.
    eldest: Option<HashMap<(u32, String), JobId>>,
    failure: Option<LedgerError>,
}

impl Parents for DependencyResolver<'_> {
    fn job(&mut self, id: JobId) -> Option<Arc<Job>> {
        let stored = || self.records.job(id).map_err(|error| self.failure = Some(error)).ok()?;
        self.ledger.open_job(id).or_else(|| { stored }().map(Arc::new))
    }

    fn has_unfinished_namesake(&mut self, job: &Job) -> bool {
        let key = |job: &Job| (job.owner.uid, job.name.clone());
        let eldest = self.eldest.get_or_insert_with(|| {
            let unfinished = self.ledger.open_jobs(|job| !job.state.is_final());
            unfinished.iter().rev().map(|job| (key(job), job.group())).collect()
        });
        eldest.get(&key(job)).is_some_and(|eldest| *eldest < job.group())
    }
}

impl Router {
    /// Releases or fails the jobs whose dependencies are decided. Returns how long the decisions
    /// took.
    pub(crate) async fn review_dependencies(&self, jobs: &[Arc<Job>]) -> Duration {
        // A restored job without an attempt is held, and keeps the reason that says so.
        let waits = |job: &&Arc<Job>| {
            job.dependency.is_some()
                && (job.backed_up_at.is_none() || job.active_attempt().is_some())
        };
        let jobs: Vec<_> = jobs.iter().filter(waits).cloned().collect();
        if jobs.is_empty() {
            return Duration::ZERO;
        }
        let ledger = self.jobs.ledger.clone();
        // This runs on the ledger's thread, so that no parent can be closed between a look at
        // memory and a look at the disk.
        let review = self.jobs.ledger.read(move |records| {
            let mut resolver =
                DependencyResolver { ledger: &ledger, records, eldest: None, failure: None };
            let now = onequeue_clock::wall();
            let review = |job: Arc<Job>| {
                let (changed, events) = dependency::review(&job, &mut resolver, now)?;
                Some((job, changed, events))
            };
            let began = Instant::now();
            let changes: Vec<Change> = jobs.into_iter().filter_map(review).collect();
            resolver.failure.map_or(Ok((changes, began.elapsed())), Err)
        });
        // A read that succeeds says nothing of whether the ledger can be written.
        let (changes, took) = match review.await {
            Ok(reviewed) => reviewed,
            failed => self.jobs.ok_or_log(failed).unwrap_or_default(),
        };
        self.store(changes).await;
        took
    }
}
