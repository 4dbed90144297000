//! Keeps new jobs off a cluster: on an order, or after it has failed several at their start.

use std::sync::Arc;
use std::time::Duration;

use onequeue_api as api;
use onequeue_model::text::roughly;
use onequeue_model::{Attempt, Job};
use tokio::time::Instant;

use crate::plan::Remembered;
use crate::site::Site;
use crate::{Broker, BrokerError, Caller, ErrorKind};

const TOO_MANY: u32 = 3;
const SET_ASIDE_FOR: Duration = Duration::from_secs(300);
const MAX_REASON_BYTES: usize = 1024;

/// The jobs that a cluster has failed before their gates since it last started one.
#[derive(Default)]
pub(crate) struct FalseStarts {
    count: u32,
    owners: Vec<u32>,
    /// With that job's id, except on a site, where every user reads the verdict.
    last: Option<(Instant, Option<String>)>,
}

impl FalseStarts {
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

impl Site {
    /// Notes the starts and false starts that a change of a job has brought to light. A user can
    /// cause false starts, so on a site each counts once.
    pub fn count_starts(&self, before: &Job, job: &Job, is_site: bool) {
        for attempt in &job.attempts {
            let Some(followed) = self.clusters.get(&attempt.submitted_to) else { continue };
            let was = before.attempts.iter().find(|it| it.token == attempt.token);
            let is_new = |is: fn(&Attempt) -> bool| is(attempt) && !was.is_some_and(is);
            let mut false_starts = followed.cluster.false_starts.lock();
            if is_new(|attempt| attempt.launch_failed)
                && !false_starts.owners.contains(&job.owner.uid)
            {
                false_starts.owners.extend(is_site.then_some(job.owner.uid));
                false_starts.count = false_starts.count.saturating_add(1);
                false_starts.last = Some((Instant::now(), (!is_site).then(|| job.label())));
            } else if is_new(|attempt| attempt.claim.is_some()) {
                *false_starts = FalseStarts::default();
            }
        }
    }
}

impl Broker {
    /// Drains a cluster, or with no order resumes it.
    pub async fn drain(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        order: Option<api::Drain>,
    ) -> Result<api::Cluster, BrokerError> {
        caller.must_be_admin("drain or resume a cluster")?;
        self.reload().await;
        let site = self.site();
        let missing = |problem| ErrorKind::NotFound.of(problem);
        let followed = self.accessible(&site, caller, name).map_err(missing)?;
        let reason = order.map(|order| order.reason.filter(|reason| !reason.trim().is_empty()));
        if reason.iter().flatten().any(|reason| reason.len() > MAX_REASON_BYTES) {
            let message =
                format!("the reason is longer than the limit of {MAX_REASON_BYTES} bytes");
            return Err(ErrorKind::TooLarge.because(message, "shorten it"));
        }
        let drained =
            reason.map(|reason| reason.unwrap_or_else(|| format!("by {}", caller.name())));
        let known = self.roster.lock().remembered.get(name).cloned().unwrap_or_default();
        let known = Remembered { drained: drained.clone(), ..known };
        self.ledger.write(move |transaction| transaction.put_cluster(&known.name, &known)).await?;
        if drained.is_none() {
            *followed.cluster.false_starts.lock() = FalseStarts::default();
        }
        self.roster
            .lock()
            .remembered
            .entry(name.to_owned())
            .and_modify(|known| known.drained = drained);
        self.rebuild().await;
        let cluster = self.clusters(caller).await.into_iter().find(|cluster| cluster.name == name);
        cluster.ok_or_else(|| missing(crate::destination::unknown_cluster(&site, name)))
    }
}
