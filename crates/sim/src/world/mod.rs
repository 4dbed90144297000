//! Everything outside the daemon: schedulers, nodes, the wrapper, the spool and their faults.
//!
//! The world is a state machine with an agenda of future events. It does no I/O, reads no clock and
//! draws every choice from its seed. It outlives each daemon, so a command that a daemon has sent
//! still lands after that daemon is killed.

mod accounting;
mod cluster;
mod commands;
mod controller;
mod faults;
mod federation;
mod network;
mod node;
mod script;
mod spool;
mod truth;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub use accounting::AccountingRecord;
pub use cluster::{
    Cluster, ClusterId, ClusterSetup, End, Kind, NativeJob, NativeKey, Sequel, Status, Submission,
    Wrapping,
};
pub use commands::{Batch, Command, NEVER};
use fastrand::Rng;
pub use faults::{Fault, Flakiness};
pub use network::Unanswered;
pub use script::{OnTerm, Script, ScriptId, Twist};
pub use spool::{Look, SpoolError};
pub use truth::{Actor, Cause, Crash, History, Outage, Run, Stop};

use self::node::{LaunchId, Step};
use self::spool::Spool;
use crate::time::Millis;
use crate::totals::{Counter, Totals};
use crate::trace::{Line, Trace};

type Event = Box<dyn FnOnce(&mut World) + Send>;

pub struct World {
    pub now: Millis,
    pub clusters: Vec<Cluster>,
    pub scripts: Vec<Script>,
    pub flakiness: Flakiness,
    /// What really happened to each script, by its id.
    pub histories: Vec<History>,
    /// The scripts whose history has grown since the checker last looked.
    pub unchecked: Vec<ScriptId>,
    pub crashes: Vec<Crash>,
    pub outages: Vec<Outage>,
    /// When the daemon's clock was last stepped ahead by more than a minute.
    pub clock_jumped_at: Option<Millis>,
    /// When the last operation of a stalled leader lands.
    pub last_landing_at: Millis,
    pub trace: Trace,
    pub totals: Totals,
    rng: Rng,
    /// By time, and then in the order in which they were added.
    agenda: BTreeMap<(Millis, u64), Event>,
    events_added: u64,
    spool: Spool,
    steps: BTreeMap<LaunchId, Step>,
    launches: LaunchId,
}

impl World {
    pub fn new(
        seed: u64,
        clusters: Vec<ClusterSetup>,
        scripts: Vec<Script>,
        flakiness: Flakiness,
    ) -> Self {
        let mut world = Self {
            now: 0,
            clusters: clusters.into_iter().enumerate().map(Cluster::new).collect(),
            histories: vec![History::default(); scripts.len()],
            scripts,
            flakiness,
            unchecked: Vec::new(),
            crashes: Vec::new(),
            outages: Vec::new(),
            clock_jumped_at: None,
            last_landing_at: 0,
            trace: Trace::default(),
            totals: Totals::default(),
            rng: Rng::with_seed(seed),
            agenda: BTreeMap::new(),
            events_added: 0,
            spool: Spool::default(),
            steps: BTreeMap::new(),
            launches: 0,
        };
        (0..world.clusters.len()).for_each(|cluster| world.tick(cluster));
        world
    }

    /// A world with no clusters and no scripts.
    pub fn empty() -> Self {
        Self::new(0, Vec::new(), Vec::new(), Flakiness::default())
    }

    pub fn at(&mut self, time: Millis, event: impl FnOnce(&mut Self) + Send + 'static) {
        self.events_added += 1;
        self.agenda.insert((time.max(self.now), self.events_added), Box::new(event));
    }

    /// Adds an event after a random delay.
    fn after(
        &mut self,
        delay: RangeInclusive<Millis>,
        event: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        let time = self.now + self.rng.i64(delay);
        self.at(time, event);
    }

    pub fn next_event_at(&self) -> Option<Millis> {
        self.agenda.first_key_value().map(|((time, _), _)| *time)
    }

    /// Runs the next event, unless it is later than `limit`. Returns whether it ran one.
    pub fn step(&mut self, limit: Millis) -> bool {
        let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= limit) else {
            self.now = self.now.max(limit);
            return false;
        };
        self.now = self.now.max(next.key().0);
        next.remove()(self);
        true
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    pub fn count(&mut self, counter: Counter) {
        self.totals.count(counter);
    }

    /// Adds a line about one script to the trace.
    pub fn note(&mut self, script: ScriptId, text: String) {
        self.trace.0.push(Line { at: self.now, script: Some(script), text });
    }

    /// Adds a line that concerns all jobs to the trace.
    pub fn announce(&mut self, text: String) {
        self.trace.0.push(Line { at: self.now, script: None, text });
    }
}
