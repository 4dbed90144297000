//! The running jobs whose directories are to be read again, since a controller has restarted or a
//! backup has taken over. It may have forgotten that they ended.

use std::collections::HashMap;

use onequeue_model::{ControllerStarts, Job, JobId, Observation};

/// For each running job, its cluster's controllers as of the last look into its directory. It begins
/// empty, so each such directory is read when the daemon starts.
pub type Checked = HashMap<JobId, ControllerStarts>;

/// Whether the job's scheduler lists a run that the job's directory may know to be over.
pub fn is_listed_run(job: &Job, observations: &[Observation<'_>]) -> bool {
    let mut attempts = job.attempts.iter().zip(observations);
    !job.state.is_final()
        && attempts.any(|(attempt, observation)| {
            !attempt.is_withdrawn()
                && attempt.claim().is_some()
                && matches!(observation, Observation::Seen(_))
        })
}
