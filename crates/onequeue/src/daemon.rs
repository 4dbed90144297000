//! `onequeue serve`: owns the ledger, and runs the broker and the API until told to stop.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use onequeue_broker::Broker;
use onequeue_config::Paths;
use onequeue_exec::Launcher;
use onequeue_ledger::{OwnerError, Ownership};
use onequeue_model::Problem;
use onequeue_portal::Portal;
use onequeue_root_launcher::parent::{Inherited, stop_signal};
use onequeue_root_launcher::socket;
use onequeue_server::{Server, Services};
use tokio::net::UnixListener;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::error::Error;
use crate::{autostart, site};

/// The exit code of a daemon that lost the race to another, which is no failure.
pub const NOT_NEEDED: u8 = 3;
const LAST_REQUESTS: Duration = Duration::from_secs(5);
const LOOK_AT_SOCKET: Duration = Duration::from_secs(2);

/// The runtime has few threads, since a login node has many cores and a daemon for each of its users.
pub fn runtime() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2);
    builder
}

/// `service_user` is given only by the first process of a site's daemon.
pub async fn serve(on_demand: bool, service_user: Option<String>) -> Result<u8, Error> {
    // Files that the parent process had open must reach neither the service's user nor any job.
    close_fds::set_fds_cloexec(3, &[]);
    let paths = Paths::from_environment(!on_demand && nix::unistd::geteuid().is_root())?;
    let site = match service_user {
        Some(name) => Some(site::drop_root(&paths, &name)?),
        None if !on_demand && let Some(name) = paths.service_user()? => {
            return Ok(site::run_parent(&paths, &name).await?);
        }
        None => None,
    };
    onequeue_exec::umask::make_private();
    if on_demand {
        // Leave the terminal of the command that started the daemon, so that its Ctrl-C does no harm.
        let _ = nix::unistd::setsid();
    }
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let stopping = watch::Sender::new(false);
    let started = match own(&paths).await {
        Ok(Some(ownership)) => {
            start(&paths, site, &stopping).await.map(|started| (ownership, started))
        }
        Ok(None) if on_demand => return Ok(NOT_NEEDED),
        Ok(None) => Err(Problem::new(OwnerError::Running, "end it first with 'onequeue stop'")),
        Err(problem) => Err(problem),
    };
    let (_ownership, (broker, listener, server, portal)) = started.inspect_err(|problem| {
        if on_demand {
            let _ = writeln!(io::stdout(), "{}", serde_json::json!(problem));
        }
    })?;
    tracing::info!(pid = std::process::id(), socket = ?paths.socket(), "serving");

    let mut asked = stopping.subscribe();
    let mut server = tokio::spawn(async move {
        server.serve(listener, portal.clone()).await;
        portal.closed().await;
    });
    let socket = paths.socket();
    tokio::select! {
        _ = asked.wait_for(|stopping| *stopping) => {}
        Ok(()) = stop_signal() => {}
        // A daemon that nobody can reach must make way for the next.
        Err(error) = &mut server => {
            broker.stop().await;
            let hint = "this is a bug in Onequeue; start the daemon again";
            return Err(Problem::new(format!("the API's listener has failed: {error}"), hint).into());
        }
        () = replaced(&socket) => tracing::warn!("the socket is gone"),
    }
    stopping.send_replace(true);
    if !server.is_finished() {
        let _ = timeout(LAST_REQUESTS, server).await;
    }
    broker.stop().await;
    tracing::info!("stopped");
    Ok(0)
}

/// Takes ownership of the ledger. Returns `None` if another daemon runs on this host.
async fn own(paths: &Paths) -> Result<Option<Ownership>, Problem> {
    autostart::make_state_directory(paths)?;
    let lock = paths.lock();
    let host = onequeue_exec::host_name();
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

async fn start(
    paths: &Paths,
    site: Option<Inherited>,
    stopping: &watch::Sender<bool>,
) -> Result<(Arc<Broker>, UnixListener, Server, Arc<Portal>), Problem> {
    let (launcher, listener) =
        site.map(|site| (Launcher::from(site.launcher), site.listener)).unzip();
    let services = Services::start(paths.clone(), launcher).await?;
    let broker = Arc::clone(&services.broker);
    let listen = || {
        let listener = listener.map_or_else(|| socket::listen(&paths.socket()), Ok)?;
        listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener))
    };
    let listener = listen().map_err(|error| {
        let hint = "set ONEQUEUE_HOME to a directory that can hold a socket";
        Problem::new(format!("the socket cannot be made: {error}"), hint)
            .at(paths.socket().display())
    })?;
    let server = Server::open(services, stopping.clone()).await?;
    let portal = Portal::start(server.shared()).await?;
    Ok((broker, listener, server, portal))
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
