//! Decides whether a new job may go straight to Slurm, and to which cluster.

use onequeue_config::IdConflict;
use onequeue_model::dependency::Term;
use onequeue_model::{JobRef, NativeOption, tasks};
use onequeue_shims::Id;
use onequeue_slurm_syntax::sbatch::{COMMAND_LINE, Options};

use super::Refusal;
use super::site::{Cluster, Site, first_good};

/// Onequeue's own options, and those whose meaning or whose file Slurm's command would not get.
const NEED_THE_DAEMON: [&str; 11] = [
    "cluster-constraint",
    "copy-in",
    "copy-out",
    "export-file",
    "job-ids",
    "json",
    "no-local-files",
    "no-wait",
    "pbs",
    "route",
    "sge",
];

/// A job, as far as the decision needs it.
pub struct NewJob<'a> {
    /// The options from all sources.
    pub given: &'a [NativeOption],
    pub options: &'a Options,
    /// How many jobs the user has submitted without the daemon that the daemon has yet to adopt.
    pub noted_jobs: usize,
}

#[derive(Debug)]
pub struct Plan<'a> {
    pub cluster: Cluster<'a>,
    /// The options that the cluster's file adds or changes.
    pub added: Vec<String>,
    /// The name to give to `--clusters`, if the submit needs one.
    pub pin: Option<&'a str>,
    /// The jobs that the new one depends on, which have yet to be identified.
    pub parents: Vec<Id>,
}

/// Passes if nothing that the daemon alone enforces stands between this user and Slurm.
pub fn check_no_policy(site: &Site) -> Result<(), Refusal> {
    if site.config.policy.is_some() { Err(Refusal::Policy) } else { Ok(()) }
}

fn is_in_script(option: &NativeOption) -> bool {
    option.place != COMMAND_LINE && !option.place.starts_with('$')
}

fn check_options(job: &NewJob<'_>) -> Result<(), Refusal> {
    for option in job.given {
        match option.name.as_str() {
            "idempotency-key" => return Err(Refusal::HasIdempotencyKey),
            name if NEED_THE_DAEMON.contains(&name) => {
                return Err(Refusal::NeedsDaemon(name.to_owned()));
            }
            // Slurm would not print the job's id.
            "quiet" if is_in_script(option) => {
                return Err(Refusal::OptionInScript(option.name.clone()));
            }
            _ => {}
        }
    }
    // The daemon follows only so many tasks of an adopted array at once.
    match &job.options.array {
        Some((indices, _)) if indices.len() as usize > tasks::LISTED => {
            Err(Refusal::LargeArray(tasks::LISTED))
        }
        _ => Ok(()),
    }
}

/// A user who had used at most half of the quota may submit the other half.
fn check_quota(site: &Site, job: &NewJob<'_>) -> Result<(), Refusal> {
    let limit = site.config.settings.max_jobs_per_user;
    let tasks = job.options.array.as_ref().map_or(1, |(indices, _)| indices.len() as usize);
    let is_near = site.summary()?.users_near_quota.contains(&site.user.owner.uid)
        || job.noted_jobs + tasks > limit.div_ceil(2) as usize;
    if site.is_site && is_near { Err(Refusal::NearQuota(limit)) } else { Ok(()) }
}

fn parents(options: &Options) -> Result<Vec<Id>, Refusal> {
    let terms = options.dependency.iter().flat_map(|(dependency, _)| &dependency.terms);
    let parent = |term: &Term<JobRef>| match term {
        Term::On(_, parent) => {
            let name = parent.to_string();
            Id::parse(&name).ok_or(Refusal::Unidentified(name))
        }
        // A job of the same name may wait in Onequeue, or run on another cluster.
        Term::Singleton => Err(Refusal::NeedsDaemon("dependency=singleton".to_owned())),
    };
    terms.map(parent).collect()
}

/// Returns the words that give the job the cluster's own names and default options.
fn added_options(cluster: Cluster<'_>, given: &[NativeOption]) -> Result<Vec<String>, Refusal> {
    let wanted = cluster.file.name_map.options(given);
    if let Some(dropped) = given.iter().find(|own| wanted.iter().all(|kept| kept.name != own.name))
    {
        let cluster = cluster.name.to_owned();
        return Err(Refusal::OptionIsDropped { cluster, option: dropped.word() });
    }
    let is_new = |option: &&NativeOption| !given.contains(option) && option.addressee().is_none();
    Ok(wanted.iter().filter(is_new).map(NativeOption::word).collect())
}

fn plan_on<'a>(site: &'a Site, name: &str, job: &NewJob<'_>) -> Result<Plan<'a>, Refusal> {
    let cluster = site.cluster(name)?;
    let summary = site.summary_of(name)?;
    let name = name.to_owned();
    if summary.is_drained {
        return Err(Refusal::Drained(name));
    }
    if !site.shares_storage_with(cluster) {
        return Err(Refusal::OtherStorage(name));
    }
    match summary.free_ids.clone() {
        Ok(_) => {}
        Err(IdConflict::OwnIds) => return Err(Refusal::IdsNearOwn(name)),
        Err(IdConflict::Cluster(other)) => {
            return Err(Refusal::IdsNearCluster { cluster: name, other });
        }
    }
    // Only another --clusters overrides the script's, and Slurm takes none without accounting.
    let is_named_in_script =
        job.given.iter().any(|option| option.name == "clusters" && is_in_script(option));
    if is_named_in_script && !summary.has_accounting {
        return Err(Refusal::OptionInScript("clusters".to_owned()));
    }
    let pin = (summary.pins || is_named_in_script).then_some(summary.native_name.as_str());
    Ok(Plan {
        cluster,
        added: added_options(cluster, &job.options.native)?,
        pin: cluster.slurm.cluster.as_deref().or(pin),
        parents: parents(job.options)?,
    })
}

/// Chooses the cluster that `-M` names, or else the first of the user's home that can take the job.
pub fn plan<'a>(site: &'a Site, job: &NewJob<'_>) -> Result<Plan<'a>, Refusal> {
    check_no_policy(site)?;
    if let Some(why) = &site.user.why_not_ordinary {
        return Err(Refusal::NotAnOrdinaryUser(why.clone()));
    }
    check_options(job)?;
    let named = job.options.clusters.as_ref().map(|(list, _)| list.as_str());
    let names = site.named_or_home(named)?;
    if named.is_some_and(|list| list == "all" || names.len() > 1) {
        return Err(Refusal::SeveralClusters);
    }
    let plan = first_good(names.iter().map(|name| plan_on(site, name, job)))?;
    check_quota(site, job).map(|()| plan)
}

/// Passes if the id that the cluster is about to give out can be the job's id in the ledger too.
pub fn check_next_id(site: &Site, cluster: &str, next_id: Option<u64>) -> Result<(), Refusal> {
    match (&site.summary_of(cluster)?.free_ids, next_id) {
        (Ok(free), Some(id)) if free.contains(&id) => Ok(()),
        _ => Err(Refusal::NextIdNotFree(cluster.to_owned())),
    }
}
