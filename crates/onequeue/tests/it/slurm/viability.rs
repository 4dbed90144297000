//! Jobs that some clusters cannot run: never, or not for now.

use crate::support::assert_has;
use crate::support::lab::{Lab, MEMBERS};

#[test]
#[ignore = "needs the lab"]
fn job_for_a_gpu_or_a_feature_runs_on_the_member_that_has_it() {
    let lab = Lab::sharing(&MEMBERS);
    lab.settings("default: prod\nfederations: {prod: {clusters: [alpha, beta, gamma]}}");
    for args in ["--gres=gpu:1", "--gpus=fake:3", "-C 'bigmem&gpu'", "-n2 --gpus-per-task=1"] {
        let id = lab.submit(&format!("{args} --wrap true"));
        assert_eq!(lab.ends(&id, "completed", Some(0))["cluster"], "gamma");
        assert_has(&lab.why(&id), &["Ruled out:\n  alpha  has no ", "\n  beta   has no "]);
    }
    lab.sh("onequeue submit --gres=gpu:3 job.sh").refused(&[
        "it asks for 3 GPUs on one node\n  alpha  has no GPUs\n  beta   has no GPUs\n  gamma  has at most 2 GPUs",
    ]);
    let refusal = lab.sh("onequeue submit -M alpha,gamma -c 64 job.sh").stderr;
    assert_eq!(
        refusal,
        "error: no cluster can run this job: it asks for 64 CPUs on one node\n  \
         alpha  largest node has 8 CPUs\n  gamma  largest node has 8 CPUs\n\
         hint: ask for 8 or fewer with -c, or spread the work over nodes with -N and -n\n"
    );
}

#[test]
#[ignore = "needs the lab"]
fn record_that_slurm_keeps_of_a_refused_submit_is_not_adopted() {
    let lab = Lab::sharing(&["dev"]);
    lab.sh("onequeue submit -J refused --mincpus=64 job.sh").refused(&["rejected"]);
    let later = format!("dev:{}", lab.sbatch("dev", "-H job.sh"));
    lab.until_state(&later, "held");
    assert_eq!(lab.jobs("--all --name refused"), [] as [serde_json::Value; 0]);
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn job_past_a_partitions_limit_is_refused_though_slurm_would_queue_it() {
        let lab = Lab::new(&["dev"], &["teach"]);
        lab.native_id(&lab.submit("-M dev -H -t 120 job.sh"));
        let _limits = lab.change(
            "dev",
            "update partition=batch maxtime=30 maxnodes=1",
            "update partition=batch maxtime=1-0 maxnodes=unlimited",
        );
        lab.ok("onequeue stop");
        for (args, limit) in [
            ("-t 0", "time limit of 00:30:00"),
            ("-t 120", "time limit of 00:30:00"),
            ("-N 3", "limit of 1 node"),
            ("--mem=20G", "largest node has 16000 MB"),
            ("-n 17", "16 CPUs in all"),
            ("-p bacth", "did you mean batch?"),
        ] {
            lab.sh(&format!("onequeue submit -M dev {args} job.sh")).refused(&[limit]);
        }
        assert_eq!(lab.queue("dev").len(), 1);
        let doubtful =
            lab.sh("onequeue submit -M dev -H -t 120 --qos=normal --no-wait job.sh").stderr;
        assert_has(&doubtful, &["dev has a time limit of 00:30:00", "unless its QOS"]);
        assert_eq!(lab.viable(&lab.submit("-M dev,teach -H -t 120 job.sh")), "teach");
        assert_eq!(
            lab.viable(&lab.submit("-M dev,teach -H -t 120 --time-min=20 job.sh")),
            "dev,teach"
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_reaches_into_maintenance_goes_elsewhere_or_is_explained() {
        let lab = Lab::owning(&["dev", "teach"]);
        let _window = lab.change(
        "dev",
        "create reservation ReservationName=work start=now+2hours duration=60 users=root flags=maint nodes=ALL",
        "delete ReservationName=work",
    );
        let first_fit = "-M dev,teach --route first-fit";
        lab.runs_on(&lab.submit(&format!("{first_fit} -t 3:00:00 job.sh")), "teach");
        lab.runs_on(&lab.submit(&format!("{first_fit} -t 1:00:00 job.sh")), "dev");
        let submitted = lab.sh("onequeue submit -M dev -t 3:00:00 job.sh");
        assert_has(&submitted.stderr, &["cannot start for now", "maintenance in 2 h"]);
        let id = submitted.ok();
        lab.queued_on(&id, "dev");
        assert_has(&lab.why(&id), &["For now, dev has maintenance in"]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_for_drained_nodes_or_a_closed_partition_is_accepted_and_runs_later() {
        let lab = Lab::owning(&["dev"]);
        for (args, undo, cause) in [
            (
                "update nodename=dev[1-2] state=drain reason=test",
                "update nodename=dev[1-2] state=resume",
                "drained",
            ),
            (
                "update partition=batch state=inactive",
                "update partition=batch state=up",
                "INACTIVE",
            ),
        ] {
            let change = lab.change("dev", args, undo);
            lab.ok("onequeue stop");
            let id = lab.submit("--wrap true");
            assert_has(&lab.why(&id), &["is waiting", cause]);
            drop(change);
            lab.ends(&id, "completed", Some(0));
        }
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cluster_that_rejects_the_user_is_ruled_out_and_the_next_is_tried() {
        let lab = Lab::new(&["dev"], &["teach"]);
        let _closed = lab.change(
            "dev",
            "update partition=batch allowgroups=root",
            "update partition=batch allowgroups=all",
        );
        let id = lab.submit("-M dev,teach --route first-fit job.sh");
        lab.runs_on(&id, "teach");
        assert_has(&lab.why(&id), &["Ruled out:\n  dev  ", "group"]);
        lab.sh("onequeue submit -M dev,teach -L none job.sh")
            .refused(&["dev    rejected", "teach  rejected"]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cluster_that_queues_a_job_of_a_denied_qos_for_ever_is_left() {
        let lab = Lab::new(&["teach"], &["dev"]);
        let _closed = lab.change(
            "teach",
            "update partition=defq denyqos=normal",
            "update partition=defq denyqos=",
        );
        let id = lab.submit("-M teach,dev --route first-fit job.sh");
        lab.runs_on(&id, "dev");
        assert_has(&lab.why(&id), &["Ruled out:\n  teach  "]);
    }
}
