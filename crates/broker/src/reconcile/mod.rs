//! Brings each cluster's jobs in line with the latest evidence. A pass gathers the evidence, lets
//! the model decide, stores the result, and only then acts on it.

mod accounting;
mod commands;
mod controller_restart;
mod lanes;
mod poll_snapshot;
mod spool_work;
mod stage_out;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_auth::Users;
use onequeue_model::lifecycle::{
    AccountingAnswer, Action, Evidence, SpoolView, Transition, advance, seen_at,
};
use onequeue_model::usage::Measurement;
use onequeue_model::{Attempt, Job, JobId, Observation, Poll, locate};
use onequeue_spool::wrapper::messages_for_user;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use self::accounting::Accounting;
use self::commands::CommandSender;
pub use self::commands::{LEFT_THE_QUEUE, confirm_native_id};
use self::controller_restart::{Checked, is_listed_run};
use self::lanes::{LANE_LASTS, Lanes, PATIENCE, Storage, storage_of};
use self::poll_snapshot::PollSnapshot;
use self::spool_work::concurrently;
use crate::adoption::Adoption;
use crate::clusters::{Cluster, Clusters, ManagedCluster, SiteSnapshot, rest_after};
use crate::jobs::Jobs;
use crate::keyed_lock::KeyedLock;
use crate::numbering;
use crate::tasks;

pub struct Reconcile {
    users: Arc<Users>,
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
    adoption: Arc<Adoption>,
    /// The jobs whose files are being copied back.
    staging_out: KeyedLock<JobId>,
}

/// What a pass has decided for one job.
struct Decision {
    before: Arc<Job>,
    step: Transition,
    /// What the scheduler wrote to the log of the job's attempt.
    messages: String,
    /// What the job's runs have used, as far as the pass has read that.
    measurements: Box<[Measurement]>,
}

#[derive(Clone)]
struct Reconciler {
    shared: Arc<Reconcile>,
    cluster: Arc<Cluster>,
    accounting: Accounting,
    commands: CommandSender,
    lanes: Arc<Lanes>,
    /// The storage whose jobs this reconciler follows, or `None` for all jobs that have no lane.
    lane: Option<Storage>,
    /// The time of the listings that the main pass has applied, once it has seen a poll.
    reconciled: Arc<Mutex<Option<Timestamp>>>,
}

impl Reconcile {
    pub(crate) fn new(
        users: &Arc<Users>,
        jobs: &Arc<Jobs>,
        clusters: &Arc<Clusters>,
        adoption: &Arc<Adoption>,
    ) -> Self {
        Self {
            users: Arc::clone(users),
            jobs: Arc::clone(jobs),
            clusters: Arc::clone(clusters),
            adoption: Arc::clone(adoption),
            staging_out: KeyedLock::default(),
        }
    }

    pub(crate) fn start(self: &Arc<Self>, cluster: &Arc<Cluster>) {
        cluster.spawn(self.clusters.supervised("reconciler", self, cluster, Self::run));
    }

    pub async fn run(self: Arc<Self>, cluster: Arc<Cluster>) {
        let reconciler = Reconciler {
            shared: self,
            cluster,
            accounting: Accounting::default(),
            commands: CommandSender::default(),
            lanes: Arc::default(),
            lane: None,
            reconciled: Arc::default(),
        };
        let Reconciler { shared: this, cluster, lanes, .. } = &reconciler;
        let mut checked = Checked::default();
        let passes = watch::Sender::new(());
        loop {
            let polled = !cluster.access.has_poller() || !matches!(cluster.poll(), Poll::NotAsked);
            let site = this.clusters.snapshot();
            let began = Instant::now();
            let mut reconciled = Timestamp::default();
            passes.send_replace(());
            if let Some(home) = site.clusters.get(&cluster.name) {
                let polls = PollSnapshot::new(&site);
                reconciler.pass(&site, home, &polls, &mut checked).await;
                for storage in lanes.take_new() {
                    let lane = Reconciler { lane: Some(storage), ..reconciler.clone() };
                    let passes = passes.subscribe();
                    let run = move || lane.clone().run_lane(passes.clone());
                    cluster.spawn(this.clusters.tasks.supervise("reconciler", &cluster.name, run));
                }
                this.adoption.adopt(&site, home).await;
                reconciled = polls.oldest_listing(&home.spec.related);
            }
            *reconciler.reconciled.lock() = polled.then_some(reconciled);
            reconciler.announce();
            tasks::passed();
            rest_after(began).await;
            // Every poll wakes this loop. The timeout lets deadlines expire while a poll hangs.
            let woken = cluster.wake_reconciler.notified();
            let _ = tokio::time::timeout(site.poll_interval() * 2, woken).await;
        }
    }
}

