//! A process that does one errand as one user, and the daemon's side of that. Each says one line of
//! JSON. The user can signal the agent, so its answer is neither trusted nor awaited for long.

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
use crate::stream::supervisor::attend;
use crate::stream::{self, Start};

const MAX_LINE_BYTES: u64 = 128 << 20;
/// The time to start an agent and hear from it, beyond the deadline of its errand.
const OVERHEAD: Duration = Duration::from_secs(2);
/// The daemon's variables that say or prove who it is. No user's command gets them.
const PERSONAL: [&str; 8] =
    ["HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "KRB5CCNAME", "SSH_AUTH_SOCK", "SLURM_JWT"];

#[derive(Serialize, Deserialize)]
pub enum AgentRequest<J = ()> {
    Run(Command, Duration),
    Work(FileOp),
    /// Once that is answered, its stdin and stdout follow.
    Attend(Start),
    /// Supervises a local job, which `J` describes.
    Supervise(J),
}

/// An answer, or why the agent does nothing for this user.
pub(crate) type Reply<T> = Result<T, String>;
/// An error has whether it is a missing file.
type Worked = Result<Bytes, (bool, String)>;

pub async fn send_line(
    to: &mut (impl AsyncWrite + Unpin),
    what: &impl Serialize,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(what)?;
    line.push(b'\n');
    to.write_all(&line).await
}

/// Reads no further than its line only if nothing follows before the answer.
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
    /// Until then the user's files are not tried again, so that they delay nobody else.
    hung_until: Mutex<Option<Instant>>,
}

impl Agent {
    pub fn new(uid: u32, launcher: Arc<Launcher>) -> Self {
        Self { uid, launcher, hung_until: Mutex::default() }
    }

    async fn call(&self, errand: &AgentRequest) -> io::Result<UnixStream> {
        let (uid, launcher) = (self.uid, Arc::clone(&self.launcher));
        let started =
            tokio::task::spawn_blocking(move || launcher.start_agent(uid, None)).await??;
        let mut socket = socket(started.as_fd())?;
        // An agent that refuses does not wait for the errand.
        let _ = send_line(&mut socket, errand).await;
        Ok(socket)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        errand: AgentRequest,
        deadline: Duration,
    ) -> io::Result<Reply<T>> {
        timeout(deadline, async { receive_line(&mut self.call(&errand).await?).await }).await?
    }

    /// Gives the command's control socket.
    pub async fn attend(&self, start: Start, ends: [OwnedFd; 2]) -> io::Result<UnixStream> {
        let errand = AgentRequest::Attend(Start { command: for_agent(&start.command), ..start });
        let mut socket = self.call(&errand).await?;
        receive_line::<Reply<()>>(&mut socket).await?.map_err(io::Error::other)?;
        stream::hand_over(&socket, &ends).await.map(|()| socket)
    }

    pub async fn run(&self, command: &Command, deadline: Duration) -> Result<Output, RunError> {
        let program = command.program.display().to_string();
        let errand = AgentRequest::Run(for_agent(command), deadline);
        match self.send(errand, deadline + OVERHEAD).await {
            Ok(reply) => reply.map_err(|error| RunError::Start { program, error })?,
            Err(error) => Err(RunError::Lost { program, error: error.to_string() }),
        }
    }

    pub async fn work(&self, work: FileOp, deadline: Duration) -> io::Result<Vec<u8>> {
        let hung = || io::Error::new(io::ErrorKind::TimedOut, "the file system is not answering");
        if self.hung_until.lock().is_some_and(|until| Instant::now() < until) {
            return Err(hung());
        }
        match self.send::<Worked>(AgentRequest::Work(work), deadline).await {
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

/// An agent has no variables of its own to pass on.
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
        AgentRequest::Work(work) => {
            let fault =
                |error: io::Error| (error.kind() == io::ErrorKind::NotFound, error.to_string());
            send_line(&mut socket, &Reply::<Worked>::Ok(work.perform().map(Bytes).map_err(fault)))
                .await
        }
        AgentRequest::Attend(start) => {
            send_line(&mut socket, &Reply::Ok(())).await?;
            let ends = stream::take_over(&socket).await?;
            let start = Start { command: as_user(start.command, &user), ..start };
            attend(start, ends, socket).await
        }
        AgentRequest::Supervise(job) => supervise(job, cgroup, socket).await,
    }
}

fn as_user(mut command: Command, user: &User) -> Command {
    let (home, shell) = (user.dir.display().to_string(), user.shell.display().to_string());
    let own = [("HOME", &home), ("SHELL", &shell), ("USER", &user.name), ("LOGNAME", &user.name)];
    command.environment.splice(..0, own.map(|(name, value)| (name.to_owned(), value.clone())));
    command
}
