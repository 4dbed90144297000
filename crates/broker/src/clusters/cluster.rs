//! The live state of one cluster: its adapter, its latest polls, and the signals between its tasks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_adapters::{Adapter, AdapterFactory, SchedulerInfo, Target};
use onequeue_config::Scheduler;
use onequeue_model::queue_order::Score;
use onequeue_model::{Attempt, JobId, Owner, Poll, SubmissionId};
use onequeue_spool::{JobFiles, JobFilesFactory};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::on_demand::OnDemand;
use super::quarantine::LaunchFailures;
use super::whole_queue::WholeQueue;

/// Pauses after a pass over all of a cluster's jobs, in proportion to the time that the pass took.
/// `local` is polled at every start and end, and passes at that pace would take the cores from its
/// jobs.
pub async fn rest_after(began: Instant) {
    let took = began.elapsed();
    if took > Duration::from_micros(500) {
        tokio::time::sleep((took * 9).min(Duration::from_millis(100))).await;
    }
}

/// When each attempt of a job was last listed.
pub type LastSeen = Vec<(Option<SubmissionId>, Timestamp)>;

/// How a cluster is reached. If any field changes, the cluster's tasks are restarted.
#[derive(Clone, PartialEq, Eq)]
pub struct Access {
    pub scheduler: Scheduler,
    /// The scheduler's own name for the cluster, if it is reached through the file of another
    /// federation member.
    pub member: Option<String>,
    pub host: Option<String>,
    /// The uid that polls the cluster, if that is not the daemon's.
    pub poller: Option<u32>,
    /// Each user's jobs are polled as that user, because no single user can list them all.
    pub polls_each: bool,
    /// Scheduler commands run as the owner of the job that they concern.
    pub acts_as_owners: bool,
    /// The uid of a personal daemon's user, if other users' jobs are neither adopted nor polled for.
    pub only_user: Option<u32>,
    pub deadline: Duration,
}

impl Access {
    /// Whether one user can ask the cluster about itself and its nodes on behalf of everybody.
    pub fn has_poller(&self) -> bool {
        !self.polls_each || self.host.is_none()
    }

    /// `uid` is the user who runs the scheduler's commands, unless that is the daemon's own.
    pub fn target<'a>(&'a self, name: &'a str, uid: Option<u32>) -> Target<'a> {
        Target {
            name,
            scheduler: &self.scheduler,
            member: self.member.as_deref(),
            uid,
            host: self.host.as_deref(),
            deadline: self.deadline,
        }
    }
}

pub struct Cluster {
    pub name: String,
    pub access: Access,
    /// The adapter and the runner both act as the user that polls.
    pub adapter: Arc<dyn Adapter>,
    pub files: Arc<dyn JobFiles>,
    adapter_as: Box<dyn Fn(Option<u32>) -> Arc<dyn Adapter> + Send + Sync>,
    pub created: Instant,
    /// Whether the scheduler has described itself since `created`. Until then the description is
    /// the ledger's.
    pub is_described: AtomicBool,
    /// Whether the cluster's accounting is known to show every user's finished jobs to all users.
    pub has_public_accounting: AtomicBool,
    pub status: RwLock<PollStatus>,
    /// Each user's own poll status by uid, on a cluster where each user polls.
    pub status_by_user: RwLock<HashMap<u32, PollStatus>>,
    /// When the attempts of each open job were last listed. This changes too often to store in the
    /// ledger.
    pub seen: RwLock<HashMap<JobId, LastSeen>>,
    /// The other clusters that hold attempts of this cluster's jobs. Their polls wake its
    /// reconciler too.
    pub watches: RwLock<BTreeSet<String>>,
    /// The factors of the waiting jobs' priorities. The key is the uid that asks, where each user
    /// polls.
    pub scores: OnDemand<Option<u32>, Vec<Score>>,

    pub whole_queue: WholeQueue,
    pub launch_failures: Mutex<LaunchFailures>,
    /// When something last happened that makes a change likely. Polls are frequent for a while
    /// after that.
    pub active_at: Mutex<Instant>,
    /// When a controller was last suspected of having restarted.
    pub restart_suspected_at: Mutex<Instant>,
    pub wake_pollers: watch::Sender<()>,
    pub wake_node_poller: Notify,
    pub wake_reconciler: Notify,
    pub wake_dispatcher: Notify,
    /// Whether the result of the first poll has been applied to the cluster's jobs.
    pub warm: watch::Sender<bool>,
    /// The time of the oldest listing that the last reconcile pass used.
    pub reconciled: watch::Sender<Timestamp>,
    stopped: CancellationToken,
}

