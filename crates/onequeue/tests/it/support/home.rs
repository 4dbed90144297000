//! One user's installation in a temporary directory, driven through a shell.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use serde_json::Value;
use tempfile::TempDir;

use super::postgres::Database;
use super::{JOB, assert_has, until};

const UNFINISHED: [&str; 5] = ["pending", "held", "running", "suspended", "ending"];

/// Commands run in the directory itself, with `ONEQUEUE_HOME` at `oq` inside it, and `path`
/// first on the PATH.
pub struct Home {
    dir: TempDir,
    bin: PathBuf,
    user: Option<User>,
    /// The ledger is here if the tests are run with `TEST_LEDGER=postgres`.
    database: Option<Database>,
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts that the command succeeded, and returns its stdout without trailing newlines.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout.trim_end_matches('\n').to_owned()
    }

    /// Asserts that the command failed with an empty stdout, and that its stderr has an error, a
    /// hint and each expected text.
    #[track_caller]
    pub fn refused(self, expected: &[&str]) {
        assert!(self.code != 0 && self.stdout.is_empty(), "{self:#?}");
        assert_has(&self.stderr, &[&["error: ", "\nhint: "], expected].concat());
    }
}

impl Home {
    pub fn new() -> Self {
        let bin = Path::new(env!("CARGO_BIN_EXE_onequeue")).parent().unwrap();
        Self::at(TempDir::new().unwrap(), bin, None)
    }

    /// For a test of the ledger's file.
    pub fn on_sqlite() -> Self {
        let mut home = Self::new();
        home.use_sqlite();
        home
    }

    pub fn use_sqlite(&mut self) {
        self.database = None;
        self.settings("");
    }

    pub fn at(dir: TempDir, bin: &Path, user: Option<User>) -> Self {
        if let Some(user) = &user {
            nix::unistd::chown(dir.path(), Some(user.uid), Some(user.gid)).unwrap();
        }
        let database =
            std::env::var("TEST_LEDGER").is_ok_and(|store| store == "postgres").then(Database::new);
        let home = Self { dir, bin: bin.to_owned(), user, database };
        home.write("job.sh", JOB);
        home.settings("");
        home
    }

