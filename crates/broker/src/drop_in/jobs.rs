//! `squeue`, `sacct` and `sprio`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_model::{Hindrance, Job, Listing, Owner, Poll, State, line, scope};
use onequeue_shims::sprio::Ranked;
use onequeue_shims::{Entry, Id, MIN_JOB_AGE, NO_SUCH_JOB, Output, Shown, sacct, sprio, squeue};

use super::{Section, Shim};
use crate::BrokerError;
use crate::priority::scores;

/// The latest listing of each cluster that answers.
pub(super) struct Listings<'a>(HashMap<&'a str, Arc<Listing>>);

impl Listings<'_> {
    pub fn rows<'a>(
        &'a self,
        entries: impl IntoIterator<Item = &'a Entry>,
        each_task: bool,
        passes: impl Fn(&Shown<'_>) -> bool,
    ) -> Vec<Shown<'a>> {
        let mut rows = Vec::new();
        for entry @ Entry { job, .. } in entries {
            let copy = job.active_copy().filter(|_| job.state == State::Pending);
            let row =
                copy.and_then(|copy| self.0.get(copy.cluster.as_str())?.find(copy, &job.owner));
            Shown::of(entry, row, each_task, |shown| rows.extend(passes(&shown).then_some(shown)));
        }
        rows
    }
}

impl Section {
    /// Whether the job is there, or waits for it.
    pub(super) fn lists(&self, job: &Job) -> bool {
        scope::is_listed_under(job, |name| self.has(name))
    }
}

