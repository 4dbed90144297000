//! Supervises the background tasks: one that panics is started again, and monitoring sees each one's
//! last pass.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use onequeue_model::Problem;
use parking_lot::Mutex;

use crate::crash;

/// The pause before a task is started again. It doubles until the task completes a pass.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

tokio::task_local! {
    static CURRENT: Arc<Task>;
}

/// A kind of task, and its cluster. The cluster is empty for a task that serves all clusters.
type Key = (&'static str, String);

struct Task {
    key: Key,
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    last_pass: Option<Timestamp>,
    panics_since: u32,
}

/// The state of all tasks of one kind on one cluster. Some kinds have a task for each user.
#[derive(Default)]
pub struct TaskStatus {
    pub last_pass: Option<Timestamp>,
    /// One of the tasks has panicked, and has not completed a pass since.
    pub is_failing: bool,
    pub panics: u64,
}

#[derive(Clone, Default)]
pub struct Tasks(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    running: Vec<Weak<Task>>,
    panics: BTreeMap<Key, u64>,
}

/// A future panicked. The panic's own message is in the log.
#[derive(Debug, thiserror::Error)]
#[error("a bug in Onequeue stopped the work; the daemon's log has the details")]
pub struct Panicked;

/// Runs a future, so that its caller can clean up after a panic too.
pub async fn catch_panic<T>(future: impl Future<Output = T>) -> Result<T, Panicked> {
    AssertUnwindSafe(future).catch_unwind().await.map_err(|_| Panicked)
}

/// Records that the calling task has completed a pass of its loop.
pub fn passed() {
    let Ok(task) = CURRENT.try_with(Arc::clone) else { return };
    crash::panic_point(task.key.0);
    *task.progress.lock() = Progress { last_pass: Some(onequeue_clock::wall()), panics_since: 0 };
}

impl Tasks {
    /// Starts one of a component's tasks that serves all clusters.
    pub fn spawn<C, F>(&self, name: &'static str, component: &Arc<C>, task: fn(Arc<C>) -> F)
    where
        C: Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let component = Arc::clone(component);
        tokio::spawn(self.supervise(name, "", move || task(Arc::clone(&component))));
    }

    /// Returns a future that runs the task which `start` makes until that task returns.
    pub fn supervise<S, F>(
        &self,
        name: &'static str,
        cluster: &str,
        mut start: S,
    ) -> impl Future<Output = ()> + use<S, F>
    where
        S: FnMut() -> F,
        F: Future<Output = ()>,
    {
        let task = Arc::new(Task { key: (name, cluster.to_owned()), progress: Mutex::default() });
        let registry = Arc::clone(&self.0);
        registry.lock().running.retain(|task| task.strong_count() > 0);
        registry.lock().running.push(Arc::downgrade(&task));
        async move {
            while catch_panic(CURRENT.scope(Arc::clone(&task), start())).await.is_err() {
                tracing::error!(task = name, cluster = task.key.1, "panicked, and will restart");
                *registry.lock().panics.entry(task.key.clone()).or_default() += 1;
                let in_a_row = task.progress.lock().panics_since;
                task.progress.lock().panics_since = in_a_row.saturating_add(1);
                tokio::time::sleep(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << in_a_row.min(8)))).await;
            }
        }
    }

    pub fn statuses(&self) -> BTreeMap<Key, TaskStatus> {
        let registry = self.0.lock();
        let mut statuses = BTreeMap::<Key, TaskStatus>::new();
        for task in registry.running.iter().filter_map(Weak::upgrade) {
            let Progress { last_pass, panics_since } = *task.progress.lock();
            let status = statuses.entry(task.key.clone()).or_default();
            status.last_pass = status.last_pass.max(last_pass);
            status.is_failing |= panics_since > 0;
        }
        for (key, panics) in &registry.panics {
            statuses.entry(key.clone()).or_default().panics = *panics;
        }
        statuses
    }

    /// Names a task that is failing, if one is.
    pub fn problem(&self) -> Option<Problem> {
        let ((name, cluster), _) =
            self.statuses().into_iter().find(|(_, status)| status.is_failing)?;
        let place = if cluster.is_empty() { cluster } else { format!(" for {cluster}") };
        Some(Problem::new(
            format!("the daemon's {name}{place} has panicked, so jobs' states may be out of date"),
            "this is a bug in Onequeue; the task is being restarted, and the daemon's log has the details",
        ))
    }
}
