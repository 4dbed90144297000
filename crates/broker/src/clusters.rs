//! The clusters and the daemon as readers see them, and the choice of a cluster for a job.

use std::sync::Arc;

use onequeue_api as api;
use onequeue_config::Scheduler;
use onequeue_model::{Poll, Problem};

use crate::Broker;
use crate::plan::Role;
use crate::site::{Followed, Site};
use crate::view::whole_seconds;

pub(crate) fn unknown_cluster(site: &Site, name: &str) -> Problem {
    let names: Vec<&str> = site.config.clusters.keys().map(String::as_str).collect();
    let near = names.iter().find(|known| strsim::osa_distance(known, &name.to_lowercase()) < 3);
    let guess = near.map(|near| format!("did you mean {near}? ")).unwrap_or_default();
    let hint = format!("{guess}the clusters are {}", names.join(", "));
    Problem::new(format!("there is no cluster named '{name}'"), hint)
}

/// Signs that a cluster's file does not do what its writer meant.
pub(crate) fn doubts(site: &Site, Followed { plan, cluster }: &Followed) -> Vec<Problem> {
    let (name, hint) = (&cluster.name, "give each file its own 'conf' or 'cluster', or remove one");
    let twin = plan.twin.iter().map(|twin| format!("{name} and {twin} reach the same controller"));
    let unaimed = matches!(&plan.scheduler, Scheduler::Slurm(it)
        if it.conf.is_none() && it.cluster.is_none() && it.bin.is_none() && it.env.is_empty());
    let reached = (plan.description.iter())
        .filter(|it| {
            unaimed && site.config.clusters.len() > 1 && !it.name.eq_ignore_ascii_case(name)
        })
        .map(|it| {
            format!("{name} reaches this host's own Slurm cluster, which is named {}", it.name)
        });
    let own = twin.chain(reached).map(|message| Problem::new(message, hint));
    plan.file.warnings.iter().cloned().chain(own).collect()
}

fn reach(poll: &Poll) -> (Option<bool>, Option<String>) {
    match poll {
        Poll::NotAsked => (None, Some("it has not answered yet".to_owned())),
        Poll::Answered(_) => (Some(true), None),
        Poll::Silent(why) => (Some(false), Some(why.clone())),
    }
}

