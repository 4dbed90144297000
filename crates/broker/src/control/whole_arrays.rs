//! Decides when a control request goes to a whole adopted array and not to each of its tasks.

use std::collections::{HashMap, HashSet};

use onequeue_model::control::JobAction;
use onequeue_model::{Job, JobId, State};

use super::Control;
use crate::adoption::{array_of, left_out, listed_array};
use crate::clusters::{SiteSnapshot, items};
use crate::query::{Filter, Targets};

/// Whether all the tasks of the job's array that have no id yet are in one of these states.
fn are_left_out_in(states: &[State], site: &SiteSnapshot, job: &Job) -> bool {
    let has_both = states.contains(&State::Pending) && states.contains(&State::Held);
    has_both
        || listed_array(site, job).is_some_and(|(listing, array)| {
            listing.left_out.states(&array).iter().all(|state| states.contains(state))
        })
}

/// Returns the cluster and the native id of each name that has the form `CLUSTER:NATIVE_ID`.
pub fn native_names(names: &[String]) -> HashSet<(&str, &str)> {
    let names = names.iter().flat_map(|list| items(Some(list)).unwrap_or_default());
    names.filter_map(|name| name.rsplit_once(':')).collect()
}

/// Whether the job is a task of an adopted array that has one of these names.
pub fn is_named_whole(job: &Job, names: &HashSet<(&str, &str)>) -> bool {
    array_of(job).is_some_and(|(cluster, array)| names.contains(&(cluster, array.as_str())))
}

impl Control {
    /// Returns the tasks whose command should name their whole array, so that it also reaches the
    /// tasks without an id. With a filter for waiting jobs, the scheduler is told to leave the
    /// other tasks alone.
    pub(crate) fn addressed_as_whole_array(
        &self,
        site: &SiteSnapshot,
        action: JobAction,
        names: &[String],
        filter: &Filter,
        jobs: &Targets,
    ) -> HashSet<JobId> {
        let states = filter.states.as_deref();
        let can_be_whole = match states {
            Some(states) => {
                action == JobAction::Cancel && states.iter().all(|state| state.is_waiting())
            }
            None => action != JobAction::Requeue,
        };
        if !can_be_whole {
            return HashSet::new();
        }
        let native_names = native_names(names);
        let mut arrays = HashMap::<_, Vec<JobId>>::new();
        for (job, _) in jobs.values() {
            // A cancel must not depend on a listing, which an unreachable cluster does not give.
            if let Some((cluster, array)) = array_of(job)
                && (names.is_empty() || is_named_whole(job, &native_names))
                && (action == JobAction::Cancel || left_out(site, job) > 0)
                && states.is_none_or(|states| are_left_out_in(states, site, job))
            {
                arrays.entry((cluster.to_owned(), array)).or_default().push(job.id);
            }
        }
        if !arrays.is_empty() {
            let would_be_hit = |job: &Job| {
                if states.is_some() { job.state.is_waiting() } else { !job.state.is_final() }
            };
            let is_spared = |job: &Job| would_be_hit(job) && !jobs.contains_key(&job.id);
            for job in
                self.jobs.ledger.open_jobs(|job| job.array_index().is_some() && is_spared(job))
            {
                array_of(&job)
                    .and_then(|(cluster, array)| arrays.remove(&(cluster.to_owned(), array)));
            }
        }
        arrays.into_values().flatten().collect()
    }
}
