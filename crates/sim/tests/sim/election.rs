//! Daemons elect a leader with the real `Watch` and `Lease`, while their clocks drift, their
//! statements are slow or lost, and they freeze, stop and crash.
//!
//! `Daemon::step` restates the heartbeat of `onequeue_failover`, and `Database` the statements of
//! `onequeue_ledger::postgres::Election`. Anything can happen between two steps.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use onequeue_clock::Lease;
use onequeue_model::election::{HEARTBEAT, LEASE, Leader, Watch};

const DAEMONS: usize = 3;
const SEEDS: u64 = 200;
const STEPS: usize = 2000;

#[derive(Default)]
struct Database {
    heartbeats: [i64; DAEMONS],
    /// The epoch and the daemon of the term that is not over.
    term: Option<(i64, usize)>,
    last_epoch: i64,
}

impl Database {
    fn leader(&self) -> Option<Leader> {
        self.term.map(|(epoch, daemon)| Leader {
            epoch,
            daemon: daemon.to_string(),
            heartbeats: Some(self.heartbeats[daemon]),
        })
    }

    fn take_over(&mut self, daemon: usize, last: Option<&Leader>) -> Option<i64> {
        if let Some(last) = last {
            if last.heartbeats != Some(self.heartbeats[last.daemon.parse::<usize>().unwrap()]) {
                return None;
            }
            self.term.take_if(|(epoch, _)| *epoch == last.epoch);
        }
        if self.term.is_some() {
            return None;
        }
        self.last_epoch += 1;
        self.term = Some((self.last_epoch, daemon));
        Some(self.last_epoch)
    }
}

/// What a daemon does next.
#[derive(Default)]
enum Step {
    #[default]
    Begin,
    Beat,
    Read,
    Decide(Option<Leader>),
    TakeOver(Option<Leader>),
    Lead(i64),
    Resign,
}

#[derive(Default)]
struct Process {
    next: Step,
    /// When the current heartbeat began, by the host's clock.
    began: Duration,
    watch: Watch,
    term: Option<(i64, Lease)>,
}

struct Daemon {
    id: usize,
    /// The host's clock, which runs at `rate` times the true speed.
    clock: Duration,
    rate: f64,
    /// The true time of the next step.
    due: Duration,
    process: Process,
}

impl Daemon {
    fn step(&mut self, database: &mut Database) {
        let Process { next, began, watch, term } = &mut self.process;
        *next = match (std::mem::take(next), &*term) {
            (Step::Begin, _) => {
                *began = self.clock;
                Step::Beat
            }
            (Step::Beat, _) => {
                database.heartbeats[self.id] += 1;
                Step::Read
            }
            (Step::Read, _) => Step::Decide(database.leader()),
            (Step::Decide(leader), Some((epoch, lease))) => {
                let is_deposed = leader.is_none_or(|leader| leader.epoch != *epoch);
                if is_deposed {
                    lease.end();
                }
                lease.renew(*began + LEASE);
                if is_deposed { Step::Resign } else { Step::Begin }
            }
            (Step::Decide(leader), None) => {
                match watch.may_take_over(leader.as_ref(), &self.id.to_string(), self.clock) {
                    true => Step::TakeOver(leader),
                    false => Step::Begin,
                }
            }
            (Step::TakeOver(last), _) => {
                database.take_over(self.id, last.as_ref()).map_or(Step::Begin, Step::Lead)
            }
            (Step::Lead(epoch), _) => {
                *term = Some((epoch, Lease::until(*began + LEASE)));
                Step::Begin
            }
            (Step::Resign, _) => {
                database.term.take_if(|(_, daemon)| *daemon == self.id);
                return self.process = Process::default();
            }
        };
    }

    /// Returns the true time until the next step.
    fn perhaps_fail(&mut self, rng: &mut Rng) -> Duration {
        let process = &mut self.process;
        match (rng.u8(..100), &process.term) {
            // A crash.
            (0, _) => *process = Process::default(),
            // A stop, or a connection that fails. Either way, the last statement goes unanswered.
            (1, Some((_, lease))) => {
                lease.end();
                process.next = Step::Resign;
            }
            (1, None) => process.next = Step::Begin,
            // A freeze or a slow network, for about as long as a takeover takes.
            (2..6, _) => return Duration::from_millis(rng.u64(3000..12_000)),
            _ => {}
        }
        let pause = if matches!(process.next, Step::Begin) { HEARTBEAT } else { Duration::ZERO };
        pause.mul_f64(rng.f64()) + Duration::from_millis(rng.u64(..30))
    }

    fn holds_lease(&self) -> bool {
        self.process.term.as_ref().is_some_and(|(_, lease)| lease.is_held_at(self.clock))
    }
}

/// Returns how often the lease went to another daemon, or the time at which two daemons held one.
fn elect(seed: u64, rates: &RangeInclusive<f64>) -> Result<usize, Duration> {
    let mut rng = Rng::with_seed(seed);
    let mut daemons: [Daemon; DAEMONS] = std::array::from_fn(|id| Daemon {
        id,
        clock: Duration::from_secs(rng.u64(..1_000_000)),
        rate: 1.0,
        due: Duration::ZERO,
        process: Process::default(),
    });
    let mut database = Database::default();
    let mut now = Duration::ZERO;
    let mut holders = Vec::new();
    for _ in 0..STEPS {
        let due = daemons.iter().map(|daemon| daemon.due).min().unwrap();
        daemons.iter_mut().for_each(|daemon| daemon.clock += (due - now).mul_f64(daemon.rate));
        now = due;
        let daemon = daemons.iter_mut().find(|daemon| daemon.due == now).unwrap();
        if rng.u8(..50) == 0 {
            daemon.rate = if rng.bool() { *rates.start() } else { *rates.end() };
        }
        daemon.step(&mut database);
        daemon.due = now + daemon.perhaps_fail(&mut rng);
        // A lease begins only in a step, so no overlap can hide between two steps.
        match daemons.iter().filter(|daemon| daemon.holds_lease()).collect::<Vec<_>>()[..] {
            [] => {}
            [holder] => holders.push(holder.id),
            _ => return Err(now),
        }
    }
    Ok(holders.windows(2).filter(|pair| pair[0] != pair[1]).count())
}

#[test]
fn two_daemons_never_hold_a_lease_at_once_while_clocks_are_up_to_7_percent_fast_or_slow() {
    let handovers = (0..SEEDS).map(|seed| {
        elect(seed, &(0.93..=1.07)).unwrap_or_else(|at| panic!("seed {seed}: two leases at {at:?}"))
    });
    assert!(handovers.sum::<usize>() > 1000);
}

#[test]
fn clocks_that_drift_by_more_than_the_margin_between_lease_and_takeover_are_noticed() {
    assert!((0..SEEDS).any(|seed| elect(seed, &(0.85..=1.15)).is_err()));
}
