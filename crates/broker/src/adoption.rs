//! Gives an id to each listed job that the ledger does not know.

use std::collections::{HashMap, HashSet};

use onequeue_model::adopt::{Find, adopt};
use onequeue_model::{Attempt, Event, Job, NativeState, Owner, Poll, Row, Seen};

use crate::Broker;
use crate::cluster::Cluster;
use crate::native_array::array_of;
use crate::site::{Followed, Site};

impl Broker {
    pub(crate) async fn adopt(&self, site: &Site, followed: &Followed) {
        let Followed { plan, cluster } = followed;
        let viewers = match cluster.access.polls_each {
            true => cluster.heard_by.read().keys().copied().map(Some).collect(),
            false => vec![None],
        };
        for viewer in viewers.into_iter().filter(|_| plan.adopts) {
            self.adopt_as(site, followed, viewer).await;
        }
    }

    /// The user whom a listing was asked for, and that user's account on the cluster.
    pub(crate) async fn asker(
        &self,
        cluster: &Cluster,
        viewer: Option<u32>,
    ) -> Option<(Owner, Owner)> {
        let user = match viewer.or(cluster.access.poller) {
            Some(uid) => self.people.with_uid(uid).await?.owner.clone(),
            None => self.own.owner.clone(),
        };
        let account = match (&cluster.access.host, viewer) {
            (None, _) => user.clone(),
            (Some(host), Some(_)) => self.runner(&user, Some(host)).account().await.ok()?.owner,
            (Some(_), None) => cluster.runner.account().await.ok()?.owner,
        };
        Some((user, account))
    }

    /// The user here whom another account of a cluster's stands for.
    pub(crate) async fn user_for(&self, cluster: &Cluster, account: &Owner) -> Option<Owner> {
        match (&cluster.access.host, self.is_site) {
            (None, _) if account.uid != Owner::NO_UID => Some(account.clone()),
            (Some(_), false) if account.name == self.own.owner.name => {
                Some(Owner::named(format!("{}@{}", account.name, cluster.name)))
            }
            (Some(_), false) => Some(Owner::named(&account.name)),
            _ => self.people.named(&account.name).await,
        }
    }

    async fn adopt_as(
        &self,
        site: &Site,
        Followed { plan, cluster }: &Followed,
        viewer: Option<u32>,
    ) -> Option<()> {
        let description = plan.description.as_ref()?;
        let Poll::Answered(_) = cluster.heard_as(viewer, |heard| heard.poll.clone()) else {
            return None;
        };
        let (user, account) = self.asker(cluster, viewer).await?;
        let _alone = self.adopting.lock().await;
        // The listing comes first: a copy is in the ledger before any listing can have it.
        let Poll::Answered(listing) = cluster.heard_as(viewer, |heard| heard.poll.clone()) else {
            return None;
        };
        let is_here = |attempt: &Attempt| plan.related.contains(&attempt.submitted_to);
        let jobs = self.ledger.open_jobs_on(&plan.related, |job| job.attempts.iter().any(is_here));
        let attempts =
            jobs.iter().flat_map(|job| job.attempts.iter().map(|attempt| (attempt, &job.owner)));
        let known: HashSet<&String> = (attempts.filter(|(attempt, _)| is_here(attempt)))
            .filter_map(|(attempt, owner)| Some(&listing.find(attempt, owner)?.native_id))
            .collect();

        let settings = &site.config.settings;
        let wanted = |row: &&Row| {
            // Slurm can keep a record of a submit of Onequeue's that it refused.
            let was_refused = row.token.is_some()
                && matches!(row.state, NativeState::Ended(_))
                && row.placement.nodes.is_none();
            row.state != NativeState::Elsewhere
                && !was_refused
                && !known.contains(&row.native_id)
                && ((settings.adopts_all(self.is_site) && viewer.is_none())
                    || row.owner.is(&account))
        };
        let mut rows: Vec<&Row> = listing.rows().iter().filter(wanted).collect();
        self.drop_emptied_arrays(&cluster.name, &mut rows).await?;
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
                    self.user_for(cluster, owner).await?
                };
                users.insert(&owner.name, found);
            }
        }
        let (rules, now, member) = (site.rules(), onequeue_clock::now(), description.name.as_str());
        let cluster_of = |_: &str, member: &str| site.member_name(&cluster.name, member);
        let found = rows.into_iter().filter_map(|row| {
            let origin = row.origin.as_deref().unwrap_or(member);
            let home = plan.members.get(origin).unwrap_or(&cluster.name);
            let (host, owner) = (cluster.access.host.clone(), users.get(&row.owner.name)?.clone());
            let seen = Seen { member, row, asked_at: listing.asked_at, live_on: Vec::new() };
            Some(adopt(Find { home, origin, host, owner }, seen, &cluster_of, &rules, now))
        });
        self.take_in(site, found.collect()).await
    }

    /// Stores adopted jobs, the tasks of a native array under one id.
    pub(crate) async fn take_in(&self, site: &Site, found: Vec<(Job, Vec<Event>)>) -> Option<()> {
        let array = |job: &Job| {
            let (cluster, array) = array_of(job)?;
            Some((cluster.to_owned(), array, job.owner.name.clone()))
        };
        let tasks = self.ledger.open_jobs(|job| job.first_task.is_some());
        let mut firsts: HashMap<_, _> =
            tasks.iter().filter_map(|task| array(task).zip(task.first_task)).collect();
        let first_id = site.config.settings.first_job_id.get().into();
        let write = self.ledger.write(move |transaction| {
            found.into_iter().try_for_each(|(job, events)| {
                let id = transaction.new_id(first_id, 0)?;
                let first_task = array(&job).map(|array| *firsts.entry(array).or_insert(id));
                transaction.put(Job { id, first_task, ..job }, &events)
            })
        });
        self.stored(write.await)
    }
}
