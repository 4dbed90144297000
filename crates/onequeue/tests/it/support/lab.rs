//! The test's Slurm lab. The tests run as root, and Onequeue as `labuser1`.

use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use tempfile::TempDir;

use super::{Home, pool, until};

pub const MEMBERS: [&str; 3] = ["alpha", "beta", "gamma"];
/// For `scontrol update`, to shorten the two minutes that a requeued job waits. A node refuses a job
/// that comes back in the second in which its last run was revoked.
pub const RESTART_SOON: &str = "starttime=now+3";
/// Clusters that can disturb each other.
const GROUPS: [&[&str]; 4] = [&MEMBERS, &["dev"], &["teach"], &["pair"]];

pub static DIR: LazyLock<String> = LazyLock::new(|| pool::lab_directory("slurm"));

/// A user's installation, with a file for each of the clusters that the test uses.
pub struct Lab {
    home: Home,
    /// Every cluster of the groups that the test uses, and whether the test may disturb it.
    held: Vec<(&'static str, bool)>,
}

impl Deref for Lab {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

pub struct Change<'a>(&'a Lab, &'static str, &'static str);

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.0.slurm_as("root", self.1, &format!("scontrol {}", self.2));
    }
}

pub struct Setting<'a>(&'a Lab, &'static str);

impl Drop for Setting<'_> {
    fn drop(&mut self) {
        let remove = format!("sed -i '$d' {} && scontrol reconfigure", self.0.conf(self.1));
        self.0.slurm_as("root", self.1, &remove);
    }
}

fn user(name: &str) -> User {
    User::from_name(name).unwrap().unwrap()
}

/// Creates an installation for that user, with no cluster.
pub fn home_of(name: &str) -> Home {
    Home::at(
        TempDir::new_in(format!("{}/work", *DIR)).unwrap(),
        &pool::binary_directory(),
        Some(user(name)),
    )
}

impl Lab {
    /// For a test that leaves the clusters working, and has few jobs.
    pub fn sharing(clusters: &[&str]) -> Self {
        Self::new(&[], clusters)
    }

    /// For a test that fills, stops or reconfigures the clusters. It belongs in `mod exclusive`.
    pub fn owning(clusters: &[&str]) -> Self {
        Self::new(clusters, &[])
    }

    pub fn new(owned: &[&str], shared: &[&str]) -> Self {
        if !owned.is_empty() {
            pool::assert_exclusive();
        }
        let mut held = Vec::new();
        for group in GROUPS {
            let among = |names: &[&str]| group.iter().any(|name| names.contains(name));
            if among(owned) || among(shared) {
                held.extend(group.iter().map(|name| (*name, among(owned))));
            }
        }
        let lab = Self { home: home_of("labuser1"), held };
        // `pair` runs only for the tests that use it. Each begins with the primary controller in
        // charge.
        if owned.contains(&"pair") {
            lab.control("start", "pair");
        }
        for name in owned.iter().chain(shared) {
            lab.cluster_file(name, "");
        }
        // A test that shares a cluster does not wait for its cancelled jobs to free their nodes.
        for name in owned {
            let leaving = || lab.slurm(name, "squeue --local -h -t COMPLETING");
            until(format_args!("no job is leaving {name}"), || leaving().is_empty());
        }
        lab
    }

    pub fn conf(&self, cluster: &str) -> String {
        format!("{}/{cluster}/slurm.conf", *DIR)
    }

    /// Writes a lab cluster's file. `more` is added to the file's `job` section.
    pub fn cluster_file(&self, name: &str, more: &str) {
        self.cluster(name, &format!("adapter: slurm, conf: {}, {more}", self.conf(name)));
    }

    /// Replaces one of the cluster's commands with a wrapper script, as a site might. The script
    /// runs in the test's directory.
    pub fn wrap_command(&self, cluster: &str, program: &str, script: &str) {
        self.write(
            &format!("site/{program}"),
            format!("#!/bin/bash\ncd {}\n{script}\n", self.dir()),
        );
        let entry = |program: &str| format!("{program}: {}/site/{program}", self.dir());
        let entries: Vec<String> = self.ok("ls site").lines().map(entry).collect();
        self.cluster_file(cluster, &format!("bin_overrides: {{{}}}", entries.join(", ")));
    }