impl Broker {
    /// The configured cluster of that name, or why it takes no jobs.
    fn usable<'a>(&self, site: &'a Site, name: &str) -> Result<&'a Followed, Problem> {
        let cluster = site.config.clusters.get(name).ok_or_else(|| unknown_cluster(site, name))?;
        let file = cluster.file.as_ref().map_err(Problem::clone)?;
        file.scheduler.as_ref().map_err(Problem::clone)?;
        let followed = site.clusters.get(name).filter(|it| it.plan.role == Role::Configured);
        followed.ok_or_else(|| {
            let objection = file.acls.iter().find_map(|acl| acl.objection(&self.groups));
            Problem::new(objection.unwrap_or_default(), "ask the site's admins for access")
        })
    }

    /// The cluster for a job. `asked` is the user's choice, with where it was made.
    pub(crate) fn choose<'a>(
        &self,
        site: &'a Site,
        asked: Option<(String, String)>,
    ) -> Result<&'a Followed, Problem> {
        let settings = &site.config.settings;
        let default =
            settings.default.clone().map(|it| (it, self.paths.settings().display().to_string()));
        let names = || site.config.clusters.keys();
        // A broken file counts, or a slip in it would send its jobs to the one that is left.
        let counts = |name: &&String| {
            self.usable(site, name).is_ok() || site.config.clusters[*name].file.is_err()
        };
        let usable: Vec<&String> = names().filter(counts).collect();
        let (name, place) = match (asked.or(default), &usable[..], &names().collect::<Vec<_>>()[..])
        {
            (Some((name, place)), ..) => (name, Some(place)),
            (None, [only], _) | (None, [], [only]) => ((*only).clone(), None),
            (None, [], _) => {
                let hint = "'onequeue clusters' gives each one's reason";
                return Err(Problem::new("no cluster can take jobs", hint));
            }
            (None, several, _) => {
                let several: Vec<&str> = several.iter().map(|name| name.as_str()).collect();
                let message = format!("no cluster is chosen among {}", several.join(", "));
                let hint =
                    "name one with -M, or set ONEQUEUE_CLUSTER, or 'default' in onequeue.yml";
                return Err(Problem::new(message, hint));
            }
        };
        let federation = settings.federations.as_ref().is_some_and(|all| all.contains_key(&name));
        if site.config.clusters.contains_key(&name) {
            return self.usable(site, &name).map_err(|problem| Problem {
                message: format!("{name} cannot take jobs: {}", problem.message),
                ..problem
            });
        }
        let problem = if federation || name == "all" || name.contains(',') {
            let message = format!("a choice among several clusters ('{name}') is not supported");
            Problem::new(message, "name one cluster")
        } else {
            unknown_cluster(site, &name)
        };
        Err(Problem { place, ..problem })
    }

    pub async fn clusters(self: &Arc<Self>) -> Vec<api::Cluster> {
        self.reload().await;
        let site = self.warmed_up().await;
        site.config
            .clusters
            .iter()
            .map(|(name, config)| self.cluster(&site, name, config))
            .collect()
    }

    fn cluster(&self, site: &Site, name: &str, config: &onequeue_config::Cluster) -> api::Cluster {
        let (file, usable) = (config.file.as_ref().ok(), self.usable(site, name));
        let followed = usable.as_ref().ok();
        let heard = followed.map(|it| it.cluster.heard.read().clone()).unwrap_or_default();
        let description = followed.and_then(|it| it.plan.description.as_ref());
        let ((reachable, reason), hint) = match &usable {
            Ok(_) => {
                let silent = matches!(heard.poll, Poll::Silent(_));
                let hint = "its jobs keep their last known state; if this lasts, check its file";
                (reach(&heard.poll), silent.then(|| hint.to_owned()))
            }
            Err(Problem { message, place, hint }) => {
                let place = place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
                ((Some(false), Some(place + message)), Some(hint.clone()))
            }
        };
        let warnings = match followed {
            Some(followed) => doubts(site, followed).into_iter(),
            None => file.map(|file| file.warnings.clone()).unwrap_or_default().into_iter(),
        };
        let siblings = (followed.iter().flat_map(|it| it.plan.members.values()))
            .filter_map(|member| site.clusters.get(member))
            .filter(|member| matches!(member.plan.role, Role::Sibling { .. }))
            .map(|Followed { cluster, .. }| {
                let (reachable, reason) = reach(&cluster.poll());
                let last_seen = cluster.heard.read().last_seen.map(whole_seconds);
                api::Sibling { name: cluster.name.clone(), reachable, reason, last_seen }
            });
        let jobs = self.ledger.open_jobs(|job| job.cluster == name && !job.state.is_final());
        let count = |waiting| jobs.iter().filter(|job| job.state.is_waiting() == waiting).count();
        api::Cluster {
            name: name.to_owned(),
            title: file.and_then(|file| file.title.clone()),
            adapter: file.and_then(|file| file.adapter.clone()),
            reachable,
            usable: usable.is_ok(),
            reason,
            hint,
            last_seen: heard.last_seen.map(whole_seconds),
            features: file.map(|file| file.features.clone()).unwrap_or_default(),
            native_name: description.map(|it| it.name.clone()),
            version: description.and_then(|it| it.version.clone()),
            capacity: heard.capacity.filter(|_| reachable == Some(true)).map(|it| api::Capacity {
                nodes: it.nodes,
                cpus: it.cpus,
                idle_cpus: it.idle_cpus,
            }),
            running: count(false).try_into().unwrap_or(u32::MAX),
            waiting: count(true).try_into().unwrap_or(u32::MAX),
            siblings: siblings.collect(),
            warnings: warnings.chain(config.broken_edit.clone()).map(Into::into).collect(),
        }
    }

    pub async fn status(self: &Arc<Self>) -> api::Status {
        self.reload().await;
        let config = &self.site().config;
        let not_in_force = |problem: &Problem| Problem {
            message: format!(
                "{}; the configuration from before this edit stays in force",
                problem.message
            ),
            ..problem.clone()
        };
        let ledger = self.ledger_trouble.lock().clone().map(|error| Problem {
            message: format!("{error}; until it can be, the jobs' states may be out of date"),
            ..error.into()
        });
        api::Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            problems: config
                .broken
                .iter()
                .map(not_in_force)
                .chain(ledger)
                .map(Into::into)
                .collect(),
            warnings: config.warnings.iter().cloned().map(Into::into).collect(),
        }
    }
}
