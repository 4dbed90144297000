//! One daemon, on one host, owns a ledger.
//!
//! A file lock decides between the processes of one host. Locks do not reach between hosts on every
//! shared file system, so the file also names the owning host until the daemon stops cleanly.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// The file keeps its length, so that a daemon can start on a full disk.
const RECORD_BYTES: usize = 300;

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

#[derive(Debug)]
pub struct Ownership(File);

impl Ownership {
    pub fn take(lock: &Path, host: &str) -> Result<Self, OwnerError> {
        let mut options = OpenOptions::new();
        let mut file = options.read(true).write(true).create(true).mode(0o600).open(lock)?;
        let locked = file.try_lock();
        let mut record = String::new();
        file.read_to_string(&mut record)?;
        match (record.split_whitespace().next(), locked) {
            (Some(owner), _) if owner != host => Err(OwnerError::OtherHost(owner.to_owned())),
            (_, Err(TryLockError::WouldBlock)) => Err(OwnerError::Running),
            (_, Err(TryLockError::Error(error))) => Err(error.into()),
            (_, Ok(())) => {
                write(&file, &format!("{host} {}", std::process::id()))?;
                Ok(Self(file))
            }
        }
    }

    /// The daemon that holds the lock, if one does.
    pub fn holder(lock: &Path) -> Option<Holder> {
        let file = File::open(lock).ok()?;
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| {
            let record = io::read_to_string(file).unwrap_or_default();
            Holder { pid: record.split_whitespace().nth(1).and_then(|pid| pid.parse().ok()) }
        })
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        // If this fails the host stays named, which is the safe side.
        let _ = write(&self.0, "");
    }
}

fn write(file: &File, record: &str) -> io::Result<()> {
    file.write_all_at(format!("{record:RECORD_BYTES$}\n").as_bytes(), 0)?;
    file.sync_data()
}
