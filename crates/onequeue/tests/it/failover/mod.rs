//! Daemons on several hosts: a site's that share a ledger in PostgreSQL, and a personal one whose home
//! the hosts share. Each host has its own name and network, and reaches a real Slurm.

mod database;
mod forwarding;
mod moves;
mod shared_home;
mod takeover;

use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::slurm::site::SERVICE;
use crate::support::hosts::{Host, Network, SWITCH};
use crate::support::lab::{Lab, home_of};
use crate::support::postgres::Server;
use crate::support::{Home, until};

/// Lets each host reach the controller of the lab's cluster `dev`.
fn reach_slurm(lab: &Lab, network: &Network) {
    let port = lab.ok(&format!("sed -n 's/^SlurmctldPort=//p' {}", lab.conf("dev")));
    network.hosts.iter().for_each(|host| host.relay(port.parse().unwrap()));
}

/// A site's installation on one host. It dereferences to root's home there.
struct Node {
    root: Home,
    first_process: Option<Child>,
}

impl std::ops::Deref for Node {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.root
    }
}

/// A site with a daemon on each of the hosts `a` and `b`. `ann` is labuser1, and `bob` labuser2.
struct Pair {
    nodes: [Node; 2],
    ann: Lab,
    bob: Home,
    server: Server,
    network: Network,
}

const A: usize = 0;
const B: usize = 1;

impl Pair {
    /// Writes the installations, and starts no daemon.
    fn new(settings: &str) -> Self {
        let (ann, network) = (Lab::sharing(&["dev"]), Network::of(&["a", "b"]));
        reach_slurm(&ann, &network);
        let server = network.switch.on(|| Server::at(SWITCH));
        // The script logs each submit, and on which host it was made.
        ann.wrap_command("dev", "sbatch", "uname -n >>submits; exec /usr/bin/sbatch \"$@\"");
        ann.ok("chmod 755 . && : >submits && chmod 666 submits");
        let node = |_| {
            let root = home_of("root");
            let (anns, servers) = (ann.dir(), server.dir());
            root.ok(&format!(
                "chmod 755 . && cp -r {anns}/oq . && cp {servers}/ca.pem oq && install -m600 -o{SERVICE} {servers}/password oq"
            ));
            root.settings(&format!(
                "service_user: {SERVICE}\nadopt: mine\n{settings}\nledger:\n  password_file: password\n  \
                 url: postgres://onequeue@{SWITCH}:5432,{SWITCH}:5433/onequeue?sslrootcert=ca.pem"
            ));
            Node { root, first_process: None }
        };
        Self { nodes: [A, B].map(node), bob: home_of("labuser2"), ann, server, network }
    }

    /// Starts both daemons, so that `a` leads.
    fn serving(settings: &str) -> Self {
        let mut pair = Self::new(settings);
        pair.start(A, "");
        pair.start(B, "");
        pair.until_roles(B, "leader: a; standby: b");
        pair
    }

    fn host(&self, node: usize) -> &Host {
        &self.network.hosts[node]
    }

    fn start(&mut self, node: usize, variables: &str) {
        let serve =
            format!("{variables} exec {} onequeue serve 2>>oq/daemon.log", self.host(node).enter());
        self.nodes[node].first_process = Some(self.nodes[node].command(&serve).spawn().unwrap());
        until("the daemon answers", || self.nodes[node].sh("onequeue jobs").code == 0);
    }

    fn signal(&self, node: usize, signal: Signal) {
        let pid = self.nodes[node].read("oq/daemon.lock");
        kill(Pid::from_raw(pid.split(' ').nth(1).unwrap().parse().unwrap()), signal).unwrap();
    }

    /// Returns a command line that talks to one host's daemon.
    fn at(&self, node: usize, line: &str) -> String {
        format!("export ONEQUEUE_HOME={}/oq; {line}", self.nodes[node].dir())
    }

    /// Makes Ann's commands talk to one host's daemon.
    fn log_ann_in(&self, node: usize) {
        self.ann.ok(&format!("rm -r oq && ln -s {}/oq oq", self.nodes[node].dir()));
    }

    #[track_caller]
    fn until_roles(&self, node: usize, roles: &str) {
        let clusters = || self.nodes[node].sh("onequeue clusters").stdout;
        until(format_args!("the daemons are '{roles}'"), || clusters().trim_end().ends_with(roles));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.read("oq/daemon.log"));
        }
        if let Some(mut process) = self.first_process.take() {
            // The daemon dies with its first process, even if it is frozen.
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}
