//! The jobs that a bare number stands for: Onequeue's id, or else a native one that only one cluster has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use onequeue_model::adopt::{Find, adopt};
use onequeue_model::tasks::task_id;
use onequeue_model::{Job, JobRef, Poll, Seen};
use onequeue_shims::{Entry, Id, Output};

use super::ambiguity::Number;
use super::{Inside, Section, Shim};
use crate::native_array::array_of;
use crate::site::{Followed, Site};
use crate::{Broker, BrokerError, Caller, ErrorKind};

/// The jobs of an id.
pub(super) struct Found {
    pub entries: Vec<Entry>,
    /// The names by which an order reaches just these.
    pub names: Vec<String>,
}

/// Whether the job was sent to one of these clusters, or has been on or meant for one.
pub(super) fn concerns(job: &Job, scope: &Section) -> bool {
    let routing = &job.routing;
    let attempts = job.attempts.iter().flat_map(|attempt| {
        [&attempt.submitted_to, &attempt.cluster].into_iter().chain(&attempt.reach)
    });
    let meant =
        routing.candidates.iter().chain(&routing.former).chain(routing.members.values().flatten());
    let mut all = [&job.submitted_to, &job.cluster]
        .into_iter()
        .chain(attempts)
        .chain(meant)
        .chain(routing.ruled_out.iter().map(|it| &it.cluster));
    all.any(|name| scope.has(name))
}

/// The native id of the adopted array that the job's id stands for, if it is such a first task.
fn array_named_by(job: &Job) -> Option<String> {
    array_of(job).filter(|_| job.first_task == Some(job.id)).map(|(_, array)| array)
}

impl Broker {
    async fn by_native_id(
        &self,
        caller: &Caller,
        cluster: &str,
        native_id: &str,
    ) -> Result<Vec<Arc<Job>>, BrokerError> {
        match self
            .find(
                caller,
                &JobRef::Native { cluster: cluster.to_owned(), native_id: native_id.to_owned() },
            )
            .await
        {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Vec::new()),
            found => found,
        }
    }

    /// Adopts what a cluster's accounting has of a job that ended before Onequeue saw it.
    async fn recall(
        &self,
        site: &Site,
        caller: &Caller,
        Followed { plan, cluster }: &Followed,
        native_id: &str,
    ) -> Option<()> {
        let member = &plan.description.as_ref().filter(|it| it.has_accounting && plan.adopts)?.name;
        let Poll::Answered(listing) = cluster.poll_for(caller.owner()) else { return None };
        let mut rows = cluster.adapter_as(Some(caller.owner().uid)).recall(native_id).await.ok()?;
        let (user, account) = self.asker(cluster, cluster.viewer(caller.owner())).await?;
        rows.retain(|row| cluster.access.only_user.is_none() || row.owner.is(&account));
        let _alone = self.adopting.lock().await;
        let known = self.ledger.read({
            let (cluster, native_id) = (cluster.name.clone(), native_id.to_owned());
            move |records| records.by_native_id(&cluster, &native_id)
        });
        known.await.ok().filter(Vec::is_empty)?;
        let (cluster_of, mut found) =
            (|_: &str, member: &str| site.member_name(&cluster.name, member), Vec::new());
        for row in &rows {
            let owner = match row.owner.is(&account) {
                true => user.clone(),
                false => self.user_for(cluster, &row.owner).await?,
            };
            let find = Find {
                home: &cluster.name,
                origin: member,
                host: cluster.access.host.clone(),
                owner,
            };
            let seen = Seen { member, row, asked_at: listing.asked_at, live_on: Vec::new() };
            found.push(adopt(find, seen, &cluster_of, &site.rules(), onequeue_clock::now()));
        }
        self.take_in(site, found).await
    }

    /// The one cluster that has had a job of this native id. With `recalls`, accounting counts too.
    async fn cluster_with(
        &self,
        site: &Site,
        caller: &Caller,
        (native_id, scope, recalls): (&str, &Section, bool),
    ) -> Result<Option<String>, BrokerError> {
        let clusters: Vec<_> = site.clusters.iter().filter(|(name, _)| scope.has(name)).collect();
        let began = onequeue_clock::now();
        for round in 0..2 + u8::from(recalls) {
            let mut found = BTreeMap::new();
            for (name, followed) in &clusters {
                if round == 2 {
                    self.recall(site, caller, followed, native_id).await;
                }
                let jobs = self.by_native_id(caller, name, native_id).await?;
                // The members of a native federation share their ids.
                found.extend(
                    jobs.first().map(|job| (job.id, (*name, job.owner.uid == caller.owner().uid))),
                );
            }
            if found.values().any(|(_, is_own)| *is_own) {
                found.retain(|_, (_, is_own)| *is_own);
            }
            let mut names: Vec<&str> = found.values().map(|(name, _)| name.as_str()).collect();
            names.sort_unstable();
            match names[..] {
                [] if round == 0 => {
                    self.catch_up(
                        site,
                        clusters.iter().map(|(name, _)| *name).collect::<Vec<_>>().into_iter(),
                    )
                    .await
                }
                [] => {}
                [only] => return Ok(Some(only.to_owned())),
                ref several => {
                    let message = format!(
                        "{native_id} is the native id of jobs on {}",
                        several.join(" and on ")
                    );
                    return Err(ErrorKind::Conflict.because(
                        message,
                        "name the cluster, or use the id that 'onequeue jobs' gives",
                    ));
                }
            }
        }
        let silent = clusters.iter().find(|(_, it)| {
            // An outage is known only once a poll has timed out.
            let is_behind = matches!(it.cluster.poll(), Poll::Answered(_))
                && *it.cluster.reconciled.borrow() < began;
            matches!(it.cluster.poll_for(caller.owner()), Poll::Silent(_))
                || !*it.cluster.warm.borrow()
                || is_behind
        });
        silent.map_or(Ok(None), |(name, _)| {
            Err(ErrorKind::Unavailable.because(
                format!("{name} is not answering, and may have a job {native_id}"),
                "try again later",
            ))
        })
    }

    /// A parent that is no id of Onequeue's may be a native one from before the switch to it.
    pub(crate) async fn or_native(
        &self,
        site: &Site,
        caller: &Caller,
        parent: &JobRef,
        inside: Option<Inside<'_>>,
    ) -> Result<JobRef, BrokerError> {
        let (JobRef::Id(id) | JobRef::Task { array: id, .. }) = parent else {
            return Ok(parent.clone());
        };
        let anywhere = Section { title: None, clusters: None };
        let number = Number { value: id.0, scope: &anywhere, inside, is_acted_on: true };
        let cluster = match self.job_meant_by(site, caller, number).await? {
            Some(job) if let Some(array) = array_named_by(&job) => {
                let native_id = match parent {
                    JobRef::Task { index, .. } => task_id(&array, *index),
                    _ => array,
                };
                return Ok(JobRef::Native { cluster: job.submitted_to.clone(), native_id });
            }
            Some(_) => None,
            None => {
                let number = id.to_string();
                let scope = inside.and_then(|it| it.scope_of(site, &number)).unwrap_or(anywhere);
                let cluster = self.cluster_with(site, caller, (&number, &scope, true)).await?;
                if let (Some(cluster), Some(inside), JobRef::Id(_)) = (&cluster, inside, parent) {
                    let jobs = self.by_native_id(caller, cluster, &number).await?;
                    if let Some(task) = jobs.iter().find(|job| inside.is_task(&number, job)) {
                        return Ok(JobRef::Id(task.id));
                    }
                }
                cluster
            }
        };
        Ok(cluster.map_or(parent.clone(), |cluster| JobRef::Native {
            cluster,
            native_id: parent.to_string(),
        }))
    }
}

