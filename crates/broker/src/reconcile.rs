//! Applies the latest evidence to one cluster's jobs: gather, decide, store, and only then act.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use onequeue_adapters::{Runner, for_the_user};
use onequeue_model::advance::{
    Account, Action, Evidence, SpoolView, Step, advance, needs_spool, seen_at,
};
use onequeue_model::gate::Entry;
use onequeue_model::{Attempt, Job, JobId, Observation, Owner, Poll, locate};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::accounting::Accounting;
use crate::cluster::{Cluster, rest_after};
use crate::poll::advised;
use crate::rechecks::{self, Checked};
use crate::site::{Followed, Site};
use crate::stage::directory;
use crate::tell::Teller;
use crate::{Broker, crash, view};

/// The latest poll of each cluster, at one moment.
pub(crate) struct Board<'a> {
    site: &'a Site,
    /// By the cluster's name, and by the user's uid where each user polls.
    polls: HashMap<(&'a str, Option<u32>), Poll>,
}

impl<'a> Board<'a> {
    fn new(site: &'a Site) -> Self {
        let mut polls = HashMap::new();
        for (name, Followed { cluster, .. }) in &site.clusters {
            polls.insert((name.as_str(), None), cluster.poll());
            polls.extend(
                cluster
                    .heard_by
                    .read()
                    .iter()
                    .map(|(uid, it)| ((name.as_str(), Some(*uid)), it.poll.clone())),
            );
        }
        Self { site, polls }
    }

    /// The poll of a scheduler that is known by its own name to the cluster `submitted_to`.
    pub fn poll(&self, submitted_to: &str, member: &str, owner: &Owner) -> &Poll {
        static UNREACHED: LazyLock<Poll> =
            LazyLock::new(|| Poll::Silent("no cluster file reaches it".to_owned()));
        let Some(Followed { cluster, .. }) = self.site.member(submitted_to, member) else {
            return &UNREACHED;
        };
        let is_anothers = cluster.access.only_user != Some(owner.uid);
        let leaves_out =
            |poll: &Poll| matches!(poll, Poll::Answered(it) if it.is_own_only && is_anothers);
        let poll = self.polls.get(&(cluster.name.as_str(), cluster.viewer(owner)));
        poll.filter(|poll| !leaves_out(poll)).unwrap_or(&Poll::NotAsked)
    }

    fn oldest_listing(&self, names: &[String]) -> Timestamp {
        let asked_at = |name: &String| match self.polls.get(&(name.as_str(), None)) {
            Some(Poll::Answered(listing)) => Some(listing.asked_at),
            _ => None,
        };
        names.iter().filter_map(asked_at).min().unwrap_or_default()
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
        let mut checked = Checked::default();
        loop {
            let polled = !cluster.access.has_poller() || !matches!(cluster.poll(), Poll::NotAsked);
            let (site, began) = (broker.site(), Instant::now());
            if let Some(home) = site.clusters.get(&cluster.name) {
                let board = Board::new(&site);
                reconciler.pass(&site, home, &board, &mut checked).await;
                broker.adopt(&site, home).await;
                cluster.reconciled.send_replace(board.oldest_listing(&home.plan.related));
            }
            cluster.warm.send_if_modified(|warm| std::mem::replace(warm, polled) != polled);
            crate::tasks::passed();
            rest_after(began).await;
            // Polls wake it. The timer is for waits that run out while a poll hangs.
            let woken = cluster.wake_reconciler.notified();
            let _ = tokio::time::timeout(site.poll_interval() * 2, woken).await;
        }
    }
}

impl Reconciler {
    async fn pass(
        &self,
        site: &Arc<Site>,
        home: &Followed,
        board: &Board<'_>,
        checked: &mut Checked,
    ) {
        let decisions = self.decide(site, home, board, checked).await;
        side_by_side(decisions.iter().map(|decision| self.deliver_messages(decision))).await;
        let stored = self.store(decisions).await;

        let (mut tells, mut lookups, mut finished) = (Vec::new(), Vec::new(), Vec::new());
        let mut appends = Vec::new();
        for Decision { before, step: Step { job, actions, .. }, .. } in &stored {
            let changed = job != &**before;
            // Other people's jobs on a busy cluster change all the time, and set no pace.
            let news = changed && (!job.is_adopted() || job.order.is_some());
            if news {
                site.count_starts(before, job, self.broker.is_site);
            }
            for action in actions {
                match action {
                    Action::Again if changed => site.wake_reconciler(&job.submitted_to),
                    Action::Again => {}
                    Action::Append { index, entry } => {
                        appends.push(self.append(job, *index, entry))
                    }
                    Action::CopyOut => self.broker.copy_out(job),
                    Action::Tell(tell) => tells.push((job, tell)),
                    Action::Describe if changed => site
                        .related(&job.submitted_to)
                        .for_each(|member| member.doubt_description()),
                    Action::Describe => {}
                    Action::AskAccounting => lookups.push(job),
                    Action::LookAgain { submitted_to, members } => {
                        (members.iter().filter(|_| news))
                            .filter_map(|member| site.member(submitted_to, member))
                            .for_each(|member| member.cluster.expect_change())
                    }
                    Action::CleanUp => finished.push(job.id),
                }
            }
        }
        side_by_side(appends).await;
        self.teller.tell(&self.broker, site, board, &tells);
        self.accounting.ask(site, &self.cluster, &lookups);
        self.clean_up(finished).await;
    }

