//! Notices that the database has lost commits, as a replica does that takes over before it has all.
//!
//! Each daemon keeps the last commit that it knows of in a file. The file is not synced: it can lag
//! behind the database, but it is never ahead.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Commit {
    pub epoch: i64,
    /// The commit's place in its term.
    pub number: i64,
}

/// On a full disk the file may be missing, and the daemon works without it.
pub(super) struct LastSeen(Mutex<Commit>, Option<File>);

impl LastSeen {
    pub fn open(path: &Path) -> Self {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)
            .ok();
        let read = |offset| {
            let mut bytes = [0; 8];
            file.as_ref()?
                .read_exact_at(&mut bytes, offset)
                .ok()
                .map(|()| i64::from_be_bytes(bytes))
        };
        let commit = read(0).zip(read(8)).map(|(epoch, number)| Commit { epoch, number });
        Self(Mutex::new(commit.unwrap_or_default()), file)
    }

    pub fn get(&self) -> Commit {
        *self.0.lock()
    }

    pub fn record(&self, commit: Commit) {
        let mut last = self.0.lock();
        if commit > *last {
            *last = commit;
            let bytes = [commit.epoch.to_be_bytes(), commit.number.to_be_bytes()].concat();
            // After a failure the file only lags.
            let _ = self.1.as_ref().map(|file| file.write_all_at(&bytes, 0));
        }
    }
}
