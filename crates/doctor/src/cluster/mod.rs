//! The checks of running clusters.

mod capacity;
mod clock;
mod identity;
mod ids;
mod jobs;
mod nodes;
mod settings;
mod unreachable;

use onequeue_api::{Finding, Severity};

use crate::Code;
use crate::evidence::{ClusterEvidence, Identity};
use crate::finding::FindingExt;

const CHECKS: [fn(&ClusterEvidence) -> Vec<Finding>; 14] = [
    unreachable::missing_commands,
    unreachable::cause,
    unreachable::accounting,
    clock::skew,
    drained,
    capacity::dropped,
    nodes::smaller_than_declared,
    nodes::with_another_conf,
    settings::conf_differs,
    settings::of_file,
    settings::of_local_file,
    settings::tier_not_in_priority,
    jobs::never_start,
    ids::overlap,
];

/// Runs all the checks. `others` are the configured clusters that were not examined, with their
/// last known identities.
pub fn check(clusters: &[ClusterEvidence], others: &[(String, Identity)]) -> Vec<Finding> {
    let is_unreachable =
        |name: &String| clusters.iter().any(|other| other.name == *name && other.answer.is_err());
    let mut findings = identity::mismatches(clusters, others);
    for cluster in clusters {
        let found = CHECKS.iter().flat_map(|check| check(cluster));
        match &cluster.via {
            None => findings.extend(found),
            // These findings would only repeat those of the cluster through which this one is
            // reached.
            Some(via) if is_unreachable(via) && cluster.answer.is_err() => {}
            // At worst a warning, since the other members of the federation take the jobs.
            Some(_) => findings.extend(found.map(|finding| {
                let severity = finding.severity.max(Severity::Warning);
                finding.with_severity(severity)
            })),
        }
    }
    findings
}

fn drained(cluster: &ClusterEvidence) -> Vec<Finding> {
    let finding = |why| {
        let hint = format!("run 'onequeue clusters resume {}'", cluster.name);
        Code::CLUSTER_DRAINED.finding(&cluster.name, format!("it gets no new jobs: {why}"), hint)
    };
    cluster.closed.iter().map(finding).collect()
}
