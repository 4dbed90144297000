//! Quarantines a cluster for a while after it has failed to launch several jobs in a row.

use std::time::Duration;

use onequeue_model::text::roughly;
use onequeue_model::{Attempt, Job};
use tokio::time::Instant;

use super::snapshot::SiteSnapshot;

const TOO_MANY: u32 = 3;
const SET_ASIDE_FOR: Duration = Duration::from_secs(300);

/// The jobs that a cluster has failed before their gates since it last started one.
#[derive(Default)]
pub struct LaunchFailures {
    count: u32,
    owners: Vec<u32>,
    /// With that job's id, except on a site, where every user reads the verdict.
    last: Option<(Instant, Option<String>)>,
}

impl LaunchFailures {
    /// Why the cluster is set aside, while it is.
    pub fn verdict(&self) -> Option<String> {
        let (at, job) = self.last.as_ref().filter(|_| self.count >= TOO_MANY)?;
        let left = SET_ASIDE_FOR.checked_sub(at.elapsed())?.as_secs().try_into().ok()?;
        let (count, left) = (self.count, roughly(left));
        let last = job.as_ref().map(|job| format!(", last job {job}")).unwrap_or_default();
        Some(format!(
            "it failed {count} jobs in a row at their start{last}; it is tried again in {left}"
        ))
    }
}

impl SiteSnapshot {
    /// Notes the starts and false starts that a change of a job has brought to light. A user can
    /// cause false starts, so on a site each counts once.
    pub fn count_starts(&self, before: &Job, job: &Job, is_site: bool) {
        for attempt in &job.attempts {
            let Some(managed) = self.clusters.get(&attempt.submitted_to) else { continue };
            let was = before.attempts.iter().find(|it| it.submission_id == attempt.submission_id);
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
