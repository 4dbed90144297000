//! Browses and edits a user's files, for the portal. `user_files.bash` does the work on every host, so
//! that a file of any size is one stream. Paths are absolute, and need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use onequeue_model::SubmissionId;
use onequeue_model::text::last_words;
use onequeue_spool::random_id;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::{Command, Runner, Running};

/// The most entries in a listing. The user reaches any others with a filter.
const MAX_ENTRIES: usize = 50_000;
const MAX_ITEM_BYTES: u64 = 8 << 10;
const MAX_LISTING_BYTES: usize = 16 << 20;
/// The time limit for removing a large tree, or for getting a large file onto its disk.
const LONG_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("there is no such file or folder")]
    Missing,
    #[error("you do not have the permission")]
    Denied,
    #[error("that name is taken")]
    Exists,
    #[error("it has changed since it was opened")]
    Changed,
    /// Any other failure, in the operating system's words.
    #[error("{0}")]
    Refused(String),
    #[error("the file system is not answering")]
    Hung,
    /// No answer came. The operation may have been done all the same.
    #[error("{0}")]
    Unreached(#[from] io::Error),
}

impl FileError {
    fn of(cause: &str) -> Self {
        match cause {
            "No such file or directory" | "Not a directory" => Self::Missing,
            "Permission denied" | "Operation not permitted" => Self::Denied,
            "File exists" => Self::Exists,
            "changed" => Self::Changed,
            other => Self::Refused(last_words(other)),
        }
    }
}

fn garbled() -> FileError {
    crate::job_files::garbled().into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Directory,
    File,
    /// A pipe, a socket or a device.
    Special,
    /// A symbolic link whose target is missing.
    Broken,
}

#[derive(Clone, Debug)]
pub struct Facts {
    /// For a symbolic link, this is the kind of its target.
    pub kind: Kind,
    pub size: u64,
    pub modified: Timestamp,
    pub mode: u32,
}

impl Facts {
    pub(crate) fn read(item: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(item).ok()?.split(' ');
        let kind = match words.nth(1)? {
            "d" => Kind::Directory,
            "f" => Kind::File,
            "b" | "c" | "p" | "s" => Kind::Special,
            _ => Kind::Broken,
        };
        let size = words.next()?.parse().ok()?;
        let seconds = words.next()?.split('.').next()?.parse().ok()?;
        let modified = Timestamp::from_second(seconds).unwrap_or_default();
        Some(Self { kind, size, modified, mode: u32::from_str_radix(words.next()?, 8).ok()? })
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: OsString,
    pub facts: Facts,
    pub link: Option<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Directory {
    pub entries: Vec<Entry>,
    pub is_writable: bool,
    /// The directory has more entries than are listed.
    pub is_cut: bool,
}

/// A regular file that is open for reading.
pub struct Opened {
    pub facts: Facts,
    pub is_writable: bool,
    /// Identifies this version of the file, for [`Replace::Unchanged`].
    pub stamp: String,
    /// How many bytes are still to be read.
    left: u64,
    session: Session,
}

impl Opened {
    /// Returns the file's next bytes, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>, FileError> {
        if self.left == 0 {
            return Ok(None);
        }
        let mut chunk = Vec::with_capacity(self.left.min(256 << 10) as usize);
        let mut rest = (&mut self.session.running.output).take(self.left);
        match timeout(LONG_DEADLINE, rest.read_buf(&mut chunk))
            .await
            .map_err(|_| FileError::Hung)??
        {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it broke off").into()),
            count => {
                self.left -= count as u64;
                Ok(Some(chunk))
            }
        }
    }
}

pub enum Found {
    Directory(Directory),
    File(Box<Opened>),
    /// A pipe, a socket or a device. It is never opened, since opening could block for ever.
    Special,
}

/// Which existing file a write may replace.
#[derive(Clone, Debug)]
pub enum Replace {
    Nothing,
    Anything,
    /// Only the version of the file that has this stamp.
    Unchanged(String),
}

/// A file that is being written. Dropping it removes the temporary file, and leaves the old file as
/// it was.
pub struct Draft {
    session: Session,
    mark: SubmissionId,
}

impl Draft {
    pub async fn add(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        match timeout(LONG_DEADLINE, self.session.running.input.write_all(bytes)).await {
            Ok(Ok(())) => Ok(()),
            // The script's answer has the cause, such as a full disk.
            Ok(Err(error)) => self.session.status().await.and(Err(error.into())),
            Err(_) => Err(FileError::Hung),
        }
    }

    pub async fn finish(mut self) -> Result<(), FileError> {
        self.add(self.mark.to_string().as_bytes()).await?;
        self.session.running.input.shutdown().await?;
        self.session.deadline = LONG_DEADLINE;
        self.session.status().await
    }
}

struct Session {
    running: Running,
    /// The time limit for reading each item of the answer.
    deadline: Duration,
}

impl Session {
    async fn item(&mut self) -> Result<Vec<u8>, FileError> {
        let Running { output, process, .. } = &mut self.running;
        let read = async {
            let mut item = Vec::new();
            output.take(MAX_ITEM_BYTES).read_until(0, &mut item).await?;
            match item.pop() {
                Some(0) => Ok(item),
                Some(_) => Err(garbled()),
                None => {
                    let message = last_words(&process.ended().await.stderr);
                    let why = format!("the answer broke off: {message}");
                    Err(io::Error::other(why.trim_end_matches([':', ' '])).into())
                }
            }
        };
        timeout(self.deadline, read).await.map_err(|_| FileError::Hung)?
    }

