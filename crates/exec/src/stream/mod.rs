//! A command that runs for as long as it is wanted, with its bytes flowing both ways.
//!
//! [`attend`] stands by the command, in the daemon or in an agent. It is reached by a control socket
//! alike in both, and the closing of that socket is the hang-up, so no command outlives the daemon.

pub(crate) mod supervisor;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, Interest,
    ReadBuf,
};
use tokio::net::UnixStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use self::supervisor::attend;
use crate::agent::{Reply, send_line, socket};
use crate::shell::INITIAL_UMASK;
use crate::{Command, Runner};

const BUFFER_BYTES: usize = 128 << 10;
const MAX_LINE_BYTES: u64 = 64 << 10;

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
pub struct Start {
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

/// Dropping it hangs up, which ends the command.
pub struct Process {
    control: BufReader<UnixStream>,
    /// Its share of an SSH connection.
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
pub(crate) async fn hand_over(to: &UnixStream, ends: &[OwnedFd; 2]) -> io::Result<()> {
    let send = || {
        let (ends, mut space) = (ends.each_ref().map(AsFd::as_fd), [MaybeUninit::uninit(); 64]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&ends));
        Ok(sendmsg(to, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?)
    };
    to.async_io(Interest::WRITABLE, send).await.map(drop)
}

pub(crate) async fn take_over(from: &UnixStream) -> io::Result<[OwnedFd; 2]> {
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

#[cfg(test)]
mod tests;
