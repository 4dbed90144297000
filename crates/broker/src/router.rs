//! The one task that sees to all waiting jobs: dependencies, arrays' tasks, placing and moving.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use onequeue_ledger::{Ledger, LedgerError, Records};
use onequeue_model::array::{self, Slots};
use onequeue_model::dependency::{self, Parents};
use onequeue_model::{Event, Job, JobId, dispatch, route};
use tokio::time::{Instant, sleep};

use crate::Broker;
use crate::site::Site;

/// How often waiting jobs are looked at when only time has passed.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A job as it was, as it should be, and what to add to its history.
type Change = (Arc<Job>, Job, Vec<Event>);

/// The ledger, as dependencies read it.
struct Kin<'a> {
    ledger: &'a Ledger,
    records: &'a Records<'a>,
    /// The first unfinished job of each owner and name.
    eldest: Option<HashMap<(u32, String), JobId>>,
    failure: Option<LedgerError>,
}

impl Parents for Kin<'_> {
    fn job(&mut self, id: JobId) -> Option<Arc<Job>> {
        let stored = || self.records.job(id).map_err(|error| self.failure = Some(error)).ok()?;
        self.ledger.open_job(id).or_else(|| { stored }().map(Arc::new))
    }

    fn has_elder(&mut self, job: &Job) -> bool {
        let key = |job: &Job| (job.owner.uid, job.name.clone());
        let eldest = self.eldest.get_or_insert_with(|| {
            let unfinished = self.ledger.open_jobs(|job| !job.state.is_final());
            unfinished.iter().rev().map(|job| (key(job), job.group())).collect()
        });
        eldest.get(&key(job)).is_some_and(|eldest| *eldest < job.group())
    }
}

impl Broker {
    pub(crate) async fn route(self: Arc<Self>) {
        let mut commits = self.ledger.commits();
        while !self.roster.lock().stopped {
            commits.mark_unchanged();
            let began = Instant::now();
            let jobs = self.ledger.open_jobs(|job| {
                let in_array = job.array.is_some() || job.array_id.is_some();
                !job.is_adopted() && !job.state.is_final() && (in_array || job.state.is_waiting())
            });
            let mut took = began.elapsed();
            took += self.review_dependencies(&jobs).await;
            self.make_tasks(&jobs).await;
            took += self.steer(&self.site(), &jobs).await;
            crate::tasks::passed();
            // However many jobs wait, seeing to them takes a tenth of a core at most.
            sleep(9 * took).await;
            tokio::select! {
                _ = commits.changed() => {}
                () = self.wake_router.notified() => {}
                () = sleep(LOOK_EVERY), if !jobs.is_empty() => {}
            }
        }
    }

    /// Returns how long the decisions took.
    async fn review_dependencies(&self, jobs: &[Arc<Job>]) -> Duration {
        let waits = |job: &&Arc<Job>| job.dependency.is_some() && job.backed_up_at.is_none();
        let jobs: Vec<_> = jobs.iter().filter(waits).cloned().collect();
        if jobs.is_empty() {
            return Duration::ZERO;
        }
        let ledger = self.ledger.clone();
        // On the ledger's thread, no job moves between memory and disk unseen.
        let review = self.ledger.read(move |records| {
            let (mut kin, now) = (
                Kin { ledger: &ledger, records, eldest: None, failure: None },
                onequeue_clock::wall(),
            );
            let review = |job: Arc<Job>| {
                let (changed, events) = dependency::review(&job, &mut kin, now)?;
                Some((job, changed, events))
            };
            let began = Instant::now();
            let changes: Vec<Change> = jobs.into_iter().filter_map(review).collect();
            kin.failure.map_or(Ok((changes, began.elapsed())), Err)
        });
        // A read that succeeds says nothing of whether the ledger can be written.
        let (changes, took) = match review.await {
            Ok(reviewed) => reviewed,
            failed => self.stored(failed).unwrap_or_default(),
        };
        self.store(changes).await;
        took
    }

    async fn make_tasks(&self, jobs: &[Arc<Job>]) {
        let ids: Vec<JobId> = jobs.iter().flat_map(|job| array::due_tasks(job)).collect();
        let make = |task: &mut Job, now| {
            let event =
                Event::entered(now, task.state, format!("task of the array {}", task.group()));
            task.state.is_waiting().then_some(event).into_iter().collect()
        };
        if !ids.is_empty() {
            self.update_each(ids, make).await;
        }
    }

    /// Returns how long the decisions took.
    async fn steer(&self, site: &Site, jobs: &[Arc<Job>]) -> Duration {
        let booking = self.forecasts.booking.read().await;
        let (began, policy, now) = (Instant::now(), site.policy(), onequeue_clock::now());
        let mut slots = Slots::new(jobs.iter().map(|job| &**job));
        let changes: Vec<Change> = self.with_snapshots(site, |snapshots| {
            let steer = |job: &Arc<Job>| {
                if let Some(changed) = slots.pass_over(job) {
                    return Some((Arc::clone(job), changed, Vec::new()));
                }
                let (changed, events) =
                    route::steer(slots.admit(job).then_some(job)?, snapshots, &policy, now)?;
                slots.note(Some(job), &changed);
                Some((Arc::clone(job), changed, events))
            };
            jobs.iter().filter_map(steer).collect()
        });
        let took = began.elapsed();
        self.store(changes).await;
        drop(booking);
        self.wake_dispatchers(site, jobs.iter().map(|job| &**job));
        took
    }

    pub(crate) fn wake_dispatchers<'a>(&self, site: &Site, jobs: impl Iterator<Item = &'a Job>) {
        let now = onequeue_clock::now();
        let targets =
            jobs.flat_map(|job| job.routing.targets.iter().map(move |target| (job, target)));
        let due: BTreeSet<_> =
            targets.filter(|(job, it)| dispatch::is_due(job, it, now)).map(|(_, it)| it).collect();
        for followed in due.into_iter().filter_map(|name| site.clusters.get(name)) {
            followed.cluster.wake_dispatcher.notify_one();
        }
    }

    /// A change to a job that has changed since is void, and the next pass decides anew.
    async fn store(&self, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        let has_work = |job: &&Job| {
            job.state.is_final() || job.live_attempts().any(|attempt| attempt.unwanted.is_some())
        };
        let jobs = changes.iter().map(|(_, job, _)| job).filter(has_work);
        let vias: BTreeSet<String> = jobs.map(|job| job.submitted_to.clone()).collect();
        let write = self.ledger.write(move |transaction| {
            let replace = |(before, job, events): Change| {
                transaction.replace(&before, job, &events).map(drop)
            };
            changes.into_iter().try_for_each(replace)
        });
        self.stored(write.await);
        vias.iter().for_each(|via| self.site().wake_reconciler(via));
    }
}
