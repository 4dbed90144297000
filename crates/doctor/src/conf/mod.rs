//! The checks of one `slurm.conf`. They look at nothing that the file names but its includes.

mod keys;
mod nodes;
mod preemption;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use onequeue_api::Finding;
use onequeue_model::Problem;
use onequeue_sched::Setup;
use onequeue_slurm_syntax::conf::Conf;

use crate::finding::at_most;
use crate::tiers::{self, Rank};

/// Of one check. A file that is no `slurm.conf` has a fault on each line.
const MAX_FINDINGS: usize = 50;

struct File<'a> {
    conf: &'a Conf,
    setup: Setup,
    /// Those of the values that the setup uses.
    faults: Vec<Problem>,
}

type Check = fn(&File<'_>) -> Vec<Finding>;

const FOR_SLURM: [Check; 12] = [
    syntax::bad_lines,
    syntax::bad_values,
    syntax::crowded_lines,
    syntax::missing_parts,
    keys::misspelt,
    words::unknown,
    nodes::cpus_undeclared,
    nodes::memory_undeclared,
    preemption::refused,
    preemption::idle,
    preemption::suspends_without_gang,
    tier_not_in_priority,
];

/// Those that hold for the embedded scheduler too. It refuses a bad file by itself.
const FOR_LOCAL: [Check; 5] = [
    keys::misspelt,
    words::unknown,
    nodes::cpus_undeclared,
    preemption::idle,
    tier_not_in_priority,
];

/// Where a simulation runs, and shows what Slurm would not do or what the file does not mean.
const FOR_SIMULATION: [Check; 6] = [
    syntax::bad_values,
    keys::misspelt,
    words::unknown,
    preemption::refused,
    preemption::idle,
    preemption::suspends_without_gang,
];

pub fn check(conf: &Conf) -> Vec<Finding> {
    run(&FOR_SLURM, conf)
}

pub(crate) fn check_local(conf: &Conf) -> Vec<Finding> {
    run(&FOR_LOCAL, conf)
}

pub fn check_simulated(conf: &Conf) -> Vec<Finding> {
    run(&FOR_SIMULATION, conf)
}

fn run(checks: &[Check], conf: &Conf) -> Vec<Finding> {
    let (setup, faults) = Setup::read(conf);
    let file = File { conf, setup, faults };
    let bounded =
        |found: Vec<Finding>| at_most(MAX_FINDINGS, found.into_iter(), "findings of this kind");
    checks.iter().flat_map(|check| bounded(check(&file))).collect()
}

fn tier_not_in_priority(File { conf, setup, .. }: &File<'_>) -> Vec<Finding> {
    let ranks: Vec<Rank<'_>> = (setup.layout.partitions.iter().zip(&setup.rules))
        .map(|(it, rules)| Rank {
            partition: &it.name,
            tier: it.tier,
            job_factor: rules.job_factor,
        })
        .collect();
    let place = conf.settings.get("PriorityWeightPartition").map_or(&conf.file, |it| &it.place);
    Vec::from_iter(tiers::not_in_priority(place, setup.weights.partition, &ranks))
}
