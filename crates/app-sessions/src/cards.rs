//! What a launch's card says. Only its owner gets it, since it holds the app's password.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_api::{self as api, LogQuery, Phase};
use onequeue_apps::form::Values;
use onequeue_apps::{Launch, Panel, PanelInput, Panels, Task};
use onequeue_broker::access::Caller;
use onequeue_broker::query::job_view;
use onequeue_ledger::LedgerError;
use onequeue_model::{ErrorKind, Job, JobId, RequestError, State, TimeLimit};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::AppSessions;

/// Among so many of a user's launches, these are the ended ones that have a card.
const SEARCHED: u32 = 100;
const MOST_ENDED: usize = 10;
const ENDED_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const LOG_BYTES: u64 = 4 << 10;
const LOG_LINES: usize = 20;
/// How old a card's connection and its panels may get while it is looked at.
const CONNECTION_KEPT: Duration = Duration::from_secs(5);
const EXTRAS_KEPT: Duration = Duration::from_secs(30);
const ENDED_EXTRAS_KEPT: Duration = Duration::from_secs(600);
const LOOK_WAIT: Duration = Duration::from_secs(10);

pub struct Card {
    /// Its addresses are paths.
    pub launch: api::Launch,
    pub nodes: Option<String>,
    pub ends_at: Option<Timestamp>,
    pub values: Values,
    pub displayed: Vec<(String, String)>,
    pub allows_shell: bool,
    pub is_desktop: bool,
    /// Its app has a panel of its own to connect by.
    pub has_view: bool,
    scene: PanelInput,
}

impl Card {
    /// All that `connection.yml` says, once it is ready.
    pub fn connection(&self) -> Option<&BTreeMap<String, String>> {
        self.scene.connection.as_ref()
    }
}

/// The parts of a card that take work on the user's files.
#[derive(Debug, Default, PartialEq)]
pub struct Extras {
    pub panels: Panels,
    /// The end of its output, once the job is over.
    pub log: String,
}

pub(crate) struct Kept {
    scene: PanelInput,
    until: Instant,
    extras: watch::Sender<Option<Arc<Extras>>>,
}

fn phase(state: State, is_ready: bool) -> Phase {
    match state {
        State::Running if is_ready => Phase::Ready,
        State::Running => Phase::Starting,
        State::Pending | State::Held | State::Suspended => Phase::Waiting,
        _ => Phase::Ended,
    }
}

impl AppSessions {
    fn card_of(self: &Arc<Self>, job: &Job, launch: Launch) -> Card {
        let found = (job.state == State::Running).then(|| {
            let watched = self.watched(job);
            let sight = watched.sight.borrow().clone();
            if sight.at.elapsed() > CONNECTION_KEPT {
                watched.wanted.notify_one();
            }
            sight.of(job)
        });
        let connection = found.as_ref().and_then(|it| it.as_ref().ok()).map(|it| &it.connection);
        let ends_at = match (job.started_at, job.placement.time_limit) {
            (Some(start), Some(TimeLimit::Minutes(limit))) if job.state == State::Running => {
                start.checked_add(SignedDuration::from_mins(limit.into())).ok()
            }
            _ => None,
        };
        let site = self.broker.clusters.snapshot();
        let file = site.clusters.get(&job.cluster).map(|it| &it.spec.file);
        Card {
            launch: api::Launch {
                id: job.id.0,
                app: job.app.clone().unwrap_or_default(),
                title: launch.title.clone(),
                phase: phase(job.state, connection.is_some()),
                url: connection.map(|it| launch.address(job, it)),
                card: format!("/cards/{}", job.id),
                reason: found.clone().and_then(Result::err),
                job: job_view(&site, job),
                warnings: Vec::new(),
                messages: Vec::new(),
            },
            nodes: job.placement.nodes.clone(),
            ends_at,
            allows_shell: launch.allows_shell
                && file.is_some_and(|it| self.hosts.offers_job_shell(it)),
            is_desktop: launch.is_desktop(job),
            has_view: launch.view.is_some(),
            scene: launch.panel_input(job, connection),
            displayed: launch.shown(job),
            values: launch.values,
        }
    }

    /// All that have not ended, and the latest that have; the newest first.
    pub async fn cards(self: &Arc<Self>, caller: &Caller) -> Result<Vec<Card>, RequestError> {
        let uid = caller.owner().uid;
        let open =
            self.broker.jobs.ledger.open_jobs(|job| {
                job.app.is_some() && job.owner.uid == uid && !job.state.is_final()
            });
        let read = self.broker.jobs.ledger.read(move |records| {
            let (mut all, now) = (Vec::new(), onequeue_clock::wall());
            for job in open.iter().rev() {
                all.extend(records.launch(job.id)?.map(|launch| (Job::clone(job), launch)));
            }
            let is_kept = |(job, launch): &(Job, Launch)| {
                job.ended_at.is_some_and(|at| now.duration_since(at) < ENDED_FOR)
                    && !launch.is_dismissed
                    && open.iter().all(|it| it.id != job.id)
            };
            all.extend(
                records.launches(uid, None, SEARCHED)?.into_iter().filter(is_kept).take(MOST_ENDED),
            );
            Ok(all)
        });
        let listed = read.await?.into_iter().filter(|(job, _)| !job.unlisted);
        Ok(listed.map(|(job, launch)| self.card_of(&job, launch)).collect())
    }

    async fn own_launch(
        &self,
        caller: &Caller,
        id: u64,
    ) -> Result<(Arc<Job>, Launch), RequestError> {
        let job = self
            .broker
            .jobs
            .ledger
            .job(JobId(id))
            .await?
            .filter(|job| job.owner.uid == caller.owner().uid);
        let launch = match job {
            Some(_) => {
                self.broker.jobs.ledger.read(move |records| records.launch(JobId(id))).await?
            }
            None => None,
        };
        job.zip(launch).ok_or_else(|| {
            ErrorKind::NotFound
                .because(format!("job {id} is no app of yours"), "the page of apps has your cards")
        })
    }

