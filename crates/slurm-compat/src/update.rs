//! `scontrol update` of a job.

use std::collections::HashSet;
use std::sync::Arc;

use onequeue_adapters::capabilities::JobUpdate;
use onequeue_broker::admission::PolicyInput;
use onequeue_broker::clusters::Recency;
use onequeue_broker::query::ClusterScope;
use onequeue_model::control::Update;
use onequeue_model::dependency::{Dependency, Term};
use onequeue_model::{
    ErrorKind, Job, JobId, NativeOption, Request, RequestError, State, TimeLimit,
};
use onequeue_shims::scontrol::update;
use onequeue_shims::{Output, harmless};
use onequeue_slurm_syntax::sbatch::{self, COMMAND_LINE, Options};
use onequeue_slurm_syntax::units;

use crate::Shim;
use crate::ids::Found;
use crate::scontrol::{FINISHED, STARTED};

/// A time limit such as `+30` is relative to the present one.
fn make_absolute(option: &mut NativeOption, job: &Job) {
    let minutes = |limit| {
        if let Some(TimeLimit::Minutes(minutes)) = limit { Some(i64::from(minutes)) } else { None }
    };
    let Some((sign, more)) = option.value.as_deref().and_then(|it| it.split_at_checked(1)) else {
        return;
    };
    if let Some((now, more)) =
        minutes(job.placement.time_limit).zip(minutes(units::time_limit(more)))
        && matches!(sign, "+" | "-")
    {
        option.value = Some((now + if sign == "+" { more } else { -more }).max(1).to_string());
    }
}

