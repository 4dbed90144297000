//! Routes a job that Slurm's own command has to submit, such as `salloc`. The policy, drains and
//! access rules apply as to any job. The job is adopted once its cluster lists it.

use std::sync::Arc;

use onequeue_api::Submission;
use onequeue_model::dependency::Term;
use onequeue_model::routing::{self, RuledOut};
use onequeue_model::{ErrorKind, Job, NativeOption, Problem, RequestError};

use super::Admission;
use super::build_job::{Draft, SubmitNotes};
use super::submit::parse_submission;
use crate::access::Caller;
use crate::clusters::{Recency, SiteSnapshot};

pub struct Allocation {
    pub cluster: String,
    /// For each component, the options that the policy and the cluster's file add or change.
    pub added: Vec<Vec<String>>,
    /// The job could also have gone to a cluster that Slurm's own command cannot submit to.
    pub leaves_out_clusters: bool,
    /// The submit policy's messages for the user.
    pub messages: Vec<String>,
}

/// Returns why Slurm's command on the caller's host cannot submit to the cluster.
fn objection(site: &SiteSnapshot, caller: &Caller, name: &str) -> Option<RuledOut> {
    let managed = site.clusters.get(name)?;
    let (why, hint) = match (&managed.spec.file.submit_host, managed.outage_or_drain()) {
        _ if !managed.cluster.adapter.is_slurm() => (
            "is not a Slurm cluster".to_owned(),
            "use sbatch, or 'onequeue run --pty' for a shell".to_owned(),
        ),
        // A client on another host may well be on the submit host.
        (Some(host), _) if !caller.is_remote => {
            (format!("has its commands on {host}"), "run the command there".to_owned())
        }
        (_, Some(why)) => (why.to_string(), "try again later, or name another with -M".to_owned()),
        _ => return None,
    };
    Some(RuledOut::because(name, Problem::new(why, hint)))
}

impl Admission {
    /// Chooses one cluster for all components of a job. Only a heterogeneous job has several.
    pub async fn allocate(
        self: &Arc<Self>,
        caller: &Caller,
        components: &[Submission],
    ) -> Result<Allocation, RequestError> {
        self.clusters.reload().await;
        let site = self.clusters.await_first_polls().await;
        let mut notes = SubmitNotes::default();
        let mut drafts = Vec::new();
        for submission in components {
            let batch = parse_submission(caller, submission, None)?;
            let given = batch.options.native.clone();
            let mut own = SubmitNotes::default();
            let draft =
                self.draft(&site, caller, submission, batch, Recency::Fresh, &mut own).await;
            notes.absorb(SubmitNotes { warnings: Vec::new(), ..own });
            drafts.push((draft.map_err(|error| notes.added_to(error))?, given));
        }
        let Some((Draft { job, .. }, _)) = drafts.first() else {
            return Err(ErrorKind::Invalid.because("no job is described", "give its options"));
        };
        let mut routing = (*job.routing).clone();
        for other in drafts.iter().skip(1).map(|(draft, _)| &draft.job.routing) {
            routing.candidates.retain(|name| other.candidates.contains(name));
            routing.ruled_out.extend(other.ruled_out.iter().cloned());
        }
        let possible = routing.candidates.len();
        for name in std::mem::take(&mut routing.candidates) {
            let drain_ahead = drafts.iter().find_map(|(draft, _)| {
                let why = self.clusters.drain_ahead(&site, &draft.job.routing, &name)?;
                let hint = "ask for less time with -t, or name another cluster with -M";
                Some(RuledOut::because(&name, Problem::new(why.to_string(), hint)))
            });
            let objection = objection(&site, caller, &name).or(drain_ahead);
            match objection.or(self.unknown_parent(job, &name).await?) {
                Some(objection) => routing.ruled_out.push(objection),
                None => routing.candidates.push(name),
            }
        }
        self.clusters.await_loads(&site, &routing.candidates).await;
        let estimates = self.estimates_for(&site, &routing, onequeue_clock::wall());
        let chosen = estimates.into_iter().find(|estimate| estimate.is_chosen);
        let chosen =
            chosen.map(|estimate| estimate.cluster).or(routing.candidates.first().cloned());
        let Some(managed) = chosen.and_then(|name| site.clusters.get(&name)) else {
            return Err(ErrorKind::Refused.of(routing::refusal(&routing.ruled_out)));
        };
        let added = |(draft, given): &(Draft, Vec<NativeOption>)| {
            changes(given, &managed.spec.file.name_map.options(&draft.request.options))
        };
        let added = drafts.iter().map(added).collect::<Result<_, _>>()?;
        Ok(Allocation {
            cluster: managed.cluster.name.clone(),
            added,
            leaves_out_clusters: routing.candidates.len() < possible,
            messages: notes.messages,
        })
    }

    /// Returns an objection unless the cluster knows each of the job's parents by the id that users
    /// see. Slurm would take any other id for that of a job which has ended.
    async fn unknown_parent(
        &self,
        job: &Job,
        name: &str,
    ) -> Result<Option<RuledOut>, RequestError> {
        for term in job.dependency.iter().flat_map(|dependency| &dependency.terms) {
            let Term::On(_, parent) = term else { continue };
            let Some(whole) = self.jobs.ledger.job(parent.id).await? else { continue };
            let first = onequeue_model::early_submit::task_ids(&whole).next().unwrap_or(whole.id);
            let is_known = self.jobs.ledger.job(first).await?.is_some_and(|job| {
                job.submitted_to == name && job.offered_number() == Some(job.group_number())
            });
            if !is_known {
                let why = format!("does not know job {} by that id", parent.label);
                let hint = format!("run the command after 'onequeue wait {}'", parent.label);
                return Ok(Some(RuledOut::because(name, Problem::new(why, hint))));
            }
        }
        Ok(None)
    }
}

/// Returns the words that turn the `given` options into the `wanted` ones when they are appended.
fn changes(given: &[NativeOption], wanted: &[NativeOption]) -> Result<Vec<String>, RequestError> {
    let is_dropped = |option: &&NativeOption| wanted.iter().all(|kept| kept.name != option.name);
    if let Some(option) = given.iter().find(is_dropped) {
        let message = format!("the site's settings do not allow {} here", option.word());
        return Err(ErrorKind::Refused.because(message, "leave it out"));
    }
    // These two have only been made absolute.
    let is_new = |option: &&NativeOption| {
        !given.contains(option)
            && option.addressee().is_none()
            && !(matches!(&*option.name, "begin" | "deadline")
                && given.iter().any(|own| own.place == option.place))
    };
    Ok(wanted.iter().filter(is_new).map(NativeOption::word).collect())
}
