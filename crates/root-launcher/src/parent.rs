//! The first process of a site's daemon. It stays root, makes the daemon's directories and socket,
//! starts the daemon as the service user, and then runs the launcher.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::pin::pin;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, User, geteuid, getppid};
use tokio::signal::unix::{SignalKind, signal};

use crate::user::become_user;
use crate::{launcher, socket};

/// The hidden option of `onequeue serve` that tells the daemon which user to become.
pub const SERVICE_USER: &str = "service-user";

/// The exit code by which the daemon asks to be started again. Its socket stays open meanwhile.
pub const START_AGAIN: u8 = 75;

/// The paths that root creates or checks.
pub struct SitePaths {
    /// The directory that only the service user can enter.
    pub state: PathBuf,
    pub ledger: PathBuf,
    /// The directory of the socket, which everyone can enter.
    pub run: PathBuf,
    pub socket: PathBuf,
    /// A directory in `run` that the service user writes to, and everyone can read.
    pub public: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("this installation is a site's, whose daemon root starts")]
    NotRoot,
    #[error("the daemon does not run as root")]
    ServiceUserIsRoot,
    #[error("there is no account {0} for the daemon")]
    NoServiceUser(String),
    #[error("the account {0} cannot be looked up: {1}")]
    Lookup(String, Errno),
    #[error("a daemon is already running")]
    AlreadyRunning,
    #[error("the site's directories cannot be used: {0}")]
    Directories(io::Error),
    #[error("the daemon cannot be run: {0}")]
    Spawn(io::Error),
    #[error("the daemon cannot become {0}: {1}")]
    DropRoot(String, io::Error),
}

/// What the daemon inherits from its parent.
pub struct Inherited {
    /// The daemon's end of the channel to the launcher.
    pub launcher: OwnedFd,
    pub listener: UnixListener,
}

/// Looks up the user that the daemon runs as, which must not be root.
pub fn service_user(name: &str) -> Result<User, StartError> {
    match User::from_name(name) {
        Ok(Some(user)) if user.uid.is_root() => Err(StartError::ServiceUserIsRoot),
        Ok(Some(user)) => Ok(user),
        Ok(None) => Err(StartError::NoServiceUser(name.to_owned())),
        Err(error) => Err(StartError::Lookup(name.to_owned(), error)),
    }
}

pub fn make_directories(paths: &SitePaths, user: &User) -> io::Result<()> {
    if paths.ledger.metadata().is_ok_and(|ledger| ledger.uid() != user.uid.as_raw()) {
        return Err(io::Error::other(format!("its ledger is not {}'s", user.name)));
    }
    for (dir, mode) in [(&paths.state, 0o700), (&paths.run, 0o755)] {
        DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(mode))?;
    }
    // In a directory of its own, the service user could replace this one with a link.
    if paths.run != paths.state {
        DirBuilder::new().recursive(true).create(&paths.public)?;
        chown(&paths.public, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    }
    chown(&paths.state, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
}

/// Makes a socket that every user can connect to. Clients trust it because the kernel tells them
/// that root made it.
fn listen(path: &Path) -> io::Result<UnixListener> {
    let mask = umask(Mode::from_bits_truncate(0o111));
    let listener = socket::listen(path);
    umask(mask);
    listener
}

/// Runs the daemon as the user `name`, and returns its exit code.
pub async fn run(paths: &SitePaths, name: &str) -> Result<u8, StartError> {
    if !geteuid().is_root() {
        return Err(StartError::NotRoot);
    }
    let user = service_user(name)?;
    if socket::connect(&paths.socket).await.is_ok() {
        return Err(StartError::AlreadyRunning);
    }
    make_directories(paths, &user).map_err(StartError::Directories)?;
    let listener = listen(&paths.socket).map_err(StartError::Directories)?;
    let mut stop = pin!(stop_signal());
    loop {
        let ended = async { run_daemon(&user, listener.try_clone()?, stop.as_mut()).await };
        match ended.await.map_err(StartError::Spawn)? {
            (START_AGAIN, false) => {}
            (START_AGAIN, true) => return Ok(0),
            (code, _) => return Ok(code),
        }
    }
}

/// Returns the daemon's exit code, and whether `stop` has completed.
async fn run_daemon(
    user: &User,
    listener: UnixListener,
    stop: impl Future,
) -> io::Result<(u8, bool)> {
    let (launcher_end, daemon_end) = launcher::channel()?;
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0("onequeue").args(["serve", &format!("--{SERVICE_USER}={}", user.name)]);
    command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    command.stdin(daemon_end).stdout(OwnedFd::from(listener));
    let mut daemon = tokio::process::Command::from(command).spawn()?;
    let pid = daemon.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw);
    let service = user.uid;
    let launcher = tokio::task::spawn_blocking(move || launcher::serve(&launcher_end, service));
    let is_stopped = tokio::select! {
        _ = daemon.wait() => false,
        _ = stop => true,
        _ = launcher => false,
    };
    if let Some(pid) = pid
        && let Ok(None) = daemon.try_wait()
    {
        kill(pid, Signal::SIGTERM)?;
    }
    let code = daemon.wait().await?.code().and_then(|code| code.try_into().ok());
    Ok((code.unwrap_or(1), is_stopped))
}

/// Returns when this process gets TERM or INT.
pub async fn stop_signal() -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted,
    }
}

/// The daemon's first step: it becomes the user `name`, and takes over what [`run`] gave it as stdin
/// and stdout.
pub fn drop_root(name: &str) -> Result<Inherited, StartError> {
    let user = service_user(name)?;
    let parent = getppid();
    let take_over = || {
        become_user(&user)?;
        // A daemon without its launcher is of no use, and would keep the next one from starting.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != parent {
            return Err(io::Error::other("its launcher has ended"));
        }
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
        let listener = io::stdout().as_fd().try_clone_to_owned()?.into();
        nix::unistd::dup2_stdout(io::stderr())?;
        Ok(Inherited { launcher: take_stdin()?, listener })
    };
    take_over().map_err(|error| StartError::DropRoot(name.to_owned(), error))
}

/// Returns stdin and puts `/dev/null` in its place, so that no child inherits it.
pub(crate) fn take_stdin() -> io::Result<OwnedFd> {
    let stdin = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok(stdin)
}
