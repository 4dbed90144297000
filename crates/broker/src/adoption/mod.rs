//! Adopts jobs: each listed job that the ledger does not know gets an id, and is followed from then
//! on. Also finds the jobs that only their owner's spool knows of.

mod arrays;
mod direct_submits;
mod other_users;
mod restored_jobs;
pub mod spool_record;
mod spool_search;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use onequeue_auth::Users;
use onequeue_ledger::backup::Restore;
use onequeue_model::adopt::{self, Discovery, adopt};
use onequeue_model::{Attempt, Event, Job, JobId, NativeState, Numbering, Poll, Row, Seen};

pub use self::arrays::array_of;
pub(crate) use self::arrays::{left_out, listed_array};
pub use self::other_users::{OthersJobs, Wanted};
use self::spool_search::Searches;
use crate::access::Caller;
use crate::clusters::{Clusters, ManagedCluster, SiteSnapshot};
use crate::jobs::Jobs;

pub struct Adoption {
    users: Arc<Users>,
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
    /// The members of a federation list the same jobs, so only one task adopts at a time.
    pub lock: tokio::sync::Mutex<()>,
    restores: Vec<Restore>,
    searches: Searches,
}

impl Adoption {
    pub(crate) fn new(
        users: &Arc<Users>,
        jobs: &Arc<Jobs>,
        clusters: &Arc<Clusters>,
        restores: Vec<Restore>,
    ) -> Self {
        Self {
            users: Arc::clone(users),
            jobs: Arc::clone(jobs),
            clusters: Arc::clone(clusters),
            lock: tokio::sync::Mutex::default(),
            restores,
            searches: Searches::default(),
        }
    }

    pub(crate) async fn adopt(self: &Arc<Self>, site: &SiteSnapshot, managed: &ManagedCluster) {
        let ManagedCluster { spec, cluster } = managed;
        let poll_uids = match cluster.access.polls_each {
            true => cluster.status_by_user.read().keys().copied().map(Some).collect(),
            false => vec![None],
        };
        for poll_uid in poll_uids.into_iter().filter(|_| spec.adopts) {
            self.adopt_as(site, managed, poll_uid).await;
        }
    }

