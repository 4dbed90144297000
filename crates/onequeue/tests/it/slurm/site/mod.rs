//! Site mode: one daemon that root starts, and two real users.

mod accounts;
mod admins;
mod apps;
mod cluster_files;
mod files_and_shell;
mod front_proxy;
mod hidden_jobs;
mod hung_storage;
mod old_kernel;
mod remote_clients;
mod restore;
mod routes;
mod running;
mod usage;
mod users;
mod without_daemon;

use std::ops::Deref;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::lab::{Lab, home_of};
use crate::support::{Home, until};

pub const SERVICE: &str = "labservice";

/// A site installation. It dereferences to root's home, whose `oq` is the site's directory. `ann`
/// is labuser1, and `bob` labuser2.
pub struct Site {
    daemon: Option<Child>,
    pub bob: Home,
    pub ann: Lab,
    root: Home,
}

impl Deref for Site {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.root
    }
}

impl Site {
    /// Creates a site with the lab's cluster files, but does not start its daemon.
    pub fn of(ann: Lab) -> Self {
        let root = home_of("root");
        let bob = home_of("labuser2");
        let dir = root.dir();
        let anns = ann.dir();
        let bobs = bob.dir();
        root.ok(&format!("chmod 755 . && chmod 700 {anns} {bobs} && cp -r {anns}/oq . && rm -r {anns}/oq {bobs}/oq"));
        root.ok(&format!("ln -s {dir}/oq {anns}/oq && ln -s {dir}/oq {bobs}/oq"));
        let site = Self { daemon: None, bob, ann, root };
        site.set("");
        site
    }

    pub fn serving(clusters: &[&str], settings: &str) -> Self {
        let mut site = Self::of(Lab::sharing(clusters));
        site.set(settings);
        site.start();
        site
    }

    /// Writes the settings, and returns once a running daemon has loaded them.
    pub fn set(&self, settings: &str) {
        self.settings(&format!("service_user: {SERVICE}\n{settings}"));
        self.sh("onequeue clusters");
    }

    pub fn start(&mut self) {
        self.start_through("");
    }

    /// Starts the daemon through a program that executes its arguments.
    pub fn start_through(&mut self, program: &str) {
        let serve =
            format!("SECRET_OF_ROOT=1 exec {program} onequeue serve 2>>oq/daemon.log 7>>of-root");
        self.daemon = Some(self.command(&serve).spawn().unwrap());
        until("the daemon serves", || {
            assert!(self.daemon.as_mut().unwrap().try_wait().unwrap().is_none());
            self.sh("onequeue jobs").code == 0
        });
    }

    /// Stops the daemon, and returns the exit code of its first process.
    pub fn end(&mut self, signal: Signal) -> Option<i32> {
        let mut daemon = self.daemon.take()?;
        kill(Pid::from_raw(daemon.id().try_into().unwrap()), signal).unwrap();
        let code = daemon.wait().unwrap().code();
        until("the daemon is gone", || self.daemon().is_none());
        code
    }

    pub fn audit(&self) -> Vec<Value> {
        self.read("oq/audit.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Cancel by id. A filter would also select Bob's jobs from other tests, which this daemon
        // has adopted.
        let listed = self.bob.sh("onequeue jobs --json -u labuser2").stdout;
        let jobs: Vec<Value> = serde_json::from_str(&listed).unwrap_or_default();
        let own = jobs.iter().filter(|job| job["adopted"] == false);
        let ids: Vec<String> = own.map(|job| job["id"].to_string()).collect();
        self.bob.sh(&format!("xargs -r onequeue cancel <<<'{}'", ids.join(" ")));
        if !std::thread::panicking() {
            self.end(Signal::SIGTERM);
        }
    }
}

/// Runs `curl` with these arguments, and returns the status and the body.
pub fn curl(home: &Home, args: &str) -> (u16, String) {
    let reply = home.ok(&format!("curl -sS -w '%{{http_code}}' {args}"));
    let (body, status) = reply.split_at(reply.len() - 3);
    (status.parse().unwrap(), body.to_owned())
}

/// Calls the daemon on its socket. `request` is a path, followed by any arguments for curl.
pub fn call(home: &Home, request: &str) -> (u16, String) {
    curl(home, &format!("--unix-socket oq/onequeue.sock http://x{request}"))
}
