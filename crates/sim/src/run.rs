//! Plays many episodes on several threads, and reports on them in order.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use crate::check::Violation;
use crate::daemon::SetupError;
use crate::episode::{self, Played};
use crate::totals::{Counter, Totals};
use crate::trace::Line;

const JOBS_IN_EPISODE: u64 = 50;
const SHORT_TRACE: usize = 60;

#[derive(Clone, Debug, clap::Parser)]
#[command(
    name = "scripts/sim",
    about = "Tests the broker and the ledger in a deterministic simulation."
)]
pub struct Options {
    /// Decides the jobs, the faults and their timing.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// How many jobs to run. Each task of an array counts as one.
    #[arg(long, default_value_t = 20_000)]
    pub jobs: u64,
    /// Plays only this episode of the run.
    #[arg(long)]
    pub episode: Option<u64>,
    /// Skips the episodes before this one.
    #[arg(long, default_value_t = 0, conflicts_with = "episode")]
    pub from_episode: u64,
    /// Prints every line of each episode's trace.
    #[arg(long)]
    pub trace: bool,
    /// Goes on after a violation.
    #[arg(long)]
    pub keep_going: bool,
    /// The output does not depend on this. [default: the number of cores]
    #[arg(long)]
    pub threads: Option<NonZeroUsize>,
}

struct Summary {
    totals: Totals,
    digest: u64,
    /// With the name of the job that it concerns.
    violation: Option<(Violation, String)>,
    lines: Vec<Line>,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Options {
    fn episodes(&self) -> Range<u64> {
        let all = self.from_episode..self.jobs.div_ceil(JOBS_IN_EPISODE);
        self.episode.map_or(all, |only| only..only.saturating_add(1))
    }

    fn play(&self, episode: u64) -> Result<Summary, SetupError> {
        let left = self.jobs.saturating_sub(episode.saturating_mul(JOBS_IN_EPISODE));
        let jobs = if left == 0 { JOBS_IN_EPISODE } else { left.min(JOBS_IN_EPISODE) };
        let seed = fastrand::Rng::with_seed(self.seed).u64(..)
            ^ fastrand::Rng::with_seed(!episode).u64(..);
        let Played { world, violation, .. } = episode::play_seed(seed, jobs as usize)?;
        let lines = match &violation {
            _ if self.trace => world.trace.0.clone(),
            Some(violation) => world.trace.about(violation.script, SHORT_TRACE),
            None => Vec::new(),
        };
        let named = |violation: Violation| {
            let job = violation.script.map(|script| format!(" of {}", world.scripts[script].label));
            (violation, job.unwrap_or_default())
        };
        Ok(Summary {
            digest: world.trace.digest(),
            violation: violation.map(named),
            lines,
            totals: world.totals,
        })
    }
}

/// Prints the report of a run. Returns whether it found no violation.
pub fn run(options: &Options, out: &mut impl Write) -> Result<bool, SetupError> {
    let episodes = options.episodes();
    let threads = options.threads.map_or_else(std::thread::available_parallelism, Ok)?;
    let next = AtomicU64::new(episodes.start);
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(threads.get());
        for _ in 0..threads.get() {
            let sender = sender.clone();
            let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let mut claims = claims.take_while(|episode| episodes.contains(episode));
            // A send fails once the report is complete.
            scope.spawn(move || {
                claims.try_for_each(|episode| sender.send((episode, options.play(episode))).ok())
            });
        }
        drop(sender);
        let mut early = BTreeMap::new();
        let in_order = episodes.clone().map(|episode| {
            loop {
                if let Some(summary) = early.remove(&episode) {
                    return (episode, summary);
                }
                match receiver.recv() {
                    Ok((played, summary)) => drop(early.insert(played, summary)),
                    Err(_) => {
                        return (
                            episode,
                            Err(io::Error::other(format!("episode {episode} panicked")).into()),
                        );
                    }
                }
            }
        });
        report(options, in_order, out)
    })
}

fn report(
    options: &Options,
    summaries: impl Iterator<Item = (u64, Result<Summary, SetupError>)>,
    out: &mut impl Write,
) -> Result<bool, SetupError> {
    let Options { seed, jobs, .. } = options;
    let mut totals = Totals::default();
    let mut all_traces = 0;
    let mut episodes = 0;
    let mut violations = 0;
    for (episode, summary) in summaries {
        let summary = summary?;
        totals.add(&summary.totals);
        all_traces = digest((all_traces, summary.digest));
        episodes += 1;
        summary.lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        if let Some((Violation { rule, detail, .. }, job)) = &summary.violation {
            violations += 1;
            writeln!(out, "violation in episode {episode}{job}: {rule}: {detail}")?;
            writeln!(
                out,
                "replay: scripts/sim --seed {seed} --jobs {jobs} --episode {episode} --trace\n"
            )?;
            if !options.keep_going {
                break;
            }
        }
    }
    let jobs = totals.get(Counter::Jobs);
    write!(out, "{totals}")?;
    writeln!(
        out,
        "seed {seed}: jobs {jobs}, episodes {episodes}, violations {violations}, trace {all_traces:016x}"
    )?;
    Ok(violations == 0)
}
