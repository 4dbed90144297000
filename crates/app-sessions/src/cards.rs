//! Builds cards. A card is the portal's summary of one launch of an app. Only the launch's owner
//! gets the card, since it holds the app's password.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_api::{self as api, Phase};
use onequeue_apps::form::Values;
use onequeue_apps::{Launch, PanelInput};
use onequeue_broker::access::Caller;
use onequeue_broker::query::job_view;
use onequeue_ledger::LedgerError;
use onequeue_model::{ErrorKind, Job, JobId, RequestError, State, TimeLimit};
use tokio::time::{Instant, timeout_at};

use crate::AppSessions;

/// An ended launch is listed only if it is among this many of the user's latest launches.
const LAUNCHES_SEARCHED: u32 = 100;
const MAX_ENDED_CARDS: usize = 10;
const ENDED_CARDS_LISTED_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Showing a card has the app located again if the last check is older than this.
const MAX_STATUS_AGE: Duration = Duration::from_secs(5);

pub struct Card {
    /// The URLs in this are paths, without the portal's origin.
    pub launch: api::Launch,
    pub nodes: Option<String>,
    /// When the running job reaches its time limit.
    pub ends_at: Option<Timestamp>,
    /// The form's values, without passwords.
    pub values: Values,
    /// The labels and values of the fields that the app wants on its card.
    pub displayed: Vec<(String, String)>,
    pub allows_shell: bool,
    pub is_desktop: bool,
    /// True if the app has its own panel for connecting.
    pub has_view: bool,
    pub(crate) panel_input: PanelInput,
}

impl Card {
    /// Returns all the keys of `connection.yml`, once the app is ready.
    pub fn connection(&self) -> Option<&BTreeMap<String, String>> {
        self.panel_input.connection.as_ref()
    }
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
        let endpoint = (job.state == State::Running).then(|| {
            let watcher = self.watch(job);
            let status = watcher.status.borrow().clone();
            if status.checked_at.elapsed() > MAX_STATUS_AGE {
                watcher.request_refresh();
            }
            status.endpoint_of(job)
        });
        let (connection, reason) = match &endpoint {
            Some(Ok(endpoint)) => (Some(&endpoint.connection), None),
            Some(Err(why)) => (None, Some(why.clone())),
            None => (None, None),
        };
        let ends_at = match (job.started_at, job.placement.time_limit) {
            (Some(start), Some(TimeLimit::Minutes(limit))) if job.state == State::Running => {
                start.checked_add(SignedDuration::from_mins(limit.into())).ok()
            }
            _ => None,
        };
        let site = self.broker.clusters.snapshot();
        let file = site.clusters.get(&job.cluster).map(|managed| &managed.spec.file);
        Card {
            launch: api::Launch {
                id: job.id.0,
                app: job.app.clone().unwrap_or_default(),
                title: launch.title.clone(),
                phase: phase(job.state, connection.is_some()),
                url: connection.map(|connection| launch.address(job, connection)),
                card: format!("/cards/{}", job.id),
                reason,
                job: job_view(&site, job),
                warnings: Vec::new(),
                messages: Vec::new(),
            },
            nodes: job.placement.nodes.clone(),
            ends_at,
            allows_shell: launch.allows_shell
                && file.is_some_and(|file| self.hosts.offers_job_shell(file)),
            is_desktop: launch.is_desktop(job),
            has_view: launch.view.is_some(),
            panel_input: launch.panel_input(job, connection),
            displayed: launch.shown(job),
            values: launch.values,
        }
    }

    /// Returns the cards of all the caller's unfinished launches, and then of the latest ended
    /// ones. Each group has the newest first.
    pub async fn cards(self: &Arc<Self>, caller: &Caller) -> Result<Vec<Card>, RequestError> {
        let uid = caller.owner().uid;
        let ledger = &self.broker.jobs.ledger;
        let unfinished = ledger
            .open_jobs(|job| job.app.is_some() && job.owner.uid == uid && !job.state.is_final());
        let read = ledger.read(move |records| {
            let now = onequeue_clock::wall();
            let mut launches = Vec::new();
            for job in unfinished.iter().rev() {
                launches.extend(records.launch(job.id)?.map(|launch| (Job::clone(job), launch)));
            }
            let has_ended_lately = |(job, launch): &(Job, Launch)| {
                job.ended_at.is_some_and(|end| now.duration_since(end) < ENDED_CARDS_LISTED_FOR)
                    && !launch.is_dismissed
                    && unfinished.iter().all(|other| other.id != job.id)
            };
            let latest = records.launches(uid, None, LAUNCHES_SEARCHED)?;
            launches.extend(latest.into_iter().filter(has_ended_lately).take(MAX_ENDED_CARDS));
            Ok(launches)
        });
        let listed = read.await?.into_iter().filter(|(job, _)| !job.unlisted);
        Ok(listed.map(|(job, launch)| self.card_of(&job, launch)).collect())
    }

    /// Fails unless the job is a launch of the caller's.
    async fn own_launch(
        &self,
        caller: &Caller,
        id: u64,
    ) -> Result<(Arc<Job>, Launch), RequestError> {
        let ledger = &self.broker.jobs.ledger;
        if let Some(job) = ledger.job(JobId(id)).await?
            && job.owner.uid == caller.owner().uid
            && let Some(launch) = ledger.read(move |records| records.launch(JobId(id))).await?
        {
            return Ok((job, launch));
        }
        let message = format!("job {id} is no app of yours");
        Err(ErrorKind::NotFound.because(message, "the page of apps has your cards"))
    }

    /// Returns the card of the caller's job `id`, by the last check of the app.
    pub async fn card(self: &Arc<Self>, caller: &Caller, id: u64) -> Result<Card, RequestError> {
        let (job, launch) = self.own_launch(caller, id).await?;
        Ok(self.card_of(&job, launch))
    }

    /// Like [`Self::card`], but reads `connection.yml` again first. A desktop's password may be
    /// valid for only one connection.
    pub async fn fresh_card(
        self: &Arc<Self>,
        caller: &Caller,
        id: u64,
    ) -> Result<Card, RequestError> {
        let (job, launch) = self.own_launch(caller, id).await?;
        if job.state == State::Running {
            self.watch(&job).refresh().await;
        }
        Ok(self.card_of(&job, launch))
    }

    /// Returns the card once the app is ready or its job has ended, or else after `timeout`.
    pub async fn await_card(
        self: &Arc<Self>,
        caller: &Caller,
        id: u64,
        timeout: Duration,
    ) -> Result<Card, RequestError> {
        let deadline = Instant::now() + timeout;
        let mut commits = self.broker.jobs.ledger.commits();
        let mut card_changes = self.card_changes();
        let mut card = self.fresh_card(caller, id).await?;
        while card.launch.phase != Phase::Ready && !card.launch.job.state.is_final() {
            let change = async {
                tokio::select! { _ = commits.changed() => {}, _ = card_changes.changed() => {} }
            };
            if timeout_at(deadline, change).await.is_err() {
                break;
            }
            card = self.card(caller, id).await?;
        }
        Ok(card)
    }

    /// Changes the job's stored launch, if the ledger still has it.
    pub(crate) async fn update_launch(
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

    /// Takes the card of an ended job off the caller's list.
    pub async fn dismiss(&self, caller: &Caller, id: u64) -> Result<(), RequestError> {
        let (job, _) = self.own_launch(caller, id).await?;
        if !job.state.is_final() {
            let message = format!("job {id} has not ended");
            return Err(ErrorKind::Conflict.because(message, "cancel it first"));
        }
        Ok(self.update_launch(&job, |launch| launch.is_dismissed = true).await?)
    }
}
