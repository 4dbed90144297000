//! Which clusters a user may use, and on which of them that user sees other users' jobs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use onequeue_config::Scheduler;
use onequeue_model::{Job, Owner, scope};
use parking_lot::RwLock;

use crate::people::Person;
use crate::plan::Role;
use crate::site::{Followed, Site};
use crate::{Broker, Caller};

/// The site as it is at each moment. A request can outlast a change in what a cluster hides.
#[derive(Clone)]
pub(crate) struct CurrentSite(pub Arc<RwLock<Arc<Site>>>);

impl fmt::Debug for CurrentSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CurrentSite")
    }
}

impl Followed {
    /// Whether its scheduler is known to show every user's jobs to every other user.
    fn has_public_jobs(&self) -> bool {
        let Self { plan, cluster } = self;
        // A description from the ledger may be out of date, and one that came over a single user's
        // SSH connection says whatever that user wants.
        let is_known = cluster.is_described.load(Ordering::Acquire) && cluster.access.has_poller();
        let is_public = is_known && plan.description.as_ref().is_some_and(|it| !it.hides_jobs);
        // Without its file, nothing says any more who may use it.
        plan.role != Role::Retired && (is_public || matches!(plan.scheduler, Scheduler::Local(_)))
    }
}

impl Site {
    /// Whether the cluster's finished jobs are as public as those in its queue.
    fn shows_finished_jobs(&self, name: &str) -> bool {
        self.clusters.get(name).is_some_and(|Followed { plan, cluster }| {
            plan.description.as_ref().is_none_or(|it| !it.has_accounting)
                || cluster.has_public_accounting.load(Ordering::Acquire)
        })
    }

    /// Why the user may not use the cluster: its file's permissions, or the ACLs in that file.
    pub fn objection(&self, person: &Person, name: &str) -> Option<String> {
        let plan = self.clusters.get(name).map(|followed| &followed.plan);
        let file_name = match plan.map(|plan| &plan.role) {
            Some(Role::Sibling { via }) => via,
            _ => name,
        };
        if plan.is_some() && !self.config.clusters.contains_key(file_name) {
            return Some("it no longer has a cluster file".to_owned());
        }
        let configured = |name| self.config.clusters.get(name)?.objection(&person.account());
        (configured(name).or_else(|| configured(file_name)))
            .or_else(|| plan?.file.objection(&person.groups))
    }

    fn shows_all_jobs(&self, person: &Person, name: &str) -> bool {
        self.clusters.get(name).is_some_and(Followed::has_public_jobs)
            && self.objection(person, name).is_none()
    }
}

impl Caller {
    /// Whether the cluster lets the caller know of other users' jobs there.
    pub(crate) fn knows_of_others_on(&self, cluster: &str) -> bool {
        self.is_admin || self.site.0.read().shows_all_jobs(&self.person, cluster)
    }

    /// Whether the caller may know that the job exists, as from a count. `private_jobs` allows that
    /// much, and a cluster that hides jobs does not.
    pub(crate) fn knows_of(&self, job: &Job) -> bool {
        let mut clusters = scope::exposed_on(job).peekable();
        let is_shown = |name: &str| {
            self.knows_of_others_on(name) && (!job.state.is_final() || self.sees_finished_on(name))
        };
        self.controls(job) || (clusters.peek().is_some() && clusters.all(is_shown))
    }

    /// Whether other users' jobs that the caller sees on the cluster stay visible after their end.
    pub(crate) fn sees_finished_on(&self, cluster: &str) -> bool {
        self.is_admin || self.site.0.read().shows_finished_jobs(cluster)
    }

    pub(crate) fn sees(&self, job: &Job) -> bool {
        self.controls(job) || (self.sees_all && self.knows_of(job))
    }

    /// Whether the caller may see other users' jobs on this cluster.
    pub(crate) fn sees_others_on(&self, cluster: &str) -> bool {
        self.is_admin || (self.sees_all && self.knows_of_others_on(cluster))
    }

    /// Whether the caller may see other users' jobs on any cluster.
    pub fn sees_others(&self) -> bool {
        let site = Arc::clone(&self.site.0.read());
        self.is_admin || site.clusters.keys().any(|name| self.sees_others_on(name))
    }
}

impl Broker {
    /// Notes that the cluster has just described itself, and on a site asks what its accounting
    /// hides. That is asked aside, so that a database that is down delays no poll.
    pub(crate) fn note_described(&self, Followed { plan, cluster }: &Followed) {
        cluster.is_described.store(true, Ordering::Release);
        let has_accounting = plan.description.as_ref().is_some_and(|it| it.has_accounting);
        if self.is_site && has_accounting && cluster.access.has_poller() {
            let asked = Arc::clone(cluster);
            cluster.spawn(async move {
                if let Ok(hides) = asked.adapter.accounting_hides_jobs().await {
                    asked.has_public_accounting.store(!hides, Ordering::Release);
                }
            });
        }
    }

    /// Why a job's owner may not use the cluster now, whatever held at its submit.
    pub(crate) async fn barred_from(
        &self,
        site: &Site,
        owner: &Owner,
        name: &str,
    ) -> Option<String> {
        let why = match self.person(owner.uid).await {
            Ok(person) => site.objection(&person, name)?,
            Err(error) => error.problem.message,
        };
        Some(format!("{} may not use {name}: {why}", owner.name))
    }
}
