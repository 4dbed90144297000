//! Decides on which hosts a user gets a cluster's files and shells.

use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{Role, SiteSnapshot, unknown_cluster};
use onequeue_config::{ClusterFile, Scheduler};
use onequeue_exec::ssh;
use onequeue_model::{ErrorKind, Poll, RequestError};

use crate::HostAccess;

/// The hosts through which a user reaches one cluster. `None` stands for the daemon's own host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessHosts {
    pub cluster: String,
    pub title: String,
    pub files_host: Option<String>,
    pub shell_host: Option<String>,
    /// True if the last poll for this user found that `files_host` asks for a password or a code.
    pub needs_login: bool,
}

impl AccessHosts {
    fn from_file(name: &str, file: &ClusterFile) -> Self {
        // If a cluster's jobs are submitted on this host, its files are on this host too. The login
        // host serves files only for a cluster that has no usable scheduler.
        let login_only = if file.scheduler.is_err() { file.login_host.clone() } else { None };
        Self {
            cluster: name.to_owned(),
            title: file.title.clone().unwrap_or_else(|| name.to_owned()),
            files_host: file.submit_host.clone().or(login_only),
            shell_host: file.login_host.clone().or(file.submit_host.clone()),
            needs_login: false,
        }
    }

    /// Fails if the cluster is unknown or misconfigured, or if the caller may not use it.
    pub(crate) fn of_cluster(
        site: &SiteSnapshot,
        caller: &Caller,
        name: &str,
    ) -> Result<Self, RequestError> {
        check_cluster_access(site, caller, name)?;
        let managed = site.clusters.get(name);
        let sibling = managed.filter(|managed| matches!(managed.spec.role, Role::Sibling { .. }));
        let file = match (site.config.clusters.get(name), sibling) {
            (Some(config), _) => {
                config.file.as_ref().map_err(|problem| ErrorKind::Refused.of(problem.clone()))?
            }
            (None, Some(sibling)) => &sibling.spec.file,
            (None, None) => return Err(ErrorKind::NotFound.of(unknown_cluster(site, name))),
        };
        let mut hosts = Self::from_file(name, file);
        if let Err(problem) = &file.scheduler
            && hosts.shell_host.is_none()
        {
            return Err(ErrorKind::Refused.of(problem.clone()));
        }
        // A sibling in a Slurm federation uses another cluster's file, whose title does not fit it.
        if sibling.is_some() {
            hosts.title = name.to_owned();
        }
        hosts.needs_login = managed.is_some_and(|managed| {
            let poll = managed.cluster.poll_for(caller.owner());
            matches!(poll, Poll::Unreachable(why) if ssh::needs_login(&why))
        });
        Ok(hosts)
    }
}

/// Fails if the cluster's access rules exclude the caller.
pub(crate) fn check_cluster_access(
    site: &SiteSnapshot,
    caller: &Caller,
    name: &str,
) -> Result<(), RequestError> {
    let Some(why) = site.objection(&caller.user, name) else { return Ok(()) };
    let message = format!("you may not use {name}: {why}");
    Err(ErrorKind::Forbidden.because(message, "ask the site's admins for access"))
}

impl HostAccess {
    /// Returns the clusters to offer the caller. The one that is the default for logins comes
    /// first.
    pub fn clusters_for(&self, caller: &Caller) -> Vec<AccessHosts> {
        let site = self.broker.clusters.snapshot();
        let configs = site.config.clusters.iter();
        let files = configs.filter_map(|(name, config)| Some((name, config.file.as_ref().ok()?)));
        let mut shown: Vec<_> = files.filter(|(_, file)| !file.hidden).collect();
        shown.sort_by_key(|(_, file)| !file.is_default_login);
        shown
            .iter()
            .filter_map(|(name, _)| AccessHosts::of_cluster(&site, caller, name).ok())
            .collect()
    }

    /// In site mode, users get a shell only through a host's sshd, so that sshd's rules and limits
    /// apply.
    pub(crate) fn offers_shell(&self, hosts: &AccessHosts) -> bool {
        hosts.shell_host.is_some() || !self.broker.users.is_multi_user
    }

    /// Returns the clusters on whose login hosts the caller is offered a shell.
    pub fn shell_clusters_for(&self, caller: &Caller) -> Vec<AccessHosts> {
        self.clusters_for(caller).into_iter().filter(|hosts| self.offers_shell(hosts)).collect()
    }

    /// Whether the caller can open a shell on the cluster's login host.
    pub fn has_shell(&self, caller: &Caller, cluster: &str) -> bool {
        AccessHosts::of_cluster(&self.broker.clusters.snapshot(), caller, cluster)
            .is_ok_and(|hosts| self.offers_shell(&hosts))
    }

    /// Whether users can open a shell in their jobs on this cluster. A shell in a `local` job would
    /// run on the daemon's host and outside the job's limits, so site mode offers none.
    pub fn offers_job_shell(&self, file: &ClusterFile) -> bool {
        let is_local = file.scheduler.as_ref().is_ok_and(Scheduler::is_embedded);
        file.allows_node_shell && !(self.broker.users.is_multi_user && is_local)
    }

    /// Whether the cluster's file asks to keep the cluster out of the portal's lists.
    pub fn is_hidden(&self, cluster: &str) -> bool {
        let site = self.broker.clusters.snapshot();
        let file = site.config.clusters.get(cluster).and_then(|config| config.file.as_ref().ok());
        file.is_some_and(|file| file.hidden)
    }
}
