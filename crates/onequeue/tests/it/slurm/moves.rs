//! Waiting jobs that leave a cluster which is unreachable or failing.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn job_moved_off_a_stopped_cluster_runs_once_though_its_old_attempt_starts_later() {
        let lab = Lab::owning(&["dev", "teach"]);
        let running =
            lab.submit("-M teach -N2 --exclusive --wrap 'until [ -e free ]; do sleep 0.2; done'");
        lab.runs_on(&running, "teach");
        let id = lab.submit("-M teach -o out --wrap 'echo $SLURM_CLUSTER_NAME | tee -a runs'");
        let old_attempt = lab.queued_on(&id, "teach");
        lab.control("stop", "teach");
        lab.until_job(&id, "stale", |job| job["stale"] == true);

        lab.sh(&format!("onequeue move {running} -M dev")).refused(&["only a waiting job"]);
        lab.ok(&format!("onequeue move {id} -M dev"));
        assert_eq!(lab.ends(&id, "completed", Some(0))["cluster"], "dev");
        assert_eq!(
            lab.ok("onequeue run -M teach,dev --route first-fit -- printenv SLURM_CLUSTER_NAME"),
            "dev"
        );

        // With no daemon to cancel the old attempt, only the gate stops it.
        lab.ok("onequeue stop && touch free");
        lab.control("start", "teach");
        lab.until_native("teach", &old_attempt, "FAILED");
        assert_eq!([lab.read("runs"), lab.read("out")], ["dev\n", "dev\n"]);
        lab.ends(&id, "completed", Some(0));
        lab.ends(&running, "completed", Some(0));
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cluster_that_fails_jobs_at_their_start_is_quarantined_and_they_run_elsewhere() {
        let lab = Lab::owning(&["dev", "teach"]);
        // As if its nodes did not mount the spool.
        lab.wrap_command("dev", "sbatch", r#"exec sbatch "${@/#--output=/--output=/unmounted}""#);
        lab.let_jobs_end();
        for _ in 0..3 {
            let id = lab.submit("-M dev,teach --route first-fit job.sh");
            assert_eq!(lab.ends(&id, "completed", Some(0))["cluster"], "teach");
            assert_has(&lab.why(&id), &["It left dev: dev failed the job at its start"]);
        }
        assert_has(&lab.ok("onequeue clusters"), &["quarantined", "failed 3 jobs in a row"]);
        let around = lab.submit("-M dev,teach --route first-fit job.sh");
        assert_eq!(lab.ends(&around, "completed", Some(0))["copies"].as_array().unwrap().len(), 1);

        let waits = lab.submit("-M dev job.sh");
        until("it is explained", || lab.why(&waits).contains("dev is quarantined"));
        lab.cluster_file("dev", "");
        lab.ok("onequeue clusters resume dev");
        assert_eq!(lab.ends(&waits, "completed", Some(0))["cluster"], "dev");
        assert_eq!(lab.runs(), 5);
    }
}
