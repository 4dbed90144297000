//! Jobs in Slurm's own federation of alpha, beta and gamma.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::lab::{Lab, MEMBERS};
use crate::support::{assert_has, until, within};

/// Submits through alpha's file a job that only beta has room for, and that will exit with 7.
fn job_on_beta(lab: &Lab) -> String {
    lab.fill("alpha");
    lab.fill("gamma");
    let id = lab.submit("-M alpha job.sh 7");
    assert_eq!(lab.until_state(&id, "running")["cluster"], "beta");
    id
}

#[test]
#[ignore = "needs the lab"]
fn requeued_task_is_not_offered_to_the_siblings_which_would_drop_its_index() {
    let lab = Lab::sharing(&["alpha"]);
    let script = "echo $SLURM_ARRAY_TASK_ID >>runs; [ -n \"$SLURM_RESTART_COUNT\" ] || sleep 900";
    let array = lab.submit(&format!("-a 1-2 --wrap '{script}'"));
    let task = format!("{array}_1");
    lab.until_runs(2);
    let native_id = lab.native_id(&task);
    lab.slurm("alpha", &format!("scontrol requeue {native_id}"));
    lab.until_native("alpha", &native_id, "PENDING");
    let viable = format!("squeue --local -h -j {native_id} -O SiblingsViable:");
    assert_eq!(lab.slurm("alpha", &viable), "alpha");
    lab.restart_soon("alpha", &native_id);
    assert_eq!(lab.until_state(&task, "completed")["restarts"], 1);
    assert_eq!(lab.ok("sort runs | xargs"), "1 1 2");
}

