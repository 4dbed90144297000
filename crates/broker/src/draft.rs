//! From a submission to a job that lacks only its id.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_adapters::{Account, random_id};
use onequeue_api::Submission;
use onequeue_model::array::{self, Array};
use onequeue_model::dependency::{Dependency, Parent, Term};
use onequeue_model::pattern::Patterns;
use onequeue_model::route::Routing;
use onequeue_model::{
    FileName, Job, JobId, JobRef, Particular, Particulars, Placement, Problem, Request, Spool,
    State,
};
use onequeue_slurm_syntax::sbatch::{self, Batch, Options};

use crate::destination::Origin;
use crate::drop_in::Inside;
use crate::outlook::Recency;
use crate::policy::{Judged, Plea};
use crate::site::Site;
use crate::{Broker, BrokerError, Caller, ErrorKind, limits, native_array};

pub(crate) struct Draft {
    /// Its directory is still that of the whole spool.
    pub job: Job,
    files: Patterns,
    pub request: Request,
}

/// What a submitter is told beside the id.
#[derive(Default)]
pub(crate) struct Remarks {
    pub warnings: Vec<Problem>,
    pub messages: Vec<String>,
}

impl Remarks {
    /// Adds those that are new.
    pub fn absorb(&mut self, Self { mut warnings, mut messages }: Self) {
        warnings.retain(|it| !self.warnings.contains(it));
        messages.retain(|it| !self.messages.contains(it));
        self.warnings.extend(warnings);
        self.messages.extend(messages);
    }

    /// They may tell how the job came to be refused.
    pub fn added_to(&self, mut error: BrokerError) -> BrokerError {
        let messages = self.messages.iter().map(|message| format!("policy: {message}"));
        let warnings = self.warnings.iter().map(|warning| format!("note: {warning}"));
        error.problem.details.extend(messages.chain(warnings));
        error
    }
}

