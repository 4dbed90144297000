//! What follows from edits of a cluster's `slurm.conf`.

use jiff::Timestamp;

use crate::support::lab::{Lab, home_of};
use crate::support::teach::Teach;
use crate::support::until;

#[test]
#[ignore = "needs the lab"]
fn file_is_an_error_exactly_where_slurms_own_commands_refuse_it() {
    let lab = Lab::sharing(&["dev"]);
    for lines in [
        "DebugFlags+=Backfill",
        "PreemptMode=GANG",
        "PreemptMode=REQUEUE",
        "PreemptMode=SUSPEND\nPreemptType=preempt/partition_prio",
        "PreemptMode=SUSPEND,GANG\nPreemptType=preempt/partition_prio",
        "PreemptType=preempt/partition_prio",
        "PartitionName=q Nodes=dev1 PreemptMode=CANCEL",
        "PartitionName=q Nodes=\"\" MaxTime=1 DefaultTime=9",
        "PartitionName=q Nodes=dev1 MaxTime=soon",
        "PartitionName=q Nodes=dev1 PriorityTier=70000",
        "NodeName=n CPUs=1 RealMemory=4G",
        "PriorityWeightAge=1,000",
        "PreemptMode=REQUEUE,GANG\nPreemptType=preempt/partition_prio",
        "SelectTypeParameters=CR_Core_Mem",
        "SelectTypeParameters=CR_Core,CR_CPU",
        "SelectTypeParameters=CR_Core,CR_LLN",
        "MaxMemPerCPU=2G",
        "MaxMemPerCPU=2k",
        "PartitionName=q Nodes=dev1 DefMemPerCPU=2G",
        "PartitionName=q Nodes=dev1 OverSubscribe=MAYBE",
        "PartitionName=q Nodes=dev1 OverSubscribe=FORCE:2",
        "PartitionName=q Nodes=dev1 State=OPEN",
        "Licenses=a:1, KillWait=3",
    ] {
        lab.write(
            "tried.conf",
            format!("{}\n{lines}\n", lab.ok(&format!("cat {}", lab.conf("dev")))),
        );
        let refused = lab.sh("SLURM_CONF=tried.conf scontrol ping").stderr.contains("fatal");
        assert_eq!(!lab.doctor("--slurm-conf tried.conf").errors().is_empty(), refused, "{lines}");
    }
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn nodes_that_lose_their_cpus_are_found_across_a_restart_with_the_time_and_the_changed_settings()
     {
        let teach = Teach::new();
        let lab = &teach.0;
        lab.ok("onequeue clusters");
        let stored = "grep -ac 'CPUs of NodeName=teach2' oq/ledger.db";
        until("the daemon has seen the nodes by itself", || lab.sh(stored).code == 0);
        lab.ok("onequeue stop");

        teach.edit("s/ CPUs=8//; s/^KillWait=.*//; $aKillWait=7");
        let before = Timestamp::now().as_second();
        teach.reconfigure();
        let findings = lab.doctor("");
        (findings.has_errors(&[]))
            .has("node-cpus-undeclared", &["warning: teach", "teach1,teach2", "slurm.conf:"])
            .has(
                "capacity-dropped",
                &[
                    "teach[1-2] dropped from 8 CPUs to 1 between ",
                    "CPUs of NodeName=teach1, which was 8, was removed",
                    "to 7 sec",
                    "put CPUs=8",
                ],
            );
        let text = findings.text("capacity-dropped");
        let times: Vec<i64> = (text.split([' ', ';']).filter_map(|word| word.parse().ok()))
            .map(Timestamp::as_second)
            .collect();
        assert!(times[0] <= before && before <= times[1], "{text}");
        lab.kill_daemon();
        assert_eq!(lab.doctor("").text("capacity-dropped"), text);

        teach.edit("");
        lab.doctor("")
            .has("conf-differs", &["CPUs of teach1 is 8 in the file, and 1 on the controller"]);
        teach.reconfigure();
        (lab.doctor("")
            .lacks("capacity-dropped")
            .lacks("node-cpus-undeclared")
            .lacks("conf-differs"))
        .has("tier-not-in-priority", &["warning: teach", "PriorityJobFactor=300 to lab1"]);
        teach.edit(r"s/PriorityTier=\(...\)/& PriorityJobFactor=\1/");
        teach.reconfigure();
        lab.doctor("").lacks("tier-not-in-priority");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn nodes_with_another_conf_or_less_hardware_than_the_controllers_are_named() {
        let teach = Teach::new();
        let root = home_of("root");
        root.cluster("teach", &format!("adapter: slurm, conf: {}", teach.0.conf("teach")));
        let found = |expected: &str| root.doctor("").text("node-config-differs").contains(expected);
        assert!(!found("teach"));

        // A restart of the controller alone leaves the nodes with the file as it was.
        teach.edit("$aMaxArraySize=77");
        teach.restart();
        until("both are found", || found("slurmd on teach[1-2] has another slurm.conf"));
        teach.reconfigure();
        assert!(!found("teach"));

        teach
            .edit("/config_overrides/d; /^NodeName=teach2/s/RealMemory=16000/RealMemory=99999999/");
        teach.reconfigure();
        until("it is found", || found("Low RealMemory") && found("teach2 is "));
        teach.edit("");
        teach.reconfigure();
        teach.until_resumed();
        assert!(!found("teach"));
    }
}
