//! Replaces this process with one of Slurm's real commands.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use onequeue_api::RealCommand;
use onequeue_shims::Output;
use onequeue_spool::steps::{SHIMS_MARK, WANTS_REAL};

use crate::terminal;

/// The wrapper sets this variable in a job on Slurm, to the job's `SLURM_CONF`.
pub const JOB_CONF: &str = "ONEQUEUE_JOB_SLURM_CONF";

/// True if `path` is a drop-in command, or one of the wrappers that Onequeue puts on a job's PATH.
pub fn is_shim(path: &Path) -> bool {
    let is_this_program = || path.canonicalize().ok() == onequeue_exec::program().ok();
    (path.with_file_name(SHIMS_MARK).exists() && path.is_symlink())
        || path.with_file_name(".code").exists()
        || is_this_program()
}

/// Returns the real commands of this name on the PATH, in order and without duplicates.
fn candidates(command: &str) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = Vec::new();
    for path in which::which_all(command).into_iter().flatten().filter(|path| !is_shim(path)) {
        if found.iter().all(|known| known.canonicalize().ok() != path.canonicalize().ok()) {
            found.push(path);
        }
    }
    found
}

/// Replaces this process with `command`. Returns only if that fails.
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

/// Runs the real command for a caller that asked for it. A site's own wrapper script may lead back
/// to this program, so `depth` counts the visits, and each visit takes the next command on the
/// PATH.
pub fn exec_next_on_path(command: &str, words: &[OsString], depth: usize) -> Output {
    match candidates(command).get(depth.saturating_sub(1)) {
        Some(path) => exec(
            command,
            Command::new(path).args(words).env(WANTS_REAL, depth.saturating_add(1).to_string()),
        ),
        None => missing(command),
    }
}

/// Runs the first real command on the PATH, with the arguments unchanged.
pub fn exec_first_on_path(command: &str, words: &[OsString]) -> Output {
    let conf = std::env::var_os("SLURM_CONF").or(std::env::var_os(JOB_CONF));
    let conf = conf.filter(|path| !path.is_empty()).map(|path| ("SLURM_CONF", path));
    let run = |path| exec(command, Command::new(path).args(words).envs(conf));
    candidates(command).first().map_or_else(|| missing(command), run)
}

/// Returns the real command with the arguments and variables that the daemon chose for a cluster.
pub fn for_cluster(
    name: &str,
    RealCommand { program, arguments, mut environment, messages }: RealCommand,
) -> Result<Command, Output> {
    messages.iter().for_each(|line| terminal::say(&format!("{name}: {line}")));
    // The paths in the cluster's file are those of the daemon's host, and may not exist here.
    environment.retain(|name, value| name != "SLURM_CONF" || Path::new(value).exists());
    let configured = program.map(PathBuf::from).filter(|path| path.exists() && !is_shim(path));
    let path = configured.or_else(|| candidates(name).into_iter().next());
    let mut command = Command::new(path.ok_or_else(|| missing(name))?);
    // The cluster has been chosen, and Slurm may not know Onequeue's names for clusters.
    command
        .arg0(name)
        .args(arguments)
        .envs(environment)
        .env_remove("SLURM_CLUSTERS")
        .env_remove("SBATCH_CLUSTERS");
    Ok(command)
}
