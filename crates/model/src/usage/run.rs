//! One run of a job, with what it was given and what it used.
//!
//! The ledger keeps these types as JSON, so a new field needs a default and no key may change.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Tres;
use crate::routing::Shape;
use crate::{Attribute, Job, JobId, Owner, State, TimeLimit};

/// Where figures come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Sacct,
    Sstat,
    Qacct,
    Pbs,
    Wrapper,
    Local,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sacct => "sacct",
            Self::Sstat => "sstat",
            Self::Qacct => "qacct",
            Self::Pbs => "pbs",
            Self::Wrapper => "wrapper",
            Self::Local => "local",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Sacct => "Slurm's accounting",
            Self::Sstat => "Slurm's sstat",
            Self::Qacct => "Grid Engine's accounting",
            Self::Pbs => "PBS's resources_used",
            Self::Wrapper => "Onequeue's wrapper on the node",
            Self::Local => "Onequeue's supervisor",
        }
    }
}

/// Each figure is `None` unless it was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Used {
    /// User and system time together.
    pub cpu_ms: Option<u64>,
    pub system_ms: Option<u64>,
    /// The most resident memory of all processes together.
    pub peak_bytes: Option<u64>,
    /// What a limit on each node's memory has to cover, where that is not `peak_bytes`: on several
    /// nodes, or where the limit counts virtual memory.
    pub limited_bytes: Option<u64>,
    /// The sum over the GPUs, each of which gives up to 100.
    pub gpu_percent: Option<u64>,
    pub gpu_memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub source: Source,
    pub used: Used,
    /// The reading was taken before the run's end.
    #[serde(default)]
    pub is_partial: bool,
    /// The script called srun. Only a measurement says so.
    #[serde(default)]
    pub has_steps: bool,
}

impl Reading {
    pub fn new(source: Source, used: Used) -> Self {
        Self { source, used, is_partial: false, has_steps: false }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    /// `None` for a job that ended without a run.
    pub started_at: Option<Timestamp>,
    pub ended_at: Timestamp,
    pub suspended_seconds: u64,
}

impl Period {
    pub fn elapsed_seconds(&self) -> u64 {
        let seconds = self.started_at.map_or(0, |at| self.ended_at.as_second() - at.as_second());
        u64::try_from(seconds).unwrap_or(0).saturating_sub(self.suspended_seconds)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub nodes: Option<String>,
    pub time_limit: Option<TimeLimit>,
    pub given: Tres,
    pub requested: Tres,
}

impl Allocation {
    fn of(job: &Job) -> Self {
        let attribute = |which| job.listed.get(which).or(job.asked.get(which));
        let tres = |list: Option<&str>| Tres::parse(list.unwrap_or_default());
        let requested = tres(job.asked.get(Attribute::Tres));
        let mut given = tres(job.listed.get(Attribute::Tres));
        given.set(Tres::CPUS, job.placement.cpus.map(u64::from));
        let shape = Shape::of(&job.routing.resources);
        let nodes = job.placement.nodes.as_ref().map_or(1, |list| list.split(',').count() as u64);
        let least = [(Tres::CPUS, Some(shape.cpus())), (Tres::NODES, Some(nodes))];
        Self {
            partition: job.placement.partition.clone(),
            account: attribute(Attribute::Account).map(str::to_owned),
            qos: attribute(Attribute::Qos).map(str::to_owned),
            nodes: job.placement.nodes.clone(),
            time_limit: job.placement.time_limit.or(job.routing.resources.time_limit),
            given: given.or(&requested).or(&least.into_iter().collect()),
            requested,
        }
    }

    /// Returns this allocation, with the values of `other` for what is not known here.
    pub(super) fn or(self, other: &Self) -> Self {
        Self {
            partition: self.partition.or(other.partition.clone()),
            account: self.account.or(other.account.clone()),
            qos: self.qos.or(other.qos.clone()),
            nodes: self.nodes.or(other.nodes.clone()),
            time_limit: self.time_limit.or(other.time_limit),
            given: self.given.or(&other.given),
            requested: self.requested.or(&other.requested),
        }
    }

    pub fn cpus(&self) -> u64 {
        self.given.get(Tres::CPUS).unwrap_or(0)
    }

    pub fn node_count(&self) -> u64 {
        self.given.get(Tres::NODES).unwrap_or(1)
    }

    pub fn memory_bytes(&self) -> Option<u64> {
        Some(self.given.get(Tres::MEMORY)?.saturating_mul(1 << 20))
    }

