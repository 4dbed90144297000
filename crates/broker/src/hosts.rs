//! The hosts that a user reaches files and shells on. They follow from the cluster files alone.

use onequeue_config::{ClusterFile, Scheduler};

use crate::destination::unknown_cluster;
use crate::plan::Role;
use crate::site::Site;
use crate::{Broker, BrokerError, Caller, ErrorKind};

/// A way into a cluster. A host that is absent is the daemon's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Door {
    pub cluster: String,
    pub title: String,
    pub files_host: Option<String>,
    pub shell_host: Option<String>,
    /// The last poll for this user found that `files_host` asks for a password or a code.
    pub needs_login: bool,
}

impl Door {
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

pub(crate) fn must_admit(site: &Site, name: &str, caller: &Caller) -> Result<(), BrokerError> {
    site.objection(&caller.person, name).map_or(Ok(()), |why| {
        let message = format!("you may not use {name}: {why}");
        Err(ErrorKind::Forbidden.because(message, "ask the site's admins for access"))
    })
}

pub(crate) fn door(site: &Site, caller: &Caller, name: &str) -> Result<Door, BrokerError> {
    must_admit(site, name, caller)?;
    let followed = site.clusters.get(name);
    let sibling = followed.filter(|it| matches!(it.plan.role, Role::Sibling { .. }));
    let file = match (site.config.clusters.get(name), sibling) {
        (Some(own), _) => own.file.as_ref().map_err(|it| ErrorKind::Refused.of(it.clone()))?,
        (None, Some(sibling)) => &sibling.plan.file,
        (None, None) => return Err(ErrorKind::NotFound.of(unknown_cluster(site, name))),
    };
    let mut door = Door::of(name, file);
    if let (Err(problem), None) = (&file.scheduler, &door.shell_host) {
        return Err(ErrorKind::Refused.of(problem.clone()));
    }
    if sibling.is_some() {
        door.title = name.to_owned();
    }
    door.needs_login = followed.is_some_and(|it| {
        let poll = it.cluster.poll_for(caller.owner());
        matches!(poll, onequeue_model::Poll::Silent(why) if onequeue_adapters::ssh::needs_login(&why))
    });
    Ok(door)
}

impl Broker {
    /// The clusters to offer the caller, with the default login first.
    pub fn doors(&self, caller: &Caller) -> Vec<Door> {
        let site = self.site();
        let files = site.config.clusters.iter();
        let files = files.filter_map(|(name, it)| Some((name, it.file.as_ref().ok()?)));
        let mut offered: Vec<_> = files.filter(|(_, file)| !file.hidden).collect();
        offered.sort_by_key(|(_, file)| !file.is_default_login);
        offered.into_iter().filter_map(|(name, _)| door(&site, caller, name).ok()).collect()
    }

    /// On a site, a shell is had only through a host's sshd, so that its rules and limits apply.
    pub(crate) fn offers_shell(&self, door: &Door) -> bool {
        door.shell_host.is_some() || !self.is_site
    }

    /// The clusters on whose login hosts the caller is offered a shell.
    pub fn shell_doors(&self, caller: &Caller) -> Vec<Door> {
        self.doors(caller).into_iter().filter(|door| self.offers_shell(door)).collect()
    }

    pub fn has_shell(&self, caller: &Caller, cluster: &str) -> bool {
        door(&self.site(), caller, cluster).is_ok_and(|door| self.offers_shell(&door))
    }

    /// Whether a job's owner gets a shell in it. A `local` job's shell would be on the daemon's host,
    /// and outside the job's limits, so a site gives none.
    pub(crate) fn offers_job_shell(&self, file: &ClusterFile) -> bool {
        let is_local = matches!(file.scheduler, Ok(Scheduler::Local(_)));
        file.allows_node_shell && !(self.is_site && is_local)
    }

    pub fn is_hidden(&self, cluster: &str) -> bool {
        let site = self.site();
        site.config
            .clusters
            .get(cluster)
            .is_some_and(|it| it.file.as_ref().is_ok_and(|it| it.hidden))
    }

    /// Fails for an account that a site's daemon does not act as.
    pub fn must_act_as(&self, caller: &Caller) -> Result<(), BrokerError> {
        caller.person.unfit.as_ref().map_or(Ok(()), |why| {
            Err(ErrorKind::Forbidden.because(why, "sign in as an ordinary user"))
        })
    }
}
