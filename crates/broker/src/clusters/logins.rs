//! Maps the logins on a cluster to the users of this host.

use onequeue_model::Owner;

use super::Clusters;
use super::cluster::Cluster;

impl Clusters {
    /// Returns the user that a listing was requested as, and that user's login on the cluster.
    pub async fn polling_user(
        &self,
        cluster: &Cluster,
        poll_uid: Option<u32>,
    ) -> Option<(Owner, Owner)> {
        let user = match poll_uid.or(cluster.access.poller) {
            Some(uid) => self.users.with_uid(uid).await?.owner.clone(),
            None => self.users.own.owner.clone(),
        };
        let account = match (&cluster.access.host, poll_uid) {
            (None, _) => user.clone(),
            (Some(host), Some(_)) => self.files(&user, Some(host)).login().await.ok()?.owner,
            (Some(_), None) => cluster.files.login().await.ok()?.owner,
        };
        Some((user, account))
    }

    /// Returns the user of this host that another login on the cluster corresponds to.
    pub async fn user_for(&self, cluster: &Cluster, account: &Owner) -> Option<Owner> {
        match (&cluster.access.host, self.users.is_multi_user) {
            (None, _) if account.uid != Owner::NO_UID => Some(account.clone()),
            (Some(_), false) if account.name == self.users.own.owner.name => {
                Some(Owner::named(format!("{}@{}", account.name, cluster.name)))
            }
            (Some(_), false) => Some(Owner::named(&account.name)),
            _ => self.users.named(&account.name).await,
        }
    }
}
