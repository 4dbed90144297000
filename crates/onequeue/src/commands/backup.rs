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
It holds every job's script and environment, so only its owner may read it.

Examples:
  onequeue backup \"/backups/onequeue-$(date +%F).db\"";

pub const RESTORE_HELP: &str = "\
The ledger that it replaces is kept. Jobs that may have run since the backup are held, not run again.

Examples:
  onequeue stop && onequeue restore /backups/onequeue-2026-12-01.db";

fn unwritable(to: &Path, error: impl std::fmt::Display) -> Problem {
    let hint = "name a new file in a directory of yours that has room";
    Problem::new(format!("the backup cannot be written: {error}"), hint).at(to.display())
}

fn draft_for(to: &Path) -> Result<NamedTempFile, Problem> {
    if to.symlink_metadata().is_ok() {
        return Err(unwritable(to, "that name is taken"));
    }
    let directory = to.parent().unwrap_or(to);
    // Its own error would name the draft.
    NamedTempFile::new_in(directory).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            unwritable(to, format_args!("there is no directory {}", directory.display()))
        }
        kind => unwritable(to, kind),
    })
}

fn take_away(from: &Path, mut draft: NamedTempFile, to: &Path) -> io::Result<()> {
    io::copy(&mut File::open(from)?, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(to)?;
    File::open(to.parent().unwrap_or(to))?.sync_all()?;
    fs::remove_file(from)
}

pub async fn backup(paths: Paths, to: Option<PathBuf>, json: bool) -> Result<u8, Error> {
    let is_readable = !paths.is_site() || fs::read_dir(&paths.state).is_ok();
    let client = Client::connect(paths).await?;
    if to.is_some() && (client.is_remote() || !is_readable) {
        let message = "only root, on the daemon's host, can take a site's backup away";
        return Err(Problem::new(message, "name no file, and it stays beside the ledger").into());
    }
    let to = to.map(|to| std::path::absolute(&to).map_err(|it| unwritable(&to, it))).transpose()?;
    let draft = to.as_deref().map(draft_for).transpose()?;
    let mut backup = client.back_up().await?;
    if let Some((to, draft)) = to.zip(draft) {
        let kept = |error| unwritable(&to, format!("{error}; it is still at {}", backup.file));
        take_away(backup.file.as_ref(), draft, &to).map_err(kept)?;
        backup.file = to.display().to_string();
    }
    if json { terminal::print_json(&backup) } else { terminal::print_line(&backup.file) }?;
    Ok(0)
}

/// Makes the state directory, if need be, and keeps every daemon out of it.
fn own(paths: &Paths) -> Result<Ownership, Problem> {
    let unusable = |error: io::Error| {
        let hint = "run this as the owner of that directory, or on a site as root";
        Problem::new(format!("this directory cannot be used: {error}"), hint)
            .at(paths.state.display())
    };
    match paths.service_user()?.filter(|_| geteuid().is_root()) {
        Some(name) => site::make_directories(paths, &site::account(&name)?),
        None => DirBuilder::new().recursive(true).mode(0o700).create(&paths.state),
    }
    .map_err(unusable)?;
    let (lock, state) = (paths.lock(), paths.state.metadata().map_err(unusable)?);
    let ownership = Ownership::take(&lock, &onequeue_adapters::host_name()).map_err(|error| {
        Problem::new(error, "stop the daemon first, and on a site run this as root")
            .at(lock.display())
    })?;
    chown(&lock, Some(state.uid()), None).map_err(unusable)?;
    Ok(ownership)
}

pub fn restore(paths: &Paths, file: &Path, json: bool) -> Result<u8, Error> {
    let unfit = |why: &dyn std::fmt::Display| {
        let hint = "name a file that 'onequeue backup' has made; nothing was changed";
        Problem::new(format!("this cannot be restored: {why}"), hint).at(file.display())
    };
    File::open(file).map_err(|error| unfit(&error))?;
    let taken_at = backup::verify(file).map_err(|error| unfit(&error))?;
    let taken_at = taken_at.ok_or_else(|| unfit(&"it is a copy of a ledger, and no backup"))?;
    let (_ownership, ledger) = (own(paths)?, paths.ledger());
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