    pub fn dir(&self) -> &str {
        self.dir.path().to_str().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/bash");
        command.args(["-c", line]).current_dir(self.dir()).env_clear().stdin(Stdio::null());
        command.env("PATH", format!("{}/path:{}:/usr/bin:/bin", self.dir(), self.bin.display()));
        command.env("HOME", self.dir()).env("ONEQUEUE_HOME", format!("{}/oq", self.dir()));
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("USER", &user.name);
        }
        command
    }

    pub fn sh(&self, line: &str) -> CommandOutput {
        let output = self.command(line).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().unwrap_or(-1);
        CommandOutput { code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.sh(line).ok()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    /// Writes an executable file atomically. A child process writes it, because a file that this
    /// process had open while another test forked could not be executed.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let line = r#"mkdir -p "$(dirname "$0")" && cat >.new && chmod +x .new && mv .new "$0""#;
        let mut child = self.command(line).arg(name).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(content.as_ref()).unwrap();
        assert!(child.wait().unwrap().success());
    }

    /// Returns the file's text, or an empty string if there is no such file.
    pub fn read(&self, name: &str) -> String {
        let bytes = std::fs::read(self.dir.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn until_file(&self, name: &str) {
        until(format_args!("{name} is there"), || self.dir.path().join(name).exists());
    }

    /// Writes `onequeue.yml`. The waits for the scheduler and for Ruby are long, so that a busy
    /// machine changes no result. A key in `more` overrides these defaults.
    pub fn settings(&self, more: &str) {
        let database = self.database.as_ref().filter(|_| !more.contains("ledger:"));
        let ledger = database.map_or(String::new(), |database| database.settings() + "\n");
        let usual = "poll_seconds: 1\nconfirm_seconds: 30\napps: {render_seconds: 60}";
        self.write("oq/onequeue.yml", format!("{usual}\n{more}\n{ledger}"));
    }

    /// Writes a cluster file. `job` is the content of its `job` section.
    pub fn cluster(&self, name: &str, job: &str) {
        self.write(&format!("oq/clusters.d/{name}.yml"), format!("v2:\n  job: {{{job}}}\n"));
    }

    /// Adds Onequeue's own keys to a cluster's file.
    pub fn add_onequeue_keys(&self, name: &str, keys: &str) {
        let file = format!("oq/clusters.d/{name}.yml");
        self.write(&file, format!("{}  custom: {{onequeue: {{{keys}}}}}\n", self.read(&file)));
    }

    /// Creates an installation with a local cluster of each name.
    pub fn with_clusters(names: &[&str]) -> Self {
        let home = Self::new();
        names.iter().for_each(|name| home.cluster(name, "adapter: local"));
        home
    }

    /// Returns the clusters where the job may still run, separated by commas.
    #[track_caller]
    pub fn viable(&self, id: &str) -> String {
        serde_json::from_value::<Vec<String>>(self.show(id)["viable"].clone()).unwrap().join(",")
    }

    #[track_caller]
    pub fn runs_on(&self, id: &str, cluster: &str) {
        let job = self.until_state(id, "running");
        assert_eq!(job["cluster"], cluster, "{job:#}");
    }

    /// Waits until the cluster has accepted an attempt of the job, and returns its native id.
    #[track_caller]
    pub fn queued_on(&self, id: &str, cluster: &str) -> String {
        let native_id = |job: &Value| {
            let waits =
                |attempt: &&Value| attempt["cluster"] == cluster && attempt["state"] == "pending";
            Some(job["copies"].as_array()?.iter().rfind(waits)?["native_id"].as_str()?.to_owned())
        };
        native_id(&self.until_job(id, "queued there", |job| native_id(job).is_some())).unwrap()
    }

    #[track_caller]
    pub fn why(&self, id: &str) -> String {
        self.ok(&format!("onequeue why {id}"))
    }

    #[track_caller]
    pub fn submit(&self, args: &str) -> String {
        let id = self.ok(&format!("onequeue submit {args}"));
        assert!(id.parse::<u64>().is_ok(), "{id:?} is not an id alone");
        id
    }

    #[track_caller]
    pub fn show(&self, id: &str) -> Value {
        self.json(&format!("onequeue show --json {id}"))
    }

    pub fn jobs(&self, args: &str) -> Vec<Value> {
        serde_json::from_value(self.json(&format!("onequeue jobs --json {args}"))).unwrap()
    }

    /// The states that the job has been in, in order.
    pub fn states(&self, id: &str) -> Vec<String> {
        let job = self.show(id);
        let history = job["history"].as_array().unwrap().iter();
        history.filter_map(|event| Some(event["state"].as_str()?.to_owned())).collect()
    }

    #[track_caller]
    pub fn until_job(&self, id: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut job = Value::Null;
        until(format_args!("job {id} is {what}"), || {
            let shown = self.sh(&format!("onequeue show --json {id}"));
            job = serde_json::from_str(&shown.stdout).unwrap_or_default();
            shown.code == 0 && wanted(&job)
        });
        job
    }

    /// Waits until the job is in this state. Fails at once if the job ends in another state.
    #[track_caller]
    pub fn until_state(&self, id: &str, state: &str) -> Value {
        let ended = |job: &Value| !UNFINISHED.iter().any(|state| job["state"] == *state);
        let job = self.until_job(id, state, |job| job["state"] == state || ended(job));
        assert_eq!(job["state"], state, "{job:#}");
        job
    }

    /// Waits for the job to end. Asserts its state and exit code, and that it ended only once.
    #[track_caller]
    pub fn ends(&self, id: &str, state: &str, exit_code: Option<i32>) -> Value {
        let job = self.until_state(id, state);
        assert_eq!(job["exit_code"], serde_json::json!(exit_code), "{job:#}");
        let mut ends = self.states(id);
        ends.retain(|state| !UNFINISHED.contains(&state.as_str()));
        assert_eq!(ends, [state], "{job:#}");
        job
    }

    /// How often `job.sh` has started.
    pub fn runs(&self) -> usize {
        self.read("runs").lines().count()
    }

    #[track_caller]
    pub fn until_runs(&self, count: usize) {
        until(format_args!("job.sh has started {count} times"), || self.runs() >= count);
    }

    /// Lets `job.sh` end.
    pub fn let_jobs_end(&self) {
        self.write("go", "");
    }

    pub fn daemon(&self) -> Option<Pid> {
        let holder = onequeue_ledger::Ownership::holder(
            &self.dir.path().join("oq/daemon.lock"),
            &onequeue_exec::host_name(),
        )?;
        Some(Pid::from_raw(holder.pid?.try_into().unwrap()))
    }

    pub fn kill_daemon(&self) {
        let daemon = self.daemon().unwrap();
        kill(daemon, Signal::SIGKILL).unwrap();
        // A waiting command may start a new daemon at once.
        until("the daemon is dead", || self.daemon() != Some(daemon));
    }

    /// Starts a daemon that dies at this step of its work.
    pub fn start_daemon_that_crashes_at(&self, step: &str) {
        self.ok(&format!("onequeue stop && ONEQUEUE_CRASH_AT={step} onequeue clusters"));
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The jobs that have not ended come first, since a test usually fails waiting for one.
            let own = "(onequeue jobs --json; onequeue jobs --all --json) | grep -o '{\"id\":[0-9]*[^]]*][^]]*],\"adopted\":false'";
            let show = "cut -d, -f1 | tr -dc '0-9\\n' | awk '!seen[$0]++' | head -n 12 | xargs -rn1 onequeue show";
            println!("{}", self.sh(&format!("cat oq/daemon.log; {own} | {show}")).stdout);
        }
        self.sh("onequeue stop");
    }
}
