//! One daemon, on one host, owns a state directory.
//!
//! File locks decide between the processes of one host, and a [`Token`] between hosts. `daemon.lock`
//! names the host and the process until the daemon stops cleanly.

mod token;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

pub use self::token::{State as TokenState, Token};
use crate::backup::{beside, rename_durably};
use crate::sqlite::schema;

/// The file keeps its length, so that a daemon can start on a full disk.
const RECORD_BYTES: usize = 300;
/// The last word of the record of a daemon that answers when another host asks for it.
const ANSWERS: &str = "answers";

#[derive(Debug, thiserror::Error)]
pub enum OwnerError {
    #[error("a daemon is already running")]
    Running,
    #[error("the ledger belongs to a daemon on the host {0}")]
    OtherHost(String),
    #[error("the ledger cannot be locked: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Copy, Debug)]
pub struct Holder {
    /// Not known while the daemon starts or ends.
    pub pid: Option<u32>,
}

/// The files that a daemon owns.
pub struct Owned<'a> {
    pub lock: &'a Path,
    pub ledger: &'a Path,
    pub socket: &'a Path,
}

#[derive(Debug)]
pub struct Ownership {
    lock: File,
    /// The token and this host's name, if other hosts may take over.
    shared: Option<(Token, String)>,
    _host_lock: Option<File>,
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn lock(file: File) -> Result<File, OwnerError> {
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OwnerError::Running),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Returns the other host that the record names, and whether its daemon answers.
fn other_owner(mut lock: &File, host: &str) -> io::Result<Option<(String, bool)>> {
    let mut record = String::new();
    lock.read_to_string(&mut record)?;
    let owner = record.split_whitespace().next().filter(|owner| *owner != host);
    Ok(owner.map(|owner| (owner.to_owned(), record.trim_end().ends_with(ANSWERS))))
}

/// Puts a copy in each file's place. A daemon that wakes up on the other host then writes to files
/// that nobody reads, and its locks are in nobody's way.
fn replace_files(Owned { lock, ledger, socket }: &Owned<'_>) -> io::Result<()> {
    let files = ["-journal", "", ".generation"].map(|ending| beside(ledger, ending));
    for file in files.iter().filter(|file| file.exists()) {
        let draft = beside(file, ".copy");
        io::copy(&mut File::open(file)?, &mut schema::create_private(&draft)?)?;
        rename_durably(&draft, file).map_err(io::Error::other)?;
    }
    let _ = fs::remove_file(socket);
    // This comes last, since its record is what says that the files have to be replaced.
    fs::remove_file(lock)
}

impl Ownership {
    /// Takes a directory that stays with this host until the daemon stops cleanly.
    pub fn take(path: &Path, host: &str) -> Result<Self, OwnerError> {
        let file = open(path)?;
        if let Some((owner, _)) = other_owner(&file, host)? {
            return Err(OwnerError::OtherHost(owner));
        }
        let lock = lock(file)?;
        write(&lock, &format!("{host} {}", std::process::id()))?;
        Ok(Self { lock, shared: None, _host_lock: None })
    }

    /// Takes a directory whose token is free or this host's. The caller must then answer other hosts
    /// through the token, or lose the directory to them.
    pub fn take_shared(files: &Owned<'_>, host: &str) -> Result<Self, OwnerError> {
        let state = files.lock.parent().unwrap_or(files.lock);
        DirBuilder::new().recursive(true).mode(0o700).create(state.join("hosts"))?;
        let host_lock = lock(open(&state.join("hosts").join(token::file_name_for(host)))?)?;
        if let Some((owner, false)) = other_owner(&open(files.lock)?, host)? {
            return Err(OwnerError::OtherHost(owner));
        }
        let token = Token::in_directory(state);
        token.create(host)?;
        loop {
            let found = token.read()?;
            if let Some(owner) = found.host().filter(|owner| *owner != host) {
                return Err(OwnerError::OtherHost(owner.to_owned()));
            }
            // A host that is asking must get its answer from the daemon, once that can be reached.
            if matches!(found, TokenState::Asked { .. })
                || token.change(&found, &TokenState::held_by(host))?
            {
                break;
            }
        }
        if other_owner(&open(files.lock)?, host)?.is_some() {
            replace_files(files)?;
        }
        let lock = lock(open(files.lock)?)?;
        write(&lock, &format!("{host} {} {ANSWERS}", std::process::id()))?;
        Ok(Self { lock, shared: Some((token, host.to_owned())), _host_lock: Some(host_lock) })
    }

    /// Whether the last daemon ran on another host, and did not stop cleanly.
    pub fn was_elsewhere(lock: &Path, host: &str) -> bool {
        File::open(lock)
            .and_then(|file| other_owner(&file, host))
            .is_ok_and(|owner| owner.is_some())
    }

    /// The daemon that holds the lock on this host, if one does.
    pub fn holder(lock: &Path, host: &str) -> Option<Holder> {
        let file = File::open(lock).ok()?;
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(())?;
        let record = io::read_to_string(file).unwrap_or_default();
        let mut words = record.split_whitespace();
        let is_here = words.next().is_none_or(|owner| owner == host);
        is_here.then(|| Holder { pid: words.next().and_then(|pid| pid.parse().ok()) })
    }

    /// Lets other hosts take the directory as it is. Nothing may be written to the ledger after this.
    pub fn release(self) {
        // If this fails the host stays named, which is the safe side.
        let _ = write(&self.lock, "");
        if let Some((token, host)) = &self.shared {
            while let Ok(found) = token.read()
                && found.host() == Some(host)
                && matches!(token.change(&found, &TokenState::Free), Ok(false))
            {}
        }
    }
}

fn write(file: &File, record: &str) -> io::Result<()> {
    file.write_all_at(format!("{record:RECORD_BYTES$}\n").as_bytes(), 0)?;
    file.sync_data()
}
