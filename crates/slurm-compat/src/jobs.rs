//! `squeue`, `sacct` and `sprio`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_broker::access::check_named;
use onequeue_broker::adoption::Wanted;
use onequeue_broker::query::{ClusterScope, scores};
use onequeue_model::{Job, Listing, Owner, PendingReason, Poll, RequestError, State, queue_order};
use onequeue_shims::size::MAX_ROWS;
use onequeue_shims::sprio::{self, JobPriority};
use onequeue_shims::{Id, JobRow, MIN_JOB_AGE, NO_SUCH_JOB, Output, SelectedJob, sacct, squeue};
use tokio::sync::OwnedSemaphorePermit;

use crate::Shim;

/// An answer of fewer rows is written in some tens of milliseconds.
const LONG_ANSWER_ROWS: usize = 20_000;

/// The latest listings of each cluster that answers: its poll, and any of its whole queue.
pub(crate) struct Listings<'a>(HashMap<&'a str, Vec<Arc<Listing>>>);

impl Listings<'_> {
    /// The rows of one job or array, which are never too many.
    pub fn rows<'a>(
        &'a self,
        entry: [&'a SelectedJob; 1],
        each_task: bool,
        passes: impl Fn(&JobRow<'_>) -> bool,
    ) -> Vec<JobRow<'a>> {
        self.rows_within_limit(entry, each_task, passes).unwrap_or_default()
    }

    /// Fails as soon as there are too many.
    fn rows_within_limit<'a>(
        &'a self,
        entries: impl IntoIterator<Item = &'a SelectedJob>,
        each_task: bool,
        passes: impl Fn(&JobRow<'_>) -> bool,
    ) -> Result<Vec<JobRow<'a>>, TooManyRows> {
        let (mut rows, mut size) = (Vec::new(), 0);
        for entry @ SelectedJob { job, .. } in entries {
            let attempt = job.active_attempt().filter(|_| job.state == State::Pending);
            let row = attempt.and_then(|attempt| {
                self.0
                    .get(attempt.cluster.as_str())?
                    .iter()
                    .find_map(|it| it.find(attempt, &job.owner))
            });
            JobRow::of(entry, row, each_task, |shown| {
                if size <= MAX_ROWS && passes(&shown) {
                    size += shown.size_in_rows();
                    rows.push(shown);
                }
            });
            if size > MAX_ROWS {
                return Err(TooManyRows);
            }
        }
        Ok(rows)
    }
}

struct TooManyRows;