impl Shim<'_> {
    /// The job's request with these options, if the policy and a cluster still take it.
    async fn amended(&self, job: &Job, options: &[NativeOption]) -> Result<Request, String> {
        let Self { broker, site, .. } = self;
        let request = broker.jobs.ledger.request(job).await;
        let request =
            request.map_err(|it| it.to_string())?.ok_or("the ledger has lost its script")?;
        let merged = |request: &Request| {
            let given = sbatch::merge([request.options.clone(), options.to_vec()]);
            let read = given.and_then(|given| Ok((Options::of(&given)?, given)));
            read.map_err(|it| it.fault.to_string())
        };
        let (read, given) = merged(&request)?;
        let mut changed =
            Request { options: read.native.clone(), resources: read.resources.clone(), ..request };
        for variant in changed.variants.values_mut() {
            let (read, _) = merged(variant)?;
            (variant.options, variant.resources) = (read.native, read.resources);
        }
        let login = changed
            .environment
            .get("ONEQUEUE_CLUSTER")
            .map(|it| String::from_utf8_lossy(it).into_owned());
        let (script, arguments, environment) =
            (&changed.script, &changed.arguments, &changed.environment);
        let input = PolicyInput {
            options: read,
            given,
            name: &job.name,
            directory: &job.workdir,
            script,
            arguments,
            environment,
            login: login.as_deref(),
        };
        let owner =
            broker.callers.for_owner(job, self.caller).await.map_err(|it| it.problem.message)?;
        let judged = broker
            .admission
            .apply_policy(site, &owner, input)
            .await
            .map_err(|it| it.message)?
            .options
            .native;
        if let Some(option) =
            options.iter().find(|new| !judged.iter().any(|it| it.word() == new.word()))
        {
            return Err(format!("The site's policy does not allow {}", option.word()));
        }
        let mut routing = (*job.routing).clone();
        broker
            .admission
            .admit(site, &mut routing, &changed, Recency::Fresh)
            .await
            .map_err(|it| [vec![it.message], it.details].concat().join("; "))?;
        Ok(changed)
    }

    async fn change(
        &self,
        Found { entries, names }: Found,
        mut options: Vec<NativeOption>,
        words: &[String],
    ) -> Result<(), String> {
        let mut jobs: Vec<Arc<Job>> = entries.iter().map(|it| Arc::clone(&it.job)).collect();
        // Some of the named tasks may have no record yet.
        if entries.iter().any(|it| it.only.is_some() && it.job.is_array()) {
            let named = self.broker.query.named(self.caller, &names, false).await;
            jobs = named.map_err(|it| it.problem.message)?.into_values().map(|it| it.0).collect();
        }
        jobs.retain(|job| !job.state.is_final());
        let first = jobs.first().ok_or(FINISHED)?;
        options.iter_mut().filter(|it| it.name == "time").for_each(|it| make_absolute(it, first));
        let value =
            |name: &str| options.iter().rfind(|it| it.name == name).and_then(|it| it.value.clone());
        let mut change =
            Update { name: value("job-name"), comment: value("comment"), ..Update::default() };
        let (limit, dependency) = (value("array"), value("dependency"));
        let is_whole = jobs.iter().any(|job| job.is_array())
            || (first.array_id().is_none() && entries.iter().all(|it| it.only.is_none()));
        if first.is_adopted()
            && dependency.as_ref().is_some_and(|it| it.contains(|it: char| it.is_ascii_digit()))
        {
            return Err(format!(
                "Its dependency is {}'s own; use that cluster's scontrol",
                first.cluster
            ));
        } else if !first.is_adopted() && limit.is_some() && !is_whole {
            return Err("ArrayTaskThrottle is for the whole array; name it by its id".to_owned());
        } else if !first.is_adopted() {
            options.retain(|it| !matches!(it.name.as_str(), "array" | "dependency"));
            Options::of(&options).map_err(|it| it.fault.to_string())?;
            let limit = limit
                .map(|it| it.parse().map_err(|_| format!("Invalid ArrayTaskThrottle value: {it}")));
            change.limit = limit.transpose()?.map(|it: u32| Some(it).filter(|it| *it > 0));
            if let Some(text) = dependency {
                jobs.iter().any(|job| job.state.is_waiting()).then_some(()).ok_or(STARTED)?;
                let parents = self.parents(&text).await.map_err(|it| it.problem.message)?;
                if self.leads_to(parents.as_ref(), &jobs).await? {
                    return Err("Circular job dependency".to_owned());
                }
                change.dependency = Some(parents);
            }
            let of_request: Vec<_> =
                options.iter().filter(|it| it.name != "job-name").cloned().collect();
            if !of_request.is_empty() {
                change.request = Some(self.amended(first, &of_request).await?).filter(|_| is_whole);
                if let Some(Request { options, resources, .. }) = &change.request {
                    change.attributes.extend(sbatch::particulars(options, resources));
                }
            }
        }
        let is_label =
            |option: &NativeOption| matches!(option.name.as_str(), "job-name" | "comment");
        let mut changes = Vec::new();
        for job in jobs.iter().filter(|job| is_whole || !job.is_array()) {
            let name_map = self
                .site
                .clusters
                .get(&job.submitted_to)
                .map(|it| it.spec.file.name_map.clone())
                .unwrap_or_default();
            let theirs = onequeue_model::routing::NameMap { options: Vec::new(), ..name_map }
                .options(&options);
            let words: Vec<String> = theirs.iter().filter_map(update::word).collect();
            let is_there = job.live_attempts().count() == 1 && !words.is_empty();
            let is_amended = is_there && self.amend(job, &JobUpdate::Update(words)).await?;
            let is_needed = !is_amended && (job.is_adopted() || !options.iter().all(is_label));
            let is_fixed =
                job.is_adopted() || !is_whole || (!job.state.is_waiting() && !job.is_array());
            if is_needed && is_fixed && (jobs.len() == 1 || !is_whole || job.is_adopted()) {
                return Err(format!(
                    "That cannot be changed on {} for a job that is {}",
                    job.submitted_to, job.state
                ));
            }
            changes.push((
                job.id,
                job.state.is_waiting() && (is_needed || matches!(change.dependency, Some(Some(_)))),
            ));
        }
        let (group, note) =
            (first.group(), format!("{} changed it: {:.500}", self.me(), words.join(" ")));
        let write = self.broker.jobs.ledger.write(move |transaction| {
            change
                .request
                .iter()
                .try_for_each(|request| transaction.put_request(group, request))?;
            changes.into_iter().try_for_each(|(id, remakes)| {
                transaction
                    .update(id, |job, now| ((), change.apply(job, remakes, &note, now)))
                    .map(drop)
            })
        });
        write.await.map_err(|error| error.to_string())?;
        jobs.iter().for_each(|job| self.site.attend_to(job));
        // So that the next listing has it.
        let clusters: Vec<&String> = jobs
            .iter()
            .filter(|job| job.state != State::Ending)
            .filter_map(|job| Some(&job.active_attempt()?.submitted_to))
            .take(1)
            .collect();
        self.broker.clusters.catch_up(&self.site, clusters.into_iter()).await;
        Ok(())
    }

    /// Whether one of the jobs is among the parents, or among theirs.
    async fn leads_to(&self, from: Option<&Dependency>, jobs: &[Arc<Job>]) -> Result<bool, String> {
        let parents = |dependency: Option<&Dependency>| -> Vec<JobId> {
            let parent = |term: &Term| if let Term::On(_, it) = term { Some(it.id) } else { None };
            dependency.iter().flat_map(|it| &it.terms).filter_map(parent).collect()
        };
        let own: HashSet<JobId> = jobs.iter().flat_map(|job| [job.id, job.group()]).collect();
        let (mut next, mut seen) = (parents(from), HashSet::new());
        while let Some(id) = next.pop() {
            if own.contains(&id) {
                return Ok(true);
            } else if seen.insert(id) {
                let job = self.broker.jobs.ledger.job(id).await.map_err(|it| it.to_string())?;
                next.extend(job.iter().flat_map(|job| parents(job.dependency.as_ref())));
            }
        }
        Ok(false)
    }

    async fn parents(&self, text: &str) -> Result<Option<Dependency>, RequestError> {
        let option = NativeOption {
            name: "dependency".to_owned(),
            value: Some(text.to_owned()),
            place: COMMAND_LINE.to_owned(),
        };
        let read = sbatch::merge([vec![option]]).and_then(|given| Options::of(&given));
        match read.map_err(|error| ErrorKind::Invalid.of(error))?.dependency {
            Some((named, place)) => self
                .broker
                .admission
                .find_parents(self.caller, &named, &place, self.inside())
                .await
                .map(Some),
            None => Ok(None),
        }
    }

    pub(crate) async fn update(
        &self,
        id: &str,
        words: &[String],
        scope: &ClusterScope,
    ) -> Result<Output, Output> {
        let (options, mut output) = (update::options(words)?, Output::default());
        for id in onequeue_slurm_syntax::hostlist::items(id) {
            let changed = match self.to_change(id, scope).await? {
                Ok(found) => {
                    self.change(found, options.clone(), words).await.map_err(|why| harmless(&why))
                }
                Err(why) => Err(why.to_owned()),
            };
            if let Err(why) = changed {
                output = output.failing(format_args!("{why} for job {id}"));
            }
        }
        Ok(output)
    }
}
