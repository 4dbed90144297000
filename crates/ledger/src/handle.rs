//! The handle through which the daemon reads and changes its ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use onequeue_model::usage::tally::Tally;
use onequeue_model::{Event, Job, JobId, Request};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};

use crate::list_entries::LastResults;
use crate::open::{Backlog, OpenJobs};
use crate::postgres::{Postgres, Term};
use crate::sqlite::Sqlite;
use crate::store::Store;
use crate::usage::{RunId, StoredRun};
use crate::writer::{Change, Damage, Work, Writer};
use crate::{LedgerError, PAGE, Records, Transaction, probe, restore};

#[derive(Clone)]
pub struct Ledger {
    work: mpsc::UnboundedSender<Work>,
    open: Arc<RwLock<OpenJobs>>,
    pub(crate) last_results: Arc<LastResults>,
    commits: watch::Receiver<u64>,
    damage: Arc<Damage>,
    /// A write has failed, and no probe has succeeded since.
    has_failed: Arc<AtomicBool>,
    /// A ledger in PostgreSQL has no file.
    file: Option<Arc<Path>>,
}

impl Ledger {
    /// Opens a ledger in SQLite. The caller must hold its [`crate::Ownership`]. In a backup, ids
    /// skip from `first_id` at least.
    pub async fn open(path: &Path, first_id: u64) -> Result<Self, LedgerError> {
        let path = path.to_owned();
        Self::start_thread(move || Self::open_without_thread(&path, first_id)).await
    }

    /// Opens a ledger in PostgreSQL, for as long as the daemon's term as its leader lasts.
    pub async fn lead(term: Term, first_id: u64) -> Result<Self, LedgerError> {
        Self::start_thread(move || Self::on(Box::new(Postgres::open(term)?), None, first_id)).await
    }

    /// Like [`Self::open`], but nothing is read or written until the caller gives the [`Writer`] a
    /// turn. A simulation uses this to decide when each commit happens.
    pub fn open_without_thread(path: &Path, first_id: u64) -> Result<(Self, Writer), LedgerError> {
        Self::on(Box::new(Sqlite::open(path)?), Some(path.into()), first_id)
    }

    async fn start_thread(
        open: impl FnOnce() -> Result<(Self, Writer), LedgerError> + Send + 'static,
    ) -> Result<Self, LedgerError> {
        let (answer, answered) = oneshot::channel();
        std::thread::Builder::new().name("ledger".to_owned()).spawn(move || match open() {
            Ok((ledger, writer)) => {
                drop(answer.send(Ok(ledger)));
                writer.serve();
            }
            Err(error) => drop(answer.send(Err(error))),
        })?;
        answered.await.map_err(|_| LedgerError::panicked())?
    }

    fn on(
        store: Box<dyn Store>,
        file: Option<Arc<Path>>,
        first_id: u64,
    ) -> Result<(Self, Writer), LedgerError> {
        restore::take_up(&*store, first_id)?;
        let (work, queue) = mpsc::unbounded_channel();
        let writer = Writer::new(store, queue)?;
        let ledger = Self {
            work,
            open: Arc::clone(&writer.open),
            last_results: Arc::default(),
            commits: writer.announce.subscribe(),
            damage: Arc::clone(&writer.damage),
            has_failed: Arc::default(),
            file,
        };
        Ok((ledger, writer))
    }

    async fn answer<R>(
        &self,
        work: Work,
        answered: oneshot::Receiver<Result<R, LedgerError>>,
    ) -> Result<R, LedgerError> {
        self.work.send(work).map_err(|_| LedgerError::Closed)?;
        let unanswered =
            |_| if self.work.is_closed() { LedgerError::Closed } else { LedgerError::panicked() };
        answered.await.map_err(unanswered)?
    }

