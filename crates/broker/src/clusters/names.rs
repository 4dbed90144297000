//! Turns the names that users type into clusters and federations.

use onequeue_config::{Config, Federation};
use onequeue_model::text::suggestion;
use onequeue_model::{ErrorKind, Problem, RequestError};
use onequeue_slurm_syntax::hostlist;

use super::Clusters;
use super::snapshot::SiteSnapshot;

pub fn unknown_cluster(site: &SiteSnapshot, name: &str) -> Problem {
    if let Some(federation) = federation(site, name) {
        let hint = format!("name one of its clusters: {}", federation.clusters.join(", "));
        return Problem::new(format!("{name} is a federation, not a cluster"), hint);
    }
    if site.config.clusters.is_empty() {
        let Problem { message, hint, .. } = Config::no_clusters();
        return Problem::new(format!("there is no cluster named '{name:.80}': {message}"), hint);
    }
    let clusters: Vec<&str> = site.config.clusters.keys().map(String::as_str).collect();
    let federations: Vec<&str> =
        site.config.settings.federations().map(|(name, _)| name.as_str()).collect();
    let guess = suggestion(name, clusters.iter().chain(&federations).copied());
    let more = if federations.is_empty() {
        String::new()
    } else {
        format!(", and the federations {}", federations.join(", "))
    };
    let hint = format!("{guess}the clusters are {}{more}", clusters.join(", "));
    Problem::new(format!("there is no cluster named '{name:.80}'"), hint)
}

/// Looks up a federation. If a cluster file has the same name, the cluster wins.
pub fn federation<'a>(site: &'a SiteSnapshot, name: &str) -> Option<&'a Federation> {
    let federation = site.config.settings.federations.as_ref()?.get(name);
    federation.filter(|_| !site.config.clusters.contains_key(name))
}

/// Returns the clusters of a list of cluster and federation names, whether or not they exist.
pub fn members_of(site: &SiteSnapshot, list: &str) -> Vec<String> {
    let members = |name: &str| match federation(site, name) {
        Some(federation) => federation.clusters.clone(),
        None => vec![name.to_owned()],
    };
    hostlist::items(list).map(str::trim).flat_map(members).collect()
}

/// Splits a comma-separated list. An empty list gives one empty item, so that it matches nothing.
pub fn items(list: Option<&str>) -> Option<Vec<&str>> {
    let items: Vec<&str> = hostlist::items(list?).map(str::trim).collect();
    Some(if items.is_empty() { vec![""] } else { items })
}

impl Clusters {
    /// Expands a list of cluster and federation names. `None` means all clusters.
    pub fn named(
        &self,
        site: &SiteSnapshot,
        list: Option<&str>,
    ) -> Result<Option<Vec<String>>, RequestError> {
        let Some(names) = items(list).filter(|names| !names.contains(&"all")) else {
            return Ok(None);
        };
        let mut clusters = Vec::new();
        for name in names {
            let known = site.config.clusters.contains_key(name) || self.has_record_of(name);
            match federation(site, name) {
                Some(federation) => clusters.extend(federation.clusters.iter().cloned()),
                None if known => clusters.push(name.to_owned()),
                None => return Err(ErrorKind::Invalid.of(unknown_cluster(site, name))),
            }
        }
        Ok(Some(clusters))
    }
}