impl Shim<'_> {
    pub(crate) fn listings(&self) -> Listings<'_> {
        let each = self.site.clusters.iter().filter_map(|(name, it)| {
            match it.cluster.poll_for(self.caller.owner()) {
                Poll::Answered(listing) => {
                    let whole = it.cluster.whole_queue.last().and_then(|it| it.listing.ok());
                    Some((name.as_str(), [listing].into_iter().chain(whole).collect()))
                }
                _ => None,
            }
        });
        Listings(each.collect())
    }

    pub(crate) async fn entries(
        &self,
        jobs: Vec<Arc<Job>>,
    ) -> Result<Vec<SelectedJob>, RequestError> {
        let mut wholes = HashMap::new();
        for id in jobs.iter().filter_map(|job| job.array_id()).collect::<HashSet<_>>() {
            wholes.extend(self.broker.jobs.ledger.job(id).await?.map(|whole| (id, whole)));
        }
        let entry = |job: Arc<Job>| SelectedJob {
            parent: job.array_id().and_then(|id| wholes.get(&id).cloned()),
            ..job.into()
        };
        Ok(jobs.into_iter().map(entry).collect())
    }

    /// The unfinished jobs of these clusters, and those that have ended since some time.
    pub(crate) async fn listed(
        &self,
        scope: &ClusterScope,
        since: Option<Timestamp>,
    ) -> Result<Vec<SelectedJob>, Output> {
        if let Some(since) = since {
            return self.all_since(scope, since).await;
        }
        let wanted = |job: &Job| !job.state.is_final() && self.may_list(scope, job);
        let jobs = self.broker.jobs.ledger.open_jobs(wanted);
        self.entries(jobs).await.map_err(|error| self.failure(error))
    }

    pub(crate) fn may_list(&self, scope: &ClusterScope, job: &Job) -> bool {
        !job.unlisted && self.caller.sees(job) && scope.lists(job)
    }

    /// To be held for as long as the finished jobs that a command reads are in memory.
    pub(crate) async fn history_seat(&self) -> Option<OwnedSemaphorePermit> {
        self.slurm.history_reads.wait_for(self.caller.owner().uid).await
    }

    /// Gives the rows of the entries to `print`. Long answers are written one at a time, and on a
    /// thread of their own, so that the daemon's other work goes on.
    pub(crate) async fn print_rows<T>(
        &self,
        entries: &[SelectedJob],
        each_task: bool,
        passes: impl Fn(&JobRow<'_>) -> bool,
        print: impl FnOnce(Vec<JobRow<'_>>) -> T,
    ) -> Result<T, Output> {
        let listings = self.listings();
        let work = || listings.rows_within_limit(entries, each_task, passes).map(print);
        let most_rows = entries.iter().map(|entry| entry.most_rows(each_task));
        let printed = if most_rows.sum::<usize>() > LONG_ANSWER_ROWS {
            let _alone = self.slurm.printing.lock().await;
            tokio::task::block_in_place(work)
        } else {
            work()
        };
        printed.map_err(|TooManyRows| Output::too_many_rows(self.command))
    }

    /// A job that is named twice is there once. No step is known.
    pub(crate) async fn named(
        &self,
        ids: &[Id],
        scope: &ClusterScope,
        recalls: bool,
    ) -> Result<Vec<SelectedJob>, Output> {
        let (mut entries, mut seen, mut others) = (Vec::new(), HashSet::new(), HashSet::new());
        for id in ids {
            let Some(found) = self.find(id, scope, recalls).await?.map(|it| it.entries) else {
                if (id.step.is_none() || !recalls) && others.insert(&id.text) {
                    entries.extend(self.others_job(id, scope, recalls).await?);
                }
                continue;
            };
            let is_new = |it: &SelectedJob| {
                seen.insert((it.job.id, it.alias, it.job.array().map(|_| id.text.as_str())))
            };
            entries
                .extend(found.into_iter().filter(|_| id.step.is_none() || !recalls).filter(is_new));
        }
        Ok(entries)
    }

    pub(crate) fn lately(&self) -> Option<Timestamp> {
        onequeue_clock::wall().checked_sub(SignedDuration::from_secs(MIN_JOB_AGE)).ok()
    }

    /// The first of the users who has no account here and no job.
    pub(crate) async fn stranger<'a>(&self, users: &'a Option<Vec<String>>) -> Option<&'a str> {
        for name in users
            .iter()
            .flatten()
            .filter(|name| *name != self.me() && name.parse::<u32>().is_err())
            .take(100)
        {
            let has_none =
                self.broker.users.named(name).await.is_some_and(|it| it.uid == Owner::NO_UID);
            if has_none
                && self.broker.jobs.ledger.open_jobs(|job| job.owner.name == *name).is_empty()
            {
                return Some(name);
            }
        }
        None
    }

    pub(crate) async fn squeue(&self) -> Result<Output, Output> {
        let query = squeue::Query::read(
            &self.call.arguments,
            &self.call.environment,
            self.me(),
            onequeue_clock::wall(),
        )?;
        let sections = self.sections(query.clusters.as_deref(), query.local)?;
        let (scope, mut output) = (Self::scope(&sections), Output::default());
        let has_ended = query.filter.states.iter().flatten().any(|state| state.is_final());
        let _seat = if has_ended && query.ids.is_none() { self.history_seat().await } else { None };
        let mut entries = match &query.ids {
            Some(ids) => self.named(ids, &scope, false).await?,
            None => {
                let since = self.lately().filter(|_| has_ended);
                let mut entries = self.listed(&scope, since).await?;
                let wanted =
                    Wanted { users: query.filter.users.as_deref(), since, ..Wanted::default() };
                self.add_others_jobs(&mut entries, &scope, wanted, &mut output).await;
                entries
            }
        };
        if entries.is_empty() && query.ids.as_ref().is_some_and(|ids| ids.len() == 1) {
            return Err(Output::failure(format_args!("slurm_load_jobs error: {NO_SUCH_JOB}")));
        }
        if let Some(name) = self.stranger(&query.filter.users).await {
            output.say(format_args!("squeue: error: Invalid user: {name}"));
            output.say("");
        }
        for (place, section) in sections.iter().enumerate() {
            // The last section takes the named jobs that have gone on to other clusters.
            let is_last = place + 1 == sections.len();
            let own: Vec<SelectedJob> =
                entries.extract_if(.., |it| is_last || section.scope.lists(&it.job)).collect();
            section.begin(place == 0, query.has_header, &mut output.stdout);
            let print = |rows: Vec<JobRow<'_>>| query.print(rows, &mut output.stdout);
            self.print_rows(&own, query.each_task, |it| query.filter.passes(it), print).await?;
        }
        Ok(output)
    }

    pub(crate) async fn sacct(&self) -> Result<Output, Output> {
        let query = sacct::Query::read(
            &self.call.arguments,
            &self.call.environment,
            self.me(),
            onequeue_clock::wall(),
        )?;
        let named =
            query.clusters.as_deref().filter(|names| names.iter().all(|name| name != "all"));
        let scope = Self::scope(&self.sections(named, query.local)?);
        if let Some(name) = self.stranger(&query.filter.users).await {
            return Err(Output::failure(format_args!("sacct: error: Invalid user id: {name}")));
        }
        let _seat = self.history_seat().await;
        // Unfinished jobs and arrays can stand for many rows, so they are printed together at the end.
        let (mut lines, mut rest, mut arrays) = (sacct::Lines::default(), Vec::new(), 0);
        let (listings, mut output) = (self.listings(), Output::default());
        // Other users' jobs that the ledger has, so that none is listed twice.
        let mut others = Vec::new();
        let mut take = |mut page: Vec<SelectedJob>| {
            let is_anothers = |it: &&SelectedJob| {
                !self.broker.users.is_multi_user && it.job.owner != *self.caller.owner()
            };
            others.extend(
                page.iter()
                    .filter(is_anothers)
                    .take(MAX_ROWS.saturating_sub(others.len()))
                    .cloned(),
            );
            arrays += page.iter().filter(|it| it.job.is_array()).count();
            check_named(arrays)?;
            rest.extend(page.extract_if(.., |it| !it.job.closed || it.job.is_array()));
            for entry in &page {
                query.add(
                    listings.rows([entry], query.each_task, |it| query.passes(it)),
                    &mut lines,
                );
            }
            Ok(!lines.is_over_limit())
        };
        let read = match &query.ids {
            Some(ids) => {
                let entries = self.named(ids, &scope, true).await?;
                let read = self.each_page_left_out(&entries, &mut take).await;
                read.and_then(|()| take(entries).map(drop))
            }
            None => self.each_page_since(&scope, query.since, take).await,
        };
        read.map_err(|error| self.failure(error))?;
        if query.ids.is_none() {
            let (users, stored) = (query.filter.users.as_deref(), others.len());
            let wanted =
                Wanted { number: None, users, since: Some(query.since), from_accounting: true };
            self.add_others_jobs(&mut others, &scope, wanted, &mut output).await;
            rest.extend(others.drain(stored..));
        }
        let print = |rows: Vec<JobRow<'_>>| {
            query.add(rows, &mut lines);
            Output { stdout: query.print(lines), ..output }
        };
        self.print_rows(&rest, query.each_task, |it| query.passes(it), print).await
    }

    pub(crate) async fn sprio(&self) -> Result<Output, Output> {
        let (query, mut out) =
            (sprio::Query::read(&self.call.arguments, &self.call.environment)?, String::new());
        let mut output = Output::default();
        for (place, section) in
            self.sections(query.clusters.as_deref(), query.local)?.iter().enumerate()
        {
            let entries = match &query.ids {
                Some(ids) => self.named(ids, &section.scope, false).await?,
                None => {
                    let mut entries = self.listed(&section.scope, None).await?;
                    let wanted =
                        Wanted { users: query.filter.users.as_deref(), ..Wanted::default() };
                    self.add_others_jobs(&mut entries, &section.scope, wanted, &mut output).await;
                    entries
                }
            };
            let (mut lines, mut weights) = (Vec::new(), [0; 6]);
            for (name, managed) in
                self.site.clusters.iter().filter(|(name, _)| section.scope.has(name))
            {
                let own = self
                    .slurm
                    .inventories
                    .inventory(self.caller, managed)
                    .await
                    .weights()
                    .unwrap_or_default();
                weights = std::array::from_fn(|at| weights[at].max(own[at]));
                let Poll::Answered(listing) =
                    self.broker.clusters.caught_up(&managed.cluster, self.caller.owner()).await
                else {
                    continue;
                };
                let scores = scores(
                    &self.site,
                    &managed.cluster,
                    managed.cluster.viewer(self.caller.owner()),
                    &listing,
                )
                .await;
                lines.push((
                    name,
                    listing,
                    self.broker.clusters.loads.layout(name).unwrap_or_default(),
                    scores.unwrap_or_default(),
                ));
            }
            let listings = Listings(
                lines
                    .iter()
                    .map(|(name, listing, ..)| (name.as_str(), vec![Arc::clone(listing)]))
                    .collect(),
            );
            let places = lines.iter().flat_map(|(name, listing, layout, scores)| {
                queue_order::order(listing.rows(), layout, scores)
                    .into_iter()
                    .map(|it| ((name.as_str(), it.row.native_id.as_str()), it))
            });
            let places: HashMap<_, _> = places
                .filter(|(_, it)| it.row.pending_reason != PendingReason::OwnOptions)
                .collect();
            let rows = listings.rows_within_limit(&entries, false, |it| query.filter.passes(it));
            let rows = rows.map_err(|TooManyRows| Output::too_many_rows(self.command))?;
            let ranked = JobRow::gather(rows).into_iter().filter_map(|shown| {
                let cluster = shown.job.active_attempt()?.cluster.as_str();
                let place = places.get(&(cluster, shown.row?.native_id.as_str()))?;
                let factors = place.score.map_or(&[][..], |it| &it.factors);
                Some(JobPriority {
                    row: shown,
                    cluster,
                    partition: &place.partition.name,
                    priority: place.priority,
                    factors,
                })
            });
            section.begin(place == 0, query.has_header, &mut out);
            query.print(ranked.collect(), weights, &mut out);
        }
        Ok(Output { stdout: out, ..output })
    }
}
