//! Gives users their files and terminals, on this host and on the clusters' login hosts. Which hosts
//! those are follows from the cluster files alone.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod files;
pub mod shell;

use std::sync::Arc;

use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{Role, SiteSnapshot, unknown_cluster};
use onequeue_broker::per_user_limit::PerUserLimit;
use onequeue_config::{ClusterFile, Scheduler};
use onequeue_model::{ErrorKind, RequestError};

use crate::files::MAX_AT_ONCE;
use crate::shell::MAX_TERMINALS;

pub struct HostAccess {
    broker: Arc<Broker>,
    file_requests: PerUserLimit,
    terminals: PerUserLimit,
}

/// A way into a cluster. A host that is absent is the daemon's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessHosts {
    pub cluster: String,
    pub title: String,
    pub files_host: Option<String>,
    pub shell_host: Option<String>,
    /// The last poll for this user found that `files_host` asks for a password or a code.
    pub needs_login: bool,
}

impl AccessHosts {
    fn of(name: &str, file: &ClusterFile) -> Self {
        // A cluster whose jobs are submitted here has its files here, whatever its login host.
        let login_only = file.login_host.clone().filter(|_| file.scheduler.is_err());
        Self {
            cluster: name.to_owned(),
            title: file.title.clone().unwrap_or_else(|| name.to_owned()),
            files_host: file.submit_host.clone().or(login_only),
            shell_host: file.login_host.clone().or(file.submit_host.clone()),
            needs_login: false,
        }
    }
}

pub(crate) fn must_admit(
    site: &SiteSnapshot,
    name: &str,
    caller: &Caller,
) -> Result<(), RequestError> {
    site.objection(&caller.user, name).map_or(Ok(()), |why| {
        let message = format!("you may not use {name}: {why}");
        Err(ErrorKind::Forbidden.because(message, "ask the site's admins for access"))
    })
}

pub(crate) fn door(
    site: &SiteSnapshot,
    caller: &Caller,
    name: &str,
) -> Result<AccessHosts, RequestError> {
    must_admit(site, name, caller)?;
    let managed = site.clusters.get(name);
    let sibling = managed.filter(|it| matches!(it.spec.role, Role::Sibling { .. }));
    let file = match (site.config.clusters.get(name), sibling) {
        (Some(own), _) => own.file.as_ref().map_err(|it| ErrorKind::Refused.of(it.clone()))?,
        (None, Some(sibling)) => &sibling.spec.file,
        (None, None) => return Err(ErrorKind::NotFound.of(unknown_cluster(site, name))),
    };
    let mut door = AccessHosts::of(name, file);
    if let (Err(problem), None) = (&file.scheduler, &door.shell_host) {
        return Err(ErrorKind::Refused.of(problem.clone()));
    }
    if sibling.is_some() {
        door.title = name.to_owned();
    }
    door.needs_login = managed.is_some_and(|it| {
        let poll = it.cluster.poll_for(caller.owner());
        matches!(poll, onequeue_model::Poll::Silent(why) if onequeue_exec::ssh::needs_login(&why))
    });
    Ok(door)
}

impl HostAccess {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            file_requests: PerUserLimit::new(MAX_AT_ONCE),
            terminals: PerUserLimit::new(MAX_TERMINALS),
        }
    }

    /// The clusters to offer the caller, with the default login first.
    pub fn clusters_for(&self, caller: &Caller) -> Vec<AccessHosts> {
        let site = self.broker.clusters.snapshot();
        let files = site.config.clusters.iter();
        let files = files.filter_map(|(name, it)| Some((name, it.file.as_ref().ok()?)));
        let mut offered: Vec<_> = files.filter(|(_, file)| !file.hidden).collect();
        offered.sort_by_key(|(_, file)| !file.is_default_login);
        offered.into_iter().filter_map(|(name, _)| door(&site, caller, name).ok()).collect()
    }

    /// On a site, a shell is had only through a host's sshd, so that its rules and limits apply.
    pub(crate) fn offers_shell(&self, door: &AccessHosts) -> bool {
        door.shell_host.is_some() || !self.broker.users.is_multi_user
    }

    /// The clusters on whose login hosts the caller is offered a shell.
    pub fn shell_clusters_for(&self, caller: &Caller) -> Vec<AccessHosts> {
        self.clusters_for(caller).into_iter().filter(|door| self.offers_shell(door)).collect()
    }

    pub fn has_shell(&self, caller: &Caller, cluster: &str) -> bool {
        door(&self.broker.clusters.snapshot(), caller, cluster)
            .is_ok_and(|door| self.offers_shell(&door))
    }

    /// Whether a job's owner gets a shell in it. A `local` job's shell would be on the daemon's host,
    /// and outside the job's limits, so a site gives none.
    pub fn offers_job_shell(&self, file: &ClusterFile) -> bool {
        let is_local = matches!(file.scheduler, Ok(Scheduler::Local(_)));
        file.allows_node_shell && !(self.broker.users.is_multi_user && is_local)
    }

    pub fn is_hidden(&self, cluster: &str) -> bool {
        let site = self.broker.clusters.snapshot();
        site.config
            .clusters
            .get(cluster)
            .is_some_and(|it| it.file.as_ref().is_ok_and(|it| it.hidden))
    }
}