impl Reconciler {
    /// Makes a pass whenever the main loop does, until the storage is quick again or that loop ends.
    async fn run_lane(self, mut passes: watch::Receiver<()>) {
        let Some(storage) = &self.lane else { return };
        let mut checked = Checked::default();
        let mut slow_at = Instant::now();
        loop {
            let (site, began) = (self.shared.clusters.snapshot(), Instant::now());
            let Some(home) = site.clusters.get(&self.cluster.name) else { break };
            let polls = PollSnapshot::new(&site);
            self.pass(&site, home, &polls, &mut checked).await;
            self.lanes.note_pass(storage, polls.oldest_listing(&home.spec.related));
            self.announce();
            tasks::passed();
            if began.elapsed() > PATIENCE {
                slow_at = Instant::now();
            }
            if slow_at.elapsed() > LANE_LASTS || passes.changed().await.is_err() {
                break;
            }
        }
        self.lanes.end(storage);
    }

    /// Tells the requests that wait for the jobs to be up to date. On a site they wait for no lane,
    /// since that is most likely another user's.
    fn announce(&self) {
        let main = *self.reconciled.lock();
        let reconciled = match self.shared.users.is_multi_user {
            true => main,
            false => main.and_then(|main| self.lanes.reconciled(main)),
        };
        if let Some(time) = reconciled {
            self.cluster.reconciled.send_replace(time);
            self.cluster.warm.send_if_modified(|warm| !std::mem::replace(warm, true));
        }
    }

    fn follows(&self, job: &Job) -> bool {
        if self.lane.is_some() { storage_of(job) == self.lane } else { !self.lanes.has(job) }
    }

