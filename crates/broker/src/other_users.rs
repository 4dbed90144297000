//! Other users' jobs, for a personal daemon that does not adopt them. They are read from the
//! scheduler for one command, and have their native ids.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use onequeue_adapters::AdapterError;
use onequeue_model::adopt::{Find, adopt};
use onequeue_model::id_range::number_of;
use onequeue_model::{Event, Job, JobId, JobRef, NativeState, Poll, Row, Seen};

use crate::site::{Followed, Site};
use crate::{Broker, BrokerError, Caller, ErrorKind};

#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted<'a> {
    /// Only the job or the array with this native id, ended or not.
    pub number: Option<u64>,
    /// Names or uids.
    pub users: Option<&'a [String]>,
    /// Also the jobs that have ended since then.
    pub since: Option<Timestamp>,
    /// Also those that only accounting still has.
    pub from_accounting: bool,
}

#[derive(Default)]
pub(crate) struct OthersJobs {
    pub jobs: Vec<(Job, Vec<Event>)>,
    /// For each cluster that could not be asked, a sentence that says so.
    pub failures: Vec<String>,
}

impl Wanted<'_> {
    fn takes(&self, row: &Row) -> bool {
        let is_owner = |user: &String| *user == row.owner.name || user.parse() == Ok(row.owner.uid);
        let is_recent =
            |since: Timestamp| row.ended_at.is_none_or(|end| end.as_second() >= since.as_second());
        let is_meant = match self.number {
            Some(number) => number_of(&row.native_id) == Some(number),
            None => {
                !matches!(row.state, NativeState::Ended(_)) || self.since.is_some_and(is_recent)
            }
        };
        is_meant
            && row.state != NativeState::Elsewhere
            && self.users.is_none_or(|users| users.iter().any(is_owner))
    }
}

/// Any user's rows that are wanted, those of the queue first.
async fn rows_on(
    site: &Site,
    followed: &Followed,
    wanted: Wanted<'_>,
) -> Result<Vec<Row>, AdapterError> {
    let Followed { plan, cluster } = followed;
    if let Poll::Silent(why) = cluster.poll() {
        return Err(AdapterError(why));
    }
    let id = wanted.number.map(|number| number.to_string());
    let alone = match &id {
        Some(id) => cluster.adapter.list_anew(std::slice::from_ref(id)).await?,
        None => None,
    };
    let listing = match alone {
        Some(listing) => listing.into(),
        None => cluster.whole_queue.get(site, None).await.listing?,
    };
    let mut rows: Vec<Row> =
        listing.rows().iter().filter(|row| wanted.takes(row)).cloned().collect();
    if wanted.from_accounting && plan.description.as_ref().is_some_and(|it| it.has_accounting) {
        let ended = match (id, wanted.since) {
            (Some(id), _) => cluster.adapter.recall(&id).await?,
            (None, Some(since)) => cluster.adapter.ended_since(since, wanted.users).await?,
            (None, None) => Vec::new(),
        };
        rows.extend(ended.into_iter().filter(|row| wanted.takes(row)));
    }
    Ok(rows)
}

impl Broker {
    async fn others_jobs_on(
        &self,
        site: &Site,
        followed: &Followed,
        wanted: Wanted<'_>,
    ) -> Result<Vec<(Job, Vec<Event>)>, AdapterError> {
        let Followed { plan, cluster } = followed;
        let mut rows = rows_on(site, followed, wanted).await?;
        let unknown = || AdapterError("it has not answered yet".to_owned());
        let member = &plan.description.as_ref().ok_or_else(unknown)?.name;
        let (_, account) = self.asker(cluster, None).await.ok_or_else(unknown)?;
        rows.retain(|row| !row.owner.is(&account));

        let (rules, now) = (site.rules(), onequeue_clock::now());
        let cluster_of = |_: &str, member: &str| site.member_name(&cluster.name, member);
        let (mut owners, mut jobs) = (HashMap::new(), Vec::new());
        for row in &rows {
            if !owners.contains_key(&row.owner.name) {
                owners.insert(&row.owner.name, self.user_for(cluster, &row.owner).await);
            }
            let owner = owners.get(&row.owner.name).cloned().flatten().unwrap_or(row.owner.clone());
            let origin = row.origin.as_deref().unwrap_or(member);
            let home = plan.members.get(origin).unwrap_or(&cluster.name);
            let find = Find { home, origin, host: cluster.access.host.clone(), owner };
            let seen = Seen { member, row, asked_at: now, live_on: Vec::new() };
            let (job, events) = adopt(find, seen, &cluster_of, &rules, now);
            let id = JobId(number_of(&row.native_id).unwrap_or_default());
            jobs.push((Job { id, first_task: job.array_index.map(|_| id), ..job }, events));
            // A long queue must not hold up the thread's other requests.
            tokio::task::coop::consume_budget().await;
        }
        Ok(jobs)
    }

