//! `onequeue backup` and `onequeue restore`

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use onequeue_config::Paths;
use onequeue_ledger::{LedgerError, Ownership, backup};
use onequeue_model::Problem;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::client::Client;
use crate::error::Error;
use crate::{site, terminal};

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

/// Moves the daemon's backup to `destination` by way of a temporary file, so that `destination` is never incomplete.
fn move_backup(from: &Path, mut temporary: NamedTempFile, destination: &Path) -> io::Result<()> {
    io::copy(&mut File::open(from)?, &mut temporary)?;
    temporary.as_file().sync_all()?;
    temporary.persist_noclobber(destination)?;
    File::open(destination.parent().unwrap_or(destination))?.sync_all()?;
    fs::remove_file(from)
}

pub async fn backup(paths: Paths, destination: Option<PathBuf>, json: bool) -> Result<u8, Error> {
    let is_readable = !paths.is_site() || fs::read_dir(&paths.state).is_ok();
    let client = Client::connect(paths).await?;
    if destination.is_some() && (client.is_remote() || !is_readable) {
        let message = "only root, on the daemon's host, can write a site's backup to a named file";
        return Err(Problem::new(
            message,
            "leave out the file name to keep the backup beside the ledger",
        )
        .into());
    }
    let destination = destination
        .map(|destination| {
            std::path::absolute(&destination).map_err(|error| unwritable(&destination, error))
        })
        .transpose()?;
    let temporary = destination.as_deref().map(temporary_file_for).transpose()?;
    let mut backup = client.back_up().await?;
    if let Some((destination, temporary)) = destination.zip(temporary) {
        let not_moved =
            |error| unwritable(&destination, format!("{error}; it is still at {}", backup.file));
        move_backup(backup.file.as_ref(), temporary, &destination).map_err(not_moved)?;
        backup.file = destination.display().to_string();
    }
    if json { terminal::print_json(&backup) } else { terminal::print_line(&backup.file) }?;
    Ok(0)
}

/// Creates the state directory if needed, and takes its lock so that no daemon can start.
fn lock_state_directory(paths: &Paths) -> Result<Ownership, Problem> {
    let unusable = |error: io::Error| {
        let hint = "run this as the owner of that directory, or on a site as root";
        Problem::new(format!("this directory cannot be used: {error}"), hint)
            .at(paths.state.display())
    };
    match paths.service_user()?.filter(|_| geteuid().is_root()) {
        Some(name) => site::make_directories(paths, &name)?,
        None => DirBuilder::new().recursive(true).mode(0o700).create(&paths.state),
    }
    .map_err(unusable)?;
    let lock = paths.lock();
    let state = paths.state.metadata().map_err(unusable)?;
    let ownership = Ownership::take(&lock, &onequeue_exec::host_name()).map_err(|error| {
        Problem::new(error, "stop the daemon first, and on a site run this as root")
            .at(lock.display())
    })?;
    chown(&lock, Some(state.uid()), None).map_err(unusable)?;
    Ok(ownership)
}

pub fn restore(paths: &Paths, file: &Path, json: bool) -> Result<u8, Error> {
    let not_restorable = |why: &dyn std::fmt::Display| {
        let hint = "name a file that 'onequeue backup' has made; nothing was changed";
        Problem::new(format!("this cannot be restored: {why}"), hint).at(file.display())
    };
    File::open(file).map_err(|error| not_restorable(&error))?;
    let taken_at = backup::verify(file).map_err(|error| not_restorable(&error))?;
    let taken_at =
        taken_at.ok_or_else(|| not_restorable(&"it is a plain copy of a ledger, not a backup"))?;
    let _ownership = lock_state_directory(paths)?;
    let ledger = paths.ledger();
    let at_ledger = |error: LedgerError| Problem::from(error).at(ledger.display());
    let replaced = backup::put_back(file, &ledger).map_err(at_ledger)?;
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
