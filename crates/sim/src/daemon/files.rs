//! The simulated spool, behind the trait that the broker knows it by.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::lifecycle::{SpoolContents, SpoolView};
use onequeue_model::{Request, SubmissionId};
use onequeue_spool::{Chunk, JobFiles, JobFilesFactory, Login};

use super::Operation;
use super::link::Link;
use crate::world::{ClusterId, Look, SpoolError, World};

pub struct Hosts(pub Arc<Link>);

impl JobFilesFactory for Hosts {
    fn job_files(&self, _: Option<u32>, host: Option<&str>, _: Duration) -> Arc<dyn JobFiles> {
        let host = host.and_then(|name| self.0.cluster_named(name));
        Arc::new(Files { link: Arc::clone(&self.0), host })
    }
}

struct Files {
    link: Arc<Link>,
    host: Option<ClusterId>,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn io_error(error: SpoolError) -> io::Error {
    match error {
        SpoolError::Missing => io::Error::new(ErrorKind::NotFound, error),
        SpoolError::Full => io::Error::new(ErrorKind::StorageFull, error),
    }
}

fn view(look: Option<Look>) -> SpoolView {
    look.map_or(SpoolView::Missing, |Look { gate, receipt, log }| {
        SpoolView::Read(SpoolContents { gate, receipt, messages: log, ..SpoolContents::default() })
    })
}

/// Only the jobs' directories are simulated, and no job has files to stage in or out.
fn no_such_file<T>() -> io::Result<T> {
    Err(io_error(SpoolError::Missing))
}

impl Files {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> io::Result<T> {
        self.send(None, work).await
    }

    async fn send<T: Send + 'static>(
        &self,
        operation: Option<Operation>,
        work: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> io::Result<T> {
        let host = self.host;
        let answer = self
            .link
            .call(operation, move |world, reply| world.run_on_host(host, work, reply))
            .await;
        answer.map_err(|error| io::Error::new(ErrorKind::NotConnected, error))
    }
}

#[async_trait]
impl JobFiles for Files {
    async fn login(&self) -> io::Result<Login> {
        let home = match self.host {
            Some(host) => self.run(move |_| format!("/home/on-{host}")).await?,
            None => super::HOME.to_owned(),
        };
        Ok(Login { owner: self.link.user.clone(), home, search_path: None })
    }

    async fn stage(&self, dirs: Vec<PathBuf>, _: &Request) -> io::Result<Vec<Gate>> {
        let stage = move |world: &mut World| -> Result<Vec<Gate>, SpoolError> {
            dirs.iter().map(|dir| world.stage(&text(dir))).collect()
        };
        self.send(Some(Operation::Staging), stage).await?.map_err(io_error)
    }

    async fn append(&self, dir: PathBuf, index: usize, entry: Entry) -> io::Result<bool> {
        let append = move |world: &mut World| world.append(&text(&dir), index, entry);
        self.send(Some(Operation::GateEntry), append).await?.map_err(io_error)
    }

    async fn close_for_cancel(
        &self,
        dir: PathBuf,
        index: usize,
        _: &SubmissionId,
    ) -> io::Result<bool> {
        self.append(dir, index, Entry::Closed).await
    }

    /// The simulated spool keeps no records of jobs, so a search of it finds nothing.
    async fn list(&self, _: PathBuf) -> io::Result<Vec<String>> {
        no_such_file()
    }

    async fn replace_each(&self, _: Vec<(PathBuf, String)>) -> io::Result<()> {
        Ok(())
    }

    async fn link_each(&self, links: Vec<(PathBuf, String)>) -> io::Result<Vec<String>> {
        self.run(|_| links.into_iter().map(|(_, text)| text).collect()).await
    }

    async fn inspect(&self, dirs: Vec<(PathBuf, SubmissionId)>) -> Vec<SpoolView> {
        let count = dirs.len();
        let look = move |world: &mut World| {
            dirs.iter().map(|(dir, id)| view(world.look(&text(dir), id))).collect()
        };
        self.run(look)
            .await
            .unwrap_or_else(|error| vec![SpoolView::Unreadable(error.to_string()); count])
    }

    async fn deliver(&self, _: PathBuf, _: String, _: &str, _: PathBuf) -> io::Result<()> {
        self.run(|_| ()).await
    }

    async fn remove_directory(&self, dir: PathBuf) -> io::Result<()> {
        self.send(Some(Operation::CleanUp), move |world| world.remove_directory(&text(&dir))).await
    }

    async fn clean_up(&self, dirs: Vec<PathBuf>) -> Vec<bool> {
        let count = dirs.len();
        let remove =
            move |world: &mut World| dirs.iter().for_each(|dir| world.remove_directory(&text(dir)));
        self.send(Some(Operation::CleanUp), remove)
            .await
            .map(|()| vec![true; count])
            .unwrap_or_default()
    }

    async fn remove_files(&self, _: Vec<PathBuf>) -> io::Result<()> {
        self.run(|_| ()).await
    }

    async fn check_directory(&self, _: PathBuf) -> io::Result<()> {
        self.run(|_| ()).await
    }

    async fn stamp(&self, _: PathBuf) -> io::Result<String> {
        no_such_file()
    }

    async fn read(&self, _: PathBuf, _: u64, _: u64) -> io::Result<Chunk> {
        no_such_file()
    }

    async fn write(&self, _: PathBuf, _: Vec<u8>, _: PathBuf, _: Option<u32>) -> io::Result<()> {
        no_such_file()
    }
}
