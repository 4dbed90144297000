//! Finds the settings that affect Slurm's decisions but that this scheduler ignores.

use onequeue_slurm_syntax::conf::{Conf, Setting};

/// The cluster-wide settings that are ignored here. Those about daemons, logs and the like do not
/// affect scheduling.
const OF_CLUSTER: &str = "\
    AccountingStorageEnforce CompleteWait FairShareDampeningFactor FastSchedule JobDefaults \
    DefCpuPerGPU DefMemPerGPU JobSubmitPlugins Licenses MaxMemPerCPU MaxMemPerNode MaxNodeCount \
    OverTimeLimit PreemptExemptTime PreemptParameters PriorityFlags PrioritySiteFactorPlugin \
    PriorityUsageResetPeriod PriorityWeightAssoc PriorityWeightTRES SchedulerParameters SuspendTime \
    TopologyPlugin";
const OF_PARTITIONS: &str = "\
    AllowAccounts AllowGroups AllowQos DenyAccounts DenyQos DefCpuPerGPU DefMemPerGPU ExclusiveUser \
    LLN MaxCPUsPerNode MaxCPUsPerSocket MaxMemPerCPU MaxMemPerNode OverSubscribe OverTimeLimit QOS \
    RootOnly SelectTypeParameters TRESBillingWeights";
const OF_NODES: &str = "CoreSpecCount CpuSpecList Weight";

fn has_effect(setting: &Setting, keys: &str) -> bool {
    let is_default = ["0", "no", "none", "all", "", "exclusive", "topology/none"]
        .iter()
        .any(|value| setting.value.eq_ignore_ascii_case(value));
    !is_default && keys.split(' ').any(|key| setting.is(key))
}

/// Returns the first ignored setting of each key.
pub fn unmodelled(conf: &Conf) -> Vec<&Setting> {
    let all = &conf.settings;
    let by_tier = all.has("PreemptType", "preempt/partition_prio");
    let of_partitions = || conf.partitions.iter().flat_map(|line| &line.settings.0);
    let of_cluster = all.0.iter().filter(|setting| {
        has_effect(setting, OF_CLUSTER)
            || (setting.is("PreemptType") && setting.has("preempt/qos"))
            || (setting.is("PreemptMode") && setting.has("GANG") && !setting.has("SUSPEND"))
    });
    let is_unused_mode =
        |setting: &&Setting| setting.is("PreemptMode") && !by_tier && !setting.has("OFF");
    let of_nodes = conf.nodes.iter().flat_map(|line| &line.settings.0).filter(|setting| {
        has_effect(setting, OF_NODES) || (setting.is("ThreadsPerCore") && setting.value != "1")
    });
    let mut found: Vec<&Setting> = Vec::new();
    let partitions = of_partitions().filter(|setting| has_effect(setting, OF_PARTITIONS));
    for setting in of_cluster
        .chain(all.0.iter().chain(of_partitions()).filter(is_unused_mode))
        .chain(partitions)
        .chain(of_nodes)
    {
        if !found.iter().any(|known| known.is(&setting.key)) {
            found.push(setting);
        }
    }
    found
}
