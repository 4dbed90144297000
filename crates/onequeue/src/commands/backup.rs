//! `onequeue backup` and `onequeue restore`

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use onequeue_api::Backup;
use onequeue_config::Paths;
use onequeue_ledger::backup;
use onequeue_ledger::postgres::Address;
use onequeue_ledger::transfer::{self, BackupSession};
use onequeue_model::Problem;
use serde_json::json;
use tempfile::NamedTempFile;

use super::ledger;
use crate::client::Client;
use crate::client::remote::RemoteDaemon;
use crate::error::Error;
use crate::{daemon, site, terminal};

pub const BACKUP_HELP: &str = "\
The backup holds every job's script and environment, so only its owner can read it.

Examples:
  onequeue backup \"/backups/onequeue-$(date +%F).db\"";

pub const RESTORE_HELP: &str = "\
The old ledger is kept under another name. Jobs that may have run since the backup was taken are
held, so that they do not run a second time.

Examples:
  onequeue stop && onequeue restore /backups/onequeue-2026-12-01.db";

fn unwritable(destination: &Path, error: impl std::fmt::Display) -> Problem {
    let hint = "name a new file in a directory of yours that has room";
    Problem::new(format!("the backup cannot be written: {error}"), hint).at(destination.display())
}

fn temporary_file_for(destination: &Path) -> Result<NamedTempFile, Problem> {
    if destination.symlink_metadata().is_ok() {
        return Err(unwritable(destination, "that name is taken"));
    }
    let directory = destination.parent().unwrap_or(destination);
    // The message is rewritten, because tempfile's error names the temporary file instead of `destination`.
    NamedTempFile::new_in(directory).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            unwritable(destination, format_args!("there is no directory {}", directory.display()))
        }
        kind => unwritable(destination, kind),
    })
}

/// Gives a complete temporary file its name, so that `destination` is never incomplete.
fn finish(temporary: NamedTempFile, destination: &Path) -> io::Result<()> {
    temporary.as_file().sync_all()?;
    temporary.persist_noclobber(destination)?;
    File::open(destination.parent().unwrap_or(destination))?.sync_all()
}

/// Has the daemon write a backup, and moves it to `destination`.
async fn through_daemon(client: &Client, destination: &Path) -> Result<Backup, Problem> {
    let mut temporary = temporary_file_for(destination)?;
    let backup = client.back_up().await?;
    let mut copy = || io::copy(&mut File::open(&backup.file)?, &mut temporary);
    let moved = copy()
        .and_then(|_| finish(temporary, destination))
        .and_then(|()| fs::remove_file(&backup.file));
    moved.map_err(|error| {
        unwritable(destination, format!("{error}; it is still at {}", backup.file))
    })?;
    Ok(Backup { file: destination.display().to_string(), ..backup })
}

/// Reads the backup straight from PostgreSQL, since the leader may be on another host.
fn from_database(paths: &Paths, database: &Address, destination: &Path) -> Result<Backup, Problem> {
    let temporary = temporary_file_for(destination)?;
    let open = || BackupSession::open(database);
    let session = match paths.service_user()?.filter(|_| geteuid().is_root()) {
        Some(name) => site::as_service_user(paths, &name, open)?,
        None => open(),
    }?;
    session.write(temporary.path())?;
    let taken_at = backup::verify(temporary.path())?.unwrap_or_default();
    let bytes = finish(temporary, destination).and_then(|()| destination.metadata());
    let bytes = bytes.map_err(|error| unwritable(destination, error))?.len();
    // The backup is good even if the ledger can take no note of it.
    let _ = session.note(taken_at);
    Ok(Backup { file: destination.display().to_string(), bytes, taken_at })
}

async fn to_named_file(paths: Paths, destination: &Path) -> Result<Backup, Problem> {
    let destination =
        std::path::absolute(destination).map_err(|error| unwritable(destination, error))?;
    let is_owner = |state: fs::Metadata| state.uid() == geteuid().as_raw();
    let is_readable =
        !paths.is_site() || geteuid().is_root() || paths.state.metadata().is_ok_and(is_owner);
    if RemoteDaemon::from_environment()?.is_some() || !is_readable {
        let message = "only root, on the daemon's host, can write a site's backup to a named file";
        return Err(Problem::new(
            message,
            "leave out the file name to keep the backup beside the ledger",
        ));
    }
    match paths.read_settings().ok().and_then(|settings| settings.ledger) {
        Some(ledger) => {
            let database = daemon::database_of(&paths, &ledger)?;
            if !paths.is_site() {
                // Like every other command, this starts a personal daemon, which makes a new ledger.
                Client::connect(paths.clone()).await?;
            }
            ledger::on_own_thread(move || from_database(&paths, &database, &destination)).await?
        }
        None => through_daemon(&Client::connect(paths).await?, &destination).await,
    }
}

pub async fn backup(paths: Paths, destination: Option<PathBuf>, json: bool) -> Result<u8, Error> {
    let backup = match destination {
        Some(destination) => to_named_file(paths, &destination).await?,
        None => Client::connect(paths).await?.back_up().await?,
    };
    if json { terminal::print_json(&backup) } else { terminal::print_line(&backup.file) }?;
    Ok(0)
}

pub async fn restore(paths: &Paths, file: &Path, json: bool) -> Result<u8, Error> {
    let not_restorable = |why: &dyn std::fmt::Display| {
        let hint = "name a file that 'onequeue backup' has made; nothing was changed";
        Problem::new(format!("this cannot be restored: {why}"), hint).at(file.display())
    };
    let mut source = File::open(file).map_err(|error| not_restorable(&error))?;
    let taken_at = backup::verify(file).map_err(|error| not_restorable(&error))?;
    let taken_at =
        taken_at.ok_or_else(|| not_restorable(&"it is a plain copy of a ledger, not a backup"))?;
    let first_id = paths.read_settings()?.first_job_id.get().into();
    let replaced = ledger::without_daemon(paths, move |ledger, database| match database {
        Some(database) => transfer::put_back(&mut source, &database, ledger, first_id),
        None => backup::put_back(&mut source, ledger),
    });
    let replaced = replaced.await?;
    if json {
        return terminal::print_json(&json!({ "taken_at": taken_at, "replaced": replaced }))
            .map(|()| 0);
    }
    terminal::print_line(&format!("restored the backup of {taken_at}"))?;
    if let Some(replaced) = replaced {
        terminal::say(&format!("note: the ledger that it replaces is now {}", replaced.display()));
    }
    terminal::say("note: 'onequeue jobs --state held' will list the jobs that may have run since");
    Ok(0)
}
