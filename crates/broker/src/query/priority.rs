//! Lists each cluster's waiting jobs in priority order, as far as the caller may see them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use onequeue_adapters::AdapterError;
use onequeue_api as api;
use onequeue_model::queue_order::{self, Place, Score};
use onequeue_model::{Job, Listing, NativeState, PendingReason, Poll, RequestError, Row, State};

use super::Query;
use crate::access::Caller;
use crate::clusters::{Cluster, SiteSnapshot};

pub async fn scores(
    site: &SiteSnapshot,
    cluster: &Cluster,
    poll_uid: Option<u32>,
    listing: &Listing,
) -> Result<Arc<Vec<Score>>, AdapterError> {
    let adapter = cluster.adapter_as(poll_uid);
    cluster
        .scores
        .get(site, poll_uid, Some(listing.asked_at), || async move {
            match adapter.priorities() {
                Some(priorities) => priorities.scores().await,
                None => Ok(Vec::new()),
            }
        })
        .await
}

/// The Onequeue job for each waiting row of a listing, by native id.
pub struct ListedJobs<'a>(HashMap<&'a str, Arc<Job>>);

impl ListedJobs<'_> {
    pub fn job(&self, place: &Place<'_>) -> Option<&Job> {
        self.0.get(place.row.native_id.as_str()).map(|job| &**job)
    }

    /// Returns the rows that the caller may know of. Even a position in the queue reveals that
    /// other jobs are ahead.
    pub fn rows_for<'a>(
        &self,
        caller: &Caller,
        cluster: &str,
        listing: &'a Listing,
    ) -> Cow<'a, [Row]> {
        if caller.knows_of_others_on(cluster) {
            return listing.rows().into();
        }
        let is_own =
            |row: &&Row| self.0.get(row.native_id.as_str()).is_some_and(|job| caller.controls(job));
        listing.rows().iter().filter(is_own).cloned().collect()
    }

    /// Returns the id to show this caller for a row, or `None` if the job is hidden.
    pub fn label(&self, caller: &Caller, cluster: &str, place: &Place<'_>) -> Option<String> {
        match self.job(place) {
            Some(job) => caller.sees(job).then(|| job.label()),
            None => {
                caller.sees_others_on(cluster).then(|| format!("{cluster}:{}", place.row.native_id))
            }
        }
    }
}

impl Query {
    pub(crate) fn known<'a>(
        &self,
        site: &SiteSnapshot,
        cluster: &str,
        listing: &'a Listing,
    ) -> ListedJobs<'a> {
        let related = site.related_names(cluster);
        let mut known = HashMap::new();
        for job in self.jobs.ledger.open_jobs_on(related, |job| job.state.is_waiting()) {
            let attempts =
                job.live_attempts().filter(|attempt| related.contains(&attempt.submitted_to));
            let rows = attempts.filter_map(|attempt| listing.find(attempt, &job.owner));
            known.extend(rows.map(|row| (row.native_id.as_str(), Arc::clone(&job))));
        }
        ListedJobs(known)
    }

    async fn ranked_on(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        cluster: &Cluster,
    ) -> api::Priorities {
        let name = &cluster.name;
        let mut found = api::Priorities::default();
        let listing = match self.clusters.fresh_listing(cluster, caller.owner()).await {
            Poll::Answered(listing) => listing,
            Poll::NotAsked if cluster.access.polls_each => return found,
            Poll::NotAsked => return note(format!("{name} has not answered yet")),
            Poll::Unreachable(why) => return note(format!("{name} is not answering: {why}")),
        };
        let waiting = listing.rows().iter().filter(|row| row.state == NativeState::Pending);
        // A scheduler that has priorities may still give none to a job that it cannot start.
        let waiting = waiting
            .filter(|row| row.priority.is_some() || row.pending_reason == PendingReason::Queue);
        let ranked: Vec<bool> = waiting.map(|row| row.priority.is_some()).collect();
        let layout = self.clusters.loads.layout(name).unwrap_or_default();
        if ranked.is_empty() {
            return found;
        } else if !ranked.contains(&true) || layout.partitions.is_empty() {
            return note(format!("{name} does not say in what order its jobs wait"));
        }
        let scores = scores(site, cluster, cluster.poll_uid(caller.owner()), &listing)
            .await
            .unwrap_or_else(|why| {
                found.notes.push(format!("{name} does not give the factors: {why}"));
                Arc::default()
            });
        if cluster.access.polls_each || !caller.knows_of_others_on(name) {
            found.notes.push(format!("{name} may have jobs that it does not show you"));
        }
        let known = self.known(site, name, &listing);
        let ranked = |place: Place<'_>| {
            let Place { row, number, partition, priority, score } = place;
            let job = known.job(&place);
            Some(api::QueueEntry {
                cluster: name.clone(),
                position: number,
                id: job.map(|job| job.number()),
                display_id: known.label(caller, name, &place)?,
                native_id: row.native_id.to_string(),
                name: job.map_or(&row.name, |job| &job.name).clone(),
                user: job.map_or(&row.owner, |job| &job.owner).name.clone(),
                partition: partition.name.clone(),
                tier: partition.tier,
                priority,
                factors: score.iter().flat_map(|score| &score.factors).map(Into::into).collect(),
                reason: row.reason.clone(),
            })
        };
        let rows = known.rows_for(caller, name, &listing);
        found.jobs =
            queue_order::order(&rows, &layout, &scores).into_iter().filter_map(ranked).collect();
        found
    }

    pub async fn priorities(
        &self,
        caller: &Caller,
        query: &api::PriorityQuery,
    ) -> Result<api::Priorities, RequestError> {
        let site = self.clusters.await_first_polls().await;
        let named = self.clusters.named(&site, query.cluster.as_deref())?;
        let mut jobs = Vec::new();
        if let Some(id) = &query.id {
            for job in self.resolve(caller, id).await? {
                jobs.extend(self.tasks(caller, &job, false).await?.into_iter().chain([job]));
            }
        }
        let has_attempt = |name: &String| {
            let mut attempts = jobs
                .iter()
                .filter(|job| job.state == State::Pending)
                .flat_map(|job| job.live_attempts());
            attempts.any(|attempt| attempt.submitted_to == *name || attempt.eligible.contains(name))
        };
        let clusters = site.clusters.iter().filter(|(name, _)| {
            named.as_ref().is_none_or(|named| named.contains(name))
                && (query.id.is_none() || has_attempt(name))
                && (caller.is_admin || site.objection(&caller.user, name).is_none())
        });
        let each: Vec<_> =
            clusters.map(|(_, managed)| self.ranked_on(&site, caller, &managed.cluster)).collect();
        let mut all = api::Priorities::default();
        for found in futures_util::future::join_all(each).await {
            let is_meant = |ranked: &api::QueueEntry| {
                query.id.is_none() || jobs.iter().any(|job| Some(job.number()) == ranked.id)
            };
            all.jobs.extend(found.jobs.into_iter().filter(is_meant));
            all.notes.extend(found.notes);
        }
        if let Some(job) = jobs.last().filter(|_| all.jobs.is_empty()) {
            let id = job.label();
            let state = job.state;
            all.notes.push(format!(
                "job {id} is {state}, and in no scheduler's queue of waiting jobs; 'onequeue why {id}' says more"
            ));
        }
        Ok(all)
    }
}

fn note(text: String) -> api::Priorities {
    api::Priorities { jobs: Vec::new(), notes: vec![text] }
}
