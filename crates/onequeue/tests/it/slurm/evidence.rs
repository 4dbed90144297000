//! Jobs that end while the daemon is down, and that Slurm has forgotten when it is back.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the lab"]
fn job_forgotten_without_accounting_ends_by_its_receipt_or_is_lost() {
    let lab = Lab::sharing(&["dev"]);
    lab.settings("lost_after_seconds: 2");
    let [passed, failed, bare] = ["0", "5", "0"].map(|code| lab.submit(&format!("job.sh {code}")));
    let trapped = lab.submit("--wrap 'trap \"exit 0\" TERM; touch armed; sleep 900 & wait; wait'");
    let unstarted = lab.submit("--hold job.sh");
    let child = lab.submit(&format!("-d afterok:{bare} --wrap true"));
    let adopted = lab.sbatch("dev", "job.sh");
    let [n_passed, n_failed, n_bare, n_trapped, n_unstarted] =
        [&passed, &failed, &bare, &trapped, &unstarted].map(|id| lab.native_id(id));
    lab.until_state(&format!("dev:{adopted}"), "running");
    lab.until_runs(4);
    lab.until_file("armed");

    lab.ok("onequeue stop");
    lab.let_jobs_end();
    lab.slurm("dev", &format!("scancel {n_trapped} {n_unstarted}"));
    for native_id in [&n_passed, &n_failed, &n_bare, &n_trapped, &n_unstarted, &adopted] {
        lab.until_native("dev", native_id, "");
    }
    lab.ok(&format!("mv oq/spool/{bare}-*/receipt.1 receipt"));

    lab.ends(&passed, "completed", Some(0));
    lab.ends(&failed, "failed", Some(5));
    lab.until_state(&trapped, "cancelled");
    let reason = |job: serde_json::Value| job["reason"].to_string();
    assert_has(&reason(lab.ends(&bare, "lost", None)), &["no receipt"]);
    assert_has(&reason(lab.ends(&unstarted, "lost", None)), &["a cancel cannot be ruled out"]);
    lab.ends(&format!("dev:{adopted}"), "lost", None);

    until("its child says why it waits", || {
        lab.why(&child).contains(&format!("job {bare} is lost"))
    });
    lab.ok(&format!("mv receipt $(echo oq/spool/{bare}-*)/receipt.1"));
    lab.until_job(&bare, "corrected by late evidence", |job| job["state"] == "completed");
    lab.ends(&child, "completed", Some(0));
    until("the spool is cleaned", || lab.sh(&format!("ls -d oq/spool/{passed}-*")).code != 0);
    assert_eq!(lab.runs(), 4);
}

#[test]
#[ignore = "needs the lab"]
fn run_that_was_requeued_is_not_the_end_of_a_job_that_slurm_has_forgotten() {
    let lab = Lab::sharing(&["dev"]);
    let id = lab.submit("job.sh");
    let native_id = lab.native_id(&id);
    lab.until_runs(1);
    lab.ok("onequeue stop");
    lab.slurm("dev", &format!("scontrol requeue {native_id}"));
    lab.until_native("dev", &native_id, "PENDING");
    lab.slurm("dev", &format!("scancel {native_id}"));
    lab.until_native("dev", &native_id, "");
    // A script that requeues itself can exit before the signal comes.
    lab.ok(&format!(
        "sed -i 's/^exit=.*/exit=0/; s/^signals=.*/signals=/' oq/spool/{id}-*/receipt.1"
    ));
    assert_has(&lab.ends(&id, "lost", None)["reason"].to_string(), &["requeued"]);
}

/// Leaves the rows of the native ids in the file `forgotten` out of every listing.
fn forget_on_request(lab: &Lab) {
    lab.write("forgotten", "");
    // A job that vanished sooner than its cluster says that it keeps ended ones was never cancelled.
    lab.wrap_command("teach", "scontrol", r#"scontrol "$@" | sed /MinJobAge/d"#);
    let rows = "<(sed 's/.*/^.@f.{12}teach@f.{12}&@f/' forgotten)";
    lab.wrap_command("teach", "squeue", &format!(r#"squeue "$@" | grep -avEf {rows}"#));
}

#[test]
#[ignore = "needs the lab"]
fn job_forgotten_with_accounting_ends_by_its_record() {
    let lab = Lab::sharing(&["teach"]);
    forget_on_request(&lab);
    let own = lab.submit("--hold job.sh");
    let n_own = lab.native_id(&own);
    let failed = lab.sbatch("teach", "job.sh 3");
    let cancelled = lab.sbatch("teach", "--hold job.sh");
    lab.until_state(&format!("teach:{cancelled}"), "held");
    lab.until_state(&format!("teach:{failed}"), "running");

    lab.ok("onequeue stop");
    lab.let_jobs_end();
    lab.slurm("teach", &format!("scancel {n_own} {cancelled}"));
    let ended = format!("sacct -nX -o End -j {n_own},{failed},{cancelled} | grep -c T || true");
    until("accounting has their ends", || lab.slurm("teach", &ended) == "3");
    lab.write("forgotten", format!("{n_own}\n{failed}\n{cancelled}\n"));

    lab.ends(&format!("teach:{failed}"), "failed", Some(3));
    let by = format!("by uid {}", lab.ok("id -u"));
    for id in [own, format!("teach:{cancelled}")] {
        assert_has(&lab.ends(&id, "cancelled", None)["reason"].to_string(), &[&by]);
    }
    assert_eq!(lab.runs(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn old_record_of_the_same_native_id_is_not_the_jobs() {
    let lab = Lab::sharing(&["teach"]);
    lab.settings("lost_after_seconds: 2");
    forget_on_request(&lab);
    let aged = r"s/PENDING/COMPLETED/; s/(@f.{12})1[0-9]{9}/\11500000000/g";
    lab.wrap_command(
        "teach",
        "sacct",
        &format!(r#"sacct "$@" | sed -E '{aged}' | tee -a answers"#),
    );
    let native_id = lab.sbatch("teach", "--begin=now+1hour job.sh");
    let name = format!("teach:{native_id}");
    lab.until_state(&name, "pending");
    let known = format!("sacct -nX -j {native_id}");
    until("accounting has it", || !lab.slurm("teach", &known).is_empty());

    lab.write("forgotten", format!("{native_id}\n"));
    lab.ends(&name, "lost", None);
    assert_has(&lab.read("answers"), &["COMPLETED", "1500000000"]);
    lab.write("forgotten", "");
    lab.until_job(&name, "pending again", |job| job["state"] == "pending");
}
