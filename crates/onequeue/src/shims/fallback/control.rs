//! `scancel`, `scontrol` and `sinfo` without the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use jiff::Timestamp;
use onequeue_model::control::JobAction;
use onequeue_shims::scontrol::{self, Request};
use onequeue_shims::{Environment, Id, Output, harmless, scancel, sinfo};
use onequeue_spool::directory;

use super::identify::{self, Located, Purpose, Target};
use super::site::Site;
use super::{Refusal, announce, host, new_job, slurm};
use crate::shims::to_strings;

/// The options of an update that Slurm would apply to Onequeue's wrapper and not to the user's script,
/// or that Onequeue decides itself.
const KEPT_BY_ONEQUEUE: [&str; 6] = ["array", "begin", "chdir", "error", "input", "output"];
const MAX_REFUSALS_SHOWN: usize = 10;

/// Returns the arguments without `-M`, and its value. Slurm may not know Onequeue's names for clusters.
pub fn without_clusters(
    words: &[String],
    environment: &Environment,
) -> Result<(Vec<String>, Option<String>), Refusal> {
    let mut named = environment.get("SLURM_CLUSTERS").filter(|list| !list.is_empty()).cloned();
    let mut rest = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let (option, value) = word.split_once('=').unwrap_or((word, ""));
        let is_long = option.len() > 3 && "--clusters".starts_with(option);
        match word.strip_prefix("-M") {
            Some("") => named = words.next().cloned(),
            Some(list) => named = Some(list.to_owned()),
            None if is_long && value.is_empty() => named = words.next().cloned(),
            None if is_long => named = Some(value.to_owned()),
            None => rest.push(word.clone()),
        }
    }
    // In a word such as -aM or -oMinMemory, only the command's own grammar can tell what the M is.
    let may_hide_it = |word: &&String| {
        let letters = word.strip_prefix('-').unwrap_or_default();
        letters.trim_start_matches(|letter: char| "adehlNQrsv".contains(letter)).starts_with('M')
            || letters.ends_with('M') && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
    };
    match rest.iter().find(may_hide_it) {
        Some(word) => Err(Refusal::BundledClusters(word.clone())),
        None => Ok((rest, named)),
    }
}

pub fn sinfo(site: &Site, words: &[OsString]) -> Result<Output, Refusal> {
    let words = to_strings(words);
    if let Err(usage_error) = sinfo::Query::read(&words, &site.environment, Timestamp::now())
        && !usage_error.needs_real
    {
        return Ok(usage_error);
    }
    let (words, named) = without_clusters(&words, &site.environment)?;
    slurm::exec(site, site.cluster_to_ask(named.as_deref())?, "sinfo", None, words)
}

/// Closes the gates of the jobs to cancel, and returns the native ids that are left to cancel on each
/// cluster. The gate tells the daemon of the cancel before the daemon could submit the job again.
fn close_gates(targets: Vec<(&Id, Target)>, output: &mut Output) -> BTreeMap<String, Vec<String>> {
    let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
    for (id, Target { cluster, native_id, gate }) in targets {
        let closed = gate.map_or(Ok(true), |(dir, index, attempt)| {
            directory::close_for_cancel(&dir, index, &attempt)
        });
        let why = match closed {
            Ok(true) => {
                by_cluster.entry(cluster).or_default().extend(native_id);
                continue;
            }
            Ok(false) => "it has just started or moved; try again".to_owned(),
            Err(error) => format!("its start gate cannot be closed: {error}"),
        };
        output.say(format_args!("scancel: error: Kill job error on job id {}: {why}", id.text));
        output.code = 1;
    }
    by_cluster
}

/// Fails with the reasons for which `scancel` leaves some of its jobs alone, if there are any.
fn left_alone(refusals: &[Refusal]) -> Output {
    let Some(first) = refusals.first() else { return Output::default() };
    let line = |refusal: &Refusal| format!("a job is left alone, because {refusal}");
    let others = refusals.iter().take(MAX_REFUSALS_SHOWN).skip(1);
    let output = others.fold(Output::unreachable("scancel", line(first)), |output, refusal| {
        output.failing(format_args!("scancel: {}", harmless(&line(refusal))))
    });
    match refusals.len().saturating_sub(MAX_REFUSALS_SHOWN) {
        0 => output,
        more => output.failing(format_args!("scancel: {more} more are left alone")),
    }
}

