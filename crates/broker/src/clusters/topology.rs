//! Decides which clusters are followed, and how they are related.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use onequeue_adapters::SchedulerInfo;
use onequeue_config::{ClusterFile, Config, Scheduler};
use onequeue_model::routing::Drains;
use serde::{Deserialize, Serialize};

/// What the ledger keeps of a cluster, so that its jobs are still followed when its file is gone or
/// its controller does not answer. It is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRecord {
    pub name: String,
    /// The text of the cluster file through which the cluster is reached.
    pub text: String,
    /// The scheduler's own name for the cluster, if that file belongs to another federation member.
    pub member: Option<String>,
    pub description: Option<SchedulerInfo>,
    pub last_seen: Option<Timestamp>,
    #[serde(alias = "drained")]
    pub drains: Drains,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// The cluster has a file, and takes jobs.
    Configured,
    /// The cluster has no file of its own. It is a member of the Slurm federation of the cluster
    /// `via`.
    Sibling { via: String },
    /// The cluster is no longer configured, but still has open jobs.
    Retired,
}

#[derive(Clone, Debug)]
pub struct ClusterSpec {
    pub role: Role,
    pub text: String,
    pub file: ClusterFile,
    pub scheduler: Scheduler,
    pub member: Option<String>,
    pub description: Option<SchedulerInfo>,
    /// The clusters that may hold this cluster's jobs, itself included, by the schedulers' own
    /// names.
    pub members: BTreeMap<String, String>,
    /// The clusters that may list the same jobs, itself included.
    pub related: Vec<String>,
    /// Another configured cluster that reaches the same controller.
    pub duplicate_of: Option<String>,
    pub adopts: bool,
    /// Jobs are pinned to this cluster, although it is in a Slurm federation.
    pub pins: bool,
    pub drains: Drains,
}

/// Where one attempt may run.
pub struct SubmitTarget {
    /// The schedulers that may hold the attempt, by their own names. `eligible` has the same as
    /// clusters.
    pub members: Vec<String>,
    pub reach: Vec<String>,
    /// The submit must name these members, or the federation would offer the job to others.
    pub pins: bool,
}

type ClusterSpecs = BTreeMap<String, ClusterSpec>;

impl ClusterSpec {
    fn new(
        role: Role,
        text: &str,
        file: &ClusterFile,
        known: Option<&ClusterRecord>,
    ) -> Option<Self> {
        Some(Self {
            role,
            text: text.to_owned(),
            scheduler: file.scheduler.clone().ok()?,
            file: file.clone(),
            member: None,
            description: known.and_then(|known| known.description.clone()),
            members: BTreeMap::new(),
            related: Vec::new(),
            duplicate_of: None,
            adopts: false,
            pins: false,
            drains: known.map(|known| known.drains.clone()).unwrap_or_default(),
        })
    }

    /// Returns the clusters on which an attempt that is submitted to this one may start.
    pub fn reach(&self, name: &str) -> Vec<String> {
        match self.pins || self.members.is_empty() {
            true => vec![name.to_owned()],
            false => self.members.values().cloned().collect(),
        }
    }

    /// Returns where an attempt may run, given the clusters that its job is excluded from. A native
    /// array is pinned to one member.
    pub fn submit_target(&self, name: &str, excluded: &[String], is_array: bool) -> SubmitTarget {
        let mut reach = self.reach(name);
        let narrows = reach.len() > 1 && reach.iter().any(|cluster| excluded.contains(cluster));
        reach.retain(|cluster| !narrows || !excluded.contains(cluster));
        let own = self.description.iter().map(|description| &description.name);
        let siblings = self
            .description
            .iter()
            .flat_map(|description| &description.siblings)
            .filter(|_| !self.pins);
        let stays = |member: &&String| {
            !narrows || self.members.get(*member).is_some_and(|cluster| reach.contains(cluster))
        };
        let members: Vec<_> = own.chain(siblings).filter(stays).cloned().collect();
        // An array runs on its origin, but Slurm offers a requeued task to the other members. The
        // task would run there as a plain job, without its index.
        if is_array && let [origin, _, ..] = &members[..] {
            let reach = vec![self.members.get(origin).map_or(name, String::as_str).to_owned()];
            return SubmitTarget { members: vec![origin.clone()], reach, pins: true };
        }
        SubmitTarget { members, reach, pins: self.pins || narrows }
    }

    fn same_controller(&self, other: &Self) -> bool {
        let both = self.description.as_ref().zip(other.description.as_ref());
        both.is_some_and(|(a, b)| a.name == b.name && a.controller == b.controller)
    }
}

