//! `onequeue serve`: owns the ledger, and runs the broker and the API until told to stop.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use onequeue_broker::Broker;
use onequeue_config::Paths;
use onequeue_ledger::{OwnerError, Ownership};
use onequeue_model::Problem;
use tokio::net::UnixListener;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::error::Error;
use crate::{launcher, socket};

/// The exit code of a daemon that lost the race to another, which is no failure.
pub const NOT_NEEDED: u8 = 3;
const LAST_REQUESTS: Duration = Duration::from_secs(5);
const LOOK_AT_SOCKET: Duration = Duration::from_secs(2);

/// Few threads, since a login node has many cores and a daemon for each of its users.
pub fn runtime() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2);
    builder
}

pub async fn serve(paths: Paths, on_demand: bool) -> Result<u8, Error> {
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    if on_demand {
        // Away from the terminal of the command that started it, and from its Ctrl-C.
        let _ = nix::unistd::setsid();
    }
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let started = match own(&paths).await {
        Ok(Some(ownership)) => start(&paths).await.map(|started| (ownership, started)),
        Ok(None) if on_demand => return Ok(NOT_NEEDED),
        Ok(None) => Err(Problem::new(OwnerError::Running, "end it first with 'onequeue stop'")),
        Err(problem) => Err(problem),
    };
    let (_ownership, (broker, listener)) = started.inspect_err(|problem| {
        if on_demand {
            let _ = writeln!(io::stdout(), "{}", serde_json::json!(problem));
        }
    })?;
    tracing::info!(pid = std::process::id(), socket = ?paths.socket(), "serving");

    let (stopping, uid) = (watch::Sender::new(false), nix::unistd::geteuid().as_raw());
    let mut asked = stopping.subscribe();
    let server = onequeue_server::serve(listener, uid, Arc::clone(&broker), stopping.clone());
    let (server, socket) = (tokio::spawn(server), paths.socket());
    tokio::select! {
        _ = asked.wait_for(|stopping| *stopping) => {}
        Ok(()) = signalled() => {}
        () = replaced(&socket) => tracing::warn!("the socket is gone"),
    }
    stopping.send_replace(true);
    let _ = timeout(LAST_REQUESTS, server).await;
    broker.stop().await;
    tracing::info!("stopped");
    Ok(0)
}

/// Gives nothing if another daemon runs here.
async fn own(paths: &Paths) -> Result<Option<Ownership>, Problem> {
    launcher::make_state_directory(paths)?;
    let (lock, host) = (paths.lock(), onequeue_adapters::host_name());
    // A command that only looks at the lock holds it for a moment.
    for _ in 0..5 {
        let error = match Ownership::take(&lock, &host) {
            Ok(ownership) => return Ok(Some(ownership)),
            Err(error) => error,
        };
        let hint = match &error {
            OwnerError::Running => {
                sleep(Duration::from_millis(10)).await;
                continue;
            }
            OwnerError::OtherHost(host) => format!(
                "work on {host}, or run 'onequeue stop' there; if no daemon runs there, remove this file"
            ),
            OwnerError::Io(_) => "check its space and permissions, or set ONEQUEUE_HOME".to_owned(),
        };
        return Err(Problem::new(error, hint).at(lock.display()));
    }
    Ok(None)
}

async fn start(paths: &Paths) -> Result<(Arc<Broker>, UnixListener), Problem> {
    let broker = Broker::start(paths.clone()).await?;
    let listener = socket::listen(&paths.socket()).map_err(|error| {
        let hint = "set ONEQUEUE_HOME to a directory that can hold a socket";
        Problem::new(format!("the socket cannot be made: {error}"), hint)
            .at(paths.socket().display())
    })?;
    Ok((broker, listener))
}

async fn signalled() -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted,
    }
}

/// Returns once the socket's file is removed, after which no command could reach this daemon.
async fn replaced(socket: &Path) {
    let look = async || {
        let socket = socket.to_owned();
        let found = tokio::task::spawn_blocking(move || socket.symlink_metadata()).await?;
        found.map(|file| file.ino())
    };
    let own = look().await.ok();
    loop {
        sleep(LOOK_AT_SOCKET).await;
        match look().await {
            Ok(inode) if Some(inode) != own => return,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            _ => {}
        }
    }
}
