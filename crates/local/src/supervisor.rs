//! The process that supervises one run of a local job. It claims the gate, runs the script,
//! enforces the time limit, carries out the daemon's requests and writes the receipt.

use std::io;
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use onequeue_exec::agent::{self, AgentRequest};
use onequeue_model::gate::{Claim, EXIT_NO_CLAIM, EXIT_NO_FILES, EXIT_REFUSED};
use onequeue_model::{Ending, Receipt, Record};
use onequeue_root_launcher::Cgroup;
use onequeue_spool::directory;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use crate::memory::MemoryLimit;
use crate::meter::Meter;
use crate::spec::{Files, JobSpec, RunState};
use crate::{process_tree, script};

/// The hidden command of the `onequeue` binary that calls [`supervise`].
pub const SUPERVISE: &str = "__supervise";
pub(crate) const NAME: &str = "oq-supervisor";
const READY: u8 = 1;
/// The commands that a supervisor sends to a run, as one byte each. The values must not change.
const CANCEL: u8 = 0;
const PREEMPT: u8 = 1;
const SUSPEND: u8 = 2;
const RUN: u8 = 3;
const COMMAND_POLL_INTERVAL: Duration = Duration::from_millis(100);
const FULL_DISK_RETRY: Duration = Duration::from_millis(500);
/// How long to wait for room for the receipt. The job keeps its CPUs meanwhile, so the wait is
/// short.
const RECEIPT_WAIT: Duration = Duration::from_secs(60);
/// The time between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) fn record(
    ending: Ending,
    started_at: Option<Timestamp>,
    detail: Option<&str>,
) -> Record {
    let ended_at = Some(onequeue_clock::wall());
    let detail = detail.map(str::to_owned);
    Record { started_at, ended_at, detail, ..Record::of(ending) }
}

/// Supervises the job whose files are at `path`. The job's lock is this process's stdin. In site
/// mode, stdout is a socket to an agent, which runs the job as its owner.
pub async fn supervise(path: PathBuf, has_agent: bool) -> io::Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"oq-supervisor")?;
    let files = Files(path);
    let spec: JobSpec = files.read("job")?;
    let run_state = files.run_state()?;
    files.write(&run_state.file("run"), &onequeue_clock::wall())?;
    let end_file = run_state.file("end");
    let end = if has_agent {
        let mut socket = agent::socket(io::stdout().as_fd())?;
        agent::send_line(&mut socket, &AgentRequest::Supervise(SupervisedJob(spec, run_state)))
            .await?;
        // Commands may follow only once the agent has confirmed that it has read the request.
        match (socket.read_u8().await?, socket.split()) {
            (READY, (mut from, to)) => {
                tokio::select! { end = agent::receive_line(&mut from) => end?, never = forward_commands(&files, to) => never }
            }
            _ => record(Ending::Failed, None, Some("Onequeue does not act as its owner")),
        }
    } else {
        let (mut from, to) = tokio::io::duplex(16);
        tokio::select! { end = claim_and_run(&spec, &run_state, None, &mut from) => end?, never = forward_commands(&files, to) => never }
    };
    // An end that is not on disk would be taken for the death of this process.
    when_there_is_room(Duration::MAX, || files.write(&end_file, &end)).await
}

async fn when_there_is_room(
    timeout: Duration,
    write: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    let began = Instant::now();
    loop {
        match write() {
            Err(error)
                if matches!(error.kind(), StorageFull | QuotaExceeded)
                    && began.elapsed() < timeout =>
            {
                sleep(FULL_DISK_RETRY).await;
            }
            written => return written,
        }
    }
}

/// Watches the job's files, and sends a command whenever they call for a different one. Never
/// returns.
async fn forward_commands(files: &Files, mut to: impl AsyncWrite + Unpin) -> Record {
    let mut last = RUN;
    // The end of a grace time is read once, so that a later step of the clock does not move it.
    let mut grace: Option<(Timestamp, Instant, Duration)> = None;
    let mut has_come = |end: Timestamp| {
        let left = || onequeue_clock::wall().duration_until(end).try_into().unwrap_or_default();
        grace.take_if(|(known, ..)| *known != end);
        let (_, since, left) = grace.get_or_insert_with(|| (end, Instant::now(), left()));
        since.elapsed() >= *left
    };
    loop {
        let command = match files.run_state() {
            _ if files.path("cancel").exists() => CANCEL,
            Ok(run_state) if run_state.is_suspended() => SUSPEND,
            Ok(run_state)
                if run_state.displaced.is_some_and(|preemption| has_come(preemption.at)) =>
            {
                PREEMPT
            }
            Ok(_) => RUN,
            Err(_) => last,
        };
        if std::mem::replace(&mut last, command) != command {
            let _ = to.write_u8(command).await;
        }
        sleep(COMMAND_POLL_INTERVAL).await;
    }
}

/// What a supervisor sends to its agent.
#[derive(Serialize, Deserialize)]
pub struct SupervisedJob(JobSpec, RunState);

/// Runs a job in an agent. The job ends if its supervisor does.
pub async fn supervise_as_user(
    SupervisedJob(spec, run_state): SupervisedJob,
    group: Option<Cgroup>,
    mut socket: UnixStream,
) -> io::Result<()> {
    socket.write_u8(READY).await?;
    let end = claim_and_run(&spec, &run_state, group, &mut socket).await?;
    agent::send_line(&mut socket, &end).await
}

