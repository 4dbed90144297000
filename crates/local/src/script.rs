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

use crate::memory::MemoryLimit;
use crate::spec::{JobSpec, RunState};

/// Starts the script. Fails with the job's exit code and the cause.
pub(crate) fn start(
    spec: &JobSpec,
    run_state: &RunState,
    memory: &mut MemoryLimit,
) -> Result<Child, (i32, String)> {
    let failed =
        |what: &str, path: &str, error: io::Error| (1, format!("its {what} {path}: {error}"));
    if let Some(mask) = spec.umask {
        umask(Mode::from_bits_truncate(mask));
    }
    std::env::set_current_dir(&spec.workdir)
        .map_err(|error| failed("working directory", &spec.workdir, error))?;
    let output = |what: &str, path: Option<&str>| {
        let path = path.unwrap_or("/dev/null");
        if let Some(directory) = Path::new(path).parent().filter(|_| spec.makes_directories) {
            std::fs::create_dir_all(directory).map_err(|error| failed(what, path, error))?;
        }
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| failed(what, path, error))?;
        if !spec.append {
            // Truncating fails for a device, which is harmless.
            let _ = file.set_len(0);
        }
        Ok(file)
    };
    let stdin = spec.stdin.as_deref().unwrap_or("/dev/null");
    let stdin = File::open(stdin).map_err(|error| failed("input file", stdin, error))?;
    let stdout = output("output file", spec.stdout.as_deref())?;
    let stderr = output("error file", spec.stderr.as_deref().or(spec.stdout.as_deref()))?;
    let exported = std::fs::read(spec.dir.join(directory::ENVIRONMENT))
        .map_err(|error| failed("environment in", &spec.dir.to_string_lossy(), error))?;

    let with_limits = onequeue_exec::limits::command_prefix(&spec.limits);
    let with_limits = with_limits.iter().map(OsStr::new);
    let mut words = with_limits.chain(spec.command.iter().map(|word| OsStr::from_bytes(word)));
    let interpreter = words.next().unwrap_or_default();
    let mut command = Command::new(interpreter);
    command.args(words).env_clear();
    if spec.login_environment {
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env("USER", &spec.owner.name).env("LOGNAME", &spec.owner.name);
        if let Ok(Some(user)) = nix::unistd::User::from_uid(spec.owner.uid.into()) {
            command.env("HOME", user.dir).env("SHELL", user.shell);
        }
    }
    for (name, value) in sbatch::from_export_file(&exported) {
        command.env(name, OsStr::from_bytes(&value));
    }
    command.envs(spec.variables(run_state));
    // The script gets its own process group, so that its `kill 0` does not reach this process.
    command.process_group(0).stdin(stdin).stdout(stdout).stderr(stderr);
    (memory.confine(|| command.spawn()))
        .map_err(|error| (127, format!("its interpreter {}: {error}", interpreter.display())))
}
