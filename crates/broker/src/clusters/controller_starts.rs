//! When the controllers of a cluster last started. A change means that one of them may have lost state.

use jiff::Timestamp;
use onequeue_model::{ControllerStarts, Owner};

use super::snapshot::{ManagedCluster, SiteSnapshot};

impl SiteSnapshot {
    /// When the controllers of a cluster and of its federation started, as far as a user has heard.
    pub fn controllers(&self, home: &ManagedCluster, owner: &Owner) -> ControllerStarts {
        let members = home.spec.related.iter().filter_map(|name| self.clusters.get(name));
        members.filter_map(|member| member.description(owner)?.booted_at).collect()
    }

    /// The latest time at which [`Self::controllers`] is known to have held for all of them.
    pub fn controllers_as_of(&self, home: &ManagedCluster, owner: &Owner) -> Option<Timestamp> {
        let as_of = |member: &ManagedCluster| {
            let viewer = Some(owner.uid).filter(|_| !member.cluster.access.has_poller());
            let (asked_at, booted_at) =
                member.cluster.poll_status(viewer, |status| status.described)?;
            // This snapshot of the site can be older than that answer.
            (member.description(owner)?.booted_at == booted_at).then_some(asked_at)
        };
        home.spec.related.iter().filter_map(|name| self.clusters.get(name)).map(as_of).min()?
    }
}
