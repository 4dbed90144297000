//! Clusters that are reached by SSH. The account there is labuser1, and the user here labuser2,
//! who can read nothing of labuser1's.

mod copied_files;
mod logins;
mod portal;

use std::ops::Deref;

use super::site::Site;
use crate::support::lab::{DIR, Lab, home_of};
use crate::support::{Home, assert_has, until};

/// Gives the user the lab's key, and `ssh` a configuration in which `first` overrides the lab's.
pub fn configure_ssh(user: &Home, first: &str) {
    let lab = |name: &str| std::fs::read_to_string(format!("{}/ssh/{name}", *DIR)).unwrap();
    user.write("key", lab("labuser1"));
    user.ok("chmod 600 key");
    let config =
        lab("config").replace(&format!("{}/ssh/labuser1", *DIR), &format!("{}/key", user.dir()));
    user.write("config", format!("{first}\n{config}"));
    user.write("path/ssh", format!("#!/bin/sh\nexec /usr/bin/ssh -F {}/config \"$@\"", user.dir()));
}

pub fn close_ssh_connections(user: &Home, sockets: &str) {
    user.sh(&format!(
        "cd {sockets} && for s in *; do /usr/bin/ssh -F /dev/null -S $s -O exit x; done"
    ));
}

fn add_remote_cluster(home: &Home, lab: &Lab, job: &str, own: &str) {
    home.cluster(
        "far",
        &format!("adapter: slurm, submit_host: lab-login, conf: {}, {job}", lab.conf("dev")),
    );
    home.add_onequeue_keys("far", &format!("spool: {}/spool, {own}", lab.dir()));
}

/// A personal installation. `there` is the account's own storage.
struct Laptop {
    here: Home,
    there: Lab,
}

impl Deref for Laptop {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.here
    }
}

impl Laptop {
    fn new() -> Self {
        let laptop = Self { here: home_of("labuser2"), there: Lab::sharing(&["dev"]) };
        [&laptop.here, &laptop.there].into_iter().for_each(|home| drop(home.ok("chmod 700 .")));
        configure_ssh(&laptop, "");
        add_remote_cluster(&laptop, &laptop.there, "", "");
        laptop
    }

    fn submit_there(&self, args: &str) -> String {
        self.submit(&format!("-D {} {args}", self.there.dir()))
    }

    /// Removes the working directory that a job got in the remote account's home.
    fn remove_own_directory(&self, id: &str) {
        let why = self.why(id);
        let (_, name) = why.split_once("is /home/labuser1/onequeue-jobs/").unwrap();
        self.there
            .ok(&format!("rm -r ~labuser1/onequeue-jobs/{}", name.split('.').next().unwrap()));
    }

    /// Replaces the remote `sbatch` with a wrapper script.
    fn wrap_sbatch(&self, script: &str) {
        self.there.write("sbatch", format!("#!/bin/bash\ncd {}\n{script}", self.there.dir()));
        add_remote_cluster(
            self,
            &self.there,
            &format!("bin_overrides: {{sbatch: {}/sbatch}}", self.there.dir()),
            "",
        );
    }
}

impl Drop for Laptop {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.sh("onequeue stop");
        }
        close_ssh_connections(self, "oq/ssh");
    }
}

#[test]
#[ignore = "needs the lab"]
fn job_submitted_since_a_backup_gets_its_id_back_from_the_remote_spool() {
    let laptop = Laptop::new();
    laptop.ok("onequeue backup saved");
    let id = laptop.submit_there("job.sh 3");
    laptop.there.until_runs(1);
    laptop.ok("onequeue stop && onequeue restore saved");
    assert_eq!(laptop.until_state(&id, "running")["adopted"], false);
    laptop.there.let_jobs_end();
    laptop.ends(&id, "failed", Some(3));
}

#[test]
#[ignore = "needs the lab"]
fn job_is_submitted_followed_read_and_cancelled_with_no_shared_files() {
    let laptop = Laptop::new();
    assert_ne!(laptop.sh(&format!("ls {}", laptop.there.dir())).code, 0);
    let name = r#"$(touch pwned); `touch pwned` "q" \ * '\''"#;
    let id = laptop.submit_there(&format!(
        "-J '{name}' --wrap 'echo \"$SLURM_JOB_NAME\" $USER $HOME; ./job.sh 3'"
    ));
    laptop.there.until_runs(1);
    let job = laptop.until_state(&id, "running");
    let name = name.replace(r"'\''", "'");
    assert_eq!((&job["name"], &job["user"]), (&name.as_str().into(), &"labuser2".into()));
    assert_eq!(
        laptop.ok(&format!("onequeue logs {id}")),
        format!("{name} labuser1 /home/labuser1")
    );
    assert_eq!(laptop.there.sh("ls pwned ~labuser1/pwned").stdout, "");

    let cancelled = laptop.submit_there("--wrap 'echo began; sleep 900'");
    let array = laptop.submit_there("-a 1-3 --wrap true");
    let logs = format!("onequeue logs {cancelled}");
    until("the script has begun", || laptop.sh(&logs).stdout.contains("began"));
    laptop.until_state(&cancelled, "running");
    laptop.ok(&format!("onequeue cancel {cancelled}"));
    laptop.until_state(&cancelled, "cancelled");
    assert_has(&laptop.ok(&logs), &["CANCELLED"]);
    let adopted = format!("far:{}", laptop.there.sbatch("dev", "-H job.sh"));
    assert_eq!(laptop.until_state(&adopted, "held")["user"], "labuser2");
    laptop.there.let_jobs_end();
    laptop.ends(&id, "failed", Some(3));
    laptop.ends(&array, "completed", Some(0));
    until("the spool is empty", || laptop.there.ok("ls spool").is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn connection_that_is_cut_in_the_middle_of_a_submit_gives_one_run() {
    for cut_after_landing in [true, false] {
        let laptop = Laptop::new();
        let land = "sbatch \"$@\" >answer";
        let wait = "touch stuck; until [[ -e cut ]]; do sleep 0.1; done";
        let first = if cut_after_landing { [land, wait] } else { [wait, land] };
        laptop.wrap_sbatch(&format!(
            "[[ -e stuck ]] && exec sbatch \"$@\"\n{}\ntouch over",
            first.join("\n")
        ));
        let id = laptop.submit_there("--no-wait --wrap ./job.sh");
        laptop.there.until_file("stuck");
        close_ssh_connections(&laptop, "oq/ssh");
        laptop.until_state(&id, "running");
        laptop.there.write("cut", "");
        laptop.there.until_file("over");
        laptop.there.let_jobs_end();
        laptop.ends(&id, "completed", Some(0));
        until("both attempts have left the queue", || laptop.there.queue("dev").is_empty());
        assert_eq!(laptop.there.runs(), 1);
    }
}

#[test]
#[ignore = "needs the lab"]
fn federation_with_a_cluster_whose_nodes_nobody_polls_gets_a_warning() {
    let site = Site::serving(&[], "");
    site.cluster("here", "adapter: local");
    add_remote_cluster(&site, &site.ann, "", "");
    assert!(!site.sh("onequeue clusters").stderr.contains("poll_user"));
    site.set("federations: {both: {clusters: [far, here]}}");
    assert_has(&site.sh("onequeue clusters").stderr, &["nodes of far", "in both", "poll_user"]);
}
