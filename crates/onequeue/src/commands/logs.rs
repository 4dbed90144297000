//! `onequeue logs`, and the output streaming that `onequeue run` also uses.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use nix::unistd::{User, geteuid};
use onequeue_api::{Job, LogQuery, Stream};
use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_model::text::is_control;

use crate::client::Client;
use crate::error::Error;
use crate::progress::Progress;
use crate::terminal;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Copies a job's stdout and stderr to this process's stdout and stderr.
pub struct Tail<'a> {
    client: &'a Client,
    id: u64,
    /// True if the job is another user's. Its control codes are then replaced before they reach a
    /// terminal.
    is_other_users: bool,
    streams: [LogQuery; 2],
    progress: Progress,
}

fn without_controls(bytes: &[u8]) -> Vec<u8> {
    let unsafe_char = |c| is_control(c) && !matches!(c, '\n' | '\t');
    String::from_utf8_lossy(bytes)
        .replace("\r\n", "\n")
        .replace(unsafe_char, "\u{fffd}")
        .into_bytes()
}

fn write(
    mut output: impl Write + IsTerminal,
    bytes: &[u8],
    is_other_users: bool,
) -> io::Result<()> {
    match is_other_users && output.is_terminal() {
        true => output.write_all(&without_controls(bytes))?,
        false => output.write_all(bytes)?,
    }
    output.flush()
}

impl<'a> Tail<'a> {
    pub fn new(client: &'a Client, job: &Job) -> Self {
        let is_own = || {
            User::from_uid(geteuid())
                .is_ok_and(|user| user.is_some_and(|user| user.name == job.user))
        };
        let streams = [Stream::Stdout, Stream::Stderr].map(|stream| LogQuery { stream, offset: 0 });
        let is_other_users = !is_own();
        Self { client, id: job.id, is_other_users, streams, progress: Progress::default() }
    }

    /// Copies the output that exists now. Returns true if there was any new output.
    async fn catch_up(&mut self) -> Result<bool, Error> {
        let mut has_new_output = false;
        for query in &mut self.streams {
            // Stop at the size that the first reply gives, or a job that never pauses would keep
            // this loop going forever.
            let mut end = u64::MAX;
            while query.offset < end {
                let (bytes, size) = self.client.logs(self.id, query).await?;
                end = end.min(size);
                if size < query.offset {
                    // The file has shrunk, so a new run of the job has overwritten it.
                    query.offset = 0;
                } else if bytes.is_empty() {
                    break;
                } else {
                    self.progress.clear();
                    let written = match query.stream {
                        Stream::Stdout => write(io::stdout(), &bytes, self.is_other_users),
                        Stream::Stderr => write(io::stderr(), &bytes, self.is_other_users),
                    };
                    written.map_err(Error::from_output)?;
                    query.offset += bytes.len() as u64;
                    has_new_output = true;
                }
            }
        }
        Ok(has_new_output)
    }

    /// Copies output until the job ends. Returns the job, and the problem if its last output could
    /// not be read.
    pub async fn follow(&mut self) -> Result<(Job, Option<Problem>), Error> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            // Get the state first, because only output that is read after the job's end is
            // complete.
            let job = self.client.wait(self.id, pause).await?;
            let (has_new_output, read_error) = match self.catch_up().await {
                Ok(has_new_output) => (has_new_output, None),
                Err(Error::Problem(problem)) => (false, Some(problem)),
                Err(error) => return Err(error),
            };
            pause = if has_new_output { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            match read_error {
                _ if job.state.is_final() => {
                    self.progress.clear();
                    return Ok((job, read_error));
                }
                Some(problem) => self.progress.show(problem.message),
                None if job.stale || job.state != onequeue_model::State::Running => {
                    self.progress.show(terminal::summary(&job));
                }
                None => self.progress.clear(),
            }
        }
    }
}

pub async fn logs(paths: Paths, id: &str, follow: bool, json: bool) -> Result<u8, Error> {
    if json {
        let hint = "'onequeue show ID --json' gives the paths of its files";
        return Err(Problem::new("a job's output has no JSON form", hint).into());
    }
    let client = Client::connect(paths).await?;
    let mut job = client.show(id).await?.job;
    let mut tail = Tail::new(&client, &job);
    if follow {
        let (ended, read_error) = tail.follow().await?;
        if let Some(problem) = read_error {
            return Err(problem.into());
        }
        job = ended;
    } else {
        tail.catch_up().await?;
    }
    if job.started_at.is_none() && tail.streams.iter().all(|query| query.offset == 0) {
        terminal::say(&format!("note: the job has not started; {}", terminal::summary(&job)));
    }
    Ok(0)
}
