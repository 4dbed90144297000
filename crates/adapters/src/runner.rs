//! The one door to a cluster's commands and to the user's files there. Each call has a deadline,
//! so a hung file system is an error like a hung scheduler.

use std::fs::OpenOptions;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use onequeue_model::advance::SpoolView;
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::{Request, Token};

use crate::process::{self, Command, Output, RunError};
use crate::spool;

#[derive(Clone, Debug)]
pub struct Runner {
    pub deadline: Duration,
}

/// Part of a file.
#[derive(Debug, Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// The whole file's.
    pub size: u64,
}

impl Runner {
    pub(crate) async fn run(&self, command: &Command) -> Result<Output, RunError> {
        process::run(command, self.deadline).await
    }

    pub(crate) async fn files<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        process::blocking(self.deadline, work).await
    }

    /// Makes the directories of jobs that share a script and an environment. Returns their gates.
    pub async fn stage(&self, dirs: Vec<PathBuf>, request: &Request) -> io::Result<Vec<Gate>> {
        let (script, environment) = (request.script.clone(), spool::environment_file(request));
        self.files(move || spool::stage(&dirs, &script, &environment)).await
    }

    /// Adds an entry to a gate. Returns false if another took that place.
    pub async fn append(&self, dir: PathBuf, index: usize, entry: Entry) -> io::Result<bool> {
        self.files(move || spool::append(&dir, index, &entry)).await
    }

    /// Removes one job's directory, after which its gate lets nothing through.
    pub async fn remove_directory(&self, dir: PathBuf) -> io::Result<()> {
        self.files(move || spool::clean_up(&dir)).await
    }

    /// Looks into each directory, for the copy named with it.
    pub async fn inspect(&self, dirs: Vec<(PathBuf, Token)>) -> Vec<SpoolView> {
        let count = dirs.len();
        let views =
            move || Ok(dirs.iter().map(|(dir, token)| spool::inspect(dir, token)).collect());
        let unreadable = |error: io::Error| vec![SpoolView::Unreadable(error.to_string()); count];
        self.files(views).await.unwrap_or_else(unreadable)
    }

    /// Adds the scheduler's messages to a job's output file, once for each `run`.
    pub async fn deliver(
        &self,
        dir: PathBuf,
        run: String,
        text: String,
        to: PathBuf,
    ) -> io::Result<()> {
        self.files(move || spool::deliver(&dir, &run, &text, &to)).await
    }

    /// Removes jobs' directories. Returns for each whether it is gone.
    pub async fn clean_up(&self, dirs: Vec<PathBuf>) -> Vec<bool> {
        let cleaned = move || Ok(dirs.iter().map(|dir| spool::clean_up(dir).is_ok()).collect());
        self.files(cleaned).await.unwrap_or_default()
    }

    pub async fn remove_files(&self, files: Vec<PathBuf>) -> io::Result<()> {
        self.files(move || {
            files.iter().try_for_each(|f| spool::unless_gone(std::fs::remove_file(f)))
        })
        .await
    }

    /// Fails unless the path is a directory.
    pub async fn check_directory(&self, path: PathBuf) -> io::Result<()> {
        self.files(move || path.join(".").metadata().map(drop)).await
    }

    /// Up to `limit` bytes of a job's output, from `offset`.
    pub async fn read(&self, path: PathBuf, offset: u64, limit: u64) -> io::Result<Chunk> {
        self.files(move || {
            let mut file = spool::open_regular(OpenOptions::new().read(true), &path)?;
            let mut chunk = Chunk { bytes: Vec::new(), size: file.metadata()?.len() };
            file.seek(SeekFrom::Start(offset.min(chunk.size)))?;
            file.take(limit).read_to_end(&mut chunk.bytes)?;
            Ok(chunk)
        })
        .await
    }
}
