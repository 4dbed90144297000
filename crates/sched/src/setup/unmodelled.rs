//! The settings of a file that bear on Slurm's decisions and not on this scheduler's.

use onequeue_slurm_syntax::conf::{Conf, Setting};

/// The rest of a file is about daemons, logs and the like.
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

fn bears(setting: &Setting, keys: &str) -> bool {
    let is_usual = ["0", "no", "none", "all", "", "exclusive", "topology/none"]
        .iter()
        .any(|it| setting.value.eq_ignore_ascii_case(it));
    !is_usual && keys.split(' ').any(|key| setting.is(key))
}

/// The first of each key.
pub fn unmodelled(conf: &Conf) -> Vec<&Setting> {
    let all = &conf.settings;
    let by_tier = all.has("PreemptType", "preempt/partition_prio");
    let of_partitions = || conf.partitions.iter().flat_map(|line| &line.settings.0);
    let of_cluster = all.0.iter().filter(|it| {
        bears(it, OF_CLUSTER)
            || (it.is("PreemptType") && it.has("preempt/qos"))
            || (it.is("PreemptMode") && it.has("GANG") && !it.has("SUSPEND"))
    });
    let is_idle_mode = |it: &&Setting| it.is("PreemptMode") && !by_tier && !it.has("OFF");
    let of_nodes = conf
        .nodes
        .iter()
        .flat_map(|line| &line.settings.0)
        .filter(|it| bears(it, OF_NODES) || (it.is("ThreadsPerCore") && it.value != "1"));
    let mut found: Vec<&Setting> = Vec::new();
    let partitions = of_partitions().filter(|it| bears(it, OF_PARTITIONS));
    for setting in of_cluster
        .chain(all.0.iter().chain(of_partitions()).filter(is_idle_mode))
        .chain(partitions)
        .chain(of_nodes)
    {
        if !found.iter().any(|known| known.is(&setting.key)) {
            found.push(setting);
        }
    }
    found
}
