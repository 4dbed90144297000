//! The drop-in `sbatch`. Its stdout has the job's id and nothing else.

use std::ffi::OsString;

use jiff::tz::TimeZone;
use onequeue_api::{StartEstimate, Submission};
use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_shims::{Output, UNREACHABLE, harmless, usage};
use onequeue_slurm_syntax::sbatch;

use super::fallback::{self, BatchJob};
use super::{finish, heterogeneous};
use crate::client::{Client, ClientError};
use crate::commands::site_options::with_joined_values;
use crate::commands::submission::{self, CommandLine};
use crate::commands::submit;
use crate::commands::wait::await_showing;
use crate::error::Error;
use crate::terminal;

/// Slurm's exit code for a wrong option.
const USAGE_ERROR: u8 = 255;

/// Returns Slurm's wording for a rejection, which users and workflow tools search for.
fn slurm_wording(problem: &Problem) -> Option<&'static str> {
    let text = [problem.message.clone(), problem.details.join(" ")].join(" ");
    let wordings = [
        ("the dependency cannot be kept", "Job dependency problem"),
        ("--dependency is wrong", "Job dependency problem"),
        ("no such partition", "Invalid partition name specified"),
        ("has a time limit", "Requested time limit is invalid (missing or exceeds some limit)"),
        ("it asks for", "Requested node configuration is not available"),
    ];
    wordings.into_iter().find(|(phrase, _)| text.contains(phrase)).map(|(_, wording)| wording)
}

/// Formats a problem as the error lines of a Slurm command.
pub fn failure(command: &str, problem: &Problem, code: u8) -> Output {
    let lines = [problem.to_string()]
        .into_iter()
        .chain(problem.details.iter().map(|detail| format!("  {detail}")));
    let lines = lines.chain([problem.hint.clone()]).chain(
        slurm_wording(problem).map(|wording| format!("Batch job submission failed: {wording}")),
    );
    let output = lines.fold(Output::default(), |output, line| {
        output.failing(format_args!("{command}: error: {}", harmless(&line)))
    });
    Output { code, ..output }
}

pub async fn try_connect() -> Result<Client, ClientError> {
    Client::connect(Paths::from_environment(false)?).await
}

pub async fn connect(command: &str) -> Result<Client, Output> {
    try_connect().await.map_err(|error| fallback::unreachable(command, &error))
}

/// Formats the reply to `--test-only` as Slurm does.
fn test_only_output(
    StartEstimate { cluster, partition, nodes, cpus, start }: StartEstimate,
) -> Output {
    let start =
        start.map(|time| time.to_zoned_datetime(TimeZone::system()).strftime("%FT%T").to_string());
    let [start, nodes, partition] =
        [start, nodes, partition].map(|field| field.unwrap_or("Unknown".to_owned()));
    let mut output = Output::default();
    output.say(format_args!("sbatch: Job 0 to start at {start} using {cpus} processors on nodes {nodes} in partition {partition}"));
    output.say(format_args!("sbatch: on cluster {cluster}"));
    output
}

/// An `Err` holds the output that ends the command early, which need not be a failure.
async fn submit(words: &[OsString]) -> Result<Result<u8, Error>, Output> {
    let fail_with = |code| {
        move |error| match error {
            Error::Problem(problem) => failure("sbatch", &problem, code),
            Error::BrokenPipe => Output::default(),
        }
    };
    if matches!(words, [only] if only == "-V" || only == "--version") {
        return Err(usage("sbatch", "version", ""));
    }
    let words = with_joined_values(words, CommandLine::doubtful_option).await;
    let Some(line) = CommandLine::read("submit", &words).map_err(fail_with(USAGE_ERROR))? else {
        return Ok(Ok(0));
    };
    let (mut components, mut line) = heterogeneous::split(line).map_err(fail_with(USAGE_ERROR))?;
    let operands = line.operands.clone();
    let given = line.options().to_vec();
    let (script, name) = submit::script(&mut line).map_err(fail_with(1))?;
    if !components.is_empty() || sbatch::components("", &script).is_ok_and(|parts| parts.len() > 1)
    {
        components.push(line.words());
        return Err(heterogeneous::submit(components, &script, operands).await?);
    }
    let is_test = line.take("test-only").is_some();
    let (submission, key) = line.into_submission(script, name).map_err(fail_with(1))?;
    let submission = Submission { drop_in: true, ..submission };
    let Submission { script, script_name, environment, options, .. } = &submission;
    let batch =
        sbatch::read(script_name.as_deref().unwrap_or("script"), script, environment, options)
            .map_err(|error| {
                let code = if error.is_in_options() { USAGE_ERROR } else { 1 };
                let problem = Problem::from(error);
                // Slurm's controller, not sbatch, rejects a bad dependency, so Slurm exits with 1
                // here.
                failure(
                    "sbatch",
                    &problem,
                    if slurm_wording(&problem).is_some() { 1 } else { code },
                )
            })?;
    let has_option = |name: &str| batch.given.iter().any(|option| option.name == name);

    let job = BatchJob { words: &words, given, operands, submission: &submission };
    let client = match try_connect().await {
        Ok(client) => client,
        Err(error) => return Err(fallback::sbatch(job, &error).await),
    };
    if is_test {
        return Err(client
            .forecast(&submission)
            .await
            .map_or_else(|problem| failure("sbatch", &problem, 1), test_only_output));
    }
    let submitted = match client.submit(&submission, &key).await {
        Ok(submitted) => submitted,
        Err(error @ ClientError::Unreached(_)) => return Err(fallback::sbatch(job, &error).await),
        Err(ClientError::Unanswered(problem)) => {
            return Err(failure("sbatch", &problem, 1).failing(format_args!(
                "sbatch: error: Batch job submission failed: {UNREACHABLE}"
            )));
        }
        Err(ClientError::Failed(problem)) => {
            let is_usage_error = problem.message.contains("unrecognized option");
            return Err(failure("sbatch", &problem, if is_usage_error { USAGE_ERROR } else { 1 }));
        }
    };
    submitted
        .messages
        .iter()
        .for_each(|line| terminal::say(&format!("sbatch: {}", harmless(line))));
    if !has_option("quiet") {
        for warning in &submitted.warnings {
            let warning = Problem::from(warning.clone()).to_string();
            terminal::say(&format!("sbatch: warning: {}", harmless(&warning)));
        }
    }
    Ok(async {
        if has_option("parsable") || !has_option("quiet") {
            terminal::print_line(&format!(
                "{}{}",
                if has_option("parsable") { "" } else { "Submitted batch job " },
                submitted.job.id
            ))?;
        }
        let mut jobs = [submitted.job];
        if !submitted.wait {
            return Ok(0);
        }
        await_showing(&client, &mut jobs, None, None).await?;
        Ok(submission::exit_code(&jobs[0]))
    }
    .await)
}

pub async fn sbatch(words: &[OsString]) -> Result<u8, Error> {
    submit(words).await.unwrap_or_else(finish)
}