    /// Asks those of the chosen clusters whose other users' jobs are not adopted.
    pub(crate) async fn others_jobs(
        &self,
        site: &Site,
        is_chosen: impl Fn(&str) -> bool,
        wanted: Wanted<'_>,
    ) -> OthersJobs {
        let own = &self.own.owner;
        let is_own = |user: &String| *user == own.name || user.parse() == Ok(own.uid);
        let mut found = OthersJobs::default();
        if wanted.users.is_some_and(|users| users.iter().all(is_own)) {
            return found;
        }
        let mut clusters: Vec<&Followed> = site.clusters.values().collect();
        clusters.retain(|it| {
            it.cluster.access.only_user.is_some() && it.plan.adopts && is_chosen(&it.cluster.name)
        });
        let each: Vec<_> =
            clusters.iter().map(|it| self.others_jobs_on(site, it, wanted)).collect();
        for (followed, jobs) in clusters.iter().zip(join_all(each).await) {
            match jobs {
                Ok(jobs) => found.jobs.extend(jobs),
                Err(why) => found.failures.push(format!(
                    "other users' jobs on {} cannot be listed: {why}",
                    followed.cluster.name
                )),
            }
        }
        // The members of a federation list the same waiting jobs, and accounting repeats the queue.
        let mut seen = HashSet::new();
        found.jobs.retain(|(job, _)| {
            seen.insert((job.submitted_to.clone(), job.native_id().map(str::to_owned)))
        });
        found
    }

    /// Adopts another user's job that is named as a parent, since only a job in the ledger can be
    /// waited for. Returns whether there was such a job.
    pub(crate) async fn adopt_parent(
        &self,
        site: &Site,
        caller: &Caller,
        parent: &JobRef,
    ) -> Result<bool, BrokerError> {
        if !self.find(caller, parent).await.is_err_and(|error| error.kind == ErrorKind::NotFound) {
            return Ok(false);
        }
        let (named, number) = match parent {
            JobRef::Id(id) | JobRef::Task { array: id, .. } => (None, Some(id.0)),
            JobRef::Native { cluster, native_id } => (Some(cluster), number_of(native_id)),
        };
        let is_chosen = |name: &str| number.is_some() && named.is_none_or(|it| it == name);
        let wanted = Wanted { number, from_accounting: true, ..Wanted::default() };
        let OthersJobs { jobs: found, failures } = self.others_jobs(site, is_chosen, wanted).await;
        match (found.is_empty(), failures.first()) {
            (true, None) => return Ok(false),
            (true, Some(why)) => {
                let message = format!("job {parent} is not one of yours, and {why}");
                return Err(ErrorKind::Unavailable.because(message, "check the id, or try again"));
            }
            (false, _) => {}
        }
        let _alone = self.adopting.lock().await;
        let mut new = Vec::new();
        for (job, events) in found {
            let native_id = job.native_id().unwrap_or_default().to_owned();
            let name = JobRef::Native { cluster: job.submitted_to.clone(), native_id };
            // Another submit may have adopted it meanwhile.
            if self.find(caller, &name).await.is_err() {
                new.push((job, events));
            }
        }
        Ok(new.is_empty() || self.take_in(site, new).await.is_some())
    }
}
