//! The ledger's thread, and the handle to it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use onequeue_model::job_index::{Found, JobIndex, Search};
use onequeue_model::usage::tally::Tally;
use onequeue_model::{Event, Job, JobId, Request};
use parking_lot::RwLock;
use rusqlite::Connection;
use tokio::sync::{OnceCell, mpsc, oneshot, watch};

use crate::generation::GenerationFile;
use crate::open::{Backlog, OpenJobs};
use crate::usage::{RunId, StoredRun};
use crate::{LedgerError, PAGE, Records, Transaction, backup, probe, schema};

const MOST_WORK_IN_A_TURN: usize = 1024;

/// The index is built at the first search, so that the daemon's start does not grow with the
/// history.
pub(crate) type SharedJobIndex = RwLock<Option<JobIndex>>;
/// Tells a writer whether its change reached the disk.
type Reply = Box<dyn FnOnce(Result<(), LedgerError>) + Send>;
type Query = Box<dyn FnOnce(&Records<'_>, &Damage) + Send>;
type Change = Box<dyn FnOnce(&mut Transaction<'_>) -> Reply + Send>;

enum Work {
    Read(Query),
    Write(Change),
    BackUp(PathBuf, oneshot::Sender<Result<(), LedgerError>>),
}

/// The first damage that was found. A start reads only the open jobs, so damage elsewhere is met
/// later.
///
/// The ledger's thread records it and checks it, so not even a change that already waits is written
/// after it.
#[derive(Default)]
struct Damage(OnceLock<LedgerError>);

impl Damage {
    fn record<R>(&self, result: Result<R, LedgerError>) -> Result<R, LedgerError> {
        if let Err(error @ LedgerError::Damaged(_)) = &result {
            self.0.get_or_init(|| error.clone());
        }
        result
    }

    fn check(&self) -> Result<(), LedgerError> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

#[derive(Clone)]
pub struct Ledger {
    work: mpsc::UnboundedSender<Work>,
    open: Arc<RwLock<OpenJobs>>,
    job_index: Arc<SharedJobIndex>,
    job_index_filled: Arc<OnceCell<()>>,
    commits: watch::Receiver<u64>,
    damage: Arc<Damage>,
    /// A write has failed, and no probe has succeeded since.
    has_failed: Arc<AtomicBool>,
    path: Arc<Path>,
}

impl Ledger {
    /// The caller must hold the ledger's [`crate::Ownership`]. In a backup, ids skip from
    /// `first_id` at least.
    pub fn open(path: &Path, first_id: u64) -> Result<Self, LedgerError> {
        let (ledger, writer) = Self::open_without_thread(path, first_id)?;
        std::thread::Builder::new().name("ledger".to_owned()).spawn(move || writer.serve())?;
        Ok(ledger)
    }

    /// Like [`Self::open`], but nothing is read or written until the caller gives the [`Writer`] a
    /// turn. A simulation uses this to decide when each commit happens.
    pub fn open_without_thread(path: &Path, first_id: u64) -> Result<(Self, Writer), LedgerError> {
        let generation_file = GenerationFile::open(path);
        let connection = schema::open(path)?;
        let open = Arc::<RwLock<OpenJobs>>::default();
        let mut transaction = Transaction::begin(&connection, &open);
        if generation_file.is_ahead_of(&connection)? {
            transaction.try_change(|transaction| transaction.mark_as_backup())?;
        }
        transaction.try_change(|transaction| transaction.take_up_backup(first_id))?;
        transaction.commit(&SharedJobIndex::default())?;
        generation_file.record(&connection);
        for mut job in Records(&connection).open()? {
            job.rewind_to(onequeue_clock::now());
            open.write().put(Arc::new(job));
        }
        let (work, queue) = mpsc::unbounded_channel();
        let (announce, commits) = watch::channel(0);
        let job_index = Arc::<SharedJobIndex>::default();
        let damage = Arc::<Damage>::default();
        let writer = Writer {
            connection,
            queue: RefCell::new(queue),
            received: None,
            open: Arc::clone(&open),
            job_index: Arc::clone(&job_index),
            announce,
            generation_file,
            damage: Arc::clone(&damage),
        };
        let ledger = Self {
            work,
            open,
            job_index,
            job_index_filled: Arc::default(),
            commits,
            damage,
            has_failed: Arc::default(),
            path: path.into(),
        };
        Ok((ledger, writer))
    }

    async fn answer<R>(
        &self,
        work: Work,
        answered: oneshot::Receiver<Result<R, LedgerError>>,
    ) -> Result<R, LedgerError> {
        self.work.send(work).map_err(|_| LedgerError::Closed)?;
        let panicked = |_| LedgerError::Io("a bug in Onequeue stopped the work".to_owned());
        answered.await.map_err(panicked)?
    }

    /// Makes a change. When this returns `Ok`, it is on disk; otherwise none of it is.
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

    /// Whether a write has failed since the last [`Self::probe`] that succeeded.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed) || self.damage.check().is_err()
    }

    /// Fails if a submit could not be stored now.
    pub async fn probe(&self) -> Result<(), LedgerError> {
        let path = Arc::clone(&self.path);
        self.read(move |_| probe::write_beside(&path)).await?;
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

    /// Fills the index a page at a time. The commits between the pages keep the filled part up to
    /// date.
    async fn fill_job_index(&self) -> Result<(), LedgerError> {
        let mut last = Some(JobId(0));
        while let Some(id) = last {
            let job_index = Arc::clone(&self.job_index);
            let read = move |records: &Records<'_>| {
                let jobs = records.between(id, JobId(u64::MAX))?;
                let mut job_index = job_index.write();
                let job_index = job_index.get_or_insert_default();
                jobs.iter().for_each(|job| job_index.put(job));
                Ok(jobs.last().map(|job| job.id))
            };
            last = self.read(read).await?;
        }
        Ok(())
    }

    /// Searches all jobs, closed or not. Only the first search reads them from the disk.
    pub async fn search(&self, search: &Search) -> Result<Found, LedgerError> {
        self.job_index_filled.get_or_try_init(|| self.fill_job_index()).await?;
        Ok(self.job_index.read().as_ref().map(|index| index.search(search)).unwrap_or_default())
    }

    /// Counts the commits that changed a job.
    pub fn commits(&self) -> watch::Receiver<u64> {
        self.commits.clone()
    }
}

/// The owner of the database, which does the work of every [`Ledger`] handle.
pub struct Writer {
    connection: Connection,
    queue: RefCell<mpsc::UnboundedReceiver<Work>>,
    /// Work that has left the queue, and is first in the next turn.
    received: Option<Work>,
    open: Arc<RwLock<OpenJobs>>,
    job_index: Arc<SharedJobIndex>,
    announce: watch::Sender<u64>,
    generation_file: GenerationFile,
    damage: Arc<Damage>,
}

impl Writer {
    fn serve(mut self) {
        while let Some(first) = self.queue.get_mut().blocking_recv() {
            // After a panic the callers of this turn get an error, and the thread serves the next
            // turn.
            if catch_unwind(AssertUnwindSafe(|| self.turn(Some(first)))).is_err() {
                let _ = self.connection.execute_batch("ROLLBACK");
            }
        }
    }

    /// Returns once there is work for [`Self::take_turn`]. No work is lost if this is cancelled.
    pub async fn work_arrives(&mut self) {
        if self.received.is_none() {
            match self.queue.get_mut().recv().await {
                Some(work) => self.received = Some(work),
                None => std::future::pending().await,
            }
        }
    }

    /// Answers the reads that wait, and commits the changes that wait.
    pub fn take_turn(&mut self) {
        let first = self.received.take();
        self.turn(first);
    }

    /// Reads what has been committed.
    pub fn records(&self) -> Records<'_> {
        Records(&self.connection)
    }

    /// Makes SQLite fail each change that needs a larger file, as it does on a full disk.
    pub fn forbid_growth(&self, is_forbidden: bool) -> Result<(), LedgerError> {
        // SQLite raises a limit that is too low to the present size.
        let pages = if is_forbidden { 1 } else { i32::MAX };
        Ok(self.connection.pragma_update(None, "max_page_count", pages)?)
    }

    /// Makes SQLite fail every change, as it does when there is no room for the journal.
    pub fn forbid_writes(&self, is_forbidden: bool) -> Result<(), LedgerError> {
        Ok(self.connection.pragma_update(None, "query_only", is_forbidden)?)
    }

    fn turn(&self, first: Option<Work>) {
        let mut changes = Vec::new();
        let mut backups = Vec::new();
        let waiting = std::iter::from_fn(|| self.queue.borrow_mut().try_recv().ok());
        for work in first.into_iter().chain(waiting.take(MOST_WORK_IN_A_TURN)) {
            match work {
                Work::Read(query) => query(&Records(&self.connection), &self.damage),
                Work::Write(change) => changes.push(change),
                Work::BackUp(to, answer) => backups.push((to, answer)),
            }
        }
        if !changes.is_empty() {
            self.commit(changes);
        }
        for (to, answer) in backups {
            let copy = |_| backup::copy(&self.connection, &to, || self.turn(None));
            let copied = schema::create_private(&to).map_err(Into::into).and_then(copy);
            drop(answer.send(self.damage.record(copied)));
        }
    }

    fn commit(&self, changes: Vec<Change>) {
        let mut transaction = Transaction::begin(&self.connection, &self.open);
        // If this fails, the changes and the commit fail with its error.
        let _ = transaction.try_change(|_| self.damage.check());
        let replies: Vec<Reply> =
            changes.into_iter().map(|change| change(&mut transaction)).collect();
        let committed = self.damage.record(transaction.commit(&self.job_index)).map(|changed| {
            if changed {
                self.generation_file.record(&self.connection);
                self.announce.send_modify(|count| *count += 1);
            }
        });
        for reply in replies {
            reply(committed.clone());
        }
    }
}
