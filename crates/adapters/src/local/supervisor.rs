//! The process that sees one local job through: gate, script, time limit, cancel and receipt.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use onequeue_model::gate::{Claim, EXIT_NO_CLAIM, EXIT_REFUSED};
use onequeue_model::{Ending, Receipt, Record, TimeLimit};
use onequeue_slurm_syntax::sbatch;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::entry::{Entry, Files};
use super::tree;
use crate::agent::{self, Errand};
use crate::spool;

/// The hidden command of the `onequeue` binary that calls [`supervise`].
pub const SUPERVISE: &str = "__supervise";
pub(super) const NAME: &str = "oq-supervisor";
const READY: u8 = 1;
const LOOK_FOR_CANCEL: Duration = Duration::from_millis(100);
/// The time between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

pub(super) fn record(
    ending: Ending,
    started_at: Option<Timestamp>,
    detail: Option<&str>,
) -> Record {
    let (ended_at, detail) = (Some(Timestamp::now()), detail.map(str::to_owned));
    Record { started_at, ended_at, detail, ..Record::of(ending) }
}

/// Runs the entry at `path`. The entry's lock is this process's stdin. In site mode its stdout leads
/// to an agent, which does as the job's owner all that concerns the job itself.
pub async fn supervise(path: PathBuf, has_agent: bool) -> io::Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"oq-supervisor")?;
    let files = Files(path);
    let entry: Entry = files.read("job")?;
    files.write("run", &Timestamp::now())?;
    let cancelled = async {
        while !files.path("cancel").exists() {
            sleep(LOOK_FOR_CANCEL).await;
        }
        Ending::Cancelled
    };
    if !has_agent {
        return files.write("end", &see_through(&entry, cancelled).await?);
    }
    let mut socket = agent::socket(io::stdout().as_fd())?;
    agent::say(&mut socket, &Errand::Supervise(Box::new(entry))).await?;
    // Once the agent has said that it has the entry, a byte stands for a cancel.
    let end = match socket.read_u8().await? {
        READY => {
            let (mut from, mut to) = socket.split();
            let pass_on = async {
                cancelled.await;
                let _ = to.write_u8(0).await;
                std::future::pending().await
            };
            tokio::select! { end = agent::hear(&mut from) => end?, never = pass_on => never }
        }
        _ => record(Ending::Failed, None, Some("Onequeue does not act as its owner")),
    };
    files.write("end", &end)
}

/// The agent's part. The job ends if the supervisor does.
pub(crate) async fn supervise_as_user(entry: &Entry, mut socket: UnixStream) -> io::Result<()> {
    socket.write_u8(READY).await?;
    let stopped = async { socket.read_u8().await.map_or(Ending::NodeFail, |_| Ending::Cancelled) };
    let end = see_through(entry, stopped).await?;
    agent::say(&mut socket, &end).await
}

async fn see_through(entry: &Entry, stopped: impl Future<Output = Ending>) -> io::Result<Record> {
    // Orphans come to this process, so that no process of the job can leave its tree.
    nix::sys::prctl::set_child_subreaper(true)?;
    let started_at = Timestamp::now();
    let claim = Claim {
        token: entry.token.clone(),
        native_id: entry.native_id(),
        restart: 0,
        at: started_at,
        host: entry.host.clone(),
    };
    let (ending, exit_code) = match spool::claim(&entry.dir, &claim) {
        Ok(Some(index)) => {
            let (stopped, receipt) = run(entry, stopped).await?;
            // If only this fails, the record below still tells a failure from an unknown end.
            let _ = spool::write_receipt(&entry.dir, index, &receipt);
            let by_itself = if receipt.exit_code == 0 { Ending::Completed } else { Ending::Failed };
            (stopped.unwrap_or(by_itself), receipt.exit_code)
        }
        Ok(None) => (Ending::Failed, EXIT_REFUSED),
        Err(_) => (Ending::Failed, EXIT_NO_CLAIM),
    };
    Ok(Record { exit_code: Some(exit_code), ..record(ending, Some(started_at), None) })
}

