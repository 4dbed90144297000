//! The drop-in Slurm commands: this program under their names.

pub mod install;
mod real;
mod sbatch;
mod srun;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use onequeue_adapters::steps::{BIN_VARIABLE, WANTS_REAL};
use onequeue_api::{Call, EXIT_CODE, STDERR_BYTES};
use onequeue_config::Paths;
use onequeue_shims::{COMMANDS, Environment, Output, is_setting, scontrol};
use tokio::signal::unix::{SignalKind, signal};

pub use self::sbatch::failure;
use crate::client::{self, Client};
use crate::error::Error;

/// The command that this program was called as, if it is one of them.
pub fn called_as() -> Option<&'static str> {
    let name = std::env::args_os().next()?;
    COMMANDS.into_iter().find(|command| Path::new(&name).file_name() == Some(command.as_ref()))
}

fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

fn environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

fn print(stderr: &[u8], stdout: &[u8], code: u8) -> Result<u8, Error> {
    let _ = io::stderr().write_all(stderr);
    io::stdout().write_all(stdout).and_then(|()| io::stdout().flush()).map_err(Error::of_output)?;
    Ok(code)
}

pub fn finish(Output { stdout, stderr, code }: Output) -> Result<u8, Error> {
    print(stderr.as_bytes(), stdout.as_bytes(), code)
}

/// Has the daemon answer. `is_repeatable` is false where a second try could do it twice.
async fn ask(command: &str, words: &[OsString], is_repeatable: bool) -> Result<u8, Error> {
    let mut call = Call { arguments: texts(words), environment: environment() };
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
    let number =
        |name| reply.headers().get(name).and_then(|it| it.to_str().ok()?.parse::<usize>().ok());
    match number(EXIT_CODE)
        .zip(number(STDERR_BYTES).and_then(|it| reply.body().split_at_checked(it)))
    {
        Some((code, (stderr, stdout))) => print(stderr, stdout, code.try_into().unwrap_or(1)),
        None => finish(real::run_aimed(command, client::decode(&reply)?)),
    }
}

pub async fn perform(command: &'static str) -> Result<u8, Error> {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some(passed) = std::env::var(WANTS_REAL).ok().and_then(|count| count.parse().ok()) {
        return finish(real::pass_on(command, &words, passed));
    }
    // A job's own commands know its native id, even where a module has put these before them.
    let of_job = std::env::var_os(BIN_VARIABLE)
        .filter(|bin| !bin.is_empty())
        .map(|bin| Path::new(&bin).join(command));
    if let Some(own) = of_job
        .filter(|it| matches!(command, "srun" | "scontrol" | "sstat" | "sbcast") && it.exists())
    {
        return finish(real::exec(command, std::process::Command::new(own).args(&words)));
    }
    match command {
        "sbatch" => sbatch::sbatch(&words).await,
        "srun" => srun::srun(&words).await,
        "scontrol" => match scontrol::Query::read(&texts(&words), &environment(), Timestamp::now())
        {
            Ok(query) => {
                let changes = matches!(
                    query.request,
                    scontrol::Request::Order(..) | scontrol::Request::Update(..)
                );
                // A job that requeues itself is sent TERM, and must first hear that it has worked.
                let _deaf = (changes && std::env::var_os("ONEQUEUE_JOB_ID").is_some())
                    .then(|| signal(SignalKind::terminate()));
                ask(command, &words, !changes).await
            }
            Err(output) => finish(output),
        },
        "sbcast" | "sstat"
            if std::env::var_os("SLURM_JOB_ID").is_some() && !srun::is_off_slurm() =>
        {
            finish(real::run_here(command, &words))
        }
        "scancel" => {
            ask(
                command,
                &words,
                !texts(&words).iter().any(|it| {
                    it.starts_with("--sig")
                        || it.starts_with('-') && !it.starts_with("--") && it.contains('s')
                }),
            )
            .await
        }
        _ => ask(command, &words, true).await,
    }
}
