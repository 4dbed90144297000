//! `onequeue run`

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use onequeue_api::{ControlRequest, Job, Submission, Verdict};
use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_model::control::JobAction;
use tokio::signal::unix::{SignalKind, signal};

use super::logs::Tail;
use super::site_options::with_joined_values;
use super::submission::{self, CommandLine, usage_error};
use super::terminal_job::{self, Listener};
use crate::client::Client;
use crate::error::Error;
use crate::terminal;

/// The script uses bash, because bash passes exported functions on to the command.
const SCRIPT: &str = "#!/bin/bash\nexec -- \"$@\"\n";

async fn cancel(client: &Client, job: &Job) -> Result<(), Error> {
    let request = ControlRequest { jobs: vec![job.id.to_string()], ..ControlRequest::default() };
    for result in client.control(JobAction::Cancel, &request).await? {
        let recorded =
            if result.verdict == Verdict::Recorded { "the cancel is recorded; " } else { "" };
        terminal::say(&format!("onequeue: {recorded}{}", terminal::summary(&result.job)));
    }
    Ok(())
}

pub async fn run(paths: Paths, words: &[OsString], json: bool) -> Result<u8, Error> {
    let words = with_joined_values(words, CommandLine::doubtful_option).await;
    let Some(mut line) = CommandLine::read("run", &words)? else { return Ok(0) };
    if line.take("json").is_some() || json {
        return Err(usage_error(
            "run prints the job's own output, not JSON",
            "use 'onequeue submit --json'",
        ));
    }
    let has_terminal = line.take("pty").is_some();
    if has_terminal && line.operands.is_empty() {
        line.operands.push(std::env::var_os("SHELL").unwrap_or("/bin/bash".into()));
    }
    let (None, Some(program)) = (line.take("wrap"), line.operands.first()) else {
        return Err(usage_error(
            "run takes a command after its options",
            "write, for example, 'onequeue run -- hostname'",
        ));
    };
    let name = program.display().to_string();
    let script = if has_terminal { terminal_job::SCRIPT } else { SCRIPT };
    let (mut submission, key) = line.into_submission(script.into(), Some(name))?;
    let listener =
        if has_terminal { Some(Listener::for_job(&mut submission).await?) } else { None };
    follow(&Client::connect(paths).await?, submission, &key, listener).await
}

/// Submits the job, and streams its output or its terminal until it ends. A signal cancels the job.
pub async fn follow(
    client: &Client,
    submission: Submission,
    key: &str,
    listener: Option<Listener>,
) -> Result<u8, Error> {
    // From here on, a signal is queued instead of ending the process, until there is a job to
    // cancel.
    let listen = |kind| signal(kind).map_err(|error| Problem::new(error, "use 'onequeue submit'"));
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hang_up = listen(SignalKind::hangup())?;
    let submission = Submission { keep_output: true, ..submission };
    let job = submission::send(client, &submission, key).await?.job;
    let mut tail = Tail::new(client, &job);
    let follow = async {
        if let Some(listener) = listener {
            listener.attend(client, &job).await?;
        }
        tail.follow().await
    };
    let result = tokio::select! {
        followed = follow => match followed {
            Ok((job, read_error)) => {
                if let Some(problem) = read_error { terminal::report("warning", &problem); }
                return Ok(submission::report_outcome(&job));
            }
            Err(Error::BrokenPipe) => Err(Error::BrokenPipe),
            Err(error) => {
                terminal::say(&format!("note: job {} was not cancelled", job.id));
                return Err(error);
            }
        },
        _ = hang_up.recv(), if io::stdout().is_terminal() => Ok(129),
        _ = interrupt.recv() => Ok(130),
        _ = terminate.recv() => Ok(143),
    };
    drop(tail);
    cancel(client, &job).await?;
    result
}
