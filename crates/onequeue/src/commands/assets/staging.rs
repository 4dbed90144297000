//! Installs the libraries in their directory, either completely or not at all.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use onequeue_config::assets::{LIBRARIES, MANIFEST, manifest};
use onequeue_model::Problem;
use tempfile::TempDir;

/// A temporary directory for the new libraries, on the same file system as the directory that they
/// will replace.
pub struct Staging {
    scratch: TempDir,
    target: PathBuf,
}

fn unwritable(dir: &Path, error: &io::Error) -> Problem {
    let hint = match error.kind() {
        io::ErrorKind::PermissionDenied => "for a site, run this as root; else use --to DIR",
        _ => "check the space there, or name another directory with --to",
    };
    Problem::new(format!("the libraries cannot be put here: {error}"), hint).at(dir.display())
}

/// Creates a world-readable directory whatever the umask is, because a site's daemon runs as
/// another user.
fn make_public(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    dir.parent().map_or(Ok(()), make_public)?;
    fs::create_dir_all(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(0o755))
}

fn write_public(file: &Path, content: &[u8]) -> io::Result<()> {
    file.parent().map_or(Ok(()), make_public)?;
    fs::write(file, content)?;
    fs::set_permissions(file, Permissions::from_mode(0o644))
}

fn matches_pattern(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => name == pattern,
    }
}

/// Returns the package's files that match the pattern, as paths relative to the package.
fn matching_files(package: &Path, pattern: &str) -> Vec<PathBuf> {
    let (dir, pattern) = pattern.rsplit_once('/').unwrap_or(("", pattern));
    let entries = fs::read_dir(package.join(dir)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| matches_pattern(pattern, name))
        .map(|name| Path::new(dir).join(name))
        .collect()
}

impl Staging {
    pub fn beside(dir: &Path) -> Result<Self, Problem> {
        let failed = |error| unwritable(dir, &error);
        let absolute = std::path::absolute(dir).map_err(failed)?;
        absolute.parent().map_or(Ok(()), make_public).map_err(failed)?;
        let target = match (absolute.canonicalize(), absolute.parent().zip(absolute.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
                parent.canonicalize().map_err(failed)?.join(name)
            }
            (found, _) => found.map_err(failed)?,
        };
        let is_empty = || fs::read_dir(&target).is_ok_and(|mut entries| entries.next().is_none());
        if target.symlink_metadata().is_ok() && !target.join(MANIFEST).is_file() && !is_empty() {
            let message = "this directory holds something else, which the libraries would replace";
            let hint = "name a new or empty directory with --to";
            return Err(Problem::new(message, hint).at(dir.display()));
        }
        let parent = target.parent().unwrap_or(&target);
        let scratch = TempDir::with_prefix_in(".onequeue-assets.", parent).map_err(failed)?;
        Ok(Self { scratch, target })
    }

    fn new_directory(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    pub fn fill(&self, modules: &Path) -> Result<(), Problem> {
        let failed = |error| unwritable(&self.target, &error);
        for library in LIBRARIES {
            let from = modules.join(library.package);
            let to = self.new_directory().join(library.package);
            for pattern in library.files {
                let files = matching_files(&from, pattern);
                if files.is_empty() {
                    let message = format!("npm gave no {pattern} of {}", library.package);
                    return Err(Problem::new(message, "look for a cause in 'npm config list'"));
                }
                for file in files {
                    let write = |content: Vec<u8>| write_public(&to.join(&file), &content);
                    fs::read(from.join(&file)).and_then(write).map_err(failed)?;
                }
            }
        }
        write_public(&self.new_directory().join(MANIFEST), manifest().as_bytes()).map_err(failed)
    }

    /// Replaces the target directory. The old libraries move to the scratch directory, and are
    /// deleted with it.
    pub fn put_in_place(self) -> Result<PathBuf, Problem> {
        let new = self.new_directory();
        let old = self.scratch.path().join("old");
        let target = &self.target;
        if renameat2(AT_FDCWD, &new, AT_FDCWD, target, RenameFlags::RENAME_EXCHANGE).is_err() {
            // Either the target does not exist yet, or it is on NFS, which cannot exchange two
            // directories.
            let _ = fs::rename(target, &old);
            fs::rename(&new, target).map_err(|error| {
                let _ = fs::rename(&old, target);
                unwritable(target, &error)
            })?;
        }
        Ok(self.target)
    }
}