impl Shim<'_> {
    pub(super) fn listings(&self) -> Listings<'_> {
        let each = self.site.clusters.iter().filter_map(|(name, it)| {
            match it.cluster.poll_for(self.caller.owner()) {
                Poll::Answered(listing) => Some((name.as_str(), listing)),
                _ => None,
            }
        });
        Listings(each.collect())
    }

    pub(super) async fn entries(&self, jobs: Vec<Arc<Job>>) -> Result<Vec<Entry>, BrokerError> {
        let mut wholes = HashMap::new();
        for id in jobs.iter().filter_map(|job| job.array_id).collect::<HashSet<_>>() {
            wholes.extend(self.broker.ledger.job(id).await?.map(|whole| (id, whole)));
        }
        let entry = |job: Arc<Job>| Entry {
            whole: job.array_id.and_then(|id| wholes.get(&id).cloned()),
            ..job.into()
        };
        Ok(jobs.into_iter().map(entry).collect())
    }

    /// The unfinished jobs of these clusters, and those that have ended since some time.
    pub(super) async fn listed(
        &self,
        scope: &Section,
        since: Option<Timestamp>,
    ) -> Result<Vec<Entry>, Output> {
        let wanted = |job: &Job| {
            let is_recent = || {
                since.is_some_and(|since| {
                    job.ended_at.is_none_or(|end| end.as_second() >= since.as_second())
                })
            };
            (!job.state.is_final() || is_recent())
                && !job.unlisted
                && self.caller.sees(job)
                && scope.lists(job)
        };
        let ledger = &self.broker.ledger;
        let jobs = match since {
            None => ledger.open_jobs(wanted),
            Some(since) => {
                let read = ledger.open_jobs_and(move |it| it.ended_since(since, u32::MAX));
                let mut jobs = read.await.map_err(|error| self.failure(error.into()))?;
                jobs.retain(|job| wanted(job));
                jobs
            }
        };
        self.entries(jobs).await.map_err(|error| self.failure(error))
    }

    /// A job that is named twice is there once. No step is known.
    pub(super) async fn named(
        &self,
        ids: &[Id],
        scope: &Section,
        recalls: bool,
    ) -> Result<Vec<Entry>, Output> {
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        for id in ids {
            let found =
                self.find(id, scope, recalls).await?.map(|it| it.entries).unwrap_or_default();
            let is_new = |it: &Entry| {
                seen.insert((it.job.id, it.alias, it.job.array.as_ref().map(|_| id.text.as_str())))
            };
            entries
                .extend(found.into_iter().filter(|_| id.step.is_none() || !recalls).filter(is_new));
        }
        Ok(entries)
    }

    pub(super) fn lately(&self) -> Option<Timestamp> {
        Timestamp::now().checked_sub(SignedDuration::from_secs(MIN_JOB_AGE)).ok()
    }

    /// The first of the users who has no account here and no job.
    pub(super) async fn stranger<'a>(&self, users: &'a Option<Vec<String>>) -> Option<&'a str> {
        for name in users
            .iter()
            .flatten()
            .filter(|name| *name != self.me() && name.parse::<u32>().is_err())
            .take(100)
        {
            let has_none =
                self.broker.people.named(name).await.is_some_and(|it| it.uid == Owner::NO_UID);
            if has_none && self.broker.ledger.open_jobs(|job| job.owner.name == *name).is_empty() {
                return Some(name);
            }
        }
        None
    }

    pub(super) async fn squeue(&self) -> Result<Output, Output> {
        let query = squeue::Query::read(
            &self.call.arguments,
            &self.call.environment,
            self.me(),
            Timestamp::now(),
        )?;
        let sections = self.sections(query.clusters.as_deref(), query.local)?;
        let (scope, mut output) = (Self::scope(&sections), Output::default());
        let has_ended = query.filter.states.iter().flatten().any(|state| state.is_final());
        let mut entries = match &query.ids {
            Some(ids) => self.named(ids, &scope, false).await?,
            None => self.listed(&scope, self.lately().filter(|_| has_ended)).await?,
        };
        if entries.is_empty() && query.ids.as_ref().is_some_and(|ids| ids.len() == 1) {
            return Err(Output::failure(format_args!("slurm_load_jobs error: {NO_SUCH_JOB}")));
        }
        if let Some(name) = self.stranger(&query.filter.users).await {
            output.say(format_args!("squeue: error: Invalid user: {name}"));
            output.say("");
        }
        let listings = self.listings();
        for (place, section) in sections.iter().enumerate() {
            // The last section takes the named jobs that have gone on to other clusters.
            let is_last = place + 1 == sections.len();
            let own: Vec<Entry> =
                entries.extract_if(.., |it| is_last || section.lists(&it.job)).collect();
            section.begin(place == 0, query.has_header, &mut output.stdout);
            query.print(
                listings.rows(&own, query.each_task, |it| query.filter.passes(it)),
                &mut output.stdout,
            );
        }
        Ok(output)
    }

    pub(super) async fn sacct(&self) -> Result<Output, Output> {
        let query = sacct::Query::read(
            &self.call.arguments,
            &self.call.environment,
            self.me(),
            Timestamp::now(),
        )?;
        let named =
            query.clusters.as_deref().filter(|names| names.iter().all(|name| name != "all"));
        let scope = Self::scope(&self.sections(named, query.local)?);
        if let Some(name) = self.stranger(&query.filter.users).await {
            return Err(Output::failure(format_args!("sacct: error: Invalid user id: {name}")));
        }
        let entries = match &query.ids {
            Some(ids) => self.named(ids, &scope, true).await?,
            None => self.listed(&scope, Some(query.since)).await?,
        };
        Ok(Output::of(
            query.print(self.listings().rows(&entries, query.each_task, |it| query.passes(it))),
        ))
    }

    pub(super) async fn sprio(&self) -> Result<Output, Output> {
        let (query, mut out) =
            (sprio::Query::read(&self.call.arguments, &self.call.environment)?, String::new());
        for (place, section) in
            self.sections(query.clusters.as_deref(), query.local)?.iter().enumerate()
        {
            let entries = match &query.ids {
                Some(ids) => self.named(ids, section, false).await?,
                None => self.listed(section, None).await?,
            };
            let (mut lines, mut weights) = (Vec::new(), [0; 6]);
            for (name, followed) in self.site.clusters.iter().filter(|(name, _)| section.has(name))
            {
                let own = self
                    .broker
                    .inventory(self.caller, followed)
                    .await
                    .weights()
                    .unwrap_or_default();
                weights = std::array::from_fn(|at| weights[at].max(own[at]));
                let Poll::Answered(listing) =
                    self.broker.caught_up(&followed.cluster, self.caller.owner()).await
                else {
                    continue;
                };
                let scores = scores(
                    &self.site,
                    &followed.cluster,
                    followed.cluster.viewer(self.caller.owner()),
                    &listing,
                )
                .await;
                lines.push((
                    name,
                    listing,
                    self.broker.forecasts.layout(name).unwrap_or_default(),
                    scores.unwrap_or_default(),
                ));
            }
            let listings = Listings(
                lines
                    .iter()
                    .map(|(name, listing, ..)| (name.as_str(), Arc::clone(listing)))
                    .collect(),
            );
            let places = lines.iter().flat_map(|(name, listing, layout, scores)| {
                line::order(listing.rows(), layout, scores)
                    .into_iter()
                    .map(|it| ((name.as_str(), it.row.native_id.as_str()), it))
            });
            let places: HashMap<_, _> =
                places.filter(|(_, it)| it.row.hindrance != Hindrance::Itself).collect();
            let ranked =
                Shown::gather(listings.rows(&entries, false, |it| query.filter.passes(it)))
                    .into_iter()
                    .filter_map(|shown| {
                        let cluster = shown.job.active_copy()?.cluster.as_str();
                        let place = places.get(&(cluster, shown.row?.native_id.as_str()))?;
                        let factors = place.score.map_or(&[][..], |it| &it.factors);
                        Some(Ranked {
                            shown,
                            cluster,
                            partition: &place.partition.name,
                            priority: place.priority,
                            factors,
                        })
                    });
            section.begin(place == 0, query.has_header, &mut out);
            query.print(ranked.collect(), weights, &mut out);
        }
        Ok(Output::of(out))
    }
}
