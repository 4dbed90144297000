//! The ledger's changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::notice::Notice;
use onequeue_model::trend::Trend;
use onequeue_model::{Event, Job, JobId, array};
use parking_lot::RwLock;
use serde::Serialize;

use crate::open::OpenJobs;
use crate::packing::pack;
use crate::sql::{Value, values};
use crate::store::Store;
use crate::stored::Json;
use crate::{LedgerError, Records, Result, list_entries};

/// The changes that will be committed together. If one fails, all do.
pub struct Transaction<'a> {
    pub records: Records<'a>,
    store: &'a dyn Store,
    open: &'a RwLock<OpenJobs>,
    changed: BTreeMap<JobId, Arc<Job>>,
    /// The uids of the owners of the jobs that were removed.
    removed: BTreeSet<u32>,
    /// Arrays whose tasks have changed. Each is summed up and written once, at the commit.
    recounted: BTreeSet<JobId>,
    /// The adopted arrays of which a task has ended, each with the notice that is due if it was the last.
    pub(crate) adopted_arrays: BTreeMap<JobId, Notice>,
    failure: Option<LedgerError>,
}

/// Returns each cluster and native id by which the job can be looked up.
fn native_ids(job: &Job) -> BTreeSet<(&str, String)> {
    let mut names = BTreeSet::new();
    for attempt in &job.attempts {
        let task_id = attempt.claim().and_then(|claim| Some(claim.task_id?.to_string()));
        for native_id in attempt.native_id.iter().chain(&task_id) {
            let clusters = [&attempt.submitted_to, &attempt.cluster];
            names.extend(clusters.map(|cluster| (cluster.as_str(), native_id.clone())));
        }
    }
    names
}

impl<'a> Transaction<'a> {
    pub(crate) fn begin(store: &'a dyn Store, open: &'a RwLock<OpenJobs>) -> Self {
        let failure = store.begin().err();
        Self {
            records: Records(store.sql()),
            store,
            open,
            changed: BTreeMap::new(),
            removed: BTreeSet::new(),
            recounted: BTreeSet::new(),
            adopted_arrays: BTreeMap::new(),
            failure,
        }
    }

