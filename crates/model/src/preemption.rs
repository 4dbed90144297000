//! When a scheduler stopped a job's run, and for which other job.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Ending, Job, NativeState, Placement, Row, State};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preemptor {
    /// Its id, as users see it.
    pub job: String,
    pub partition: String,
    pub tier: u32,
}

impl fmt::Display for Preemptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {} of partition {} (tier {})", self.job, self.partition, self.tier)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Ended,
    Requeued,
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interruption {
    pub stop: Stop,
    pub cluster: String,
    /// It happened between these times.
    pub after: Timestamp,
    pub before: Timestamp,
    /// When the run had started, and what it had.
    pub started_at: Option<Timestamp>,
    pub placement: Placement,
    /// Only if the scheduler said.
    pub by: Option<Preemptor>,
}

/// What a row shows to have happened since the job was as it is, and was last seen.
pub(crate) fn interruption(
    job: &Job,
    row: &Row,
    requeued: bool,
    (seen_at, now): (Timestamp, Timestamp),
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
    let (cluster, by) = (job.cluster.clone(), row.preemptor.clone());
    Some(Interruption { stop, cluster, after, before, started_at: job.started_at, placement, by })
}
