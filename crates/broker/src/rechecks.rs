//! The running jobs whose directories are to be read again, since a controller has restarted or a
//! backup has taken over. It may have forgotten that they ended.

use std::collections::HashMap;

use jiff::Timestamp;
use onequeue_model::{ControllerStarts, Job, JobId, Observation, Owner};

use crate::site::{Followed, Site};

/// For each running job, its cluster's controllers as of the last look into its directory. It begins
/// empty, so each such directory is read when the daemon starts.
pub(crate) type Checked = HashMap<JobId, ControllerStarts>;

/// Whether the job's scheduler lists a run that the job's directory may know to be over.
pub(crate) fn is_listed_run(job: &Job, observations: &[Observation<'_>]) -> bool {
    let mut attempts = job.attempts.iter().zip(observations);
    !job.state.is_final()
        && attempts.any(|(attempt, observation)| {
            !attempt.withdrawn
                && attempt.claim.is_some()
                && matches!(observation, Observation::Seen(_))
        })
}

impl Site {
    /// When the controllers of a cluster and of its federation started, as far as a user has heard.
    pub(crate) fn controllers(&self, home: &Followed, owner: &Owner) -> ControllerStarts {
        let members = home.plan.related.iter().filter_map(|name| self.clusters.get(name));
        members.filter_map(|member| member.description(owner)?.booted_at).collect()
    }

    /// The latest time at which [`Self::controllers`] is known to have held for all of them.
    pub(crate) fn controllers_as_of(&self, home: &Followed, owner: &Owner) -> Option<Timestamp> {
        let as_of = |member: &Followed| {
            let viewer = Some(owner.uid).filter(|_| !member.cluster.access.has_poller());
            let (asked_at, booted_at) = member.cluster.heard_as(viewer, |heard| heard.described)?;
            // This snapshot of the site can be older than that answer.
            (member.description(owner)?.booted_at == booted_at).then_some(asked_at)
        };
        home.plan.related.iter().filter_map(|name| self.clusters.get(name)).map(as_of).min()?
    }
}
