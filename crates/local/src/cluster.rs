//! The daemon's handle on a local queue.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use onequeue_clock::Lease;
use onequeue_config::{LocalSettings, Paths};
use onequeue_exec::Runner;
use onequeue_model::control::JobAction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::queue_order::Score;
use onequeue_model::usage::Share;
use onequeue_model::{Listing, NativeOption, Problem};
use onequeue_sched::setup::Weights;
use onequeue_spool::RunSpec;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::admit::{self, OptionSupport};
use crate::machine;
use crate::queue::{Queue, QueueConfig};
use crate::spec::JobSpec;

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error("it is switched off")]
    SwitchedOff,
    #[error("the local queue cannot be used: {0}")]
    Io(#[from] io::Error),
}

pub struct LocalCluster {
    name: String,
    has_conf: bool,
    config: Arc<QueueConfig>,
    queue: Arc<Mutex<Queue>>,
    /// Notified when a job ends or gets a control request.
    changed: Arc<Notify>,
    /// Notified when a job is submitted.
    added: Notify,
    /// Until this time a new job does not cause a scheduling cycle, so that a burst of submits
    /// shares one cycle.
    rests_until: Mutex<Instant>,
    /// The time limit for each operation on the queue's directory.
    deadline: Duration,
    lease: Lease,
    /// In a demo, the cluster stops answering while this file exists.
    off_switch: Option<PathBuf>,
}

impl LocalCluster {
    pub fn new(name: &str, settings: &LocalSettings, paths: &Paths, runner: &Runner) -> Self {
        // A cluster whose file is gone or broken is still followed for the jobs that it has.
        let read = || settings.read(paths).map(|conf| settings.setup_of(&conf?));
        let setup = settings.setup.clone().map(Ok).or_else(read);
        let setup = setup.unwrap_or_else(|| Ok(Arc::new(machine::setup())));
        let config = Arc::new(QueueConfig {
            fault: setup.as_ref().err().map(|fault| format!("its slurm.conf is broken: {fault}")),
            setup: setup.unwrap_or_default(),
        });
        let changed = Arc::new(Notify::new());
        let queue = Queue::new(
            paths.local_queue(name),
            Arc::clone(&config),
            Arc::clone(&changed),
            runner.launcher().cloned(),
        );
        let switches = paths.demo_switches();
        Self {
            name: name.to_owned(),
            has_conf: settings.conf.is_some(),
            config,
            queue: Arc::new(Mutex::new(queue)),
            changed,
            added: Notify::new(),
            rests_until: Mutex::new(Instant::now()),
            deadline: runner.deadline,
            lease: runner.lease.clone(),
            off_switch: switches.is_dir().then(|| switches.join(name)),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn priority_weights(&self) -> &Weights {
        &self.config.setup.weights
    }

    async fn with_queue<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue) -> io::Result<T> + Send + 'static,
    ) -> Result<T, QueueError> {
        if self.off_switch.as_ref().is_some_and(|file| file.exists()) {
            return Err(QueueError::SwitchedOff);
        }
        self.lease.held().await;
        let queue = Arc::clone(&self.queue);
        Ok(onequeue_exec::blocking(self.deadline, move || work(&mut queue.lock())).await?)
    }

    /// Refuses the options that the cluster cannot honour, and warns of those that have no effect.
    pub fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        let conf = self.has_conf.then_some(&*self.config.setup);
        OptionSupport { cluster: &self.name, conf }.check(options)
    }

    /// The nodes and partitions, as of the last scheduling cycle.
    pub async fn layout(&self) -> Result<ClusterLayout, QueueError> {
        self.with_queue(|queue| Ok(queue.layout.clone())).await
    }

    /// Runs a scheduling cycle, and lists all jobs.
    pub async fn list(&self) -> Result<Listing, QueueError> {
        let asked_at = onequeue_clock::now();
        let began = Instant::now();
        let report = self.with_queue(|queue| queue.run_cycle(false)).await?;
        *self.rests_until.lock() = began + began.elapsed() * 10;
        let (mut rows, host) = (report.rows, onequeue_exec::host_name());
        rows.iter_mut().for_each(|row| row.queue_host = Some(host.as_str().into()));
        let mut listing = Listing::new(asked_at, rows, report.complete);
        listing.queue_host = Some(host);
        Ok(listing)
    }

    /// Runs a scheduling cycle, and returns the priority factors of the waiting jobs.
    pub async fn scores(&self) -> Result<Vec<Score>, QueueError> {
        Ok(self.with_queue(|queue| queue.run_cycle(true)).await?.scores)
    }

    pub async fn shares(&self) -> Result<Vec<Share>, QueueError> {
        let setup = Arc::clone(&self.config.setup);
        self.with_queue(move |queue| Ok(queue.shares(&setup))).await
    }

    pub async fn submit(&self, run: &RunSpec<'_>) -> Submitted {
        let mut spec = JobSpec::new(&self.name, run);
        let native_id = spec.native_id();
        let hold = run.job.hold;
        let setup = Arc::clone(&self.config.setup);
        let add = move |queue: &mut Queue| match admit::admit(&setup, &mut spec) {
            Ok(()) => queue.add(&spec, hold).map(Ok),
            refused => Ok(refused),
        };
        match self.with_queue(add).await {
            Ok(Ok(())) => {
                self.added.notify_one();
                Submitted::Accepted { native_id }
            }
            Ok(Err(why)) => Submitted::Rejected(why),
            Err(error) => Submitted::Unknown { why: error.to_string(), refusal: false },
        }
    }

    pub async fn control(
        &self,
        action: JobAction,
        native_ids: &[String],
    ) -> Result<(), QueueError> {
        let native_ids = native_ids.iter().cloned().collect();
        self.with_queue(move |queue| queue.mark(action, &native_ids)).await?;
        self.changed.notify_one();
        Ok(())
    }

    /// Returns when a new listing would differ from the last.
    pub async fn changed(&self) {
        let rests_until = *self.rests_until.lock();
        let added = async {
            sleep_until(rests_until).await;
            self.added.notified().await;
        };
        tokio::select! { () = self.changed.notified() => {}, () = added => {} }
    }
}