/// Returns every cluster to follow. `homes` are the clusters that have open jobs, and `groups` are
/// those of a personal daemon's user.
pub fn resolve_clusters(
    config: &Config,
    cluster_records: &BTreeMap<String, ClusterRecord>,
    homes: &BTreeSet<String>,
    groups: Option<&[String]>,
) -> ClusterSpecs {
    let mut specs = ClusterSpecs::new();
    for (name, cluster) in &config.clusters {
        let allowed =
            |file: &&ClusterFile| groups.and_then(|groups| file.objection(groups)).is_none();
        let spec = (cluster.file.as_ref().ok().filter(allowed)).and_then(|file| {
            ClusterSpec::new(Role::Configured, &cluster.text, file, cluster_records.get(name))
        });
        specs.extend(spec.map(|spec| (name.clone(), spec)));
    }
    add_siblings(&mut specs, cluster_records);
    for known in homes.iter().filter_map(|home| cluster_records.get(home)) {
        let file = onequeue_config::Cluster::from_text(&known.name, &known.text).file;
        let spec =
            file.ok().and_then(|f| ClusterSpec::new(Role::Retired, &known.text, &f, Some(known)));
        if let Some(spec) = spec {
            specs
                .entry(known.name.clone())
                .or_insert(ClusterSpec { member: known.member.clone(), ..spec });
        }
    }
    add_siblings(&mut specs, cluster_records);
    // On a site, a file that cannot be loaded might restrict any member, so assume that each has a
    // file.
    let is_in_doubt =
        groups.is_none() && config.clusters.values().any(|cluster| cluster.file.is_err());
    let has_file = |name: &String| is_in_doubt || config.clusters.contains_key(name);
    specs.keys().filter_map(|name| Some((name.clone(), relate(name, &specs, &has_file)?))).collect()
}

/// Returns the cluster that stands for `member` in the federation of the scheduler `of`.
fn find_member<'a>(
    specs: &'a ClusterSpecs,
    of: &SchedulerInfo,
    member: &str,
) -> Option<&'a String> {
    let is_it = |name: &str, spec: &ClusterSpec| match (&spec.description, &spec.member) {
        (Some(its), _) => its.name == member && its.federation == of.federation,
        (None, Some(its_name)) => its_name == member,
        // Until a file's controller has answered, only the file's name can identify it.
        (None, None) => name == member,
    };
    let found = specs.iter().filter(|(name, spec)| is_it(name, spec));
    found.min_by_key(|(_, spec)| spec.role != Role::Configured).map(|(name, _)| name)
}

fn add_siblings(specs: &mut ClusterSpecs, cluster_records: &BTreeMap<String, ClusterRecord>) {
    for (via, spec) in specs.clone() {
        let Some(description) = &spec.description else { continue };
        for member in &description.siblings {
            if find_member(specs, description, member).is_some() {
                continue;
            }
            let taken = specs.contains_key(member);
            let name = if taken { format!("{member}@{via}") } else { member.clone() };
            let known = cluster_records.get(&name).and_then(|known| known.description.clone());
            let sibling = ClusterSpec {
                role: Role::Sibling { via: via.clone() },
                member: Some(member.clone()),
                drains: Drains::default(),
                description: known.filter(|known| {
                    known.name == *member && known.federation == description.federation
                }),
                ..spec.clone()
            };
            specs.insert(name, sibling);
        }
    }
}

fn members(name: &str, specs: &ClusterSpecs) -> BTreeMap<String, String> {
    let Some(spec) = specs.get(name) else { return BTreeMap::new() };
    let Some(description) = &spec.description else {
        return spec.member.iter().map(|member| (member.clone(), name.to_owned())).collect();
    };
    let sibling = |m: &String| Some((m.clone(), find_member(specs, description, m)?.clone()));
    let own = (description.name.clone(), name.to_owned());
    description.siblings.iter().filter_map(sibling).chain([own]).collect()
}

/// Whether a file stands for its whole native federation: it has no `cluster` key, and no sibling
/// has a file.
fn stands_for_federation(
    name: &str,
    specs: &ClusterSpecs,
    has_file: &dyn Fn(&String) -> bool,
) -> bool {
    let named = |spec: &ClusterSpec| spec.scheduler.names_member();
    specs.get(name).is_some_and(|spec| !named(spec))
        && !members(name, specs).values().any(|other| other != name && has_file(other))
}

