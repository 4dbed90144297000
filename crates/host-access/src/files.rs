//! A user's files, on this host or on a cluster's. All of the work is done as that user.

use std::io;
use std::path::{Path, PathBuf};

use futures_util::{Stream, StreamExt};
use onequeue_broker::access::Caller;
use onequeue_exec::browse::FileError;
pub use onequeue_exec::browse::{Directory, Entry, Facts, Found, Kind, Opened, Replace};
use onequeue_exec::{Runner, ssh};
use onequeue_model::{ErrorKind, RequestError};
use onequeue_spool::JobFiles;
use tokio::sync::OwnedSemaphorePermit;

use crate::{AccessHosts, HostAccess, door};

/// For each user.
pub(crate) const MAX_AT_ONCE: usize = 32;

/// One user's way to one host's files. It counts as work under way until it is dropped.
pub struct Files {
    runner: Runner,
    /// Absent for this host.
    pub hosts: Option<AccessHosts>,
    _seat: OwnedSemaphorePermit,
}

impl HostAccess {
    pub fn files(&self, caller: &Caller, cluster: Option<&str>) -> Result<Files, RequestError> {
        caller.must_be_ordinary_user()?;
        let door =
            cluster.map(|name| door(&self.broker.clusters.snapshot(), caller, name)).transpose()?;
        let door = door.filter(|door| door.files_host.is_some());
        let seat = self.file_requests.take(caller.owner().uid).ok_or_else(|| {
            let message = format!("you have {MAX_AT_ONCE} requests for files under way");
            ErrorKind::Unavailable.because(message, "wait for a transfer to end, and try again")
        })?;
        let host = door.as_ref().and_then(|door| door.files_host.as_deref());
        Ok(Files {
            runner: self.broker.clusters.runner(caller.owner(), host),
            hosts: door,
            _seat: seat,
        })
    }

    /// The caller's own umask on this host, for a job that is submitted without one.
    pub async fn umask_of(&self, caller: &Caller) -> u32 {
        self.broker.clusters.runner(caller.owner(), None).login_umask().await
    }
}

/// Whether a login in a terminal may mend what stood in the way.
pub fn wants_login(error: &RequestError) -> bool {
    error.kind == ErrorKind::Unavailable && error.problem.hint.contains("onequeue clusters login")
}

impl Files {
    /// `failed` ends a sentence about the path, as in "cannot be opened".
    fn fault(&self, path: &Path, failed: &str, error: FileError) -> RequestError {
        let (kind, hint) = match &error {
            FileError::Missing => (ErrorKind::NotFound, "check the path; it may have been moved"),
            FileError::Denied => (ErrorKind::Forbidden, "ask its owner for access"),
            FileError::Exists => (ErrorKind::Conflict, "choose another name"),
            FileError::Changed => (ErrorKind::Conflict, "look at the newer file first"),
            FileError::Refused(_) => (ErrorKind::Refused, "check the path, and your quota"),
            FileError::Hung => (ErrorKind::Unavailable, "try again later"),
            FileError::Unreached(error) => return self.unreached(error),
        };
        kind.because(format!("{} {failed}: {error}", path.display()), hint)
    }

    fn unreached(&self, error: &io::Error) -> RequestError {
        let why = error.to_string();
        let hint = self.hosts.as_ref().and_then(|door| ssh::hint(&why, &door.cluster));
        ErrorKind::Unavailable.because(why, hint.unwrap_or_else(|| "try again in a while".into()))
    }

    pub async fn home(&self) -> Result<PathBuf, RequestError> {
        Ok(self.runner.login().await.map_err(|error| self.unreached(&error))?.home.into())
    }

    /// Opens up to `limit` bytes of a file. A directory is listed only with a `filter`.
    pub async fn open(
        &self,
        path: &Path,
        limit: u64,
        filter: Option<&str>,
    ) -> Result<Found, RequestError> {
        let found = self.runner.look(path, limit, filter).await;
        found.map_err(|error| self.fault(path, "cannot be opened", error))
    }

    /// All that was opened of a file. That is less if it has shrunk since.
    pub async fn read(&self, path: &Path, file: &mut Opened) -> Result<Vec<u8>, RequestError> {
        let mut bytes = Vec::new();
        loop {
            match file.chunk().await {
                Ok(Some(chunk)) => bytes.extend(chunk),
                Ok(None) => return Ok(bytes),
                Err(FileError::Unreached(_)) if !bytes.is_empty() => return Ok(bytes),
                Err(error) => return Err(self.fault(path, "cannot be read", error)),
            }
        }
    }

    /// If `content` breaks off, the old file stays as it was.
    pub async fn write<B: AsRef<[u8]>>(
        &self,
        path: &Path,
        replace: &Replace,
        content: impl Stream<Item = Result<B, RequestError>>,
    ) -> Result<(), RequestError> {
        let fault = |error| self.fault(path, "cannot be written", error);
        let mut draft = self.runner.draft(path, replace).await.map_err(fault)?;
        let mut content = std::pin::pin!(content);
        while let Some(bytes) = content.next().await {
            draft.add(bytes?.as_ref()).await.map_err(fault)?;
        }
        draft.finish().await.map_err(fault)
    }

    pub async fn rename(&self, from: &Path, to: &Path) -> Result<(), RequestError> {
        let renamed = self.runner.rename(from, to).await;
        renamed.map_err(|error| self.fault(from, "cannot be renamed", error))
    }

    pub async fn delete(&self, path: &Path) -> Result<(), RequestError> {
        self.runner.delete(path).await.map_err(|error| self.fault(path, "cannot be deleted", error))
    }

    pub async fn make_directory(&self, path: &Path) -> Result<(), RequestError> {
        let made = self.runner.make_directory(path).await;
        made.map_err(|error| self.fault(path, "cannot be made", error))
    }
}
