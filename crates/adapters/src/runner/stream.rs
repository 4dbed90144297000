//! A command that runs for as long as it is wanted, with its bytes flowing both ways.
//!
//! [`attend`] stands by the command, in the daemon or in an agent. It is reached by a control socket
//! alike in both, and the closing of that socket is the hang-up, so no command outlives the daemon.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::Runner;
use super::agent::{Reply, say, socket};
use crate::process::{Command, LINGER};

const BUFFER_BYTES: usize = 128 << 10;
const MAX_STDERR_BYTES: usize = 8 << 10;
const MAX_LINE_BYTES: u64 = 64 << 10;
/// Between a hang-up and the kill: time to remove a large draft.
const GRACE: Duration = Duration::from_secs(10);

/// A terminal's, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl From<Size> for pty_process::Size {
    fn from(size: Size) -> Self {
        Self::new(size.rows, size.columns)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Start {
    pub command: Command,
    pub terminal: Option<Size>,
    /// For starting it.
    pub deadline: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ended {
    /// Absent if a signal ended it, or if its end is not known.
    pub code: Option<i32>,
    /// The end of it. On a terminal it is part of the output.
    pub stderr: String,
}

/// A command that has started. Shutting `input` down gives it an end of file.
pub struct Running {
    pub input: UnixStream,
    pub output: BufReader<UnixStream>,
    pub process: Process,
}

/// Dropping it hangs up, which ends the command.
pub struct Process {
    control: BufReader<UnixStream>,
    /// Its share of an SSH connection.
    pub(super) sessions: Vec<OwnedSemaphorePermit>,
}

impl Process {
    pub async fn resize(&mut self, size: Size) -> io::Result<()> {
        say(self.control.get_mut(), &size).await
    }

    pub async fn ended(&mut self) -> Ended {
        next(&mut self.control).await.unwrap_or_default()
    }
}

async fn next<T: DeserializeOwned>(from: &mut (impl AsyncBufRead + Unpin)) -> Option<T> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
    serde_json::from_slice(&line).ok()
}

impl Runner {
    /// Starts a command with no deadline, as this runner's user and on its host. Its `stdin` is not
    /// used. Fails with [`io::ErrorKind::NotConnected`] while the host cannot be reached.
    pub async fn start(&self, command: &Command) -> io::Result<Running> {
        match &self.connection {
            Some(connection) => connection.start(self, command).await,
            None => self.start_here(command, None).await,
        }
    }

    /// Likewise, on a terminal of its own. Over SSH it has all the variables of a login.
    pub async fn terminal(&self, command: &Command, size: Size) -> io::Result<Running> {
        match &self.connection {
            Some(connection) => connection.terminal(self, command, size).await,
            None => self.start_here(command, Some(size)).await,
        }
    }

    pub(super) async fn start_here(
        &self,
        command: &Command,
        terminal: Option<Size>,
    ) -> io::Result<Running> {
        let pair = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            io::Result::Ok((socket(ours.as_fd())?, OwnedFd::from(theirs)))
        };
        let ((input, stdin), (output, stdout)) = (pair()?, pair()?);
        let start = Start { command: command.clone(), terminal, deadline: self.deadline };
        let started = async {
            let mut control = BufReader::new(match &self.agent {
                Some(agent) => agent.attend(start, [stdin, stdout]).await?,
                None => {
                    let (ours, theirs) = UnixStream::pair()?;
                    tokio::spawn(attend(start, [stdin, stdout], theirs));
                    ours
                }
            });
            let reply: Option<Reply<()>> = next(&mut control).await;
            let reply = reply.unwrap_or_else(|| Err("the user's agent gave no answer".to_owned()));
            reply.map(|()| control).map_err(io::Error::other)
        };
        let control = timeout(self.deadline, started).await??;
        let output = BufReader::with_capacity(BUFFER_BYTES, output);
        Ok(Running { input, output, process: Process { control, sessions: Vec::new() } })
    }
}

/// Hands a command's stdin and stdout to an agent, so that its bytes need no relay.
pub(super) async fn hand_over(to: &UnixStream, ends: &[OwnedFd; 2]) -> io::Result<()> {
    let send = || {
        let (ends, mut space) = (ends.each_ref().map(AsFd::as_fd), [MaybeUninit::uninit(); 64]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&ends));
        Ok(sendmsg(to, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?)
    };
    to.async_io(Interest::WRITABLE, send).await.map(drop)
}

pub(super) async fn take_over(from: &UnixStream) -> io::Result<[OwnedFd; 2]> {
    let receive = || {
        let mut space = [MaybeUninit::uninit(); 64];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let ends: Vec<OwnedFd> = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(ends)) => ends.collect(),
            _ => Vec::new(),
        };
        ends.try_into().map_err(|_| io::Error::other("the daemon sent no stdin and stdout"))
    };
    from.async_io(Interest::READABLE, receive).await
}