    /// Runs a change, unless an earlier one has failed. After a failure SQLite may have rolled back
    /// by itself, and would commit each later statement on its own.
    pub(crate) fn try_change<R>(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        change(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Returns whether any job changed.
    pub(crate) fn commit(mut self) -> Result<bool> {
        let finish = |transaction: &mut Self| {
            transaction.sum_up_arrays()?;
            transaction.note_ends_of_adopted_arrays()?;
            transaction.store.commit(!transaction.changed.is_empty())
        };
        if let Err(error) = self.try_change(finish) {
            self.store.roll_back();
            return Err(error);
        }
        let any = !self.changed.is_empty() || !self.removed.is_empty();
        let owners: BTreeSet<u32> = self.changed.values().map(|job| job.owner.uid).collect();
        let mut open = self.open.write();
        self.changed.into_values().for_each(|job| open.put(job));
        owners.union(&self.removed).for_each(|uid| open.announce(*uid));
        Ok(any)
    }

    pub(crate) fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        self.records.0.run(sql, values)
    }

    fn sum_up_arrays(&mut self) -> Result<()> {
        for id in std::mem::take(&mut self.recounted) {
            let Some(mut parent) = self.changed.remove(&id).map(Arc::unwrap_or_clone) else {
                continue;
            };
            let event = array::sum_up(&mut parent, onequeue_clock::now());
            self.put(parent, event.as_slice())?;
        }
        Ok(())
    }

    fn note_ends_of_adopted_arrays(&mut self) -> Result<()> {
        for (first, notice) in std::mem::take(&mut self.adopted_arrays) {
            let is_left = |job: &Arc<Job>| job.first_task() == Some(first) && !job.state.is_final();
            let is_unchanged = |job: &&Arc<Job>| !self.changed.contains_key(&job.id);
            let goes_on = self.changed.values().any(is_left)
                || self.open.read().from(first).filter(is_unchanged).any(is_left);
            if !goes_on {
                self.put_notice(&notice)?;
            }
        }
        Ok(())
    }

    fn stored(&self, id: JobId) -> Result<Option<Arc<Job>>> {
        match self.changed.get(&id).cloned().or_else(|| self.open.read().get(id)) {
            Some(job) => Ok(Some(job)),
            None => Ok(self.records.stored(id)?.map(Arc::new)),
        }
    }

    /// Returns the job with this id, which may be a task that has no record yet.
    pub fn job(&self, id: JobId) -> Result<Option<Arc<Job>>> {
        if let Some(job) = self.stored(id)? {
            return Ok(Some(job));
        }
        let parent =
            self.records.array_around(id)?.map(|parent| self.stored(parent)).transpose()?;
        Ok(parent.flatten().and_then(|parent| array::unexpanded_task(&parent, id)).map(Arc::new))
    }

    /// Keeps an array's count of its tasks in step with their records.
    fn count(&mut self, task: &Job) -> Result<()> {
        let Some(parent) = task.array_id() else { return Ok(()) };
        let before = self.stored(task.id)?.map(|before| before.state);
        if before == Some(task.state) {
            return Ok(());
        }
        let Some(stored) = self.stored(parent)? else { return Ok(()) };
        array::count_task(
            Arc::make_mut(self.changed.entry(parent).or_insert(stored)),
            task,
            before,
        );
        self.recounted.insert(parent);
        Ok(())
    }

    /// Stores a job, unless it is no longer as it was `before`. Returns whether it did.
    pub fn replace(&mut self, before: &Job, job: Job, events: &[Event]) -> Result<bool> {
        let stands = self.job(before.id)?.is_some_and(|stored| *stored == *before);
        if stands { self.put(job, events).map(|()| true) } else { Ok(false) }
    }

    /// Stores a job and adds to its history.
    ///
    /// The history is shown by the system's clock. The monotonic clock, which times the events and
    /// an end that no scheduler dated, is ahead of the system's after a step back.
    pub fn put(&mut self, mut job: Job, events: &[Event]) -> Result<()> {
        let wall = onequeue_clock::wall();
        if events.iter().any(|event| Some(event.at) == job.ended_at) {
            job.cap_end_time(wall);
        }
        let before = self.stored(job.id)?;
        self.count(&job)?;
        let id = job.id.0;
        let ended_at = job.ended_at.map(|time| time.as_second());
        let last_task = job.array().map(|_| array::last_id(&job).0);
        self.execute(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (id) DO UPDATE SET closed = ?2, ended_at = ?3, packed = ?5",
            values![id, job.closed, ended_at, last_task, pack(&Json(&job))?],
        )?;
        list_entries::put(self.records.0, before.as_deref(), &job)?;
        let indexed = before.as_deref().map(native_ids).unwrap_or_default();
        for (cluster, native_id) in native_ids(&job).difference(&indexed) {
            let sql = "INSERT INTO native_ids VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            self.execute(sql, values![cluster, native_id, id])?;
        }
        self.put_letters(before.as_deref(), &job)?;
        self.note_runs(before.as_deref(), &job, wall)?;
        before.map_or(Ok(()), |before| self.note_end(&before, &job, wall))?;
        for event in events {
            let sql = "INSERT INTO events
                       SELECT ?1, coalesce(max(seq), 0) + 1, ?2, ?3, ?4 FROM events WHERE job = ?1";
            let at = wall.min(event.at).as_millisecond();
            let state = event.state().map(|state| state.as_str());
            self.execute(sql, values![id, at, state, event.kind.to_string()])?;
        }
        self.changed.insert(job.id, Arc::new(job));
        Ok(())
    }

    /// See [`crate::Ledger::update`].
    pub fn update<R>(
        &mut self,
        id: JobId,
        change: impl FnOnce(&mut Job, Timestamp) -> (R, Vec<Event>),
    ) -> Result<Option<R>> {
        let Some(before) = self.job(id)? else { return Ok(None) };
        let mut job = Job::clone(&before);
        let (result, events) = change(&mut job, onequeue_clock::now());
        if job != *before || !events.is_empty() {
            self.put(job, &events)?;
        }
        Ok(Some(result))
    }

    pub fn put_launch(&mut self, job: &Job, body: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO launches VALUES (?1, ?2, ?3, ?4) ON CONFLICT (job) DO UPDATE SET body = ?4";
        self.execute(sql, values![job.id, job.owner.uid, job.app, serde_json::to_string(body)?])
    }

    /// Gives a new job an idempotency key, which an earlier job may have had.
    pub fn put_key(&mut self, id: JobId, uid: u32, key: &str, digest: &str) -> Result<()> {
        let sql = "INSERT INTO idempotency_keys VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (uid, key) DO UPDATE SET job = ?1, digest = ?4";
        self.execute(sql, values![id, uid, key, digest])
    }

    /// Stores an API token, and returns its id.
    pub fn put_api_token(&mut self, digest: &str, body: &impl Serialize) -> Result<u64> {
        let sql = "INSERT INTO passes (digest, body) VALUES (?1, ?2) RETURNING id";
        self.records.0.one(sql, values![digest, serde_json::to_string(body)?])
    }

    pub fn remove_api_token(&mut self, id: u64) -> Result<()> {
        self.execute("DELETE FROM passes WHERE id = ?1", values![id])
    }

    pub fn put_session(&mut self, digest: &str, body: &impl Serialize) -> Result<()> {
        self.execute(
            "INSERT INTO sign_ins VALUES (?1, ?2)",
            values![digest, &serde_json::to_string(body)?],
        )
    }

    pub fn remove_session(&mut self, digest: &str) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE digest = ?1", values![digest])
    }

