//! Reaches the daemon, starting it if there is none.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use onequeue_config::Paths;
use onequeue_failover::link::{DialError, Link};
use onequeue_failover::shared_home;
use onequeue_ledger::{Holder, Ownership};
use onequeue_local::ON_DEMAND;
use onequeue_model::Problem;
use onequeue_root_launcher::socket;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use crate::daemon;

const START_WAIT: Duration = Duration::from_secs(60);
const FIRST_DIAL: Duration = Duration::from_secs(1);
/// How long a daemon on another host gets to take a connection, once it has said that it is alive.
const OTHER_HOST_WAIT: Duration = Duration::from_secs(15);
const MAX_LOG_BYTES: u64 = 8 << 20;

/// A client waits this many times longer for a site's daemon, which it cannot start itself.
pub const SITE_GRACE_PERIODS: u32 = 15;

pub fn site_is_down() -> Problem {
    let hint =
        "tell the site's admins; jobs that were sent run on, and the schedulers' own commands work";
    Problem::new("the site's daemon is not running", hint)
}

pub fn make_state_directory(paths: &Paths) -> Result<(), Problem> {
    let make = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&paths.state)?;
        // Files that root created here would lock the directory's owner out.
        match paths.ledger().metadata() {
            Ok(ledger) if ledger.uid() != nix::unistd::geteuid().as_raw() => {
                Err(io::Error::other("its ledger is another user's"))
            }
            _ => Ok(()),
        }
    };
    make().map_err(|error| {
        let message = format!("this directory cannot be used: {error}");
        Problem::new(message, "set ONEQUEUE_HOME to a directory of yours").at(paths.state.display())
    })
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub fn local_daemon(paths: &Paths) -> Option<Holder> {
    Ownership::holder(&paths.lock(), &onequeue_exec::host_name())
}

/// Connects to a personal daemon on another host. Returns `None` if no other host has one, or if that
/// daemon is gone and the state directory is now free.
pub async fn try_other_host(paths: &Paths) -> Result<Option<Link>, Problem> {
    let Some(mut host) = shared_home::other_owner(paths) else { return Ok(None) };
    let began = Instant::now();
    for asked in 0.. {
        // Asking takes a second, but the port of a host that is gone can take longer to fail.
        let dialed = tokio::select! {
            dialed = shared_home::dial(paths, &host) => dialed,
            () = sleep(FIRST_DIAL), if asked == 0 => Err(DialError::Unreached(String::new())),
        };
        match dialed {
            Ok(link) => return Ok(Some(link)),
            Err(error) if asked > 1 && began.elapsed() > OTHER_HOST_WAIT => {
                let hint = format!(
                    "work on {host}, or run 'onequeue stop' there; a firewall may be in the way"
                );
                return Err(Problem::new(format!("your daemon runs on {host}, but {error}"), hint));
            }
            Err(_) => {}
        }
        let Some(answered) = shared_home::ask_owner(paths).await? else { break };
        host = answered;
    }
    Ok(None)
}

/// Returns once the state directory has gone to another host than the one that has it now.
pub async fn daemon_moves(paths: &Paths) {
    let owner = shared_home::other_owner(paths);
    loop {
        sleep(FIRST_DIAL).await;
        if shared_home::other_owner(paths) != owner {
            return;
        }
    }
}

/// Returns `None` if no daemon listens.
pub async fn try_connect(paths: &Paths) -> Result<Option<UnixStream>, Problem> {
    use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
    match socket::connect(&paths.socket()).await {
        Ok(stream) => Ok(Some(stream)),
        Err(error)
            if [NotFound, ConnectionRefused, ConnectionReset, WouldBlock]
                .contains(&error.kind()) =>
        {
            Ok(None)
        }
        Err(error) => {
            let message = format!("the daemon cannot be reached: {error}");
            let hint = "set ONEQUEUE_HOME to a directory of yours";
            Err(Problem::new(message, hint).at(paths.socket().display()))
        }
    }
}

/// Connects, and starts a personal daemon if none has answered within `grace`. That wait leaves time
/// for a daemon that is being restarted. A site's daemon is never started here.
pub async fn connect(paths: &Paths, grace: Duration) -> Result<Box<dyn Stream>, Problem> {
    let began = Instant::now();
    let mut child = None::<Child>;
    let start_problem = |what: String| Problem::new(what, format!("see {}", paths.log().display()));
    loop {
        if let Some(link) = try_other_host(paths).await? {
            return Ok(Box::new(link));
        }
        // Containers that share a kernel could connect to the socket of a daemon that has been given up.
        if (!Ownership::was_elsewhere(&paths.lock(), &onequeue_exec::host_name())
            || paths.is_site())
            && let Some(stream) = try_connect(paths).await?
        {
            return Ok(Box::new(stream));
        }
        if paths.is_site() {
            if began.elapsed() >= SITE_GRACE_PERIODS * grace {
                return Err(site_is_down().at(paths.socket().display()));
            }
            sleep(Duration::from_millis(100)).await;
            continue;
        }
        if let Some(ended) = child.take_if(|child| !matches!(child.try_wait(), Ok(None))) {
            let said =
                ended.wait_with_output().map_err(|error| start_problem(error.to_string()))?;
            if said.status.code() != Some(daemon::NOT_NEEDED.into()) {
                let died =
                    |_| start_problem(format!("the daemon ended as it started ({})", said.status));
                return Err(serde_json::from_slice(&said.stdout).unwrap_or_else(died));
            }
        }
        if child.is_none() && began.elapsed() >= grace && local_daemon(paths).is_none() {
            make_state_directory(paths)?;
            let cannot = |error| {
                let hint = format!("check the space and permissions of {}", paths.state.display());
                Problem::new(format!("the daemon cannot be started: {error}"), hint)
            };
            child = Some(spawn(paths).map_err(cannot)?);
        }
        if began.elapsed() > START_WAIT {
            return Err(start_problem("the daemon is running, but does not listen".to_owned()));
        }
        sleep((began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)))
            .await;
    }
}

fn spawn(paths: &Paths) -> io::Result<Child> {
    if paths.log().metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
        let _ = std::fs::rename(paths.log(), paths.log().with_added_extension("old"));
    }
    let log = OpenOptions::new().append(true).create(true).mode(0o600).open(paths.log())?;
    // A pipe that the daemon inherited would keep whoever reads it waiting.
    close_fds::set_fds_cloexec(3, &[]);
    let mut command = Command::new(onequeue_exec::program()?);
    command.args(["serve", ON_DEMAND]).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ONEQUEUE_JOB_") {
            command.env_remove(name);
        } else if name == "ONEQUEUE_HOME" && paths.state == paths.config {
            command.env(name, &paths.state);
        }
    }
    command.spawn()
}
