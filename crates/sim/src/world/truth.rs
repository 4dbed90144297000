//! What really happened. The checker holds Onequeue's reports against these records.

use super::node::LaunchId;
use super::{AccountingRecord, ClusterId, ScriptId, World};
use crate::time::Millis;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// When and where a scheduler accepted a submit of the script.
    pub submits: Vec<(Millis, ClusterId)>,
    pub runs: Vec<Run>,
    pub stops: Vec<Stop>,
    /// Each end that a scheduler has recorded, even if a crash then undid it.
    pub records: Vec<AccountingRecord>,
    /// A scheduler answered a submit with an error.
    pub was_refused: bool,
    /// When a launch last failed before the script, for another reason than a closed gate.
    pub launch_failed_at: Option<Millis>,
    /// The scheduler kept a record of the last cancel that hit the job while it waited.
    pub is_cancel_recorded: bool,
    /// The daemon cancelled the job under an id that it had checked for another job before a crash.
    pub was_hit_under_reissued_id: bool,
    /// When the daemon first closed the job's gate.
    pub closed_at: Option<Millis>,
    /// When a wrapper last won the start gate.
    pub claimed_at: Option<Millis>,
    pub purged_at: Option<Millis>,
    /// The daemon has removed the job's directory.
    pub was_cleaned_up: bool,
    /// When the daemon last read an outdated view of the job's directory.
    pub read_stale_at: Option<Millis>,
    /// A cancel at one sibling of a federation left the job waiting or running at another member.
    pub outlived_a_cancel: bool,
    /// The daemon has submitted the job as held.
    pub was_submitted_held: bool,
    /// The user has given the scheduler's own `hold`.
    pub was_held_natively: bool,
    /// When the user last gave the scheduler's own `release`.
    pub released_at: Option<Millis>,
}

/// One start of a script.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub launch: LaunchId,
    pub cluster: ClusterId,
    pub launched_at: Millis,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    /// 128+N for a death by signal N.
    pub exit_code: Option<i32>,
    /// A signal from the scheduler or the node reached the script before its end.
    pub was_signalled: bool,
    /// Its receipt says that it was the job's end.
    pub is_final: bool,
}

/// A decision to end a native job, or to put it back in the queue.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub at: Millis,
    pub cluster: ClusterId,
    pub cause: Cause,
    /// The launch that it was aimed at, unless the job was waiting.
    pub launch: Option<LaunchId>,
    pub requeues: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Daemon,
    /// The user or the script, with the scheduler's own command.
    User,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Cancel(Actor),
    Requeue(Actor),
    Preemption,
    NodeFailure,
    TimeLimit,
    Memory,
    /// A node killed a run whose launch its controller had forgotten.
    ForgottenLaunch,
    /// A sibling cancelled a job that its origin had forgotten.
    ForgottenByOrigin,
}

/// A controller forgot what it did after `saved_at`.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    pub cluster: ClusterId,
    pub saved_at: Millis,
    pub at: Millis,
}

/// A time in which the daemon was dead, or could not reach a scheduler, the spool or its ledger.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub from: Millis,
    pub until: Millis,
}

impl History {
    pub fn stops_of(&self, run: &Run) -> impl Iterator<Item = &Stop> {
        self.stops.iter().filter(|stop| stop.launch == Some(run.launch))
    }
}

impl World {
    pub(super) fn record_stop(&mut self, script: ScriptId, stop: Stop) {
        let cluster = &self.clusters[stop.cluster].setup.name;
        let verb = if stop.requeues { "requeues" } else { "ends" };
        let target =
            stop.launch.map_or("a job that is not running".into(), |id| format!("launch {id}"));
        self.note(script, format!("{cluster} {verb} {target}: {:?}", stop.cause));
        self.histories[script].stops.push(stop);
        self.perhaps_crash_soon(stop.cluster);
    }

    /// Whether a controller has crashed and forgotten what it did at `time`.
    pub fn has_forgotten(&self, cluster: ClusterId, time: Millis) -> bool {
        let covers = |crash: &Crash| (crash.saved_at..=crash.at).contains(&time);
        self.crashes.iter().any(|crash| crash.cluster == cluster && covers(crash))
    }

    /// The longest time between `from` and `until` in which nothing hindered the daemon.
    pub fn longest_calm(&self, from: Millis, until: Millis) -> Millis {
        let ends = self.outages.iter().map(|outage| outage.until).filter(|end| *end > from);
        let calm_after = |start: Millis| {
            let later = self.outages.iter().filter(|outage| outage.until > start);
            later.map(|outage| outage.from).fold(until, Millis::min) - start
        };
        ends.chain([from]).map(calm_after).fold(0, Millis::max)
    }
}
