//! `scontrol update` of a job.
//!
//! The change is made in the job's scheduler where that is possible. Otherwise a waiting job's
//! attempts are withdrawn, and the job is submitted again with the new options.

use std::collections::HashSet;
use std::sync::Arc;

use onequeue_adapters::capabilities::JobUpdate;
use onequeue_broker::admission::PolicyInput;
use onequeue_broker::clusters::Recency;
use onequeue_broker::query::ClusterScope;
use onequeue_model::control::Update;
use onequeue_model::dependency::{Dependency, Term};
use onequeue_model::routing::NameMap;
use onequeue_model::{
    ErrorKind, Job, JobId, NativeOption, Request, RequestError, State, TimeLimit,
};
use onequeue_shims::scontrol::update::{self, Changes};
use onequeue_shims::{Output, SelectedJob, harmless};
use onequeue_slurm_syntax::sbatch::{self, COMMAND_LINE, Options};
use onequeue_slurm_syntax::{hostlist, time_spec, units};

use super::{ALREADY_FINISHED, ALREADY_STARTED};
use crate::ids::Found;
use crate::invocation::Invocation;

const UNSUPPORTED: &str = "Update of this parameter is not supported";

/// Rewrites a time limit such as `+30` or `-30`, which is relative to the job's current limit.
fn make_absolute(option: &mut NativeOption, job: &Job) {
    let value = option.value.as_deref().unwrap_or_default();
    if let Some((sign @ ("+" | "-"), amount)) = value.split_at_checked(1)
        && let Some(TimeLimit::Minutes(current)) = job.placement.time_limit
        && let Some(TimeLimit::Minutes(amount)) = units::time_limit(amount)
    {
        let change = if sign == "+" { i64::from(amount) } else { -i64::from(amount) };
        option.value = Some((i64::from(current) + change).max(1).to_string());
    }
}

/// Whether Slurm does not have the option of a job that Onequeue submitted.
pub(super) fn is_kept_by_onequeue(option: &NativeOption) -> bool {
    matches!(option.name.as_str(), "array" | "chdir" | "dependency" | "error" | "input" | "output")
}

fn last_value(options: &[NativeOption], name: &str) -> Option<String> {
    options.iter().rfind(|option| option.name == name)?.value.clone()
}

/// Parses `ArrayTaskThrottle`. Zero means no limit.
fn parse_throttle(text: &str) -> Result<Option<u32>, String> {
    let limit: u32 =
        text.parse().map_err(|_| format!("Invalid ArrayTaskThrottle value: {text}"))?;
    Ok((limit > 0).then_some(limit))
}

