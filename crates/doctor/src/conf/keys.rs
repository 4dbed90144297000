//! Typos in keys. Each version of Slurm has keys of its own, so a key is not reported merely for
//! being unknown.

use std::collections::HashSet;

use onequeue_api::Finding;
use onequeue_slurm_syntax::conf::Setting;

use super::File;
use crate::Code;

const OF_CLUSTER: &str = "\
    ClusterName NodeName PartitionName SlurmctldHost SelectType SelectTypeParameters SchedulerType \
    SchedulerParameters PreemptType PreemptMode PreemptExemptTime PriorityType PriorityMaxAge \
    PriorityDecayHalfLife PriorityWeightAge PriorityWeightFairshare PriorityWeightJobSize \
    PriorityWeightPartition PriorityWeightQOS PriorityWeightAssoc PriorityWeightTRES GresTypes";
const OF_NODES: &str =
    "CPUs Sockets CoresPerSocket ThreadsPerCore RealMemory Features Gres Weight State";
const OF_PARTITIONS: &str = "\
    Nodes Default DefaultTime MaxTime MaxNodes MinNodes PriorityTier PriorityJobFactor PreemptMode \
    GraceTime AllowGroups AllowAccounts OverSubscribe State";

/// Returns the known key that is one typo away from the setting's key.
fn intended_key(setting: &Setting, keys: &'static str) -> Option<&'static str> {
    let typed = Some(&setting.key).filter(|key| key.len() < 40)?.to_lowercase();
    let is_near = |key: &&str| {
        key.len().abs_diff(typed.len()) < 2
            && strsim::osa_distance(&key.to_lowercase(), &typed) == 1
    };
    if keys.split(' ').any(|key| setting.is(key)) {
        return None;
    }
    keys.split(' ').find(is_near)
}

pub(super) fn misspelt(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    let nodes = conf.nodes.iter().map(|line| (&line.settings, OF_NODES));
    let partitions = conf.partitions.iter().map(|line| (&line.settings, OF_PARTITIONS));
    let mut seen = HashSet::new();
    let mut findings = Vec::new();
    for (settings, keys) in
        [(&conf.settings, OF_CLUSTER)].into_iter().chain(nodes).chain(partitions)
    {
        for setting in
            settings.0.iter().filter(|setting| seen.insert((&setting.key, keys.as_ptr())))
        {
            findings.extend(intended_key(setting, keys).map(|key| {
                let message = format!(
                    "{} looks like a typo of {key}, and Slurm refuses a key that it does not know",
                    setting.key
                );
                Code::KEY_MISSPELT.finding(&setting.place, message, format!("write {key}"))
            }));
        }
    }
    findings
}
