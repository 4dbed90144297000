//! `onequeue serve`: owns the ledger, and runs the broker and the API until told to stop.

mod ownership;
mod serving;

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use onequeue_config::Paths;
use onequeue_ledger::OwnerError;
use onequeue_model::Problem;
use onequeue_root_launcher::parent::{START_AGAIN, stop_signal};
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::sleep;

pub use self::ownership::own;
pub use self::serving::database_of;
use self::serving::{Daemon, End};
use crate::error::Error;
use crate::site;

/// The exit code of a daemon that lost the race to another, which is no failure.
pub const NOT_NEEDED: u8 = 3;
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
    let is_site = site.is_some();
    let ended = match own(&paths, is_site).await {
        Ok(Some(ownership)) => {
            let stopping = watch::Sender::new(false);
            let asked = stopping.clone();
            tokio::spawn(async move { stop_signal().await.map(|()| asked.send_replace(true)) });
            let ended = Daemon { paths, stopping }.run(site).await;
            if matches!(ended, Ok(End::Stopped) | Err(_)) {
                ownership.release();
            } else {
                // The locks must last as long as the process, which may still have the ledger open.
                std::mem::forget(ownership);
            }
            ended
        }
        Ok(None) if on_demand => return Ok(NOT_NEEDED),
        Ok(None) => Err(Problem::new(OwnerError::Running, "end it first with 'onequeue stop'")),
        Err(problem) => Err(problem),
    };
    let ended = ended.inspect_err(|problem| {
        if on_demand {
            let _ = writeln!(io::stdout(), "{}", serde_json::json!(problem));
        }
    })?;
    match ended {
        End::Stopped | End::CutShort => tracing::info!("stopped"),
        End::TakenOver => {
            tracing::warn!("stopped, since the state directory is gone or is another host's")
        }
        // A new process is the one way to be sure that nothing of the leader's goes on.
        End::Deposed => {
            tracing::warn!("this daemon no longer leads, and starts again as a standby");
            return if is_site { Ok(START_AGAIN) } else { Err(start_again().into()) };
        }
    }
    Ok(0)
}

/// Replaces this process with a new one, and returns only if that fails.
fn start_again() -> Problem {
    onequeue_exec::umask::restore();
    let start = |program| Command::new(program).args(std::env::args_os().skip(1)).exec();
    let error = onequeue_exec::program().map_or_else(|error| error, start);
    Problem::new(format!("the daemon cannot start again: {error}"), "start it by hand")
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