    /// Runs Slurm's own commands as the user.
    #[track_caller]
    pub fn slurm(&self, cluster: &str, line: &str) -> String {
        let line = format!("export SLURM_CONF={}; {line}", self.conf(cluster));
        let mut output = String::new();
        // Slurm refuses to change a job for a moment while it registers the job with slurmdbd.
        until("Slurm has registered the job", || {
            let result = self.sh(&line);
            let is_registering =
                result.code != 0 && result.stderr.contains("the DB index is being set");
            if !is_registering {
                output = result.ok();
            }
            !is_registering
        });
        output
    }

    #[track_caller]
    pub fn slurm_as(&self, name: &str, cluster: &str, line: &str) -> String {
        let user = user(name);
        let mut command = self.command(line);
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("SLURM_CONF", self.conf(cluster));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// Submits straight to Slurm, and returns the native id.
    #[track_caller]
    pub fn sbatch(&self, cluster: &str, args: &str) -> String {
        let reply = self.slurm(cluster, &format!("sbatch --parsable {args}"));
        reply.split(';').next().unwrap().to_owned()
    }

    pub fn native_id(&self, id: &str) -> String {
        let job = self.until_job(id, "accepted", |job| job["native_id"].is_string());
        job["native_id"].as_str().unwrap().to_owned()
    }

    /// Returns the job's state in Slurm, or an empty string once the controller has forgotten the
    /// job.
    pub fn native_state(&self, cluster: &str, native_id: &str) -> String {
        let pick = format!("awk '$1 == \"{native_id}\" {{ print $2 }}'");
        self.slurm(
            cluster,
            &format!("set -o pipefail; squeue --local -ahr -t all -o '%i %T' | {pick}"),
        )
    }

    #[track_caller]
    pub fn until_native(&self, cluster: &str, native_id: &str, state: &str) {
        let what = format!("{cluster} lists {native_id} as '{state}'");
        until(what, || self.native_state(cluster, native_id) == state);
    }

    /// Returns the native ids of this test's jobs that wait or run on the cluster.
    pub fn queue(&self, cluster: &str) -> Vec<String> {
        let listing = self.slurm(cluster, "squeue --local -h -o '%i %Z'");
        let rows = listing.lines().filter_map(|line| line.split_once(' '));
        rows.filter(|(_, dir)| dir.starts_with(self.dir())).map(|(id, _)| id.to_owned()).collect()
    }

    /// Makes the next job on dev and the next on teach get one native id.
    pub fn align_ids(&self) {
        // An estimate uses up an id.
        let skip = |cluster: &str| -> u64 {
            let output = self.slurm(cluster, "sbatch --test-only --wrap true 2>&1");
            output.split(' ').nth(2).unwrap().parse().unwrap()
        };
        let mut dev = skip("dev");
        let mut teach = skip("teach");
        while dev != teach {
            if dev < teach { dev = skip("dev") } else { teach = skip("teach") }
        }
    }

    /// Takes all of a cluster's CPUs, until the test ends. Returns the native id of the job that
    /// takes them.
    pub fn fill(&self, cluster: &str) -> String {
        let pin = if MEMBERS.contains(&cluster) { format!("-M {cluster}") } else { String::new() };
        let id = self.sbatch(cluster, &format!("{pin} -N2 --exclusive -t 30 --wrap 'sleep 900'"));
        self.until_native(cluster, &id, "RUNNING");
        id
    }

    /// Changes a cluster with scontrol, until the result is dropped.
    #[must_use]
    pub fn change(&self, cluster: &'static str, args: &str, undo: &'static str) -> Change<'_> {
        self.slurm_as("root", cluster, &format!("scontrol {args}"));
        Change(self, cluster, undo)
    }

    pub fn signal_controller(&self, cluster: &str, signal: Signal) {
        self.signal_daemon(&format!("slurmctld-{cluster}"), signal);
    }