    /// Does work on a job's files. Returns `None` if the job has to be left to a lane.
    async fn on_storage<T: Send + 'static>(
        &self,
        job: &Job,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        if self.lane.is_some() { Some(work.await) } else { self.lanes.briefly(job, work).await }
    }

    async fn pass(
        &self,
        site: &Arc<SiteSnapshot>,
        home: &ManagedCluster,
        polls: &PollSnapshot<'_>,
        checked: &mut Checked,
    ) {
        self.settle_numbers().await;
        let mut decisions = self.decide(site, home, polls, checked).await;
        concurrently(decisions.iter().map(|decision| self.deliver_messages(decision))).await;
        decisions.retain(|decision| self.follows(&decision.before));
        let stored = self.store(decisions).await;

        let mut wanted_commands = Vec::new();
        let mut lookups = Vec::new();
        let mut finished = Vec::new();
        let mut appends = Vec::new();
        for Decision { before, step: Transition { job, actions, .. }, .. } in &stored {
            let changed = job != &**before;
            // Adopted jobs on a busy cluster change all the time, so their changes do not speed up
            // the polls.
            let is_notable = changed && (!job.is_adopted() || job.control.is_some());
            if is_notable {
                site.count_launches(before, job, self.shared.users.is_multi_user);
            }
            for action in actions {
                match action {
                    Action::Again if changed => site.wake_reconciler(&job.submitted_to),
                    Action::Again => {}
                    Action::Append { index, entry } => {
                        appends.push(self.append(job, *index, entry))
                    }
                    Action::CopyOut => self.shared.copy_out(job),
                    Action::Command(send) => wanted_commands.push((job, send)),
                    Action::Describe if changed => {
                        site.related(&job.submitted_to).for_each(|member| member.suspect_restart())
                    }
                    Action::Describe => {}
                    Action::AskAccounting => lookups.push(job),
                    Action::LookAgain { submitted_to, members } => {
                        (members.iter().filter(|_| is_notable))
                            .filter_map(|member| site.member(submitted_to, member))
                            .for_each(|member| member.cluster.expect_change())
                    }
                    Action::CleanUp => finished.push(job),
                }
            }
        }
        concurrently(appends).await;
        self.commands.send(&self.shared, site, polls, &wanted_commands);
        self.accounting.ask(site, &self.cluster, &lookups);
        self.clean_up(finished).await;
    }

    /// Settles the numbers that a crash has left open, while the jobs' directories are still there.
    async fn settle_numbers(&self) {
        let jobs = &self.shared.jobs;
        let open = jobs
            .ledger
            .open_jobs_on(&[&self.cluster.name], |job| job.awaits_number() && self.follows(job));
        let in_flight = jobs.submits_in_flight.now();
        let is_in_flight = |attempt: &Attempt| {
            attempt.submission_id.as_ref().is_some_and(|id| in_flight.contains(id))
        };
        let left = open.iter().filter(|job| !job.attempts.iter().any(is_in_flight));
        for (id, job) in left.map(|job| (job.group(), job)).collect::<BTreeMap<_, _>>() {
            let shared = Arc::clone(&self.shared);
            self.on_storage(job, async move {
                numbering::settle(&shared.jobs, &shared.clusters, id).await
            })
            .await;
        }
    }

    /// Returns the decisions that change a job or call for an action.
    async fn decide(
        &self,
        site: &SiteSnapshot,
        home: &ManagedCluster,
        polls: &PollSnapshot<'_>,
        checked: &mut Checked,
    ) -> Vec<Decision> {
        let name = &self.cluster.name;
        let is_main = self.lane.is_none();
        let is_wanted = |job: &Job| job.submitted_to == *name && (is_main || self.follows(job));
        let jobs = self.shared.jobs.ledger.open_jobs_on(&[name], is_wanted);
        // Read this after the jobs. A submit that ends in between changes its job, so the decision
        // is discarded.
        let in_flight = self.shared.jobs.submits_in_flight.now();
        let observe = |job: &Job, attempt| {
            let Attempt { submission_id, submitted_to, .. }: &Attempt = attempt;
            match submission_id.as_ref().is_some_and(|id| in_flight.contains(id)) {
                true => Observation::CouldNotTell(None),
                false => locate(attempt, &job.owner, |member| {
                    polls.poll(submitted_to, member, &job.owner)
                }),
            }
        };
        let observations: Vec<Vec<Observation<'_>>> = jobs
            .iter()
            .map(|job| job.attempts.iter().map(|attempt| observe(job, attempt)).collect())
            .collect();
        if is_main {
            let elsewhere = jobs.iter().flat_map(|job| &job.attempts);
            let elsewhere = elsewhere
                .filter(|attempt| !attempt.is_gone() && attempt.submitted_to != self.cluster.name);
            *self.cluster.watches.write() =
                elsewhere.map(|attempt| attempt.submitted_to.clone()).collect();
            self.accounting.keep(&jobs);
        }
        let mut starts = HashMap::new();
        for Job { owner, .. } in jobs.iter().map(Arc::as_ref) {
            let read = || (site.controllers_as_of(home, owner), site.controllers(home, owner));
            starts.entry(self.cluster.poll_uid(owner)).or_insert_with(read);
        }
        let starts_for =
            |job: &Job| starts.get(&self.cluster.poll_uid(&job.owner)).copied().unwrap_or_default();
        let controllers = |job: &Job| starts_for(job).1;
        let checked_before = std::mem::take(checked);
        let mut unchecked = HashSet::new();
        for (job, observations) in jobs.iter().zip(&observations) {
            match checked_before.get(&job.id) {
                Some(then) if *then == controllers(job) => drop(checked.insert(job.id, *then)),
                _ if is_listed_run(job, observations) => drop(unchecked.insert(job.id)),
                _ => {}
            }
        }
        // A lane can end meanwhile, so this is settled before the directories are read.
        let mut in_lanes: HashSet<JobId> =
            jobs.iter().filter(|job| !self.follows(job)).map(|job| job.id).collect();
        let mut spools = self.inspect(&jobs, &observations, &unchecked).await;
        in_lanes.extend(jobs.iter().filter(|job| !self.follows(job)).map(|job| job.id));

        let mut descriptions = HashMap::new();
        let cluster_of = |submitted_to: &str, member: &str| site.member_name(submitted_to, member);
        let rules = site.rules();
        let now = onequeue_clock::now();
        let clock_lead = onequeue_clock::lead();
        let mut seen = HashMap::with_capacity(jobs.len());
        let mut decisions = Vec::new();
        for (job, observations) in
            jobs.iter().zip(observations).filter(|(job, _)| !in_lanes.contains(&job.id))
        {
            let last_seen: Vec<_> = job
                .attempts
                .iter()
                .map(|attempt| self.cluster.last_seen(job.id, attempt))
                .collect();
            let times = job.attempts.iter().zip(&observations).zip(&last_seen);
            let times = times.filter_map(|((attempt, observation), before)| {
                Some((attempt.submission_id.clone(), seen_at(attempt, observation).or(*before)?))
            });
            seen.insert(job.id, times.collect());
            let description = descriptions
                .entry(self.cluster.poll_uid(&job.owner))
                .or_insert_with(|| home.description(&job.owner));
            // Until the scheduler has described itself, assume that it has accounting that is yet
            // to be asked.
            let (accounting, lists_ended) =
                description.as_ref().map_or((AccountingAnswer::NotAsked, 0), |scheduler| {
                    (self.accounting.answer(job, scheduler), scheduler.lists_ended_seconds)
                });
            let evidence = Evidence {
                spool: spools.remove(&job.id),
                accounting,
                last_seen,
                clock_lead,
                lists_ended_for: SignedDuration::from_secs(lists_ended.into()),
                controllers: controllers(job),
                controllers_as_of: starts_for(job).0,
                ..Evidence::new(observations, &cluster_of)
            };
            let step = advance(job, &evidence, &rules, now);
            // A decision that changes the job may still be discarded, so the check counts only if
            // nothing changed.
            if unchecked.contains(&job.id)
                && matches!(evidence.spool, Some(SpoolView::Read(_) | SpoolView::Missing))
                && step.job == **job
            {
                checked.insert(job.id, evidence.controllers);
            }
            if step.job != **job || !step.actions.is_empty() {
                let (messages, measurements) = match evidence.spool {
                    Some(SpoolView::Read(contents)) => {
                        (messages_for_user(&contents.messages), contents.measurements)
                    }
                    _ => Default::default(),
                };
                decisions.push(Decision { before: Arc::clone(job), step, messages, measurements });
            }
        }
        let mut all_seen = self.cluster.seen.write();
        if is_main {
            all_seen.retain(|id, _| in_lanes.contains(id));
        }
        all_seen.extend(seen);
        decisions
    }

    /// Stores the decisions, and returns those that hold. A decision is discarded if its job has
    /// changed since.
    pub async fn store(&self, decisions: Vec<Decision>) -> Vec<Decision> {
        let (changes, mut valid): (Vec<_>, Vec<_>) =
            decisions.into_iter().partition(|decision| decision.step.job != *decision.before);
        if changes.is_empty() {
            return valid;
        }
        let count = changes.len();
        let write = self.shared.jobs.ledger.write(move |transaction| {
            let mut stored = Vec::new();
            for change in changes {
                if transaction.replace(
                    &change.before,
                    change.step.job.clone(),
                    &change.step.events,
                )? {
                    transaction.put_measurements(&change.step.job, &change.measurements)?;
                    stored.push(change);
                }
            }
            Ok(stored)
        });
        if let Some(stored) = self.shared.jobs.ok_or_log(write.await) {
            if stored.len() < count {
                self.cluster.wake_reconciler.notify_one();
            }
            valid.extend(stored);
        }
        valid
    }
}