fn relate(
    name: &str,
    specs: &ClusterSpecs,
    has_file: &dyn Fn(&String) -> bool,
) -> Option<ClusterSpec> {
    let mut spec = specs.get(name)?.clone();
    spec.members = members(name, specs);
    let family: Vec<&ClusterSpec> =
        spec.members.values().filter_map(|other| specs.get(other)).collect();
    let related = specs.iter().filter(|(other, its)| {
        *other == name
            || spec.members.values().any(|member| member == *other)
            || family.iter().any(|member| member.same_controller(its))
    });
    let duplicates = specs.iter().filter(|(other, its)| {
        *other != name && its.role == Role::Configured && its.same_controller(&spec)
    });
    let duplicate_of = duplicates.map(|(other, _)| other.clone()).next();
    spec.related = related.map(|(other, _)| other.clone()).collect();
    spec.adopts = match &spec.role {
        Role::Configured => duplicate_of.as_deref().is_none_or(|duplicate_of| name < duplicate_of),
        Role::Sibling { via } => {
            specs.get(via)?.role == Role::Configured && stands_for_federation(via, specs, has_file)
        }
        Role::Retired => false,
    };
    spec.duplicate_of = duplicate_of;
    spec.pins = spec.members.len() > 1 && !stands_for_federation(name, specs, has_file);
    Some(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLURM: &str = "v2: {job: {adapter: slurm}}";

    fn described(file: &str, name: &str) -> (String, ClusterRecord) {
        let federated = ["alpha", "beta", "gamma"];
        let is_federated = federated.contains(&name);
        let siblings = federated.iter().filter(|s| is_federated && **s != name);
        let description = SchedulerInfo {
            name: name.into(),
            controller: format!("{name}:6817"),
            federation: is_federated.then(|| "fed".into()),
            siblings: siblings.map(|s| s.to_string()).collect(),
            ..SchedulerInfo::default()
        };
        let known =
            ClusterRecord { name: file.into(), text: SLURM.into(), ..ClusterRecord::default() };
        (file.into(), ClusterRecord { description: Some(description), ..known })
    }

    fn planned(files: &[(&str, &str)], known: &[(&str, &str)], homes: &[&str]) -> ClusterSpecs {
        let cluster = |(name, text): &(&str, &str)| {
            (name.to_string(), onequeue_config::Cluster::from_text(name, text))
        };
        let config = Config {
            settings: Default::default(),
            clusters: files.iter().map(cluster).collect(),
            policy: None,
            broken: vec![],
            warnings: vec![],
        };
        let known = known.iter().map(|(file, name)| described(file, name)).collect();
        resolve_clusters(
            &config,
            &known,
            &homes.iter().map(|home| home.to_string()).collect(),
            None,
        )
    }

    #[test]
    fn drain_that_the_first_release_stored_is_in_force_for_good() {
        let read = |json: &str| serde_json::from_str::<ClusterRecord>(json).unwrap();
        let record = read(r#"{"name": "a", "drained": "new fans"}"#);
        assert_eq!(record.drains.in_force(Timestamp::MAX).unwrap().reason, "new fans");
        assert_eq!(read(&serde_json::to_string(&record).unwrap()), record);
        assert_eq!(read(r#"{"name": "a", "drained": null}"#).drains, Drains::default());
    }

    #[test]
    fn lone_file_stands_for_its_federation() {
        let specs = planned(&[("a", SLURM)], &[("a", "alpha")], &[]);
        assert_eq!(specs.keys().collect::<Vec<_>>(), ["a", "beta", "gamma"]);
        assert!(!specs["a"].pins && specs["beta"].adopts);
        assert_eq!(specs["a"].members["beta"], "beta");
    }

    #[test]
    fn file_with_a_cluster_key_or_a_sibling_file_keeps_its_jobs() {
        let keyed = "v2: {job: {adapter: slurm, cluster: alpha}}";
        let specs = planned(&[("a", keyed)], &[("a", "alpha")], &[]);
        assert!(specs["a"].pins && !specs["beta"].adopts);
        let specs = planned(&[("a", SLURM), ("b", SLURM)], &[("a", "alpha"), ("b", "beta")], &[]);
        assert!(specs["a"].pins && specs["b"].pins);
        assert_eq!(specs["a"].members["beta"], "b");
        assert_eq!(specs.keys().collect::<Vec<_>>(), ["a", "b", "gamma"]);
    }

    #[test]
    fn no_job_goes_to_a_sibling_while_a_file_that_may_restrict_it_cannot_be_loaded() {
        for broken in ["beta", "chem"] {
            let specs = planned(&[("a", SLURM), (broken, "v2: [")], &[("a", "alpha")], &[]);
            assert!(specs["a"].pins && !specs["beta"].adopts, "{broken}");
        }
    }

    #[test]
    fn sibling_is_not_taken_for_another_cluster_of_its_name() {
        let files = [("a", SLURM), ("beta", SLURM)];
        let specs = planned(&files, &[("a", "alpha"), ("beta", "dev")], &[]);
        assert_eq!(specs["a"].members["beta"], "beta@a");
        assert_eq!(specs["beta"].related, ["beta"]);
    }

    #[test]
    fn only_one_of_two_files_for_a_controller_adopts() {
        let specs = planned(&[("x", SLURM), ("y", SLURM)], &[("x", "dev"), ("y", "dev")], &[]);
        assert_eq!((specs["x"].adopts, specs["y"].adopts), (true, false));
        assert_eq!(specs["x"].duplicate_of.as_deref(), Some("y"));
        assert_eq!(specs["x"].related, ["x", "y"]);
    }

    #[test]
    fn removed_cluster_is_followed_only_while_it_has_jobs() {
        assert!(planned(&[], &[("dev", "dev")], &[]).is_empty());
        assert_eq!(planned(&[], &[("dev", "dev")], &["dev"])["dev"].role, Role::Retired);
    }
}
