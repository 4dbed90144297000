//! Nodes whose configuration is not the controller's.

use jiff::tz::TimeZone;
use onequeue_api::Finding;
use onequeue_slurm_syntax::replies::health::{self, Node};

use crate::Code;
use crate::evidence::ClusterEvidence;
use crate::finding::{FindingExt, hosts};

/// The reasons that the controller gives for draining a node that has less hardware than is
/// declared.
const TOO_SMALL: [&str; 5] =
    ["Low RealMemory", "Low CPUs", "Low socket", "Low TmpDisk", "count reported lower"];

pub(super) fn smaller_than_declared(cluster: &ClusterEvidence) -> Vec<Finding> {
    let reason = |node: &Node| node.reason.clone().unwrap_or_default();
    let differs = |node: &&Node| {
        node.state.contains("INVALID_REG")
            || TOO_SMALL.iter().any(|phrase| reason(node).contains(phrase))
    };
    let nodes: Vec<&Node> = cluster
        .controller()
        .into_iter()
        .flat_map(|controller| &controller.nodes)
        .filter(differs)
        .collect();
    if nodes.is_empty() {
        return Vec::new();
    }
    let names = hosts(nodes.iter().map(|node| node.name.as_str()));
    let message =
        format!("the controller keeps jobs off {names}, whose hardware is not what it expects");
    let hint = format!(
        "make their NodeName lines agree with 'slurmd -C' and 'slurmd -G' there, restart slurmctld \
         and slurmd, then run 'scontrol update node={names} state=resume'"
    );
    let evidence =
        nodes.iter().map(|node| format!("{} is {}: {:.200}", node.name, node.state, reason(node)));
    vec![Code::NODE_CONFIG_DIFFERS.finding(&cluster.name, message, hint).with_evidence(evidence)]
}

/// Slurm reports a node with a different `slurm.conf` only in the controller's log.
pub(super) fn with_another_conf(cluster: &ClusterEvidence) -> Vec<Finding> {
    let log = cluster.slurm.as_ref().and_then(|slurm| slurm.log.as_ref());
    let Some((log, controller)) = log.zip(cluster.controller()) else { return Vec::new() };
    let reports = health::nodes_with_other_conf(log);
    let zone = cluster.host.zone.map_or(TimeZone::UTC, TimeZone::fixed);
    let differs = |node: &&Node| {
        reports.get(node.name.as_str()).is_some_and(|logged| {
            let logged = logged.and_then(|time| zone.to_timestamp(time).ok());
            logged.zip(node.slurmd_started).is_none_or(|(logged, started)| logged >= started)
        })
    };
    let names = hosts(controller.nodes.iter().filter(differs).map(|node| node.name.as_str()));
    if names.is_empty() {
        return Vec::new();
    }
    let message = format!("slurmd on {names} has another slurm.conf than the controller");
    let hint = "copy the controller's slurm.conf to those nodes, then run 'scontrol reconfigure'";
    let evidence = format!("the controller says so in {}", controller.setting("SlurmctldLogFile"));
    vec![Code::NODE_CONFIG_DIFFERS.finding(&cluster.name, message, hint).with_evidence([evidence])]
}
