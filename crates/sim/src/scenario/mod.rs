//! The plan of an episode: its clusters, jobs, user actions and faults, all drawn from one seed.
//!
//! Each episode turns on only some kinds of fault and of workload. A rare interplay of two is then
//! not drowned by all the others.

mod faults;
mod site;
mod workload;

use fastrand::Rng;
pub use site::Site;

use crate::daemon::Stall;
use crate::time::{Millis, SECOND};
use crate::world::{ClusterId, Command, Fault, Flakiness, Script, ScriptId};

/// A place in [`Scenario::jobs`].
pub type JobNumber = usize;

/// Jobs are submitted within this time.
const SUBMITS_END: Millis = 40 * SECOND;
/// Faults begin within this time.
const FAULTS_END: Millis = 70 * SECOND;

#[derive(Clone, Debug)]
pub struct JobPlan {
    pub name: String,
    /// Options of `onequeue submit`, less the dependency, which needs the parent's id.
    pub options: Vec<String>,
    /// One script, or one for each index of an array.
    pub scripts: Vec<(Option<u32>, ScriptId)>,
    pub dependency: Option<(Condition, JobNumber)>,
    /// It names several clusters, so Onequeue may move it.
    pub has_choice: bool,
    pub is_race: bool,
    pub is_held: bool,
    pub waits_for_verdict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    AfterOk,
    AfterNotOk,
    AfterAny,
}

impl Condition {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AfterOk => "afterok",
            Self::AfterNotOk => "afternotok",
            Self::AfterAny => "afterany",
        }
    }
}

/// A control request that a user gives to Onequeue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Cancel,
    CancelIfPending,
    CancelIfRunning,
    CancelOn(ClusterId),
    Hold,
    Release,
    Requeue,
    MoveTo(ClusterId),
}

/// A whole job or array, or one task.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub job: JobNumber,
    pub index: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Submit(JobNumber),
    Request(Target, Request),
    /// `onequeue wait`, which makes the daemon watch for the receipt.
    Wait(JobNumber),
    SubmitDirectly(ClusterId, ScriptId),
    ActDirectly(ScriptId, Command),
    Drain(ClusterId, bool),
    Fault(Fault),
    /// The daemon is killed after so many more of its I/O steps.
    Kill {
        after_steps: u32,
        downtime: Millis,
    },
    /// The daemon is frozen or cut off, and another takes over.
    Stall(Stall),
    FillLedgerDisk {
        length: Millis,
        has_no_room_at_all: bool,
    },
    /// Sets how far the daemon's system clock is ahead of the true time.
    StepClock(Millis),
    BackUp {
        as_plain_copy: bool,
    },
    /// The daemon is killed, and its ledger is replaced with the backup.
    Restore,
}

pub struct Scenario {
    pub site: Site,
    pub scripts: Vec<Script>,
    pub jobs: Vec<JobPlan>,
    pub flakiness: Flakiness,
    pub actions: Vec<(Millis, Action)>,
}

impl Scenario {
    /// `jobs` counts each task of an array as one.
    pub fn new(rng: &mut Rng, jobs: usize) -> Self {
        let mut scenario = Self::without_jobs(Site::new(rng));
        workload::add(&mut scenario, rng, jobs);
        faults::add(&mut scenario, rng);
        scenario
    }

    pub fn without_jobs(site: Site) -> Self {
        Self {
            site,
            scripts: Vec::new(),
            jobs: Vec::new(),
            flakiness: Flakiness::default(),
            actions: Vec::new(),
        }
    }

    pub fn scripts_of(&self, target: Target) -> impl Iterator<Item = ScriptId> + use<'_> {
        let scripts = self.jobs[target.job].scripts.iter();
        let named =
            scripts.filter(move |(index, _)| target.index.is_none() || *index == target.index);
        named.map(|(_, script)| *script)
    }
}

fn chance(rng: &mut Rng, probability: f64) -> bool {
    rng.f64() < probability
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A probability that is 0 in half of the episodes, and at most `highest` in the others.
fn rate(rng: &mut Rng, highest: f64) -> f64 {
    if rng.bool() { rng.f64() * highest } else { 0.0 }
}
