//! Finds the jobs that a new job depends on.

use onequeue_model::dependency::{Dependency, Parent, Term};
use onequeue_model::{ErrorKind, JobRef, Problem, RequestError};

use super::Admission;
use crate::access::Caller;
use crate::adoption::left_out;
use crate::query::CallingJob;

impl Admission {
    pub async fn find_parents(
        &self,
        caller: &Caller,
        named: &Dependency<JobRef>,
        place: &str,
        calling_job: Option<CallingJob<'_>>,
    ) -> Result<Dependency, RequestError> {
        // This submit may have started the daemon, which then has not listed any cluster's jobs
        // yet.
        let site = &self.clusters.await_first_polls().await;
        let to_poll = named.terms.iter().flat_map(|term| match term {
            Term::On(_, JobRef::Native { cluster, .. }) => vec![cluster],
            Term::On(..) => Vec::new(),
            Term::Singleton => site.clusters.keys().collect(),
        });
        // A parent or a namesake that was just submitted straight to its cluster is adopted only
        // at the next poll.
        self.clusters
            .catch_up(site, to_poll.collect::<std::collections::BTreeSet<_>>().into_iter())
            .await;
        let mut terms = Vec::new();
        for term in &named.terms {
            let Term::On(condition, parent) = term else {
                terms.push(Term::Singleton);
                continue;
            };
            let mut meant = self.query.resolve_parent(site, caller, parent, calling_job).await?;
            if self.query.adopt_parent(site, caller, &meant).await? {
                meant = self.query.resolve_parent(site, caller, parent, calling_job).await?;
            }
            let parent = &meant;
            let found = self.query.find(caller, parent).await.map_err(
                |RequestError { kind, problem }| {
                    let message = format!("the dependency cannot be kept: {}", problem.message);
                    let kind = if kind == ErrorKind::NotFound { ErrorKind::Invalid } else { kind };
                    kind.of(Problem { message, ..problem }.at(place))
                },
            )?;
            if let JobRef::Native { native_id, .. } = parent
                && let Some(task) = found.last().filter(|job| job.native_id() != Some(native_id))
                && let more @ 1.. = left_out(site, task)
            {
                let message = format!(
                    "the dependency cannot be kept: {more} tasks of {parent} have no id yet"
                );
                let hint = format!("submit the job after 'onequeue wait {parent}'");
                return Err(ErrorKind::Refused.of(Problem::new(message, hint).at(place)));
            }
            terms.extend(
                found
                    .iter()
                    .map(|job| Term::On(*condition, Parent { id: job.id, label: job.label() })),
            );
        }
        Ok(Dependency { any: named.any, outlives_failure: false, terms })
    }
}
