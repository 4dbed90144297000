//! Counts the starts and the ends of jobs since the daemon's start, for the metrics.

use std::collections::BTreeMap;

use crate::{Job, State};

/// The upper bounds of the classes of waits, in seconds.
pub const WAIT_BOUNDS: [u64; 8] = [10, 60, 300, 1800, 3600, 14_400, 86_400, 604_800];

/// One cluster's counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub outcomes: BTreeMap<State, u64>,
    /// The first starts in each class of [`WAIT_BOUNDS`], and then those that waited longer.
    pub starts: [u64; WAIT_BOUNDS.len() + 1],
    pub wait_seconds: u64,
}

impl Tally {
    /// Counts one change of a job. A job that is found after its start or its end counts for neither.
    pub fn count(&mut self, before: &Job, job: &Job) {
        if job.is_array() || job.rejected {
            return;
        }
        if job.state.is_final() && job.state != before.state {
            *self.outcomes.entry(job.state).or_default() += 1;
        }
        let is_first = before.started_at.is_none() && job.restarts == 0;
        if let Some(start) = job.started_at.filter(|_| is_first) {
            let waited = start.duration_since(job.submitted_at).as_secs().max(0).unsigned_abs();
            self.starts[WAIT_BOUNDS.partition_point(|bound| *bound < waited)] += 1;
            self.wait_seconds = self.wait_seconds.saturating_add(waited);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::fixtures::at;

    #[test]
    fn job_counts_once_for_its_first_start_and_once_for_its_end() {
        let waiting = Job::default();
        let running = Job { state: State::Running, started_at: Some(at(60)), ..Job::default() };
        let again = Job { restarts: 1, ..running.clone() };
        let failed = Job { state: State::Failed, ..again.clone() };
        let mut tally = Tally::default();
        for pair in [&waiting, &running, &waiting, &again, &failed, &failed].windows(2) {
            tally.count(pair[0], pair[1]);
        }
        let starts = [0, 1, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(
            tally,
            Tally { outcomes: [(State::Failed, 1)].into(), starts, wait_seconds: 60 }
        );
    }
}