    async fn status(&mut self) -> Result<(), FileError> {
        match &self.item().await?[..] {
            b"ok" => Ok(()),
            b"no" => Err(FileError::of(&String::from_utf8_lossy(&self.item().await?))),
            _ => Err(garbled()),
        }
    }

    async fn directory(&mut self) -> Result<Directory, FileError> {
        let is_writable = !self.item().await?.is_empty();
        let mut directory = Directory { is_writable, ..Directory::default() };
        let mut bytes = 0;
        loop {
            let facts = self.item().await?;
            directory.is_cut = !facts.is_empty();
            if facts.is_empty()
                || directory.entries.len() == MAX_ENTRIES
                || bytes > MAX_LISTING_BYTES
            {
                return Ok(directory);
            }
            let name = self.item().await?;
            let link = self.item().await?;
            bytes += name.len() + link.len();
            directory.entries.push(Entry {
                name: OsString::from_vec(name),
                link: facts.starts_with(b"l").then(|| OsString::from_vec(link).into()),
                facts: Facts::read(&facts).ok_or_else(garbled)?,
            });
        }
    }
}

/// Returns a pattern for `find` that matches any name that contains the text.
fn pattern(text: &str) -> String {
    let literal = |c: char| if "*?[]\\".contains(c) { format!("\\{c}") } else { c.to_string() };
    format!("*{}*", text.chars().map(literal).collect::<String>())
}

impl Runner {
    /// Starts `user_files.bash` with a request, and returns once the script has answered "ok".
    async fn start_session(
        &self,
        words: &[&OsStr],
        deadline: Duration,
    ) -> Result<Session, FileError> {
        if words.iter().any(|word| word.as_bytes().contains(&0)) {
            return Err(FileError::Refused("no name can hold a NUL byte".to_owned()));
        }
        let arguments = ["--norc", "-pc", include_str!("user_files.bash"), "onequeue-files"];
        let command = Command {
            program: "bash".into(),
            arguments: arguments.map(str::to_owned).into(),
            inherited: ["PATH", "HOME", "TMPDIR", "KRB5CCNAME"].map(str::to_owned).into(),
            ..Command::default()
        };
        let mut request = format!("{}\0", words.len()).into_bytes();
        request.extend(words.iter().flat_map(|word| word.as_bytes().iter().chain(&[0])));
        let mut session = Session { running: self.start(&command).await?, deadline };
        // If the script has already ended, its answer says why.
        let _ = timeout(deadline, session.running.input.write_all(&request)).await;
        session.status().await.map(|()| session)
    }

    /// Opens up to `limit` bytes of a file. A directory is listed only if there is a `filter`: the
    /// listing has the names that contain that text, in upper or lower case.
    pub async fn look(
        &self,
        path: &Path,
        limit: u64,
        filter: Option<&str>,
    ) -> Result<Found, FileError> {
        let most = limit.min(1 << 62).to_string();
        let pattern = filter.map(pattern);
        let pattern = pattern.unwrap_or_default();
        let words = ["look".as_ref(), path.as_os_str(), most.as_ref(), pattern.as_ref()];
        let mut session = self.start_session(&words, self.deadline).await?;
        match &session.item().await?[..] {
            b"directory" => session.directory().await.map(Found::Directory),
            b"unlisted" => Ok(Found::Directory(Directory::default())),
            b"special" => Ok(Found::Special),
            b"file" => {
                let is_writable = !session.item().await?.is_empty();
                let facts = Facts::read(&session.item().await?).ok_or_else(garbled)?;
                let stamp = String::from_utf8_lossy(&session.item().await?).into_owned();
                let left = facts.size.min(limit);
                Ok(Found::File(Box::new(Opened { facts, is_writable, stamp, left, session })))
            }
            _ => Err(garbled()),
        }
    }

    /// Starts to write a file. A replaced file keeps its mode, and a symbolic link stays a link.
    pub async fn draft(&self, path: &Path, replace: &Replace) -> Result<Draft, FileError> {
        let rule = match replace {
            Replace::Nothing => "new",
            Replace::Anything => "any",
            Replace::Unchanged(stamp) => stamp,
        };
        let mark = random_id();
        let text = mark.to_string();
        let umask = format!("{:03o}", self.login_umask().await);
        let words =
            ["write".as_ref(), path.as_os_str(), rule.as_ref(), text.as_ref(), umask.as_ref()];
        Ok(Draft { session: self.start_session(&words, self.deadline).await?, mark })
    }

    /// Fails if `to` exists.
    pub async fn rename(&self, from: &Path, to: &Path) -> Result<(), FileError> {
        self.start_session(&["rename".as_ref(), from.as_ref(), to.as_ref()], self.deadline)
            .await
            .map(drop)
    }

    /// Deletes a file, or a directory with its contents. For a symbolic link, only the link is
    /// deleted.
    pub async fn delete(&self, path: &Path) -> Result<(), FileError> {
        self.start_session(&["delete".as_ref(), path.as_ref()], LONG_DEADLINE).await.map(drop)
    }

    pub async fn make_directory(&self, path: &Path) -> Result<(), FileError> {
        let umask = format!("{:03o}", self.login_umask().await);
        let words = ["make_directory".as_ref(), path.as_os_str(), umask.as_ref()];
        self.start_session(&words, self.deadline).await.map(drop)
    }
}

#[cfg(test)]
mod tests;
