//! Shows the checker every job that a commit has changed, before anyone else can hear of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_ledger::Ledger;
use onequeue_model::{Job, JobId, State, array, invariants};
use tokio::sync::watch;

use super::life::Life;
use super::{Episode, daemon_failed};
use crate::check::{Report, Rule, Violation};
use crate::world::ScriptId;

pub(super) struct LedgerWatch {
    commits: watch::Receiver<u64>,
    /// The open jobs as they were after the last commit.
    open: BTreeMap<JobId, Arc<Job>>,
}

impl LedgerWatch {
    pub fn new(ledger: &Ledger) -> Self {
        let mut commits = ledger.commits();
        commits.mark_changed();
        Self { commits, open: BTreeMap::new() }
    }
}

fn report(job: &Job) -> Report {
    Report {
        id: job.id.0,
        state: job.state,
        exit_code: job.exit_code,
        reason: job.reason.clone(),
        restarts: job.restarts,
        has_native_id: job.native_id().is_some(),
        is_adopted: job.is_adopted(),
        is_turned_away: job.unlisted,
    }
}

impl Episode {
    pub(super) fn script_of(&self, job: &Job) -> Option<ScriptId> {
        if let Some(script) = self.adopted.get(&job.id) {
            return Some(*script);
        }
        let scripts = self.names.get(&job.name)?;
        // What is left of an emptied array is listed with no index.
        let any = || scripts.values().next().filter(|_| job.is_adopted());
        scripts.get(&job.array_index()).or_else(any).copied()
    }

    fn stored(life: &Life, id: JobId) -> Result<Option<Job>, Violation> {
        life.writer.records().job(id).map_err(daemon_failed)
    }

    /// A new daemon must have every job whose id a user was given.
    pub(super) fn read_accepted_jobs(&mut self, life: &mut Life) -> Result<(), Violation> {
        for number in 0..self.submitters.len() {
            let Some(id) = self.submitters[number].id() else { continue };
            let Some(job) = Self::stored(life, JobId(id))? else {
                let script = self.scenario.jobs[number].scripts.first().map(|(_, script)| *script);
                return Err(Rule::Forgotten.broken(script, format!("the ledger has no job {id}")));
            };
            for id in id..=array::last_id(&job).0 {
                Self::stored(life, JobId(id))?.map_or(Ok(()), |job| self.read_job(life, &job))?;
            }
        }
        self.read_changes(life).map(drop)
    }

    /// Returns whether any job has changed since the last call.
    pub(super) fn read_changes(&mut self, life: &mut Life) -> Result<bool, Violation> {
        if !life.watch.commits.has_changed().unwrap_or(false) {
            return Ok(false);
        }
        life.watch.commits.mark_unchanged();
        let open = life.ledger.open_jobs(|_| true);
        let mut before = std::mem::take(&mut life.watch.open);
        for job in &open {
            match before.remove(&job.id) {
                Some(was) if Arc::ptr_eq(&was, job) => {}
                was => self.read_change(life, was.as_deref(), job)?,
            }
        }
        for (closed, was) in before {
            Self::stored(life, closed)?
                .map_or(Ok(()), |job| self.read_change(life, Some(&was), &job))?;
        }
        life.watch.open = open.into_iter().map(|job| (job.id, job)).collect();
        Ok(true)
    }

    fn read_change(
        &mut self,
        life: &Life,
        before: Option<&Job>,
        job: &Job,
    ) -> Result<(), Violation> {
        self.read_job(life, job)?;
        let checked = match before {
            Some(before) => invariants::check_transition(before, job),
            None => invariants::check_job(job),
        };
        checked
            .map_err(|broken| Rule::InvariantBroken.broken(self.script_of(job), broken.to_string()))
    }

    pub(super) fn read_job(&mut self, life: &Life, job: &Job) -> Result<(), Violation> {
        let script = self.script_of(job);
        if let Some(script) = script {
            if job.is_adopted() && self.adopted.insert(job.id, script).is_none() {
                let native_id = job.native_id().unwrap_or_default();
                self.world
                    .lock()
                    .note(script, format!("the daemon adopts {}:{native_id}", job.cluster));
            }
            return self.checker.take_report(
                &self.scenario,
                &mut self.world.lock(),
                script,
                report(job),
            );
        }
        // Tasks that have no record of their own change with their array.
        let mut states = Vec::new();
        for id in (job.id.0 + 1..=array::last_id(job).0).map(JobId) {
            if let Some(task) = array::unexpanded_task(job, id) {
                let task = Job { unlisted: job.unlisted, ..task };
                self.read_job(life, &task)?;
            }
            if job.state.is_final() {
                states.extend(Self::stored(life, id)?.map(|task| task.state));
            }
        }
        // An array is `completed` when all its tasks are, and otherwise ends as another task did.
        let has_other = states.iter().any(|state| *state != State::Completed);
        let is_true = states.iter().all(|state| state.is_final())
            && states.contains(&job.state)
            && has_other == (job.state != State::Completed);
        if !states.is_empty() && !is_true {
            let detail =
                format!("the array {} is {}, but its tasks are {states:?}", job.name, job.state);
            return Err(Rule::WrongOutcome.broken(None, detail));
        }
        Ok(())
    }
}