    pub async fn card(self: &Arc<Self>, caller: &Caller, id: u64) -> Result<Card, RequestError> {
        let (job, launch) = self.own_launch(caller, id).await?;
        Ok(self.card_of(&job, launch))
    }

    /// With `connection.yml` as it is now: a desktop's password may be good for one connection.
    pub async fn fresh_card(
        self: &Arc<Self>,
        caller: &Caller,
        id: u64,
    ) -> Result<Card, RequestError> {
        let (job, launch) = self.own_launch(caller, id).await?;
        if job.state == State::Running {
            self.watched(&job).look_again(LOOK_WAIT).await;
        }
        Ok(self.card_of(&job, launch))
    }

    /// Once it is ready or its job is over, or as it is after that time.
    pub async fn await_card(
        self: &Arc<Self>,
        caller: &Caller,
        id: u64,
        time: Duration,
    ) -> Result<Card, RequestError> {
        let (deadline, mut commits, mut news) =
            (Instant::now() + time, self.broker.jobs.ledger.commits(), self.card_changes());
        let mut card = self.fresh_card(caller, id).await?;
        while card.launch.phase != Phase::Ready && !card.launch.job.state.is_final() {
            let change = async {
                tokio::select! { _ = commits.changed() => {}, _ = news.changed() => {} }
            };
            if timeout_at(deadline, change).await.is_err() {
                break;
            }
            card = self.card(caller, id).await?;
        }
        Ok(card)
    }

    pub(crate) async fn amend_launch(
        &self,
        job: &Job,
        change: impl FnOnce(&mut Launch) + Send + 'static,
    ) -> Result<(), LedgerError> {
        let job = job.clone();
        let write = self.broker.jobs.ledger.write(move |transaction| {
            let Some(mut launch) = transaction.records.launch(job.id)? else { return Ok(()) };
            change(&mut launch);
            transaction.put_launch(&job, &launch)
        });
        write.await
    }

    /// Puts away the card of a job that is over.
    pub async fn dismiss(&self, caller: &Caller, id: u64) -> Result<(), RequestError> {
        let (job, _) = self.own_launch(caller, id).await?;
        if !job.state.is_final() {
            return Err(
                ErrorKind::Conflict.because(format!("job {id} has not ended"), "cancel it first")
            );
        }
        Ok(self.amend_launch(&job, |launch| launch.is_dismissed = true).await?)
    }

    async fn log_tail(&self, caller: &Caller, id: &str) -> Result<String, RequestError> {
        let read = async |offset| {
            self.broker.query.logs(caller, id, &LogQuery { offset, ..LogQuery::default() }).await
        };
        let size = read(u64::MAX >> 1).await?.1.size;
        let text = String::from_utf8_lossy(&read(size.saturating_sub(LOG_BYTES)).await?.1.bytes)
            .into_owned();
        let lines: Vec<_> = text.lines().collect();
        Ok(lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"))
    }

    async fn make_extras(&self, caller: &Caller, id: JobId, scene: PanelInput) -> Extras {
        let log = match scene.has_ended {
            true => {
                self.log_tail(caller, &id.to_string()).await.unwrap_or_else(|it| it.problem.message)
            }
            false => String::new(),
        };
        let render = async {
            self.perform(
                caller.owner(),
                &self.world(&self.broker.clusters.snapshot(), caller)?,
                Task::Panels(scene),
            )
            .await
        };
        let failed =
            |error: RequestError| Panels { view: None, notes: vec![Panel::Failed(error.problem)] };
        Extras { panels: render.await.unwrap_or_else(failed), log }
    }

    /// Nothing if they are not made at once or, for a caller who `waits`, soon.
    /// [`Self::card_changes`] tells when they are.
    pub async fn extras(
        self: &Arc<Self>,
        caller: &Caller,
        card: &Card,
        waits: bool,
    ) -> Option<Arc<Extras>> {
        let (id, now) = (JobId(card.launch.id), Instant::now());
        let mut made = {
            let mut all = self.extras.lock();
            all.retain(|key, it| {
                if *key == id { it.scene == card.scene } else { now < it.until + EXTRAS_KEPT }
            });
            let new =
                || Kept { scene: card.scene.clone(), until: now, extras: watch::Sender::new(None) };
            let kept = all.entry(id).or_insert_with(new);
            if kept.until <= now {
                kept.until =
                    now + if card.scene.has_ended { ENDED_EXTRAS_KEPT } else { EXTRAS_KEPT };
                let (this, caller) = (Arc::clone(self), caller.clone());
                let (mut scene, extras) = (card.scene.clone(), kept.extras.clone());
                tokio::spawn(async move {
                    // A view is rendered once for a connection, so that what was typed in it stays.
                    let old = extras.borrow().as_ref().and_then(|it| it.panels.view.clone());
                    let old = old.filter(|it| !matches!(it, Panel::Failed(_)));
                    scene.view.take_if(|_| old.is_some());
                    let mut new = this.make_extras(&caller, id, scene).await;
                    new.panels.view = old.or(new.panels.view);
                    let new = Some(Arc::new(new));
                    let is_news = extras.send_replace(new.clone()) != new;
                    this.news.send_if_modified(|()| is_news);
                });
            }
            kept.extras.subscribe()
        };
        let short_timeout = if waits {
            2 * self.broker.clusters.snapshot().short_timeout()
        } else {
            Duration::ZERO
        };
        let made = timeout(short_timeout, made.wait_for(Option::is_some)).await;
        made.ok()?.ok()?.clone()
    }
}