    /// The decisions that change a job or ask for an action.
    async fn decide(
        &self,
        site: &Site,
        home: &Followed,
        board: &Board<'_>,
        checked: &mut Checked,
    ) -> Vec<Decision> {
        let name = &self.cluster.name;
        let jobs = self.broker.ledger.open_jobs_on(&[name], |job| job.submitted_to == *name);
        // Read after the jobs: a submit that ends in between changes its job, which voids the step.
        let in_flight = self.broker.in_flight.now();
        let sight = |job: &Job, attempt| {
            let Attempt { token, submitted_to, .. }: &Attempt = attempt;
            match token.as_ref().is_some_and(|token| in_flight.contains(token)) {
                true => Observation::CouldNotTell(None),
                false => locate(attempt, &job.owner, |member| {
                    board.poll(submitted_to, member, &job.owner)
                }),
            }
        };
        let observations: Vec<Vec<Observation<'_>>> = jobs
            .iter()
            .map(|job| job.attempts.iter().map(|attempt| sight(job, attempt)).collect())
            .collect();
        let elsewhere = jobs.iter().flat_map(|job| &job.attempts);
        let elsewhere =
            elsewhere.filter(|attempt| !attempt.gone && attempt.submitted_to != self.cluster.name);
        *self.cluster.watches.write() =
            elsewhere.map(|attempt| attempt.submitted_to.clone()).collect();
        let mut starts = HashMap::new();
        for Job { owner, .. } in jobs.iter().map(Arc::as_ref) {
            let read = || (site.controllers_as_of(home, owner), site.controllers(home, owner));
            starts.entry(self.cluster.viewer(owner)).or_insert_with(read);
        }
        let starts_for =
            |job: &Job| starts.get(&self.cluster.viewer(&job.owner)).copied().unwrap_or_default();
        let controllers = |job: &Job| starts_for(job).1;
        let (checked_before, mut unchecked) = (std::mem::take(checked), HashSet::new());
        for (job, observations) in jobs.iter().zip(&observations) {
            match checked_before.get(&job.id) {
                Some(then) if *then == controllers(job) => drop(checked.insert(job.id, *then)),
                _ if rechecks::is_listed_run(job, observations) => drop(unchecked.insert(job.id)),
                _ => {}
            }
        }
        let mut spools = self.inspect(&jobs, &observations, &unchecked).await;

        let mut descriptions = HashMap::new();
        let cluster_of = |submitted_to: &str, member: &str| site.member_name(submitted_to, member);
        let (rules, now) = (site.rules(), onequeue_clock::now());
        let clock_lead = onequeue_clock::lead();
        let mut seen = HashMap::with_capacity(jobs.len());
        let mut decisions = Vec::new();
        for (job, observations) in jobs.iter().zip(observations) {
            let last_seen: Vec<_> = job
                .attempts
                .iter()
                .map(|attempt| self.cluster.last_seen(job.id, attempt))
                .collect();
            let times = job.attempts.iter().zip(&observations).zip(&last_seen);
            let times = times.filter_map(|((attempt, observation), before)| {
                Some((attempt.token.clone(), seen_at(attempt, observation).or(*before)?))
            });
            seen.insert(job.id, times.collect());
            let description = descriptions
                .entry(self.cluster.viewer(&job.owner))
                .or_insert_with(|| home.description(&job.owner));
            // With no word of what it keeps, its accounting is still to be heard.
            let (account, lists_ended) =
                description.as_ref().map_or((Account::NotAsked, 0), |it| {
                    (self.accounting.answer(job, it), it.lists_ended_seconds)
                });
            let evidence = Evidence {
                spool: spools.remove(&job.id),
                account,
                last_seen,
                clock_lead,
                lists_ended_for: SignedDuration::from_secs(lists_ended.into()),
                controllers: controllers(job),
                controllers_as_of: starts_for(job).0,
                ..Evidence::new(observations, &cluster_of)
            };
            let step = advance(job, &evidence, &rules, now);
            // A step that changes the job may yet be void.
            if unchecked.contains(&job.id)
                && matches!(evidence.spool, Some(SpoolView::Read(_) | SpoolView::Missing))
                && step.job == **job
            {
                checked.insert(job.id, evidence.controllers);
            }
            if step.job != **job || !step.actions.is_empty() {
                let messages = match evidence.spool {
                    Some(SpoolView::Read(contents)) => for_the_user(&contents.messages),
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
        observations: &[Vec<Observation<'_>>],
        unchecked: &HashSet<JobId>,
    ) -> HashMap<JobId, SpoolView> {
        let wanted = jobs
            .iter()
            .zip(observations)
            .filter(|(job, seen)| needs_spool(job, seen) || unchecked.contains(&job.id));
        let place = |job: &Job| Some((directory(job)?, job.active_attempt()?.token.clone()?));
        let places = wanted.filter_map(|(job, _)| Some((&**job, place(job)?)));
        let look = async |(runner, ids, dirs): (Runner, Vec<JobId>, _)| {
            ids.into_iter().zip(runner.inspect(dirs).await)
        };
        let views = side_by_side(self.by_runner(places).map(look)).await;
        let mut views: HashMap<_, _> = views.into_iter().flatten().collect();
        for view in views.values_mut() {
            match view {
                SpoolView::Read(contents) => {
                    contents.stated_end = self.cluster.adapter.stated_end(&contents.messages)
                }
                SpoolView::Unreadable(why) => {
                    *why = advised(std::mem::take(why), &self.cluster.name)
                }
                SpoolView::Missing => {}
            }
        }
        views
    }

    /// Parts things of jobs by the runner that reaches those jobs' directories.
    fn by_runner<'a, T>(
        &self,
        things: impl Iterator<Item = (&'a Job, T)>,
    ) -> impl Iterator<Item = (Runner, Vec<JobId>, Vec<T>)> {
        let mut parts = HashMap::new();
        for (job, thing) in things {
            let key = (job.owner.uid, job.spool.as_ref().map(|spool| &spool.host));
            let (_, ids, things) = parts
                .entry(key)
                .or_insert_with(|| (self.broker.spool_runner(job), Vec::new(), Vec::new()));
            ids.push(job.id);
            things.push(thing);
        }
        parts.into_values()
    }

    /// Puts the scheduler's last words where the user would have found them without the wrapper,
    /// before anyone is told that the job has ended.
    async fn deliver_messages(&self, Decision { before, step, messages }: &Decision) -> Option<()> {
        let job = &step.job;
        if messages.is_empty() || before.state.is_final() || !job.state.is_final() {
            return None;
        }
        let attempt = job.main_attempt().filter(|attempt| attempt.current_claim().is_some())?;
        let run = format!("{}.{}", attempt.token.as_ref()?, attempt.restarts);
        let file = view::path(job, job.stderr.as_ref().or(job.stdout.as_ref())?)?;
        // If this fails, the job's history still has them.
        self.broker
            .spool_runner(job)
            .deliver(directory(job)?, run, messages, file.into())
            .await
            .ok()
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
                if transaction.replace(
                    &change.before,
                    change.step.job.clone(),
                    &change.step.events,
                )? {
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

    async fn append(&self, job: &Job, index: usize, entry: &Entry) {
        let Some(dir) = directory(job) else { return };
        crash::point("closing");
        match self.broker.spool_runner(job).append(dir, index, entry.clone()).await {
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
            Some((job, turn))
        };
        let jobs: Vec<_> = ids.into_iter().filter_map(take).collect();
        let dirs = jobs.iter().filter_map(|(job, _)| Some((&**job, directory(job)?)));
        let remove = async |(runner, ids, dirs): (Runner, Vec<JobId>, _)| {
            ids.into_iter().zip(runner.clean_up(dirs).await)
        };
        let removed = side_by_side(self.by_runner(dirs).map(remove)).await.into_iter().flatten();
        let never_made =
            jobs.iter().filter(|(job, _)| directory(job).is_none()).map(|(job, _)| job.id);
        let gone: Vec<JobId> =
            removed.filter_map(|(id, gone)| gone.then_some(id)).chain(never_made).collect();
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

/// So that one user's slow files or connection delay the others once, and not once for each job.
async fn side_by_side<F: Future>(tasks: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let turns = Semaphore::new(32);
    let in_turn = async |task: F| {
        let _turn = turns.acquire().await;
        task.await
    };
    join_all(tasks.into_iter().map(in_turn)).await
}
