//! Builds a job from a submission. The job gets its id later, in the commit that stores it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_api::Submission;
use onequeue_model::array::Array;
use onequeue_model::dependency::Dependency;
use onequeue_model::mail::Mail;
use onequeue_model::pattern::Patterns;
use onequeue_model::routing::Routing;
use onequeue_model::{
    Attribute, Attributes, ErrorKind, Job, JobId, JobKind, Placement, Problem, Request,
    RequestError, Spool, State, SubmissionId, admission,
};
use onequeue_slurm_syntax::sbatch::{self, Batch, Options};
use onequeue_slurm_syntax::time_spec;
use onequeue_spool::Login;

use super::Admission;
use super::destinations::Origin;
use super::limits::weigh_job;
use super::policy::{PolicyInput, PolicyResult};
use crate::access::Caller;
use crate::clusters::{Recency, SiteSnapshot};
use crate::query::{CallingJob, home_setting};

pub struct Draft {
    /// Its `spool.dir` is still the spool's root, since the job's own directory is named after the
    /// id.
    pub job: Job,
    files: Patterns,
    pub request: Request,
}

/// The warnings and the policy's messages that a submitter gets along with the id.
#[derive(Default)]
pub struct SubmitNotes {
    pub warnings: Vec<Problem>,
    pub messages: Vec<String>,
}

impl SubmitNotes {
    /// Adds the other remarks, leaving out duplicates.
    pub fn absorb(&mut self, Self { mut warnings, mut messages }: Self) {
        warnings.retain(|warning| !self.warnings.contains(warning));
        messages.retain(|message| !self.messages.contains(message));
        self.warnings.extend(warnings);
        self.messages.extend(messages);
    }

    /// Adds the remarks to an error's details, since they may explain why the job was refused.
    pub fn added_to(&self, mut error: RequestError) -> RequestError {
        let messages = self.messages.iter().map(|message| format!("policy: {message}"));
        let warnings = self.warnings.iter().map(|warning| format!("note: {warning}"));
        error.problem.details.extend(messages.chain(warnings));
        error
    }
}

impl Draft {
    pub fn copies_files(&self) -> bool {
        self.files.copies_files()
    }

    pub fn into_job(self, id: JobId, random: &SubmissionId, now: Timestamp) -> (Job, Request) {
        let mut job = self.job;
        admission::assign_id(&mut job, id, &self.files, random, now);
        (job, self.request)
    }
}

fn name(submission: &Submission, options: &Options) -> String {
    let script = submission.script_name.as_deref().and_then(|name| name.rsplit('/').next());
    options
        .name
        .as_deref()
        .or(script.filter(|name| !name.is_empty()))
        .unwrap_or("sbatch")
        .to_owned()
}

fn workdir(submission: &Submission, options: &Options) -> PathBuf {
    let chdir = options.chdir.as_ref().map_or("", |(chdir, _)| chdir);
    Path::new(&submission.directory).join(chdir).components().collect()
}

