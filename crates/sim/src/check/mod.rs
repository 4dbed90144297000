//! Holds what Onequeue reports against what really happened.
//!
//! The rules are pure functions of a [`Case`]. Each gives a violation, or accepts the case, perhaps
//! with the reason why no evidence of the truth could exist.

mod outcomes;
mod starts;

use std::fmt;

use onequeue_model::State;

use crate::scenario::{JobPlan, Request, Scenario};
use crate::time::{Millis, SECOND};
use crate::totals::Counter;
use crate::world::{Actor, Cause, History, Run, Script, ScriptId, Stop, Twist, World};

/// A stop that comes this soon after a script's exit may decide the job's fate.
const CROSSING: Millis = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Forgotten,
    RunTwice,
    WrongOutcome,
    NeedlesslyLost,
    Unexplained,
    RequestIgnored,
    StoppedUnasked,
    HeldUnasked,
    DependencyBroken,
    AttemptLeft,
    InvariantBroken,
    DaemonFailed,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Forgotten => "forgotten",
            Self::RunTwice => "run twice",
            Self::WrongOutcome => "wrong outcome",
            Self::NeedlesslyLost => "needlessly lost",
            Self::Unexplained => "unexplained",
            Self::RequestIgnored => "request ignored",
            Self::StoppedUnasked => "stopped unasked",
            Self::HeldUnasked => "held unasked",
            Self::DependencyBroken => "dependency broken",
            Self::AttemptLeft => "attempt left",
            Self::InvariantBroken => "invariant broken",
            Self::DaemonFailed => "daemon failed",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    pub script: Option<ScriptId>,
    pub detail: String,
}

impl Rule {
    pub fn broken(self, script: Option<ScriptId>, detail: impl Into<String>) -> Violation {
        Violation { rule: self, script, detail: detail.into() }
    }
}

/// `Ok(Some(_))` accepts a case only for want of evidence.
type Verdict = Result<Option<Counter>, Violation>;

/// What Onequeue says of a job or a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub id: u64,
    pub state: State,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    pub restarts: u32,
    pub has_native_id: bool,
    pub is_adopted: bool,
    /// Its submitter got an error in place of an id.
    pub is_turned_away: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub at: Millis,
    pub request: Request,
    /// When Onequeue answered that it had recorded the request, or carried it out.
    pub recorded_at: Option<Millis>,
    pub is_done: bool,
}

/// The dealings between Onequeue and the user about one script.
#[derive(Clone, Debug, Default)]
pub struct Dealings {
    pub report: Option<Report>,
    /// Every final state that has been reported.
    pub outcomes: Vec<State>,
    /// When Onequeue first showed a native id.
    pub queued_at: Option<Millis>,
    pub requests: Vec<Sent>,
    /// When the ledger was last replaced with a backup, if the job had been submitted by then.
    pub restored_at: Option<Millis>,
    /// The ids under which Onequeue has adopted attempts of its own.
    adopted_as: Vec<u64>,
    runs_checked: usize,
    ends_checked: usize,
    /// How many second runs have been put down to a user's requeue.
    requeues_spent: usize,
}

pub struct Checker {
    pub dealings: Vec<Dealings>,
    /// The job of each script, unless the script is submitted without Onequeue.
    jobs: Vec<Option<usize>>,
}

/// All that is known about one script.
struct Case<'a> {
    id: ScriptId,
    world: &'a World,
    script: &'a Script,
    history: &'a History,
    dealings: &'a Dealings,
    plan: Option<&'a JobPlan>,
    /// The scripts of the job that it depends on.
    parents: Vec<&'a Dealings>,
}

impl Checker {
    pub fn new(scenario: &Scenario) -> Self {
        let mut jobs = vec![None; scenario.scripts.len()];
        for (number, job) in scenario.jobs.iter().enumerate() {
            job.scripts.iter().for_each(|(_, script)| jobs[*script] = Some(number));
        }
        Self { dealings: vec![Dealings::default(); jobs.len()], jobs }
    }

