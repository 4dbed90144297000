//! `scancel`

use std::collections::{BTreeSet, HashSet};

use onequeue_api::{self as api, Verdict};
use onequeue_broker::adoption::array_of;
use onequeue_broker::query::ClusterScope;
use onequeue_model::array::Array;
use onequeue_model::control::JobAction;
use onequeue_model::control::exclusion::{self, Overlap};
use onequeue_model::{Indices, Job, JobId, RequestError, State};
use onequeue_shims::scancel::Query;
use onequeue_shims::{Id, JobRow, NO_SUCH_JOB, Output, SelectedJob, harmless};

use super::ACCESS_DENIED;
use crate::ids::Found;
use crate::invocation::Invocation;
use crate::sections::{combined_scope, unless_all};

/// Slurm's exit code for a job that cannot be signalled yet.
const EXIT_TRY_LATER: u8 = 228;
/// For each id, only this many jobs of other users get an error line.
const MAX_DENIALS_SHOWN: usize = 10;

/// The jobs that one id, or the filters alone, have selected.
struct Target {
    /// The unfinished jobs that pass the filters.
    jobs: Vec<SelectedJob>,
    /// The id's names for a control request. `None` without an id, or if the filters spare some of
    /// the id's jobs.
    names: Option<Vec<String>>,
}

fn are_all_heterogeneous(targets: &[Target]) -> bool {
    let mut jobs = targets.iter().flat_map(|target| &target.jobs).peekable();
    jobs.peek().is_some() && jobs.all(|selected| selected.job.component().is_some())
}

fn report_error(output: &mut Output, id: &str, why: &str) {
    output.say(format_args!("scancel: error: Kill job error on job id {id}: {}", harmless(why)));
}

/// Reports an id that has no unfinished job. Slurm does so only with `--verbose` or `--signal`.
fn report_nothing_to_cancel(query: &Query, id: &Id, is_known: bool, output: &mut Output) {
    let has_signal = query.signal.is_some();
    if query.is_quiet || !(query.is_verbose || has_signal) {
        return;
    }
    if query.is_verbose {
        output.stderr.push_str(&format!("scancel: Terminating job {}\n", id.number));
    }
    let why = if is_known && !has_signal {
        "Job/step already completing or completed"
    } else {
        NO_SUCH_JOB
    };
    report_error(output, &id.text, why);
    output.code |= u8::from(has_signal);
}

/// Counts the unfinished jobs. An array's record counts if it has waiting tasks without a record.
fn count_unfinished(jobs: &[SelectedJob]) -> usize {
    let is_unfinished = |job: &Job| match job.array() {
        Some(array) => !array.unexpanded.is_empty() && array.unexpanded_state.is_waiting(),
        None => !job.state.is_final(),
    };
    jobs.iter().filter(|selected| is_unfinished(&selected.job)).count()
}

