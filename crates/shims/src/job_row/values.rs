//! A row's values, in Slurm's words.
//!
//! The states and reasons are chosen so that no client takes a live job for ended, or waits for a
//! job that has ended.

use std::borrow::Cow;

use jiff::Timestamp;
use onequeue_model::dependency::{Condition, NEVER_SATISFIED, Term};
use onequeue_model::submit_limit::SubmitLimit;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Role, Tres};
use onequeue_model::{Attribute, FileName, State, TimeLimit, early_submit};

use super::JobRow;
use crate::select::state_words;

impl<'a> JobRow<'a> {
    pub(crate) fn get(&self, attribute: Attribute) -> Option<&'a str> {
        self.job.listed.get(attribute).or_else(|| self.job.asked.get(attribute))
    }

    pub(crate) fn or(&self, attribute: Attribute, default: &'a str) -> &'a str {
        self.get(attribute).unwrap_or(default)
    }

    pub(crate) fn state_name(&self) -> &'static str {
        state_words(self.state).0
    }

    pub(crate) fn state_code(&self) -> &'static str {
        state_words(self.state).1
    }

    pub(crate) fn partition(&self) -> &'a str {
        self.job
            .placement
            .partition
            .as_deref()
            .unwrap_or_else(|| self.or(Attribute::Partition, "(null)"))
    }

    pub(crate) fn started_at(&self) -> Option<Timestamp> {
        self.job.started_at.filter(|_| !self.job.is_array()).map(|at| self.within_window(at))
    }

    pub(crate) fn within_window(&self, time: Timestamp) -> Timestamp {
        self.window.map_or(time, |(since, until)| time.max(since).min(until))
    }

    /// What has not ended is shown to end with the window.
    pub(crate) fn end_within_window(&self, end: Option<Timestamp>) -> Option<Timestamp> {
        end.or(self.window.map(|(_, until)| until)).map(|at| self.within_window(at))
    }

    /// Returns the run that the row describes.
    pub(crate) fn latest_run(&self) -> Option<&'a AccountedRun> {
        let is_meant =
            |record: &&AccountedRun| record.run.role != Role::Earlier || record.run.job.is_none();
        self.runs.iter().rfind(is_meant)
    }

    /// Returns the seconds for which the job has waited since it could have started.
    pub(crate) fn waited(&self, now: Timestamp) -> i64 {
        let until = self.started_at().or(self.ended_at()).unwrap_or(now);
        self.eligible_at().map_or(0, |since| (until.as_second() - since.as_second()).max(0))
    }

    /// Whether the job's memory is per CPU. Slurm's listing shows that only through the total.
    pub(crate) fn is_memory_per_cpu(&self) -> bool {
        let total = Tres::parse(&self.tres()).get(Tres::MEMORY);
        let each = self.get(Attribute::Memory).and_then(onequeue_slurm_syntax::units::megabytes);
        self.job.routing.resources.memory_mb.is_none()
            && each.is_some_and(|each| total == each.checked_mul(self.cpus()))
    }

    /// Accounting gives the exit of a job that was stopped only for its steps.
    pub(crate) fn accounted_exit(&self) -> (i32, i32) {
        let was_stopped =
            matches!(self.state, State::Cancelled | State::Preempted | State::Timeout);
        if was_stopped { (0, 0) } else { self.exit() }
    }

    pub(crate) fn ended_at(&self) -> Option<Timestamp> {
        self.end_within_window(
            self.state.is_final().then(|| self.job.ended_at.unwrap_or(self.job.submitted_at)),
        )
    }

    pub(crate) fn nodes(&self) -> &'a str {
        if self.started_at().is_none() {
            return "";
        }
        self.job.placement.nodes.as_deref().or(self.job.host()).unwrap_or_default()
    }

    pub(crate) fn node_count(&self) -> u32 {
        let listed =
            self.get(Attribute::Nodes).and_then(|count| count.split('-').next()?.parse().ok());
        listed.unwrap_or_else(|| self.nodes().split(',').count().try_into().unwrap_or(1))
    }

    pub(crate) fn batch_host(&self) -> Option<&'a str> {
        self.started_at()?;
        self.get(Attribute::BatchHost).or(self.job.host()).or(self.nodes().split(',').next())
    }

    pub(crate) fn cpus(&self) -> u64 {
        let asked = || onequeue_model::routing::Shape::of(&self.job.routing.resources).cpus();
        self.job.placement.cpus.map_or_else(asked, u64::from)
    }

    pub(crate) fn tres(&self) -> Cow<'a, str> {
        self.get(Attribute::Tres).map_or_else(
            || format!("cpu={},node={}", self.cpus(), self.node_count()).into(),
            Cow::from,
        )
    }

    pub(crate) fn priority(&self) -> u32 {
        let known = self.row.and_then(|row| row.priority).or(self.job.priority);
        if self.state == State::Held {
            0
        } else {
            known.unwrap_or(1).max(self.state.is_waiting().into())
        }
    }

    /// Returns the time limit in seconds.
    pub(crate) fn time_limit(&self) -> Option<i64> {
        match self.job.placement.time_limit? {
            TimeLimit::Minutes(minutes) => Some(60 * i64::from(minutes)),
            _ => None,
        }
    }

    pub(crate) fn elapsed(&self, now: Timestamp) -> i64 {
        self.started_at().map_or(0, |start| {
            (self.ended_at().unwrap_or(now).as_second() - start.as_second()).max(0)
        })
    }

    fn is_parked(&self) -> bool {
        early_submit::is_parked(&self.job.listed)
    }

    /// Returns when the job started, or else when it was cancelled or is expected to start.
    pub(crate) fn start_time(&self) -> Option<Timestamp> {
        let expected = self.row.and_then(|row| row.expected_start).filter(|_| !self.is_parked());
        self.started_at().or(self.ended_at()).or(expected)
    }

    pub(crate) fn end_time(&self) -> Option<Timestamp> {
        self.ended_at().or_else(|| {
            Timestamp::from_second(self.start_time()?.as_second() + self.time_limit()?).ok()
        })
    }

    pub(crate) fn eligible_at(&self) -> Option<Timestamp> {
        match self.job.listed.get(Attribute::Eligible) {
            Some(_) if self.is_parked() => None,
            Some(seconds) => Timestamp::from_second(seconds.parse().ok()?).ok(),
            None if self.job.hold
                || self.job.dependency.is_some()
                || self.reason() == "JobArrayTaskLimit" =>
            {
                None
            }
            None if self.job.listed.is_empty() || self.started_at().is_some() => {
                Some(self.job.submitted_at)
            }
            None => None,
        }
    }

    /// Returns the reason as one word. A failed job's is a word that all clients know.
    pub(crate) fn reason(&self) -> &'a str {
        let job = self.job;
        let words = self.job.reason.as_deref().unwrap_or_default();
        let first = words.split([' ', ',', ':']).next().unwrap_or_default();
        let is_slurms =
            first.starts_with(char::is_uppercase) && (first == words || first == "ReqNodeNotAvail");
        match self.state {
            State::Held if first == "JobHeldAdmin" => first,
            State::Held => "JobHeldUser",
            State::Pending if words.contains(NEVER_SATISFIED) => NEVER_SATISFIED,
            State::Pending if job.dependency.is_some() => "Dependency",
            // sinfo shows the nodes of such clusters as down or drained.
            State::Pending if job.stale.is_some() || words.starts_with("no cluster can take") => {
                "ReqNodeNotAvail"
            }
            State::Pending if is_slurms => first,
            State::Pending if let Some(limit) = SubmitLimit::slurm_name_in(words) => limit,
            State::Pending if job.active_attempt().is_none() && self.limit.is_some() => {
                "JobArrayTaskLimit"
            }
            State::Pending if words.starts_with("waiting behind") => "Priority",
            State::Pending
                if words.starts_with("waiting for") || words.starts_with("Nodes required") =>
            {
                "Resources"
            }
            State::Failed | State::OutOfMemory if job.exit_code.is_some() => "NonZeroExitCode",
            State::Failed => "JobLaunchFailure",
            State::OutOfMemory | State::Lost => "SystemFailure",
            State::Timeout => "TimeLimit",
            State::NodeFail => "NodeDown",
            State::Cancelled if job.hold && job.started_at.is_none() => "JobHeldUser",
            _ => "None",
        }
    }

    /// Returns the exit code and the signal.
    pub(crate) fn exit(&self) -> (i32, i32) {
        match (self.state, self.job.exit_code) {
            (State::Completed, _) => (0, 0),
            (State::OutOfMemory, _) => (0, 125),
            (_, Some(code @ 129..)) if self.job.is_by_signal => (0, code - 128),
            (State::Failed | State::Lost, code) => (code.filter(|code| *code != 0).unwrap_or(1), 0),
            (state, Some(code @ 129..=192)) if state.is_final() => (0, code - 128),
            _ => (0, 0),
        }
    }

    pub(crate) fn dependency(&self) -> Cow<'a, str> {
        let Some(dependency) = &self.job.dependency else {
            return self.or(Attribute::Dependency, "(null)").into();
        };
        let term = |term: &Term| {
            let Term::On(condition, parent) = term else {
                return "singleton(unfulfilled)".to_owned();
            };
            let (kind, minutes) = match *condition {
                Condition::Started { minutes_ago } => ("after", minutes_ago),
                Condition::Completed => ("afterok", 0),
                Condition::NotCompleted => ("afternotok", 0),
                Condition::Ended => ("afterany", 0),
                Condition::TaskCompleted => ("aftercorr", 0),
            };
            format!(
                "{kind}:{}{}(unfulfilled)",
                parent.label,
                if minutes > 0 { format!("+{minutes}") } else { String::new() }
            )
        };
        dependency
            .terms
            .iter()
            .map(term)
            .collect::<Vec<_>>()
            .join(if dependency.any { "?" } else { "," })
            .into()
    }

    pub(crate) fn path(&self, file: Option<&FileName>) -> Option<String> {
        file.map(|file| self.job.path(file, self.batch_host().unwrap_or("%N")))
    }

    pub(crate) fn stdout(&self) -> String {
        let pattern = self
            .job
            .array()
            .map(|array| array.patterns.stdout.as_deref().unwrap_or("slurm-%A_%a.out"));
        let pattern = pattern.map(|pattern| {
            std::path::Path::new(&self.job.workdir).join(pattern).display().to_string()
        });
        self.path(self.job.stdout.as_ref()).or(pattern).unwrap_or_default()
    }

    pub(crate) fn stdin(&self) -> String {
        self.path(self.job.stdin.as_ref())
            .unwrap_or_else(|| self.or(Attribute::Input, "/dev/null").to_owned())
    }
}
