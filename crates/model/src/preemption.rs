//! When a scheduler stopped a job's run, and for which other job.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Ending, Job, NativeState, Placement, Row, State};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preemptor {
    /// The preempting job's id, as users see it.
    pub job: String,
    pub partition: String,
    pub tier: u32,
}

impl fmt::Display for Preemptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {} of partition {} (tier {})", self.job, self.partition, self.tier)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Ended,
    Requeued,
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interruption {
    pub stop: Stop,
    pub cluster: String,
    /// The run was stopped between these times.
    pub after: Timestamp,
    pub before: Timestamp,
    /// When the run had started, and what resources it had.
    pub started_at: Option<Timestamp>,
    pub placement: Placement,
    /// Present only if the scheduler named the preemptor.
    pub by: Option<Preemptor>,
}

/// Returns the interruption that a row shows, compared with the job as it was listed at `seen_at`.
pub(crate) fn interruption(
    job: &Job,
    row: &Row,
    requeued: bool,
    seen_at: Timestamp,
    now: Timestamp,
) -> Option<Interruption> {
    let (stop, at) = match row.state {
        NativeState::Ended(Ending::Preempted) if !job.state.is_final() => {
            (Stop::Ended, row.ended_at)
        }
        // Slurm gives a job a new submit time when it requeues it.
        _ if requeued => (Stop::Requeued, Some(row.submitted_at)),
        NativeState::Suspended if job.state != State::Suspended => (Stop::Suspended, None),
        _ => return None,
    };
    let is_same_run = stop != Stop::Requeued;
    let mut placement = if is_same_run { &row.placement } else { &job.placement }.clone();
    placement.partition = placement.partition.or(row.placement.partition.clone());
    placement.nodes = placement.nodes.or(row.placement.nodes.clone());
    let (after, before) = at.map_or((seen_at, now), |at| (at, at));
    let cluster = job.cluster.clone();
    let by = row.preemptor.clone();
    Some(Interruption { stop, cluster, after, before, started_at: job.started_at, placement, by })
}