    pub fn limit_seconds(&self) -> Option<u64> {
        match self.time_limit? {
            TimeLimit::Minutes(minutes) => Some(60 * u64::from(minutes)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The run's end is its job's outcome.
    #[default]
    Last,
    /// The job was requeued after this run.
    Earlier,
    /// A scheduler launched an attempt, and the start gate stopped it.
    Stopped,
    /// The run has not ended. Such a run is never stored.
    Current,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// `None` for a job that only a scheduler's accounting knows.
    pub job: Option<JobId>,
    /// How often the job had been restarted before. `None` if only accounting knows of this run.
    pub restarts: Option<u32>,
    pub role: Role,
    /// The job's id as users see it.
    pub label: String,
    pub cluster: String,
    pub native_id: Option<String>,
    pub owner: Owner,
    pub name: String,
    /// `None` if a requeue ended the run.
    pub state: Option<State>,
    pub exit_code: Option<i32>,
    pub is_by_signal: bool,
    pub submitted_at: Timestamp,
    pub period: Period,
    pub allocation: Allocation,
    /// What the wrapper or the supervisor measured.
    pub measured: Option<Reading>,
    /// Present once accounting's record has been read, even if that has no figures.
    pub accounted: Option<Reading>,
    /// More of what accounting says, under the names of sacct's fields.
    pub fields: BTreeMap<String, String>,
}

/// One of Slurm's job steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    /// A number, or a word such as `batch`.
    pub id: String,
    pub name: String,
    /// Slurm's word for the state.
    pub state: String,
    pub exit_code: Option<i32>,
    pub is_by_signal: bool,
    pub period: Period,
    pub nodes: Option<String>,
    pub tasks: Option<u64>,
    pub given: Tres,
    pub used: Used,
    /// Slurm's statistics over the step's tasks, under the names of sacct's fields.
    pub fields: BTreeMap<String, String>,
}

/// The best figures that are known of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub used: Used,
    pub cpu_source: Option<Source>,
    pub memory_source: Option<Source>,
    /// Each of these is a fraction of the allocation.
    pub cpu_efficiency: Option<f64>,
    pub memory_efficiency: Option<f64>,
    pub gpu_efficiency: Option<f64>,
}

/// What a change of a job means for its stored runs.
#[derive(Debug, PartialEq)]
pub enum RunChange {
    Put(Box<Run>),
    /// What had counted as the job's end, after this many restarts, was none.
    Remove(u32),
}

impl Run {
    fn of(job: &Job, role: Role, ended_at: Timestamp) -> Self {
        // The start may come from a node's clock, through a file that the job can write.
        let started_at = job.started_at.map(|at| at.max(job.submitted_at).min(ended_at));
        Self {
            job: Some(job.id),
            restarts: Some(job.restarts),
            role,
            label: job.label(),
            cluster: job.cluster.clone(),
            native_id: job.native_id().map(str::to_owned),
            owner: job.owner.clone(),
            name: job.name.clone(),
            state: Some(job.state).filter(|state| state.is_final()),
            exit_code: job.exit_code,
            is_by_signal: job.is_by_signal,
            submitted_at: job.submitted_at,
            period: Period { started_at, ended_at, suspended_seconds: 0 },
            allocation: Allocation::of(job),
            ..Self::default()
        }
    }

    /// Returns the last run of a job that has ended. An array has only its tasks' runs.
    pub fn last_of(job: &Job) -> Option<Self> {
        let counts = job.state.is_final() && !job.is_array() && !job.unlisted;
        counts.then(|| Self::of(job, Role::Last, job.ended_at.unwrap_or(job.submitted_at)))
    }

    /// Returns the run that is under way, as far as `now`.
    pub fn current_of(job: &Job, now: Timestamp) -> Option<Self> {
        let runs = !job.state.is_final() && job.started_at.is_some() && !job.is_array();
        runs.then(|| Self::of(job, Role::Current, now))
    }

