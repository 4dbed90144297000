//! When the controllers of a cluster last started. A change means that one of them may have lost state.

use jiff::Timestamp;
use onequeue_model::{ControllerStarts, Owner};

use super::snapshot::{ManagedCluster, SiteSnapshot};

impl SiteSnapshot {
    /// Returns when the controllers of a cluster and its federation started, as last reported for
    /// this user.
    pub fn controllers(&self, home: &ManagedCluster, owner: &Owner) -> ControllerStarts {
        let members = home.spec.related.iter().filter_map(|name| self.clusters.get(name));
        members.filter_map(|member| member.description(owner)?.booted_at).collect()
    }

    /// Returns the latest time at which [`Self::controllers`] is known to have been true of every
    /// member.
    pub fn controllers_as_of(&self, home: &ManagedCluster, owner: &Owner) -> Option<Timestamp> {
        let as_of = |member: &ManagedCluster| {
            let poll_uid = Some(owner.uid).filter(|_| !member.cluster.access.has_poller());
            let (asked_at, booted_at) =
                member.cluster.poll_status(poll_uid, |status| status.described)?;
            // The answer counts only if this snapshot, which can be older, already has it.
            (member.description(owner)?.booted_at == booted_at).then_some(asked_at)
        };
        home.spec.related.iter().filter_map(|name| self.clusters.get(name)).map(as_of).min()?
    }
}
