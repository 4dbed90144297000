//! `onequeue doctor` on real clusters. Each finding is provoked, and is absent once its cause is
//! fixed.

mod callers;
mod connectivity;
mod settings;

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn healthy_clusters_have_no_error_and_get_a_job_only_when_one_is_asked_for() {
    let lab = Lab::sharing(&["alpha", "dev"]);
    lab.wrap_command("dev", "sbatch", r#"echo >>submits; exec sbatch "$@""#);
    (lab.doctor("").has_errors(&[]).lacks("cluster-mismatch").lacks("conf-differs"))
        .lacks("node-cpus-undeclared")
        .lacks("node-config-differs")
        .lacks("clock-skew");
    assert_eq!(lab.read("submits"), "");
    (lab.doctor("--test-job --timeout 150").has_errors(&[]))
        .has("test-job-passed", &["note: alpha", "ran on dev (node dev"]);
    assert_eq!(lab.read("submits"), "\n");
}

#[test]
#[ignore = "needs the lab"]
fn file_that_reaches_another_cluster_or_another_files_controller_is_a_mismatch() {
    let lab = Lab::sharing(&["alpha", "dev"]);
    let point_at = |name, at| lab.cluster(name, &format!("adapter: slurm, conf: {}", lab.conf(at)));
    point_at("copy", "dev");
    (lab.doctor("-M copy").has_errors(&["copy cluster-mismatch"]))
        .has("cluster-mismatch", &["copy.yml and dev.yml reach the same controller"]);

    // A name that no cluster has may be the site's alias for the cluster.
    lab.ok("rm oq/clusters.d/dev.yml");
    lab.doctor("").lacks("cluster-mismatch");
    lab.ok("cd oq/clusters.d && mv copy.yml teach.yml");
    (lab.doctor("").has_errors(&["teach cluster-mismatch"]))
        .has("cluster-mismatch", &["teach.yml reaches the cluster dev"]);

    lab.ok("rm oq/clusters.d/teach.yml && onequeue stop");
    lab.cluster("summit", "adapter: slurm");
    lab.slurm("dev", "onequeue clusters");
    (lab.doctor("").has_errors(&["summit cluster-mismatch"]))
        .has("cluster-mismatch", &["neither 'conf' nor 'cluster'"]);
    lab.ok("cd oq/clusters.d && mv summit.yml dev.yml");
    lab.doctor("").lacks("cluster-mismatch");

    // The only Slurm cluster needs no conf and may have any name, whatever other clusters there are.
    lab.ok("cd oq/clusters.d && mv dev.yml summit.yml && rm alpha.yml");
    lab.cluster("here", "adapter: local");
    lab.doctor("").lacks("cluster-mismatch");
    assert_eq!(lab.sh("onequeue clusters").stderr, "");
}

#[test]
#[ignore = "needs the lab"]
fn jobs_that_can_never_start_are_named_with_their_reasons_until_they_are_fixed() {
    let lab = Lab::sharing(&["dev"]);
    let parent = lab.sbatch("dev", "-H job.sh");
    let long = lab.sbatch("dev", "-t 2-0 -J \"$(printf 'long\\033[2J')\" --wrap true");
    let orphan = lab.sbatch("dev", &format!("-d afterok:{parent} --wrap true"));
    let is_named =
        |id: &str| lab.doctor("").text("job-never-starts").contains(&format!("dev:{id})"));
    assert!(!is_named(&parent) && !is_named(&orphan));
    lab.slurm("dev", &format!("scancel {parent}"));
    until("both are found", || is_named(&long) && is_named(&orphan));
    let shown = lab.ok("onequeue doctor");
    assert_has(
        &shown,
        &["PartitionTimeLimit", "DependencyNeverSatisfied", r"labuser1's long\u{1b}[2J"],
    );

    lab.slurm(
        "dev",
        &format!(
            "scontrol update job={long} timelimit=5; scontrol update job={orphan} dependency="
        ),
    );
    until("neither is found", || !is_named(&long) && !is_named(&orphan));
}
