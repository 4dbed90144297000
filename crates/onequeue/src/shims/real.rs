//! Becomes one of Slurm's real commands.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use onequeue_adapters::steps::{SHIMS_MARK, WANTS_REAL};
use onequeue_api::RealCommand;
use onequeue_shims::Output;

/// Whether it is a drop-in command, or one of a job's own.
fn is_shim(path: &Path) -> bool {
    let is_this_program = || path.canonicalize().ok() == onequeue_adapters::program().ok();
    (path.with_file_name(SHIMS_MARK).exists() && path.is_symlink())
        || path.with_file_name(".code").exists()
        || is_this_program()
}

/// Those of this name on the PATH, in order.
fn candidates(command: &str) -> Vec<PathBuf> {
    let mut all: Vec<PathBuf> = Vec::new();
    for path in which::which_all(command).into_iter().flatten().filter(|path| !is_shim(path)) {
        if all.iter().all(|known| known.canonicalize().ok() != path.canonicalize().ok()) {
            all.push(path);
        }
    }
    all
}

/// Returns only if it fails.
pub fn exec(name: &str, command: &mut Command) -> Output {
    let error = command.exec();
    Output::failure(format_args!(
        "{name}: error: {} cannot be run: {error}",
        command.get_program().display()
    ))
}

fn missing(command: &str) -> Output {
    Output::failure(format_args!(
        "{command}: error: this is Onequeue's {command}, and Slurm's own is not on the PATH"
    ))
    .failing(format_args!(
        "{command}: give its directory as 'custom.onequeue.bin' in the cluster's file"
    ))
}

/// For a caller that means the real command. Each time that a site's wrapper leads back here, the
/// next one on the PATH is taken.
pub fn pass_on(command: &str, words: &[OsString], passed: usize) -> Output {
    match candidates(command).get(passed.saturating_sub(1)) {
        Some(path) => exec(
            command,
            Command::new(path).args(words).env(WANTS_REAL, passed.saturating_add(1).to_string()),
        ),
        None => missing(command),
    }
}

pub fn run_here(command: &str, words: &[OsString]) -> Output {
    candidates(command)
        .first()
        .map_or_else(|| missing(command), |path| exec(command, Command::new(path).args(words)))
}

pub fn run_aimed(
    command: &str,
    RealCommand { program, arguments, mut environment }: RealCommand,
) -> Output {
    // The cluster's file has the paths of the daemon's host.
    environment.retain(|name, value| name != "SLURM_CONF" || Path::new(value).exists());
    let named = program.map(PathBuf::from).filter(|path| path.exists() && !is_shim(path));
    match named.or_else(|| candidates(command).into_iter().next()) {
        Some(path) => exec(command, Command::new(path).args(arguments).envs(environment)),
        None => missing(command),
    }
}
