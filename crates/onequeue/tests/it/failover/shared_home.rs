//! One person's daemon, on login nodes that share a home.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::reach_slurm;
use crate::support::hosts::Network;
use crate::support::lab::{Lab, home_of};
use crate::support::{assert_has, until};

fn login_nodes() -> (Network, Lab) {
    let (network, lab) = (Network::of(&["a", "b", "c"]), Lab::sharing(&["dev"]));
    reach_slurm(&lab, &network);
    lab.wrap_command("dev", "sbatch", "uname -n >>submits; exec /usr/bin/sbatch \"$@\"");
    (network, lab)
}

/// Returns the daemon's host and process.
fn daemon(lab: &Lab) -> (String, Pid) {
    let record = lab.read("oq/daemon.lock");
    let words: Vec<&str> = record.split_whitespace().collect();
    (words[0].to_owned(), Pid::from_raw(words[1].parse().unwrap()))
}

#[test]
#[ignore = "needs the lab"]
fn commands_on_any_node_reach_the_one_daemon_and_nobody_else_does() {
    let (network, lab) = login_nodes();
    let [a, b, c] = &network.hosts[..] else { unreachable!() };
    let ports = || {
        a.on(|| lab.ok("ss -Hltn | grep -v 127.0.0.1 | awk '{ sub(/.*:/, \"\", $4); print $4 }'"))
    };
    let first = a.on(|| lab.submit("job.sh"));
    assert_eq!(ports(), "");

    lab.ok("mkdir -p path && ln -s \"$(command -v onequeue)\" path/sbatch");
    let second = b.on(|| lab.ok("sbatch --parsable --wrap 'echo $SLURM_SUBMIT_HOST' -o out"));
    c.on(|| {
        lab.let_jobs_end();
        lab.ok(&format!("onequeue wait {first} {second}"))
    });
    assert_eq!(
        (lab.read("submits"), lab.read("out"), daemon(&lab).0),
        ("a\na\n".into(), "b\n".into(), "a".into())
    );

    let (bob, port) = (home_of("labuser2"), ports());
    let from_bob = |line: String| b.on(|| bob.sh(&line));
    assert_has(
        &from_bob(format!("curl -sSk https://{}:{port}/api/v1/jobs", a.address)).stderr,
        &["certificate required"],
    );
    lab.ok("chmod 755 . oq");
    assert_has(
        &from_bob(format!("cat {}/oq/contact.json", lab.dir())).stderr,
        &["Permission denied"],
    );

    assert_has(&b.on(|| lab.sh("onequeue serve").stderr), &["already running"]);
    assert_has(&b.on(|| lab.ok("onequeue stop")), &["stopped the daemon"]);
    c.on(|| lab.ends(&first, "completed", Some(0)));
    assert_eq!(daemon(&lab).0, "c");
}

#[test]
#[ignore = "needs the lab"]
fn takeover_from_a_frozen_node_is_by_one_other_and_the_old_daemon_does_nothing_more() {
    let (network, lab) = login_nodes();
    let [a, b, c] = &network.hosts[..] else { unreachable!() };
    a.on(|| lab.ok("ONEQUEUE_FREEZE_AT=opened onequeue clusters"));
    let (_, frozen) = daemon(&lab);
    let mut submit = a.on(|| lab.command("onequeue submit job.sh >id").spawn().unwrap());
    until("the daemon is frozen", || lab.ok(&format!("ps -o state= -p {frozen}")) == "T");
    network.plug(a, false);

    let lists = [b, c].map(|host| {
        host.on(|| lab.command("onequeue jobs --json | grep -q job.sh").spawn().unwrap())
    });
    assert!(lists.into_iter().all(|mut list| list.wait().unwrap().success()));
    let (owner, _) = daemon(&lab);
    lab.until_runs(1);
    network.plug(a, true);
    // The command that was under way follows the daemon, under its idempotency key.
    assert!(submit.wait().unwrap().success());

    kill(frozen, Signal::SIGCONT).unwrap();
    until("the old daemon has ended", || {
        lab.sh(&format!("ps -o state= -p {frozen} | grep -v Z")).code != 0
    });
    lab.let_jobs_end();
    a.on(|| lab.ends(lab.read("id").trim(), "completed", Some(0)));
    assert_eq!((lab.runs(), lab.read("submits"), daemon(&lab).0), (1, format!("{owner}\n"), owner));
    b.on(|| lab.ok("onequeue stop"));
}

#[test]
#[ignore = "needs the lab"]
fn daemon_that_is_alive_behind_a_firewall_is_named_and_left_alone() {
    let (network, lab) = login_nodes();
    let [a, b, _] = &network.hosts[..] else { unreachable!() };
    a.on(|| lab.ok("onequeue jobs"));
    let before = daemon(&lab);
    network.plug(a, false);
    b.on(|| lab.sh("onequeue jobs")).refused(&["your daemon runs on a, but its port", "firewall"]);
    assert_eq!(daemon(&lab), before);
    a.on(|| lab.ok("onequeue stop"));
}

#[test]
#[ignore = "needs the lab"]
fn local_job_goes_on_where_it_started_when_the_daemon_moves() {
    let (network, lab) = login_nodes();
    let [a, b, _] = &network.hosts[..] else { unreachable!() };
    lab.cluster("here", "adapter: local");
    let [runs, held] = a.on(|| {
        ["job.sh", "-H -o out --wrap 'uname -n'"].map(|job| lab.submit(&format!("-M here {job}")))
    });
    lab.until_runs(1);
    kill(daemon(&lab).1, Signal::SIGKILL).unwrap();
    b.on(|| {
        lab.ok(&format!("onequeue release {held}"));
        lab.let_jobs_end();
        lab.ends(&runs, "completed", Some(0));
        lab.ends(&held, "completed", Some(0));
        lab.ok("onequeue stop");
    });
    assert_eq!((lab.runs(), lab.read("out")), (1, "b\n".to_owned()));
}
