//! The limit on the unfinished jobs of each of a site's users.

use std::collections::HashMap;

use onequeue_model::{Job, array};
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
        if !self.is_site {
            return Ok(None);
        }
        let (uid, weight) = (job.owner.uid, array::weight(job));
        let limit = self.site().config.settings.max_jobs_per_user;
        let mut coming = self.quotas.0.lock();
        let coming = coming.entry(uid).or_default();
        let jobs = self
            .ledger
            .open_jobs(|it| it.owner.uid == uid && !it.is_adopted() && !it.state.is_final());
        let count = jobs.iter().map(|job| array::weight(job)).fold(*coming, u32::saturating_add);
        if count.saturating_add(weight) > limit {
            let message = format!(
                "{} has {count} unfinished jobs, and this would pass the limit of {limit}",
                job.owner.name
            );
            let hint =
                "wait for some to end, or cancel some; the site sets it as 'max_jobs_per_user'";
            return Err(ErrorKind::Refused.because(message, hint));
        }
        *coming += weight;
        Ok(Some(Room { quotas: &self.quotas, uid, weight }))
    }
}
