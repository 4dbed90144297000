//! A job's priority: five factors from 0 to 1, each times its weight.

use onequeue_model::line::Factor;
use onequeue_model::text::counted;

use crate::Setup;
use crate::ask::Ask;
use crate::scheduler::Slot;

/// Above every waiting job's, so that a suspended job comes first in its tier.
pub(crate) const SUSPENDED: u32 = u32::MAX;

/// What the factors are measured against.
pub(crate) struct Scale {
    cpus: u32,
    job_factor: u32,
    qos: u32,
    /// For each user, as of the last time that priorities were worked out.
    pub ranks: Vec<usize>,
}

/// One job in one partition, at one time.
pub(crate) struct Reckoning<'a> {
    pub setup: &'a Setup,
    pub scale: &'a Scale,
    pub job: &'a Slot,
    pub ask: &'a Ask,
    pub now: i64,
}

impl Scale {
    pub fn of(setup: &Setup) -> Self {
        Self {
            cpus: setup.layout.cpus(),
            job_factor: setup.rules.iter().map(|it| it.job_factor).max().unwrap_or(0),
            qos: setup.weights.qos_priorities.values().copied().max().unwrap_or(0),
            ranks: Vec::new(),
        }
    }
}

fn part(some: f64, all: f64) -> f64 {
    if all > 0.0 { (some / all).clamp(0.0, 1.0) } else { 0.0 }
}

impl Reckoning<'_> {
    fn age(&self) -> i64 {
        (self.now - self.job.queued_at).max(0)
    }

    /// A user who is new since the ranks were made has used nothing.
    fn rank(&self) -> (usize, usize) {
        let users = self.scale.ranks.len().max(1);
        (self.scale.ranks.get(self.job.user).copied().unwrap_or(users), users)
    }

    fn terms(&self) -> [(u32, f64); 5] {
        let (Self { setup, scale, job, ask, .. }, (rank, users)) = (self, self.rank());
        let weights = &setup.weights;
        let nodes = part(ask.nodes.into(), setup.layout.nodes.len() as f64);
        let size = (nodes + part(ask.cpus as f64, scale.cpus.into())) / 2.0;
        let job_factor = setup.rules[ask.partition].job_factor;
        [
            (weights.age, part(self.age() as f64, weights.max_age_seconds as f64)),
            (weights.fair_share, part(rank as f64, users as f64)),
            (weights.size, if weights.favor_small { 1.0 - size } else { size }),
            (weights.partition, part(job_factor.into(), scale.job_factor.into())),
            (weights.qos, part(job.qos.into(), scale.qos.into())),
        ]
    }

    pub fn priority(&self) -> u32 {
        let sum: f64 = self.terms().iter().map(|(weight, value)| f64::from(*weight) * value).sum();
        (sum as u32).clamp(1, SUSPENDED - 1)
    }

    /// Those that have a weight.
    pub fn factors(&self) -> Vec<Factor> {
        let (Self { setup, scale, job, ask, .. }, (rank, users)) = (self, self.rank());
        let (nodes, cpus) =
            (counted(setup.layout.nodes.len() as u64, "node"), counted(scale.cpus, "CPU"));
        let mean = if setup.weights.favor_small { "1 less the mean" } else { "the mean" };
        let job_factor = setup.rules[ask.partition].job_factor;
        let named = [
            ("age", format!("{} s of {} s", self.age(), setup.weights.max_age_seconds)),
            ("fair_share", format!("rank {rank} of {users}, where the highest has used least")),
            ("size", format!("{mean} of {} of {nodes} and {} of {cpus}", ask.nodes, ask.cpus)),
            (
                "partition",
                format!("PriorityJobFactor {job_factor} of at most {}", scale.job_factor),
            ),
            ("qos", format!("{} of at most {}", job.qos, scale.qos)),
        ];
        let weighted = named.into_iter().zip(self.terms()).filter(|(_, (weight, _))| *weight > 0);
        let factor = |((name, basis), (weight, value)): (_, (u32, f64))| Factor {
            name,
            weight: Some(weight),
            value: Some(value),
            points: f64::from(weight) * value,
            basis: Some(basis),
        };
        weighted.map(factor).collect()
    }
}
