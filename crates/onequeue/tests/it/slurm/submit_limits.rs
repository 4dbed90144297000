//! Slurm's limits on how many jobs a user may have queued.

use crate::support::lab::Lab;
use crate::support::until;

/// Changes to the limits of the user's association on `teach`, which last until this is dropped.
struct Limits<'a>(&'a Lab);

impl Limits<'_> {
    fn change(&self, settings: &str) {
        let line = format!("sacctmgr -i modify user labuser1 where cluster=teach set {settings}");
        self.0.slurm_as("root", "teach", &line);
    }

    /// Changes the limits, and waits until the controller accepts or rejects a job as `has_room`
    /// says.
    fn set(&self, settings: &str, has_room: bool) {
        self.change(settings);
        let test = format!("SLURM_CONF={} sbatch --test-only --wrap true", self.0.conf("teach"));
        until("the limit is in force", || (self.0.sh(&test).code == 0) == has_room);
    }
}

impl Drop for Limits<'_> {
    fn drop(&mut self) {
        self.change("MaxSubmitJobs=-1 GrpSubmitJobs=-1");
    }
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn limit_on_queued_jobs_refuses_a_user_who_has_none_and_delays_one_who_has() {
        let lab = Lab::owning(&["teach"]);
        let limits = Limits(&lab);
        lab.ok("onequeue shims install shims");
        limits.set("MaxSubmitJobs=0", false);
        lab.sh("onequeue submit job.sh").refused(&["AssocMaxSubmitJobLimit", "no job there"]);
        lab.sh("onequeue submit -a 1-20 job.sh").refused(&["AssocMaxSubmitJobLimit"]);
        lab.wrap_command("teach", "sbatch", &format!(r#"echo >>{}/calls; sbatch "$@""#, lab.dir()));
        lab.until_state(&lab.submit("--no-wait -a 1-200 job.sh"), "failed");
        assert!(lab.read("calls").len() < 40, "{} calls", lab.read("calls").len());
        let result = lab.sh("shims/sbatch job.sh");
        assert_eq!((result.code, result.stdout.as_str()), (1, ""), "{result:?}");

        limits.set("MaxSubmitJobs=1", true);
        let direct = lab.sbatch("teach", "-H job.sh");
        let id = lab.submit("job.sh");
        let reason = || lab.ok(&format!("shims/squeue -h -o '%t %r' -j {id}"));
        until("it waits for the limit", || reason() == "PD AssocMaxSubmitJobLimit");
        lab.let_jobs_end();
        lab.slurm("teach", &format!("scancel {direct}"));
        lab.ends(&id, "completed", Some(0));
        lab.ends(&lab.submit("-a 1-2 job.sh"), "completed", Some(0));
        assert_eq!(lab.runs(), 3);

        // To Onequeue, this is a limit that other users' jobs have filled.
        let parent = lab.submit("-H job.sh");
        let child = lab.submit(&format!("-d afterany:{parent} job.sh"));
        lab.native_id(&parent);
        limits.set("MaxSubmitJobs=-1 GrpSubmitJobs=0", false);
        lab.ok(&format!("onequeue cancel {parent}"));
        lab.until_job(&child, "put off", |job| {
            job["reason"].to_string().contains("AssocGrpSubmit")
        });
        lab.sh("onequeue submit job.sh").refused(&["AssocGrpSubmitJobsLimit"]);
        limits.set("GrpSubmitJobs=-1", true);
        lab.ends(&child, "completed", Some(0));
    }
}