/// As in Slurm, one job that cannot be cancelled does not spare the others.
pub async fn scancel(site: &Site, words: &[OsString]) -> Result<Output, Refusal> {
    let query = scancel::Query::read(&to_strings(words), &site.environment, &site.user.owner.name);
    let query = match query {
        Ok(query) if query.has_filter => return Err(Refusal::Filter),
        Ok(query) => query,
        Err(output) if output.needs_real => return Err(Refusal::OnlyDaemonAnswers),
        Err(usage_error) => return Ok(usage_error),
    };
    let named = query.clusters.as_ref().map(|names| names.join(","));
    let directories = host::job_directories(site, &query.ids)?;
    let mut jobs = Vec::new();
    let mut refusals = Vec::new();
    for id in &query.ids {
        match identify::locate(site, id, named.as_deref(), &directories) {
            Ok(located) => jobs.push((id, located)),
            Err(refusal) => refusals.push(refusal),
        }
    }
    let purpose = if query.signal.is_some() { Purpose::Reach } else { Purpose::Cancel };
    let mut targets = Vec::new();
    for ((id, _), of_id) in jobs.iter().zip(slurm::targets(site, &jobs, purpose).await) {
        for target in of_id {
            match target {
                Ok(target) => targets.push((*id, target)),
                Err(refusal) => refusals.push(refusal),
            }
        }
    }
    refusals.dedup();
    if let (true, [only]) = (targets.is_empty(), &refusals[..]) {
        return Err(only.clone());
    }
    // Two ids can name the same job.
    let mut gates = BTreeSet::new();
    targets.retain(|(_, target)| target.gate.clone().is_none_or(|gate| gates.insert(gate)));
    let mut commands = BTreeMap::new();
    for name in targets.iter().map(|(_, target)| &target.cluster).collect::<BTreeSet<_>>() {
        commands.insert(name.clone(), slurm::command(site, site.cluster(name)?, "scancel", None)?);
    }

    let mut options = Vec::new();
    if let Some((signal, whom)) = query.signal {
        options.push(format!("--signal={signal}"));
        options.extend((whom != "steps").then(|| format!("--{whom}")));
    }
    options.extend(query.is_quiet.then(|| "--quiet".to_owned()));
    options.extend(query.is_verbose.then(|| "--verbose".to_owned()));
    let mut output = left_alone(&refusals);
    let mut native_ids = close_gates(targets, &mut output);
    for (cluster, mut command) in commands {
        announce("scancel", &cluster);
        let Some(ids) = native_ids.remove(&cluster).filter(|ids| !ids.is_empty()) else { continue };
        match command.args(&options).args(ids).status() {
            Ok(status) if status.success() => {}
            Ok(status) => {
                output.code = status.code().and_then(|code| code.try_into().ok()).unwrap_or(1);
            }
            Err(error) => output = output.failing(format_args!("scancel: error: {error}")),
        }
    }
    Ok(output)
}

/// Returns the ids that a request of `scontrol` names, and what it is to do to their jobs.
pub fn jobs_of(site: &Site, request: &Request) -> Result<(Vec<Id>, Purpose), Refusal> {
    let (names, purpose): (Vec<&str>, _) = match request {
        Request::Jobs(None) => return Err(Refusal::PartialListing),
        Request::Ping | Request::BatchScript(..) => return Err(Refusal::OnlyDaemonAnswers),
        Request::Nodes(_) | Request::Partitions(_) | Request::Config | Request::Real(None) => {
            (Vec::new(), Purpose::Reach)
        }
        Request::Jobs(Some(list)) => (list.split(',').collect(), Purpose::Reach),
        Request::Real(Some(list)) => (list.split(',').collect(), Purpose::Change),
        Request::Control(JobAction::Requeue, names) => {
            (names.iter().map(String::as_str).collect(), Purpose::Reach)
        }
        Request::Control(_, names) => (names.iter().map(String::as_str).collect(), Purpose::Change),
        Request::Update(list, _) => {
            new_job::check_no_policy(site)?;
            (list.split(',').collect(), Purpose::Change)
        }
    };
    // A list of tasks has commas too.
    let names = names.join(",");
    let names = match Id::parse(&names) {
        Some(_) => vec![names.as_str()],
        None => names.split_terminator(',').collect(),
    };
    let id = |name: &str| Id::parse(name).ok_or_else(|| Refusal::Unidentified(name.to_owned()));
    Ok((names.into_iter().map(id).collect::<Result<_, _>>()?, purpose))
}

