use std::path::Path;

use super::*;

const SOUND: &str = "ClusterName=x\nSlurmctldHost=h\nNodeName=a CPUs=2\nPartitionName=p Nodes=a\n";

/// Returns each finding for the valid file with these lines added, as `SEVERITY CODE SUBJECT`.
fn found(lines: &str) -> Vec<String> {
    let conf = Conf::read(Path::new("f"), &format!("{SOUND}{lines}"), &|_| Err("gone".into()));
    let brief = |finding: Finding| {
        format!("{} {} {}", finding.severity.as_str(), finding.code, finding.subject)
    };
    check(&conf).into_iter().map(brief).collect()
}

#[test]
fn sound_lines_and_unknown_keys_give_nothing() {
    for lines in [
        "",
        "Novel=1\nSlurmdPort=1\nSlurmctldHost=backup",
        "NodeName=DEFAULT Sockets=2\nNodeName=b Feature=x Procs=2",
        "PreemptMode=GANG",
        "SelectType=select/cons_res\nSchedulerType=sched/builtin\nPreemptType=preempt/none",
        "SelectTypeParameters=cr_core,CR_LLN\nDefMemPerCPU=2k\nMaxMemPerNode=UNLIMITED",
        "PartitionName=q Shared=FORCE:2 State=drain DefMemPerNode=2000",
        "PartitionName=q Nodes=\"\" PriorityTier=9",
        "PriorityWeightPartition=9\nPartitionName=q Priority=9",
        "PriorityType=priority/basic\nPriorityWeightPartition=9\nPartitionName=q PriorityTier=9",
    ] {
        assert_eq!(found(lines), [""; 0], "{lines}");
    }
}

#[test]
fn each_fault_is_found_once_at_its_line() {
    for (lines, finding) in [
        ("NodeName=b CPUs=2 RealMemory=4G", "error conf-invalid f:5"),
        ("PartitionName=q PriorityTier=high", "error conf-invalid f:5"),
        ("PartitionName=q PriorityTier=70000", "error conf-invalid f:5"),
        ("PartitionName=q \\\n Nodes=b", "error conf-invalid f:6"),
        ("SchedulerParameters=bf_continue, bf_interval=3", "error conf-invalid f:5"),
        ("PreemptMode=REQUEUE", "error conf-invalid f:5"),
        ("SelectType=select/cons_tress", "error conf-invalid f:5"),
        ("PriorityType=multifactor", "error conf-invalid f:5"),
        ("SchedulerType=sched/backfil", "error conf-invalid f:5"),
        ("PreemptType=preempt/partition_priority\nPreemptMode=CANCEL", "error conf-invalid f:5"),
        ("SchedulerType=sched/our_own", "warning conf-invalid f:5"),
        ("SelectTypeParameters=CR_Core_Mem", "error conf-invalid f:5"),
        ("SelectTypeParameters=CR_Core,CR_CPU", "error conf-invalid f:5"),
        (
            "PartitionName=DEFAULT OverSubscribe=MAYBE\nPartitionName=q\nPartitionName=r",
            "error conf-invalid f:5",
        ),
        ("PartitionName=q State=OPEN", "error conf-invalid f:5"),
        ("DefMemPerCPU=2G", "error conf-invalid f:5"),
        ("MaxMemPerNode=2G", "error conf-invalid f:5"),
        ("PartitionName=q DefMemPerCPU=2G", "error conf-invalid f:5"),
        ("DownNodes=b State=DOWN", "warning conf-invalid f:5"),
        ("PartitionName=q PriorityTeir=2", "warning key-misspelt f:5"),
        ("NodeName=b\nNodeName=c", "warning node-cpus-undeclared f:5"),
        ("SelectTypeParameters=CR_Core_Memory", "warning node-memory-undeclared f:3"),
        ("PartitionName=q PreemptMode=CANCEL", "warning preemption-idle f:5"),
        ("PreemptType=preempt/partition_prio\nPreemptMode=CANCEL", "warning preemption-idle f:5"),
        (
            "PriorityWeightPartition=9\nPartitionName=q PriorityTier=9",
            "warning tier-not-in-priority f:5",
        ),
    ] {
        assert_eq!(found(lines), [finding], "{lines}");
    }
}

#[test]
fn what_an_unread_include_may_hold_is_no_error() {
    let lines = "Include /etc/more\nPartitionName=q Nodes=b\nPreemptMode=REQUEUE";
    assert_eq!(found(lines), ["warning conf-incomplete f:5"]);
}

#[test]
fn old_file_is_told_that_preemption_is_what_cuts_its_nodes() {
    let text = "FastSchedule=0\nPreemptType=preempt/qos\nPreemptMode=CANCEL\nNodeName=n[1-9]";
    let findings = check(&Conf::read(Path::new("f"), text, &|_| Err(String::new())));
    let message =
        &findings.iter().find(|finding| finding.code == "node-cpus-undeclared").unwrap().message;
    assert!(message.contains("n[1-9]") && message.contains("with preemption on"), "{message}");
}

#[test]
fn partition_that_suspends_needs_gang_on_slurm_and_not_on_a_local_cluster() {
    let lines = "PartitionName=nap PriorityTier=0 PreemptMode=SUSPEND\n\
                 PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE";
    assert_eq!(found(lines), ["warning preemption-idle f:5"]);
    assert_eq!(found(&format!("{lines},GANG")), [""; 0]);
    let conf = Conf::read(Path::new("f"), &format!("{SOUND}{lines}"), &|_| Err(String::new()));
    assert!(check_simulated(&conf)[0].message.contains("the partition nap"));
    assert!(check_local(&conf).is_empty());
}
