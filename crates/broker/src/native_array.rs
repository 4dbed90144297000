//! Adopted arrays with more waiting tasks than have ids.

use std::collections::{HashMap, HashSet};

use onequeue_api as api;
use onequeue_model::order::Verb;
use onequeue_model::tasks::task_of;
use onequeue_model::{Job, JobId, Poll};

use crate::Broker;
use crate::filter::items;
use crate::orders::Addressees;
use crate::site::Site;

/// The cluster and the native id of the array that an adopted job is a task of.
pub(crate) fn array_of(job: &Job) -> Option<(&str, String)> {
    job.array_index.filter(|_| job.is_adopted())?;
    Some((&job.via, task_of(job.native_id()?)?.0))
}

/// How many tasks of the job's array have no id yet, by the latest listing.
pub(crate) fn left_out(site: &Site, job: &Job) -> u64 {
    let count = |(cluster, array): (&str, String)| match site
        .clusters
        .get(cluster)?
        .cluster
        .poll_for(&job.owner)
    {
        Poll::Answered(listing) => Some(listing.left_out.count(&array)),
        _ => None,
    };
    array_of(job).and_then(count).unwrap_or(0)
}

impl Broker {
    /// The tasks whose order is to go to their whole array, so that it reaches those without an id.
    pub(crate) fn ordered_whole(
        &self,
        site: &Site,
        verb: Verb,
        order: &api::Order,
        jobs: &Addressees,
    ) -> HashSet<JobId> {
        // Tasks that have no id may be in any state, and none of them has run.
        if order.state.is_some() || verb == Verb::Requeue {
            return HashSet::new();
        }
        let names = order.jobs.join(",");
        let names = items(Some(&names)).unwrap_or_default();
        let named: HashSet<_> = names.iter().filter_map(|name| name.rsplit_once(':')).collect();
        let mut arrays = HashMap::<_, Vec<JobId>>::new();
        for (job, _) in jobs.values() {
            // A cancel must not hang on a listing, which a silent cluster does not give.
            if let Some((cluster, array)) = array_of(job)
                && (order.jobs.is_empty() || named.contains(&(cluster, array.as_str())))
                && (verb == Verb::Cancel || left_out(site, job) > 0)
            {
                arrays.entry((cluster.to_owned(), array)).or_default().push(job.id);
            }
        }
        if !arrays.is_empty() {
            let is_spared = |job: &Job| !job.state.is_final() && !jobs.contains_key(&job.id);
            for job in self.ledger.open_jobs(|job| job.array_index.is_some() && is_spared(job)) {
                array_of(&job).and_then(|(cluster, it)| arrays.remove(&(cluster.to_owned(), it)));
            }
        }
        arrays.into_values().flatten().collect()
    }
}
