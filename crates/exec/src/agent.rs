//! A process that does one errand as one user, and the daemon's side of that. Each says one line of
//! JSON. The user can signal the agent, so its answer is neither trusted nor awaited for long.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use nix::unistd::User;
use onequeue_model::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};

use super::attendant::attend;
use super::files::Work;
use super::launcher::{self, Launcher};
use super::stream::{self, Start};
use crate::local;
use crate::process::{self, Command, Output, RunError};

/// The hidden command of the `onequeue` binary that calls [`serve`].
pub const AGENT: &str = "__agent";
const MAX_LINE_BYTES: u64 = 128 << 20;
/// The time to start an agent and hear from it, beyond the deadline of its errand.
const OVERHEAD: Duration = Duration::from_secs(2);
/// The daemon's variables that say or prove who it is. No user's command gets them.
const PERSONAL: [&str; 8] =
    ["HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "KRB5CCNAME", "SSH_AUTH_SOCK", "SLURM_JWT"];

#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    Run(Command, Duration),
    Work(Work),
    /// Once that is answered, its stdin and stdout follow.
    Attend(Start),
    Supervise(Box<(local::Entry, local::Course)>),
}

/// An answer, or why the agent does nothing for this user.
pub(crate) type Reply<T> = Result<T, String>;
/// An error has whether it is a missing file.
type Worked = Result<Bytes, (bool, String)>;

pub(crate) async fn say(
    to: &mut (impl AsyncWrite + Unpin),
    what: &impl Serialize,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(what)?;
    line.push(b'\n');
    to.write_all(&line).await
}

/// Reads no further than its line only if nothing follows before the answer.
pub(crate) async fn hear<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(from.take(MAX_LINE_BYTES)).read_until(b'\n', &mut line).await?;
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the user's agent gave no answer"))
}

pub(crate) fn socket(descriptor: BorrowedFd<'_>) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(descriptor.try_clone_to_owned()?);
    socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket))
}

pub(super) struct Agent {
    pub uid: u32,
    launcher: Arc<Launcher>,
    /// Until then the user's files are not tried again, so that they delay nobody else.
    hung_until: Mutex<Option<Instant>>,
}

impl Agent {
    pub fn new(uid: u32, launcher: Arc<Launcher>) -> Self {
        Self { uid, launcher, hung_until: Mutex::default() }
    }

    async fn call(&self, errand: &Errand) -> io::Result<UnixStream> {
        let (uid, launcher) = (self.uid, Arc::clone(&self.launcher));
        let started = tokio::task::spawn_blocking(move || launcher.start(uid)).await??;
        let mut socket = socket(started.as_fd())?;
        // An agent that refuses does not wait for the errand.
        let _ = say(&mut socket, errand).await;
        Ok(socket)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        errand: Errand,
        deadline: Duration,
    ) -> io::Result<Reply<T>> {
        timeout(deadline, async { hear(&mut self.call(&errand).await?).await }).await?
    }

    /// Gives the command's control socket.
    pub async fn attend(&self, start: Start, ends: [OwnedFd; 2]) -> io::Result<UnixStream> {
        let errand = Errand::Attend(Start { command: for_agent(&start.command), ..start });
        let mut socket = self.call(&errand).await?;
        hear::<Reply<()>>(&mut socket).await?.map_err(io::Error::other)?;
        stream::hand_over(&socket, &ends).await.map(|()| socket)
    }

    pub async fn run(&self, command: &Command, deadline: Duration) -> Result<Output, RunError> {
        let program = command.program.display().to_string();
        let errand = Errand::Run(for_agent(command), deadline);
        match self.send(errand, deadline + OVERHEAD).await {
            Ok(reply) => reply.map_err(|error| RunError::Start { program, error })?,
            Err(error) => Err(RunError::Lost { program, error: error.to_string() }),
        }
    }

    pub async fn work(&self, work: Work, deadline: Duration) -> io::Result<Vec<u8>> {
        let hung = || io::Error::new(io::ErrorKind::TimedOut, "the file system is not answering");
        if self.hung_until.lock().is_some_and(|until| Instant::now() < until) {
            return Err(hung());
        }
        match self.send::<Worked>(Errand::Work(work), deadline).await {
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

/// Started as root by the launcher, with the socket as stdin.
pub async fn serve(uid: u32, service: u32, memory_mb: Option<u64>) -> io::Result<()> {
    let name = local::Cgroup::name_for_agent(std::process::id());
    let group = memory_mb.and_then(|limit| local::Cgroup::make(&name, limit).ok());
    let user = launcher::ordinary_user(uid, service.into()).and_then(|user| {
        launcher::become_user(&user).map(|()| user).map_err(|error| error.to_string())
    });
    let mut socket = socket(io::stdin().as_fd())?;
    let user = match user {
        Ok(user) => user,
        Err(why) => return say(&mut socket, &Reply::<()>::Err(why)).await,
    };
    nix::unistd::setsid()?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    match hear(&mut socket).await? {
        Errand::Run(command, deadline) => {
            let output = process::run(&as_user(command, &user), deadline).await;
            say(&mut socket, &Reply::Ok(output)).await
        }
        Errand::Work(work) => {
            let fault =
                |error: io::Error| (error.kind() == io::ErrorKind::NotFound, error.to_string());
            say(&mut socket, &Reply::<Worked>::Ok(work.perform().map(Bytes).map_err(fault))).await
        }
        Errand::Attend(start) => {
            say(&mut socket, &Reply::Ok(())).await?;
            let ends = stream::take_over(&socket).await?;
            let start = Start { command: as_user(start.command, &user), ..start };
            attend(start, ends, socket).await
        }
        Errand::Supervise(entry) => local::supervise_as_user(&entry, group, socket).await,
    }
}

fn as_user(mut command: Command, user: &User) -> Command {
    let (home, shell) = (user.dir.display().to_string(), user.shell.display().to_string());
    let own = [("HOME", &home), ("SHELL", &shell), ("USER", &user.name), ("LOGNAME", &user.name)];
    command.environment.splice(..0, own.map(|(name, value)| (name.to_owned(), value.clone())));
    command
}
