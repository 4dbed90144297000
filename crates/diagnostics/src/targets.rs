//! Decides which clusters a run of the doctor queries, and as which user.

use std::collections::BTreeSet;

use onequeue_adapters::SchedulerInfo;
use onequeue_api::{Finding, Severity};
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{
    ManagedCluster, Role, SiteSnapshot, federation, items, unknown_cluster,
};
use onequeue_config::ClusterFile;
use onequeue_doctor::Code;
use onequeue_doctor::evidence::Identity;
use onequeue_exec::Runner;
use onequeue_model::{Poll, Problem};

use crate::Doctor;

/// A cluster to query, with the runner that runs the commands.
pub(crate) struct Target<'a> {
    pub managed: &'a ManagedCluster,
    pub runner: Runner,
    /// True if the runner acts as the user that polls the cluster. Otherwise it acts as the caller.
    pub as_poller: bool,
}

/// Expands a comma-separated list of clusters and federations to configured clusters. Without a
/// list, all of them are returned.
pub(crate) fn requested_clusters<'a>(
    site: &'a SiteSnapshot,
    list: Option<&str>,
) -> Result<BTreeSet<&'a String>, Problem> {
    let configured = site.config.clusters.keys();
    let Some(names) = items(list) else { return Ok(configured.collect()) };
    let mut requested = BTreeSet::new();
    for name in names {
        let members = federation(site, name).map_or(&[][..], |federation| &federation.clusters);
        let matching: Vec<_> = configured
            .clone()
            .filter(|cluster| name == "all" || **cluster == name || members.contains(cluster))
            .collect();
        if matching.is_empty() {
            return Err(unknown_cluster(site, name));
        }
        requested.extend(matching);
    }
    Ok(requested)
}

/// Returns the result of parsing the cluster's file, or `None` if the caller may not read that
/// file.
fn readable_file<'a>(
    site: &'a SiteSnapshot,
    caller: &Caller,
    name: &str,
) -> Option<&'a Result<ClusterFile, Problem>> {
    let config = site.config.clusters.get(name)?;
    config.readers.include(&caller.user.account()).then_some(&config.file)
}

/// Returns the warnings about the cluster's file, if the caller may read that file.
pub(crate) fn file_warnings(site: &SiteSnapshot, caller: &Caller, name: &str) -> Vec<Finding> {
    let Some(Ok(file)) = readable_file(site, caller, name) else { return Vec::new() };
    file.warnings.iter().map(|warning| Code::CONFIG_DOUBTFUL.of(name, warning)).collect()
}

pub(crate) fn identity(description: &SchedulerInfo) -> Identity {
    Identity { name: description.name.clone(), controller: description.controller.clone() }
}

/// Returns the identities of the caller's clusters that answer but were not requested. With them,
/// the checks can tell that a requested cluster has the same controller as another.
pub(crate) fn other_identities(
    site: &SiteSnapshot,
    caller: &Caller,
    requested: &BTreeSet<&String>,
) -> Vec<(String, Identity)> {
    let others = site.clusters.iter().filter(|(name, managed)| {
        !requested.contains(name)
            && caller.usable_cluster(site, name).is_ok()
            && matches!(managed.cluster.poll(), Poll::Answered(_))
    });
    others
        .filter_map(|(name, managed)| {
            Some((name.clone(), identity(managed.spec.description.as_ref()?)))
        })
        .collect()
}

impl Doctor {
    /// Returns the named cluster, and the siblings in its Slurm federation that are reached through
    /// its file. The error is a finding that says why the cluster is not queried.
    pub(crate) fn targets<'a>(
        &self,
        site: &'a SiteSnapshot,
        caller: &Caller,
        name: &str,
    ) -> Result<Vec<Target<'a>>, Box<Finding>> {
        let managed = caller.accessible_cluster(site, name).map_err(|problem| {
            let not_examined = || Code::NOT_EXAMINED.finding(name, &problem, &problem.hint);
            match readable_file(site, caller, name) {
                Some(Err(_)) => Code::CONFIG_INVALID.of(name, &problem),
                // Open OnDemand's directory can hold files for login hosts and for unsupported
                // schedulers. Only a file that names a scheduler is worth a warning.
                Some(Ok(file)) if file.scheduler.is_err() && file.adapter.is_some() => {
                    Finding { severity: Severity::Warning, ..not_examined() }
                }
                _ => not_examined(),
            }
        })?;
        let access = &managed.cluster.access;
        let as_poller = !access.acts_as_owners || (caller.is_admin && access.has_poller());
        let runner = if as_poller {
            self.broker.clusters.runners.get(access.poller, access.host.as_deref(), access.deadline)
        } else if let Some(why) = &caller.user.why_not_ordinary {
            let message = format!("it would be asked as you, and {why}");
            let hint = "run the doctor as an ordinary user, or set 'custom.onequeue.poll_user'";
            return Err(Code::NOT_EXAMINED.finding(name, message, hint).into());
        } else {
            self.broker.clusters.runner(caller.owner(), access.host.as_deref())
        };
        let sibling_role = Role::Sibling { via: name.to_owned() };
        let siblings = site
            .clusters
            .values()
            .filter(|other| other.spec.role == sibling_role && other.spec.adopts);
        let target = |managed| Target { managed, runner: runner.clone(), as_poller };
        Ok([managed].into_iter().chain(siblings).map(target).collect())
    }
}
