//! The checks of one `slurm.conf`. They read no other file that it names, except its includes.

mod enumerations;
mod keys;
mod nodes;
mod preemption;
mod syntax;
#[cfg(test)]
mod tests;

use onequeue_api::Finding;
use onequeue_model::Problem;
use onequeue_sched::Setup;
use onequeue_slurm_syntax::conf::Conf;

use crate::finding::at_most;
use crate::tiers::{self, PartitionRank};

/// The limit for each check. A file that is not a `slurm.conf` has an error on every line.
const MAX_FINDINGS: usize = 50;

struct File<'a> {
    conf: &'a Conf,
    setup: Setup,
    /// The errors in the values that `setup` uses.
    faults: Vec<Problem>,
}

type Check = fn(&File<'_>) -> Vec<Finding>;

const FOR_SLURM: [Check; 12] = [
    syntax::bad_lines,
    syntax::bad_values,
    syntax::several_settings_on_a_line,
    syntax::missing_parts,
    keys::misspelt,
    enumerations::unknown,
    nodes::cpus_undeclared,
    nodes::memory_undeclared,
    preemption::refused,
    preemption::without_effect,
    preemption::suspends_without_gang,
    tier_not_in_priority,
];

/// The checks that apply to the embedded scheduler too. That scheduler refuses an invalid file by
/// itself.
const FOR_LOCAL: [Check; 5] = [
    keys::misspelt,
    enumerations::unknown,
    nodes::cpus_undeclared,
    preemption::without_effect,
    tier_not_in_priority,
];

/// The checks for a file that can be simulated, but that Slurm would treat differently or that does
/// not do what it seems to.
const FOR_SIMULATION: [Check; 6] = [
    syntax::bad_values,
    keys::misspelt,
    enumerations::unknown,
    preemption::refused,
    preemption::without_effect,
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
    let ranks: Vec<PartitionRank<'_>> = (setup.layout.partitions.iter().zip(&setup.rules))
        .map(|(partition, rules)| PartitionRank {
            partition: &partition.name,
            tier: partition.tier,
            job_factor: rules.job_factor,
        })
        .collect();
    let place =
        conf.settings.get("PriorityWeightPartition").map_or(&conf.file, |setting| &setting.place);
    Vec::from_iter(tiers::not_in_priority(place, setup.weights.partition, &ranks))
}
