//! The drop-in Slurm commands. Each is a link to this program, which checks the name it was run
//! under.

mod fallback;
mod heterogeneous;
pub mod install;
mod real;
mod sbatch;
mod srun;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Response;
use hyper::body::Bytes;
use jiff::Timestamp;
use onequeue_api::{Call, EXIT_CODE, STDERR_BYTES};
use onequeue_config::Paths;
use onequeue_model::control::JobAction;
use onequeue_shims::{COMMANDS, Environment, Output, is_setting, own_job, scontrol, squeue};
use onequeue_spool::steps::{BIN_VARIABLE, WANTS_REAL};
use tokio::signal::unix::{SignalKind, signal};

pub use self::sbatch::failure;
use crate::client::{self, Client, ClientError};
use crate::commands::site_options::with_joined_values;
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
pub fn finish(Output { stdout, stderr, code, .. }: Output) -> Result<u8, Error> {
    print(stderr.as_bytes(), stdout.as_bytes(), code)
}

/// Returns the output in the daemon's reply, unless the reply names a real command to run.
fn output_of(reply: &Response<Bytes>) -> Option<Output> {
    let number = |name| reply.headers().get(name)?.to_str().ok()?.parse::<usize>().ok();
    let (stderr, stdout) = reply.body().split_at_checked(number(STDERR_BYTES)?)?;
    let [stderr, stdout] = [stderr, stdout].map(|text| String::from_utf8_lossy(text).into_owned());
    Some(Output {
        stdout,
        stderr,
        code: number(EXIT_CODE)?.try_into().unwrap_or(1),
        ..Output::default()
    })
}

/// Has the daemon run the command, or else becomes the real command that the daemon names.
/// `is_repeatable` must be false if a retry could repeat the command's effect.
async fn try_daemon(
    command: &str,
    words: &[OsString],
    is_repeatable: bool,
) -> Result<Output, ClientError> {
    let mut call = Call { arguments: to_strings(words), environment: environment() };
    call.environment.retain(|name, _| is_setting(name));
    let client = Client::unchecked(Paths::from_environment(false)?)?;
    let reply = client.call(command, &call, is_repeatable).await?;
    if let Some(output) = output_of(&reply) {
        return Ok(output);
    }
    Ok(match real::for_cluster(command, client::decode(&reply)?) {
        Ok(mut real) => real::exec(command, &mut real),
        Err(output) => output,
    })
}

/// Like [`try_daemon`], but does without the daemon where that is safe.
async fn ask_daemon(command: &str, words: &[OsString], is_repeatable: bool) -> Output {
    match try_daemon(command, words, is_repeatable).await {
        Ok(output) => output,
        // A node may have no way to the daemon, and Slurm knows the job too.
        Err(_) if is_repeatable && own_job::is_named(&to_strings(words), &environment()) => {
            real::exec_first_on_path(command, words)
        }
        Err(error) => fallback::run(command, words, &error).await,
    }
}

async fn call_daemon(command: &str, words: &[OsString], is_repeatable: bool) -> Result<u8, Error> {
    finish(ask_daemon(command, words, is_repeatable).await)
}

/// Runs `squeue`, again and again if it has `--iterate`.
async fn squeue(words: &[OsString]) -> Result<u8, Error> {
    let query = squeue::Query::read(&to_strings(words), &environment(), "", Timestamp::now());
    loop {
        let code = call_daemon("squeue", words, true).await?;
        let Some(seconds) = query.as_ref().ok().and_then(|query| query.interval) else {
            return Ok(code);
        };
        print(b"", b"\n", 0)?;
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
}

/// Runs `scontrol write batch_script`.
async fn write_script(words: &[OsString], id: &str, file: Option<&str>) -> Result<u8, Error> {
    let output = ask_daemon("scontrol", words, false).await;
    let Some(script) = BASE64_STANDARD.decode(&output.stdout).ok().filter(|_| output.code == 0)
    else {
        return finish(output);
    };
    let file = file.map_or(format!("slurm-{id}.sh"), str::to_owned);
    if file == "-" {
        return print(b"", &script, 0);
    }
    finish(match std::fs::write(&file, script) {
        Ok(()) => Output::of(format!("batch script for job {id} written to {file}\n")),
        Err(error) => Output::failure(format_args!("failed to open file `{file}`: {error}")),
    })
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
    // A job that ends or requeues itself must not depend on the daemon, and keeps its id in Slurm.
    let is_for_itself = || own_job::is_named(&to_strings(&words), &environment());
    match command {
        "squeue" => squeue(&words).await,
        "salloc" => {
            let words = with_joined_values(&words, onequeue_shims::srun::doubtful_option).await;
            call_daemon(command, &words, true).await
        }
        "scancel" if is_for_itself() => finish(real::exec_first_on_path(command, &words)),
        "sbatch" => sbatch::sbatch(&words).await,
        "srun" => srun::srun(&words).await,
        "scontrol" => {
            match scontrol::Query::read(&to_strings(&words), &environment(), Timestamp::now()) {
                Ok(scontrol::Query {
                    request: scontrol::Request::BatchScript(id, file), ..
                }) => write_script(&words, &id, file.as_deref()).await,
                Ok(scontrol::Query { request: scontrol::Request::Control(action, _), .. })
                    if is_for_itself() =>
                {
                    let exact = own_job::with_exact_task(&to_strings(&words), &environment());
                    let exact: Vec<OsString> = exact.into_iter().map(Into::into).collect();
                    finish(real::exec_first_on_path(
                        command,
                        if action == JobAction::Requeue { &exact } else { &words },
                    ))
                }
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
                Err(output) if output.needs_real => call_daemon(command, &words, true).await,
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
