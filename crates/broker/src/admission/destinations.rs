//! Works out which clusters a job may go to, from its options and the configuration alone.

use onequeue_config::Federation;
use onequeue_model::Problem;
use onequeue_model::routing::{Routing, RuledOut};
use onequeue_model::text::suggestion;
use onequeue_slurm_syntax::sbatch::Options;

use super::Admission;
use crate::access::Caller;
use crate::clusters::{ManagedCluster, Role, SiteSnapshot, federation, unknown_cluster};

const ALL: &str = "all";

/// Where a job is submitted from.
pub struct Origin<'a> {
    /// The submitter's `ONEQUEUE_CLUSTER`.
    pub login: Option<&'a str>,
    /// The cluster of the job that submits this one.
    pub job_cluster: Option<&'a str>,
    /// The job comes from another host than the daemon's.
    pub is_remote: bool,
    /// The job has `--copy-in` or `--copy-out` files.
    pub copies_files: bool,
}

impl Origin<'_> {
    /// Returns the cluster whose login node the job comes from. The daemon's own host never counts
    /// as a login node of a cluster that is reached by SSH.
    fn cluster<'a>(&self, site: &'a SiteSnapshot) -> Option<&'a ManagedCluster> {
        site.clusters
            .get(self.job_cluster.or(self.login)?)
            .filter(|managed| self.is_remote || managed.spec.file.submit_host.is_none())
    }

    pub fn storage<'a>(&self, site: &'a SiteSnapshot) -> Option<&'a str> {
        let is_here = |managed: &&ManagedCluster| {
            managed.spec.role == Role::Configured && managed.spec.file.submit_host.is_none()
        };
        let mut labels =
            site.clusters.values().filter(is_here).map(|managed| site.storage_of(managed));
        let common =
            labels.next().flatten().filter(|first| labels.all(|label| label == Some(first)));
        let of_login = self.cluster(site).map(|managed| site.storage_of(managed));
        of_login.unwrap_or(site.config.settings.storage.as_deref().or(common))
    }
}

/// Applies Slurm's rule for `--cluster-constraint`: the cluster must have one of the listed
/// features, or with a leading `!` none of them.
fn has_features(constraint: &str, features: &[String]) -> bool {
    let (negated, list) =
        constraint.strip_prefix('!').map_or((false, constraint), |list| (true, list));
    list.split(',').any(|wanted| features.iter().any(|feature| feature == wanted.trim())) != negated
}

/// The clusters that a list of cluster and federation names expands to.
#[derive(Default)]
struct Choice<'a> {
    /// The clusters in order. The flag is true if the cluster was named itself and not through a
    /// federation.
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

    fn add_each(
        &mut self,
        site: &'a SiteSnapshot,
        list: &'a str,
        place: &str,
    ) -> Result<(), Problem> {
        list.split(',').try_for_each(|name| self.add(site, name.trim(), place))
    }

    fn add(&mut self, site: &'a SiteSnapshot, name: &'a str, place: &str) -> Result<(), Problem> {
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

impl Admission {
    /// Returns the job's candidate clusters, and the reasons for those that the configuration rules
    /// out.
    pub(crate) fn destinations(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        options: &Options,
        origin: &Origin<'_>,
    ) -> Result<Routing, Problem> {
        let home = caller.home_cluster(site, origin.login);
        let mut choice = Choice::default();
        let source = match &options.clusters {
            None => {
                let (home, place) = home.as_ref().map_err(Problem::clone)?;
                choice.add_each(site, home, place)?;
                format!("its home, {home}")
            }
            Some((list, place)) => {
                for name in list.split(',').map(str::trim) {
                    match (name, &home) {
                        (ALL, Ok((home, place))) => {
                            let federations = site
                                .config
                                .settings
                                .federations()
                                .map(|(_, federation)| federation);
                            choice.add_each(site, home, place)?;
                            let is_home = |name: &String| home.split(',').any(|home| home == name);
                            federations
                                .filter(|federation| federation.clusters.iter().any(is_home))
                                .for_each(|federation| choice.add_federation(federation));
                        }
                        (ALL, Err(Problem { hint, .. })) => {
                            let message = "'all' means the job's home and its federations, and there is no home";
                            return Err(Problem::new(message, hint).at(place));
                        }
                        _ => choice.add(site, name, place)?,
                    }
                }
                match onequeue_policy::is_policy_place(place) {
                    true => format!("the submit policy's choice, {list}"),
                    false => format!("-M {list}"),
                }
            }
        };

        let route = options
            .route
            .or(choice.first_federation.and_then(|federation| federation.route))
            .unwrap_or_default();
        let mut routing =
            Routing { route, source, resources: options.resources.clone(), ..Routing::default() };
        let domain = origin.storage(site);
        routing.origin_host =
            origin.cluster(site).and_then(|managed| managed.spec.file.submit_host.clone());
        for (name, named) in choice.clusters {
            let managed = match caller.usable_cluster(site, name) {
                Ok(managed) => managed,
                Err(problem) => {
                    let problem =
                        Problem::new(format!("cannot take jobs: {problem}"), problem.hint);
                    routing.ruled_out.push(RuledOut::because(name, problem));
                    continue;
                }
            };
            let needs_staging = site.storage_of(managed) != domain;
            let features = &managed.spec.file.features;
            // A Slurm federation checks its members' features itself, so the constraint is passed
            // on to it.
            let constraint =
                options.cluster_constraint.as_ref().filter(|_| managed.spec.reach(name).len() == 1);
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
                        .flat_map(|other| &other.spec.file.features)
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
                    && managed.spec.file.submit_host.is_none() =>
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