fn job_outlasts_outage_of_beta(begin: impl Fn(&Lab), end: impl Fn(&Lab)) {
    let lab = Lab::new(&["alpha"], &["dev"]);
    let id = job_on_beta(&lab);
    begin(&lab);
    within(Duration::from_secs(30), "it is stale", || lab.show(&id)["stale"] == true);
    assert_has(&lab.ok("onequeue jobs"), &["running (stale)", "beta is not answering"]);
    assert_eq!(lab.ok("onequeue run -M dev -- echo unharmed"), "unharmed");

    // The script ends unseen, and the daemon starts afresh in the midst of the outage.
    lab.let_jobs_end();
    until("the script has ended", || lab.sh(&format!("ls oq/spool/{id}-*/receipt.1")).code == 0);
    lab.kill_daemon();
    let job = lab.show(&id);
    assert_eq!((&job["state"], &job["stale"]), (&"running".into(), &true.into()), "{job:#}");
    assert!(job["last_seen"].is_string());

    end(&lab);
    assert_eq!(lab.ends(&id, "failed", Some(7))["stale"], false);
    assert_eq!(lab.runs(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn file_with_a_cluster_key_reaches_that_cluster_through_another_ones_conf() {
    let lab = Lab::sharing(&["alpha"]);
    lab.cluster("second", &format!("adapter: slurm, cluster: beta, conf: {}", lab.conf("alpha")));
    assert_eq!(lab.ok("onequeue run -M second -- printenv SLURM_CLUSTER_NAME"), "beta");
    let native_id = lab.sbatch("beta", "-M beta --wrap 'exit 4'");
    assert_eq!(lab.ends(&format!("second:{native_id}"), "failed", Some(4))["cluster"], "second");
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_a_sibling_takes_is_running_there_and_ends_with_its_own_code() {
        let lab = Lab::owning(&["alpha"]);
        let id = job_on_beta(&lab);
        let native_id = lab.native_id(&id);
        lab.until_native("alpha", &native_id, "REVOKED");
        assert_has(&lab.ok("onequeue jobs -M beta"), &[&id, "running"]);
        assert_eq!(lab.show(&format!("alpha:{native_id}"))["id"].to_string(), id);
        assert_has(&lab.ok("onequeue clusters"), &["its sibling beta is followed through it (up)"]);

        lab.let_jobs_end();
        assert_eq!(lab.ends(&id, "failed", Some(7))["cluster"], "beta");
        let listed = lab.jobs("--all");
        assert_eq!(listed.iter().filter(|job| job["native_id"] == *native_id).count(), 1);
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_on_stopped_sibling_keeps_its_state_until_its_true_end_is_known() {
        job_outlasts_outage_of_beta(
            |lab| lab.control("stop", "beta"),
            |lab| lab.control("start", "beta"),
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_on_frozen_sibling_keeps_its_state_until_its_true_end_is_known() {
        job_outlasts_outage_of_beta(
            |lab| lab.signal_controller("beta", Signal::SIGSTOP),
            |lab| lab.signal_controller("beta", Signal::SIGCONT),
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cancel_leaves_no_attempt_on_any_member() {
        let lab = Lab::owning(&["alpha"]);
        let running = job_on_beta(&lab);
        let waiting = lab.submit("-N2 --exclusive job.sh");
        let adopted = lab.sbatch("alpha", "-N2 --exclusive job.sh");
        let native_ids = [lab.native_id(&running), lab.native_id(&waiting), adopted.clone()];
        MEMBERS.iter().for_each(|member| lab.until_native(member, &adopted, "PENDING"));
        let job = lab.until_state(&format!("alpha:{adopted}"), "pending");
        assert_eq!(job["viable"].as_array().unwrap().len(), 3, "{job:#}");

        lab.ok(&format!("onequeue cancel {waiting} alpha:{adopted}"));
        lab.ends(&waiting, "cancelled", None);
        lab.ends(&format!("alpha:{adopted}"), "cancelled", None);
        lab.ok(&format!("onequeue cancel {running}"));
        lab.ends(&running, "cancelled", Some(143));
        for member in MEMBERS {
            until("no attempt is left", || {
                lab.queue(member).iter().all(|id| !native_ids.contains(id))
            });
        }
        assert_eq!(lab.runs(), 1);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn cancel_for_one_member_leaves_the_jobs_of_its_siblings() {
        let lab = Lab::owning(&MEMBERS);
        let ids = MEMBERS.map(|member| lab.submit(&format!("-M {member} job.sh")));
        for (id, member) in ids.iter().zip(MEMBERS) {
            assert_eq!(lab.until_state(id, "running")["cluster"], member);
        }
        lab.until_runs(3);
        lab.ok("onequeue cancel -M beta");
        lab.ends(&ids[1], "cancelled", Some(143));
        lab.let_jobs_end();
        lab.ends(&ids[0], "completed", Some(0));
        lab.ends(&ids[2], "completed", Some(0));
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_stuck_on_a_sibling_is_one_unfinished_job_with_its_reason() {
        let lab = Lab::owning(&["alpha"]);
        lab.wrap_command(
            "alpha",
            "squeue",
            r#"squeue "$@" | sed -E 's/RUNNING(@f\w{12})None/PENDING\1FedJobLock/'"#,
        );
        lab.fill("alpha");
        lab.fill("gamma");
        let native_id = lab.sbatch("alpha", "job.sh");
        lab.until_native("alpha", &native_id, "REVOKED");
        let name = format!("alpha:{native_id}");
        let job = lab.until_job(&name, "locked", |job| job["reason"] == "FedJobLock");
        assert_eq!((&job["state"], &job["cluster"]), (&"pending".into(), &"beta".into()));
        assert_eq!(
            lab.jobs("--all").iter().filter(|job| job["native_id"] == *native_id).count(),
            1
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn job_that_its_owner_hands_to_another_member_is_followed_there() {
        let lab = Lab::owning(&MEMBERS);
        lab.fill("alpha");
        let own = lab.submit("-M alpha job.sh 3");
        let native_ids = [lab.native_id(&own), lab.sbatch("alpha", "-M alpha job.sh 3")];
        let names = [own, format!("alpha:{}", native_ids[1])];
        names.iter().for_each(|name| drop(lab.until_state(name, "pending")));
        for native_id in &native_ids {
            lab.slurm("alpha", &format!("scontrol update job={native_id} clusters=beta"));
        }
        names
            .iter()
            .for_each(|name| assert_eq!(lab.until_state(name, "running")["cluster"], "beta"));
        lab.let_jobs_end();
        for (name, native_id) in names.iter().zip(native_ids) {
            assert_eq!(lab.ends(name, "failed", Some(3))["native_id"], native_id);
        }
        assert_eq!(lab.runs(), 2);
    }
}
