//! The causes for which a cluster does not answer.

use std::process::Child;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::lab::{DIR, Lab, home_of};
use crate::support::{Home, until};

/// Slurm's commands retry a missing conf for a minute.
const PROMPTLY: Duration = Duration::from_secs(40);

/// Returns the variables that give a command a clock that is off by `offset`, such as `+1h`.
fn skewed(offset: &str) -> String {
    format!(
        "DONT_FAKE_MONOTONIC=1 FAKETIME={offset} LD_PRELOAD=$(ls /usr/lib/*/faketime/libfaketimeMT.so.1)"
    )
}

/// Gives the cluster `name` a copy of a lab cluster's conf, edited by sed.
fn with_conf(home: &Home, name: &str, from: &str, edit: &str, more: &str) {
    home.ok(&format!("sed '{edit}' {}/{from}/slurm.conf >{name}.conf", *DIR));
    home.cluster(name, &format!("adapter: slurm, conf: {}/{name}.conf, {more}", home.dir()));
}

#[test]
#[ignore = "needs the lab"]
fn causes_that_slurm_reports_alike_or_slowly_each_have_their_own_code() {
    let lab = Lab::sharing(&["alpha", "dev"]);
    lab.ok("rm oq/clusters.d/*");
    with_conf(&lab, "a", "alpha", "", "cluster: dev");
    with_conf(&lab, "b", "dev", "", "cluster: beta");
    with_conf(&lab, "c", "alpha", "s/StoragePort=.*/StoragePort=1/", "cluster: beta");
    with_conf(&lab, "d", "dev", "$aInclude /nowhere/nodes.conf", "");
    lab.cluster("e", "adapter: slurm, conf: /nowhere/slurm.conf");
    with_conf(&lab, "f", "dev", "$aNoSuchKey=1", "");
    with_conf(&lab, "g", "dev", "", "bin: /nowhere");
    with_conf(&lab, "h", "dev", "", "bin_overrides: {squeue: /bin/false}");
    with_conf(&lab, "gamma", "gamma", "s/StoragePort=.*/StoragePort=1/", "");
    let began = Instant::now();
    let findings = lab.doctor("");
    assert!(began.elapsed() < PROMPTLY);
    findings.has_errors(&[
        "a cluster-unknown",
        "b accounting-unset",
        "c accounting-down",
        "d conf-missing",
        "e conf-missing",
        "f conf-invalid",
        "g command-missing",
        "h command-failed",
    ]);
    (findings
        .has("cluster-unknown", &["the database knows alpha, beta", "replace 'cluster: dev'"]))
    .has("accounting-down", &["warning: gamma", "Connection refused"])
    .has("conf-missing", &["/nowhere/nodes.conf", "/nowhere/slurm.conf"])
    .has("conf-invalid", &["NoSuchKey"])
    .has("command-missing", &["/nowhere/sbatch"]);

    lab.ok("rm oq/clusters.d/*");
    with_conf(&lab, "dev", "dev", "", "");
    with_conf(&lab, "beta", "alpha", "", "cluster: beta");
    lab.doctor("").has_errors(&[]).lacks("accounting-down").lacks("conf-differs");
}

struct Munged(Child);

impl Munged {
    fn start(home: &Home, variables: &str, key: &str) -> Self {
        let line = format!(
            "rm -f munge; {variables} exec /usr/sbin/munged -Ff --origin 127.0.0.1 --key-file {key} \
             --socket $PWD/munge --pid-file $PWD/pid --seed-file $PWD/seed 2>/dev/null"
        );
        let munged = Self(home.command(&line).spawn().unwrap());
        until("munged answers", || home.sh("munge -n -S munge").code == 0);
        munged
    }
}

impl Drop for Munged {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// On the cluster without accounting, since slurmdbd 24.11 can die of a refused credential.
#[test]
#[ignore = "needs the lab"]
fn munge_that_is_down_another_key_and_a_wrong_clock_are_told_apart() {
    let lab = Lab::sharing(&["dev"]);
    let root = home_of("root");
    let edit = format!("s,socket=.*,socket={}/munge,", root.dir());
    let key = format!("{}/munge/key", *DIR);
    root.ok("chmod 755 . && head -c 128 /dev/urandom >other && chmod 600 other");
    [&root, &lab].into_iter().for_each(|home| with_conf(home, "dev", "dev", &edit, ""));
    root.doctor("").has_errors(&["dev munge-down"]);

    // Only root can read the controller's log, which has the cause.
    let munged = Munged::start(&root, "", "other");
    root.doctor("")
        .has_errors(&["dev munge-refused"])
        .has("munge-refused", &["has another MUNGE key"]);
    lab.doctor("")
        .has_errors(&["dev munge-refused"])
        .has("munge-refused", &["or their clocks", "unmunge"]);
    drop(munged);
    let munged = Munged::start(&root, &skewed("-1h"), &key);
    root.doctor("").has_errors(&["dev clock-skew"]).has("clock-skew", &["Expired credential"]);
    drop(munged);

    let _munged = Munged::start(&root, "", &key);
    lab.doctor("").has_errors(&[]).lacks("clock-skew");
    lab.ok(&format!("onequeue stop && {} onequeue clusters", skewed("-2m")));
    lab.doctor("").has("clock-skew", &["warning: dev", "s ahead of the daemon's"]);
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn controller_that_is_frozen_is_told_from_one_that_is_down_and_delays_no_other() {
        let lab = Lab::new(&["teach"], &["alpha"]);
        with_conf(&lab, "named", "alpha", "", "cluster: teach");
        let found = |code: &str| {
            let began = Instant::now();
            let findings = lab.doctor("");
            assert!(began.elapsed() < PROMPTLY);
            findings.has_errors(&[&format!("named {code}"), &format!("teach {code}")]);
        };
        lab.signal_controller("teach", Signal::SIGSTOP);
        found("controller-frozen");
        lab.signal_controller("teach", Signal::SIGCONT);
        lab.control("stop", "teach");
        found("controller-down");

        lab.control("start", "teach");
        lab.ok("rm oq/clusters.d/teach.yml");
        until("all is well again", || lab.doctor("").errors().is_empty());
    }
}
