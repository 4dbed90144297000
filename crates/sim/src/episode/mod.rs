//! One episode: a scenario is played against a series of daemons until everything has settled.

mod ledger_watch;
mod life;
mod settling;
mod users;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use fastrand::Rng;
use onequeue_model::{JobId, State};
use parking_lot::Mutex;

use self::users::Submitter;
use crate::check::{Checker, Dealings, Rule, Violation};
use crate::daemon::{Installation, ScriptNames, SetupError};
use crate::scenario::{Action, Scenario};
use crate::time::Millis;
use crate::totals::Counter;
use crate::world::{ClusterId, ScriptId, World};

/// All that an episode leaves behind.
pub struct Played {
    pub world: World,
    pub dealings: Vec<Dealings>,
    pub violation: Option<Violation>,
}

#[derive(Clone, Copy)]
struct Backup {
    taken_at: Millis,
    is_plain_copy: bool,
}

/// What is wrong with the daemon's host.
#[derive(Default)]
struct Host {
    clock_offset: Arc<AtomicI64>,
    disk_full_until: Millis,
    has_no_room_at_all: bool,
    backup: Option<Backup>,
    /// The next daemon starts from the backup.
    is_to_be_restored: bool,
}

struct Episode {
    scenario: Scenario,
    names: Arc<ScriptNames>,
    world: Arc<Mutex<World>>,
    checker: Checker,
    installation: Installation,
    rng: Rng,
    /// By time, and then in the order in which they were added.
    agenda: BTreeMap<(Millis, usize), Action>,
    actions_added: usize,
    /// For each of the scenario's jobs.
    submitters: Vec<Submitter>,
    /// The script of each adopted job, whose name follows the listings.
    adopted: BTreeMap<JobId, ScriptId>,
    /// The clusters that the user has drained.
    drained: Vec<ClusterId>,
    host: Host,
}

/// Plays the episode of this seed, with so many jobs.
pub fn play_seed(seed: u64, jobs: usize) -> Result<Played, SetupError> {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::new(&mut rng, jobs);
    play(scenario, rng.u64(..))
}

/// `seed` decides the timing, and all else that the scenario leaves open.
pub fn play(scenario: Scenario, seed: u64) -> Result<Played, SetupError> {
    let mut episode = Episode::new(scenario, seed)?;
    let violation = episode.run().err();
    let mut world = std::mem::replace(&mut *episode.world.lock(), World::empty());
    count_jobs(&episode.scenario, &episode.checker.dealings, &mut world);
    Ok(Played { world, dealings: episode.checker.dealings, violation })
}

fn count_jobs(scenario: &Scenario, dealings: &[Dealings], world: &mut World) {
    for job in &scenario.jobs {
        for (index, script) in &job.scripts {
            let kinds = [
                (true, Counter::Jobs),
                (index.is_some(), Counter::Tasks),
                (job.dependency.is_some(), Counter::Children),
                (job.is_race, Counter::Races),
            ];
            kinds.into_iter().filter(|(is_so, _)| *is_so).for_each(|(_, kind)| world.count(kind));
            world.count(
                match dealings[*script].report.as_ref().filter(|report| !report.is_turned_away) {
                    None => Counter::Refused,
                    Some(report) => match report.state {
                        State::Completed => Counter::Completed,
                        State::Failed => Counter::Failed,
                        State::Cancelled => Counter::Cancelled,
                        State::Lost => Counter::Lost,
                        _ => Counter::Stopped,
                    },
                },
            );
        }
    }
}

fn daemon_failed(error: impl ToString) -> Violation {
    Rule::DaemonFailed.broken(None, error.to_string())
}

impl Episode {
    fn new(mut scenario: Scenario, seed: u64) -> Result<Self, SetupError> {
        let mut rng = Rng::with_seed(seed);
        let mut names = ScriptNames::new();
        for (id, script) in scenario.scripts.iter().enumerate() {
            names.insert(script.label.clone(), BTreeMap::from([(None, id)]));
        }
        for job in &scenario.jobs {
            names.insert(job.name.clone(), job.scripts.iter().copied().collect());
        }
        let clusters = scenario.site.clusters.clone();
        let mut world =
            World::new(rng.u64(..), clusters, scenario.scripts.clone(), scenario.flakiness);
        for cluster in &scenario.site.clusters {
            world.announce(cluster.summary());
        }
        let actions = std::mem::take(&mut scenario.actions);
        let mut episode = Self {
            names: Arc::new(names),
            world: Arc::new(Mutex::new(world)),
            checker: Checker::new(&scenario),
            installation: Installation::new(&scenario.site)?,
            rng,
            agenda: BTreeMap::new(),
            actions_added: 0,
            submitters: vec![Submitter::default(); scenario.jobs.len()],
            adopted: BTreeMap::new(),
            drained: Vec::new(),
            host: Host::default(),
            scenario,
        };
        actions.into_iter().for_each(|(at, action)| episode.plan(at, action));
        Ok(episode)
    }

    fn plan(&mut self, at: Millis, action: Action) {
        self.actions_added += 1;
        self.agenda.insert((at, self.actions_added), action);
    }

    fn now(&self) -> Millis {
        self.world.lock().now
    }

    fn count(&self, counter: Counter) {
        self.world.lock().count(counter);
    }

    fn announce(&self, text: String) {
        self.world.lock().announce(text);
    }

    fn run(&mut self) -> Result<(), Violation> {
        while let Some(downtime) = self.run_one_daemon()? {
            self.count(Counter::DaemonKills);
            self.announce(format!("the daemon is killed for {downtime} ms"));
            // A new daemon takes a moment to hear from the clusters.
            self.world.lock().record_outage(downtime + 1);
            self.repeat_unanswered_submits();
            let back_at = self.now() + downtime;
            while let Some(action) = self.advance(back_at)? {
                self.act(action, None);
            }
        }
        Ok(())
    }

    /// Runs the world up to the next action, which it returns, or else up to `time`.
    fn advance(&mut self, time: Millis) -> Result<Option<Action>, Violation> {
        let due = self.agenda.first_entry().filter(|next| next.key().0 <= time);
        let limit = due.as_ref().map_or(time, |next| next.key().0);
        let mut world = self.world.lock();
        while world.step(limit) {
            self.checker.check_runs(&self.scenario, &mut world)?;
        }
        Ok(due.map(|next| next.remove()))
    }
}
