//! After a controller has restarted or a backup has taken over, the directories of running jobs are
//! read again, because the controller may have forgotten that those jobs ended.

use std::collections::HashMap;

use onequeue_model::{ControllerStarts, Job, JobId, Observation};

/// For each running job, the controllers' start times when its directory was last read. The map
/// begins empty, so every running job's directory is read when the daemon starts.
pub type Checked = HashMap<JobId, ControllerStarts>;

/// Whether the scheduler lists a run of the job that has started, and that a receipt could show to
/// be over.
pub fn is_listed_run(job: &Job, observations: &[Observation<'_>]) -> bool {
    let mut attempts = job.attempts.iter().zip(observations);
    !job.state.is_final()
        && attempts.any(|(attempt, observation)| {
            !attempt.is_withdrawn()
                && attempt.claim().is_some()
                && matches!(observation, Observation::Seen(_))
        })
}
