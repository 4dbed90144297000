//! The work that a runner does on files. `files.bash` does the same on a host that is reached by SSH.
//!
//! An answer is a row of items, each ended by a NUL byte. A gate is one item, with a line for each
//! entry.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use onequeue_model::advance::SpoolView;
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::{Bytes, Request, SubmissionId};
use serde::{Deserialize, Serialize};

use super::Runner;
use crate::{random_id, spool};

/// Few enough for a shell to get through within the deadline.
const DIRECTORIES_AT_ONCE: usize = 100;
const COPY_BYTES_AT_ONCE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    /// Gives each directory's gate.
    Stage {
        dirs: Vec<PathBuf>,
        script: Bytes,
        environment: Bytes,
    },
    /// Gives the text that the entry has afterwards.
    Link {
        dir: PathBuf,
        index: usize,
        text: String,
    },
    /// Gives [`spool::look`] for each.
    Look(Vec<(PathBuf, SubmissionId)>),
    Deliver {
        dir: PathBuf,
        run: String,
        text: Bytes,
        to: PathBuf,
    },
    /// Gives for each why it is still there, or nothing.
    CleanUp(Vec<PathBuf>),
    Remove(Vec<PathBuf>),
    Enter(PathBuf),
    /// Gives the size and the time of the last change, as the wrapper notes them.
    Stamp(PathBuf),
    /// Gives the size and the mode, and then the bytes as they are.
    Read {
        path: PathBuf,
        offset: u64,
        limit: u64,
    },
    /// Adds to a draft. With a `mode`, that then becomes the file.
    Write {
        draft: PathBuf,
        bytes: Bytes,
        path: PathBuf,
        mode: Option<u32>,
    },
}

/// Part of a file.
#[derive(Debug, Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// The whole file's.
    pub size: u64,
    mode: u32,
}

fn answer(items: impl IntoIterator<Item = String>) -> Vec<u8> {
    items.into_iter().flat_map(|item| (item.replace('\0', "") + "\0").into_bytes()).collect()
}

fn garbled() -> io::Error {
    io::Error::other("the answer about it is garbled")
}

fn items(answer: &[u8], count: usize) -> io::Result<Vec<String>> {
    let items: Vec<_> =
        String::from_utf8_lossy(answer).split_terminator('\0').map(str::to_owned).collect();
    if items.len() == count { Ok(items) } else { Err(garbled()) }
}

impl Work {
    pub fn perform(self) -> io::Result<Vec<u8>> {
        let nothing = |()| Vec::new();
        match self {
            Self::Stage { dirs, script, environment } => {
                spool::stage(&dirs, &script, &environment).map(answer)
            }
            Self::Link { dir, index, text } => Ok(answer([spool::link(&dir, index, &text)?])),
            Self::Look(dirs) => Ok(answer(dirs.iter().flat_map(|(dir, it)| spool::look(dir, it)))),
            Self::Deliver { dir, run, text, to } => {
                spool::deliver(&dir, &run, &text, &to).map(nothing)
            }
            Self::CleanUp(dirs) => {
                let faults = dirs.iter().map(|dir| spool::clean_up(dir).err());
                Ok(answer(faults.map(|fault| fault.map(|it| it.to_string()).unwrap_or_default())))
            }
            Self::Remove(files) => {
                files.iter().try_for_each(|it| spool::unless_gone(fs::remove_file(it))).map(nothing)
            }
            Self::Enter(path) => path.join(".").metadata().map(|_| Vec::new()),
            Self::Stamp(path) => {
                let it = path.metadata()?;
                Ok(answer([format!("{} {}.{:09}", it.len(), it.ctime(), it.ctime_nsec())]))
            }
            Self::Read { path, offset, limit } => {
                let mut file = spool::open_regular(OpenOptions::new().read(true), &path)?;
                let (size, mode) = file.metadata().map(|it| (it.len(), it.permissions().mode()))?;
                let mut answer = answer([size.to_string(), format!("{mode:o}")]);
                file.seek(SeekFrom::Start(offset.min(size)))?;
                file.take(limit).read_to_end(&mut answer).map(|_| answer)
            }
            Self::Write { draft, bytes, path, mode } => {
                draft.parent().map_or(Ok(()), fs::create_dir_all)?;
                let mut file =
                    OpenOptions::new().append(true).create(true).mode(0o600).open(&draft)?;
                file.write_all(&bytes)?;
                let Some(mode) = mode else { return Ok(Vec::new()) };
                file.set_permissions(Permissions::from_mode(mode))?;
                file.sync_data().and_then(|()| fs::rename(draft, path)).map(nothing)
            }
        }
    }
}

impl Runner {
    /// Makes the directories of jobs that share a script and an environment. Returns their gates.
    pub async fn stage(&self, dirs: Vec<PathBuf>, request: &Request) -> io::Result<Vec<Gate>> {
        let (script, count) = (request.script.clone(), dirs.len());
        let environment = Bytes(spool::environment_file(request));
        let answer = self.work(Work::Stage { dirs, script, environment }).await?;
        Ok(items(&answer, count)?.iter().map(|text| spool::gate(text)).collect())
    }