impl Invocation<'_> {
    /// `ids` is a comma-separated list, and `arguments` are the `Key=value` words.
    pub(super) async fn update(
        &self,
        ids: &str,
        arguments: &[String],
        scope: &ClusterScope,
    ) -> Result<Output, Output> {
        let changes = update::changes(arguments)?;
        let mut output = Output::default();
        for id in hostlist::items(ids) {
            let updated = match self.find_to_change(id, scope).await? {
                Ok(found) => self
                    .update_one(found, changes.clone(), arguments)
                    .await
                    .map_err(|why| harmless(&why)),
                Err(why) => Err(why.to_owned()),
            };
            match updated {
                Err(why) if why.starts_with(UNSUPPORTED) => {
                    return Err(why.split("; ").fold(output, Output::failing));
                }
                Err(why) => output = output.failing(format_args!("{why} for job {id}")),
                Ok(()) => {}
            }
        }
        Ok(output)
    }

    /// Updates the jobs of one id.
    async fn update_one(
        &self,
        found: Found,
        Changes { mut options, others }: Changes,
        arguments: &[String],
    ) -> Result<(), String> {
        let jobs = self.unfinished_records(&found).await?;
        let first = jobs.first().ok_or(ALREADY_FINISHED)?;
        for option in options.iter_mut().filter(|option| option.name == "time") {
            make_absolute(option, first);
        }
        sbatch::fix_times(
            &mut options,
            &time_spec::in_zone(onequeue_clock::wall(), self.variable("TZ")),
        );
        // The id names a plain job or a whole array, and not just some of an array's tasks.
        let is_whole = jobs.iter().any(|job| job.is_array())
            || (first.array_id().is_none()
                && found.jobs.iter().all(|selected| selected.only.is_none()));
        let change = self.plan_update(&jobs, &mut options, is_whole).await?;

        let sets_dependency = matches!(change.dependency, Some(Some(_)));
        let changes_wrapper = change.changes_wrapper();
        let only_labels =
            options.iter().all(|option| matches!(option.name.as_str(), "job-name" | "comment"));
        // Slurm enforces the limit of an array that it has whole.
        let waits_in_whole_array = |job: &&Arc<Job>| {
            job.state.is_waiting()
                && job.active_attempt().is_some_and(|attempt| attempt.in_whole_array)
        };
        if let Some((limit, task)) = change.limit.zip(jobs.iter().rfind(waits_in_whole_array)) {
            self.update_attempt(task, &JobUpdate::Throttle(limit)).await?;
        }
        // Each job's id, and whether its attempts are to be replaced.
        let mut updated = Vec::new();
        for job in jobs.iter().filter(|job| is_whole || !job.is_array()) {
            let is_applied = self.update_in_scheduler(job, &options, others.clone()).await?;
            if let Some(word) = others.first().filter(|_| !is_applied && !job.is_array()) {
                return Err(format!("{UNSUPPORTED}: {word}; Request aborted"));
            }
            // The ledger alone can hold the name and the comment of a job that Onequeue submitted.
            let needs_new_attempt = !is_applied && (job.is_adopted() || !only_labels);
            // Where a whole array is changed, a task that has already started just keeps its
            // options.
            let is_lone_started_job = jobs.len() == 1 && !job.state.is_waiting() && !job.is_array();
            if needs_new_attempt && (job.is_adopted() || !is_whole || is_lone_started_job) {
                return Err(format!(
                    "That cannot be changed on {} for a job that is {}",
                    job.submitted_to, job.state
                ));
            }
            // An attempt that waits for one dependency can wait for another.
            let must_wait = sets_dependency && job.dependency.is_none();
            updated.push((
                job.id,
                job.state.is_waiting() && (needs_new_attempt || must_wait || changes_wrapper),
            ));
        }

        let group = first.group();
        let note = format!("{} changed it: {:.500}", self.user_name(), arguments.join(" "));
        let write = self.broker.jobs.ledger.write(move |transaction| {
            if let Some(request) = &change.request {
                transaction.put_request(group, request)?;
            }
            for (id, resubmits) in updated {
                transaction
                    .update(id, |job, now| ((), change.apply(job, resubmits, &note, now)))?;
            }
            Ok(())
        });
        write.await.map_err(|error| error.to_string())?;
        for job in &jobs {
            self.site.wake_for(job);
        }
        // A poll now lets the user's next `squeue` show the change.
        let active = jobs.iter().filter(|job| job.state != State::Ending);
        let clusters = active.filter_map(|job| Some(&job.active_attempt()?.submitted_to));
        self.catch_up(clusters.take(1).collect()).await;
        Ok(())
    }

    /// Returns a record for each unfinished job of the id, including named tasks that have none
    /// yet.
    async fn unfinished_records(&self, found: &Found) -> Result<Vec<Arc<Job>>, String> {
        let is_partial =
            |selected: &SelectedJob| selected.only.is_some() && selected.job.is_array();
        let mut jobs: Vec<_> = if found.jobs.iter().any(is_partial) {
            let named = self.broker.query.named(self.caller, &found.names, false).await;
            named
                .map_err(|error| error.problem.message)?
                .into_values()
                .map(|(job, _)| job)
                .collect()
        } else {
            found.jobs.iter().map(|selected| Arc::clone(&selected.job)).collect()
        };
        jobs.retain(|job| !job.state.is_final());
        Ok(jobs)
    }

    /// Validates the options, and returns the change to the ledger's records. Onequeue enforces the
    /// throttle and the dependency of its own jobs itself, so these two are removed from `options`.
    async fn plan_update(
        &self,
        jobs: &[Arc<Job>],
        options: &mut Vec<NativeOption>,
        is_whole: bool,
    ) -> Result<Update, String> {
        let first = jobs.first().ok_or(ALREADY_FINISHED)?;
        let mut change = Update {
            name: last_value(options, "job-name"),
            comment: last_value(options, "comment"),
            ..Update::default()
        };
        let throttle = last_value(options, "array");
        let dependency = last_value(options, "dependency");
        if first.is_adopted() {
            // The scheduler would take Onequeue's ids in a dependency for its own.
            if dependency.is_some_and(|text| text.contains(|c: char| c.is_ascii_digit())) {
                let cluster = &first.cluster;
                return Err(format!(
                    "Its dependency is {cluster}'s own; use that cluster's scontrol"
                ));
            }
            return Ok(change);
        }
        if throttle.is_some() && !is_whole {
            return Err("ArrayTaskThrottle is for the whole array; name it by its id".to_owned());
        }
        options.retain(|option| !matches!(option.name.as_str(), "array" | "dependency"));
        change.files = Options::of(options).map_err(|error| error.kind.to_string())?.files;
        change.workdir = last_value(options, "chdir");
        if change.workdir.as_ref().is_some_and(|path| !path.starts_with('/')) {
            return Err("WorkDir must be an absolute path".to_owned());
        }
        options.retain(|option| !is_kept_by_onequeue(option));
        if change.changes_wrapper() && !jobs.iter().any(|job| job.state.is_waiting()) {
            return Err(ALREADY_STARTED.to_owned());
        }
        change.limit = throttle.as_deref().map(parse_throttle).transpose()?;
        if let Some(text) = dependency {
            if !jobs.iter().any(|job| job.state.is_waiting()) {
                return Err(ALREADY_STARTED.to_owned());
            }
            let dependency =
                self.resolve_dependency(&text).await.map_err(|error| error.problem.message)?;
            if self.would_be_circular(dependency.as_ref(), jobs).await? {
                return Err("Circular job dependency".to_owned());
            }
            let outlives_failure = match &first.dependency {
                Some(earlier) => earlier.outlives_failure,
                None => self.site.keeps_hopeless_jobs(&first.routing.candidates),
            };
            change.dependency = Some(dependency.map(|new| Dependency { outlives_failure, ..new }));
        }
        let for_request: Vec<_> =
            options.iter().filter(|option| option.name != "job-name").cloned().collect();
        if !for_request.is_empty() {
            let request = self.updated_request(first, &for_request).await?;
            // An array's tasks share one request, so a change to some of them is checked but not
            // stored.
            if is_whole {
                change.attributes.extend(sbatch::attributes(&request.options, &request.resources));
                change.request = Some(request);
            }
        }
        Ok(change)
    }

    /// Passes the options to the scheduler, if the job has exactly one live attempt. Returns
    /// whether the scheduler has applied them.
    async fn update_in_scheduler(
        &self,
        job: &Job,
        options: &[NativeOption],
        mut arguments: Vec<String>,
    ) -> Result<bool, String> {
        let managed = self.site.clusters.get(&job.submitted_to);
        let name_map =
            managed.map(|managed| managed.spec.file.name_map.clone()).unwrap_or_default();
        // The cluster's names for partitions and the like apply, but not the options that it adds.
        let mut translated = NameMap { options: Vec::new(), ..name_map }.options(options);
        // A new start time would let the job start before its dependency is met. It is set after that.
        let is_parked = job.dependency.is_some();
        if is_parked && translated.iter().any(|option| option.name == "deadline") {
            return Ok(false);
        }
        translated.retain(|option| !(is_parked && option.name == "begin"));
        arguments.extend(translated.iter().map(update::word));
        if job.live_attempts().count() != 1 || arguments.is_empty() {
            return Ok(is_parked && arguments.is_empty());
        }
        self.update_attempt(job, &JobUpdate::Update(arguments)).await
    }

    /// Returns the job's request with these options. Fails unless the site's policy and one of the
    /// job's clusters still accept it.
    async fn updated_request(
        &self,
        job: &Job,
        options: &[NativeOption],
    ) -> Result<Request, String> {
        let Self { broker, site, .. } = self;
        let stored = broker.jobs.ledger.request(job).await.map_err(|error| error.to_string())?;
        let stored = stored.ok_or("the ledger has lost its script")?;
        let merge_into = |request: &Request| {
            let given = sbatch::merge([request.options.clone(), options.to_vec()]);
            let parsed = given.and_then(|given| Ok((Options::of(&given)?, given)));
            parsed.map_err(|error| error.kind.to_string())
        };
        let (parsed, given) = merge_into(&stored)?;
        let mut request = Request {
            options: parsed.native.clone(),
            resources: parsed.resources.clone(),
            ..stored
        };
        for variant in request.variants.values_mut() {
            let (parsed, _) = merge_into(variant)?;
            variant.options = parsed.native;
            variant.resources = parsed.resources;
        }

        let login = request.environment.get("ONEQUEUE_CLUSTER");
        let login = login.map(|name| String::from_utf8_lossy(name).into_owned());
        let input = PolicyInput {
            options: parsed,
            given,
            name: &job.name,
            directory: &job.workdir,
            script: &request.script,
            arguments: &request.arguments,
            environment: &request.environment,
            login: login.as_deref(),
        };
        let owner = broker.callers.for_owner(job, self.caller).await;
        let owner = owner.map_err(|error| error.problem.message)?;
        let decision = broker.admission.apply_policy(site, &owner, input).await;
        let allowed = decision.map_err(|problem| problem.message)?.options.native;
        for option in options {
            if !allowed.iter().any(|kept| kept.word() == option.word()) {
                return Err(format!("The site's policy does not allow {}", option.word()));
            }
        }
        let mut routing = (*job.routing).clone();
        let admitted = broker.admission.admit(site, &mut routing, &request, Recency::Fresh).await;
        admitted.map_err(|problem| [vec![problem.message], problem.details].concat().join("; "))?;
        Ok(request)
    }

    /// Parses a dependency, and looks up the jobs that it names. Returns `None` for an empty one.
    async fn resolve_dependency(&self, text: &str) -> Result<Option<Dependency>, RequestError> {
        let option = NativeOption {
            name: "dependency".to_owned(),
            value: Some(text.to_owned()),
            place: COMMAND_LINE.to_owned(),
        };
        let parsed = sbatch::merge([vec![option]]).and_then(|given| Options::of(&given));
        let parsed = parsed.map_err(|error| ErrorKind::Invalid.of(error))?;
        let Some((named, place)) = parsed.dependency else { return Ok(None) };
        let admission = &self.broker.admission;
        admission.find_parents(self.caller, &named, &place, self.calling_job()).await.map(Some)
    }

    /// Whether the dependency leads back to one of `jobs`, directly or through other jobs.
    async fn would_be_circular(
        &self,
        dependency: Option<&Dependency>,
        jobs: &[Arc<Job>],
    ) -> Result<bool, String> {
        let parents = |dependency: Option<&Dependency>| -> Vec<JobId> {
            let parent_id =
                |term: &Term| if let Term::On(_, parent) = term { Some(parent.id) } else { None };
            dependency
                .iter()
                .flat_map(|dependency| &dependency.terms)
                .filter_map(parent_id)
                .collect()
        };
        let own_ids: HashSet<JobId> = jobs.iter().flat_map(|job| [job.id, job.group()]).collect();
        let mut to_visit = parents(dependency);
        let mut seen = HashSet::new();
        while let Some(id) = to_visit.pop() {
            if own_ids.contains(&id) {
                return Ok(true);
            }
            if seen.insert(id) {
                let job =
                    self.broker.jobs.ledger.job(id).await.map_err(|error| error.to_string())?;
                to_visit.extend(job.iter().flat_map(|job| parents(job.dependency.as_ref())));
            }
        }
        Ok(false)
    }
}