    fn case<'a>(&'a self, scenario: &'a Scenario, world: &'a World, id: ScriptId) -> Case<'a> {
        let plan = self.jobs[id].map(|job| &scenario.jobs[job]);
        let parent =
            plan.and_then(|plan| plan.dependency).map(|(_, parent)| &scenario.jobs[parent]);
        let parents = parent.iter().flat_map(|parent| &parent.scripts);
        Case {
            id,
            world,
            script: &world.scripts[id],
            history: &world.histories[id],
            dealings: &self.dealings[id],
            plan,
            parents: parents.map(|(_, script)| &self.dealings[*script]).collect(),
        }
    }

    /// Judges the starts and ends of scripts since the last call.
    pub fn check_runs(&mut self, scenario: &Scenario, world: &mut World) -> Result<(), Violation> {
        for id in std::mem::take(&mut world.unchecked) {
            while self.dealings[id].runs_checked < world.histories[id].runs.len() {
                let case = self.case(scenario, world, id);
                let start = starts::check_start(&case, self.dealings[id].runs_checked)?;
                start.excuses.into_iter().for_each(|excuse| world.count(excuse));
                self.dealings[id].requeues_spent += usize::from(start.spends_requeue);
                self.dealings[id].runs_checked += 1;
            }
            while let Some(run) = world.histories[id].runs.get(self.dealings[id].ends_checked)
                && run.ended_at.is_some()
            {
                if let Some(excuse) = starts::check_end(&self.case(scenario, world, id), run)? {
                    world.count(excuse);
                }
                self.dealings[id].ends_checked += 1;
            }
        }
        Ok(())
    }

    /// Judges what Onequeue now says of a script's job.
    pub fn take_report(
        &mut self,
        scenario: &Scenario,
        world: &mut World,
        id: ScriptId,
        report: Report,
    ) -> Result<(), Violation> {
        let before = self.dealings[id].report.as_ref();
        let is_superseded =
            report.is_turned_away && before.is_some_and(|before| before.id > report.id);
        if before == Some(&report) || is_superseded {
            return Ok(());
        }
        let Report { id: job, state, exit_code, reason, .. } = &report;
        let code = exit_code.map(|code| format!(" with {code}")).unwrap_or_default();
        let kind = if report.is_adopted { "adopted job" } else { "job" };
        let reason = reason.as_deref().unwrap_or_default();
        world.note(id, format!("Onequeue has {kind} {job} as {state}{code}: {reason}"));
        if let Some(excuse) = outcomes::check_report(&self.case(scenario, world, id), &report)? {
            world.count(excuse);
        }
        // After a restore, an attempt that only the lost ledger knew is adopted beside its job.
        if report.is_adopted && self.jobs[id].is_some() {
            self.dealings[id].adopted_as.push(report.id);
            return Ok(());
        }
        let dealings = &mut self.dealings[id];
        if report.has_native_id {
            dealings.queued_at.get_or_insert(world.now);
        }
        if report.state.is_final() && !dealings.outcomes.contains(&report.state) {
            dealings.outcomes.push(report.state);
        }
        dealings.report = Some(report);
        Ok(())
    }

    /// The ledger has been replaced with a backup, so all that it said since then is void.
    pub fn note_restore(&mut self, now: Millis) {
        for dealings in self.dealings.iter_mut().filter(|dealings| dealings.report.is_some()) {
            dealings.report = None;
            dealings.restored_at = Some(now);
        }
    }
}

impl Case<'_> {
    fn violates<T>(&self, rule: Rule, detail: impl Into<String>) -> Result<T, Violation> {
        Err(rule.broken(Some(self.id), detail))
    }

    fn was_sent(&self, is_meant: impl Fn(Request) -> bool) -> bool {
        self.dealings.requests.iter().any(|sent| is_meant(sent.request))
    }

    /// The stops that reached a run, or crossed its exit.
    fn stops_in_time<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Stop> {
        let is_in_time = |stop: &&Stop| run.ended_at.is_none_or(|end| stop.at <= end + CROSSING);
        self.history.stops_of(run).filter(is_in_time)
    }

    fn is_forgotten(&self, stop: &Stop) -> bool {
        self.world.has_forgotten(stop.cluster, stop.at)
    }

    /// Whether the script's own end looks like a stop to a wrapper whose controller does not answer.
    fn mimics_a_stop(&self) -> bool {
        self.script.twist == Some(Twist::SignalsItsGroup)
            || [137, 143].contains(&self.script.exit_code)
    }

    /// Why the daemon could not read the receipt just now, if it could not.
    fn why_no_receipt(&self) -> Option<Counter> {
        if self.history.purged_at.is_some() {
            return Some(Counter::DirectoryPurged);
        }
        // The daemon that ran after the backup may have removed the directory.
        if self.dealings.restored_at.is_some() && self.history.was_cleaned_up {
            return Some(Counter::LedgerRestored);
        }
        let is_stale =
            self.history.read_stale_at.is_some_and(|at| self.world.now - at < 10 * SECOND);
        is_stale.then_some(Counter::ReceiptHidden)
    }

    /// A refusal of one task of an array counts for the tasks that have yet to be submitted too.
    fn was_refused(&self) -> bool {
        self.scripts_of_job().any(|script| self.world.histories[script].was_refused)
    }

    /// This script, and the other tasks of its array.
    fn scripts_of_job(&self) -> impl Iterator<Item = ScriptId> {
        self.plan.iter().flat_map(|plan| &plan.scripts).map(|(_, script)| *script)
    }

    /// Whether a user or a restore has ever held the job.
    fn was_ever_held(&self) -> bool {
        self.plan.is_some_and(|plan| plan.is_held)
            || self.was_sent(|request| request == Request::Hold)
            || self.history.was_held_natively
            || self.dealings.restored_at.is_some()
    }

    fn was_requeued_natively(&self) -> bool {
        self.history.stops.iter().any(|stop| stop.cause == Cause::Requeue(Actor::User))
    }

    /// How often a user has asked for another run after one that had ended.
    fn requeues_asked(&self) -> usize {
        let is_permission = |sent: &&Sent| match sent.request {
            Request::Requeue => true,
            // A restored job is held with the warning that it may have run.
            Request::Release => self.dealings.restored_at.is_some_and(|at| sent.at >= at),
            _ => false,
        };
        let native =
            self.history.stops.iter().filter(|stop| stop.cause == Cause::Requeue(Actor::User));
        self.dealings.requests.iter().filter(is_permission).count() + native.count()
    }
}
