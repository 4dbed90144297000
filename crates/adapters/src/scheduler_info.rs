//! What a scheduler says about itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A scheduler's identity, settings and limits.
///
/// The ledger stores this as JSON, so a new field needs a default and no key may change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerInfo {
    /// The cluster's name in the scheduler's own settings.
    pub name: String,
    /// Identifies the controller. It is equal for two cluster files that reach the same one.
    pub controller: String,
    pub version: Option<String>,
    /// When the controller last started, if a crash can make it forget that a job has ended.
    pub booted_at: Option<Timestamp>,
    /// The exit codes after which the scheduler requeues a job, such as `3,10-19`.
    pub requeue_codes: String,
    pub has_accounting: bool,
    /// Some jobs end without an accounting record, so a missing record does not rule out a cancel.
    pub accounting_has_gaps: bool,
    /// How long after a job has left the queue its accounting record may still appear.
    pub accounting_lag_seconds: u32,
    /// The shortest time for which an ended job stays in listings.
    pub lists_ended_seconds: u32,
    /// See [`Listing::queue_host`].
    pub queue_host: Option<String>,
    /// A job whose dependency can never be met stays in the queue.
    pub keeps_hopeless_jobs: bool,
    /// The scheduler appends to output files unless a job says otherwise.
    pub appends_output: bool,
    /// The scheduler creates the missing directories of an output file.
    pub makes_output_directories: bool,
    /// One more than the highest index that a native array may have.
    pub max_array_size: u32,
    /// A native array is one range with a step, and has no index 0.
    pub arrays_are_ranges: bool,
    /// A plugin of the scheduler may change the jobs that are submitted.
    pub rewrites_jobs: bool,
    /// The scheduler lists only the jobs of the user who asks.
    pub hides_jobs: bool,
    /// The program with which the scheduler sends mail, on its own host.
    pub mail_program: Option<String>,
    /// Roughly the id that the next job will get. It is rounded down, so that it rarely changes.
    pub next_job_id: Option<u64>,
    /// The name of the cluster's native federation.
    pub federation: Option<String>,
    /// The other members of that federation.
    pub siblings: Vec<String>,
    /// Whatever else the adapter needs in order to submit. Only that adapter reads it.
    #[serde(rename = "particulars")]
    pub adapter_state: serde_json::Value,
}

impl SchedulerInfo {
    /// Whether a task with this index can join a native array that has the indices `so_far`.
    pub fn admits_to_array(&self, so_far: &[u32], index: u32) -> bool {
        let continues_range = match *so_far {
            [] => index > 0,
            [only] => index > only,
            [.., before, last] => index.checked_sub(last) == last.checked_sub(before),
        };
        index < self.max_array_size && (continues_range || !self.arrays_are_ranges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adapter_state_keeps_its_stored_key() {
        let info: SchedulerInfo = serde_json::from_str(r#"{"particulars": 7}"#).unwrap();
        assert_eq!(info.adapter_state, 7);
        assert_eq!(serde_json::to_value(&info).unwrap()["particulars"], 7);
    }
}