    fn signal_daemon(&self, name: &str, signal: Signal) {
        let pid = std::fs::read_to_string(format!("{}/run/{name}.pid", *DIR));
        if let Ok(pid) = pid {
            let _ = kill(Pid::from_raw(pid.trim().parse().unwrap()), signal);
        }
    }

    /// `verb` is `stop` or `start`, and `daemon` a cluster or `slurmdbd`.
    pub fn control(&self, verb: &str, daemon: &str) {
        let script = include_str!("../../../../../lab/slurm-lab");
        let mut command = Command::new("bash");
        let output =
            command.args(["-c", script, "slurm-lab", verb, &DIR, daemon]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Makes a job that Slurm has requeued start again without the usual two minutes' wait.
    pub fn restart_soon(&self, cluster: &str, native_id: &str) {
        self.until_native(cluster, native_id, "PENDING");
        self.slurm(cluster, &format!("scontrol update job={native_id} {RESTART_SOON}"));
    }

    /// Adds a line to a cluster's slurm.conf, until the result is dropped.
    #[must_use]
    pub fn configure(&self, cluster: &'static str, line: &str) -> Setting<'_> {
        let add = format!("echo {line} >>{} && scontrol reconfigure", self.conf(cluster));
        self.slurm_as("root", cluster, &add);
        Setting(self, cluster)
    }

    /// A controller that was killed reissues ids, and drains a node that has seen one of them.
    pub fn resume_nodes(&self, cluster: &str) {
        let drained = "sinfo --local -hN -t drain -o %N | sort -u";
        self.slurm_as(
            "root",
            cluster,
            &format!("{drained} | xargs -rI@ scontrol update node=@ state=resume || true"),
        );
    }

    /// Makes a controller notice the jobs that are missing from a node.
    ///
    /// Slurm notices a missing job when its node registers, once `BatchStartTimeout` and
    /// `MessageTimeout` have passed. On 24.11, `scontrol reconfigure` would restart the controller,
    /// and slurmd dies of a second HUP that comes while it restarts for the first.
    pub fn miss_jobs_on(&self, node: &str, in_control_since: Instant) {
        until("Slurm's start timeout has passed", || in_control_since.elapsed().as_secs() > 21);
        self.signal_daemon(&format!("slurmd-{node}"), Signal::SIGHUP);
    }

    /// Saves the controller's current state, for [`Self::crash_controller`].
    pub fn checkpoint(&self, cluster: &str) {
        // Slurm 22.05 never again changes a job that it saved while registering it with slurmdbd.
        if cluster == "teach" {
            let missing =
                "for id in $(squeue -h -o %F); do sacct -nX -j $id | grep -q . || echo $id; done";
            until("accounting has every job", || self.slurm(cluster, missing).is_empty());
        }
        self.control("stop", cluster);
        self.slurm_as("root", cluster, &format!("cp -a {}/{cluster}/state saved", *DIR));
        self.control("start", cluster);
    }

    /// Kills the controller and starts it from the checkpoint. A kill alone loses state only if it
    /// comes before the controller's next save.
    pub fn crash_controller(&self, cluster: &str) {
        self.signal_controller(cluster, Signal::SIGKILL);
        self.control("stop", cluster);
        self.slurm_as("root", cluster, &format!("cp -a saved/. {}/{cluster}/state", *DIR));
        self.control("start", cluster);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let owned = || self.held.iter().filter(|(_, owned)| *owned).map(|(name, _)| *name);
        if std::thread::panicking() {
            owned().for_each(|cluster| self.signal_controller(cluster, Signal::SIGCONT));
            ["slurmdbd"].into_iter().chain(owned()).for_each(|name| self.control("start", name));
        }
        for (cluster, _) in &self.held {
            let ids = self.queue(cluster);
            let ids: Vec<_> = ids.iter().filter_map(|id| id.split('_').next()).collect();
            let ids = ids.join(" ");
            self.slurm_as("root", cluster, &format!("xargs -r scancel -Q <<<'{ids}' || true"));
        }
        for cluster in owned() {
            until(format_args!("{cluster} is empty"), || self.queue(cluster).is_empty());
        }
    }
}
