//! A job's priority: five factors from 0 to 1, each times its weight.

use onequeue_model::queue_order::Factor;
use onequeue_model::text::counted;

use crate::Setup;
use crate::request::PartitionRequest;
use crate::scheduler::JobRecord;

/// Above every waiting job's, so that a suspended job comes first in its tier.
pub(crate) const SUSPENDED: u32 = u32::MAX;

/// The maximum values by which the factors are normalized.
pub(crate) struct Normalization {
    cpus: u32,
    job_factor: u32,
    qos: u32,
    /// Each user's fair-share rank, as of the last calculation of priorities.
    pub ranks: Vec<usize>,
}

/// The inputs to the priority of one job in one partition.
pub(crate) struct PriorityInputs<'a> {
    pub setup: &'a Setup,
    pub normalization: &'a Normalization,
    pub job: &'a JobRecord,
    pub request: &'a PartitionRequest,
    pub now: i64,
}

impl Normalization {
    pub fn of(setup: &Setup) -> Self {
        Self {
            cpus: setup.layout.cpus(),
            job_factor: setup.rules.iter().map(|rules| rules.job_factor).max().unwrap_or(0),
            qos: setup.weights.qos_priorities.values().copied().max().unwrap_or(0),
            ranks: Vec::new(),
        }
    }
}

fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 }
}

impl PriorityInputs<'_> {
    fn age(&self) -> i64 {
        (self.now - self.job.queued_at).max(0)
    }

    /// Returns the user's fair-share rank and the number of users. A user who is too new to have a
    /// rank gets the best one.
    fn rank(&self) -> (usize, usize) {
        let users = self.normalization.ranks.len().max(1);
        (self.normalization.ranks.get(self.job.user).copied().unwrap_or(users), users)
    }

    /// Returns each factor's weight and value.
    fn terms(&self) -> [(u32, f64); 5] {
        let Self { setup, normalization, job, request, .. } = self;
        let (rank, users) = self.rank();
        let weights = &setup.weights;
        let nodes = fraction(request.nodes.into(), setup.layout.nodes.len() as f64);
        let size = (nodes + fraction(request.cpus as f64, normalization.cpus.into())) / 2.0;
        let job_factor = setup.rules[request.partition].job_factor;
        [
            (weights.age, fraction(self.age() as f64, weights.max_age_seconds as f64)),
            (weights.fair_share, fraction(rank as f64, users as f64)),
            (weights.size, if weights.favor_small { 1.0 - size } else { size }),
            (weights.partition, fraction(job_factor.into(), normalization.job_factor.into())),
            (weights.qos, fraction(job.qos.into(), normalization.qos.into())),
        ]
    }

    pub fn priority(&self) -> u32 {
        let sum: f64 = self.terms().iter().map(|(weight, value)| f64::from(*weight) * value).sum();
        (sum as u32).clamp(1, SUSPENDED - 1)
    }

    /// Returns the factors whose weight is not zero, each with an explanation.
    pub fn factors(&self) -> Vec<Factor> {
        let Self { setup, normalization, job, request, .. } = self;
        let (rank, users) = self.rank();
        let nodes = counted(setup.layout.nodes.len() as u64, "node");
        let cpus = counted(normalization.cpus, "CPU");
        let mean = if setup.weights.favor_small { "1 less the mean" } else { "the mean" };
        let job_factor = setup.rules[request.partition].job_factor;
        let named = [
            ("age", format!("{} s of {} s", self.age(), setup.weights.max_age_seconds)),
            ("fair_share", format!("rank {rank} of {users}, where the highest has used least")),
            (
                "size",
                format!("{mean} of {} of {nodes} and {} of {cpus}", request.nodes, request.cpus),
            ),
            (
                "partition",
                format!("PriorityJobFactor {job_factor} of at most {}", normalization.job_factor),
            ),
            ("qos", format!("{} of at most {}", job.qos, normalization.qos)),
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
