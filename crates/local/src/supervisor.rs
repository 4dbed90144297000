//! The process that sees one run of a local job through: gate, script, time limit, the daemon's
//! orders and receipt.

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

use crate::entry::{Course, Entry, Files};
use crate::memory::MemoryLimit;
use crate::{script, tree};

/// The hidden command of the `onequeue` binary that calls [`supervise`].
pub const SUPERVISE: &str = "__supervise";
pub(crate) const NAME: &str = "oq-supervisor";
const READY: u8 = 1;
/// What a run is to do, each as one byte.
const CANCEL: u8 = 0;
const PREEMPT: u8 = 1;
const SUSPEND: u8 = 2;
const RUN: u8 = 3;
const LOOK_FOR_ORDERS: Duration = Duration::from_millis(100);
const LOOK_FOR_ROOM: Duration = Duration::from_millis(500);
/// A job keeps its CPUs meanwhile, so a user who is over quota is not waited for long.
const RECEIPT_WAIT: Duration = Duration::from_secs(60);
/// The time between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) fn record(
    ending: Ending,
    started_at: Option<Timestamp>,
    detail: Option<&str>,
) -> Record {
    let (ended_at, detail) = (Some(onequeue_clock::wall()), detail.map(str::to_owned));
    Record { started_at, ended_at, detail, ..Record::of(ending) }
}

/// Runs the entry at `path`. The entry's lock is this process's stdin. In site mode its stdout leads
/// to an agent, which does as the job's owner all that concerns the job itself.
pub async fn supervise(path: PathBuf, has_agent: bool) -> io::Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"oq-supervisor")?;
    let files = Files(path);
    let (entry, course): (Entry, _) = (files.read("job")?, files.course()?);
    files.write(&course.file("run"), &onequeue_clock::wall())?;
    let end_file = course.file("end");
    let end = if has_agent {
        let mut socket = agent::socket(io::stdout().as_fd())?;
        agent::send_line(&mut socket, &AgentRequest::Supervise(SupervisedJob(entry, course)))
            .await?;
        // Orders may follow only once the agent has said that it has the entry.
        match (socket.read_u8().await?, socket.split()) {
            (READY, (mut from, to)) => {
                tokio::select! { end = agent::receive_line(&mut from) => end?, never = pass_orders(&files, to) => never }
            }
            _ => record(Ending::Failed, None, Some("Onequeue does not act as its owner")),
        }
    } else {
        let (mut from, to) = tokio::io::duplex(16);
        tokio::select! { end = see_through(&entry, &course, None, &mut from) => end?, never = pass_orders(&files, to) => never }
    };
    // An end that is not on disk would be taken for the death of this process.
    when_there_is_room(Duration::MAX, || files.write(&end_file, &end)).await
}

async fn when_there_is_room(
    patience: Duration,
    write: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    let began = Instant::now();
    loop {
        match write() {
            Err(error)
                if matches!(error.kind(), StorageFull | QuotaExceeded)
                    && began.elapsed() < patience =>
            {
                sleep(LOOK_FOR_ROOM).await;
            }
            written => return written,
        }
    }
}

/// Sends each change in what the entry's files call for. It never returns.
async fn pass_orders(files: &Files, mut to: impl AsyncWrite + Unpin) -> Record {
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
        let order = match files.course() {
            _ if files.path("cancel").exists() => CANCEL,
            Ok(course) if course.is_suspended() => SUSPEND,
            Ok(course) if course.displaced.is_some_and(|it| has_come(it.at)) => PREEMPT,
            Ok(_) => RUN,
            Err(_) => last,
        };
        if std::mem::replace(&mut last, order) != order {
            let _ = to.write_u8(order).await;
        }
        sleep(LOOK_FOR_ORDERS).await;
    }
}

/// What a supervisor sends to its agent.
#[derive(Serialize, Deserialize)]
pub struct SupervisedJob(Entry, Course);

/// The agent's part. The job ends if the supervisor does.
pub async fn supervise_as_user(
    SupervisedJob(entry, course): SupervisedJob,
    group: Option<Cgroup>,
    mut socket: UnixStream,
) -> io::Result<()> {
    socket.write_u8(READY).await?;
    let end = see_through(&entry, &course, group, &mut socket).await?;
    agent::send_line(&mut socket, &end).await
}

async fn see_through(
    entry: &Entry,
    course: &Course,
    group: Option<Cgroup>,
    orders: &mut (impl AsyncRead + Unpin),
) -> io::Result<Record> {
    // Orphans come to this process, so that no process of the job can leave its tree.
    nix::sys::prctl::set_child_subreaper(true)?;
    let started_at = onequeue_clock::wall();
    let claim = Claim {
        token: entry.token.clone(),
        native_id: entry.native_id(),
        restart: course.restarts,
        at: started_at,
        host: entry.host.clone(),
    };
    let (ending, exit_code) = match directory::claim(&entry.dir, &claim) {
        Ok(Some(index)) => {
            let memory = MemoryLimit::new(&entry.token.to_string(), course.grant.memory_mb, group);
            let (stopped, receipt) = run(entry, course, memory, orders).await?;
            // If only this fails, the record below still tells a failure from an unknown end.
            let write = || directory::write_receipt(&entry.dir, index, &receipt);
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
    entry: &Entry,
    course: &Course,
    mut memory: MemoryLimit,
    orders: &mut (impl AsyncRead + Unpin),
) -> io::Result<(Option<Ending>, Receipt)> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    // A signal that is handled here is not ignored in the job, however the daemon was started.
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
        drop(signal(kind)?);
    }
    let receipt = |exit_code, signals: Vec<String>, error| Receipt {
        exit_code,
        cancels_by_term: true,
        finality: Some(signals.is_empty()),
        ended_at: onequeue_clock::wall(),
        signals,
        error,
    };
    let mut child = match script::start(entry, course, &mut memory) {
        Ok(started) => started,
        Err((exit_code, error)) => return Ok((None, receipt(exit_code, Vec::new(), Some(error)))),
    };
    let limit =
        course.grant.limit_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
    let (mut ran, mut is_suspended) = (Duration::ZERO, false);
    let mut exceeded = std::pin::pin!(memory.exceeded());
    let stopped = loop {
        if child.try_wait()?.is_some() {
            break None;
        }
        let (since, counts) = (Instant::now(), !is_suspended);
        let left =
            limit.filter(|_| counts).map_or(Duration::MAX, |limit| limit.saturating_sub(ran));
        tokio::select! {
            _ = child_ended.recv() => if child.try_wait()?.is_none() {
                tree::reap_orphans(child.id());
            },
            order = orders.read_u8() => match order {
                Ok(CANCEL) => break Some(Ending::Cancelled),
                Ok(PREEMPT) => break Some(Ending::Preempted),
                Ok(order) => {
                    is_suspended = order == SUSPEND;
                    tree::signal_all(if is_suspended { Signal::SIGSTOP } else { Signal::SIGCONT });
                }
                Err(_) => break Some(Ending::NodeFail),
            },
            () = &mut exceeded => {
                // As in a cgroup, there is no time of grace in which to take more.
                tree::signal_all(Signal::SIGKILL);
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
    let starved = memory.has_killed().then_some(Ending::OutOfMemory);
    Ok((stopped.or(starved), receipt(exit_code, signals, None)))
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
