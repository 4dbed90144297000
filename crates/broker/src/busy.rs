//! Keeps a job's directory to one worker at a time: a submit, or its removal.

use std::collections::HashSet;

use onequeue_model::JobId;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Busy(watch::Sender<HashSet<JobId>>);

pub(crate) struct Turn<'a>(&'a Busy, JobId);

impl Busy {
    pub fn take(&self, id: JobId) -> Option<Turn<'_>> {
        self.0.send_if_modified(|ids| ids.insert(id)).then(|| Turn(self, id))
    }

    pub fn now(&self) -> HashSet<JobId> {
        self.0.borrow().clone()
    }

    pub async fn drained(&self) {
        let _ = self.0.subscribe().wait_for(HashSet::is_empty).await;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|ids| ids.remove(&self.1));
    }
}
