//! What the drop-in commands do when no daemon can be reached: they run Slurm's own command where that
//! is safe, and otherwise fail with the reason.
//!
//! | Module | What it does |
//! |---|---|
//! | `refusal` | Names every reason for which a command does not fall through. |
//! | `site` | Decides which cluster a command may go to. |
//! | `new_job` | Decides whether a new job may go straight to Slurm. |
//! | `identify` | Decides which of Slurm's jobs an id means, and what may be done to them. |
//! | `host`, `slurm` | Gather the facts for those decisions, from this host's files and from Slurm. |
//! | `submit`, `control` | Carry out the commands. |
//!
//! The first four do no I/O.

mod control;
mod host;
mod identify;
mod new_job;
mod refusal;
mod site;
mod slurm;
mod submit;
#[cfg(test)]
mod tests;

use std::ffi::OsString;

use onequeue_shims::{Output, harmless};

pub use self::refusal::Refusal;
pub use self::submit::BatchJob;
use crate::client::ClientError;
use crate::terminal;

/// Fails a command that got no answer from the daemon.
pub fn unreachable(command: &str, error: &ClientError) -> Output {
    let problem = error.problem();
    Output::unreachable(command, format_args!("{problem}; {}", problem.hint))
}

/// Like [`unreachable`], and says why the command did not fall through.
pub fn refuse(command: &str, error: &ClientError, refusal: &Refusal) -> Output {
    let output = unreachable(command, error);
    match refusal {
        Refusal::OtherFailure => output,
        _ => output.failing(format_args!(
            "{command}: Slurm's own {command} cannot be used instead, because {}",
            harmless(&refusal.to_string())
        )),
    }
}

fn announce(command: &str, cluster: &str) {
    terminal::say(&format!(
        "{command}: warning: Onequeue's daemon cannot be reached, so Slurm's own {command} is used, on {cluster}"
    ));
}

/// Runs a command other than `sbatch` after this error. This process may become the real command.
pub async fn run(command: &str, words: &[OsString], error: &ClientError) -> Output {
    let result = async {
        refusal::check_unsent(error)?;
        refusal::check_command(command)?;
        let site = host::read_site()?;
        match command {
            "scancel" => control::scancel(&site, words).await,
            "scontrol" => control::scontrol(&site, words).await,
            "sinfo" => control::sinfo(&site, words),
            _ => submit::allocate(&site, command, words).await,
        }
    };
    result.await.unwrap_or_else(|refusal| refuse(command, error, &refusal))
}

/// Submits a job after this error.
pub async fn sbatch(job: BatchJob<'_>, error: &ClientError) -> Output {
    let result = async {
        refusal::check_unsent(error)?;
        submit::sbatch(&host::read_site()?, job).await
    };
    result.await.unwrap_or_else(|refusal| refuse("sbatch", error, &refusal))
}
