//! Streams: commands that have no deadline, and whose bytes flow both ways.
//!
//! [`supervise`] watches the command, in the daemon or in an agent. Either way it is reached
//! through a control socket. Closing that socket hangs up on the command, so no command outlives
//! the daemon.

pub(crate) mod supervisor;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, Interest,
    ReadBuf,
};
use tokio::net::UnixStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use self::supervisor::supervise;
use crate::agent::{Reply, send_line, socket};
use crate::shell::INITIAL_UMASK;
use crate::{Command, Runner, descriptors};

const BUFFER_BYTES: usize = 128 << 10;
const MAX_LINE_BYTES: u64 = 64 << 10;

/// A terminal's size, in characters.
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
pub struct Start {
    pub command: Command,
    pub terminal: Option<Size>,
    /// The time limit for starting the command.
    pub deadline: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ended {
    /// The exit code, or `None` if a signal ended the command or its end is unknown.
    pub code: Option<i32>,
    /// The last part of stderr. On a terminal this is empty, since stderr is part of the output.
    pub stderr: String,
}

/// A command that has started. Shutting down `input` sends the command an end of file.
pub struct Running {
    pub input: UnixStream,
    pub output: BufReader<UnixStream>,
    pub process: Process,
}

/// A command's output and input as one stream, which keeps the command running.
impl AsyncRead for Running {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.output).poll_read(cx, to)
    }
}

impl AsyncWrite for Running {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.input).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_shutdown(cx)
    }
}

/// A handle on a stream's command. Dropping the handle hangs up, which ends the command.
pub struct Process {
    control: BufReader<UnixStream>,
    /// The sessions of a shared SSH connection that the stream holds.
    pub(crate) sessions: Vec<OwnedSemaphorePermit>,
}

impl Process {
    pub async fn resize(&mut self, size: Size) -> io::Result<()> {
        send_line(self.control.get_mut(), &size).await
    }

    pub async fn ended(&mut self) -> Ended {
        next(&mut self.control).await.unwrap_or_default()
    }
}

pub(crate) async fn next<T: DeserializeOwned>(from: &mut (impl AsyncBufRead + Unpin)) -> Option<T> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
    serde_json::from_slice(&line).ok()
}

impl Runner {
    /// Starts a command with no deadline, as this runner's user and on its host. The command's
    /// `stdin` field is ignored. Fails with [`io::ErrorKind::NotConnected`] while the host cannot
    /// be reached.
    pub async fn start(&self, command: &Command) -> io::Result<Running> {
        match &self.connection {
            Some(connection) => connection.start(self, command).await,
            None => self.start_here(command, None).await,
        }
    }

    /// Like [`Self::start`], but on a new terminal. Over SSH the command has all the variables of a
    /// login.
    pub async fn terminal(&self, command: &Command, size: Size) -> io::Result<Running> {
        match &self.connection {
            Some(connection) => connection.terminal(self, command, size).await,
            None => {
                let mut command = command.clone();
                let umask = format!("{:03o}", self.initial_umask().await);
                command.environment.push((INITIAL_UMASK.to_owned(), umask));
                self.start_here(&command, Some(size)).await
            }
        }
    }

    pub(crate) async fn start_here(
        &self,
        command: &Command,
        terminal: Option<Size>,
    ) -> io::Result<Running> {
        self.lease.held().await;
        let pair = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            io::Result::Ok((socket(ours.as_fd())?, OwnedFd::from(theirs)))
        };
        let (input, stdin) = pair()?;
        let (output, stdout) = pair()?;
        let start = Start { command: command.clone(), terminal, deadline: self.deadline };
        let started = async {
            let mut control = BufReader::new(match &self.agent {
                Some(agent) => agent.start_stream(start, [stdin, stdout]).await?,
                None => {
                    let (ours, theirs) = UnixStream::pair()?;
                    tokio::spawn(supervise(start, [stdin, stdout], theirs));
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
pub(crate) async fn send_stdio(to: &UnixStream, ends: &[OwnedFd; 2]) -> io::Result<()> {
    let send = || descriptors::send(to, &[0], &ends.each_ref().map(AsFd::as_fd));
    to.async_io(Interest::WRITABLE, send).await
}

pub(crate) async fn receive_stdio(from: &UnixStream) -> io::Result<[OwnedFd; 2]> {
    let ends = from.async_io(Interest::READABLE, || descriptors::receive(from)).await?;
    ends.try_into().map_err(|_| io::Error::other("the daemon sent no stdin and stdout"))
}

#[cfg(test)]
mod tests;
