//! Applies the latest evidence to one cluster's jobs: gather, decide, store, and only then act.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use onequeue_model::advance::{Action, Evidence, SpoolView, Step, advance, needs_spool};
use onequeue_model::gate::Entry;
use onequeue_model::{Job, JobId, Poll, Sighting, locate};

use crate::accounting::Accounting;
use crate::cluster::Cluster;
use crate::site::{Followed, Site};
use crate::tell::Teller;
use crate::{Broker, crash, view};

/// The latest poll of each scheduler that may hold a cluster's jobs, by its own name.
pub(crate) struct Board(HashMap<String, Poll>);

impl Board {
    fn new(site: &Site, home: &Followed) -> Self {
        let poll = |name| Some(site.clusters.get(name)?.cluster.poll());
        Self(
            home.plan
                .members
                .iter()
                .filter_map(|(m, name)| Some((m.clone(), poll(name)?)))
                .collect(),
        )
    }

    pub fn poll(&self, member: &str) -> &Poll {
        static UNREACHED: LazyLock<Poll> =
            LazyLock::new(|| Poll::Silent("no cluster file reaches it".to_owned()));
        self.0.get(member).unwrap_or(&UNREACHED)
    }
}

/// One job's part in a pass.
struct Decision {
    before: Arc<Job>,
    step: Step,
    /// What the scheduler wrote to the log of the job's copy.
    messages: String,
}

struct Reconciler {
    broker: Arc<Broker>,
    cluster: Arc<Cluster>,
    accounting: Accounting,
    teller: Teller,
}

impl Broker {
    pub(crate) async fn reconcile(self: Arc<Self>, cluster: Arc<Cluster>) {
        let (accounting, teller) = (Accounting::default(), Teller::default());
        let reconciler = Reconciler { broker: self, cluster, accounting, teller };
        let Reconciler { broker, cluster, .. } = &reconciler;
        loop {
            let polled = !matches!(cluster.poll(), Poll::NotAsked);
            let site = broker.site();
            if let Some(home) = site.clusters.get(&cluster.name) {
                reconciler.pass(&site, home).await;
                broker.adopt(&site, home).await;
            }
            cluster.warm.send_if_modified(|warm| std::mem::replace(warm, polled) != polled);
            // Polls wake it. The timer is for waits that run out while a poll hangs.
            let woken = cluster.wake_reconciler.notified();
            let _ = tokio::time::timeout(site.poll_interval() * 2, woken).await;
        }
    }
}

impl Reconciler {
    async fn pass(&self, site: &Arc<Site>, home: &Followed) {
        let board = Board::new(site, home);
        let decisions = self.decide(site, home, &board).await;
        for decision in &decisions {
            self.deliver_messages(decision).await;
        }
        let stored = self.store(decisions).await;

        let (mut tells, mut lookups, mut finished) = (Vec::new(), Vec::new(), Vec::new());
        for Decision { before, step: Step { job, actions, .. }, .. } in &stored {
            // Other people's jobs on a busy cluster change all the time, and set no pace.
            let news = job != &**before && (!job.is_adopted() || job.order.is_some());
            for action in actions {
                match action {
                    Action::Dispatch => self.cluster.wake_dispatcher.notify_one(),
                    Action::Shut { index } => self.shut(job, *index).await,
                    Action::Tell { .. } => tells.push((job, action)),
                    Action::AskAccounting => lookups.push(job),
                    Action::LookAgain(members) => (members.iter().filter(|_| news))
                        .filter_map(|member| site.member(&job.home, member))
                        .for_each(|member| member.cluster.expect_change()),
                    Action::CleanUp => finished.push(job.id),
                }
            }
        }
        self.teller.tell(&self.broker, site, &board, &tells);
        self.accounting.ask(site, &self.cluster, &lookups);
        self.clean_up(finished).await;
    }

    /// The decisions that change a job or ask for an action.
    async fn decide(&self, site: &Site, home: &Followed, board: &Board) -> Vec<Decision> {
        let jobs = self.broker.ledger.open_jobs(|job| job.home == self.cluster.name);
        // Read after the jobs: a submit that ends in between changes its job, which voids the step.
        let busy = self.broker.busy.now();
        let sight = |job: &Job, copy| match busy.contains(&job.id) {
            true => Sighting::CouldNotTell(None),
            false => locate(copy, &job.owner, |member| board.poll(member)),
        };
        let sightings: Vec<Vec<Sighting<'_>>> = jobs
            .iter()
            .map(|job| job.copies.iter().map(|copy| sight(job, copy)).collect())
            .collect();
        let mut spools = self.inspect(&jobs, &sightings).await;

        let description = home.plan.description.clone().unwrap_or_default();
        let lists_ended_for = SignedDuration::from_secs(description.lists_ended_seconds.into());
        let home_poll = self.cluster.poll();
        let home_trouble =
            if let Poll::Silent(why) = &home_poll { Some(why.as_str()) } else { None };
        let cluster_of = |member: &str| site.member_name(&self.cluster.name, member);
        let (rules, now) = (site.rules(), Timestamp::now());
        let (seen_before, mut seen) = (self.cluster.seen.read().clone(), HashMap::new());
        let mut decisions = Vec::new();
        for (job, sightings) in jobs.iter().zip(sightings) {
            let last_seen = match sightings.last() {
                Some(Sighting::Seen(seen)) => Some(seen.asked_at),
                _ => seen_before.get(&job.id).copied(),
            };
            seen.extend(last_seen.map(|at| (job.id, at)));
            let evidence = Evidence {
                spool: spools.remove(&job.id),
                account: self.accounting.answer(job, &description),
                last_seen,
                lists_ended_for,
                home_trouble,
                ..Evidence::new(sightings, &cluster_of)
            };
            let step = advance(job, &evidence, &rules, now);
            if step.job != **job || !step.actions.is_empty() {
                let messages = match evidence.spool {
                    Some(SpoolView::Read(contents)) => contents.messages,
                    _ => String::new(),
                };
                decisions.push(Decision { before: Arc::clone(job), step, messages });
            }
        }
        self.accounting.keep(&jobs);
        *self.cluster.seen.write() = seen;
        decisions
    }