#[derive(Clone, Debug, Default)]
pub struct PollStatus {
    pub poll: Poll,
    pub last_seen: Option<Timestamp>,
    pub unreachable_since: Option<Timestamp>,
    /// When the scheduler was last asked to describe itself, and the controller's start time that
    /// it gave.
    pub described: Option<(Timestamp, Option<Timestamp>)>,
    /// How long the last listing took.
    pub took: Duration,
    /// The description that came over one user's connection. That user could forge it, so it is
    /// used only for that user's jobs.
    pub description: Option<SchedulerInfo>,
}

impl Cluster {
    pub fn new(
        name: &str,
        access: Access,
        adapters: &Arc<dyn AdapterFactory>,
        job_files: &dyn JobFilesFactory,
        last_seen: Option<Timestamp>,
    ) -> Self {
        let files = job_files.job_files(access.poller, access.host.as_deref(), access.deadline);
        let adapter_as = {
            let name = name.to_owned();
            let access = access.clone();
            let adapters = Arc::clone(adapters);
            move |uid| adapters.adapter(access.target(&name, uid))
        };
        let adapter = adapter_as(access.poller);
        Self {
            name: name.to_owned(),
            whole_queue: WholeQueue::new(match access.only_user {
                Some(_) => adapter_as(None),
                None => Arc::clone(&adapter),
            }),
            adapter,
            adapter_as: Box::new(adapter_as),
            access,
            files,
            status_by_user: RwLock::default(),
            created: Instant::now(),
            is_described: AtomicBool::default(),
            has_public_accounting: AtomicBool::default(),
            status: RwLock::new(PollStatus { last_seen, ..PollStatus::default() }),
            seen: RwLock::default(),
            watches: RwLock::default(),
            scores: OnDemand::default(),

            launch_failures: Mutex::default(),
            wake_node_poller: Notify::new(),
            reconciled: watch::Sender::default(),
            active_at: Mutex::new(Instant::now()),
            restart_suspected_at: Mutex::new(Instant::now()),
            wake_pollers: watch::Sender::default(),
            wake_reconciler: Notify::new(),
            wake_dispatcher: Notify::new(),
            warm: watch::Sender::new(false),
            stopped: CancellationToken::new(),
        }
    }

    pub fn poll(&self) -> Poll {
        self.status.read().poll.clone()
    }

    /// Returns the uid whose poll counts for the jobs of `owner`, or `None` if one poll serves
    /// everybody.
    pub fn poll_uid(&self, owner: &Owner) -> Option<u32> {
        self.access.polls_each.then_some(owner.uid)
    }

    pub fn poll_status<T>(&self, poll_uid: Option<u32>, read: impl FnOnce(&PollStatus) -> T) -> T {
        match poll_uid {
            Some(uid) => {
                read(self.status_by_user.read().get(&uid).unwrap_or(&PollStatus::default()))
            }
            None => read(&self.status.read()),
        }
    }

    pub fn poll_for(&self, owner: &Owner) -> Poll {
        self.poll_status(self.poll_uid(owner), |status| status.poll.clone())
    }

    /// Returns an adapter that acts as this user. With `None`, it acts as the user that polls.
    pub fn adapter_as(&self, uid: Option<u32>) -> Arc<dyn Adapter> {
        match uid.filter(|_| self.access.acts_as_owners) {
            Some(uid) => (self.adapter_as)(Some(uid)),
            None => Arc::clone(&self.adapter),
        }
    }

    pub fn last_seen(&self, job: JobId, attempt: &Attempt) -> Option<Timestamp> {
        let seen = self.seen.read();
        seen.get(&job)?.iter().find(|(id, _)| *id == attempt.submission_id).map(|(_, at)| *at)
    }

    /// Polls the cluster more often for a while.
    pub fn expect_change(&self) {
        *self.active_at.lock() = Instant::now();
        self.wake_pollers.send_replace(());
    }

    /// Makes the next poll also ask the scheduler to describe itself, which shows whether it has
    /// restarted.
    pub fn suspect_restart(&self) {
        *self.restart_suspected_at.lock() = Instant::now();
        self.expect_change();
    }

    pub fn stop(&self) {
        self.stopped.cancel();
        self.wake_dispatcher.notify_one();
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.is_cancelled()
    }

    /// Runs a task until the cluster is stopped. The task may be dropped at any await.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }
}
