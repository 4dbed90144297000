//! Starts a local job's script, with its files, its environment and its limit on memory.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use nix::sys::stat::{Mode, umask};
use onequeue_slurm_syntax::sbatch;
use onequeue_spool::directory;

use crate::entry::{Course, Entry};
use crate::memory::MemoryLimit;

/// Fails with an exit code and the cause.
pub(crate) fn start(
    entry: &Entry,
    course: &Course,
    memory: &mut MemoryLimit,
) -> Result<Child, (i32, String)> {
    let failed =
        |what: &str, path: &str, error: io::Error| (1, format!("its {what} {path}: {error}"));
    if let Some(mask) = entry.umask {
        umask(Mode::from_bits_truncate(mask));
    }
    std::env::set_current_dir(&entry.workdir)
        .map_err(|error| failed("working directory", &entry.workdir, error))?;
    let output = |what: &str, path: Option<&str>| {
        let path = path.unwrap_or("/dev/null");
        if let Some(directory) = Path::new(path).parent().filter(|_| entry.makes_directories) {
            std::fs::create_dir_all(directory).map_err(|error| failed(what, path, error))?;
        }
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| failed(what, path, error))?;
        if !entry.append {
            // A device cannot be cut short, and need not be.
            let _ = file.set_len(0);
        }
        Ok(file)
    };
    let stdin = entry.stdin.as_deref().unwrap_or("/dev/null");
    let stdin = File::open(stdin).map_err(|error| failed("input file", stdin, error))?;
    let stdout = output("output file", entry.stdout.as_deref())?;
    let stderr = output("error file", entry.stderr.as_deref().or(entry.stdout.as_deref()))?;
    let exported = std::fs::read(entry.dir.join(directory::ENVIRONMENT))
        .map_err(|error| failed("environment in", &entry.dir.to_string_lossy(), error))?;

    let mut words = entry.command.iter().map(|word| OsStr::from_bytes(word));
    let interpreter = words.next().unwrap_or_default();
    let mut command = Command::new(interpreter);
    command.args(words).env_clear();
    if entry.login_environment {
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env("USER", &entry.owner.name).env("LOGNAME", &entry.owner.name);
        if let Ok(Some(user)) = nix::unistd::User::from_uid(entry.owner.uid.into()) {
            command.env("HOME", user.dir).env("SHELL", user.shell);
        }
    }
    for (name, value) in sbatch::from_export_file(&exported) {
        command.env(name, OsStr::from_bytes(&value));
    }
    command.envs(entry.variables(course));
    // In a group of its own, a script's `kill 0` does not reach this process.
    command.process_group(0).stdin(stdin).stdout(stdout).stderr(stderr);
    (memory.confine(|| command.spawn()))
        .map_err(|error| (127, format!("its interpreter {}: {error}", interpreter.display())))
}
