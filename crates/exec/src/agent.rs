//! The agent, a process that serves one request as one user, and the daemon's side of the exchange.
//!
//! Each side sends one line of JSON. The user can signal the agent, so the daemon neither trusts
//! its answer nor waits long for it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use nix::unistd::User;
use onequeue_model::Bytes;
use onequeue_root_launcher::Cgroup;
use onequeue_root_launcher::user::enter_agent;
use onequeue_spool::FileOp;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};

use crate::Launcher;
use crate::process::{self, Command, Output, RunError};
use crate::stream::{self, Start};

const MAX_LINE_BYTES: u64 = 128 << 20;
/// The time allowed for starting an agent and reading its answer, on top of the request's deadline.
const OVERHEAD: Duration = Duration::from_secs(2);
/// The variables that name or authenticate the daemon's own user. No user's command gets them.
const PERSONAL: [&str; 8] =
    ["HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "KRB5CCNAME", "SSH_AUTH_SOCK", "SLURM_JWT"];

/// What the daemon asks of an agent. An agent of another version may read this, so its JSON must not
/// change.
#[derive(Serialize, Deserialize)]
pub enum AgentRequest<J = ()> {
    Run(Command, Duration),
    #[serde(rename = "Work")]
    File(FileOp),
    /// Starts a stream. After the agent's reply, the daemon sends the stream's stdin and stdout.
    #[serde(rename = "Attend")]
    Stream(Start),
    /// Supervises a local job, which `J` describes.
    Supervise(J),
}

/// An answer, or the reason why the agent refuses to act as the user.
pub(crate) type Reply<T> = Result<T, String>;
/// The result of a file operation. An error says whether a file was missing, and has the message.
type FileResult = Result<Bytes, (bool, String)>;

pub async fn send_line(
    to: &mut (impl AsyncWrite + Unpin),
    what: &impl Serialize,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(what)?;
    line.push(b'\n');
    to.write_all(&line).await
}

/// Reads one line of JSON. The reader is buffered, so anything already sent after that line is
/// lost.
pub async fn receive_line<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(from.take(MAX_LINE_BYTES)).read_until(b'\n', &mut line).await?;
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the user's agent gave no answer"))
}

pub fn socket(descriptor: BorrowedFd<'_>) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(descriptor.try_clone_to_owned()?);
    socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket))
}

pub(crate) struct Agent {
    pub uid: u32,
    launcher: Arc<Launcher>,
    /// Until this time the user's file operations fail at once, so that a hung file system of
    /// theirs delays nobody else.
    hung_until: Mutex<Option<Instant>>,
}

impl Agent {
    pub fn new(uid: u32, launcher: Arc<Launcher>) -> Self {
        Self { uid, launcher, hung_until: Mutex::default() }
    }

    async fn call(&self, request: &AgentRequest) -> io::Result<UnixStream> {
        let uid = self.uid;
        let launcher = Arc::clone(&self.launcher);
        let started =
            tokio::task::spawn_blocking(move || launcher.start_agent(uid, None)).await??;
        let mut socket = socket(started.as_fd())?;
        // An agent that refuses the user exits without reading the request.
        let _ = send_line(&mut socket, request).await;
        Ok(socket)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: AgentRequest,
        deadline: Duration,
    ) -> io::Result<Reply<T>> {
        timeout(deadline, async { receive_line(&mut self.call(&request).await?).await }).await?
    }

    /// Starts a stream, and returns its control socket.
    pub async fn start_stream(&self, start: Start, ends: [OwnedFd; 2]) -> io::Result<UnixStream> {
        let request = AgentRequest::Stream(Start { command: for_agent(&start.command), ..start });
        let mut socket = self.call(&request).await?;
        receive_line::<Reply<()>>(&mut socket).await?.map_err(io::Error::other)?;
        stream::send_stdio(&socket, &ends).await.map(|()| socket)
    }

    pub async fn run(&self, command: &Command, deadline: Duration) -> Result<Output, RunError> {
        let program = command.program.display().to_string();
        let request = AgentRequest::Run(for_agent(command), deadline);
        match self.send(request, deadline + OVERHEAD).await {
            Ok(reply) => reply.map_err(|error| RunError::Start { program, error })?,
            Err(error) => Err(RunError::Lost { program, error: error.to_string() }),
        }
    }

    pub async fn work(&self, work: FileOp, deadline: Duration) -> io::Result<Vec<u8>> {
        let hung = || io::Error::new(io::ErrorKind::TimedOut, "the file system is not answering");
        if self.hung_until.lock().is_some_and(|until| Instant::now() < until) {
            return Err(hung());
        }
        match self.send::<FileResult>(AgentRequest::File(work), deadline).await {
            Ok(Ok(Ok(answer))) => Ok(answer.0),
            Ok(Ok(Err((true, why)))) => Err(io::Error::new(io::ErrorKind::NotFound, why)),
            Ok(Ok(Err((false, why))) | Err(why)) => Err(io::Error::other(why)),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                *self.hung_until.lock() = Some(Instant::now() + 4 * deadline);
                Err(hung())
            }
            Err(error) => Err(error),
        }
    }
}

/// Adds the values of the inherited variables, since an agent starts with an empty environment.
fn for_agent(command: &Command) -> Command {
    let shared = command.inherited.iter().filter(|name| !PERSONAL.contains(&name.as_str()));
    let shared = shared.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    let environment = shared.chain(command.environment.iter().cloned()).collect();
    Command { environment, ..command.clone() }
}

/// Runs an agent. The launcher starts it as root, with the socket as stdin. `supervise` handles the
/// request to supervise a local job, and gets the cgroup that was made for `memory_mb`.
pub async fn serve<J: DeserializeOwned>(
    uid: u32,
    service: u32,
    memory_mb: Option<u64>,
    supervise: impl AsyncFnOnce(J, Option<Cgroup>, UnixStream) -> io::Result<()>,
) -> io::Result<()> {
    let entered = enter_agent(uid, service, memory_mb);
    let mut socket = socket(io::stdin().as_fd())?;
    let (user, cgroup) = match entered {
        Ok(entered) => entered,
        Err(why) => return send_line(&mut socket, &Reply::<()>::Err(why)).await,
    };
    nix::unistd::setsid()?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    match receive_line(&mut socket).await? {
        AgentRequest::Run(command, deadline) => {
            let output = process::run(&as_user(command, &user), deadline).await;
            send_line(&mut socket, &Reply::Ok(output)).await
        }
        AgentRequest::File(work) => {
            let fault =
                |error: io::Error| (error.kind() == io::ErrorKind::NotFound, error.to_string());
            send_line(
                &mut socket,
                &Reply::<FileResult>::Ok(work.perform().map(Bytes).map_err(fault)),
            )
            .await
        }
        AgentRequest::Stream(start) => {
            send_line(&mut socket, &Reply::Ok(())).await?;
            let ends = stream::receive_stdio(&socket).await?;
            let start = Start { command: as_user(start.command, &user), ..start };
            stream::supervisor::supervise(start, ends, socket).await
        }
        AgentRequest::Supervise(job) => supervise(job, cgroup, socket).await,
    }
}

fn as_user(mut command: Command, user: &User) -> Command {
    let home = user.dir.display().to_string();
    let shell = user.shell.display().to_string();
    let own = [("HOME", &home), ("SHELL", &shell), ("USER", &user.name), ("LOGNAME", &user.name)];
    command.environment.splice(..0, own.map(|(name, value)| (name.to_owned(), value.clone())));
    command
}