    /// Adds an entry to a gate. Returns false if another took that place.
    pub async fn append(&self, dir: PathBuf, index: usize, entry: Entry) -> io::Result<bool> {
        let text = entry.to_text(&random_id());
        let answer = self.work(Work::Link { dir, index, text: text.clone() }).await?;
        Ok(items(&answer, 1)? == [text])
    }

    /// Looks into each directory, for the copy named with it.
    pub async fn inspect(&self, dirs: Vec<(PathBuf, SubmissionId)>) -> Vec<SpoolView> {
        let mut views = Vec::new();
        for some in dirs.chunks(DIRECTORIES_AT_ONCE) {
            match self
                .work(Work::Look(some.to_vec()))
                .await
                .and_then(|it| items(&it, 4 * some.len()))
            {
                Ok(items) => views.extend(items.as_chunks().0.iter().map(spool::view)),
                Err(error) => {
                    views.resize(dirs.len(), SpoolView::Unreadable(error.to_string()));
                    break;
                }
            }
        }
        views
    }

    /// Adds the scheduler's messages to a job's output file, once for each `run`.
    pub async fn deliver(
        &self,
        dir: PathBuf,
        run: String,
        text: &str,
        to: PathBuf,
    ) -> io::Result<()> {
        self.work(Work::Deliver { dir, run, text: text.into(), to }).await.map(drop)
    }

    /// Removes one job's directory, after which its gate lets nothing through.
    pub async fn remove_directory(&self, dir: PathBuf) -> io::Result<()> {
        let fault = items(&self.work(Work::CleanUp(vec![dir])).await?, 1)?.concat();
        if fault.is_empty() { Ok(()) } else { Err(io::Error::other(fault)) }
    }

    /// Removes jobs' directories. Returns for the first ones, or for all, whether each is gone.
    pub async fn clean_up(&self, dirs: Vec<PathBuf>) -> Vec<bool> {
        let mut gone = Vec::new();
        for some in dirs.chunks(DIRECTORIES_AT_ONCE) {
            let answer = self.work(Work::CleanUp(some.to_vec())).await;
            let Ok(faults) = answer.and_then(|it| items(&it, some.len())) else { break };
            gone.extend(faults.iter().map(String::is_empty));
        }
        gone
    }

    pub async fn remove_files(&self, files: Vec<PathBuf>) -> io::Result<()> {
        self.work(Work::Remove(files)).await.map(drop)
    }

    /// Fails unless the path is a directory.
    pub async fn check_directory(&self, path: PathBuf) -> io::Result<()> {
        self.work(Work::Enter(path)).await.map(drop)
    }

    /// A text that differs whenever the file has been written or replaced.
    pub async fn stamp(&self, path: PathBuf) -> io::Result<String> {
        Ok(items(&self.work(Work::Stamp(path)).await?, 1)?.concat())
    }

    /// Up to `limit` bytes of a file, from `offset`.
    pub async fn read(&self, path: PathBuf, offset: u64, limit: u64) -> io::Result<Chunk> {
        let answer = self.work(Work::Read { path, offset, limit }).await?;
        let mut parts = answer.splitn(3, |byte| *byte == 0);
        let mut number =
            |radix| u64::from_str_radix(str::from_utf8(parts.next()?).ok()?, radix).ok();
        let (size, mode) = number(10).zip(number(8)).ok_or_else(garbled)?;
        Ok(Chunk {
            bytes: parts.next().ok_or_else(garbled)?.to_vec(),
            size,
            mode: mode as u32 & 0o777,
        })
    }

    /// Writes a small file of the user's own, which arrives whole.
    pub async fn put(&self, path: PathBuf, text: &str) -> io::Result<()> {
        let draft = path.with_file_name(format!(".{}.part", random_id()));
        self.work(Work::Write { draft, bytes: text.into(), path, mode: Some(0o600) })
            .await
            .map(drop)
    }

    /// Copies a file to where another runner leads. It arrives whole or not at all.
    pub async fn copy(&self, from: &Path, other: &Self, to: &Path) -> io::Result<()> {
        let draft = to.with_added_extension(format!("{:.8}.part", random_id().to_string()));
        let copy = async {
            let (mut offset, mut size) = (0, None);
            loop {
                let chunk = self.read(from.to_owned(), offset, COPY_BYTES_AT_ONCE).await?;
                offset += chunk.bytes.len() as u64;
                // A file that still grows is not followed for ever.
                let is_last = offset >= *size.get_or_insert(chunk.size) || chunk.bytes.is_empty();
                let (bytes, mode) = (Bytes(chunk.bytes), is_last.then_some(chunk.mode));
                other
                    .work(Work::Write { draft: draft.clone(), bytes, path: to.into(), mode })
                    .await?;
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
