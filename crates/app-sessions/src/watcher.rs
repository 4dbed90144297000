//! Runs a task for each launch whose job is open. The task keeps track of where the app listens.

use std::sync::Arc;
use std::time::Duration;

use onequeue_broker::tasks;
use onequeue_model::{Job, JobId, State};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::AppSessions;
use crate::locate::{Endpoint, LocateError};

const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);
/// While an app is starting, the pause between two checks grows within these limits.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Identifies one run of a job. It differs after each restart.
#[derive(Clone, PartialEq)]
struct RunId {
    restarts: u32,
    cluster: String,
    nodes: Option<String>,
}

impl RunId {
    /// Returns `None` if the job is not running.
    fn of(job: &Job) -> Option<Self> {
        (job.state == State::Running).then(|| Self {
            restarts: job.restarts,
            cluster: job.cluster.clone(),
            nodes: job.placement.nodes.clone(),
        })
    }
}

/// The result of the latest check of an app.
#[derive(Clone)]
pub(crate) struct AppStatus {
    run: Option<RunId>,
    /// When the check began.
    pub checked_at: Instant,
    /// Where the app listens, or why it cannot be reached.
    endpoint: Result<Arc<Endpoint>, String>,
}

impl AppStatus {
    fn not_running() -> Self {
        Self { run: None, checked_at: Instant::now(), endpoint: Err(String::new()) }
    }

    /// Whether this status is about the job's current run.
    pub fn is_about(&self, job: &Job) -> bool {
        self.run.is_some() && self.run == RunId::of(job)
    }

    /// Returns where the app listens in the job's current run, or why it cannot be reached.
    pub fn endpoint_of(&self, job: &Job) -> Result<Arc<Endpoint>, String> {
        if !self.is_about(job) {
            return Err("its job has only just started".to_owned());
        }
        self.endpoint.clone()
    }
}

/// The handle of the task that watches one launch.
pub(crate) struct Watcher {
    owner_uid: u32,
    pub status: watch::Sender<AppStatus>,
    refresh_requested: Notify,
}

impl Watcher {
    /// Has the task check the app again, without waiting for the result.
    pub fn request_refresh(&self) {
        self.refresh_requested.notify_one();
    }

    /// Waits up to [`REFRESH_TIMEOUT`] for a check that begins after this call.
    pub async fn refresh(&self) {
        let now = Instant::now();
        let mut status = self.status.subscribe();
        self.request_refresh();
        let _ = timeout(REFRESH_TIMEOUT, status.wait_for(|status| status.checked_at >= now)).await;
    }
}

impl AppSessions {
    /// Returns the job's watcher, and starts one if there is none.
    pub(crate) fn watch(self: &Arc<Self>, job: &Job) -> Arc<Watcher> {
        let start = || {
            let watcher = Arc::new(Watcher {
                owner_uid: job.owner.uid,
                status: watch::Sender::new(AppStatus::not_running()),
                refresh_requested: Notify::new(),
            });
            let sessions = Arc::clone(self);
            let id = job.id;
            let shared = Arc::clone(&watcher);
            let task = move || Arc::clone(&sessions).run_watcher(id, Arc::clone(&shared));
            tokio::spawn(self.broker.clusters.tasks.supervise("app-watcher", "", task));
            watcher
        };
        Arc::clone(self.watchers.lock().entry(job.id).or_insert_with(start))
    }

    /// Returns the user's jobs that have a watcher.
    pub(crate) fn watched_jobs(&self, uid: u32) -> Vec<JobId> {
        let watchers = self.watchers.lock();
        watchers.iter().filter(|(_, watcher)| watcher.owner_uid == uid).map(|(id, _)| *id).collect()
    }

    /// Checks the app repeatedly while it is starting. After that, it checks only on request and
    /// when the job's run changes. Returns when the job is no longer open.
    async fn run_watcher(self: Arc<Self>, id: JobId, watcher: Arc<Watcher>) {
        let ledger = &self.broker.jobs.ledger;
        let mut commits = ledger.commits();
        let mut last_run = None;
        let mut run_began_at = Instant::now();
        while let Some(job) = ledger.open_job(id) {
            let run = RunId::of(&job);
            let checked_at = Instant::now();
            if last_run != run {
                last_run.clone_from(&run);
                run_began_at = checked_at;
            }
            let previous = watcher.status.borrow().clone();
            let endpoint = match run {
                None => Err(String::new()),
                Some(_) => match self.locate(&job).await {
                    Ok(endpoint) => Ok(Arc::new(endpoint)),
                    Err(LocateError::Unknown(why)) => previous.endpoint_of(&job).map_err(|_| why),
                    Err(LocateError::Unusable(why)) => Err(why),
                },
            };
            let has_changed = endpoint != previous.endpoint;
            let is_starting = run.is_some() && endpoint.is_err();
            watcher.status.send_replace(AppStatus { run: run.clone(), checked_at, endpoint });
            self.card_changes.send_if_modified(|()| has_changed);
            tasks::passed();

            let pause = (run_began_at.elapsed() / 20).clamp(MIN_PAUSE, MAX_PAUSE);
            let run_changed =
                commits.wait_for(|_| ledger.open_job(id).is_none_or(|job| RunId::of(&job) != run));
            tokio::select! {
                () = async { drop(run_changed.await) } => {}
                () = watcher.refresh_requested.notified() => {}
                () = sleep(pause), if is_starting => {}
            }
        }
        self.watchers.lock().remove(&id);
        watcher.status.send_replace(AppStatus::not_running());
    }
}