    async fn adopt_as(
        self: &Arc<Self>,
        site: &SiteSnapshot,
        ManagedCluster { spec, cluster }: &ManagedCluster,
        poll_uid: Option<u32>,
    ) -> Option<()> {
        let description = spec.description.as_ref()?;
        let Poll::Answered(_) = cluster.poll_status(poll_uid, |status| status.poll.clone()) else {
            return None;
        };
        let (user, account) = self.clusters.polling_user(cluster, poll_uid).await?;
        let _alone = self.lock.lock().await;
        // Read the listing before the ledger. An attempt is stored before it is submitted, so each
        // of Onequeue's own jobs in this listing is sure to be found in the ledger.
        let Poll::Answered(listing) = cluster.poll_status(poll_uid, |status| status.poll.clone())
        else {
            return None;
        };
        let is_here = |attempt: &Attempt| spec.related.contains(&attempt.submitted_to);
        let jobs =
            self.jobs.ledger.open_jobs_on(&spec.related, |job| job.attempts.iter().any(is_here));
        let attempts =
            jobs.iter().flat_map(|job| job.attempts.iter().map(|attempt| (attempt, &job.owner)));
        let known: HashSet<_> = (attempts.filter(|(attempt, _)| is_here(attempt)))
            .filter_map(|(attempt, owner)| Some(&listing.find(attempt, owner)?.native_id))
            .collect();

        let settings = &site.config.settings;
        let wanted = |row: &&Row| {
            // Slurm can keep a record of a submit that it refused. If that submit was ours, it is
            // no job.
            let was_refused = row.submission_id.is_some()
                && matches!(row.state, NativeState::Ended(_))
                && row.placement.nodes.is_none();
            row.state != NativeState::Elsewhere
                && !was_refused
                && !known.contains(&row.native_id)
                && ((settings.adopts_all(self.users.is_multi_user) && poll_uid.is_none())
                    || row.owner.is(&account))
        };
        let mut rows: Vec<&Row> = listing.rows().iter().filter(wanted).collect();
        self.drop_emptied_arrays(&cluster.name, &mut rows).await?;
        self.drop_leftovers(&spec.related, &mut rows).await?;
        if rows.is_empty() {
            return None;
        }
        rows.sort_by_key(|row| (row.submitted_at, row.native_id.len(), &row.native_id));
        let mut users = HashMap::new();
        for Row { owner, .. } in &rows {
            if !users.contains_key(&owner.name) {
                let found = if owner.is(&account) {
                    user.clone()
                } else {
                    self.clusters.user_for(cluster, owner).await?
                };
                users.insert(&owner.name, found);
            }
        }
        // One of Onequeue's own jobs that a restored ledger lacks has to get its own id back.
        let suspects = rows.iter().filter(|row| row.submission_id.is_some());
        let suspects = suspects.filter_map(|row| Some(users.get(&row.owner.name)?.uid)).collect();
        let unsearched = self.unsearched_since_restore(site, cluster, suspects);
        rows.retain(|row| {
            row.submission_id.is_none()
                || users.get(&row.owner.name).is_none_or(|user| !unsearched.contains(&user.uid))
        });
        let rules = site.rules();
        let now = onequeue_clock::now();
        let member = description.name.as_str();
        let cluster_of = |_: &str, member: &str| site.member_name(&cluster.name, member);
        let found = rows.into_iter().filter_map(|row| {
            let origin = row.origin.as_deref().unwrap_or(member);
            let home = spec.members.get(origin).unwrap_or(&cluster.name);
            let host = cluster.access.host.clone();
            let owner = users.get(&row.owner.name)?.clone();
            let seen = Seen { member, row, asked_at: listing.asked_at, live_on: Vec::new() };
            Some(adopt(Discovery { home, origin, host, owner }, seen, &cluster_of, &rules, now))
        });
        self.store(site, found.collect()).await
    }

    /// Stores adopted jobs. The id of a native array's first task also stands for the whole array.
    pub async fn store(&self, site: &SiteSnapshot, found: Vec<(Job, Vec<Event>)>) -> Option<()> {
        let tasks = self.jobs.ledger.open_jobs(|job| job.first_task().is_some());
        self.store_beside(site, found, &tasks).await
    }

    /// Like [`Self::store`]. A new task joins the array of any of `tasks` that has its native id.
    async fn store_beside(
        &self,
        site: &SiteSnapshot,
        found: Vec<(Job, Vec<Event>)>,
        tasks: &[Arc<Job>],
    ) -> Option<()> {
        let array = |job: &Job| {
            let (cluster, array) = array_of(job)?;
            Some((cluster.to_owned(), array, job.owner.name.clone()))
        };
        let first_of = |task: &Arc<Job>| Some((array(task)?, (task.first_task()?, task.numbering)));
        let mut firsts: HashMap<_, (JobId, _)> = tasks.iter().filter_map(first_of).collect();
        let first_id = site.config.settings.first_job_id.get().into();
        let offer = |job: &Job| {
            let is_slurm = site.clusters.get(&job.submitted_to)?.cluster.adapter.is_slurm();
            job.offered_number().filter(|_| is_slurm)
        };
        let offers: Vec<_> = found.iter().map(|(job, _)| offer(job)).collect();
        let write = self.jobs.ledger.write(move |transaction| {
            found.into_iter().zip(offers).try_for_each(|((job, events), offer)| {
                let id = transaction.new_id(first_id, 0)?;
                let array = array(&job);
                let (first, numbering) = match array.as_ref().and_then(|array| firsts.get(array)) {
                    Some(known) => *known,
                    None => {
                        let number = transaction.reserve_number(id, offer, first_id)?;
                        (id, number.map_or(Numbering::Own, Numbering::Native))
                    }
                };
                let first_task =
                    array.map(|array| firsts.entry(array).or_insert((first, numbering)).0);
                transaction.put(adopt::with_id(job, id, first_task, numbering), &events)
            })
        });
        self.jobs.ok_or_log(write.await)
    }

