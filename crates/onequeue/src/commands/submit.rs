//! `onequeue submit`

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};

use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_slurm_syntax::sbatch::{self, MAX_SCRIPT_BYTES};

use super::site_options::with_joined_values;
use super::submission::{self, CommandLine, read_within, usage_error};
use super::wait::await_all;
use crate::client::Client;
use crate::error::Error;
use crate::terminal;

/// Removes the script from the command line, and returns the script's text and name.
pub fn script(line: &mut CommandLine) -> Result<(Vec<u8>, Option<String>), Error> {
    let file = (!line.operands.is_empty()).then(|| line.operands.remove(0));
    let (read, name) = match (line.take("wrap"), file) {
        (Some(_), Some(file)) => {
            let message = format!("'{}' cannot be given together with --wrap", file.display());
            return Err(usage_error(
                message,
                "quote the whole command: --wrap 'COMMAND ARGUMENTS'",
            ));
        }
        (Some(command), None) if command.trim().is_empty() => {
            return Err(usage_error("the command of --wrap is empty", "write --wrap 'COMMAND'"));
        }
        (Some(command), None) => (Ok(sbatch::wrap(command.as_bytes())), Some("wrap".to_owned())),
        (None, Some(file)) if file != "-" => {
            let read = File::open(&file).and_then(|file| read_within(file, MAX_SCRIPT_BYTES));
            (read, Some(file.display().to_string()))
        }
        (None, _) => {
            if io::stdin().is_terminal() {
                terminal::say("note: no script is named, so type it here and end it with Ctrl-D");
            }
            (read_within(io::stdin(), MAX_SCRIPT_BYTES), None)
        }
    };
    let unreadable = |error| {
        let hint = "name a batch script; to run a command, use --wrap 'COMMAND'";
        Problem::new(format!("the script cannot be read: {error}"), hint)
            .at(name.as_deref().unwrap_or("stdin"))
    };
    Ok((read.map_err(unreadable)?, name))
}

pub async fn submit(paths: Paths, words: &[OsString], json: bool) -> Result<u8, Error> {
    let words = with_joined_values(words, CommandLine::doubtful_option).await;
    let Some(mut line) = CommandLine::read("submit", &words)? else { return Ok(0) };
    let json = line.take("json").is_some() || json;
    if line.take("test-only").is_some() {
        let hint = "give it to the sbatch that 'onequeue shims install DIR' makes";
        return Err(usage_error("--test-only is not supported by this command", hint));
    }
    let (script, name) = script(&mut line)?;
    let (submission, key) = line.into_submission(script, name)?;
    let client = Client::connect(paths).await?;
    let submitted = submission::send(&client, &submission, &key).await?;
    let job = &submitted.job;

    let printed = if json {
        terminal::print_json(&submitted)
    } else {
        terminal::print_line(&job.id.to_string())
    };
    printed.inspect_err(|_| terminal::say(&format!("note: the job is queued, as {}", job.id)))?;
    if submitted.wait {
        let mut jobs = [submitted.job];
        await_all(&client, &mut jobs, None).await?;
        return Ok(submission::report_outcome(&jobs[0]));
    }
    let is_placed =
        job.tasks.is_some() || job.copies.iter().any(|attempt| attempt.native_id.is_some());
    if !is_placed && !submission.no_wait {
        terminal::say(&format!(
            "note: the job is recorded, and no scheduler has it yet; {}",
            terminal::summary(job)
        ));
    }
    Ok(0)
}
