//! An app's files, on disk or built into the binary.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use onequeue_config::read_saved_text;
use onequeue_model::Problem;
use serde::{Deserialize, Serialize};

use crate::bundled;

/// The limit on a file that is read as text, and on what the file renders to.
pub(crate) const MAX_TEXT_BYTES: u64 = 4 << 20;
const MAX_TEMPLATE_FILES: usize = 10_000;
const MAX_TEMPLATE_BYTES: u64 = 256 << 20;
const TEMPLATE: &str = "template";

/// An app's folder. Its methods take paths relative to the folder, or absolute paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Folder {
    Disk(PathBuf),
    /// An app that comes with Onequeue. The ledger stores this variant's name.
    Own(String),
}

pub(crate) enum Kind {
    Directory,
    Link(PathBuf),
    File,
}

/// A file, directory or link under `template`.
pub(crate) struct TemplateEntry {
    pub source: PathBuf,
    /// The path relative to `template`.
    pub within: PathBuf,
    pub kind: Kind,
    pub mode: u32,
}

pub(crate) fn is_erb(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "erb")
}

pub(crate) fn unreadable(path: &Path, error: impl std::fmt::Display) -> Problem {
    let hint = "make it a file that the app's users may read";
    Problem::new(format!("it cannot be read: {error}"), hint).at(path.display())
}

/// Opens a regular file only, since opening a named pipe could block for ever.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

impl Folder {
    /// Returns a file's path, as messages show it.
    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        match self {
            Self::Disk(dir) => dir.join(file),
            Self::Own(name) => Path::new(name).join(file),
        }
    }

    fn bundled_text(&self, file: &Path) -> Option<&'static str> {
        let Self::Own(name) = self else { return None };
        bundled::files(name).find(|(path, _)| Path::new(path) == file).map(|(_, text)| text)
    }

    /// Returns the first of `files` that exists.
    pub(crate) fn first(&self, files: &[&str]) -> Option<PathBuf> {
        let has = |file: &&Path| match self {
            Self::Disk(dir) => dir.join(file).symlink_metadata().is_ok(),
            Self::Own(_) => self.bundled_text(file).is_some(),
        };
        files.iter().map(Path::new).find(has).map(Path::to_owned)
    }

    /// Reads a file as text with Unix line ends, however it was saved.
    pub(crate) fn text(&self, file: &Path) -> Result<String, Problem> {
        if let Some(text) = self.bundled_text(file) {
            return Ok(text.to_owned());
        }
        let path = self.path(file);
        let text = open(&path).and_then(|opened| read_saved_text(opened, MAX_TEXT_BYTES));
        text.map(|text| text.replace("\r\n", "\n")).map_err(|error| unreadable(&path, error))
    }

    /// Lists everything under `template`, each directory before its contents.
    pub(crate) fn template(&self) -> Result<Vec<TemplateEntry>, Problem> {
        let root = match self {
            Self::Disk(dir) => dir.join(TEMPLATE),
            Self::Own(name) => {
                let entry = |(path, _): (&str, _)| {
                    let within = Path::new(path).strip_prefix(TEMPLATE).ok()?.to_owned();
                    Some(TemplateEntry {
                        source: path.into(),
                        within,
                        kind: Kind::File,
                        mode: 0o700,
                    })
                };
                return Ok(bundled::files(name).filter_map(entry).collect());
            }
        };
        let mut entries = Vec::new();
        let mut bytes = 0;
        let walk = walkdir::WalkDir::new(&root).min_depth(1).sort_by_file_name().into_iter();
        for found in walk.take_while(|_| root.symlink_metadata().is_ok()) {
            let found = found.map_err(|error| unreadable(error.path().unwrap_or(&root), &error))?;
            let source = found.path();
            let name = found.file_name().to_string_lossy();
            let failed = |error| unreadable(source, error);
            let is_link = found.path_is_symlink() && !is_erb(source);
            let metadata = if is_link { source.symlink_metadata() } else { source.metadata() };
            let metadata = metadata.map_err(failed)?;
            let kind = match () {
                () if name.starts_with('.') && name.ends_with(".swp") => continue,
                () if is_link => Kind::Link(fs::read_link(source).map_err(failed)?),
                () if metadata.is_dir() => Kind::Directory,
                () => Kind::File,
            };
            bytes += metadata.len();
            if entries.len() == MAX_TEMPLATE_FILES || bytes > MAX_TEMPLATE_BYTES {
                let limit =
                    format!("{MAX_TEMPLATE_FILES} files or {} MiB", MAX_TEMPLATE_BYTES >> 20);
                let hint = "each launch copies it, so keep large files elsewhere and link to them";
                return Err(
                    Problem::new(format!("it has more than {limit}"), hint).at(root.display())
                );
            }
            let within = source.strip_prefix(&root).unwrap_or(source).to_owned();
            let mode = metadata.permissions().mode() & 0o777;
            entries.push(TemplateEntry { source: source.to_owned(), within, kind, mode });
        }
        Ok(entries)
    }
}
