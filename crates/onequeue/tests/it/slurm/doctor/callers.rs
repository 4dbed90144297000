//! Which account the doctor runs its checks as, on a site and over SSH.

use crate::slurm::site::{SERVICE, Site};
use crate::slurm::ssh::{close_ssh_connections, configure_ssh};
use crate::support::lab::{Lab, home_of};
use crate::support::until;

#[test]
#[ignore = "needs the lab"]
fn user_of_a_site_asks_as_that_user_and_sees_no_others_job_and_an_admin_as_the_service() {
    let mut site = Site::of(Lab::sharing(&["dev"]));
    let log = format!("{}/asked", site.dir());
    site.write(
        "scontrol",
        format!("#!/bin/sh\n[ $1 = ping ] && id -un >>{log}\nexec scontrol \"$@\""),
    );
    site.ok("touch asked && chmod 666 asked");
    let job = format!("adapter: slurm, conf: {}", site.ann.conf("dev"));
    site.cluster("dev", &format!("{job}, bin_overrides: {{scontrol: {}/scontrol}}", site.dir()));
    site.cluster("closed", "adapter: local, acls: [{adapter: group, groups: [labgroup]}]");
    site.start();
    site.ann.sbatch("dev", "-t 2-0 -J hers --wrap true");
    until("she sees her job", || site.ann.doctor("").text("job-never-starts").contains("hers"));

    site.ok(": >asked");
    let his = site.bob.doctor("");
    assert!(
        !his.has("not-examined", &["closed", "its ACL"]).text("job-never-starts").contains("hers")
    );
    site.doctor("").lacks("not-examined").has("job-never-starts", &["labuser1's hers"]);
    assert_eq!(site.read("asked"), format!("labuser2\n{SERVICE}\n"));

    site.bob.doctor("-M dev --test-job --timeout 150").has_errors(&[]).has("test-job-passed", &[]);
    assert_eq!(site.jobs("--all -n onequeue-doctor -u labuser2")[0]["adopted"], false);
    site.doctor("-M dev --test-job").has("test-job-failed", &["as an ordinary user"]);
}

#[test]
#[ignore = "needs the lab"]
fn cluster_behind_ssh_is_examined_with_the_files_and_commands_of_its_host() {
    let there = Lab::sharing(&["dev"]);
    let here = home_of("labuser2");
    there.ok(&format!("chmod 700 . && sed 's/ CPUs=8//' {} >edited.conf", there.conf("dev")));
    let use_conf = |conf: &str| {
        here.cluster("dev", &format!("adapter: slurm, submit_host: lab-login, conf: {conf}"));
        here.add_onequeue_keys("dev", &format!("spool: {}/spool", there.dir()));
    };
    use_conf(&format!("{}/edited.conf", there.dir()));
    configure_ssh(&here, "User nosuch");
    here.doctor("").has_errors(&["dev ssh-failed"]).has("ssh-failed", &["refuses the login"]);
    configure_ssh(&here, "");
    (here.doctor("").has_errors(&[]).has("node-cpus-undeclared", &["edited.conf:"]))
        .has("conf-differs", &["on lab-login", "CPUs of dev1 is 1 in the file"]);
    use_conf("/nowhere");
    here.doctor("").has_errors(&["dev conf-missing"]);
    use_conf(&there.conf("dev"));
    (here.doctor("--test-job --timeout 150").has_errors(&[]).has("test-job-passed", &[]))
        .lacks("conf-differs")
        .lacks("clock-skew");
    here.ok("onequeue stop");
    close_ssh_connections(&here, "oq/ssh");
}
