//! Lists other users' jobs for a personal daemon, which does not adopt them. The jobs are read from
//! the scheduler for one command, and are shown under their native ids.

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use onequeue_adapters::AdapterError;
use onequeue_model::adopt::{self, Discovery, adopt};
use onequeue_model::{Event, Job, JobId, NativeState, Numbering, Poll, Row, Seen};

use super::Adoption;
use crate::clusters::{ManagedCluster, SiteSnapshot};

#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    /// Selects only the job or the array with this native id, whether or not it has ended.
    pub number: Option<u64>,
    /// Selects only these users, by name or by uid.
    pub users: Option<&'a [String]>,
    /// Includes the jobs that have ended since this time.
    pub since: Option<Timestamp>,
    /// Includes the jobs that have left the queue and are only in accounting.
    pub from_accounting: bool,
}

#[derive(Default)]
pub struct OthersJobs {
    pub jobs: Vec<(Job, Vec<Event>)>,
    /// A sentence for each cluster that could not be asked.
    pub failures: Vec<String>,
}

impl Wanted<'_> {
    fn takes(&self, row: &Row) -> bool {
        let is_owner = |user: &String| *user == row.owner.name || user.parse() == Ok(row.owner.uid);
        let is_recent =
            |since: Timestamp| row.ended_at.is_none_or(|end| end.as_second() >= since.as_second());
        let is_meant = match self.number {
            Some(number) => row.native_id.number() == Some(number),
            None => {
                !matches!(row.state, NativeState::Ended(_)) || self.since.is_some_and(is_recent)
            }
        };
        is_meant
            && row.state != NativeState::Elsewhere
            && self.users.is_none_or(|users| users.iter().any(is_owner))
    }
}

/// Returns the wanted rows of all users, first from the queue and then from accounting.
async fn rows_on(
    site: &SiteSnapshot,
    managed: &ManagedCluster,
    wanted: Wanted<'_>,
) -> Result<Vec<Row>, AdapterError> {
    let ManagedCluster { spec, cluster } = managed;
    if let Poll::Unreachable(why) = cluster.poll() {
        return Err(AdapterError(why));
    }
    let id = wanted.number.map(|number| number.to_string());
    let alone = match &id {
        Some(id) => cluster.adapter.list_by_id(std::slice::from_ref(id)).await?,
        None => None,
    };
    let listing = match alone {
        Some(listing) => listing.into(),
        None => cluster.whole_queue.get(site, None).await.listing?,
    };
    let mut rows: Vec<Row> =
        listing.rows().iter().filter(|row| wanted.takes(row)).cloned().collect();
    if wanted.from_accounting
        && spec.description.as_ref().is_some_and(|description| description.has_accounting)
        && let Some(history) = cluster.adapter.history()
    {
        let ended = match (id, wanted.since) {
            (Some(id), _) => history.ended_with_id(&id).await?,
            (None, Some(since)) => history.ended_since(since, wanted.users).await?,
            (None, None) => Vec::new(),
        };
        rows.extend(ended.into_iter().filter(|row| wanted.takes(row)));
    }
    Ok(rows)
}

impl Adoption {
    async fn others_jobs_on(
        &self,
        site: &SiteSnapshot,
        managed: &ManagedCluster,
        wanted: Wanted<'_>,
    ) -> Result<Vec<(Job, Vec<Event>)>, AdapterError> {
        let ManagedCluster { spec, cluster } = managed;
        let mut rows = rows_on(site, managed, wanted).await?;
        let unknown = || AdapterError("it has not answered yet".to_owned());
        let member = &spec.description.as_ref().ok_or_else(unknown)?.name;
        let (_, account) = self.clusters.polling_user(cluster, None).await.ok_or_else(unknown)?;
        rows.retain(|row| !row.owner.is(&account));

        let rules = site.rules();
        let now = onequeue_clock::now();
        let cluster_of = |_: &str, member: &str| site.member_name(&cluster.name, member);
        let mut owners = HashMap::new();
        let mut jobs = Vec::new();
        for row in &rows {
            if !owners.contains_key(&row.owner.name) {
                owners.insert(&row.owner.name, self.clusters.user_for(cluster, &row.owner).await);
            }
            let owner = owners.get(&row.owner.name).cloned().flatten().unwrap_or(row.owner.clone());
            let origin = row.origin.as_deref().unwrap_or(member);
            let home = spec.members.get(origin).unwrap_or(&cluster.name);
            let find = Discovery { home, origin, host: cluster.access.host.clone(), owner };
            let seen = Seen { member, row, asked_at: now, live_on: Vec::new() };
            let (job, events) = adopt(find, seen, &cluster_of, &rules, now);
            let id = JobId(row.native_id.number().unwrap_or_default());
            jobs.push((adopt::with_id(job, id, Some(id), Numbering::Own), events));
            // A long queue must not hold up the thread's other requests.
            tokio::task::coop::consume_budget().await;
        }
        Ok(jobs)
    }

    /// Lists other users' jobs on each chosen cluster where the daemon does not adopt them.
    pub async fn others_jobs(
        &self,
        site: &SiteSnapshot,
        is_chosen: impl Fn(&str) -> bool,
        wanted: Wanted<'_>,
    ) -> OthersJobs {
        let own = &self.users.own.owner;
        let is_own = |user: &String| *user == own.name || user.parse() == Ok(own.uid);
        let mut found = OthersJobs::default();
        if wanted.users.is_some_and(|users| users.iter().all(is_own)) {
            return found;
        }
        let mut clusters: Vec<&ManagedCluster> = site.clusters.values().collect();
        clusters.retain(|managed| {
            managed.cluster.access.only_user.is_some()
                && managed.spec.adopts
                && is_chosen(&managed.cluster.name)
        });
        let each: Vec<_> =
            clusters.iter().map(|managed| self.others_jobs_on(site, managed, wanted)).collect();
        for (managed, jobs) in clusters.iter().zip(join_all(each).await) {
            match jobs {
                Ok(jobs) => found.jobs.extend(jobs),
                Err(why) => found.failures.push(format!(
                    "other users' jobs on {} cannot be listed: {why}",
                    managed.cluster.name
                )),
            }
        }
        // Remove duplicates: a federation's members list the same waiting jobs, and accounting
        // repeats the queue.
        let mut seen = HashSet::new();
        found.jobs.retain(|(job, _)| {
            seen.insert((job.submitted_to.clone(), job.native_id().map(str::to_owned)))
        });
        found
    }
}
