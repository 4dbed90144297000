//! Settles the number that a new job is known by: the id that Slurm gave it, or the ledger's own.
//!
//! The job can start before the daemon knows whether Slurm's id is free, and the daemon can die at
//! any step. So a link in the job's directory decides. Whichever of the daemon and the wrapper makes
//! that link first has chosen for both. The steps can be repeated, and can run twice at once.

use std::sync::Arc;

use onequeue_model::{Job, JobId, Numbering, early_submit};
use onequeue_spool::directory;

use crate::clusters::Clusters;
use crate::jobs::{Jobs, spool_directory};

/// Settles the number of a job or an array, if it is still open, and tells the job's wrappers.
pub(crate) async fn settle(jobs: &Jobs, clusters: &Clusters, id: JobId) -> Option<()> {
    let whole = jobs.ok_or_log(jobs.ledger.job(id).await)??;
    let mut members: Vec<Arc<Job>> = match whole.is_array() {
        true => early_submit::task_ids(&whole).filter_map(|id| jobs.ledger.open_job(id)).collect(),
        false => vec![Arc::clone(&whole)],
    };
    members.retain(|job| !job.attempts.is_empty());
    let wish = match (whole.numbering, members.first()) {
        (Numbering::Open, Some(first)) => {
            let offer = first.offered_number();
            let lowest = clusters.snapshot().config.settings.first_job_id.get().into();
            let reserve =
                jobs.ledger.write(move |transaction| transaction.reserve_number(id, offer, lowest));
            jobs.ok_or_log(reserve.await)?
        }
        _ => whole.taken_number(),
    };
    // A wrapper that finds no link chooses the ledger's id, so a failure has to do the same.
    let agreed = agree(clusters, &members, wish.unwrap_or(id.0)).await;
    let number = wish.filter(|wish| agreed == Some(*wish));
    record(jobs, &whole, number.map_or(Numbering::Own, Numbering::Native)).await
}

/// Proposes a number in the first job's directory, and returns the number that stands there. The
/// other tasks of an array get a copy, since that directory may be gone when they start.
async fn agree(clusters: &Clusters, members: &[Arc<Job>], wish: u64) -> Option<u64> {
    let (first, others) = members.split_first()?;
    let files = clusters.spool_files(first);
    let link =
        |job: &Job, text: &str| Some((spool_directory(job)?.join(directory::ID), text.to_owned()));
    let found = files.link_each(vec![link(first, &wish.to_string())?]).await.ok()?.pop()?;
    let copies = others.iter().filter_map(|job| link(job, &found)).collect();
    if let Err(error) = files.link_each(copies).await {
        tracing::warn!(job = first.group().0, %error, "its tasks cannot be told their array's id");
    }
    found.parse().ok()
}

/// Stores the numbering of a job, or of an array and its tasks, unless it is settled already.
pub(crate) async fn record(jobs: &Jobs, whole: &Job, numbering: Numbering) -> Option<()> {
    if whole.numbering != Numbering::Open {
        return Some(());
    }
    let id = whole.id;
    let ids: Vec<JobId> = [id].into_iter().chain(early_submit::task_ids(whole)).collect();
    let write = jobs.ledger.write(move |transaction| {
        if transaction.job(id)?.is_none_or(|job| job.numbering != Numbering::Open) {
            return Ok(());
        }
        if numbering == Numbering::Own {
            transaction.release_number(id)?;
        }
        ids.into_iter().try_for_each(|id| {
            let settle = |job: &mut Job, _| (job.settle_number(numbering), Vec::new());
            transaction.update(id, settle).map(drop)
        })
    });
    jobs.ok_or_log(write.await)
}