    /// Makes a change. When this returns `Ok`, it is on disk. Otherwise none of it is, unless
    /// the error is [`LedgerError::Disconnected`].
    pub async fn write<R: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Transaction<'_>) -> Result<R, LedgerError> + Send + 'static,
    ) -> Result<R, LedgerError> {
        let (answer, answered) = oneshot::channel();
        let change: Change = Box::new(move |transaction| {
            let result = transaction.try_change(change);
            Box::new(move |committed| drop(answer.send(committed.and(result))))
        });
        let written = self.answer(Work::Write(change), answered).await;
        self.has_failed.fetch_or(written.is_err(), Ordering::Relaxed);
        written
    }

    /// Returns once the database is closed. All later work fails.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        drop(self.work.send(Work::Close(done)));
        let _ = closed.await;
    }

    /// Whether a write has failed since the last [`Self::probe`] that succeeded.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed) || self.damage.check().is_err()
    }

    /// Fails if a submit could not be stored now.
    pub async fn probe(&self) -> Result<(), LedgerError> {
        let file = self.file.clone();
        self.read(move |_| file.map_or(Ok(()), |file| probe::write_beside(&file))).await?;
        if self.has_failed() {
            self.write(|transaction| transaction.write_filler()).await?;
            self.has_failed.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Changes one job, if the ledger has it. `change` is given the time, and returns its result
    /// and what to add to the history.
    pub async fn update<R: Send + 'static>(
        &self,
        id: JobId,
        change: impl FnOnce(&mut Job, Timestamp) -> (R, Vec<Event>) + Send + 'static,
    ) -> Result<Option<R>, LedgerError> {
        self.write(move |transaction| transaction.update(id, change)).await
    }

    pub async fn read<R: Send + 'static>(
        &self,
        query: impl FnOnce(&Records<'_>) -> Result<R, LedgerError> + Send + 'static,
    ) -> Result<R, LedgerError> {
        let (answer, answered) = oneshot::channel();
        let query = Box::new(move |records: &Records<'_>, damage: &Damage| {
            drop(answer.send(damage.record(query(records))));
        });
        self.answer(Work::Read(query), answered).await
    }

    /// Writes a backup to a new file, while other work goes on.
    pub async fn back_up(&self, to: PathBuf) -> Result<(), LedgerError> {
        let (answer, answered) = oneshot::channel();
        self.answer(Work::BackUp(to, answer), answered).await
    }

    /// The jobs that are not closed and are `wanted`, by id.
    pub fn open_jobs(&self, wanted: impl Fn(&Job) -> bool) -> Vec<Arc<Job>> {
        self.open.read().all().filter(|job| wanted(job)).cloned().collect()
    }

    /// Returns the open jobs that are `wanted` and have one of `clusters` among their
    /// [`Job::clusters`].
    pub fn open_jobs_on(
        &self,
        clusters: &[impl AsRef<str>],
        wanted: impl Fn(&Job) -> bool,
    ) -> Vec<Arc<Job>> {
        let open = self.open.read();
        let jobs = clusters.iter().flat_map(|name| open.on(name.as_ref()));
        let mut jobs: Vec<_> = jobs.filter(|job| wanted(job)).cloned().collect();
        if clusters.len() > 1 {
            jobs.sort_by_key(|job| job.id);
            jobs.dedup_by_key(|job| job.id);
        }
        jobs
    }

    pub fn backlog(&self, cluster: &str) -> Backlog {
        self.open.read().backlog(cluster)
    }

    /// One user's part of a cluster's backlog.
    pub fn backlog_of(&self, cluster: &str, uid: u32) -> Backlog {
        self.open.read().backlog_of(cluster, uid)
    }

    /// Returns each cluster's starts and ends since the ledger was opened.
    pub fn tallies(&self) -> BTreeMap<String, Tally> {
        self.open.read().tallies.clone()
    }

    /// The sum of [`onequeue_model::array::weight`] over a user's jobs.
    pub fn weight_of(&self, uid: u32) -> u32 {
        self.open.read().weight_of(uid)
    }

    /// Returns the users whose [`Self::weight_of`] is above a limit.
    pub fn users_heavier_than(&self, limit: u32) -> BTreeSet<u32> {
        self.open.read().heavier_than(limit).collect()
    }

    /// All open jobs, and then the `closed` ones. Both are read in one turn of the ledger's thread,
    /// so that no job moves between them unseen.
    pub async fn open_jobs_and(
        &self,
        closed: impl FnOnce(&Records<'_>) -> Result<Vec<Job>, LedgerError> + Send + 'static,
    ) -> Result<Vec<Arc<Job>>, LedgerError> {
        let ledger = self.clone();
        let read = self.read(move |records| Ok((ledger.open_jobs(|_| true), closed(records)?)));
        let (mut jobs, closed) = read.await?;
        jobs.extend(closed.into_iter().map(Arc::new));
        Ok(jobs)
    }

    /// The next [`crate::PAGE`] jobs by id, open or closed, that come `after` one id and not after
    /// `last`.
    pub async fn page(&self, after: JobId, last: JobId) -> Result<Vec<Arc<Job>>, LedgerError> {
        let stored = self.read(move |records| records.between(after, last)).await?;
        let latest = |job: Job| self.open_job(job.id).unwrap_or_else(|| Arc::new(job));
        Ok(stored.into_iter().map(latest).collect())
    }

    pub fn open_job(&self, id: JobId) -> Option<Arc<Job>> {
        self.open.read().get(id)
    }

    pub async fn job(&self, id: JobId) -> Result<Option<Arc<Job>>, LedgerError> {
        match self.open_job(id) {
            Some(job) => Ok(Some(job)),
            None => self.read(move |records| Ok(records.job(id)?.map(Arc::new))).await,
        }
    }

    /// See [`Records::job_numbered`].
    pub async fn job_numbered(&self, number: u64) -> Result<Option<Arc<Job>>, LedgerError> {
        let open = self.open.read().numbered(number);
        match open {
            Some(job) => Ok(Some(job)),
            None => self.read(move |records| Ok(records.job_numbered(number)?.map(Arc::new))).await,
        }
    }

    /// Returns what the job, or the array that it is a task of, asked for. An adopted job has no
    /// request.
    pub async fn request(&self, job: &Job) -> Result<Option<Request>, LedgerError> {
        let group = job.group();
        self.read(move |records| records.request(group)).await
    }

    /// Passes runs to `take` a page at a time, for as long as it returns true.
    pub async fn each_page_of_runs(
        &self,
        ids: &[RunId],
        mut take: impl FnMut(Vec<StoredRun>) -> bool,
    ) -> Result<(), LedgerError> {
        for page in ids.chunks(PAGE).map(<[RunId]>::to_vec) {
            if !take(self.read(move |records| records.runs(&page)).await?) {
                break;
            }
        }
        Ok(())
    }

    /// Counts the commits that changed one of a user's jobs.
    pub fn commits_of(&self, uid: u32) -> watch::Receiver<u64> {
        self.open.write().commits_of(uid)
    }

    /// Counts the commits that changed a job.
    pub fn commits(&self) -> watch::Receiver<u64> {
        self.commits.clone()
    }
}
