//! The first process of a site's daemon. It keeps root, and does no more than set the stage, start
//! the daemon as the service's account, and be its launcher.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, User, geteuid, getppid};
use onequeue_adapters::launcher::{self, Launcher};
use onequeue_config::Paths;
use onequeue_ledger::OwnerError;
use onequeue_model::Problem;

use crate::{daemon, socket};

/// The hidden option by which the daemon is told its account.
pub const SERVICE_USER: &str = "service-user";

pub fn account(name: &str) -> Result<User, Problem> {
    let hint =
        format!("create one with 'useradd --system {name}', or set 'service_user' in onequeue.yml");
    match User::from_name(name) {
        Ok(Some(user)) if !user.uid.is_root() => Ok(user),
        Ok(Some(_)) => Err(Problem::new(
            "the daemon does not run as root",
            "give 'service_user' an account of its own",
        )),
        Ok(None) => Err(Problem::new(format!("there is no account {name} for the daemon"), hint)),
        Err(error) => {
            Err(Problem::new(format!("the account {name} cannot be looked up: {error}"), hint))
        }
    }
}

pub fn make_directories(paths: &Paths, user: &User) -> io::Result<()> {
    if paths.ledger().metadata().is_ok_and(|ledger| ledger.uid() != user.uid.as_raw()) {
        return Err(io::Error::other(format!("its ledger is not {}'s", user.name)));
    }
    for (dir, mode) in [(&paths.state, 0o700), (&paths.run, 0o755)] {
        DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(mode))?;
    }
    chown(&paths.state, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
}

/// Clients trust the socket because the kernel tells them that root made it.
fn listen(paths: &Paths) -> io::Result<UnixListener> {
    let mask = umask(Mode::from_bits_truncate(0o111));
    let listener = socket::listen(&paths.socket());
    umask(mask);
    listener
}

/// Returns the daemon's exit code.
pub async fn preside(paths: &Paths, service_user: &str) -> Result<u8, Problem> {
    if !geteuid().is_root() {
        let hint =
            "start it as root; for a daemon of your own, set ONEQUEUE_HOME to a directory of yours";
        return Err(Problem::new("this installation is a site's, whose daemon root starts", hint)
            .at(paths.config.display()));
    }
    let user = account(service_user)?;
    if socket::connect(&paths.socket()).await.is_ok() {
        return Err(Problem::new(OwnerError::Running, "end it first with 'onequeue stop'"));
    }
    let listener =
        make_directories(paths, &user).and_then(|()| listen(paths)).map_err(|error| {
            let message = format!("the site's directories cannot be used: {error}");
            Problem::new(message, "check their owner and space").at(paths.state.display())
        })?;
    run(&user, listener).await.map_err(|error| {
        Problem::new(format!("the daemon cannot be run: {error}"), "check the host's limits")
    })
}

async fn run(user: &User, listener: UnixListener) -> io::Result<u8> {
    let (ours, theirs) = launcher::channel()?;
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0("onequeue").args(["serve", &format!("--{SERVICE_USER}={}", user.name)]);
    command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    command.stdin(theirs).stdout(OwnedFd::from(listener));
    let mut child = tokio::process::Command::from(command).spawn()?;
    let (service, pid) =
        (user.uid, child.id().and_then(|id| id.try_into().ok()).map(Pid::from_raw));
    let launcher = tokio::task::spawn_blocking(move || launcher::serve(&ours, service));
    tokio::select! {
        _ = child.wait() => {}
        _ = daemon::signalled() => {}
        _ = launcher => {}
    }
    if let Some(pid) = pid.filter(|_| matches!(child.try_wait(), Ok(None))) {
        kill(pid, Signal::SIGTERM)?;
    }
    Ok(child.wait().await?.code().and_then(|code| code.try_into().ok()).unwrap_or(1))
}

/// The daemon's first step: it gives up root, and takes what [`preside`] has left it.
pub fn step_down(service_user: &str) -> Result<(Launcher, UnixListener), Problem> {
    let (user, parent) = (account(service_user)?, getppid());
    let step = || {
        launcher::become_user(&user)?;
        // Without its launcher it is of no use, and would keep the next daemon from starting.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != parent {
            return Err(io::Error::other("its launcher has ended"));
        }
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let listener = io::stdout().as_fd().try_clone_to_owned()?.into();
        nix::unistd::dup2_stdout(io::stderr())?;
        Ok((Launcher::from_stdin()?, listener))
    };
    step().map_err(|error| {
        Problem::new(
            format!("the daemon cannot become {service_user}: {error}"),
            "start it as root, with 'onequeue serve'",
        )
    })
}
