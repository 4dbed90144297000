//! A cell that is reached as another user, or on another host.

use crate::slurm::site::Site;
use crate::slurm::ssh::{close_ssh_connections, configure_ssh};
use crate::support::cells::Cells;
use crate::support::lab::{Lab, home_of};

#[test]
#[ignore = "needs the cells and the lab"]
fn site_runs_each_users_job_as_that_user_and_knows_whose_an_adopted_one_is() {
    let ann = Lab::sharing(&[]);
    let cells = Cells::sharing();
    ann.write("oq/clusters.d/scc.yml", cells.read("oq/clusters.d/scc.yml"));
    let mut site = Site::of(ann);
    site.start();
    let id = site.bob.submit("-o out --wrap 'id -un; exit 3'");
    site.bob.ends(&id, "failed", Some(3));
    assert_eq!(site.bob.read("out"), "labuser2\n");

    let name = format!("scc:{}", cells.native("scc", "qsub -terse -h -b y true"));
    let id = site.ann.until_state(&name, "held")["id"].to_string();
    site.bob.sh(&format!("onequeue cancel {id}")).refused(&["labuser1"]);
    site.ann.ok(&format!("onequeue cancel {id}"));
    site.ann.ends(&id, "cancelled", None);
}

#[test]
#[ignore = "needs the cells and the lab"]
fn cell_behind_ssh_runs_and_cancels_jobs_under_an_account_of_another_name() {
    let there = Cells::sharing();
    let here = home_of("labuser2");
    there.cluster_file("scc", "submit_host: lab-login", &format!("spool: {}/spool", there.dir()));
    here.write("oq/clusters.d/scc.yml", there.read("oq/clusters.d/scc.yml"));
    there.ok("chmod 700 .");
    configure_ssh(&here, "");
    let submit = |args: &str| here.submit(&format!("-D {} {args}", there.dir()));
    let id = submit("-J '$(id) \"x\"' --wrap 'id -un; echo $SLURM_JOB_NAME; exit 3'");
    here.ends(&id, "failed", Some(3));
    assert_eq!(here.ok(&format!("onequeue logs {id}")), "labuser1\n$(id) \"x\"");

    let id = submit("job.sh");
    there.until_runs(1);
    here.ok(&format!("onequeue cancel {id}"));
    here.ends(&id, "cancelled", Some(137));
    here.ok("onequeue stop");
    close_ssh_connections(&here, "oq/ssh");
}