impl Admission {
    pub async fn draft(
        self: &Arc<Self>,
        site: &SiteSnapshot,
        caller: &Caller,
        submission: &Submission,
        batch: Batch,
        recency: Recency,
        notes: &mut SubmitNotes,
    ) -> Result<Draft, RequestError> {
        let refused = |problem| ErrorKind::Refused.of(problem);
        let variable = |name| {
            submission
                .environment
                .get(name)
                .map(|value| String::from_utf8_lossy(value).into_owned())
        };
        let text = |name| str::from_utf8(submission.environment.get(name)?).ok();
        let calling_job = CallingJob::of(text);
        let login = home_setting(site, text("ONEQUEUE_CLUSTER"), calling_job);
        let origin = Origin {
            login: login.as_deref(),
            job_cluster: text("ONEQUEUE_JOB_CLUSTER"),
            is_remote: caller.is_remote,
            copies_files: false,
        };
        let Batch { script, given, options, warnings, .. } =
            self.with_foreign_directives(site, caller, submission, &origin, batch)?;
        notes.absorb(SubmitNotes { warnings, messages: Vec::new() });
        let dependency = given.iter().find(|option| option.name == "dependency");
        let options_dependency = dependency.and_then(|option| option.value.clone());
        let mut environment = sbatch::exported(&options, &submission.environment);
        let input = PolicyInput {
            name: &name(submission, &options),
            directory: &workdir(submission, &options).display().to_string(),
            script: &script,
            arguments: &submission.arguments,
            environment: &environment,
            login: login.as_deref(),
            given,
            options,
        };
        let PolicyResult { mut options, variables, messages, warnings } =
            self.apply_policy(site, caller, input).await.map_err(refused)?;
        for (name, value) in variables {
            environment.remove(&name);
            environment.extend(value.map(|value| (name, value.as_str().into())));
        }
        let time_zone = variable("TZ");
        sbatch::fix_times(
            &mut options.native,
            &time_spec::in_zone(onequeue_clock::wall(), time_zone.as_deref()),
        );
        notes.messages = messages;
        notes.warnings.extend(warnings);

        let state = if options.hold { State::Held } else { State::Pending };
        let array = options
            .array
            .clone()
            .map(|(indices, limit)| Array::new(indices, limit, options.files.clone(), state));
        if array.is_some() && submission.keep_output {
            let hint = "use 'onequeue submit --wait'";
            return Err(ErrorKind::Invalid
                .because("run streams the output of one job, not of an array", hint));
        }
        let host = submission
            .host
            .clone()
            .or(caller.other_host.map(str::to_owned))
            .map(|host| ("SLURM_SUBMIT_HOST".to_owned(), host));
        let is_for_grid_engine =
            script.split(|b| *b == b'\n').any(|line| line.starts_with(b"#$ -t"));
        let mut variables: Vec<_> = array.iter().flat_map(Array::variables).chain(host).collect();
        variables.extend(
            array.iter().filter(|_| is_for_grid_engine).flat_map(Array::grid_engine_variables),
        );
        let dependency = options_dependency.map(|text| ("SLURM_JOB_DEPENDENCY".to_owned(), text));
        variables.extend(dependency);
        let primary_group = caller.user.group.clone().filter(|_| caller.user.has_other_gid);
        let mut request = Request {
            script,
            arguments: submission.arguments.clone(),
            environment,
            variables,
            export: options.export.clone(),
            submit_dir: submission.directory.clone(),
            umask: options.umask.or(submission.umask),
            limits: submission.limits.clone(),
            group: submission.group.clone().or(primary_group),
            time_zone,
            append: options.append,
            resources: options.resources.clone(),
            cluster_constraint: options.cluster_constraint.clone().map(|(features, _)| features),
            drop_in: submission.drop_in,
            job_ids: options.job_ids,
            options: options.native.clone(),
            words: Some(submission.options.clone()),
            ..Request::default()
        };
        let origin = Origin { copies_files: options.files.copies_files(), ..origin };
        let mut routing = self.destinations(site, caller, &options, &origin).map_err(refused)?;
        request.home = match &options.clusters {
            Some((list, _)) if list.split(',').any(|name| name.trim() == "all") => {
                Some(routing.candidates.join(","))
            }
            Some((list, _)) => Some(list.clone()),
            None => caller.home_cluster(site, origin.login).ok().map(|(home, _)| home),
        };
        let dependency = match &options.dependency {
            Some((named, place)) => {
                let found = self.find_parents(caller, named, place, calling_job).await?;
                // The clusters may have described themselves only while the parents were looked up.
                let waits_by_default = submission.drop_in
                    && self.clusters.snapshot().keeps_hopeless_jobs(&routing.candidates);
                let outlives_failure =
                    options.outlives_failed_dependency.unwrap_or(waits_by_default);
                Some(Dependency { outlives_failure, ..found })
            }
            None => None,
        };
        let admitted = self.admit(site, &mut routing, &request, recency).await;
        notes.warnings.extend(admitted.map_err(refused)?);
        let workdir = workdir(submission, &options);
        self.check_workdir(caller, &routing, &workdir, &options).await?;

        let first = routing.candidates.first().and_then(|name| site.clusters.get(name));
        let account = Login {
            owner: caller.owner().clone(),
            home: caller.user.home.clone(),
            search_path: None,
        };
        let here = first.filter(|managed| managed.spec.file.submit_host.is_none());
        let dir = here
            .map(|managed| self.clusters.spool_of(&managed.spec, &account))
            .unwrap_or_default()
            .display()
            .to_string();
        let holds_output = submission.keep_output && options.files.stdout.is_none();
        let waiting = dependency.as_ref().map(Dependency::reason);
        let asked = self.requested_attributes(caller, submission, &request, &routing);
        let job = Job {
            asked,
            name: name(submission, &options),
            comment: options.comment,
            mail: Mail::of(&request.options, &account.owner.name).map(Box::new),
            owner: account.owner,
            submitted_to: first
                .filter(|_| array.is_none())
                .map(|managed| managed.cluster.name.clone())
                .unwrap_or_default(),
            cluster: routing.only_candidate(),
            state,
            reason: waiting.clone().or(Some("it is being routed".to_owned())),
            placement: Placement {
                partition: options.resources.partition,
                time_limit: options.resources.time_limit,
                ..Placement::default()
            },
            workdir: workdir.display().to_string(),
            kind: JobKind::own(
                Spool { dir, holds_output, ..Spool::default() },
                array.map(|array| Array { unexpanded_reason: waiting, ..array }),
            ),
            dependency,
            routing: Box::new(routing),
            hold: options.hold,
            ..Job::default()
        };
        let job = Job { extra_weight: weigh_job(&job, &options.files)?, ..job };
        Ok(Draft { job, files: options.files, request })
    }

