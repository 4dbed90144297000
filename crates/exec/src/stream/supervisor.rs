//! Supervises a stream's command, in the daemon or in an agent: starts the command, relays its
//! terminal, and reports its end or hangs up on it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufRead, AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::{Ended, Size, Start, next};
use crate::agent::{Reply, send_line, socket};
use crate::process::LINGER;

const MAX_STDERR_BYTES: usize = 8 << 10;
/// The time between SIGHUP and SIGKILL, which is enough to remove a large temporary file.
const GRACE: Duration = Duration::from_secs(10);

/// A terminal, and the sockets that its bytes are relayed to.
struct Relay {
    pty: pty_process::Pty,
    input: UnixStream,
    output: UnixStream,
}

/// Installs handlers for the signals that this process ignores, as it does under nohup. A command
/// inherits an ignored signal, and would then outlive its terminal. A caught signal is reset in the
/// command, and still has no effect on this process.
fn catch_ignored_signals() -> io::Result<()> {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let ignored = status.map_err(io::Error::other)?.sigign;
    [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()]
        .into_iter()
        .filter(|kind| (ignored >> (kind.as_raw_value() - 1)) & 1 == 1)
        .try_for_each(|kind| signal(kind).map(drop))
}

async fn spawn(start: &Start, [stdin, stdout]: [OwnedFd; 2]) -> io::Result<(Child, Option<Relay>)> {
    let mut command = tokio::process::Command::new(start.command.locate(start.deadline).await?);
    command.args(&start.command.arguments).current_dir("/");
    command.env_clear().envs(start.command.variables());
    let Some(size) = start.terminal else {
        command.process_group(0).stdin(stdin).stdout(stdout).stderr(Stdio::piped());
        return Ok((command.spawn()?, None));
    };
    catch_ignored_signals()?;
    let input = socket(stdin.as_fd())?;
    let output = socket(stdout.as_fd())?;
    let open = || {
        let (pty, pts) = pty_process::open()?;
        pty.resize(size.into())?;
        pty_process::Result::Ok((pty_process::Command::from(command).spawn(pts)?, pty))
    };
    let (child, pty) = open().map_err(io::Error::other)?;
    Ok((child, Some(Relay { pty, input, output })))
}

/// Runs a stream's command. Reports on `control` whether it has started, and later how it has
/// ended.
pub(crate) async fn supervise(
    start: Start,
    ends: [OwnedFd; 2],
    mut control: UnixStream,
) -> io::Result<()> {
    let (mut child, relay) = match spawn(&start, ends).await {
        Ok(started) => started,
        Err(error) => {
            let why = format!("{} cannot be run: {error}", start.command.program.display());
            return send_line(&mut control, &Reply::<()>::Err(why)).await;
        }
    };
    // If the daemon has gone, the reads below notice.
    let _ = send_line(&mut control, &Reply::Ok(())).await;
    let mut control_lines = BufReader::new(&mut control);
    let ended = match relay {
        Some(relay) => on_terminal(&mut child, relay, &mut control_lines).await,
        None => on_sockets(&mut child, &mut control_lines).await,
    };
    match ended {
        Some(ended) => send_line(&mut control, &ended).await,
        None => hang_up(child).await,
    }
}

/// Returns the exit code, once `rest` has passed on the last output or has had the time to.
async fn exit(child: &mut Child, rest: impl Future<Output = ()>) -> Option<i32> {
    let mut rest = std::pin::pin!(rest);
    tokio::select! {
        () = &mut rest => {}
        _ = child.wait() => drop(timeout(LINGER, rest).await),
    }
    child.wait().await.ok()?.code()
}

/// Returns `None` if the daemon hangs up first.
async fn on_sockets(
    child: &mut Child,
    control_lines: &mut (impl AsyncBufRead + Unpin),
) -> Option<Ended> {
    let mut pipe = child.stderr.take()?;
    let mut message = Vec::new();
    let listen = async {
        while pipe.read_buf(&mut message).await.is_ok_and(|count| count > 0) {
            message.drain(..message.len().saturating_sub(MAX_STDERR_BYTES));
        }
    };
    let code = tokio::select! {
        code = exit(child, listen) => code,
        () = async { while next::<Size>(control_lines).await.is_some() {} } => return None,
    };
    Some(Ended { code, stderr: String::from_utf8_lossy(&message).into_owned() })
}

async fn on_terminal(
    child: &mut Child,
    Relay { mut pty, mut input, mut output }: Relay,
    control_lines: &mut (impl AsyncBufRead + Unpin),
) -> Option<Ended> {
    // Resizing gets its own descriptor, since input may be blocked by a command that does not read.
    let handle = pty.as_fd().try_clone_to_owned().ok()?;
    let (mut screen, mut keyboard) = pty.split();
    let show = async { drop(tokio::io::copy(&mut screen, &mut output).await) };
    let feed = async {
        let _ = tokio::io::copy(&mut input, &mut keyboard).await;
        std::future::pending().await
    };
    let resize = async {
        while let Some(size) = next::<Size>(control_lines).await {
            let _ = rustix::termios::tcsetwinsize(&handle, pty_process::Size::from(size).into());
        }
    };
    tokio::select! {
        code = exit(child, show) => Some(Ended { code, stderr: String::new() }),
        () = resize => None,
        () = feed => None,
    }
}

/// Most commands end when they lose their input. Only a command that stays is signalled, since its
/// process group may hold the jump-host ssh of a shared connection.
async fn hang_up(mut child: Child) -> io::Result<()> {
    let group = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
    for (wait, signal) in [(LINGER, Signal::SIGHUP), (GRACE, Signal::SIGKILL)] {
        if timeout(wait, child.wait()).await.is_ok() {
            break;
        }
        let _ = group.map(|group| killpg(group, signal));
    }
    Ok(())
}
