//! Implements [`JobFiles`] on a runner: sends each call as a [`FileOp`], and parses the answer.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::lifecycle::SpoolView;
use onequeue_model::{Bytes, Request, SubmissionId};
use onequeue_spool::{Chunk, FileOp, JobFiles, JobFilesFactory, Login, directory, random_id};

use crate::{Runner, Runners};

/// A remote shell gets through this many directories within the deadline.
const DIRECTORIES_AT_ONCE: usize = 100;

pub(crate) fn garbled() -> io::Error {
    io::Error::other("the answer about it is garbled")
}

fn items(answer: &[u8], count: usize) -> io::Result<Vec<String>> {
    let items: Vec<_> =
        String::from_utf8_lossy(answer).split_terminator('\0').map(str::to_owned).collect();
    if items.len() == count { Ok(items) } else { Err(garbled()) }
}

impl JobFilesFactory for Runners {
    fn job_files(
        &self,
        uid: Option<u32>,
        host: Option<&str>,
        deadline: Duration,
    ) -> Arc<dyn JobFiles> {
        Arc::new(self.get(uid, host, deadline))
    }
}

#[async_trait]
impl JobFiles for Runner {
    async fn login(&self) -> io::Result<Login> {
        match &self.connection {
            Some(connection) => connection.open(self).await,
            None => self.login_here().await,
        }
    }

    async fn stage(&self, dirs: Vec<PathBuf>, request: &Request) -> io::Result<Vec<Gate>> {
        let script = request.script.clone();
        let count = dirs.len();
        let environment = Bytes(directory::environment_file(request));
        let answer = self.work(FileOp::Stage { dirs, script, environment }).await?;
        Ok(items(&answer, count)?.iter().map(|text| directory::gate(text)).collect())
    }

    async fn append(&self, dir: PathBuf, index: usize, entry: Entry) -> io::Result<bool> {
        let text = entry.to_text(&random_id());
        let answer = self.work(FileOp::Link { dir, index, text: text.clone() }).await?;
        Ok(items(&answer, 1)? == [text])
    }

    async fn close_for_cancel(
        &self,
        dir: PathBuf,
        index: usize,
        attempt: &SubmissionId,
    ) -> io::Result<bool> {
        let text = Entry::cancel_text(attempt, &random_id());
        let answer = self.work(FileOp::Link { dir, index, text: text.clone() }).await?;
        Ok(items(&answer, 1)? == [text])
    }

    async fn list(&self, dir: PathBuf) -> io::Result<Vec<String>> {
        let answer = self.work(FileOp::List(dir)).await?;
        Ok(String::from_utf8_lossy(&answer).split_terminator('\0').map(str::to_owned).collect())
    }

    async fn replace_each(&self, files: Vec<(PathBuf, String)>) -> io::Result<()> {
        for some in files.chunks(DIRECTORIES_AT_ONCE) {
            let some = some.iter().map(|(path, text)| (path.clone(), text.as_str().into()));
            self.work(FileOp::ReplaceEach(some.collect())).await?;
        }
        Ok(())
    }

    async fn link_each(&self, links: Vec<(PathBuf, String)>) -> io::Result<Vec<String>> {
        let mut found = Vec::new();
        for some in links.chunks(DIRECTORIES_AT_ONCE) {
            found.extend(items(&self.work(FileOp::LinkEach(some.to_vec())).await?, some.len())?);
        }
        Ok(found)
    }

    async fn append_each(&self, entries: Vec<(PathBuf, usize, Entry)>) -> io::Result<Vec<bool>> {
        let link = |(dir, index, entry): (PathBuf, usize, Entry)| {
            (directory::gate_entry(&dir, index), entry.to_text(&random_id()))
        };
        let links: Vec<_> = entries.into_iter().map(link).collect();
        let found = self.link_each(links.clone()).await?;
        Ok(links.iter().zip(found).map(|((_, text), found)| *text == found).collect())
    }

    async fn inspect(&self, dirs: Vec<(PathBuf, SubmissionId)>) -> Vec<SpoolView> {
        let mut views = Vec::new();
        for some in dirs.chunks(DIRECTORIES_AT_ONCE) {
            match self
                .work(FileOp::Look(some.to_vec()))
                .await
                .and_then(|answer| items(&answer, directory::ITEMS * some.len()))
            {
                Ok(items) => views.extend(items.as_chunks().0.iter().map(directory::view)),
                Err(error) => {
                    views.resize(dirs.len(), SpoolView::Unreadable(error.to_string()));
                    break;
                }
            }
        }
        views
    }

    async fn deliver(&self, dir: PathBuf, run: String, text: &str, to: PathBuf) -> io::Result<()> {
        self.work(FileOp::Deliver { dir, run, text: text.into(), to }).await.map(drop)
    }

    async fn remove_directory(&self, dir: PathBuf) -> io::Result<()> {
        let fault = items(&self.work(FileOp::CleanUp(vec![dir])).await?, 1)?.concat();
        if fault.is_empty() { Ok(()) } else { Err(io::Error::other(fault)) }
    }

    async fn clean_up(&self, dirs: Vec<PathBuf>) -> Vec<bool> {
        let mut gone = Vec::new();
        for some in dirs.chunks(DIRECTORIES_AT_ONCE) {
            let answer = self.work(FileOp::CleanUp(some.to_vec())).await;
            let Ok(faults) = answer.and_then(|answer| items(&answer, some.len())) else { break };
            gone.extend(faults.iter().map(String::is_empty));
        }
        gone
    }

    async fn remove_files(&self, files: Vec<PathBuf>) -> io::Result<()> {
        self.work(FileOp::Remove(files)).await.map(drop)
    }

    async fn check_directory(&self, path: PathBuf) -> io::Result<()> {
        self.work(FileOp::Enter(path)).await.map(drop)
    }

    async fn stamp(&self, path: PathBuf) -> io::Result<String> {
        Ok(items(&self.work(FileOp::Stamp(path)).await?, 1)?.concat())
    }

    async fn read(&self, path: PathBuf, offset: u64, limit: u64) -> io::Result<Chunk> {
        let answer = self.work(FileOp::Read { path, offset, limit }).await?;
        let mut parts = answer.splitn(3, |byte| *byte == 0);
        let mut number =
            |radix| u64::from_str_radix(str::from_utf8(parts.next()?).ok()?, radix).ok();
        let (size, mode) = number(10).zip(number(8)).ok_or_else(garbled)?;
        Ok(Chunk {
            bytes: parts.next().ok_or_else(garbled)?.to_vec(),
            size,
            mode: mode as u32 & 0o777,
        })
    }

    async fn write(
        &self,
        draft: PathBuf,
        bytes: Vec<u8>,
        path: PathBuf,
        mode: Option<u32>,
    ) -> io::Result<()> {
        self.work(FileOp::Write { draft, bytes: Bytes(bytes), path, mode }).await.map(drop)
    }
}
