//! What a command knows of the site without the daemon, and which clusters it may therefore use.

use onequeue_auth::LocalUser;
use onequeue_config::{ClusterFile, ClusterSummary, Config, Paths, SlurmSettings, Summary};
use onequeue_shims::Environment;

use super::Refusal;

pub struct Site {
    pub paths: Paths,
    pub is_site: bool,
    /// The configuration as this user can read it now.
    pub config: Config,
    pub summary: Option<Summary>,
    pub user: LocalUser,
    pub environment: Environment,
}

/// A Slurm cluster that the user may use, and whose commands are on this host.
#[derive(Clone, Copy, Debug)]
pub struct Cluster<'a> {
    pub name: &'a str,
    pub file: &'a ClusterFile,
    pub slurm: &'a SlurmSettings,
}

/// Returns the first result that is good, or else the first refusal.
pub fn first_good<T>(results: impl Iterator<Item = Result<T, Refusal>>) -> Result<T, Refusal> {
    let mut first_refusal = None;
    for result in results {
        match result {
            Ok(good) => return Ok(good),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    Err(first_refusal.unwrap_or(Refusal::NoHome))
}

impl Site {
    pub fn summary(&self) -> Result<&Summary, Refusal> {
        let is_shared = self.config.settings.ledger.is_some();
        self.summary.as_ref().ok_or(if is_shared {
            Refusal::SharedLedger
        } else {
            Refusal::NoSummary
        })
    }

    pub fn summary_of(&self, cluster: &str) -> Result<&ClusterSummary, Refusal> {
        self.summary()?.clusters.get(cluster).ok_or(Refusal::NoSummary)
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns the cluster's file, if the user may use the cluster.
    fn file(&self, name: &str) -> Result<(&str, &ClusterFile), Refusal> {
        let found = self.config.clusters.get_key_value(name);
        let (name, cluster) = found.ok_or_else(|| Refusal::UnknownCluster(name.to_owned()))?;
        if let Some(why) = cluster.objection(&self.user.account()) {
            return Err(Refusal::Closed { cluster: name.clone(), why });
        }
        match &cluster.file {
            Ok(file) => Ok((name, file)),
            Err(problem) => Err(Refusal::UnusableConfiguration(problem.to_string())),
        }
    }

    pub fn cluster(&self, name: &str) -> Result<Cluster<'_>, Refusal> {
        let (name, file) = self.file(name)?;
        let slurm = file.scheduler.as_ref().ok().and_then(|scheduler| scheduler.slurm_commands());
        let slurm = slurm.filter(|_| file.submit_host.is_none());
        Ok(Cluster { name, file, slurm: slurm.ok_or_else(|| Refusal::NotSlurmHere(name.into()))? })
    }

    /// Returns the clusters that a list of cluster and federation names stands for.
    pub fn expand(&self, list: &str) -> Vec<String> {
        let members = |name: &str| {
            let mut federations = self.config.settings.federations();
            match federations.find(|(known, _)| *known == name) {
                Some((_, federation)) if !self.config.clusters.contains_key(name) => {
                    federation.clusters.clone()
                }
                _ => vec![name.to_owned()],
            }
        };
        list.split(',').map(str::trim).flat_map(members).collect()
    }

    /// Returns the clusters that the environment names as the home. Inside a job that was submitted
    /// straight to Slurm, that is the job's cluster.
    fn login(&self) -> Option<&str> {
        let of_job = || {
            let own = self.variable("SLURM_JOB_ID").and(self.variable("SLURM_CLUSTER_NAME"))?;
            let mut clusters = self.summary.as_ref()?.clusters.iter();
            Some(clusters.find(|(_, cluster)| cluster.native_name == own)?.0.as_str())
        };
        self.variable("ONEQUEUE_CLUSTER").or_else(of_job)
    }

    /// Returns the clusters that `-M` names, or else those of the user's home, in order.
    pub fn named_or_home(&self, named: Option<&str>) -> Result<Vec<String>, Refusal> {
        let named = named.filter(|list| *list != "all");
        if let Some(list) = named.or(self.login()).or(self.config.settings.default.as_deref()) {
            return Ok(self.expand(list));
        }
        // A broken file counts too. Otherwise a typo in it would send its jobs to the one cluster left.
        let all = &self.config.clusters;
        let counts = |name: &&String| match self.file(name) {
            Ok((_, file)) => file.scheduler.is_ok(),
            Err(refusal) => matches!(refusal, Refusal::UnusableConfiguration(_)),
        };
        match &all.keys().filter(|name| all.len() == 1 || counts(name)).collect::<Vec<_>>()[..] {
            [only] => Ok(vec![(*only).clone()]),
            _ => Err(Refusal::NoHome),
        }
    }

    /// Returns the cluster for a command that concerns no job.
    pub fn cluster_to_ask(&self, named: Option<&str>) -> Result<Cluster<'_>, Refusal> {
        let names = self.named_or_home(named)?;
        if named.is_some() && names.len() > 1 {
            return Err(Refusal::SeveralClusters);
        }
        first_good(names.iter().map(|name| self.cluster(name)))
    }

    /// Whether the cluster sees the files of the place that the command runs in.
    pub fn shares_storage_with(&self, cluster: Cluster<'_>) -> bool {
        let default = self.config.settings.storage.as_ref();
        let label = |file: &ClusterFile| file.storage.as_ref().or(default).cloned();
        let is_here = |file: &&ClusterFile| file.submit_host.is_none() && file.scheduler.is_ok();
        let origin = self.variable("ONEQUEUE_JOB_CLUSTER").or(self.login());
        let origin = origin.and_then(|name| Some(self.file(name).ok()?.1)).filter(is_here);
        let own = label(cluster.file);
        let files = self.config.clusters.values().filter_map(|other| other.file.as_ref().ok());
        match origin {
            Some(origin) => label(origin) == own,
            None if own.as_ref() == default => true,
            None => default.is_none() && files.filter(is_here).all(|file| label(file) == own),
        }
    }
}
