//! Writes a launch's files, including a copy of the app's `template` directory.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use onequeue_model::Problem;

use crate::Folder;
use crate::folder::{self, Kind, is_erb};
use crate::ruby::{Renderer, Scope};

pub(crate) const MAIN_SCRIPT: &str = "script.sh";

fn unwritable(path: &Path, error: &io::Error) -> Problem {
    let hint = "check your quota, and the setting 'apps.data'";
    Problem::new(format!("{} cannot be written: {error}", path.display()), hint)
}

pub(crate) fn make_directory(path: &Path) -> Result<(), Problem> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(|error| unwritable(path, &error))
}

pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>, mode: u32) -> Result<(), Problem> {
    let written = fs::write(path, bytes)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)));
    written.map_err(|error| unwritable(path, &error))
}

pub(crate) fn copy_template(
    renderer: &mut Renderer<'_>,
    folder: &Folder,
    to: &Path,
    scope: &Scope,
) -> Result<(), Problem> {
    for entry in folder.template()? {
        let path = to.join(&entry.within);
        let path = if is_erb(&path) { path.with_extension("") } else { path };
        let is_script = path.extension().is_some_and(|extension| extension == "sh");
        // The main script must be executable, and not every way of copying an app keeps that bit.
        let mode = entry.mode | if path == to.join(MAIN_SCRIPT) { 0o700 } else { 0o600 };
        match entry.kind {
            Kind::Directory => make_directory(&path)?,
            Kind::Link(target) => {
                symlink(target, &path).map_err(|error| unwritable(&path, &error))?
            }
            Kind::File if is_erb(&entry.source) || matches!(folder, Folder::Own(_)) => {
                write(&path, renderer.text(&entry.source, scope)?, mode)?;
            }
            Kind::File => {
                let read = folder::open(&entry.source).and_then(|_| fs::read(&entry.source));
                let bytes = read.map_err(|error| folder::unreadable(&entry.source, error))?;
                let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
                // A script that was saved on Windows is converted. In any other script a carriage
                // return is data.
                match is_script && (first_line.ends_with(b"\r") || !first_line.is_ascii()) {
                    true => write(&path, folder.text(&entry.source)?, mode)?,
                    false => write(&path, bytes, mode)?,
                }
            }
        }
    }
    Ok(())
}
