//! What an app may know about the site and about its user.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use onequeue_config::{Apps, ClusterFile, Config, Paths, Scheduler};
use onequeue_model::Problem;
use onequeue_model::text::suggestion;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const DEFAULT_DATA: &str = "~/ondemand/data/sys/dashboard";

/// Which scheduler's options `script.native` is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SchedulerKind {
    #[default]
    Slurm,
    Pbs,
    GridEngine,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub id: String,
    pub title: String,
    pub scheduler: SchedulerKind,
    /// The names by which the cluster's scheduler knows it.
    pub names: Vec<String>,
    /// The `v2` section of the cluster's file.
    pub keys: Value,
    pub hidden: bool,
}

/// The user and the site, as the process that renders an app is told of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AppContext {
    pub user: String,
    pub home: String,
    /// The user's groups, with the primary group first.
    pub groups: Vec<String>,
    /// The `apps` settings, with their paths made absolute.
    pub settings: Apps,
    /// The directory in which each launch gets a directory of its own. It may contain `~` and `%u`.
    pub data: String,
    /// The clusters that take the user's jobs.
    pub clusters: Vec<Cluster>,
    pub federations: BTreeMap<String, Vec<String>>,
    /// The cluster or federation of a job that names none.
    pub default: Option<String>,
}

impl Cluster {
    fn of(id: &str, file: &ClusterFile) -> Option<Self> {
        let scheduler = match file.scheduler.as_ref().ok()? {
            Scheduler::Pbs(..) => SchedulerKind::Pbs,
            Scheduler::GridEngine(..) => SchedulerKind::GridEngine,
            // An app gives its options for any other scheduler in sbatch's words.
            _ => SchedulerKind::Slurm,
        };
        let name = |key| crate::value::given(&file.for_apps["job"][key]);
        Some(Self {
            id: id.to_owned(),
            title: file.title.clone().unwrap_or_else(|| id.to_owned()),
            scheduler,
            names: ["cluster", "host"].into_iter().filter_map(name).collect(),
            keys: file.for_apps.clone(),
            hidden: file.hidden,
        })
    }
}

impl AppContext {
    pub fn new(
        config: &Config,
        paths: &Paths,
        user: &str,
        home: &str,
        account: &onequeue_config::UnixUser<'_>,
        is_site: bool,
    ) -> Self {
        let absolute = |path: &PathBuf| {
            let path = PathBuf::from(path.to_string_lossy().replace("%u", user));
            path.strip_prefix("~")
                .map_or(paths.config.join(&path), |rest| Path::new(home).join(rest))
        };
        let given = &config.settings.apps;
        let settings = Apps {
            dirs: ["apps".into()].iter().chain(&given.dirs).map(absolute).collect(),
            ondemand: given.ondemand.as_ref().map(absolute),
            initializers: given.initializers.iter().map(absolute).collect(),
            module_file_dir: given.module_file_dir.as_ref().map(absolute),
            ..given.clone()
        };
        let usable = |(id, cluster): (&String, &onequeue_config::Cluster)| {
            if cluster.objection(account).is_some() {
                return None;
            }
            Cluster::of(id, cluster.file.as_ref().ok()?)
        };
        let clusters: Vec<_> = config.clusters.iter().filter_map(usable).collect();
        let only = if let [only] = &clusters[..] { Some(only.id.clone()) } else { None };
        let has_one_directory = !is_site && paths.config == paths.state;
        let own_data =
            has_one_directory.then(|| paths.state.join("launches").display().to_string());
        let federations = config.settings.federations();
        Self {
            user: user.to_owned(),
            home: home.to_owned(),
            groups: account.groups.to_vec(),
            data: given.data.clone().or(own_data).unwrap_or(DEFAULT_DATA.to_owned()),
            settings,
            clusters,
            federations: federations
                .map(|(name, federation)| (name.clone(), federation.clusters.clone()))
                .collect(),
            default: config.settings.default.clone().or(only),
        }
    }

    /// Returns the equivalent of [`Self::data`] on other storage, where this host's paths mean
    /// nothing.
    pub fn data_elsewhere(&self) -> &str {
        self.settings.data.as_deref().unwrap_or(DEFAULT_DATA)
    }

    pub fn cluster(&self, id: &str) -> Option<&Cluster> {
        self.clusters.iter().find(|cluster| cluster.id == id)
    }

    /// Returns the clusters that an id, a federation or a glob stands for.
    pub fn matching(&self, name: &str) -> Vec<&Cluster> {
        match (self.cluster(name), self.federations.get(name)) {
            (Some(cluster), _) => vec![cluster],
            (None, Some(members)) => {
                members.iter().filter_map(|member| self.cluster(member)).collect()
            }
            (None, None) => self
                .clusters
                .iter()
                .filter(|cluster| fast_glob::glob_match(name, &cluster.id))
                .collect(),
        }
    }

    /// Returns the clusters that any of `names` stands for, in order and without duplicates.
    pub fn all_matching<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<&Cluster> {
        let mut all: Vec<&Cluster> = Vec::new();
        for cluster in names.into_iter().flat_map(|name| self.matching(name.trim())) {
            if all.iter().all(|known| known.id != cluster.id) {
                all.push(cluster);
            }
        }
        all
    }

    /// Returns the id of the cluster that a scheduler knows by this name, or else the name itself.
    pub(crate) fn id_for_name<'a>(&'a self, name: &'a str) -> &'a str {
        let matches = |known: &String| known == name || known.split('.').next() == Some(name);
        let found = self.clusters.iter().find(|cluster| cluster.names.iter().any(matches));
        self.cluster(name).or(found).map_or(name, |cluster| &cluster.id)
    }

    pub fn no_cluster(&self, names: &[String]) -> Problem {
        let ids: Vec<&str> = self.clusters.iter().map(|cluster| cluster.id.as_str()).collect();
        let Some(first) = names.first() else {
            let hint = "give its form a 'cluster' key, or set 'default' in onequeue.yml";
            return Problem::new("the app names no cluster", hint);
        };
        let guess = suggestion(first, ids.iter().copied());
        let message = format!("no cluster that you may use is named {:.200}", names.join(" or "));
        Problem::new(message, format!("{guess}the clusters are {}", ids.join(", ")))
    }
}
