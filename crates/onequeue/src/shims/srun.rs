//! The drop-in `srun`: a step inside a job, and outside one a job whose one step is the command.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use onequeue_adapters::steps::LAUNCHER;
use onequeue_api::Submission;
use onequeue_shims::Output;
use onequeue_shims::srun::{self, Request};

use super::{ask, environment, finish, real, sbatch, texts};
use crate::commands::run;
use crate::commands::submission::{CommandLine, read_within};
use crate::error::Error;

const MAX_INPUT_BYTES: usize = 2 << 20;
/// A pipe that has nothing by then is taken to be one that nobody writes to.
const INPUT_WAIT: Duration = Duration::from_millis(500);

/// Whether this is a job of Onequeue's on another scheduler, where its id is the only one.
pub fn is_off_slurm() -> bool {
    std::env::var_os("ONEQUEUE_JOB_ID")
        .is_some_and(|id| Some(id) == std::env::var_os("SLURM_JOB_ID"))
}

/// The job's script, which carries what is piped in.
fn script() -> Result<Vec<u8>, Output> {
    let stdin = io::stdin();
    let mut ready = [PollFd::new(std::os::fd::AsFd::as_fd(&stdin), PollFlags::POLLIN)];
    let has_input = !stdin.is_terminal()
        && PollTimeout::try_from(INPUT_WAIT).is_ok_and(|wait| poll(&mut ready, wait) == Ok(1));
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
    let feed = match input.is_empty() {
        true => String::new(),
        false => format!(" < <(base64 -d <<<{})", BASE64_STANDARD.encode(input)),
    };
    Ok(format!("#!/bin/bash\nexec srun \"$@\"{feed}\n").into())
}

pub async fn srun(words: &[OsString]) -> Result<u8, Error> {
    if is_off_slurm() {
        return finish(real::exec(
            "srun",
            Command::new("/bin/bash").args(["--norc", "-pc", LAUNCHER, "srun"]).args(words),
        ));
    } else if std::env::var_os("SLURM_JOB_ID").is_some() {
        return finish(real::run_here("srun", words));
    }
    let (job, step, command) = match srun::read(&texts(words), &environment()) {
        Ok(Request::Job { job, step, command_words }) => {
            (job, step, &words[words.len() - command_words..])
        }
        Ok(Request::Real) => return ask("srun", words, true).await,
        Err(output) => return finish(output),
    };
    let all = job
        .into_iter()
        .chain(["--".to_owned()])
        .chain(step)
        .chain(["--".to_owned()])
        .map(OsString::from);
    let Some(line) =
        CommandLine::read("run", &all.chain(command.iter().cloned()).collect::<Vec<_>>())?
    else {
        return Ok(0);
    };
    let (script, client) = match (script(), sbatch::connect("srun").await) {
        (Ok(script), Ok(client)) => (script, client),
        (Err(output), _) | (_, Err(output)) => return finish(output),
    };
    let (mut submission, key) =
        line.into_submission(script, command.first().map(|it| it.display().to_string()))?;
    submission.environment.retain(|name, _| !name.starts_with("SBATCH_"));
    run::follow(&client, Submission { drop_in: true, ..submission }, &key).await
}
