//! Decides which clusters a caller may submit to, and where a job goes that names none.

use onequeue_config::Config;
use onequeue_model::Problem;

use super::Caller;
use crate::clusters::{ManagedCluster, Role, SiteSnapshot, unknown_cluster};

/// The name of a cluster or a federation, and the variable or file that gave the name.
pub type NameAndSource = (String, String);

impl Caller {
    /// Returns the configured cluster of that name, or why it takes no jobs from this user.
    pub fn usable_cluster<'a>(
        &self,
        site: &'a SiteSnapshot,
        name: &str,
    ) -> Result<&'a ManagedCluster, Problem> {
        let cluster = site.config.clusters.get(name).ok_or_else(|| unknown_cluster(site, name))?;
        let closed = |why| Problem::new(why, "ask the site's admins for access");
        // This check comes first, since an error in the file would reveal some of its contents.
        if let Some(why) = site.objection(&self.user, name) {
            return Err(closed(why));
        }
        let file = cluster.file.as_ref().map_err(Problem::clone)?;
        file.scheduler.as_ref().map_err(Problem::clone)?;
        let managed =
            site.clusters.get(name).filter(|managed| managed.spec.role == Role::Configured);
        managed.ok_or_else(|| closed("the daemon does not follow it".to_owned()))
    }

    /// Like [`Self::usable_cluster`], but lets an admin in. A cluster's ACLs only limit who runs jobs there.
    pub fn accessible_cluster<'a>(
        &self,
        site: &'a SiteSnapshot,
        name: &str,
    ) -> Result<&'a ManagedCluster, Problem> {
        match site.clusters.get(name) {
            Some(managed) if self.is_admin && managed.spec.role == Role::Configured => Ok(managed),
            _ => self.usable_cluster(site, name),
        }
    }

    /// Returns where a job goes that names no cluster. `login` is the submitter's `ONEQUEUE_CLUSTER`.
    pub fn home_cluster(
        &self,
        site: &SiteSnapshot,
        login: Option<&str>,
    ) -> Result<NameAndSource, Problem> {
        if let Some(name) = login {
            return Ok((name.to_owned(), "$ONEQUEUE_CLUSTER".to_owned()));
        }
        if let Some(name) = &site.config.settings.default {
            return Ok((name.clone(), site.paths.settings().display().to_string()));
        }
        // A broken file counts too. Otherwise a typo in it would send its jobs to the one cluster left.
        let all = &site.config.clusters;
        let counted = all.iter().filter(|(name, cluster)| {
            let is_broken = cluster.file.is_err() && site.objection(&self.user, name).is_none();
            all.len() == 1 || is_broken || self.usable_cluster(site, name).is_ok()
        });
        let names: Vec<&str> = counted.map(|(name, _)| name.as_str()).collect();
        match names[..] {
            [only] => Ok((only.to_owned(), site.paths.clusters().display().to_string())),
            [] if all.is_empty() => Err(Config::no_clusters()),
            [] => Err(Problem::new(
                "no cluster can take jobs",
                "'onequeue clusters' gives each one's reason",
            )),
            _ => {
                let hint =
                    "name one with -M, or set ONEQUEUE_CLUSTER, or 'default' in onequeue.yml";
                Err(Problem::new(format!("no cluster is chosen among {}", names.join(", ")), hint))
            }
        }
    }

    /// Whether a job of this user's that names no cluster has somewhere to go.
    pub fn has_home_cluster(&self) -> bool {
        self.home_cluster(&self.site.get(), None).is_ok()
    }
}
