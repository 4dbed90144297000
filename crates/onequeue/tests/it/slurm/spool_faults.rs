//! A spool that is full, read-only, deleted or behind a cache changes no job's outcome.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

/// A file system at the spool's place, until this is dropped.
struct Mount<'a>(&'a Lab);

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        self.0.slurm_as("root", "dev", "umount -l oq/spool");
    }
}

#[test]
#[ignore = "needs the lab"]
fn job_that_ends_while_the_spool_is_full_has_its_receipt_and_its_child_runs() {
    let lab = Lab::sharing(&["dev"]);
    lab.ok("mkdir oq/spool");
    lab.slurm_as(
        "root",
        "dev",
        "mount -t tmpfs -o size=1m,uid=$(id -u labuser1),mode=700 none oq/spool",
    );
    let _mount = Mount(&lab);
    let id = lab.submit("job.sh");
    let native_id = lab.native_id(&id);
    let child = lab.submit(&format!("-d afterok:{id} job.sh"));
    lab.until_runs(1);
    lab.ok("onequeue stop; cat /dev/zero >oq/spool/filler 2>/dev/null || touch go");
    // Slurm forgets the job too, so only the receipt can tell.
    lab.until_native("dev", &native_id, "");
    lab.ok("rm oq/spool/filler");
    lab.ends(&id, "completed", Some(0));
    lab.ends(&child, "completed", Some(0));
}

#[test]
#[ignore = "needs the lab"]
fn job_that_is_submitted_while_the_spool_is_full_runs_from_its_working_directory() {
    let lab = Lab::sharing(&["dev"]);
    lab.ok("mkdir oq/spool && onequeue shims install path");
    lab.slurm_as(
        "root",
        "dev",
        "mount -t tmpfs -o size=4k,uid=$(id -u labuser1),mode=700 none oq/spool",
    );
    let _mount = Mount(&lab);
    lab.sh("cat /dev/zero >oq/spool/filler");
    for options in ["", "-a 1-2"] {
        let id = lab.ok(&format!("sbatch --parsable {options} --wrap 'echo run >>runs'"));
        lab.ends(&id, "completed", Some(0));
    }
    assert_eq!(lab.runs(), 3);
    until("their directories are removed", || lab.ok("ls .onequeue-spool-*").is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn job_that_loses_its_directory_while_it_runs_ends_by_slurms_record_and_is_not_run_again() {
    let lab = Lab::sharing(&["teach"]);
    let ids = ["--hold job.sh 0", "--hold job.sh 117"].map(|args| lab.submit(args));
    let native_ids = ids.each_ref().map(|id| lab.native_id(id));
    // The daemon never sees their claims.
    lab.ok("onequeue stop");
    lab.slurm("teach", &format!("scontrol release {}", native_ids.join(",")));
    lab.until_runs(2);
    lab.ok("rm -r oq/spool/* && touch go");
    lab.until_native("teach", &native_ids[0], "COMPLETED");
    lab.until_native("teach", &native_ids[1], "FAILED");
    lab.ends(&ids[0], "completed", Some(0));
    lab.until_state(&ids[1], "failed");
    assert_eq!(lab.runs(), 2);
}

#[test]
#[ignore = "needs the lab"]
fn waiting_jobs_whose_files_were_deleted_or_purged_are_staged_again() {
    let lab = Lab::sharing(&["teach"]);
    lab.let_jobs_end();
    let ids = ["rm -r $dir", "rm $dir/*", "rm $dir/script $dir/environment"].map(|purge| {
        let id = lab.submit("--hold job.sh");
        lab.native_id(&id);
        lab.ok(&format!("dir=$(echo oq/spool/{id}-*); {purge}; onequeue release {id}"));
        id
    });
    ids.iter().for_each(|id| drop(lab.ends(id, "completed", Some(0))));
    assert_eq!(lab.runs(), 3);
}

#[test]
#[ignore = "needs the lab"]
fn waiting_job_outlasts_a_spool_that_cannot_be_written_for_a_while() {
    let lab = Lab::sharing(&["teach"]);
    let id = lab.submit("--hold job.sh");
    lab.native_id(&id);
    let log = "touch copy-$(readlink gate.0 | cut -d: -f2).log";
    lab.ok(&format!("cd oq/spool/{id}-* && {log} && chmod a-w . && onequeue release {id}"));
    until("it is explained", || lab.why(&id).contains("check your quota"));
    assert_eq!((&lab.show(&id)["state"], lab.runs()), (&"pending".into(), 0));
    lab.ok(&format!("chmod u+w oq/spool/{id}-* && touch go"));
    lab.ends(&id, "completed", Some(0));
    assert_eq!(lab.runs(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn job_whose_nodes_never_see_the_spool_fails_after_three_launches_and_says_why() {
    let lab = Lab::sharing(&["teach"]);
    lab.wrap_command(
        "teach",
        "sbatch",
        r#"exec sbatch "${@/#--output=/--output=/proc/unmounted}""#,
    );
    let job = lab.ends(&lab.submit("--no-wait job.sh"), "failed", None);
    assert_has(&job["reason"].to_string(), &["check that the nodes can read and write the spool"]);
    assert_eq!((job["copies"].as_array().unwrap().len(), lab.runs()), (3, 0));
}

#[test]
#[ignore = "needs the lab"]
fn daemon_behind_a_cache_of_missing_names_sees_a_claim_and_a_receipt_at_once() {
    let lab = Lab::sharing(&["dev"]);
    lab.settings("lost_after_seconds: 2");
    lab.ok("mkdir oq/spool");
    // Only the daemon has this mount, so the node's writes go past its cache, as they do on NFS.
    let options = "negative_timeout=3600,entry_timeout=3600,attr_timeout=3600";
    let as_user = "setpriv --reuid labuser1 --regid labuser1 --init-groups";
    lab.write(
        "mounted",
        format!(
            "#!/bin/sh -e\nbindfs -o {options} oq/spool oq/spool\ntrap 'umount -l oq/spool' EXIT\n\
             {as_user} sh -ec 'onequeue clusters; touch up
             until [ -e done ] || [ ! -e up ]; do sleep 0.2; done; onequeue stop'"
        ),
    );
    lab.slurm_as("root", "dev", "setsid -f unshare --mount ./mounted >/dev/null 2>&1");
    lab.until_file("up");
    let id = lab.submit("job.sh 3");
    lab.until_job(&id, "known to have started", |job| {
        job["history"].to_string().contains("started the script")
    });
    lab.let_jobs_end();
    assert_has(
        &lab.ends(&id, "failed", Some(3))["reason"].to_string(),
        &["the script exited with code 3"],
    );
    lab.write("done", "");
}