    fn requested_attributes(
        &self,
        caller: &Caller,
        submission: &Submission,
        request: &Request,
        routing: &Routing,
    ) -> Attributes {
        let script = submission
            .script_name
            .as_ref()
            .filter(|name| !submission.keep_output && *name != "wrap");
        let script = script.map(|name| {
            Path::new(&submission.directory).join(name).components().collect::<PathBuf>()
        });
        let layout = routing
            .candidates
            .first()
            .and_then(|name| self.clusters.loads.layout(name))
            .unwrap_or_default();
        let known = [
            (Attribute::Command, script.map(|path| path.display().to_string())),
            (Attribute::Group, request.group.clone().or(caller.user.group.clone())),
            (Attribute::GroupId, request.group.is_none().then(|| caller.user.gid.to_string())),
            (
                Attribute::Partition,
                layout
                    .partitions
                    .iter()
                    .find(|partition| partition.is_default)
                    .map(|partition| partition.name.clone()),
            ),
        ];
        let known = known.into_iter().filter_map(|(which, text)| Some((which, text?)));
        known.chain(sbatch::attributes(&request.options, &request.resources)).collect()
    }

    async fn check_workdir(
        &self,
        caller: &Caller,
        routing: &Routing,
        workdir: &Path,
        options: &Options,
    ) -> Result<(), RequestError> {
        // This host may not have the directory. In that case only the wrapper can check it, on the
        // node.
        if caller.is_remote
            || caller.other_host.is_some()
            || routing.candidates.iter().all(|name| routing.needs_staging.contains(name))
        {
            return Ok(());
        }
        self.clusters.files(caller.owner(), None).check_directory(workdir.to_owned()).await.map_err(
            |error| {
                let message =
                    format!("the working directory {} cannot be used: {error}", workdir.display());
                let place = options.chdir.clone().map(|(_, place)| place);
                ErrorKind::Invalid.of(Problem {
                    place,
                    ..Problem::new(message, "create it, or name another with --chdir")
                })
            },
        )
    }
}
