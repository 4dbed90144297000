//! Limits how many unfinished jobs each of a site's users may have.

use std::collections::HashMap;

use onequeue_model::array::weight;
use onequeue_model::control::{self, JobAction};
use onequeue_model::{ErrorKind, Job, Owner, RequestError};
use parking_lot::Mutex;

use super::Admission;

/// For each uid, the weight of the jobs that have been admitted but are not in the ledger yet.
#[derive(Default)]
pub struct Quotas(Mutex<HashMap<u32, u32>>);

/// Counts against the user's quota until it is dropped. Keep it until the ledger has the job.
pub struct Reservation<'a> {
    quotas: &'a Quotas,
    uid: u32,
    weight: u32,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.quotas.0.lock().entry(self.uid).and_modify(|n| *n = n.saturating_sub(self.weight));
    }
}

impl Admission {
    pub(crate) fn reserve(&self, job: &Job) -> Result<Option<Reservation<'_>>, RequestError> {
        self.reserve_weight(&job.owner, weight(job))
    }

    pub(crate) fn reserve_for_requeue<'a>(
        &self,
        jobs: impl Iterator<Item = &'a Job>,
    ) -> Result<Vec<Reservation<'_>>, RequestError> {
        let mut added = HashMap::new();
        for job in jobs {
            let mut requeued = job.clone();
            if control::request(&mut requeued, JobAction::Requeue, "", onequeue_clock::now())
                .is_ok()
            {
                let (_, sum) = added.entry(job.owner.uid).or_insert((&job.owner, 0_u32));
                *sum = sum.saturating_add(weight(&requeued).saturating_sub(weight(job)));
            }
        }
        let added = added.into_values().filter(|(_, sum)| *sum > 0);
        added.filter_map(|(owner, sum)| self.reserve_weight(owner, sum).transpose()).collect()
    }

    fn reserve_weight(
        &self,
        owner: &Owner,
        added: u32,
    ) -> Result<Option<Reservation<'_>>, RequestError> {
        if !self.users.is_multi_user {
            return Ok(None);
        }
        let uid = owner.uid;
        let limit = self.clusters.snapshot().config.settings.max_jobs_per_user;
        let mut coming = self.quotas.0.lock();
        let coming = coming.entry(uid).or_default();
        let count = self.jobs.ledger.weight_of(uid).saturating_add(*coming);
        if count.saturating_add(added) > limit {
            let message = format!(
                "{} has {count} unfinished jobs, and this counts as {added} more, past the limit of {limit}",
                owner.name
            );
            let hint =
                "wait for some to end, or cancel some; the site sets it as 'max_jobs_per_user'";
            return Err(ErrorKind::Refused.because(message, hint));
        }
        *coming += added;
        Ok(Some(Reservation { quotas: &self.quotas, uid, weight: added }))
    }
}
