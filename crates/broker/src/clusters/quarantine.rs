//! Quarantines a cluster for a while after it has failed to launch several jobs in a row.

use std::time::Duration;

use onequeue_model::text::roughly;
use onequeue_model::{Attempt, Job};
use tokio::time::Instant;

use super::snapshot::SiteSnapshot;

const FAILURES_BEFORE_QUARANTINE: u32 = 3;
const QUARANTINE_FOR: Duration = Duration::from_secs(300);

/// Counts the launches that a cluster has failed since it last started a job's script.
#[derive(Default)]
pub struct LaunchFailures {
    count: u32,
    owners: Vec<u32>,
    /// The time of the last failure, and the job's id. A site leaves out the id, since every user
    /// sees the message.
    last: Option<(Instant, Option<String>)>,
}

impl LaunchFailures {
    /// Returns why the cluster is quarantined, while it is.
    pub fn verdict(&self) -> Option<String> {
        let (at, job) = self.last.as_ref().filter(|_| self.count >= FAILURES_BEFORE_QUARANTINE)?;
        let left = QUARANTINE_FOR.checked_sub(at.elapsed())?.as_secs().try_into().ok()?;
        let count = self.count;
        let left = roughly(left);
        let last = job.as_ref().map(|job| format!(", last job {job}")).unwrap_or_default();
        Some(format!(
            "it failed {count} jobs in a row at their start{last}; it is tried again in {left}"
        ))
    }
}

impl SiteSnapshot {
    /// Counts the starts and launch failures that are new in this version of a job. A user can
    /// cause launch failures on purpose, so on a site each user counts only once.
    pub fn count_launches(&self, before: &Job, job: &Job, is_site: bool) {
        for attempt in &job.attempts {
            let Some(managed) = self.clusters.get(&attempt.submitted_to) else { continue };
            let was = before
                .attempts
                .iter()
                .find(|earlier| earlier.submission_id == attempt.submission_id);
            let is_new = |is: fn(&Attempt) -> bool| is(attempt) && !was.is_some_and(is);
            let mut launch_failures = managed.cluster.launch_failures.lock();
            if is_new(|attempt| attempt.launch_failed)
                && !launch_failures.owners.contains(&job.owner.uid)
            {
                launch_failures.owners.extend(is_site.then_some(job.owner.uid));
                launch_failures.count = launch_failures.count.saturating_add(1);
                launch_failures.last = Some((Instant::now(), (!is_site).then(|| job.label())));
            } else if is_new(|attempt| attempt.claim().is_some()) {
                *launch_failures = LaunchFailures::default();
            }
        }
    }
}