/// Returns why the job was stopped, if it was, and its receipt.
async fn run(
    entry: &Entry,
    stopped: impl Future<Output = Ending>,
) -> io::Result<(Option<Ending>, Receipt)> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    // A signal that is handled here is not ignored in the job, however the daemon was started.
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
        drop(signal(kind)?);
    }
    let receipt = |exit_code, signals, error| Receipt {
        exit_code,
        ended_at: Timestamp::now(),
        signals,
        error,
    };
    let mut child = match start(entry) {
        Ok(child) => child,
        Err((exit_code, error)) => return Ok((None, receipt(exit_code, Vec::new(), Some(error)))),
    };
    let overdue = async {
        match entry.time_limit {
            Some(TimeLimit::Minutes(minutes)) => sleep(Duration::from_mins(minutes.into())).await,
            _ => std::future::pending().await,
        }
    };
    tokio::pin!(stopped, overdue);
    let stopped = loop {
        if child.try_wait()?.is_some() {
            break None;
        }
        tokio::select! {
            _ = child_ended.recv() => tree::reap_orphans(child.id()),
            ending = &mut stopped => break Some(ending),
            () = &mut overdue => break Some(Ending::Timeout),
            _ = terminated.recv() => break Some(Ending::NodeFail),
        }
    };
    let stopped = stopped.filter(|_| matches!(child.try_wait(), Ok(None)));
    end_tree().await;
    let status = child.wait()?;
    let exit_code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Ok((stopped, receipt(exit_code, stopped.iter().map(|_| "TERM".to_owned()).collect(), None)))
}

/// Ends whatever is left of the job. As on a cluster, nothing outlives its script.
async fn end_tree() {
    let began = Instant::now();
    tree::signal_descendants(Some(Signal::SIGTERM));
    tree::signal_descendants(Some(Signal::SIGCONT));
    while tree::signal_descendants((began.elapsed() > GRACE).then_some(Signal::SIGKILL)) > 0 {
        sleep(Duration::from_millis(20)).await;
    }
}

/// Fails with an exit code and the cause.
fn start(entry: &Entry) -> Result<Child, (i32, String)> {
    let failed =
        |what: &str, path: &str, error: io::Error| (1, format!("its {what} {path}: {error}"));
    if let Some(mask) = entry.umask {
        umask(Mode::from_bits_truncate(mask));
    }
    std::env::set_current_dir(&entry.workdir)
        .map_err(|error| failed("working directory", &entry.workdir, error))?;
    let output = |what: &str, path: Option<&str>| {
        let path = path.unwrap_or("/dev/null");
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| failed(what, path, error))?;
        if !entry.append {
            // A device cannot be cut short, and need not be.
            let _ = file.set_len(0);
        }
        Ok(file)
    };
    let stdin = entry.stdin.as_deref().unwrap_or("/dev/null");
    let stdin = File::open(stdin).map_err(|error| failed("input file", stdin, error))?;
    let stdout = output("output file", entry.stdout.as_deref())?;
    let stderr = output("error file", entry.stderr.as_deref().or(entry.stdout.as_deref()))?;
    let exported = std::fs::read(entry.dir.join(spool::ENVIRONMENT))
        .map_err(|error| failed("environment in", &entry.dir.to_string_lossy(), error))?;

    let mut words = entry.command.iter().map(|word| OsStr::from_bytes(word));
    let interpreter = words.next().unwrap_or_default();
    let mut command = Command::new(interpreter);
    command.args(words).env_clear();
    if entry.login_environment {
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env("USER", &entry.owner.name).env("LOGNAME", &entry.owner.name);
        if let Ok(Some(user)) = nix::unistd::User::from_uid(entry.owner.uid.into()) {
            command.env("HOME", user.dir).env("SHELL", user.shell);
        }
    }
    for (name, value) in sbatch::from_export_file(&exported) {
        command.env(name, OsStr::from_bytes(&value));
    }
    command.envs(entry.variables.iter().cloned());
    // In a group of its own, a script's `kill 0` does not reach this process.
    command.process_group(0).stdin(stdin).stdout(stdout).stderr(stderr);
    command
        .spawn()
        .map_err(|error| (127, format!("its interpreter {}: {error}", interpreter.display())))
}