impl Invocation<'_> {
    pub async fn scancel(&self) -> Result<Output, Output> {
        let query = Query::read(&self.call.arguments, &self.call.environment, self.user_name())?;
        if let Some(name) = self.unknown_user(&query.filter.users).await {
            return Err(Output::failure(format_args!("scancel: error: Invalid user name: {name}")));
        }
        let mut output = Output::default();
        let cluster_names = unless_all(query.clusters.as_deref());
        let scope = combined_scope(&self.sections(cluster_names, false)?);
        // With ids, `-M` only says where to look for them. Without ids, it limits the cancel
        // itself.
        let mut only_on = None;
        let targets = if query.ids.is_empty() {
            if let Some(names) = cluster_names {
                let lists: Result<Vec<_>, _> =
                    names.iter().map(|name| self.clusters_of(name)).collect();
                only_on = Some(lists?.concat());
            }
            vec![self.target_of_filters(&query, only_on.as_deref()).await?]
        } else {
            self.targets_of_ids(&query, &scope, &mut output).await?
        };

        // Slurm cancels a waiting heterogeneous job only as a whole.
        if !query.ids.is_empty() && are_all_heterogeneous(&targets) {
            return Err(Output::unsupported("scancel", "a heterogeneous job"));
        }

        let mut to_cancel = Vec::new();
        for Target { mut jobs, names } in targets {
            let denied = jobs.iter().filter(|selected| !self.caller.controls(&selected.job));
            for selected in denied.take(MAX_DENIALS_SHOWN) {
                report_error(&mut output, &selected.job.label(), ACCESS_DENIED);
                output.code = 1;
            }
            jobs.retain(|selected| self.caller.controls(&selected.job));
            if query.signal.is_some() {
                self.signal_jobs(&query, &jobs, &mut output).await;
            } else if let Some(names) = names
                && !jobs.is_empty()
                && query.filter.states.is_none()
            {
                to_cancel.extend(names);
            } else {
                to_cancel.extend(self.exact_names(&query, &jobs));
            }
        }
        let cancelled = self.cancel(&query, to_cancel, only_on.as_deref(), &mut output).await;
        cancelled.map(|()| output).map_err(|error| self.failure(error))
    }

    /// Selects jobs by the filters alone. Unless the caller is root or names users, only the
    /// caller's own jobs are selected.
    async fn target_of_filters(
        &self,
        query: &Query,
        clusters: Option<&[String]>,
    ) -> Result<Target, Output> {
        let to_poll = match clusters {
            Some(clusters) => clusters.iter().collect(),
            None => self.site.clusters.keys().collect(),
        };
        self.catch_up(to_poll).await;
        let mut jobs = self.jobs_in(&ClusterScope::ALL, None).await?;
        let uid = self.caller.owner().uid;
        let is_for_any_owner = query.filter.users.is_some() || uid == 0;
        jobs.retain(|SelectedJob { job, .. }| {
            (is_for_any_owner || job.owner.uid == uid)
                && clusters.is_none_or(|names| exclusion::overlap(job, names) != Overlap::Nothing)
        });
        Ok(Target { jobs: self.passing_filters(query, &jobs), names: None })
    }

    /// Looks up each id. An id that cannot be looked up is reported in `output`, and the others go
    /// on.
    async fn targets_of_ids(
        &self,
        query: &Query,
        scope: &ClusterScope,
        output: &mut Output,
    ) -> Result<Vec<Target>, Output> {
        // A named job may have started since the last poll. The opposite case, a filter for waiting
        // jobs, is checked by the control request itself.
        if query.filter.states.as_ref().is_some_and(|states| states.contains(&State::Running)) {
            self.catch_up(self.site.clusters.keys().filter(|name| scope.has(name)).collect()).await;
        }
        self.catch_up_with_id_ranges(scope).await;
        let mut targets = Vec::new();
        for id in &query.ids {
            if id.step.is_some() {
                return Err(Output::unsupported("scancel", format_args!("the step {}", id.text)));
            }
            match self.find(id, scope, false).await {
                Err(failure) => {
                    output.stderr.push_str(&failure.stderr);
                    output.code = failure.code;
                }
                Ok(None) => report_nothing_to_cancel(query, id, false, output),
                Ok(Some(Found { jobs, names })) => {
                    if jobs.iter().all(|selected| selected.job.state.is_final()) {
                        report_nothing_to_cancel(query, id, true, output);
                    }
                    let passing = self.passing_filters(query, &jobs);
                    let all_pass = count_unfinished(&passing) == count_unfinished(&jobs);
                    targets.push(Target { jobs: passing, names: all_pass.then_some(names) });
                }
            }
        }
        Ok(targets)
    }

    /// Returns the jobs that have an unfinished row which passes the query's filters.
    fn passing_filters(&self, query: &Query, jobs: &[SelectedJob]) -> Vec<SelectedJob> {
        let listings = self.listings();
        let passes = |row: &JobRow<'_>| !row.state.is_final() && query.filter.passes(row);
        let has_row =
            |selected: &&SelectedJob| !listings.rows_of(selected, false, passes).is_empty();
        jobs.iter().filter(has_row).cloned().collect()
    }

    /// Returns names with which a cancel that has the query's state filter reaches these jobs and
    /// no others. An array is named as a whole only if that hits no task which the filters spare.
    fn exact_names(&self, query: &Query, jobs: &[SelectedJob]) -> Vec<String> {
        let states = query.filter.states.as_ref();
        let only_waiting =
            states.is_some_and(|states| states.iter().all(|state| state.is_waiting()));
        let chosen: HashSet<JobId> = jobs.iter().map(|selected| selected.job.id).collect();
        let spared = self.broker.jobs.ledger.open_jobs(|job| {
            let may_be_sibling =
                job.is_adopted() || job.array_id().is_some_and(|parent| chosen.contains(&parent));
            may_be_sibling && !job.state.is_final() && !chosen.contains(&job.id)
        });
        // The adopted arrays in which a cancel of the whole array would hit a spared task.
        let partly_spared: HashSet<_> = spared
            .iter()
            .filter(|job| !only_waiting || job.state.is_waiting())
            .filter_map(|job| array_of(job))
            .collect();
        // The same question for one of Onequeue's own arrays.
        let has_spared_task = |parent: &Job, array: &Array| {
            spared.iter().filter(|task| task.array_id() == Some(parent.id)).any(|task| {
                states.is_none_or(|states| states.contains(&task.state))
                    && task
                        .array_index()
                        .is_some_and(|index| array.unexpanded.position(index).is_none())
            })
        };
        let name = |selected: &SelectedJob| {
            let SelectedJob { job, only, .. } = selected;
            // Here the array's record stands only for the tasks that have no record of their own.
            if let Some(array) = job.array()
                && (only.is_some() || has_spared_task(job, array))
            {
                let indices: Indices =
                    array.unexpanded.iter().filter(|index| selected.is_asked(*index)).collect();
                return (!indices.is_empty()).then(|| format!("{}_[{indices}]", job.id));
            }
            // An adopted array's native id also reaches the tasks that have no Onequeue id yet.
            if let Some(adopted) = array_of(job)
                && (states.is_none() || only_waiting)
                && only.is_none()
                && !partly_spared.contains(&adopted)
            {
                let (cluster, native_id) = adopted;
                return Some(format!("{cluster}:{native_id}"));
            }
            Some(job.id.to_string())
        };
        jobs.iter().filter_map(name).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Sends the query's signal to each job that has started. A waiting job is an error only if it
    /// was named by its id and is not an array's task.
    async fn signal_jobs(&self, query: &Query, jobs: &[SelectedJob], output: &mut Output) {
        let Some((signal, recipients)) = query.signal else { return };
        for SelectedJob { job, .. } in jobs.iter().filter(|selected| !selected.job.is_array()) {
            if matches!(job.state, State::Running | State::Suspended) {
                if let Err(why) = self.send_signal(job, signal, recipients).await {
                    report_error(output, &job.label(), &why);
                    output.code = 1;
                }
            } else if job.array_index().is_none() && !query.ids.is_empty() {
                report_error(output, &job.label(), "Job can not be altered now, try again later");
                output.code = EXIT_TRY_LATER;
            }
        }
    }

    async fn cancel(
        &self,
        query: &Query,
        names: Vec<String>,
        clusters: Option<&[String]>,
        output: &mut Output,
    ) -> Result<(), RequestError> {
        if names.is_empty() {
            return Ok(());
        }
        let states =
            query.filter.states.as_ref().map(|states| {
                states.iter().map(|state| state.as_str()).collect::<Vec<_>>().join(",")
            });
        let request = api::ControlRequest {
            jobs: names,
            cluster: clusters.map(|clusters| clusters.join(",")),
            state: states,
            ..api::ControlRequest::default()
        };
        let results =
            self.broker.control.request_matching(self.caller, JobAction::Cancel, &request).await?;
        for api::ControlResult { verdict, problem, job, .. } in results {
            if query.is_verbose && verdict != Verdict::Needless {
                output.say(format_args!("scancel: Terminating job {}", job.display_id));
            }
            if verdict == Verdict::Recorded && job.stale && !query.is_quiet {
                output.say(format_args!(
                    "scancel: warning: job {} will be cancelled once its cluster answers",
                    job.display_id
                ));
            }
            if verdict == Verdict::Refused {
                let why = problem.map(|problem| problem.message).unwrap_or_default();
                report_error(output, &job.display_id, &why);
                output.code = 1;
            }
        }
        Ok(())
    }
}