impl Draft {
    pub fn into_job(self, id: JobId, now: Timestamp) -> (Job, Request) {
        let mut job = Job { id, submitted_at: now, ..self.job };
        self.files.name_files(&mut job);
        if let Some(Spool { dir, holds_output, .. }) = &mut job.spool {
            // The random part keeps apart the jobs of two ledgers that share a spool.
            *dir = Path::new(dir)
                .join(format!("{id}-{:.8}", random_id().to_string()))
                .display()
                .to_string();
            if *holds_output {
                job.stdout = Some(FileName::plain(format!("{dir}.out")));
                job.stderr.get_or_insert(FileName::plain(format!("{dir}.err")));
            }
        }
        if job.array.is_some() {
            (job.stdin, job.stdout, job.stderr, job.copy_in, job.copy_out) = Default::default();
            array::sum_up(&mut job, now);
        }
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

impl Broker {
    pub(crate) async fn draft(
        self: &Arc<Self>,
        site: &Site,
        caller: &Caller,
        submission: &Submission,
        Batch { script, given, options, .. }: Batch,
        recency: Recency,
        remarks: &mut Remarks,
    ) -> Result<Draft, BrokerError> {
        let refused = |problem| ErrorKind::Refused.of(problem);
        let variable = |name| {
            submission.environment.get(name).map(|it| String::from_utf8_lossy(it).into_owned())
        };
        let login = variable("ONEQUEUE_CLUSTER").filter(|name| !name.is_empty());
        let mut environment = sbatch::exported(&options, &submission.environment);
        let plea = Plea {
            name: &name(submission, &options),
            directory: &workdir(submission, &options).display().to_string(),
            script: &script,
            arguments: &submission.arguments,
            environment: &environment,
            login: login.as_deref(),
            given,
            options,
        };
        let Judged { options, variables, messages, warnings } =
            self.judge(site, caller, plea).await.map_err(refused)?;
        for (name, value) in variables {
            environment.remove(&name);
            environment.extend(value.map(|value| (name, value.as_str().into())));
        }
        remarks.messages = messages;
        remarks.warnings.extend(warnings);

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
        let host = submission.host.clone().map(|host| ("SLURM_SUBMIT_HOST".to_owned(), host));
        let request = Request {
            script,
            arguments: submission.arguments.clone(),
            environment,
            variables: array.iter().flat_map(Array::variables).chain(host).collect(),
            export: options.export.clone(),
            submit_dir: submission.directory.clone(),
            umask: submission.umask,
            time_zone: variable("TZ"),
            append: options.append,
            resources: options.resources.clone(),
            cluster_constraint: options.cluster_constraint.clone().map(|(features, _)| features),
            drop_in: submission.drop_in,
            job_ids: options.job_ids,
            options: options.native.clone(),
            words: Some(submission.options.clone()),
            ..Request::default()
        };
        let copies_files = options.files.copies_files();
        let origin = Origin { login: login.as_deref(), is_remote: caller.is_remote, copies_files };
        let mut routing = self.destinations(site, caller, &options, &origin).map_err(refused)?;
        let variable = |name| str::from_utf8(submission.environment.get(name)?).ok();
        let inside = Inside::of(variable);
        let dependency = match &options.dependency {
            Some((named, place)) => Some(self.find_parents(caller, named, place, inside).await?),
            None => None,
        };
        let admitted = self.admit(site, &mut routing, &request, recency).await;
        remarks.warnings.extend(admitted.map_err(refused)?);
        let workdir = workdir(submission, &options);
        self.check_workdir(caller, &routing, &workdir, &options).await?;

        let first = routing.candidates.first().and_then(|name| site.clusters.get(name));
        let account = Account {
            owner: caller.owner().clone(),
            home: caller.person.home.clone(),
            search_path: None,
        };
        let here = first.filter(|it| it.plan.file.submit_host.is_none());
        let dir = here
            .map(|it| self.spool_of(&it.plan, &account))
            .unwrap_or_default()
            .display()
            .to_string();
        let holds_output = submission.keep_output && options.files.stdout.is_none();
        let waiting = dependency.as_ref().map(Dependency::reason);
        let asked = self.particulars(caller, submission, &request, &routing);
        let job = Job {
            asked,
            name: name(submission, &options),
            comment: options.comment,
            owner: account.owner,
            submitted_to: first
                .filter(|_| array.is_none())
                .map(|it| it.cluster.name.clone())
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
            array: array.map(|array| Box::new(Array { rest_reason: waiting, ..array })),
            dependency,
            routing: Box::new(routing),
            spool: Some(Spool { dir, holds_output, ..Spool::default() }),
            hold: options.hold,
            ..Job::default()
        };
        let job = Job { extra_weight: limits::weigh(&job, &options.files)?, ..job };
        Ok(Draft { job, files: options.files, request })
    }

    fn particulars(
        &self,
        caller: &Caller,
        submission: &Submission,
        request: &Request,
        routing: &Routing,
    ) -> Particulars {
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
            .and_then(|name| self.forecasts.layout(name))
            .unwrap_or_default();
        let known = [
            (Particular::Command, script.map(|path| path.display().to_string())),
            (Particular::Group, caller.person.group.clone()),
            (Particular::GroupId, Some(caller.person.gid.to_string())),
            (
                Particular::Partition,
                layout.partitions.iter().find(|it| it.is_default).map(|it| it.name.clone()),
            ),
        ];
        let known = known.into_iter().filter_map(|(which, text)| Some((which, text?)));
        known.chain(sbatch::particulars(&request.options, &request.resources)).collect()
    }

    async fn check_workdir(
        &self,
        caller: &Caller,
        routing: &Routing,
        workdir: &Path,
        options: &Options,
    ) -> Result<(), BrokerError> {
        // Of files that this host may not have, only the wrapper can tell.
        if caller.is_remote
            || routing.candidates.iter().all(|name| routing.needs_staging.contains(name))
        {
            return Ok(());
        }
        self.runner(caller.owner(), None).check_directory(workdir.to_owned()).await.map_err(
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

    pub(crate) async fn find_parents(
        &self,
        caller: &Caller,
        named: &Dependency<JobRef>,
        place: &str,
        inside: Option<Inside<'_>>,
    ) -> Result<Dependency, BrokerError> {
        // The submit may have started this daemon, which then knows no cluster's jobs yet.
        let site = &self.warmed_up().await;
        let native = named.terms.iter().filter_map(|term| match term {
            Term::On(_, JobRef::Native { cluster, .. }) => Some(cluster),
            _ => None,
        });
        // A job that was only just submitted straight to its cluster is not adopted yet.
        self.catch_up(site, native.collect::<std::collections::BTreeSet<_>>().into_iter()).await;
        let mut terms = Vec::new();
        for term in &named.terms {
            let Term::On(condition, parent) = term else {
                terms.push(Term::Singleton);
                continue;
            };
            let mut meant = self.or_native(site, caller, parent, inside).await?;
            if self.adopt_parent(site, caller, &meant).await? {
                meant = self.or_native(site, caller, parent, inside).await?;
            }
            let parent = &meant;
            let found =
                self.find(caller, parent).await.map_err(|BrokerError { kind, problem }| {
                    let message = format!("the dependency cannot be kept: {}", problem.message);
                    let kind = if kind == ErrorKind::NotFound { ErrorKind::Invalid } else { kind };
                    kind.of(Problem { message, ..problem }.at(place))
                })?;
            if let JobRef::Native { native_id, .. } = parent
                && let Some(task) = found.last().filter(|it| it.native_id() != Some(native_id))
                && let more @ 1.. = native_array::left_out(site, task)
            {
                let message = format!(
                    "the dependency cannot be kept: {more} tasks of {parent} have no id yet"
                );
                let hint = format!("submit the job after 'onequeue wait {parent}'");
                return Err(ErrorKind::Refused.of(Problem::new(message, hint).at(place)));
            }
            terms.extend(
                found
                    .iter()
                    .map(|job| Term::On(*condition, Parent { id: job.id, label: job.label() })),
            );
        }
        Ok(Dependency { any: named.any, terms })
    }
}
