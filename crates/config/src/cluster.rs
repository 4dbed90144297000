//! One cluster file, in Open OnDemand's format. Onequeue's own keys are under `custom.onequeue`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use onequeue_model::Problem;
use onequeue_model::routing::NameMap;
use onequeue_slurm_syntax::sbatch::{self, Options};
use serde::Deserialize;
use serde_json::Value;

use crate::{GridEngineKeys, PbsKeys, Scheduler, yaml};

/// Open OnDemand's keys that Onequeue ignores without a warning.
const ONDEMAND_KEYS: [&str; 6] = [
    "v1",
    "v2.metadata.url",
    "v2.job.copy_environment",
    "v2.job.libdrmaa_path",
    "v2.job.qstat_factor",
    "v2.job.strict_host_checking",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterFile {
    pub title: Option<String>,
    /// The value of `job.adapter`, in lower case.
    pub adapter: Option<String>,
    /// The scheduler's settings, or why the cluster can take no jobs.
    pub scheduler: Result<Scheduler, Problem>,
    /// Whether the cluster is left out of the portal's menus.
    pub hidden: bool,
    /// The host on which the portal opens a shell.
    pub login_host: Option<String>,
    /// Whether this cluster's login host is offered first.
    pub is_default_login: bool,
    /// Whether a job's owner is offered a shell on its nodes.
    pub allows_node_shell: bool,
    /// A user must pass all of these rules.
    pub acls: Vec<Acl>,
    pub features: Vec<String>,
    /// The label of the cluster's storage domain, if that is not the daemon's.
    pub storage: Option<String>,
    /// The host on which the cluster's commands are run, by SSH.
    pub submit_host: Option<String>,
    /// In site mode, the Unix user that polls the cluster.
    pub poll_user: Option<String>,
    /// An absolute path, in which `%u` is the user's name and a leading `~` the user's home.
    pub spool: Option<String>,
    pub name_map: NameMap,
    /// The `v2` section as apps see it: without Onequeue's own keys, which may hold secrets.
    pub for_apps: Value,
    /// The host through which the cluster's nodes are reached by SSH.
    pub tunnel: Option<String>,
    /// The DNS domains in which a node's name may be qualified and still mean that node.
    pub node_domains: Vec<String>,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Acl {
    adapter: AclAdapter,
    groups: Vec<String>,
    #[serde(default, rename = "type")]
    kind: AclKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AclAdapter {
    Group,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AclKind {
    #[default]
    #[serde(alias = "whitelist")]
    Allowlist,
    #[serde(alias = "blacklist")]
    Blocklist,
}

impl Acl {
    /// Returns why the rule denies a user who is in `groups`, if it does.
    pub fn objection(&self, groups: &[String]) -> Option<String> {
        match (self.kind, self.groups.iter().find(|group| groups.contains(group))) {
            (AclKind::Allowlist, None) => {
                Some(format!("its ACL admits only the groups {}", self.groups.join(", ")))
            }
            (AclKind::Blocklist, Some(group)) => Some(format!("its ACL denies the group {group}")),
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
struct Document {
    v2: Option<Body>,
}

#[derive(Deserialize)]
struct Body {
    metadata: Option<Metadata>,
    login: Option<Login>,
    batch_connect: Option<BatchConnect>,
    job: Option<JobSection>,
    acls: Option<Vec<Acl>>,
    custom: Option<Custom>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    title: Option<String>,
    hidden: Option<String>,
}

#[derive(Default, Deserialize)]
struct Login {
    host: Option<String>,
    default: Option<String>,
}

#[derive(Deserialize)]
struct BatchConnect {
    ssh_allow: Option<String>,
}

/// As in Open OnDemand, any word that does not mean "no" counts as true.
fn is_on(word: String) -> bool {
    yaml::flag(&word) != Some(false)
}

/// Whether ssh would take `name` for a host, and not for an option.
pub fn is_host_name(name: &str) -> bool {
    let is_odd = |c: char| c.is_whitespace() || c.is_control();
    !name.is_empty() && !name.starts_with('-') && !name.contains(is_odd)
}

#[derive(Default, Deserialize)]
pub(crate) struct JobSection {
    pub adapter: Option<String>,
    pub cluster: Option<String>,
    pub conf: Option<String>,
    pub bin: Option<String>,
    pub bin_overrides: Option<BTreeMap<String, Option<PathBuf>>>,
    pub sge_root: Option<String>,
    pub host: Option<String>,
    pub exec: Option<String>,
    pub submit_host: Option<String>,
    acls: Option<Vec<Acl>>,
}

impl JobSection {
    pub fn adapter(&self) -> Option<String> {
        self.adapter.as_ref().map(|name| name.trim().to_lowercase())
    }
}

#[derive(Deserialize)]
struct Custom {
    onequeue: Option<OnequeueKeys>,
}

#[derive(Default, Deserialize)]
pub(crate) struct OnequeueKeys {
    features: Option<Vec<String>>,
    storage: Option<String>,
    spool: Option<String>,
    poll_user: Option<String>,
    /// A host, or whether to go through the login host.
    tunnel: Option<String>,
    node_domains: Option<Vec<String>>,
    pub env: Option<BTreeMap<String, String>>,
    pub bin: Option<String>,
    pub sge: Option<GridEngineKeys>,
    pub pbspro: Option<PbsKeys>,
    pub qos_priorities: Option<BTreeMap<String, u32>>,
    job_ids: Option<onequeue_model::JobIds>,
    partitions: Option<Renames>,
    accounts: Option<Renames>,
    qos: Option<Renames>,
    options: Option<Vec<String>>,
}

type Renames = BTreeMap<String, Option<String>>;

impl OnequeueKeys {
    fn name_map(&self, file: &str) -> Result<NameMap, Problem> {
        let place = format!("{file}, in 'custom.onequeue.options'");
        let options = sbatch::read_lines(self.options.as_deref().unwrap_or_default(), &place)?;
        let Options { resources, native, .. } = Options::of(&options)?;
        if let Some(option) = options.iter().find(|option| !native.contains(option)) {
            let message = format!("--{} is not for a cluster's file to set", option.name);
            return Err(Problem::new(message, "set it in the job, or in policy.lua").at(place));
        }
        let names = |map: &Option<Renames>| {
            map.iter()
                .flatten()
                .map(|(from, to)| (from.clone(), to.clone().unwrap_or_default()))
                .collect()
        };
        Ok(NameMap {
            partitions: names(&self.partitions),
            accounts: names(&self.accounts),
            qos: names(&self.qos),
            options,
            defaults: resources,
            job_ids: self.job_ids,
        })
    }
}

fn for_apps(file: &str, text: &str) -> Result<Value, Problem> {
    let mut keys = yaml::read_yaml(file, text)?.get_mut("v2").map(Value::take).unwrap_or_default();
    keys.get_mut("custom").and_then(Value::as_object_mut).map(|custom| custom.remove("onequeue"));
    Ok(keys)
}

impl ClusterFile {
    /// Returns why the ACLs deny a user who is in `groups`, if they do.
    pub fn objection(&self, groups: &[String]) -> Option<String> {
        self.acls.iter().find_map(|acl| acl.objection(groups))
    }

    /// Fails only if the file is invalid. If a valid file's cluster cannot take jobs,
    /// [`Self::scheduler`] says why.
    pub fn parse(file: &str, text: &str) -> Result<Self, Problem> {
        let (document, unused) = yaml::read::<Document>(file, text)?;
        let broken = |message: &str, hint: &str| Problem::new(message, hint).at(file);
        let body = document.v2.ok_or_else(|| {
            broken("there is no 'v2' section", "begin the file with 'v2:', and indent the rest")
        })?;
        let job = body.job.unwrap_or_default();
        let custom_keys = body.custom.and_then(|custom| custom.onequeue).unwrap_or_default();
        let spool = custom_keys.spool.clone();
        let name_map = custom_keys.name_map(file)?;
        if spool.as_ref().is_some_and(|spool| {
            !spool.trim_start_matches('~').starts_with('/') || spool.contains('\\')
        }) {
            let hint = "give an absolute path without backslashes, such as /scratch/%u/.onequeue";
            return Err(broken("'custom.onequeue.spool' is not a usable path", hint));
        }

        let submit_host = job.submit_host.clone();
        let hint = "give a name alone; its port, user and options belong in ssh's configuration";
        if submit_host.as_ref().is_some_and(|host| !is_host_name(host)) {
            return Err(broken("'job.submit_host' is not a host's name", hint));
        }
        let metadata = body.metadata.unwrap_or_default();
        let login = body.login.unwrap_or_default();
        // A mistake in the login host is no reason to stop the cluster's jobs.
        let mut login_host = login.host.clone();
        let bad_login = login_host.take_if(|host| !is_host_name(host));
        let bad_login = bad_login.map(|_| broken("'login.host' is not a host's name", hint));
        let tunnel = match custom_keys.tunnel.as_deref().map(|word| (yaml::flag(word), word)) {
            None => submit_host.clone(),
            Some((Some(false), _)) => None,
            Some((Some(true), _)) => {
                Some(submit_host.clone().or(login_host.clone()).unwrap_or_default())
            }
            Some((None, host)) => Some(host.to_owned()),
        };
        if tunnel.as_ref().is_some_and(|host| !is_host_name(host)) {
            return Err(broken("'custom.onequeue.tunnel' leads to no host's name", hint));
        }
        let (for_apps, not_for_apps) = match for_apps(file, text) {
            Ok(keys) => (keys, None),
            Err(problem) => (Value::Null, Some(problem)),
        };
        let scheduler = Scheduler::of(&job, &custom_keys).map_err(|problem| problem.at(file));

        let is_foreign = |key: &&String| {
            ONDEMAND_KEYS.contains(&key.as_str())
                || ["v2.login.", "v2.batch_connect."].iter().any(|prefix| key.starts_with(prefix))
                || (key.starts_with("v2.custom.") && !key.starts_with("v2.custom.onequeue."))
                || (key.starts_with("v2.job.") && job.adapter.is_some() && scheduler.is_err())
        };
        let unknown = unused.iter().filter(|key| !is_foreign(key));
        let unknown = unknown.map(|key| yaml::unknown_key(file, key));
        let warnings = unknown.chain(bad_login).chain(not_for_apps).collect();
        Ok(Self {
            title: metadata.title,
            hidden: metadata.hidden.is_some_and(is_on),
            login_host,
            is_default_login: login.default.is_some_and(is_on),
            allows_node_shell: body
                .batch_connect
                .and_then(|section| section.ssh_allow)
                .is_none_or(is_on),
            adapter: job.adapter(),
            scheduler,
            acls: body.acls.into_iter().chain(job.acls).flatten().collect(),
            features: custom_keys.features.unwrap_or_default(),
            storage: custom_keys
                .storage
                .clone()
                .or(submit_host.as_ref().map(|host| format!("ssh:{host}"))),
            submit_host,
            poll_user: custom_keys.poll_user.clone(),
            spool,
            name_map,
            for_apps,
            tunnel,
            node_domains: custom_keys.node_domains.unwrap_or_default(),
            warnings,
        })
    }
}