    /// Binds a user to an identity, unless either is bound already.
    pub fn put_identity(
        &mut self,
        account: &str,
        issuer: &str,
        subject: &str,
        body: &impl Serialize,
    ) -> Result<()> {
        let sql = "INSERT INTO identities VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        self.execute(sql, values![account, issuer, subject, &serde_json::to_string(body)?])
    }

    pub fn remove_identity(&mut self, account: &str) -> Result<()> {
        self.execute("DELETE FROM identities WHERE account = ?1", values![account])
    }

    pub fn put_trend(&mut self, cluster: &str, trend: &Trend) -> Result<()> {
        let body = serde_json::to_string(&Json(trend))?;
        let sql =
            "INSERT INTO trends VALUES (?1, ?2) ON CONFLICT (cluster) DO UPDATE SET body = ?2";
        self.execute(sql, values![cluster, &body])
    }

    pub fn put_cluster(&mut self, name: &str, body: &impl Serialize) -> Result<()> {
        let body = serde_json::to_string(body)?;
        let sql = "INSERT INTO clusters VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET body = ?2";
        self.execute(sql, values![name, &body])
    }

    pub fn put_config_history(&mut self, cluster: &str, body: &impl Serialize) -> Result<()> {
        let body = serde_json::to_string(body)?;
        let sql =
            "INSERT INTO chronicles VALUES (?1, ?2) ON CONFLICT (cluster) DO UPDATE SET body = ?2";
        self.execute(sql, values![cluster, &body])
    }

    /// Removes a job with all that belongs to it, if it is closed.
    pub fn remove(&mut self, id: JobId) -> Result<()> {
        let Some(job) = self.stored(id)?.filter(|job| job.closed) else { return Ok(()) };
        self.remove_request(id)?;
        self.removed.insert(job.owner.uid);
        self.execute("DELETE FROM jobs WHERE id = ?1", values![id])
    }
}
