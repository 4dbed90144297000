//! Builds the configuration from its files. Where an edit is invalid, the previous version stays in
//! force.

use std::collections::BTreeMap;

use onequeue_model::Problem;
use onequeue_model::text::suggestion;
use onequeue_slurm_syntax::conf::Conf;

use crate::{ClusterFile, Readers, Settings, Sources, UnixUser};

/// The cluster that a personal daemon has when no file names one.
const LOCAL: &str = "local";
const LOCAL_FILE: &str = "v2: {metadata: {title: This machine}, job: {adapter: local}}";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub settings: Settings,
    pub clusters: BTreeMap<String, Cluster>,
    /// The text of the submit policy. While the file is unreadable, every job is refused.
    pub policy: Option<Result<String, Problem>>,
    /// Edits that are not in force, because they are invalid.
    pub broken: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// The text that `file` was read from.
    pub text: String,
    pub file: Result<ClusterFile, Problem>,
    /// Set if the file's latest edit is invalid. `file` is then from before that edit.
    pub broken_edit: Option<Problem>,
    /// Who may read the file now.
    pub readers: Readers,
}

impl Cluster {
    pub fn from_text(place: &str, text: &str) -> Self {
        Self::new(text, ClusterFile::parse(place, text))
    }

    fn new(text: &str, file: Result<ClusterFile, Problem>) -> Self {
        Self { text: text.to_owned(), file, broken_edit: None, readers: Readers::default() }
    }

    /// Returns why the user may not use the cluster, if there is a reason.
    pub fn objection(&self, user: &UnixUser<'_>) -> Option<String> {
        if !self.readers.include(user) {
            return Some("its cluster file is not readable by you".to_owned());
        }
        self.file.as_ref().ok()?.objection(user.groups)
    }
}

impl Config {
    /// Fails only if the settings or the cluster directory are invalid, and there is no `running`
    /// configuration to fall back on.
    pub fn load(sources: &Sources, running: Option<&Self>, is_site: bool) -> Result<Self, Problem> {
        let mut broken = Vec::new();
        let mut fall_back = |problem: &Problem| {
            broken.push(problem.clone());
            running.ok_or_else(|| problem.clone())
        };
        let (settings, mut warnings) = match &sources.settings {
            Ok(read) => read.clone(),
            Err(problem) => (fall_back(problem)?.settings.clone(), Vec::new()),
        };
        let mut clusters = BTreeMap::new();
        match &sources.clusters {
            Err(problem) => clusters = fall_back(problem)?.clusters.clone(),
            // A site gets no default `local` cluster, which would let every user run programs on
            // the daemon's host.
            Ok(files) if files.is_empty() && is_site => warnings.push(Self::no_clusters()),
            Ok(files) if files.is_empty() => {
                clusters.insert(LOCAL.to_owned(), Cluster::from_text(LOCAL, LOCAL_FILE));
            }
            // The files are taken in reverse, so that NAME.yml comes before NAME.yaml.
            Ok(files) => {
                for (path, text) in files.iter().rev() {
                    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                    let place = path.display().to_string();
                    if clusters.contains_key(&name) {
                        let message =
                            format!("it is ignored, since {name}.yml names the same cluster");
                        warnings.push(Problem::new(message, "remove one of the two").at(place));
                        continue;
                    }
                    let before = running.and_then(|running| running.clusters.get(&name));
                    let cluster = reread(&place, text, sources.confs.get(path), before);
                    let readers = sources.readers.get(path).cloned().unwrap_or_default();
                    if is_site && !readers.include_anyone_else() {
                        let message = format!("no user can read this file, so none can use {name}");
                        let hint =
                            "let the cluster's users read it, and enter each directory above it";
                        warnings.push(Problem::new(message, hint).at(&place));
                    }
                    clusters.insert(name, Cluster { readers, ..cluster });
                }
            }
        }
        broken.extend(clusters.values().filter_map(|cluster| cluster.broken_edit.clone()));
        warnings.extend(federation_faults(&settings, &clusters));
        Ok(Self { settings, clusters, policy: sources.policy.clone(), broken, warnings })
    }

    /// Returns the problem to report on a site that has no cluster file.
    pub fn no_clusters() -> Problem {
        let hint = "an admin must add a file to clusters.d; one with 'v2: {job: {adapter: local}}' \
                    lets users run jobs on the daemon's host";
        Problem::new("the site has no cluster file, so it takes no jobs", hint)
    }
}

fn federation_faults(settings: &Settings, clusters: &BTreeMap<String, Cluster>) -> Vec<Problem> {
    let mut faults = Vec::new();
    for (name, federation) in settings.federations() {
        if clusters.contains_key(name) || name == "all" {
            let message =
                format!("the federation '{name}' cannot be named, since its name is taken");
            faults.push(Problem::new(message, "rename it"));
        }
        for member in federation.clusters.iter().filter(|member| !clusters.contains_key(*member)) {
            let guess = suggestion(member, clusters.keys().map(String::as_str));
            let message =
                format!("the federation '{name}' lists '{member}', which has no cluster file");
            faults.push(Problem::new(
                message,
                format!("{guess}each member needs a file of its name"),
            ));
        }
    }
    faults.into_iter().map(|fault| fault.at("onequeue.yml")).collect()
}

fn reread(
    place: &str,
    text: &Result<String, Problem>,
    conf: Option<&Result<Conf, Problem>>,
    before: Option<&Cluster>,
) -> Cluster {
    let mut now = match text {
        Ok(text) => Cluster::from_text(place, text),
        Err(problem) => Cluster::new("", Err(problem.clone())),
    };
    if let Some(conf) = conf {
        now.file = now.file.and_then(|file| file.with_conf(conf));
    }
    match (&now.file, before) {
        (Err(problem), Some(before)) if before.file.is_ok() => {
            Cluster { broken_edit: Some(problem.clone()), ..before.clone() }
        }
        _ => now,
    }
}
