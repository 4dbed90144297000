//! File operations as data. [`FileOp::perform`] does one on this host, and `file_op.bash` does the
//! same on a host that is reached by SSH.
//!
//! An answer is a sequence of items, each ended by a NUL byte. A gate is one item, with a line for
//! each entry. Agents receive these operations as JSON, so the names of variants and fields must
//! not change.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use onequeue_model::usage::Measurement;
use onequeue_model::{Bytes, Receipt, SubmissionId};
use serde::{Deserialize, Serialize};

use crate::directory;

#[derive(Serialize, Deserialize)]
pub enum FileOp {
    /// Answers with each directory's gate.
    Stage {
        dirs: Vec<PathBuf>,
        script: Bytes,
        environment: Bytes,
    },
    /// Makes a gate entry, and answers with the text that the entry then has.
    Link {
        dir: PathBuf,
        index: usize,
        text: String,
    },
    /// Makes symbolic links, and answers with the text that each then has.
    LinkEach(Vec<(PathBuf, String)>),
    /// Answers with the items of [`directory::look`] for each directory.
    Look(Vec<(PathBuf, SubmissionId)>),
    Deliver {
        dir: PathBuf,
        run: String,
        text: Bytes,
        to: PathBuf,
    },
    /// Removes job directories. Answers for each with the error, or with an empty item.
    CleanUp(Vec<PathBuf>),
    Remove(Vec<PathBuf>),
    Enter(PathBuf),
    /// Answers with the items of [`directory::names_in`].
    List(PathBuf),
    /// Does [`directory::replace`] for each file.
    ReplaceEach(Vec<(PathBuf, Bytes)>),
    /// Answers with the file's size and ctime, in the wrapper's format.
    Stamp(PathBuf),
    /// Answers with the file's size and mode, followed by the raw bytes.
    Read {
        path: PathBuf,
        offset: u64,
        limit: u64,
    },
    /// Appends to a temporary file. With a `mode`, the temporary file then replaces `path`.
    Write {
        draft: PathBuf,
        bytes: Bytes,
        path: PathBuf,
        mode: Option<u32>,
    },
}

fn answer(items: impl IntoIterator<Item = String>) -> Vec<u8> {
    items.into_iter().flat_map(|item| (item.replace('\0', "") + "\0").into_bytes()).collect()
}

impl FileOp {
    pub fn perform(self) -> io::Result<Vec<u8>> {
        let nothing = |()| Vec::new();
        match self {
            Self::Stage { dirs, script, environment } => {
                directory::stage(&dirs, &script, &environment).map(answer)
            }
            Self::Link { dir, index, text } => Ok(answer([directory::link(&dir, index, &text)?])),
            Self::LinkEach(links) => directory::link_each(&links).map(answer),
            Self::Look(dirs) => {
                Ok(answer(dirs.iter().flat_map(|(dir, token)| directory::look(dir, token))))
            }
            Self::Deliver { dir, run, text, to } => {
                directory::deliver(&dir, &run, &text, &to).map(nothing)
            }
            Self::CleanUp(dirs) => {
                let faults = dirs.iter().map(|dir| directory::clean_up(dir).err());
                Ok(answer(
                    faults.map(|fault| fault.map(|error| error.to_string()).unwrap_or_default()),
                ))
            }
            Self::Remove(files) => files
                .iter()
                .try_for_each(|file| directory::unless_gone(fs::remove_file(file)))
                .map(nothing),
            Self::Enter(path) => path.join(".").metadata().map(|_| Vec::new()),
            Self::List(dir) => directory::names_in(&dir).map(answer),
            Self::ReplaceEach(files) => files
                .iter()
                .try_for_each(|(path, bytes)| directory::replace(path, bytes))
                .map(nothing),
            Self::Stamp(path) => {
                let metadata = path.metadata()?;
                Ok(answer([format!(
                    "{} {}.{:09}",
                    metadata.len(),
                    metadata.ctime(),
                    metadata.ctime_nsec()
                )]))
            }
            Self::Read { path, offset, limit } => {
                let mut file = directory::open_regular(OpenOptions::new().read(true), &path)?;
                let (size, mode) = file
                    .metadata()
                    .map(|metadata| (metadata.len(), metadata.permissions().mode()))?;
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

    /// A script for bash that gives the same answer as [`Self::perform`].
    pub fn to_bash(&self) -> io::Result<String> {
        let path = |path: &PathBuf| path.display().to_string();
        let data = |bytes: &Bytes| BASE64_STANDARD.encode(&bytes.0);
        let (function, arguments): (_, Vec<String>) = match self {
            Self::Stage { dirs, script, environment } => (
                "stage",
                [data(script), data(environment)]
                    .into_iter()
                    .chain(dirs.iter().map(path))
                    .collect(),
            ),
            Self::Link { dir, index, text } => {
                ("link", vec![path(&directory::gate_entry(dir, *index)), text.clone()])
            }
            Self::LinkEach(links) => {
                ("link", links.iter().flat_map(|(link, text)| [path(link), text.clone()]).collect())
            }
            Self::Look(dirs) => {
                let limits = [
                    Receipt::MAX_BYTES,
                    directory::MAX_MESSAGE_BYTES,
                    Measurement::MAX_BYTES,
                    Measurement::MAX_RUNS as u64,
                ]
                .map(|limit| limit.to_string());
                let each = dirs
                    .iter()
                    .flat_map(|(dir, token)| [path(dir), token.to_string(), token.log_name()]);
                ("look", limits.into_iter().chain(each).collect())
            }
            Self::Deliver { dir, run, text, to } => {
                ("deliver", vec![path(dir), run.clone(), data(text), path(to)])
            }
            Self::CleanUp(dirs) => ("clean_up", dirs.iter().map(path).collect()),
            Self::Remove(files) => ("remove", files.iter().map(path).collect()),
            Self::Enter(dir) => ("enter", vec![path(dir)]),
            Self::List(dir) => ("list", vec![path(dir)]),
            Self::ReplaceEach(files) => (
                "replace",
                files.iter().flat_map(|(file, text)| [path(file), data(text)]).collect(),
            ),
            Self::Stamp(file) => ("stamp", vec![path(file)]),
            Self::Read { path: file, offset, limit } => {
                let offset = (*offset).min(1 << 43);
                ("read", vec![path(file), offset.to_string(), limit.to_string()])
            }
            Self::Write { draft, bytes, path: file, mode } => {
                let mode = mode.map(|mode| format!("{mode:o}")).unwrap_or_default();
                ("write", vec![path(draft), data(bytes), path(file), mode])
            }
        };
        let arguments =
            shlex::try_join(arguments.iter().map(String::as_str)).map_err(io::Error::other)?;
        Ok(format!("{}\n_{function} {}", include_str!("file_op.bash"), arguments))
    }
}
