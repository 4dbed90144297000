//! `onequeue shims install`

use std::path::Path;
use std::{fs, io};

use onequeue_model::Problem;
use onequeue_shims::COMMANDS;
use onequeue_spool::steps::SHIMS_MARK;
use serde_json::json;

use crate::error::Error;
use crate::terminal;

pub fn install(dir: &Path, json: bool) -> Result<u8, Error> {
    let failed = |error: io::Error| {
        Problem::new(
            format!("the commands cannot be linked here: {error}"),
            "name a directory of yours",
        )
        .at(dir.display())
    };
    let dir = std::path::absolute(dir).map_err(failed)?;
    let program = onequeue_exec::program().map_err(failed)?;
    let is_ours = |path: &Path| {
        (path.is_symlink() && dir.join(SHIMS_MARK).exists())
            || path.canonicalize().is_ok_and(|target| target == program)
    };
    let mut paths = COMMANDS.iter().map(|command| dir.join(command));
    if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok() && !is_ours(path)) {
        let hint = "name a separate directory for the drop-in commands; Slurm's real commands must stay where they are";
        return Err(Problem::new("this file is in the way, so nothing was linked", hint)
            .at(path.display())
            .into());
    }
    fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(SHIMS_MARK), "")).map_err(failed)?;
    for command in COMMANDS {
        // The link is replaced by a rename, because a job may be running the old link right now.
        let temporary = dir.join(format!(".{command}.{}", std::process::id()));
        std::os::unix::fs::symlink(&program, &temporary)
            .and_then(|()| fs::rename(&temporary, dir.join(command)))
            .map_err(failed)?;
    }
    if json {
        terminal::print_json(
            &json!({ "directory": dir.display().to_string(), "commands": COMMANDS }),
        )?;
    } else {
        terminal::print_line(&format!(
            "Linked {} commands in {}. Put that directory first on the PATH.",
            COMMANDS.len(),
            dir.display()
        ))?;
    }
    Ok(0)
}
