//! The drop-in `srun`. Inside a job it starts a step. Outside a job it becomes Slurm's own srun
//! where it can, and otherwise submits a new job that runs the command as its only step.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use onequeue_api::Submission;
use onequeue_shims::Output;
use onequeue_shims::srun::{self, Request};
use onequeue_spool::steps::LAUNCHER;

use super::{call_daemon, environment, fallback, finish, real, sbatch, to_strings, try_daemon};
use crate::client::ClientError;
use crate::commands::run;
use crate::commands::site_options::with_joined_values;
use crate::commands::submission::{CommandLine, read_within};
use crate::error::Error;
use crate::terminal;

const MAX_INPUT_BYTES: usize = 2 << 20;
/// If a pipe on stdin has no data after this long, we assume that nobody writes to it.
const INPUT_WAIT: Duration = Duration::from_millis(500);

/// True inside a Onequeue job on a scheduler other than Slurm. Only Slurm sets `SLURM_JOB_UID`.
pub fn is_job_on_other_scheduler() -> bool {
    let has = |name| std::env::var_os(name).is_some();
    has("ONEQUEUE_JOB_ID") && has("SLURM_JOB_ID") && !has("SLURM_JOB_UID") && !has(real::JOB_CONF)
}

/// Returns the job's script, with any data that was piped to stdin embedded in it.
fn script() -> Result<Vec<u8>, Output> {
    let stdin = io::stdin();
    let mut ready = [PollFd::new(std::os::fd::AsFd::as_fd(&stdin), PollFlags::POLLIN)];
    let has_input = !stdin.is_terminal()
        && PollTimeout::try_from(INPUT_WAIT).is_ok_and(|wait| poll(&mut ready, wait) == Ok(1));
    if !has_input && !stdin.is_terminal() {
        terminal::say(
            "srun: warning: no input came at once, so the command gets none; name a file with --input",
        );
    }
    let input = if has_input { read_within(&stdin, MAX_INPUT_BYTES) } else { Ok(Vec::new()) };
    let input = input.map_err(|error| {
        Output::failure(format_args!("srun: error: the input cannot be read: {error}"))
    })?;
    if input.len() > MAX_INPUT_BYTES {
        return Err(Output::failure(format_args!(
            "srun: error: the input is past the limit of {} MiB; name a file with --input",
            MAX_INPUT_BYTES >> 20
        )));
    }
    let redirect = match input.is_empty() {
        true => String::new(),
        false => format!(" < <(base64 -d <<<{})", BASE64_STANDARD.encode(input)),
    };
    Ok(format!("#!/bin/bash\nexec srun \"$@\"{redirect}\n").into())
}

pub async fn srun(words: &[OsString]) -> Result<u8, Error> {
    if is_job_on_other_scheduler() {
        return finish(real::exec(
            "srun",
            Command::new("/bin/bash").args(["--norc", "-pc", LAUNCHER, "srun"]).args(words),
        ));
    } else if std::env::var_os("SLURM_JOB_ID").is_some() {
        return finish(real::exec_first_on_path("srun", words));
    }
    let words = &with_joined_values(words, srun::doubtful_option).await;
    let (job, step, command) = match srun::read(&to_strings(words), &environment()) {
        Ok(Request::Job { job, step, command_words }) => {
            (job, step, &words[words.len() - command_words..])
        }
        Ok(Request::Real | Request::InOtherJob) => return call_daemon("srun", words, true).await,
        Err(output) => return finish(output),
    };
    let is_onequeues =
        |word: &String| ["--route=", "--job-ids="].iter().any(|own| word.starts_with(own));
    // This returns only if Slurm's own srun cannot be used. The submit then gives its own verdict.
    if !job.iter().any(is_onequeues)
        && let Err(error @ ClientError::Unreached(_)) = try_daemon("srun", words, true).await
    {
        return finish(fallback::run("srun", words, &error).await);
    }
    let options = job
        .into_iter()
        .chain(["--".to_owned()])
        .chain(step)
        .chain(["--".to_owned()])
        .map(OsString::from);
    let Some(line) =
        CommandLine::read("run", &options.chain(command.iter().cloned()).collect::<Vec<_>>())?
    else {
        return Ok(0);
    };
    let (script, client) = match (script(), sbatch::connect("srun").await) {
        (Ok(script), Ok(client)) => (script, client),
        (Err(output), _) | (_, Err(output)) => return finish(output),
    };
    let (mut submission, key) =
        line.into_submission(script, command.first().map(|program| program.display().to_string()))?;
    submission.environment.retain(|name, _| !name.starts_with("SBATCH_"));
    run::follow(&client, Submission { drop_in: true, ..submission }, &key, None).await
}
