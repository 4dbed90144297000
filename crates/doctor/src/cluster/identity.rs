//! Checks that each cluster file reaches the cluster that it names, and that no other file does.

use onequeue_api::Finding;

use crate::Code;
use crate::evidence::{ClusterEvidence, Identity};
use crate::finding::FindingExt;

fn answered(clusters: &[ClusterEvidence]) -> impl Iterator<Item = (&ClusterEvidence, &Identity)> {
    let files = clusters.iter().filter(|cluster| cluster.via.is_none());
    files.filter_map(|cluster| Some((cluster, &cluster.answer.as_ref().ok()?.identity)))
}

/// Whether any known Slurm cluster has this name.
fn is_taken(name: &str, clusters: &[ClusterEvidence]) -> bool {
    let in_database = clusters
        .iter()
        .filter_map(|cluster| cluster.slurm.as_ref()?.database.as_ref()?.as_ref().ok());
    let of_slurm = clusters.iter().filter(|cluster| cluster.slurm.is_some());
    let answers = of_slurm.filter_map(|cluster| cluster.answer.as_ref().ok());
    let names = answers.flat_map(|state| state.siblings.iter().chain([&state.identity.name]));
    in_database.flatten().chain(names).any(|known| known.eq_ignore_ascii_case(name))
}

/// Only Slurm is checked, since a Grid Engine or PBS cluster has no name that its file must match.
fn misnamed(
    cluster: &ClusterEvidence,
    reached: &Identity,
    clusters: &[ClusterEvidence],
) -> Option<Finding> {
    let slurm = cluster.slurm.as_ref()?;
    let file = cluster.file();
    let actual = &reached.name;
    let in_conf = slurm.client_conf().and_then(|conf| conf.settings.get("ClusterName"));
    if let Some(setting) = in_conf.filter(|setting| slurm.cluster.is_none() && !setting.has(actual))
    {
        let message = format!(
            "{} names the cluster {:.80}, but the controller at its address is that of {actual}",
            setting.place, setting.value
        );
        let hint = "correct SlurmctldHost and SlurmctldPort in that conf";
        return Some(Code::CLUSTER_MISMATCH.finding(&cluster.name, message, hint));
    }
    let named = slurm.cluster.as_ref().unwrap_or(&cluster.name);
    if named.eq_ignore_ascii_case(actual) {
        return None;
    }
    // A site may give a cluster another name than Slurm's. A file that does not say how to reach
    // its cluster is suspect only if there are other Slurm clusters.
    let slurm_files = answered(clusters).filter(|(cluster, _)| cluster.slurm.is_some()).count();
    if slurm.cluster.is_none()
        && !is_taken(named, clusters)
        && (slurm.names_controller || slurm_files == 1)
    {
        return None;
    }
    let how = match slurm.names_controller {
        true => "",
        false => "has neither 'conf' nor 'cluster', so it ",
    };
    let message =
        format!("{file} {how}reaches the cluster {actual}, and jobs for {named} run there");
    let hint = format!(
        "set 'job.conf' in {file} to the slurm.conf of {named}; or, if {actual} is meant, name the file {actual}.yml"
    );
    Some(Code::CLUSTER_MISMATCH.finding(&cluster.name, message, hint))
}

fn duplicate(cluster: &ClusterEvidence, reached: &Identity, original: &str) -> Finding {
    let message = format!(
        "{} and {original}.yml reach the same controller, that of {}",
        cluster.file(),
        reached.name
    );
    let hint =
        format!("point {} at its own cluster, or remove one of the two files", cluster.file());
    let hint = match cluster.slurm {
        Some(_) => format!("{hint}; 'job.conf' names a cluster's slurm.conf"),
        None => hint,
    };
    Code::CLUSTER_MISMATCH.finding(&cluster.name, message, hint)
}

pub(super) fn mismatches(
    clusters: &[ClusterEvidence],
    others: &[(String, Identity)],
) -> Vec<Finding> {
    let mismatch = |(cluster, reached): (&ClusterEvidence, &Identity)| {
        let asked = answered(clusters).map(|(cluster, identity)| (&cluster.name, identity));
        let all = asked.chain(others.iter().map(|(name, identity)| (name, identity)));
        let same = all.filter(|(_, identity)| *identity == reached).map(|(name, _)| name);
        // Of several files for one controller, the one with the cluster's own name is taken to be
        // right.
        let original = same.min_by_key(|name| (!name.eq_ignore_ascii_case(&reached.name), *name));
        let finding = match original.filter(|name| **name != cluster.name) {
            Some(original) => duplicate(cluster, reached, original),
            None => misnamed(cluster, reached, clusters)?,
        };
        let conf = cluster.host.conf.as_ref().map(|conf| format!("its commands read {conf}"));
        Some(
            finding
                .with_evidence([format!("the controller is {}", reached.controller)])
                .with_evidence(conf),
        )
    };
    answered(clusters).filter_map(mismatch).collect()
}
