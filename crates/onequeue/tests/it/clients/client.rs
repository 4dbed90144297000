//! A client at work in the background.

use std::process::Child;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{Home, JOB, until};

const FILES: [(&str, &str); 12] = [
    ("job.sh", JOB),
    ("maestro_study.yml", include_str!("maestro_study.yml")),
    ("reframe_check.py", include_str!("reframe_check.py")),
    ("reframe_site.py", include_str!("reframe_site.py")),
    ("Snakefile", include_str!("Snakefile")),
    ("with_aiida.py", include_str!("with_aiida.py")),
    ("with_batchspawner.py", include_str!("with_batchspawner.py")),
    ("with_dask.py", include_str!("with_dask.py")),
    ("with_parsl.py", include_str!("with_parsl.py")),
    ("with_psij.py", include_str!("with_psij.py")),
    ("with_submitit.py", include_str!("with_submitit.py")),
    ("with_toil.py", include_str!("with_toil.py")),
];

pub const SNAKEMAKE: &str = "snakemake --executor slurm --jobs 1 --scheduler greedy \
    --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1";

/// The clients of `more-requirements.txt`.
const MORE_CLIENTS: [&str; 5] = ["aiida", "batchspawner", "maestro", "reframe", "toil"];

/// Returns the directory of the virtual environment that has the client.
pub fn virtual_environment(client: &str) -> String {
    if MORE_CLIENTS.contains(&client) {
        std::env::var("MORE_CLIENTS_DIR")
            .expect("this test needs more clients; run scripts/test --all as root")
    } else {
        std::env::var("SLURM_CLIENTS_DIR")
            .expect("these tests need the clients; run scripts/test as root")
    }
}

/// A running client. It works in a directory of its name, whose subdirectory `front` comes before
/// the drop-in commands on the PATH.
pub struct Client<'a> {
    home: &'a Home,
    pub name: &'static str,
    child: Child,
}

impl<'a> Client<'a> {
    pub fn start(home: &'a Home, name: &'static str, line: &str) -> Self {
        // A daemon that the client started would have the client's PATH.
        home.ok("onequeue shims install path && onequeue clusters");
        FILES.iter().for_each(|(file, text)| home.write(&format!("{name}/{file}"), text));
        let path = format!("$PWD/front:$HOME/path:{}/bin:$PATH", virtual_environment(name));
        let line =
            format!("cd {name} && PATH={path} TMPDIR=$PWD exec setsid {line} >stdout 2>stderr");
        Self { home, name, child: home.command(&line).spawn().unwrap() }
    }

    /// Starts one case of the client's Python driver.
    pub fn drive(home: &'a Home, name: &'static str, case: &str) -> Self {
        Self::start(home, name, &format!("python with_{name}.py {case}"))
    }

    pub fn read(&self, file: &str) -> String {
        self.home.read(&format!("{}/{file}", self.name))
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the condition. Fails at once if the client exits first.
    #[track_caller]
    pub fn until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        until(format!("{}: {what}", self.name), || self.has_exited() || condition(self));
        assert!(!self.has_exited(), "{} has exited before {what}", self.name);
    }

    #[track_caller]
    pub fn until_job_runs(&mut self) {
        self.until("job.sh runs", |client| !client.read("runs").is_empty());
    }

    /// Lets its `job.sh` end.
    pub fn let_jobs_end(&self) {
        self.home.write(&format!("{}/go", self.name), "");
    }

    #[track_caller]
    pub fn exits_with(&mut self, code: i32) {
        until(format!("{} exits", self.name), || self.has_exited());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.name);
    }

    /// What the driver prints when it has finished.
    #[track_caller]
    pub fn report(&mut self) -> Value {
        self.exits_with(0);
        serde_json::from_str(&self.read("stdout")).unwrap()
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        if !self.has_exited() {
            let _ = killpg(Pid::from_raw(self.child.id().try_into().unwrap()), Signal::SIGKILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            let logs = r"-name 'std???' -o -name '*.log' -o -name '*.out' -o -name '*.err'";
            let show = format!(r"find {} -type f \( {logs} \) -exec tail -vn 40 {{}} +", self.name);
            println!("{}", self.home.sh(&show).stdout);
        }
    }
}
