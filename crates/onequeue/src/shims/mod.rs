//! The drop-in Slurm commands. Each is a link to this program, which checks the name it was run
//! under.

pub mod install;
mod real;
mod sbatch;
mod srun;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use onequeue_api::{Call, EXIT_CODE, STDERR_BYTES};
use onequeue_config::Paths;
use onequeue_shims::{COMMANDS, Environment, Output, is_setting, scontrol};
use onequeue_spool::steps::{BIN_VARIABLE, WANTS_REAL};
use tokio::signal::unix::{SignalKind, signal};

pub use self::sbatch::failure;
use crate::client::{self, Client};
use crate::error::Error;

/// Returns the drop-in command that this program was run as, if any.
pub fn called_as() -> Option<&'static str> {
    let name = std::env::args_os().next()?;
    COMMANDS.into_iter().find(|command| Path::new(&name).file_name() == Some(command.as_ref()))
}

fn to_strings(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

fn environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

fn print(stderr: &[u8], stdout: &[u8], code: u8) -> Result<u8, Error> {
    let _ = io::stderr().write_all(stderr);
    io::stdout()
        .write_all(stdout)
        .and_then(|()| io::stdout().flush())
        .map_err(Error::from_output)?;
    Ok(code)
}

/// Prints a command's output, and returns its exit code.
pub fn finish(Output { stdout, stderr, code }: Output) -> Result<u8, Error> {
    print(stderr.as_bytes(), stdout.as_bytes(), code)
}

/// Has the daemon run the command, and prints the reply. `is_repeatable` must be false if a retry
/// could repeat the command's effect.
async fn call_daemon(command: &str, words: &[OsString], is_repeatable: bool) -> Result<u8, Error> {
    let mut call = Call { arguments: to_strings(words), environment: environment() };
    call.environment.retain(|name, _| is_setting(name));
    let reply = async {
        Client::unchecked(Paths::from_environment(false)?)?
            .call(command, &call, is_repeatable)
            .await
    };
    let reply = match reply.await {
        Ok(reply) => reply,
        Err(problem) => {
            return finish(Output::unreachable(
                command,
                format_args!("{problem}; {}", problem.hint),
            ));
        }
    };
    let numeric_header = |name| reply.headers().get(name)?.to_str().ok()?.parse::<usize>().ok();
    let streams =
        numeric_header(STDERR_BYTES).and_then(|length| reply.body().split_at_checked(length));
    match numeric_header(EXIT_CODE).zip(streams) {
        Some((code, (stderr, stdout))) => print(stderr, stdout, code.try_into().unwrap_or(1)),
        None => finish(real::exec_for_cluster(command, client::decode(&reply)?)),
    }
}

/// True if these `scancel` arguments may include `--signal` or `-s`. A retry would send the signal twice.
fn may_send_signal(words: &[OsString]) -> bool {
    to_strings(words).iter().any(|word| {
        let is_short_options = word.starts_with('-') && !word.starts_with("--");
        word.starts_with("--sig") || (is_short_options && word.contains('s'))
    })
}

pub async fn run_command(command: &'static str) -> Result<u8, Error> {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some(depth) = std::env::var(WANTS_REAL).ok().and_then(|count| count.parse().ok()) {
        return finish(real::exec_next_on_path(command, &words, depth));
    }
    // Inside a job, these commands go to the job's own wrappers, which know its native id. That
    // holds even if an environment module has put the drop-in commands earlier on the PATH.
    let job_wrapper = std::env::var_os(BIN_VARIABLE)
        .filter(|bin| !bin.is_empty())
        .map(|bin| Path::new(&bin).join(command));
    if matches!(command, "srun" | "scontrol" | "sstat" | "sbcast")
        && let Some(wrapper) = job_wrapper.filter(|path| path.exists())
    {
        return finish(real::exec(command, std::process::Command::new(wrapper).args(&words)));
    }
    match command {
        "sbatch" => sbatch::sbatch(&words).await,
        "srun" => srun::srun(&words).await,
        "scontrol" => {
            match scontrol::Query::read(&to_strings(&words), &environment(), Timestamp::now()) {
                Ok(query) => {
                    let is_change = matches!(
                        query.request,
                        scontrol::Request::Control(..) | scontrol::Request::Update(..)
                    );
                    // A job that requeues itself receives TERM. Ignore the signal, so that this command
                    // can still report success.
                    let _ignore_term = (is_change && std::env::var_os("ONEQUEUE_JOB_ID").is_some())
                        .then(|| signal(SignalKind::terminate()));
                    call_daemon(command, &words, !is_change).await
                }
                Err(output) => finish(output),
            }
        }
        "sbcast" | "sstat"
            if std::env::var_os("SLURM_JOB_ID").is_some() && !srun::is_job_on_other_scheduler() =>
        {
            finish(real::exec_first_on_path(command, &words))
        }
        "scancel" => call_daemon(command, &words, !may_send_signal(&words)).await,
        _ => call_daemon(command, &words, true).await,
    }
}
