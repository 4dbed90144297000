//! The broker's only way to job directories and to a job's other files.
//!
//! The real implementation is `onequeue_exec::Runner`. A simulation can implement both traits in
//! memory, and so stand in for the file systems, the agents and SSH at once.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::lifecycle::SpoolView;
use onequeue_model::{Owner, Request, SubmissionId};

/// A user as one host knows them. Over SSH, the name and uid can differ from those on the daemon's
/// host.
#[derive(Clone, Debug)]
pub struct Login {
    pub owner: Owner,
    pub home: String,
    /// The `PATH` of a login shell, on a host that is reached by SSH.
    pub search_path: Option<String>,
}

impl Login {
    /// Replaces a leading `~` with the user's home, and `%u` with the user's name.
    pub fn expand(&self, path: &str) -> String {
        let (home, rest) = path.strip_prefix('~').map_or(("", path), |rest| (&self.home, rest));
        format!("{}{}", home.trim_end_matches('/'), rest.replace("%u", &self.owner.name))
    }
}

/// Part of a file.
#[derive(Debug, Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// The size of the whole file.
    pub size: u64,
    /// The file's permission bits.
    pub mode: u32,
}

/// Gives access to files as any user on any host.
pub trait JobFilesFactory: Send + Sync {
    /// `uid` is `None` for the daemon's own user, and `host` is `None` for the daemon's own host.
    /// This call does no I/O.
    fn job_files(
        &self,
        uid: Option<u32>,
        host: Option<&str>,
        deadline: Duration,
    ) -> Arc<dyn JobFiles>;
}

/// One user's files on one host.
///
/// Every operation has a deadline. An operation that fails may still have taken effect, in whole or
/// in part, and may even do so later. Callers tell three kinds of error from the rest:
///
/// | Kind | Meaning |
/// |---|---|
/// | [`io::ErrorKind::NotFound`] | The file or directory does not exist. |
/// | [`io::ErrorKind::NotConnected`] | The host cannot be reached over SSH. |
/// | [`io::ErrorKind::TimedOut`] | The file system is not answering. |
#[async_trait]
pub trait JobFiles: Send + Sync {
    /// Says who the user is on this host. Over SSH, this opens the connection if need be.
    async fn login(&self) -> io::Result<Login>;

    /// Creates the directories of jobs that share a script and an environment, and writes those two
    /// files. A directory that exists keeps its gate and receipts. Returns each directory's gate.
    async fn stage(&self, dirs: Vec<PathBuf>, request: &Request) -> io::Result<Vec<Gate>>;

    /// Atomically makes `entry` the gate's entry number `index`. Returns false if that place was
    /// already taken, even by an equal entry.
    async fn append(&self, dir: PathBuf, index: usize, entry: Entry) -> io::Result<bool>;

    /// Like [`Self::append`] of an entry that closes the gate. The entry also tells a reader who lacks
    /// the ledger that the job of this attempt is cancelled.
    async fn close_for_cancel(
        &self,
        dir: PathBuf,
        index: usize,
        attempt: &SubmissionId,
    ) -> io::Result<bool>;

    /// Returns the names in a directory, without the hidden ones.
    async fn list(&self, dir: PathBuf) -> io::Result<Vec<String>>;

    /// Replaces small private files in directories that exist. The files are not synced.
    async fn replace_each(&self, files: Vec<(PathBuf, String)>) -> io::Result<()>;

    /// Makes each symbolic link that does not exist yet, and returns the text that each then has.
    async fn link_each(&self, links: Vec<(PathBuf, String)>) -> io::Result<Vec<String>>;

    /// Like [`Self::append`], for many gates at once. After an error, any of the entries may exist.
    async fn append_each(&self, entries: Vec<(PathBuf, usize, Entry)>) -> io::Result<Vec<bool>> {
        let mut made = Vec::new();
        for (dir, index, entry) in entries {
            made.push(self.append(dir, index, entry).await?);
        }
        Ok(made)
    }

    /// Reads each directory's gate, the receipt of the given attempt's last claim, and the
    /// scheduler's messages about that attempt's last run. Returns one view for each directory, in
    /// order. `stated_end` is left for the caller to fill in.
    async fn inspect(&self, dirs: Vec<(PathBuf, SubmissionId)>) -> Vec<SpoolView>;

    /// Appends the scheduler's messages to the existing output file `to`. A marker in the job
    /// directory `dir` makes this happen at most once for each `run`.
    async fn deliver(&self, dir: PathBuf, run: String, text: &str, to: PathBuf) -> io::Result<()>;

    /// Atomically removes one job directory, after which its gate admits nothing. A directory that
    /// is already gone is no error.
    async fn remove_directory(&self, dir: PathBuf) -> io::Result<()>;

    /// Removes many job directories likewise, and returns for each whether it is gone. The result
    /// is shorter than `dirs` if the host stopped answering.
    async fn clean_up(&self, dirs: Vec<PathBuf>) -> Vec<bool>;

    /// A file that is already gone is no error.
    async fn remove_files(&self, files: Vec<PathBuf>) -> io::Result<()>;

    /// Fails unless the path is a directory that the user can enter.
    async fn check_directory(&self, path: PathBuf) -> io::Result<()>;

    /// Returns a text that changes whenever the file is written or replaced. The wrapper records
    /// the same text before a run.
    async fn stamp(&self, path: PathBuf) -> io::Result<String>;

    /// Reads up to `limit` bytes of a regular file, from `offset`.
    async fn read(&self, path: PathBuf, offset: u64, limit: u64) -> io::Result<Chunk>;

    /// Appends to the temporary file `draft`, and creates it and its directory if need be. With a
    /// `mode`, the draft then gets that mode and atomically replaces `path`.
    async fn write(
        &self,
        draft: PathBuf,
        bytes: Vec<u8>,
        path: PathBuf,
        mode: Option<u32>,
    ) -> io::Result<()>;

    /// Writes a small private file, which appears whole or not at all.
    async fn put(&self, path: PathBuf, text: &str) -> io::Result<()> {
        let draft = path.with_file_name(format!(".{}.part", crate::random_id()));
        self.write(draft, text.into(), path, Some(0o600)).await
    }

    /// Copies a file to `to` on the host of `other`, where it appears whole or not at all.
    async fn copy(&self, from: &Path, other: &dyn JobFiles, to: &Path) -> io::Result<()> {
        const CHUNK_BYTES: u64 = 1 << 20;
        let draft = to.with_added_extension(format!("{:.8}.part", crate::random_id().to_string()));
        let copy = async {
            let mut offset = 0;
            let mut first_size = None;
            loop {
                let chunk = self.read(from.to_owned(), offset, CHUNK_BYTES).await?;
                offset += chunk.bytes.len() as u64;
                // The copy stops at the size that it first saw, or a growing file would never end.
                let size = *first_size.get_or_insert(chunk.size);
                let is_last = offset >= size || chunk.bytes.is_empty();
                let mode = is_last.then_some(chunk.mode);
                other.write(draft.clone(), chunk.bytes, to.into(), mode).await?;
                if is_last {
                    return Ok(());
                }
            }
        };
        let copied = copy.await;
        if copied.is_err() {
            let _ = other.remove_files(vec![draft]).await;
        }
        copied
    }
}