    /// Removes each row that is left over from a closed job. A controller that crashes can forget
    /// that it had purged the row, and a sibling that was down lists what it had then.
    async fn drop_leftovers(&self, clusters: &[String], rows: &mut Vec<&Row>) -> Option<()> {
        let suspects = rows.iter().filter(|row| row.submission_id.is_some());
        let suspects: Vec<Row> = suspects.map(|row| Row::clone(row)).collect();
        if suspects.is_empty() {
            return Some(());
        }
        let clusters = clusters.to_vec();
        let read = self.jobs.ledger.read(move |records| {
            let mut known = HashSet::new();
            for row in suspects {
                for cluster in &clusters {
                    let jobs = records.by_native_id(cluster, &row.native_id)?;
                    if jobs.iter().any(|job| adopt::is_leftover_of(&row, job)) {
                        known.insert(row.native_id.clone());
                    }
                }
            }
            Ok(known)
        });
        let known = read.await.ok()?;
        rows.retain(|row| !known.contains(&row.native_id));
        Some(())
    }

    /// Removes the rows that Slurm leaves behind when all of an array's waiting tasks are
    /// cancelled. Such a row has the array's bare id, and would hide the tasks if it were adopted
    /// as a job.
    async fn drop_emptied_arrays(&self, cluster: &str, rows: &mut Vec<&Row>) -> Option<()> {
        let suspects =
            rows.iter().filter(|row| row.array_index.is_none() && row.was_cancelled_unstarted());
        let suspects: Vec<_> =
            suspects.map(|row| (row.native_id.clone(), row.submitted_at)).collect();
        if suspects.is_empty() {
            return Some(());
        }
        let cluster = cluster.to_owned();
        let read = self.jobs.ledger.read(move |records| {
            let mut emptied = HashSet::new();
            for (native_id, submitted_at) in suspects {
                let is_its_task =
                    |job: &Job| job.array_index().is_some() && job.submitted_at == submitted_at;
                if records.by_native_id(&cluster, &native_id)?.iter().any(is_its_task) {
                    emptied.insert(native_id);
                }
            }
            Ok(emptied)
        });
        let emptied = read.await.ok()?;
        rows.retain(|row| !emptied.contains(&row.native_id));
        Some(())
    }

    /// Adopts a job from the cluster's accounting, if the job ended before any poll saw it.
    pub(crate) async fn adopt_from_accounting(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        ManagedCluster { spec, cluster }: &ManagedCluster,
        native_id: &str,
    ) -> Option<()> {
        let member = &spec
            .description
            .as_ref()
            .filter(|description| description.has_accounting && spec.adopts)?
            .name;
        let Poll::Answered(listing) = cluster.poll_for(caller.owner()) else { return None };
        let adapter = cluster.adapter_as(Some(caller.owner().uid));
        let mut rows = match adapter.history() {
            Some(history) => history.ended_with_id(native_id).await.ok()?,
            None => Vec::new(),
        };
        let (user, account) =
            self.clusters.polling_user(cluster, cluster.poll_uid(caller.owner())).await?;
        rows.retain(|row| cluster.access.only_user.is_none() || row.owner.is(&account));
        let _alone = self.lock.lock().await;
        let known = self.jobs.ledger.read({
            let cluster = cluster.name.clone();
            let native_id = native_id.to_owned();
            move |records| records.by_native_id(&cluster, &native_id)
        });
        known.await.ok().filter(Vec::is_empty)?;
        let (cluster_of, mut found) =
            (|_: &str, member: &str| site.member_name(&cluster.name, member), Vec::new());
        for row in &rows {
            let owner = match row.owner.is(&account) {
                true => user.clone(),
                false => self.clusters.user_for(cluster, &row.owner).await?,
            };
            let find = Discovery {
                home: &cluster.name,
                origin: member,
                host: cluster.access.host.clone(),
                owner,
            };
            let seen = Seen { member, row, asked_at: listing.asked_at, live_on: Vec::new() };
            found.push(adopt(find, seen, &cluster_of, &site.rules(), onequeue_clock::now()));
        }
        self.store(site, found).await
    }
}
