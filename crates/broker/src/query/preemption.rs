//! Explains which job preempted another.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::SignedDuration;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::preemption::{Interruption, Preemptor, Stop};
use onequeue_model::{Job, Placement, RequestError};
use onequeue_slurm_syntax::hostlist;

use super::Query;
use crate::access::Caller;

/// The most closed jobs that are searched for a preemptor.
const MAX_JOBS_SEARCHED: u32 = 20_000;
/// A scheduler's times are in whole seconds, so a preemptor can seem to start slightly before its
/// victim stops.
const BEFORE: SignedDuration = SignedDuration::from_secs(2);
/// A preemptor starts once its victims' processes and epilogs have ended.
const AFTER: SignedDuration = SignedDuration::from_mins(3);

fn nodes(placement: &Placement) -> HashSet<String> {
    placement.nodes.iter().flat_map(|list| hostlist::expand(list)).flatten().collect()
}

fn tier(layout: &ClusterLayout, placement: &Placement) -> Option<(String, u32)> {
    let named = |name| layout.partitions.iter().find(|partition| partition.name == name);
    let partition = named(placement.partition.as_deref()?.split(',').next()?)?;
    Some((partition.name.clone(), partition.tier))
}

/// Returns the first job of a higher tier that started on the stopped run's nodes at about the time
/// of the stop.
fn successor<'a>(
    jobs: &'a [Arc<Job>],
    stopped: &Interruption,
    layout: &ClusterLayout,
) -> Option<(&'a Job, Preemptor)> {
    let (_, own_tier) = tier(layout, &stopped.placement)?;
    let own_nodes = nodes(&stopped.placement);
    let time = stopped.after.checked_sub(BEFORE).ok()?..=stopped.before.checked_add(AFTER).ok()?;
    // The preemptor may have been requeued since, so its earlier run counts too.
    let runs = jobs.iter().flat_map(|job| {
        let earlier = job.interruption.iter().map(|run| (run.started_at, &run.placement));
        earlier.chain([(job.started_at, &job.placement)]).map(move |run| (job, run))
    });
    let fitting = runs.filter_map(|(job, (started, placement))| {
        let started = started.filter(|at| time.contains(at))?;
        let (partition, tier) = tier(layout, placement).filter(|(_, tier)| *tier > own_tier)?;
        let by = Preemptor { job: job.label(), partition, tier };
        (!nodes(placement).is_disjoint(&own_nodes)).then_some((started, &**job, by))
    });
    // A job that started just before the stop counts only if none started after it.
    let first =
        fitting.min_by_key(|(started, job, _)| (*started < stopped.after, *started, job.id));
    first.map(|(_, job, by)| (job, by))
}

impl Query {
    /// Explains the job's last preemption. Returns `None` if the run seems to have been stopped for
    /// another reason.
    pub(crate) async fn preemption(
        &self,
        caller: &Caller,
        job: &Job,
    ) -> Result<Option<String>, RequestError> {
        let Some(stopped) = job.interruption.as_deref() else { return Ok(None) };
        let cluster = &stopped.cluster;
        let layout = self.clusters.loads.layout(&stopped.cluster).unwrap_or_default();
        let own = tier(&layout, &stopped.placement);
        let own = own
            .map(|(name, tier)| format!("; its own partition {name} has tier {tier}"))
            .unwrap_or_default();
        let verb = match stopped.stop {
            Stop::Ended => "preempted",
            Stop::Requeued => "requeued",
            Stop::Suspended => "suspended",
        };
        if let Some(by) = &stopped.by {
            return Ok(Some(format!("it was {verb} to make way for {by}{own}")));
        }
        let since = stopped.after.checked_sub(BEFORE).unwrap_or_default();
        let mut jobs = self
            .jobs
            .ledger
            .open_jobs_and(move |records| records.ended_since(since, MAX_JOBS_SEARCHED))
            .await?;
        jobs.retain(|other| other.cluster == *cluster && caller.knows_of(other));
        Ok(match successor(&jobs, stopped, &layout) {
            Some((other, by)) => {
                let by = if caller.sees(other) {
                    by
                } else {
                    Preemptor { job: "(another user's)".into(), ..by }
                };
                Some(format!(
                    "{cluster} does not record for whom it {verb} the job, but {by} then started on its nodes{own}"
                ))
            }
            None if stopped.stop == Stop::Ended && !caller.knows_of_others_on(cluster) => {
                Some(format!("{cluster} does not say for whom it preempted the job{own}"))
            }
            None if stopped.stop == Stop::Ended => Some(format!(
                "{cluster} does not record for whom it preempted the job, and Onequeue has seen no job of a higher tier start on its nodes"
            )),
            None => None,
        })
    }
}