/// Passes if Slurm's own update does to the located job what the daemon's would.
pub fn check_update(site: &Site, words: &[String], located: &Located<'_>) -> Result<(), Refusal> {
    // Slurm reports the words that cannot be read.
    let Ok(changes) = scontrol::update::changes(words) else { return Ok(()) };
    let is_own = matches!(located, Located::Own(_));
    for option in &changes.options {
        let mut is_renamed = false;
        for name in located.clusters() {
            let asked = std::slice::from_ref(option);
            is_renamed |= !site.cluster(name)?.file.name_map.options(asked).contains(option);
        }
        if is_renamed
            || option.name == "dependency"
            || (is_own && KEPT_BY_ONEQUEUE.contains(&option.name.as_str()))
        {
            return Err(Refusal::UpdateNeedsDaemon(option.place.clone()));
        }
    }
    Ok(())
}

/// Replaces the ids in each operand that is a list of ids, with or without `JobId=` before it.
pub fn with_native_ids(words: &[String], native_ids: &BTreeMap<&str, String>) -> Vec<String> {
    let translate = |word: &String| {
        let (key, list) = word.split_at(word.find('=').map_or(0, |at| at + 1));
        let is_job_key = key.len() > 3 && "jobid".starts_with(&key[..key.len() - 1].to_lowercase());
        let each = || {
            let ids = list.split(',').map(|id| native_ids.get(id).cloned());
            Some(ids.collect::<Option<Vec<_>>>()?.join(","))
        };
        match native_ids.get(list).cloned().or_else(each) {
            Some(list) if key.is_empty() || is_job_key => format!("{key}{list}"),
            _ => word.clone(),
        }
    };
    words.iter().map(translate).collect()
}

pub async fn scontrol(site: &Site, words: &[OsString]) -> Result<Output, Refusal> {
    let words = to_strings(words);
    let query = scontrol::Query::read(&words, &site.environment, Timestamp::now());
    let request = query.map_err(|_| Refusal::OnlyDaemonAnswers)?.request;
    let (ids, purpose) = jobs_of(site, &request)?;
    let (words, named) = without_clusters(&words, &site.environment)?;
    if ids.is_empty() {
        return slurm::exec(site, site.cluster_to_ask(named.as_deref())?, "scontrol", None, words);
    }

    let directories = host::job_directories(site, &ids)?;
    let mut jobs = Vec::new();
    for id in &ids {
        let located = identify::locate(site, id, named.as_deref(), &directories)?;
        if let Request::Update(_, changes) = &request {
            check_update(site, changes, &located)?;
        }
        jobs.push((id, located));
    }
    let mut clusters = BTreeSet::new();
    let mut native_ids = BTreeMap::new();
    for (id, targets) in ids.iter().zip(slurm::targets(site, &jobs, purpose).await) {
        let mut list = Vec::new();
        for target in targets {
            let Target { cluster, native_id, .. } = target?;
            clusters.insert(cluster);
            list.extend(native_id);
        }
        // `show job` takes one id.
        if matches!(request, Request::Jobs(_)) && list.len() > 1 {
            return Err(Refusal::PartialListing);
        }
        native_ids.insert(id.text.as_str(), list.join(","));
    }
    let [cluster] = Vec::from_iter(&clusters)[..] else {
        return Err(Refusal::JobsOnSeveralClusters);
    };
    let translated = with_native_ids(&words, &native_ids);
    // An id in a form that the translation missed would reach whichever job has that number in Slurm.
    let again = scontrol::Query::read(&translated, &site.environment, Timestamp::now());
    let (sent, _) = jobs_of(site, &again.map_err(|_| Refusal::OnlyDaemonAnswers)?.request)?;
    let is_intended = |id: &&Id| {
        native_ids
            .values()
            .any(|list| *list == id.text || list.split(',').any(|one| one == id.text))
    };
    if let Some(id) = sent.iter().find(|id| !is_intended(id)) {
        return Err(Refusal::Unidentified(id.text.clone()));
    }
    slurm::exec(site, site.cluster(cluster)?, "scontrol", None, translated)
}
