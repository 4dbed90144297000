//! Submits an attempt, or the attempts of some tasks of an array, with qsub.

use onequeue_model::dispatch::Submitted;
use onequeue_model::routing::Route;
use onequeue_model::{NativeOption, Problem, Resources};
use onequeue_spool::native_index;
use onequeue_spool::wrapper::{self, Node};

use super::cell::Cell;
use super::{GridEngine, PHRASES, SYNTAX, name, resources};
use crate::qsub::{self, Mail, options};
use crate::{SchedulerInfo, SubmitRequest};

/// These options override any `sge_request` file.
const FIXED: [&str; 13] =
    ["-C", "", "-b", "n", "-S", "/bin/bash", "-j", "y", "-o", "/dev/null", "-sync", "n", "-terse"];

/// `-t`'s value for these indices, if they are one range with a step.
fn range(indices: &[u32]) -> Option<String> {
    let (first, last) = indices.first().zip(indices.last())?;
    let step = indices.get(1).map_or(Some(1), |second| second.checked_sub(*first))?;
    let is_even = (*first..=*last).step_by(step.max(1) as usize).eq(indices.iter().copied());
    is_even.then(|| format!("{first}-{last}:{step}"))
}

impl GridEngine {
    /// The options that decide where and whether a job can run.
    pub(super) fn scheduling_options(
        &self,
        asked: &Resources,
        given: &[NativeOption],
        scheduler: &SchedulerInfo,
    ) -> Result<Vec<String>, Problem> {
        SYNTAX.check(given)?;
        let cell = Cell::of(scheduler);
        let mut all = resources::arguments(asked, &cell, &self.keys)?;
        all.extend(options::account_and_mail_options(given, self.keys.account_option));
        let rerun = NativeOption::requeues(given).map(|yes| if yes { "y" } else { "n" });
        all.extend(rerun.into_iter().flat_map(|value| ["-r".to_owned(), value.to_owned()]));
        // A node's memory and GPUs are requested per slot, so a native `-pe` with more slots would
        // multiply them.
        let by_slot = asked.memory_mb.is_some()
            || !asked.gres.is_empty()
            || asked.gpus.is_some()
            || asked.gpus_per_task.is_some();
        let implied: &[&str] = if qsub::asks_for_cpus(asked) || by_slot { &["-pe"] } else { &[] };
        SYNTAX.refuse_conflict(given, &all, implied, &|name| cell.full_name(name).to_owned())?;
        all.extend(SYNTAX.native_words(given)?);
        Ok(all)
    }

    /// Whether first-fit chose this cell for its free slots alone, and has somewhere else to go.
    fn needs_start_check(&self, submit: &SubmitRequest<'_>) -> bool {
        let routing = &submit.job.routing;
        routing.route == Route::FirstFit
            && routing.expected_at_once
            && routing.candidates.last() != Some(&self.name)
            && !routing.deprioritized.contains(&self.name)
    }

    /// Asks the cell why it would not start the job now. Only the cell knows its quotas and access
    /// lists.
    async fn why_not_at_once(
        &self,
        scheduling_options: &[String],
        zone: Option<&str>,
    ) -> Option<String> {
        let probe =
            scheduling_options.iter().map(String::as_str).chain(["-w", "p", "-b", "y", "true"]);
        let output = self.client.qsub(probe.map(str::to_owned).collect(), Vec::new(), zone).await;
        let output = output.ok().filter(|output| output.code != Some(0))?;
        let why = qsub::error_message("qsub", &output).replace("Unable to run job: ", "");
        why.contains("no suitable queues").then(|| format!("it would not start at once: {why}"))
    }

    pub(super) async fn send(&self, submit: &SubmitRequest<'_>) -> Result<Submitted, Problem> {
        let SubmitRequest { job, request, .. } = submit;
        let zone = request.time_zone.as_deref();
        let scheduling_options =
            self.scheduling_options(&request.resources, &request.options, submit.scheduler)?;
        if self.needs_start_check(submit)
            && let Some(why) = self.why_not_at_once(&scheduling_options, zone).await
        {
            return Ok(Submitted::Postponed(why));
        }

        let mut arguments: Vec<String> = FIXED.map(str::to_owned).into();
        arguments.extend(["-N".to_owned(), name::with_token(&job.name, submit.token)]);
        if job.hold {
            arguments.push("-h".to_owned());
        }
        if !submit.tasks.is_empty() {
            let indices: Vec<u32> = submit.tasks.iter().filter_map(native_index).collect();
            let Some(range) = range(&indices) else {
                return Ok(Submitted::Postponed("its array changed as it was sent".to_owned()));
            };
            arguments.extend(["-t".to_owned(), range]);
        }
        let mail = Mail::of(submit, &self.client.commands)?;
        if !mail.points.is_empty() {
            arguments.extend(["-m".to_owned(), mail.points]);
        }
        arguments.extend(scheduling_options);

        let requeues = NativeOption::requeues(&request.options) == Some(true);
        let qstat = requeues.then(|| self.client.commands.in_bin("qstat"));
        let qstat = wrapper::words(qstat.iter().map(|path| path.as_os_str().as_encoded_bytes()));
        let settings = format!("{}_oq_qstat={qstat}\n", qsub::settings(&self.name, submit));
        let node = Node {
            place: onequeue_spool::steps::Place::Elsewhere,
            native_id: "$JOB_ID",
            task: ("${JOB_ID}", "$SGE_TASK_ID"),
            code: &[&settings, qsub::NODE_CODE, include_str!("node.bash")],
        };
        let script = wrapper::script(&submit.run_spec(), &node, &mail.winner_command);
        Ok(PHRASES.submitted(self.client.qsub(arguments, script, zone).await))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_evenly_spaced_indices_are_a_range() {
        assert_eq!(range(&[3, 5, 7]).as_deref(), Some("3-7:2"));
        assert_eq!(range(&[4]).as_deref(), Some("4-4:1"));
        assert_eq!([&[1, 2, 4][..], &[2, 1], &[]].map(range), [None, None, None]);
    }
}
