//! `onequeue logs`, and the streaming that `run` shares.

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

/// Copies a job's stdout and stderr to this process's.
pub struct Tail<'a> {
    client: &'a Client,
    id: u64,
    /// The output is another user's, so a terminal gets it without its control codes.
    foreign: bool,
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

fn write(mut to: impl Write + IsTerminal, bytes: &[u8], foreign: bool) -> io::Result<()> {
    match foreign && to.is_terminal() {
        true => to.write_all(&without_controls(bytes))?,
        false => to.write_all(bytes)?,
    }
    to.flush()
}

impl<'a> Tail<'a> {
    pub fn new(client: &'a Client, job: &Job) -> Self {
        let is_own =
            || User::from_uid(geteuid()).is_ok_and(|me| me.is_some_and(|me| me.name == job.user));
        let streams = [Stream::Stdout, Stream::Stderr].map(|stream| LogQuery { stream, offset: 0 });
        let foreign = !is_own();
        Self { client, id: job.id, foreign, streams, progress: Progress::default() }
    }

    /// Copies what there is now. Returns whether there was any.
    async fn catch_up(&mut self) -> Result<bool, Error> {
        let mut any = false;
        for part in &mut self.streams {
            // The size when it was first asked, so that a job that never pauses is not chased.
            let mut end = u64::MAX;
            while part.offset < end {
                let (bytes, size) = self.client.logs(self.id, part).await?;
                end = end.min(size);
                if size < part.offset {
                    // A new run has started the file afresh.
                    part.offset = 0;
                } else if bytes.is_empty() {
                    break;
                } else {
                    self.progress.clear();
                    let written = match part.stream {
                        Stream::Stdout => write(io::stdout(), &bytes, self.foreign),
                        Stream::Stderr => write(io::stderr(), &bytes, self.foreign),
                    };
                    written.map_err(Error::of_output)?;
                    part.offset += bytes.len() as u64;
                    any = true;
                }
            }
        }
        Ok(any)
    }

    /// Copies until the job ends, and returns it with what kept its last output from being read.
    pub async fn follow(&mut self) -> Result<(Job, Option<Problem>), Error> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            // The state comes first: output that is read after the end is complete.
            let job = self.client.wait(self.id, pause).await?;
            let (any, unread) = match self.catch_up().await {
                Ok(any) => (any, None),
                Err(Error::Problem(problem)) => (false, Some(problem)),
                Err(error) => return Err(error),
            };
            pause = if any { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            match unread {
                _ if job.state.is_final() => {
                    self.progress.clear();
                    return Ok((job, unread));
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
        let (ended, unread) = tail.follow().await?;
        unread.map_or(Ok(()), Err)?;
        job = ended;
    } else {
        tail.catch_up().await?;
    }
    if job.started_at.is_none() && tail.streams.iter().all(|part| part.offset == 0) {
        terminal::say(&format!("note: it has not started; {}", terminal::summary(&job)));
    }
    Ok(0)
}