async fn claim_and_run(
    spec: &JobSpec,
    run_state: &RunState,
    group: Option<Cgroup>,
    commands: &mut (impl AsyncRead + Unpin),
) -> io::Result<Record> {
    // This process adopts orphans, so that no process of the job can leave its tree.
    nix::sys::prctl::set_child_subreaper(true)?;
    let started_at = onequeue_clock::wall();
    let claim = Claim {
        submission_id: spec.token.clone(),
        native_id: spec.native_id(),
        restart: run_state.restarts,
        at: started_at,
        host: crate::machine::short_name(),
        task_id: None,
    };
    let (ending, exit_code) = match directory::claim(&spec.dir, &claim) {
        Ok(Some(index)) => {
            let memory =
                MemoryLimit::new(&spec.token.to_string(), run_state.grant.memory_mb, group);
            let restarts = spec.earlier_restarts.saturating_add(run_state.restarts);
            let mut meter = Meter::new(&spec.dir, index, restarts, run_state.grant.memory_mb);
            let (stopped, receipt) = tokio::select! {
                ended = run(spec, run_state, memory, commands) => ended?,
                never = meter.keep_sampling() => match never {},
            };
            meter.finish();
            // If only the receipt cannot be written, the record below still tells a failure from an
            // unknown end.
            let write = || directory::write_receipt(&spec.dir, index, &receipt);
            let _ = when_there_is_room(RECEIPT_WAIT, write).await;
            let by_itself = if receipt.exit_code == 0 { Ending::Completed } else { Ending::Failed };
            let code = if receipt.exit_code == EXIT_NO_FILES { 1 } else { receipt.exit_code };
            (stopped.unwrap_or(by_itself), code)
        }
        Ok(None) => (Ending::Failed, EXIT_REFUSED),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (Ending::Failed, EXIT_NO_FILES),
        Err(_) => (Ending::Failed, EXIT_NO_CLAIM),
    };
    Ok(Record { exit_code: Some(exit_code), ..record(ending, Some(started_at), None) })
}

/// Returns why the job was stopped, if it was, and its receipt.
async fn run(
    spec: &JobSpec,
    run_state: &RunState,
    mut memory: MemoryLimit,
    commands: &mut (impl AsyncRead + Unpin),
) -> io::Result<(Option<Ending>, Receipt)> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    // With handlers here, the job does not inherit these signals as ignored, however the daemon was
    // started.
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
        drop(signal(kind)?);
    }
    let receipt = |exit_code, signals: Vec<String>, error| Receipt {
        exit_code,
        is_by_signal: false,
        cancels_by_term: true,
        finality: Some(signals.is_empty()),
        ended_at: onequeue_clock::wall(),
        signals,
        error,
    };
    let mut child = match script::start(spec, run_state, &mut memory) {
        Ok(started) => started,
        Err((exit_code, error)) => return Ok((None, receipt(exit_code, Vec::new(), Some(error)))),
    };
    let limit =
        run_state.grant.limit_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
    let mut ran = Duration::ZERO;
    let mut is_suspended = false;
    let mut exceeded = std::pin::pin!(memory.exceeded());
    let stopped = loop {
        if child.try_wait()?.is_some() {
            break None;
        }
        let since = Instant::now();
        let counts = !is_suspended;
        let left =
            limit.filter(|_| counts).map_or(Duration::MAX, |limit| limit.saturating_sub(ran));
        tokio::select! {
            _ = child_ended.recv() => if child.try_wait()?.is_none() {
                process_tree::reap_orphans(child.id());
            },
            command = commands.read_u8() => match command {
                Ok(CANCEL) => break Some(Ending::Cancelled),
                Ok(PREEMPT) => break Some(Ending::Preempted),
                Ok(command) => {
                    is_suspended = command == SUSPEND;
                    process_tree::signal_all(if is_suspended { Signal::SIGSTOP } else { Signal::SIGCONT });
                }
                Err(_) => break Some(Ending::NodeFail),
            },
            () = &mut exceeded => {
                // As with a cgroup, the job gets no grace time in which to take more memory.
                process_tree::signal_all(Signal::SIGKILL);
                break Some(Ending::OutOfMemory);
            }
            () = sleep(left) => break Some(Ending::Timeout),
            _ = terminated.recv() => break Some(Ending::NodeFail),
        }
        ran += if counts { since.elapsed() } else { Duration::ZERO };
    };
    let stopped =
        stopped.filter(|why| *why == Ending::OutOfMemory || matches!(child.try_wait(), Ok(None)));
    end_tree().await;
    let status = child.wait()?;
    let exit_code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    let signals = stopped.iter().filter(|why| **why != Ending::OutOfMemory);
    let signals = signals.map(|_| "TERM".to_owned()).collect();
    let out_of_memory = memory.has_killed().then_some(Ending::OutOfMemory);
    let is_by_signal = status.signal().is_some();
    Ok((stopped.or(out_of_memory), Receipt { is_by_signal, ..receipt(exit_code, signals, None) }))
}

/// Ends whatever is left of the job. As on a cluster, nothing outlives its script.
async fn end_tree() {
    let began = Instant::now();
    process_tree::signal_descendants(Some(Signal::SIGTERM));
    process_tree::signal_descendants(Some(Signal::SIGCONT));
    while process_tree::signal_descendants((began.elapsed() > GRACE).then_some(Signal::SIGKILL)) > 0
    {
        sleep(Duration::from_millis(20)).await;
    }
}
