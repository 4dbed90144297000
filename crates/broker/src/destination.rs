//! The clusters that a job may go to, by its options and the configuration alone.

use onequeue_config::{Config, Federation};
use onequeue_model::Problem;
use onequeue_model::route::{Routing, RuledOut};
use onequeue_model::text::suggestion;
use onequeue_slurm_syntax::sbatch::Options;

use crate::plan::Role;
use crate::site::{Followed, Site};
use crate::{Broker, Caller};

const ALL: &str = "all";

/// A name or a list of names, and where it was given.
pub(crate) type Named = (String, String);

/// Where a job is submitted from.
pub(crate) struct Origin<'a> {
    /// The submitter's `ONEQUEUE_CLUSTER`.
    pub login: Option<&'a str>,
    /// That is another host than the daemon's.
    pub is_remote: bool,
    /// It has files to be copied to other storage, or back.
    pub copies_files: bool,
}

impl Origin<'_> {
    /// The cluster whose login node it is. The daemon's host is none of a cluster behind SSH.
    fn cluster<'a>(&self, site: &'a Site) -> Option<&'a Followed> {
        site.clusters
            .get(self.login?)
            .filter(|it| self.is_remote || it.plan.file.submit_host.is_none())
    }

    pub fn storage<'a>(&self, site: &'a Site) -> Option<&'a str> {
        let is_here =
            |it: &&Followed| it.plan.role == Role::Configured && it.plan.file.submit_host.is_none();
        let mut labels = site.clusters.values().filter(is_here).map(|it| site.storage_of(it));
        let common =
            labels.next().flatten().filter(|first| labels.all(|label| label == Some(first)));
        let of_login = self.cluster(site).map(|it| site.storage_of(it));
        of_login.unwrap_or(site.config.settings.storage.as_deref().or(common))
    }
}

pub(crate) fn unknown_cluster(site: &Site, name: &str) -> Problem {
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

/// A cluster's file wins over a federation of its name.
pub(crate) fn federation<'a>(site: &'a Site, name: &str) -> Option<&'a Federation> {
    let federation = site.config.settings.federations.as_ref()?.get(name);
    federation.filter(|_| !site.config.clusters.contains_key(name))
}

/// Slurm's rule: the cluster has one of the features, or with `!` none of them.
fn has_features(constraint: &str, features: &[String]) -> bool {
    let (negated, list) =
        constraint.strip_prefix('!').map_or((false, constraint), |list| (true, list));
    list.split(',').any(|wanted| features.iter().any(|feature| feature == wanted.trim())) != negated
}

/// The clusters that names stand for.
#[derive(Default)]
struct Choice<'a> {
    /// In order, each with whether it was itself named.
    clusters: Vec<(&'a str, bool)>,
    first_federation: Option<&'a Federation>,
}

impl<'a> Choice<'a> {
    fn add_cluster(&mut self, name: &'a str, named: bool) {
        match self.clusters.iter_mut().find(|(known, _)| *known == name) {
            Some((_, was_named)) => *was_named |= named,
            None => self.clusters.push((name, named)),
        }
    }

    fn add_federation(&mut self, federation: &'a Federation) {
        self.first_federation.get_or_insert(federation);
        federation.clusters.iter().for_each(|member| self.add_cluster(member, false));
    }

    fn add(&mut self, site: &'a Site, name: &'a str, place: &str) -> Result<(), Problem> {
        match federation(site, name) {
            Some(federation) if federation.clusters.is_empty() => {
                let hint = "list its members under 'clusters' in onequeue.yml";
                return Err(
                    Problem::new(format!("the federation {name} has no clusters"), hint).at(place)
                );
            }
            Some(federation) => self.add_federation(federation),
            None if site.config.clusters.contains_key(name) => self.add_cluster(name, true),
            None => return Err(unknown_cluster(site, name).at(place)),
        }
        Ok(())
    }
}

