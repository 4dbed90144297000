//! Jobs that were submitted after the backup that a site's ledger is restored from.

use nix::sys::signal::Signal;

use super::without_daemon::{run, site_of};
use crate::support::assert_has;
use crate::support::lab::Lab;

#[test]
#[ignore = "needs the lab"]
fn job_submitted_since_the_backup_keeps_its_id_and_its_true_state() {
    let mut site = site_of(Lab::sharing(&["dev"]), &["dev"]);
    site.ok("onequeue backup saved");
    let sbatch = |args: &str| run(&site, &format!("sbatch --parsable {args}")).ok();
    let [waiting, running, cancelled, forged] =
        ["-H --wrap 'echo >>waited'", "job.sh 4", "-H job.sh", "-H job.sh"]
            .map(|args| site.ann.submit(args));
    let [ended, array] = ["-H --wrap 'exit 3'", "-H -a 1-3 --wrap true"].map(sbatch);
    let child = sbatch(&format!("-d afterok:{waiting} --wrap true"));
    site.ann.until_runs(1);
    site.ann.ok(&format!("onequeue cancel {cancelled}"));
    site.ann.until_state(&cancelled, "cancelled");
    site.end(Signal::SIGKILL);
    site.ann.slurm("dev", &format!("scontrol release {ended} {array}_1 {array}_2"));
    for id in [ended.clone(), format!("{array}_1")] {
        site.ann.until_native("dev", &id, "");
    }
    site.ann.ok(&format!("rm -r spool/*.0_1 && sed -i s/job.sh/own.sh/ spool/{forged}-*/record"));
    site.ok("onequeue restore saved");
    site.set("lost_after_seconds: 1");
    site.start();

    let listed = run(&site, &format!("squeue -h -o '%i %T' -j {waiting},{running}")).ok();
    assert_has(&listed, &[&format!("{waiting} PENDING"), &format!("{running} RUNNING")]);
    assert_eq!(run(&site, &format!("squeue -h -t all -o %i -j {ended}")).ok(), ended);
    site.ann.ends(&ended, "failed", Some(3));
    site.ann.until_state(&cancelled, "cancelled");
    for (index, state) in [(1, "lost"), (2, "completed"), (3, "held")] {
        site.ann.until_state(&format!("{array}_{index}"), state);
    }
    site.ann.sh(&format!("onequeue show {forged}")).refused(&["there is no job"]);
    assert_has(&site.ann.why(&child), &[&format!("waits for job {waiting}")]);

    site.ann.ok(&format!("onequeue release {waiting}"));
    site.ann.ends(&child, "completed", Some(0));
    site.ann.let_jobs_end();
    assert_eq!(site.ann.ends(&running, "failed", Some(4))["adopted"], false);
    site.ann.ok(&format!("onequeue requeue {waiting} && onequeue wait {waiting}"));
    assert_eq!((site.ann.runs(), site.ann.read("waited")), (1, "\n\n".to_owned()));
}
