//! The limit on the unfinished jobs of each of a site's users.

use std::collections::HashMap;

use onequeue_model::array::weight;
use onequeue_model::order::{self, JobAction};
use onequeue_model::{Job, Owner};
use parking_lot::Mutex;

use crate::{Broker, BrokerError, ErrorKind};

/// By uid, the jobs that are on their way into the ledger.
#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<u32, u32>>);

/// Room for a job, to be kept until the ledger has it.
pub(crate) struct Room<'a> {
    quotas: &'a Quotas,
    uid: u32,
    weight: u32,
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.quotas.0.lock().entry(self.uid).and_modify(|n| *n = n.saturating_sub(self.weight));
    }
}

impl Broker {
    pub(crate) fn make_room(&self, job: &Job) -> Result<Option<Room<'_>>, BrokerError> {
        self.make_room_for(&job.owner, weight(job))
    }

    pub(crate) fn make_room_to_requeue<'a>(
        &self,
        jobs: impl Iterator<Item = &'a Job>,
    ) -> Result<Vec<Room<'_>>, BrokerError> {
        let mut added = HashMap::new();
        for job in jobs {
            let mut requeued = job.clone();
            if order::give(&mut requeued, JobAction::Requeue, "", onequeue_clock::now()).is_ok() {
                let (_, sum) = added.entry(job.owner.uid).or_insert((&job.owner, 0_u32));
                *sum = sum.saturating_add(weight(&requeued).saturating_sub(weight(job)));
            }
        }
        let added = added.into_values().filter(|(_, sum)| *sum > 0);
        added.filter_map(|(owner, sum)| self.make_room_for(owner, sum).transpose()).collect()
    }

    fn make_room_for(&self, owner: &Owner, added: u32) -> Result<Option<Room<'_>>, BrokerError> {
        if !self.is_site {
            return Ok(None);
        }
        let (uid, limit) = (owner.uid, self.site().config.settings.max_jobs_per_user);
        let mut coming = self.quotas.0.lock();
        let coming = coming.entry(uid).or_default();
        let count = self.ledger.weight_of(uid).saturating_add(*coming);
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
        Ok(Some(Room { quotas: &self.quotas, uid, weight: added }))
    }
}
