//! A user's files, on this host or on a cluster's. All of the work is done as that user.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::{Stream, StreamExt};
use onequeue_broker::access::Caller;
use onequeue_exec::Runner;
use onequeue_exec::user_files::FileError;
pub use onequeue_exec::user_files::{Directory, Entry, Facts, Found, Kind, Opened, Replace};
use onequeue_model::{ErrorKind, RequestError};
use onequeue_spool::JobFiles;
use tokio::sync::OwnedSemaphorePermit;

use crate::{AccessHosts, HostAccess, MAX_FILE_REQUESTS_PER_USER, unreachable_host};

/// One user's access to one host's files. It counts against the user's limit on file requests until
/// it is dropped.
pub struct Files {
    runner: Runner,
    /// `None` if the files are on the daemon's host.
    pub hosts: Option<AccessHosts>,
    _permit: OwnedSemaphorePermit,
}

impl HostAccess {
    /// Gives the caller access to the files of a cluster, or of the daemon's host if none is named.
    pub fn files(&self, caller: &Caller, cluster: Option<&str>) -> Result<Files, RequestError> {
        caller.must_be_ordinary_user()?;
        let site = self.broker.clusters.snapshot();
        let hosts = cluster.map(|name| AccessHosts::of_cluster(&site, caller, name)).transpose()?;
        let hosts = hosts.filter(|hosts| hosts.files_host.is_some());
        let permit = self.file_requests.take(caller.owner().uid).ok_or_else(|| {
            let message =
                format!("you have {MAX_FILE_REQUESTS_PER_USER} requests for files under way");
            ErrorKind::Unavailable.because(message, "wait for a transfer to end, and try again")
        })?;
        let host = hosts.as_ref().and_then(|hosts| hosts.files_host.as_deref());
        let runner = self.broker.clusters.runner(caller.owner(), host);
        Ok(Files { runner, hosts, _permit: permit })
    }

    /// Returns the caller's login umask on this host, for a job that is submitted without one.
    pub async fn umask_of(&self, caller: &Caller) -> u32 {
        self.broker.clusters.runner(caller.owner(), None).login_umask().await
    }
}

/// Whether the user may be able to fix the error by logging in to the cluster in a terminal.
pub fn wants_login(error: &RequestError) -> bool {
    error.kind == ErrorKind::Unavailable && error.problem.hint.contains("onequeue clusters login")
}

impl Files {
    /// Explains a failure. `failed` completes a sentence about the path, as in "cannot be opened".
    fn explain(&self, path: &Path, failed: &str, error: FileError) -> RequestError {
        let (kind, hint) = match &error {
            FileError::Missing => (ErrorKind::NotFound, "check the path; it may have been moved"),
            FileError::Denied => (ErrorKind::Forbidden, "ask its owner for access"),
            FileError::Exists => (ErrorKind::Conflict, "choose another name"),
            FileError::Changed => (ErrorKind::Conflict, "look at the newer file first"),
            FileError::Refused(_) => (ErrorKind::Refused, "check the path, and your quota"),
            FileError::Hung => (ErrorKind::Unavailable, "try again later"),
            FileError::Unreached(error) => return self.explain_unreachable(error),
        };
        kind.because(format!("{} {failed}: {error}", path.display()), hint)
    }

    fn explain_unreachable(&self, error: &io::Error) -> RequestError {
        unreachable_host(error, self.hosts.as_ref().map(|hosts| hosts.cluster.as_str()))
    }

    /// Returns the user's home directory on the host.
    pub async fn home(&self) -> Result<PathBuf, RequestError> {
        Ok(self.runner.login().await.map_err(|error| self.explain_unreachable(&error))?.home.into())
    }

    /// Opens whatever is at `path`. Up to `limit` bytes of a file can then be read. A directory's
    /// entries are listed only if there is a `filter`.
    pub async fn open(
        &self,
        path: &Path,
        limit: u64,
        filter: Option<&str>,
    ) -> Result<Found, RequestError> {
        let found = self.runner.look(path, limit, filter).await;
        found.map_err(|error| self.explain(path, "cannot be opened", error))
    }

    /// Reads the part of a file that was opened. The result is shorter if the file has shrunk since
    /// then.
    pub async fn read(&self, path: &Path, file: &mut Opened) -> Result<Vec<u8>, RequestError> {
        let mut bytes = Vec::new();
        loop {
            match file.chunk().await {
                Ok(Some(chunk)) => bytes.extend(chunk),
                Ok(None) => return Ok(bytes),
                Err(FileError::Unreached(_)) if !bytes.is_empty() => return Ok(bytes),
                Err(error) => return Err(self.explain(path, "cannot be read", error)),
            }
        }
    }

    /// Writes a file. If `content` ends in an error, the old file stays as it was.
    pub async fn write<B: AsRef<[u8]>>(
        &self,
        path: &Path,
        replace: &Replace,
        content: impl Stream<Item = Result<B, RequestError>>,
    ) -> Result<(), RequestError> {
        let explain = |error| self.explain(path, "cannot be written", error);
        let mut draft = self.runner.draft(path, replace).await.map_err(explain)?;
        let mut content = std::pin::pin!(content);
        while let Some(bytes) = content.next().await {
            draft.add(bytes?.as_ref()).await.map_err(explain)?;
        }
        draft.finish().await.map_err(explain)
    }

    pub async fn rename(&self, from: &Path, to: &Path) -> Result<(), RequestError> {
        let renamed = self.runner.rename(from, to).await;
        renamed.map_err(|error| self.explain(from, "cannot be renamed", error))
    }

    pub async fn delete(&self, path: &Path) -> Result<(), RequestError> {
        self.runner
            .delete(path)
            .await
            .map_err(|error| self.explain(path, "cannot be deleted", error))
    }

    pub async fn make_directory(&self, path: &Path) -> Result<(), RequestError> {
        let made = self.runner.make_directory(path).await;
        made.map_err(|error| self.explain(path, "cannot be made", error))
    }
}
