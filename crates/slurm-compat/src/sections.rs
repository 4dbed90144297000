//! Turns a command's `-M` and `--local` into the clusters that its output covers.

use onequeue_broker::clusters::{ManagedCluster, members_of};
use onequeue_broker::query::{ClusterScope, home_setting};
use onequeue_shims::Output;

use crate::invocation::Invocation;

/// A part of a command's output. Slurm prints one for each name in `-M`, under `CLUSTER: NAME`.
pub(crate) struct ClusterSection {
    /// `None` if the command has no `-M`.
    pub title: Option<String>,
    pub scope: ClusterScope,
}

impl ClusterSection {
    fn new(title: Option<&String>, clusters: Option<Vec<String>>) -> Self {
        Self { title: title.cloned(), scope: ClusterScope { clusters } }
    }

    /// As in Slurm, an empty line separates the sections, and `--noheader` leaves out the titles.
    pub fn write_title(&self, is_first: bool, has_header: bool, out: &mut String) {
        if !has_header {
            return;
        }
        if !is_first {
            out.push('\n');
        }
        if let Some(title) = &self.title {
            out.push_str(&format!("CLUSTER: {title}\n"));
        }
    }
}

/// Returns the clusters of all the sections together.
pub(crate) fn combined_scope(sections: &[ClusterSection]) -> ClusterScope {
    let lists: Option<Vec<_>> =
        sections.iter().map(|section| section.scope.clusters.clone()).collect();
    ClusterScope { clusters: lists.map(|lists| lists.concat()) }
}

/// Returns the names in `-M`, or `None` if the option is absent or includes `all`.
pub(crate) fn unless_all(names: Option<&[String]>) -> Option<&[String]> {
    names.filter(|names| names.iter().all(|name| name != "all"))
}

impl Invocation<'_> {
    /// Returns the clusters that a name stands for. The name may be a cluster's, a federation's, or
    /// the one that a cluster's scheduler gives itself.
    pub fn clusters_of(&self, name: &str) -> Result<Vec<String>, Output> {
        if let Ok(Some(clusters)) = self.broker.clusters.named(&self.site, Some(name)) {
            return Ok(clusters);
        }
        let has_that_name = |managed: &ManagedCluster| {
            managed.spec.description.as_ref().is_some_and(|scheduler| scheduler.name == name)
        };
        match self.site.clusters.iter().find(|(_, managed)| has_that_name(managed)) {
            Some((cluster, _)) => Ok(vec![cluster.clone()]),
            None => Err(Output::unknown_cluster(self.command, name)),
        }
    }

    /// Returns the clusters that a job goes to if it names none. The list is empty if the caller
    /// has no home.
    pub fn home_clusters(&self) -> Vec<String> {
        let setting =
            home_setting(&self.site, self.variable("ONEQUEUE_CLUSTER"), self.calling_job());
        let home = self.caller.home_cluster(&self.site, setting.as_deref());
        home.map(|(list, _)| members_of(&self.site, &list)).unwrap_or_default()
    }

    /// Replaces each cluster whose file stands for a Slurm federation with that federation's
    /// members.
    pub fn with_members(&self, clusters: &[String]) -> Vec<String> {
        let members = |name: &String| match self.site.clusters.get(name) {
            Some(managed) => managed.spec.reach(name),
            None => vec![name.clone()],
        };
        clusters.iter().flat_map(members).collect()
    }

    /// Returns a section for each name in `-M`. Without names there is one section, which covers
    /// all clusters, or with `only_home` the caller's home.
    pub fn sections(
        &self,
        names: Option<&[String]>,
        only_home: bool,
    ) -> Result<Vec<ClusterSection>, Output> {
        let Some(names) = names.filter(|names| !names.is_empty()) else {
            let clusters = only_home.then(|| self.with_members(&self.home_clusters()));
            return Ok(vec![ClusterSection::new(None, clusters)]);
        };
        if names.iter().any(|name| name == "all") {
            let section = |name| ClusterSection::new(Some(name), Some(vec![String::clone(name)]));
            return Ok(self.site.clusters.keys().map(section).collect());
        }
        let section = |name: &String| {
            let clusters = self.with_members(&self.clusters_of(name)?);
            Ok(ClusterSection::new(Some(name), Some(clusters)))
        };
        names.iter().map(section).collect()
    }
}
