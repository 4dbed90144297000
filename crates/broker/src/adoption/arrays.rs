//! Relates an adopted task to its native array, some of whose tasks may have no Onequeue id yet.

use std::sync::Arc;

use onequeue_model::{Job, Listing, NativeId, Poll};

use crate::clusters::SiteSnapshot;

/// Returns the cluster and the native id of the array that an adopted job is a task of.
pub fn array_of(job: &Job) -> Option<(&str, String)> {
    job.array_index().filter(|_| job.is_adopted())?;
    Some((&job.submitted_to, NativeId::from(job.native_id()?).array()?.into()))
}

/// Returns the latest listing of an adopted task's cluster, and the native id of the task's array.
pub(crate) fn listed_array(site: &SiteSnapshot, job: &Job) -> Option<(Arc<Listing>, String)> {
    let (cluster, array) = array_of(job)?;
    match site.clusters.get(cluster)?.cluster.poll_for(&job.owner) {
        Poll::Answered(listing) => Some((listing, array)),
        _ => None,
    }
}

/// Returns how many tasks of the job's array the latest listing leaves out. Those have no id yet.
pub fn left_out(site: &SiteSnapshot, job: &Job) -> u64 {
    listed_array(site, job).map_or(0, |(listing, array)| listing.left_out.count(&array))
}
