//! Finds signs that a cluster file does not do what its writer meant.

use onequeue_model::Problem;

use super::cluster::Cluster;
use super::snapshot::{ManagedCluster, SiteSnapshot};
use super::topology::Role;

pub fn file_warnings(
    site: &SiteSnapshot,
    ManagedCluster { spec, cluster }: &ManagedCluster,
) -> Vec<Problem> {
    let name = &cluster.name;
    let hint = "give each file its own 'conf' or 'cluster', or remove one";
    let duplicate_of = spec
        .duplicate_of
        .iter()
        .map(|duplicate_of| format!("{name} and {duplicate_of} reach the same controller"));
    let unaimed = spec.scheduler.slurm_commands().is_some_and(|slurm| {
        slurm.conf.is_none()
            && slurm.cluster.is_none()
            && slurm.commands.bin.is_none()
            && slurm.commands.env.is_empty()
    });
    let is_slurm = |other: &&ManagedCluster| {
        other.spec.role == Role::Configured && other.spec.scheduler.slurm_commands().is_some()
    };
    let is_one_of_several = site.clusters.values().filter(is_slurm).count() > 1;
    let is_here = spec.file.submit_host.is_none();
    let reached = (spec.description.iter())
        .filter(|description| {
            unaimed && is_here && is_one_of_several && !description.name.eq_ignore_ascii_case(name)
        })
        .map(|description| {
            format!(
                "{name} reaches this host's own Slurm cluster, which is named {}",
                description.name
            )
        });
    let own = duplicate_of.chain(reached).map(|message| Problem::new(message, hint));
    spec.file.warnings.iter().cloned().chain(own).collect()
}

/// Returns a warning if a federation has to choose a cluster without knowing this one's load.
pub(crate) fn unpolled_nodes_warning(cluster: &Cluster, federations: &[&str]) -> Option<Problem> {
    (!cluster.access.has_poller() && !federations.is_empty()).then(|| {
        let message = format!(
            "nobody looks at the nodes of {}, so routing in {} never finds room there, nor rules \
             it out for a job that is too large",
            cluster.name,
            federations.join(", ")
        );
        Problem::new(message, "name an account in its file's 'custom.onequeue.poll_user'")
    })
}