impl Broker {
    /// The configured cluster of that name, or why it takes no jobs.
    pub(crate) fn usable<'a>(
        &self,
        site: &'a Site,
        caller: &Caller,
        name: &str,
    ) -> Result<&'a Followed, Problem> {
        let cluster = site.config.clusters.get(name).ok_or_else(|| unknown_cluster(site, name))?;
        let closed = |why| Problem::new(why, "ask the site's admins for access");
        // This comes first, since a fault of the file would tell of its contents.
        if let Some(why) = site.objection(&caller.person, name) {
            return Err(closed(why));
        }
        let file = cluster.file.as_ref().map_err(Problem::clone)?;
        file.scheduler.as_ref().map_err(Problem::clone)?;
        let followed = site.clusters.get(name).filter(|it| it.plan.role == Role::Configured);
        followed.ok_or_else(|| closed("the daemon does not follow it".to_owned()))
    }

    /// The same, but a cluster's ACLs are about jobs, and keep no admin from it.
    pub(crate) fn accessible<'a>(
        &self,
        site: &'a Site,
        caller: &Caller,
        name: &str,
    ) -> Result<&'a Followed, Problem> {
        match site.clusters.get(name) {
            Some(followed) if caller.is_admin && followed.plan.role == Role::Configured => {
                Ok(followed)
            }
            _ => self.usable(site, caller, name),
        }
    }

    /// Where a job goes that names no cluster. `login` is the submitter's `ONEQUEUE_CLUSTER`.
    pub(crate) fn home(
        &self,
        site: &Site,
        caller: &Caller,
        login: Option<&str>,
    ) -> Result<Named, Problem> {
        let from_login = login.map(|name| (name.to_owned(), "$ONEQUEUE_CLUSTER".to_owned()));
        let default = site.config.settings.default.clone();
        if let Some(home) =
            from_login.or(default.map(|it| (it, self.paths.settings().display().to_string())))
        {
            return Ok(home);
        }
        // A broken file counts, or a slip in it would send its jobs to the one that is left.
        let all = &site.config.clusters;
        let counted = all.iter().filter(|(name, it)| {
            let is_broken = it.file.is_err() && site.objection(&caller.person, name).is_none();
            is_broken || self.usable(site, caller, name).is_ok()
        });
        let mut names: Vec<&str> = counted.map(|(name, _)| name.as_str()).collect();
        names.extend(all.keys().map(String::as_str).filter(|_| all.len() == 1).skip(names.len()));
        match names[..] {
            [only] => Ok((only.to_owned(), self.paths.clusters().display().to_string())),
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

    /// Whether a job of the caller's that names no cluster has somewhere to go.
    pub fn has_home(&self, caller: &Caller) -> bool {
        self.home(&self.site(), caller, None).is_ok()
    }

    /// The job's candidates, and those of its clusters that the configuration rules out.
    pub(crate) fn destinations(
        &self,
        site: &Site,
        caller: &Caller,
        options: &Options,
        origin: &Origin<'_>,
    ) -> Result<Routing, Problem> {
        let (home, mut choice) = (self.home(site, caller, origin.login), Choice::default());
        let source = match &options.clusters {
            None => {
                let (home, place) = home.as_ref().map_err(Problem::clone)?;
                choice.add(site, home, place)?;
                format!("its home, {home}")
            }
            Some((list, place)) => {
                for name in list.split(',').map(str::trim) {
                    match (name, &home) {
                        (ALL, Ok((home, place))) => {
                            let federations = site.config.settings.federations().map(|(_, it)| it);
                            choice.add(site, home, place)?;
                            federations
                                .filter(|it| it.clusters.contains(home))
                                .for_each(|it| choice.add_federation(it));
                        }
                        (ALL, Err(Problem { hint, .. })) => {
                            let message = "'all' means the job's home and its federations, and there is no home";
                            return Err(Problem::new(message, hint).at(place));
                        }
                        _ => choice.add(site, name, place)?,
                    }
                }
                match onequeue_policy::has_set(place) {
                    true => format!("the submit policy's choice, {list}"),
                    false => format!("-M {list}"),
                }
            }
        };

        let route =
            options.route.or(choice.first_federation.and_then(|it| it.route)).unwrap_or_default();
        let mut routing =
            Routing { route, source, resources: options.resources.clone(), ..Routing::default() };
        let domain = origin.storage(site);
        routing.origin_host = origin.cluster(site).and_then(|it| it.plan.file.submit_host.clone());
        for (name, named) in choice.clusters {
            let followed = match self.usable(site, caller, name) {
                Ok(followed) => followed,
                Err(problem) => {
                    let problem =
                        Problem::new(format!("cannot take jobs: {problem}"), problem.hint);
                    routing.ruled_out.push(RuledOut::because(name, problem));
                    continue;
                }
            };
            let (needs_staging, features) =
                (site.storage_of(followed) != domain, &followed.plan.file.features);
            // A native federation knows its members' features itself.
            let constraint = options
                .cluster_constraint
                .as_ref()
                .filter(|_| followed.plan.reach(name).len() == 1);
            let objection = match constraint
                .filter(|(constraint, _)| !has_features(constraint, features))
            {
                Some((constraint, place)) => {
                    let has = if features.is_empty() {
                        "no features".into()
                    } else {
                        format!("the features {}", features.join(", "))
                    };
                    let known = site
                        .clusters
                        .values()
                        .flat_map(|it| &it.plan.file.features)
                        .map(String::as_str);
                    let guess =
                        suggestion(constraint, known.filter(|feature| feature != constraint));
                    let hint = format!(
                        "{guess}change --cluster-constraint, or name other clusters with -M"
                    );
                    let asks = Some(format!("the cluster features '{constraint}'"));
                    RuledOut {
                        asks,
                        ..RuledOut::because(
                            name,
                            Problem::new(format!("has {has}"), hint).at(place),
                        )
                    }
                }
                None if needs_staging && !named && !options.no_local_files => {
                    let hint = "name it with -M, or give --no-local-files if the job needs none";
                    RuledOut::because(
                        name,
                        Problem::new(
                            "is on other storage, so it does not see the job's files",
                            hint,
                        ),
                    )
                }
                None if needs_staging
                    && origin.copies_files
                    && followed.plan.file.submit_host.is_none() =>
                {
                    let why = "is on other storage, and has no submit_host to copy files through";
                    RuledOut::because(name, Problem::new(why, "leave out --copy-in and --copy-out"))
                }
                None => {
                    routing.needs_staging.extend(needs_staging.then(|| name.to_owned()));
                    routing.candidates.push(name.to_owned());
                    continue;
                }
            };
            routing.ruled_out.push(objection);
        }
        Ok(routing)
    }
}
