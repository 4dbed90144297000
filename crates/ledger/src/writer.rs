//! The ledger's thread, which does the work of every [`crate::Ledger`] handle.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};

use crate::open::OpenJobs;
use crate::store::Store;
use crate::{LedgerError, Records, Transaction};

const MOST_WORK_IN_A_TURN: usize = 1024;

/// Tells a writer whether its change reached the disk.
type Reply = Box<dyn FnOnce(Result<(), LedgerError>) + Send>;
type Query = Box<dyn FnOnce(&Records<'_>, &Damage) + Send>;
pub(crate) type Change = Box<dyn FnOnce(&mut Transaction<'_>) -> Reply + Send>;

pub(crate) enum Work {
    Read(Query),
    Write(Change),
    /// Closes the database after the work that came before. The sender is dropped once that is done.
    Close(oneshot::Sender<()>),
    BackUp(PathBuf, oneshot::Sender<Result<(), LedgerError>>),
}

/// The first damage that was found. A start reads only the open jobs, so damage elsewhere is met
/// later.
///
/// The ledger's thread records it and checks it, so not even a change that already waits is written
/// after it.
#[derive(Default)]
pub(crate) struct Damage(OnceLock<LedgerError>);

impl Damage {
    pub fn record<R>(&self, result: Result<R, LedgerError>) -> Result<R, LedgerError> {
        if let Err(error @ LedgerError::Damaged(_)) = &result {
            self.0.get_or_init(|| error.clone());
        }
        result
    }

    pub fn check(&self) -> Result<(), LedgerError> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

/// The owner of the database.
pub struct Writer {
    /// This is dropped first, so the database is closed before anybody hears of that.
    store: Box<dyn Store>,
    queue: RefCell<mpsc::UnboundedReceiver<Work>>,
    /// Work that has left the queue, and is first in the next turn.
    received: Option<Work>,
    closing: RefCell<Vec<oneshot::Sender<()>>>,
    pub(crate) open: Arc<RwLock<OpenJobs>>,
    pub(crate) announce: watch::Sender<u64>,
    pub(crate) damage: Arc<Damage>,
}

impl Writer {
    /// Loads the jobs that are not closed.
    pub(crate) fn new(
        store: Box<dyn Store>,
        queue: mpsc::UnboundedReceiver<Work>,
    ) -> Result<Self, LedgerError> {
        let mut open = OpenJobs::default();
        let now = onequeue_clock::now();
        Records(store.sql()).each_open(|mut job| {
            job.rewind_to(now);
            open.put(Arc::new(job));
        })?;
        Ok(Self {
            store,
            queue: RefCell::new(queue),
            received: None,
            closing: RefCell::default(),
            open: Arc::new(RwLock::new(open)),
            announce: watch::Sender::new(0),
            damage: Arc::default(),
        })
    }

    pub(crate) fn serve(mut self) {
        while self.closing.get_mut().is_empty()
            && let Some(first) = self.queue.get_mut().blocking_recv()
        {
            // After a panic the callers of this turn get an error, and the thread serves the next
            // turn.
            if catch_unwind(AssertUnwindSafe(|| self.turn(Some(first)))).is_err() {
                self.store.roll_back();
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
        Records(self.store.sql())
    }

    /// Makes SQLite fail each change that needs a larger file, as it does on a full disk.
    pub fn forbid_growth(&self, is_forbidden: bool) -> Result<(), LedgerError> {
        // SQLite raises a limit that is too low to the present size.
        let pages = if is_forbidden { 1 } else { i32::MAX };
        self.store.set_pragma("max_page_count", pages)
    }

    /// Makes SQLite fail every change, as it does when there is no room for the journal.
    pub fn forbid_writes(&self, is_forbidden: bool) -> Result<(), LedgerError> {
        self.store.set_pragma("query_only", is_forbidden.into())
    }

    fn turn(&self, first: Option<Work>) {
        let mut changes = Vec::new();
        let mut backups = Vec::new();
        let waiting = std::iter::from_fn(|| self.queue.borrow_mut().try_recv().ok());
        for work in first.into_iter().chain(waiting.take(MOST_WORK_IN_A_TURN)) {
            match work {
                Work::Read(query) => query(&self.records(), &self.damage),
                Work::Write(change) => changes.push(change),
                Work::Close(done) => self.closing.borrow_mut().push(done),
                Work::BackUp(to, answer) => backups.push((to, answer)),
            }
        }
        if !changes.is_empty() {
            self.commit(changes);
        }
        for (to, answer) in backups {
            let damage = Arc::clone(&self.damage);
            let done = Box::new(move |copied| drop(answer.send(damage.record(copied))));
            self.store.back_up(to, &|| self.turn(None), done);
        }
    }

    fn commit(&self, changes: Vec<Change>) {
        let mut transaction = Transaction::begin(&*self.store, &self.open);
        // If this fails, the changes and the commit fail with its error.
        let _ = transaction.try_change(|_| self.damage.check());
        let replies: Vec<Reply> =
            changes.into_iter().map(|change| change(&mut transaction)).collect();
        let committed = self.damage.record(transaction.commit()).map(|changed| {
            if changed {
                self.announce.send_modify(|count| *count += 1);
            }
        });
        for reply in replies {
            reply(committed.clone());
        }
    }
}
