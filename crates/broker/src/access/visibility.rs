//! Decides on which clusters a user may see other users' jobs.

use std::sync::atomic::Ordering;

use onequeue_auth::LocalUser;
use onequeue_model::{Job, scope};

use super::Caller;
use crate::clusters::{ManagedCluster, Role, SiteSnapshot};

impl ManagedCluster {
    /// Whether the scheduler is known to show every user's jobs to every other user.
    fn has_public_jobs(&self) -> bool {
        let Self { spec, cluster } = self;
        // A description from the ledger may be out of date, and one that came over a single user's
        // SSH connection says whatever that user wants.
        let is_known = cluster.is_described.load(Ordering::Acquire) && cluster.access.has_poller();
        let is_public = is_known
            && spec.description.as_ref().is_some_and(|description| !description.hides_jobs);
        // A retired cluster has no file, so nothing says any more who may use it.
        spec.role != Role::Retired && (is_public || spec.scheduler.is_embedded())
    }
}

impl SiteSnapshot {
    /// Whether the cluster's finished jobs are as public as those in its queue.
    fn shows_finished_jobs(&self, name: &str) -> bool {
        self.clusters.get(name).is_some_and(|ManagedCluster { spec, cluster }| {
            spec.description.as_ref().is_none_or(|description| !description.has_accounting)
                || cluster.has_public_accounting.load(Ordering::Acquire)
        })
    }

    /// Returns why the user may not use the cluster: the permissions of its file, or the ACLs in
    /// that file.
    pub fn objection(&self, local_user: &LocalUser, name: &str) -> Option<String> {
        let spec = self.clusters.get(name).map(|managed| &managed.spec);
        let file_name = match spec.map(|spec| &spec.role) {
            Some(Role::Sibling { via }) => via,
            _ => name,
        };
        if spec.is_some() && !self.config.clusters.contains_key(file_name) {
            return Some("it no longer has a cluster file".to_owned());
        }
        let configured = |name| self.config.clusters.get(name)?.objection(&local_user.account());
        (configured(name).or_else(|| configured(file_name)))
            .or_else(|| spec?.file.objection(&local_user.groups))
    }

    fn shows_all_jobs(&self, local_user: &LocalUser, name: &str) -> bool {
        self.clusters.get(name).is_some_and(ManagedCluster::has_public_jobs)
            && self.objection(local_user, name).is_none()
    }
}

impl Caller {
    /// Whether the cluster lets the caller know of other users' jobs there.
    pub fn knows_of_others_on(&self, cluster: &str) -> bool {
        self.is_admin || self.site.get().shows_all_jobs(&self.user, cluster)
    }

    /// Whether the caller may know that the job exists, for example from a count. The setting
    /// `private_jobs` allows that much, but a cluster that hides jobs does not.
    pub fn knows_of(&self, job: &Job) -> bool {
        let mut clusters = scope::exposed_on(job).peekable();
        let is_shown = |name: &str| {
            self.knows_of_others_on(name) && (!job.state.is_final() || self.sees_finished_on(name))
        };
        self.controls(job) || (clusters.peek().is_some() && clusters.all(is_shown))
    }

    /// Whether other users' jobs that the caller sees on the cluster stay visible after their end.
    pub fn sees_finished_on(&self, cluster: &str) -> bool {
        self.is_admin || self.site.get().shows_finished_jobs(cluster)
    }

    pub fn sees(&self, job: &Job) -> bool {
        self.controls(job) || (self.sees_all && self.knows_of(job))
    }

    /// Whether the caller may see other users' jobs on this cluster.
    pub fn sees_others_on(&self, cluster: &str) -> bool {
        self.is_admin || (self.sees_all && self.knows_of_others_on(cluster))
    }

    /// Whether the caller may see other users' jobs on any cluster.
    pub fn sees_others(&self) -> bool {
        let site = self.site.get();
        self.is_admin || site.clusters.keys().any(|name| self.sees_others_on(name))
    }
}