    /// Every source can miss some of what a run used, and none invents any. So the highest figure is
    /// the best. Accounting's stands unless the other is clearly higher.
    pub fn figures(&self) -> Figures {
        let best = |figure: fn(&Used) -> Option<u64>| {
            let of = |reading: Option<Reading>| reading.filter(|read| figure(&read.used).is_some());
            let amount = |reading: &Reading| figure(&reading.used).unwrap_or(0);
            match (of(self.accounted), of(self.measured)) {
                (Some(kept), Some(own)) if amount(&own) - amount(&own) / 20 <= amount(&kept) => {
                    Some(kept)
                }
                (kept, own) => own.or(kept),
            }
        };
        let cpu = best(|used| used.cpu_ms);
        let memory = best(|used| used.peak_bytes);
        let used = Used {
            cpu_ms: cpu.and_then(|reading| reading.used.cpu_ms),
            system_ms: cpu.and_then(|reading| reading.used.system_ms),
            peak_bytes: memory.and_then(|reading| reading.used.peak_bytes),
            ..self.accounted.map(|reading| reading.used).unwrap_or_default()
        };
        let fraction =
            |part: Option<u64>, whole: u64| Some(part? as f64 / whole as f64).filter(|_| whole > 0);
        let Self { period, allocation, .. } = self;
        let cpu_seconds = period.elapsed_seconds().saturating_mul(allocation.cpus());
        Figures {
            used,
            cpu_source: cpu.map(|reading| reading.source),
            memory_source: memory.map(|reading| reading.source),
            cpu_efficiency: fraction(used.cpu_ms, cpu_seconds.saturating_mul(1000)),
            memory_efficiency: fraction(used.peak_bytes, allocation.memory_bytes().unwrap_or(0)),
            gpu_efficiency: fraction(used.gpu_percent, allocation.given.gpus().saturating_mul(100)),
        }
    }
}

/// Returns what a change of a job means for its runs. `now` is by the system's clock.
pub fn run_changes(before: Option<&Job>, job: &Job, now: Timestamp) -> Vec<RunChange> {
    let ended = before.and_then(Run::last_of);
    let last = Run::last_of(job);
    let mut changes = Vec::new();
    let is_left = |before: &&Job| {
        job.restarts > before.restarts || (job.state.is_waiting() && !before.state.is_final())
    };
    let left = before.filter(is_left).and_then(|before| match &ended {
        Some(run) => run.period.started_at.map(|_| run.clone()),
        None => {
            let stop =
                job.interruption.as_ref().filter(|_| job.interruption != before.interruption);
            Run::current_of(before, stop.map_or(now, |stop| stop.before.min(now)))
        }
    });
    let is_same_run = |run: &Run| last.as_ref().is_some_and(|last| last.restarts == run.restarts);
    match (left, &ended) {
        (Some(run), _) => changes.push(RunChange::Put(Run { role: Role::Earlier, ..run }.into())),
        (None, Some(run)) if !is_same_run(run) => {
            changes.extend(run.restarts.map(RunChange::Remove))
        }
        (None, _) => {}
    }
    if last != ended {
        changes.extend(last.map(|run| RunChange::Put(run.into())));
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::fixtures::{at, reading, run};

    fn job(state: State, restarts: u32, started: Option<i64>) -> Job {
        let ended_at = state.is_final().then(|| at(90));
        Job { state, restarts, started_at: started.map(at), ended_at, ..Job::default() }
    }

    fn changes(before: &Job, job: &Job) -> Vec<String> {
        let describe = |change| match change {
            RunChange::Put(run) => {
                format!("{:?} {:?} {} s", run.restarts, run.role, run.period.elapsed_seconds())
            }
            RunChange::Remove(restarts) => format!("remove {restarts}"),
        };
        run_changes(Some(before), job, at(100)).into_iter().map(describe).collect()
    }

    #[test]
    fn each_end_of_a_run_is_stored_once_and_an_end_that_was_none_is_removed() {
        let running = job(State::Running, 0, Some(10));
        let failed = job(State::Failed, 0, Some(10));
        let requeued = job(State::Pending, 1, None);
        assert_eq!(changes(&running, &failed), ["Some(0) Last 80 s"]);
        assert_eq!(changes(&failed, &Job { closed: true, ..failed.clone() }), [""; 0]);
        assert_eq!(changes(&running, &requeued), ["Some(0) Earlier 90 s"]);
        assert_eq!(changes(&failed, &requeued), ["Some(0) Earlier 80 s"]);
        let both = changes(&running, &job(State::Completed, 1, Some(70)));
        assert_eq!(both, ["Some(0) Earlier 90 s", "Some(1) Last 20 s"]);
        assert_eq!(changes(&job(State::Lost, 0, Some(10)), &running), ["remove 0"]);
        assert_eq!(changes(&job(State::Cancelled, 0, None), &requeued), ["remove 0"]);
        assert_eq!(changes(&failed, &Job { unlisted: true, ..failed.clone() }), ["remove 0"]);
    }

    #[test]
    fn each_figure_comes_from_the_source_that_saw_most_and_is_never_made_up() {
        let mut run = run(0, 100);
        assert_eq!(run.figures(), Figures::default());
        run.accounted = Some(reading(Source::Sacct, 100, 8));
        run.measured = Some(reading(Source::Wrapper, 101, 1024));
        let Figures { cpu_source, memory_source, cpu_efficiency, memory_efficiency, .. } =
            run.figures();
        assert_eq!((cpu_source, cpu_efficiency), (Some(Source::Sacct), Some(0.25)));
        assert_eq!((memory_source, memory_efficiency), (Some(Source::Wrapper), Some(0.25)));
    }
}