/// A terminal, and the sockets that its bytes are relayed to.
struct Relay {
    pty: pty_process::Pty,
    input: UnixStream,
    output: UnixStream,
}

async fn spawn(start: &Start, [stdin, stdout]: [OwnedFd; 2]) -> io::Result<(Child, Option<Relay>)> {
    let mut command = tokio::process::Command::new(start.command.locate(start.deadline).await?);
    command.args(&start.command.arguments).current_dir("/");
    command.env_clear().envs(start.command.variables());
    let Some(size) = start.terminal else {
        command.process_group(0).stdin(stdin).stdout(stdout).stderr(Stdio::piped());
        return Ok((command.spawn()?, None));
    };
    let (input, output) = (socket(stdin.as_fd())?, socket(stdout.as_fd())?);
    let open = || {
        let (pty, pts) = pty_process::open()?;
        pty.resize(size.into())?;
        pty_process::Result::Ok((pty_process::Command::from(command).spawn(pts)?, pty))
    };
    let (child, pty) = open().map_err(io::Error::other)?;
    Ok((child, Some(Relay { pty, input, output })))
}

/// Says whether the command has started, and later how it has ended.
pub(super) async fn attend(
    start: Start,
    ends: [OwnedFd; 2],
    mut control: UnixStream,
) -> io::Result<()> {
    let (mut child, relay) = match spawn(&start, ends).await {
        Ok(started) => started,
        Err(error) => {
            let why = format!("{} cannot be run: {error}", start.command.program.display());
            return say(&mut control, &Reply::<()>::Err(why)).await;
        }
    };
    // A daemon that is gone by now is noticed below.
    let _ = say(&mut control, &Reply::Ok(())).await;
    let mut orders = BufReader::new(&mut control);
    let ended = match relay {
        Some(relay) => on_terminal(&mut child, relay, &mut orders).await,
        None => on_sockets(&mut child, &mut orders).await,
    };
    match ended {
        Some(ended) => say(&mut control, &ended).await,
        None => hang_up(child).await,
    }
}

/// The exit code, once `rest` has passed on the last of its output or has had the time to.
async fn exit(child: &mut Child, rest: impl Future<Output = ()>) -> Option<i32> {
    let mut rest = std::pin::pin!(rest);
    tokio::select! {
        () = &mut rest => {}
        _ = child.wait() => drop(timeout(LINGER, rest).await),
    }
    child.wait().await.ok()?.code()
}

/// Gives nothing at a hang-up.
async fn on_sockets(child: &mut Child, orders: &mut (impl AsyncBufRead + Unpin)) -> Option<Ended> {
    let (mut pipe, mut said) = (child.stderr.take()?, Vec::new());
    let listen = async {
        while pipe.read_buf(&mut said).await.is_ok_and(|count| count > 0) {
            said.drain(..said.len().saturating_sub(MAX_STDERR_BYTES));
        }
    };
    let code = tokio::select! {
        code = exit(child, listen) => code,
        () = async { while next::<Size>(orders).await.is_some() {} } => return None,
    };
    Some(Ended { code, stderr: String::from_utf8_lossy(&said).into_owned() })
}

async fn on_terminal(
    child: &mut Child,
    Relay { mut pty, mut input, mut output }: Relay,
    orders: &mut (impl AsyncBufRead + Unpin),
) -> Option<Ended> {
    // A handle of its own, since typing may be stuck behind a command that does not read.
    let handle = pty.as_fd().try_clone_to_owned().ok()?;
    let (mut screen, mut keyboard) = pty.split();
    let show = async { drop(tokio::io::copy(&mut screen, &mut output).await) };
    let feed = async {
        let _ = tokio::io::copy(&mut input, &mut keyboard).await;
        std::future::pending().await
    };
    let resize = async {
        while let Some(size) = next::<Size>(orders).await {
            let _ = rustix::termios::tcsetwinsize(&handle, pty_process::Size::from(size).into());
        }
    };
    tokio::select! {
        code = exit(child, show) => Some(Ended { code, stderr: String::new() }),
        () = resize => None,
        () = feed => None,
    }
}

/// Most commands end at the loss of their input. Only one that stays is signalled, since its group
/// may hold the jump of an SSH connection that others use.
async fn hang_up(mut child: Child) -> io::Result<()> {
    let group = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
    for (patience, signal) in [(LINGER, Signal::SIGHUP), (GRACE, Signal::SIGKILL)] {
        if timeout(patience, child.wait()).await.is_ok() {
            break;
        }
        let _ = group.map(|group| killpg(group, signal));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
