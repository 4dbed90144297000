//! The clusters of an episode, and the configuration that describes them to the daemon.

use fastrand::Rng;

use super::{chance, pick};
use crate::time::SECOND;
use crate::world::{ClusterId, ClusterSetup, Kind};

#[derive(Clone, Debug)]
pub struct Site {
    pub clusters: Vec<ClusterSetup>,
    /// The text of `onequeue.yml`.
    pub settings: String,
}

impl ClusterSetup {
    /// A cluster on the daemon's storage, with the scheduler's default settings.
    pub fn usual(name: &str, kind: Kind) -> Self {
        let is_slurm = kind == Kind::Slurm;
        Self {
            name: name.to_owned(),
            kind,
            slots: 4,
            has_accounting: true,
            lists_ended_for: if is_slurm { 300 * SECOND } else { 0 },
            requeue_delay: if is_slurm { 120 * SECOND } else { 0 },
            clock_skew: 0,
            federation: Vec::new(),
            has_file: true,
            is_remote: false,
        }
    }

    fn random(rng: &mut Rng, name: &str, kind: Kind) -> Self {
        let mut setup = Self::usual(name, kind);
        setup.slots = rng.usize(3..=16);
        setup.clock_skew = pick(rng, &[0, 0, -800, 800]);
        if kind == Kind::Slurm {
            setup.has_accounting = chance(rng, 0.7);
            setup.lists_ended_for = pick(rng, &[10, 30, 300]) * SECOND;
            setup.requeue_delay = pick(rng, &[2, 10, 10, 120]) * SECOND;
        }
        setup
    }

    /// One line for the trace.
    pub fn summary(&self) -> String {
        let Self { name, kind, lists_ended_for, clock_skew, .. } = self;
        let traits = [
            (self.has_accounting, ", accounting"),
            (!self.federation.is_empty(), ", federated"),
            (!self.has_file, ", no file"),
            (self.is_remote, ", over SSH"),
        ];
        let traits: String = traits.iter().filter(|(has, _)| *has).map(|(_, text)| *text).collect();
        format!(
            "{name}: {kind:?}, lists ended jobs for {lists_ended_for} ms, clock {clock_skew:+} ms{traits}"
        )
    }

    /// The text of its cluster file.
    pub fn file(&self) -> String {
        let adapter = if self.kind == Kind::Slurm { "slurm" } else { "sge" };
        let name = &self.name;
        match self.is_remote {
            true => format!(
                "v2: {{job: {{adapter: {adapter}, submit_host: {name}}}, custom: {{onequeue: {{storage: {name}}}}}}}"
            ),
            false => format!("v2: {{job: {{adapter: {adapter}}}}}"),
        }
    }
}

impl Site {
    pub fn new(rng: &mut Rng) -> Self {
        let mut clusters = Vec::new();
        if chance(rng, 0.3) {
            let members = rng.usize(2..=3);
            let has_one_file = chance(rng, 0.7);
            for name in &["alpha", "beta", "gamma"][..members] {
                clusters.push(ClusterSetup {
                    slots: rng.usize(2..=8),
                    has_accounting: true,
                    federation: (0..members).collect(),
                    has_file: clusters.is_empty() || !has_one_file,
                    ..ClusterSetup::random(rng, name, Kind::Slurm)
                });
            }
        }
        let others = if clusters.is_empty() { rng.usize(1..=3) } else { rng.usize(0..=1) };
        for name in &["dev", "teach", "far"][..others] {
            let kind = if chance(rng, 0.25) { Kind::GridEngine } else { Kind::Slurm };
            let is_remote = chance(rng, 0.25);
            clusters.push(ClusterSetup { is_remote, ..ClusterSetup::random(rng, name, kind) });
        }
        let settings = format!("storage: here\nmove_after_seconds: {}\n", pick(rng, &[5, 15, 60]));
        Self { clusters, settings }
    }

    pub fn random_cluster(&self, rng: &mut Rng) -> ClusterId {
        rng.usize(..self.clusters.len())
    }

    /// The clusters that a user can name.
    pub fn configured(&self) -> Vec<ClusterId> {
        (0..self.clusters.len()).filter(|cluster| self.clusters[*cluster].has_file).collect()
    }
}