    async fn inspect(
        &self,
        jobs: &[Arc<Job>],
        sightings: &[Vec<Sighting<'_>>],
    ) -> HashMap<JobId, SpoolView> {
        let wanted = jobs.iter().zip(sightings).filter(|(job, seen)| needs_spool(job, seen));
        let place = |job: &Job| Some((directory(job)?, job.active_copy()?.token.clone()?));
        let (ids, dirs): (Vec<_>, Vec<_>) =
            wanted.filter_map(|(job, _)| Some((job.id, place(job)?))).unzip();
        let mut views = self.cluster.runner.inspect(dirs).await;
        for view in &mut views {
            if let SpoolView::Read(contents) = view {
                contents.stated_end = self.cluster.adapter.stated_end(&contents.messages);
            }
        }
        ids.into_iter().zip(views).collect()
    }

    /// Puts the scheduler's last words where the user would have found them without the wrapper,
    /// before anyone is told that the job has ended.
    async fn deliver_messages(&self, Decision { before, step, messages }: &Decision) -> Option<()> {
        let job = &step.job;
        if messages.is_empty() || before.state.is_final() || !job.state.is_final() {
            return None;
        }
        let copy = job.copies.last().filter(|copy| copy.current_claim().is_some())?;
        let run = format!("{}.{}", copy.token.as_ref()?, copy.restarts);
        let file = view::path(job, job.stderr.as_ref().or(job.stdout.as_ref())?)?;
        // If this fails, the job's history still has them.
        self.cluster.runner.deliver(directory(job)?, run, messages.clone(), file.into()).await.ok()
    }

    /// Returns the decisions that stand. One about a job that has changed since is void.
    async fn store(&self, decisions: Vec<Decision>) -> Vec<Decision> {
        let (changes, mut standing): (Vec<_>, Vec<_>) =
            decisions.into_iter().partition(|it| it.step.job != *it.before);
        if changes.is_empty() {
            return standing;
        }
        let count = changes.len();
        let write = self.broker.ledger.write(move |transaction| {
            let mut stored = Vec::new();
            for change in changes {
                if transaction.job(change.before.id)?.as_ref() == Some(&change.before) {
                    transaction.put(change.step.job.clone(), &change.step.events)?;
                    stored.push(change);
                }
            }
            Ok(stored)
        });
        if let Some(stored) = self.broker.stored(write.await) {
            if stored.len() < count {
                self.cluster.wake_reconciler.notify_one();
            }
            standing.extend(stored);
        }
        standing
    }

    async fn shut(&self, job: &Job, index: usize) {
        let Some(dir) = directory(job) else { return };
        crash::point("closing");
        match self.cluster.runner.append(dir, index, Entry::Shut).await {
            Ok(_) => self.cluster.wake_reconciler.notify_one(),
            Err(error) => tracing::warn!(job = job.id.0, %error, "its gate cannot be shut"),
        }
        crash::point("shut");
    }

    async fn clean_up(&self, ids: Vec<JobId>) {
        let Broker { ledger, busy, .. } = &*self.broker;
        // With its turn taken, a job that is requeued from now on is staged after the removal.
        let take = |id: JobId| {
            let turn = busy.take(id)?;
            let job = ledger.open_job(id).filter(|job| job.state.is_final())?;
            Some(((id, turn), directory(&job)?))
        };
        let (turns, dirs): (Vec<_>, Vec<_>) = ids.into_iter().filter_map(take).unzip();
        let gone = turns.iter().zip(self.cluster.runner.clean_up(dirs).await);
        let gone: Vec<JobId> = gone.filter_map(|((id, _), gone)| gone.then_some(*id)).collect();
        if gone.is_empty() {
            return;
        }
        let mark = |job: &mut Job, _| {
            job.spool.iter_mut().for_each(|spool| spool.cleaned = job.state.is_final());
            ((), Vec::new())
        };
        let write = ledger.write(move |transaction| {
            gone.into_iter().try_for_each(|id| transaction.update(id, mark).map(drop))
        });
        if self.broker.stored(write.await).is_some() {
            self.cluster.wake_reconciler.notify_one();
        }
    }
}

fn directory(job: &Job) -> Option<PathBuf> {
    job.spool.as_ref().map(|spool| PathBuf::from(&spool.dir))
}