impl Shim<'_> {
    pub(super) fn inside(&self) -> Option<Inside<'_>> {
        Inside::of(|name| self.variable(name))
    }

    /// Nothing if there is no such job on these clusters.
    pub(super) async fn find(
        &self,
        id: &Id,
        scope: &Section,
        recalls: bool,
    ) -> Result<Option<Found>, Output> {
        self.look_up(id, scope, recalls).await.map_err(|error| self.failure(error))
    }

    async fn look_up(
        &self,
        id: &Id,
        scope: &Section,
        recalls: bool,
    ) -> Result<Option<Found>, BrokerError> {
        let (Self { broker, site, caller, .. }, number) = (self, id.number.to_string());
        let (mut alias, only) = (None, id.indices.clone().map(Arc::new));
        let is_acted_on = !matches!(self.command, "squeue" | "sacct" | "sprio");
        let asked = Number { value: id.number, scope, inside: self.inside(), is_acted_on };
        let (name, jobs) = match broker.job_meant_by(site, caller, asked).await? {
            Some(job) if let Some(array) = array_named_by(&job) => {
                let mut tasks = broker.by_native_id(caller, &job.submitted_to, &array).await?;
                tasks.retain(|task| task.first_task == Some(job.id));
                // The native id may have been given out again.
                if tasks.is_empty() {
                    (number, vec![job])
                } else {
                    (format!("{}:{array}", job.submitted_to), tasks)
                }
            }
            Some(job) => {
                let tasks = broker.tasks_in_reach(caller, &job, id.indices.as_ref()).await?;
                (number, tasks.into_iter().chain([job]).collect())
            }
            None => {
                let own = self.inside().and_then(|it| it.scope_of(site, &number));
                let asked = (number.as_str(), own.as_ref().unwrap_or(scope), recalls);
                let Some(cluster) = broker.cluster_with(site, caller, asked).await? else {
                    return Ok(None);
                };
                alias = Some(id.number);
                let jobs = broker.by_native_id(caller, &cluster, &number).await?;
                // The last task of a native array has the array's id as its own.
                let is_caller = |job: &&Arc<Job>| {
                    id.indices.is_none() && self.inside().is_some_and(|it| it.is_task(&number, job))
                };
                match jobs.iter().find(is_caller) {
                    Some(task) => (task.id.to_string(), vec![Arc::clone(task)]),
                    None => (format!("{cluster}:{number}"), jobs),
                }
            }
        };
        let is_asked = |job: &Job| {
            only.as_ref()
                .is_none_or(|only| job.array_index.is_some_and(|it| only.position(it).is_some()))
        };
        let jobs: Vec<_> = jobs
            .into_iter()
            .filter(|job| caller.sees(job) && (job.array.is_some() || is_asked(job)))
            .collect();
        let names = match (&id.indices, jobs.iter().find_map(|job| job.array.as_ref())) {
            (None, _) => vec![name],
            (Some(asked), Some(array))
                if asked.iter().any(|it| array.indices.position(it).is_some()) =>
            {
                vec![format!("{name}_[{asked}]")]
            }
            (Some(_), Some(_)) => Vec::new(),
            (Some(_), None) => jobs.iter().map(|job| job.id.to_string()).collect(),
        };
        let found_before = self.found.fetch_add(jobs.len(), Ordering::Relaxed);
        broker.await_turn_to_read(caller, found_before + jobs.len()).await?;
        let mut entries = self.entries(jobs).await?;
        entries.iter_mut().for_each(|entry| (entry.alias, entry.only) = (alias, only.clone()));
        Ok((!names.is_empty()).then_some(Found { entries, names }))
    }
}
