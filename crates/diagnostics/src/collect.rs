//! Gathers fresh evidence from one cluster.

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_adapters::{Adapter, AdapterError, ListQuery, PROBE_DEADLINE, SchedulerInfo, Target};
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{ManagedCluster, Role};
use onequeue_config::Scheduler;
use onequeue_doctor::Snapshot;
use onequeue_doctor::evidence::{Answer, Case, Failure, Host, Identity, Ping};
use onequeue_exec::{Runner, ssh};
use onequeue_model::route::Unavailability;
use onequeue_model::{Listing, Poll, Row, id_range};
use onequeue_spool::JobFiles;
use tokio::time::{Instant, timeout_at};

use crate::{Doctor, LONGEST};

/// A cluster, and the account as which it is asked.
pub(crate) struct Visit<'a> {
    pub managed: &'a ManagedCluster,
    pub runner: Runner,
    /// That is the account that polls.
    pub as_poller: bool,
}

pub(crate) fn identity(description: &SchedulerInfo) -> Identity {
    Identity { name: description.name.clone(), controller: description.controller.clone() }
}

impl Doctor {
    pub(crate) async fn case_of(
        &self,
        caller: &Caller,
        visit: &Visit<'_>,
        deadline: Instant,
    ) -> Case {
        let ManagedCluster { spec, cluster } = visit.managed;
        let late = format!("the checkup was given up after {} s", LONGEST.as_secs());
        let mut case = Case {
            name: cluster.name.clone(),
            via: if let Role::Sibling { via } = &spec.role { Some(via.clone()) } else { None },
            closed: match visit.managed.unavailability() {
                Some(Unavailability::Drained(why)) => Some(format!("it is drained ({why})")),
                Some(Unavailability::SetAside(why)) => Some(why),
                _ => None,
            },
            host: Host::default(),
            answer: Err(Failure::Partial(late)),
            slurm: None,
            local_conf: None,
            chronicle: Default::default(),
        };
        if let Ok(answer) = timeout_at(deadline, self.examine(caller, visit, &mut case)).await {
            case.answer = answer;
        }
        case.host.name = cluster.access.host.clone();
        if let (Ok(answer), Ok(shared)) = (&case.answer, self.chronicle(&case.name).await) {
            let shared =
                if visit.as_poller { shared } else { Arc::new(shared.lock().clone().into()) };
            let of_file = || Snapshot::of_file(case.local_conf.as_ref());
            case.chronicle = {
                let (mut chronicle, now) = (shared.lock(), onequeue_clock::wall());
                chronicle.observe_nodes(&answer.layout, now);
                chronicle
                    .observe_settings(case.slurm.as_ref().map_or_else(of_file, Snapshot::of), now);
                chronicle.clone()
            };
            if visit.as_poller {
                self.store_chronicle(&case.name, &shared).await;
            }
        }
        case
    }

    async fn examine(
        &self,
        caller: &Caller,
        visit: &Visit<'_>,
        case: &mut Case,
    ) -> Result<Answer, Failure> {
        let (ManagedCluster { spec, cluster }, runner) = (visit.managed, &visit.runner);
        // The siblings share the connection of their file's cluster.
        let account =
            if case.via.is_none() { runner.reconnect().await } else { runner.login().await };
        let account = account.map_err(|error| match error.to_string() {
            why if cluster.access.host.is_none() => Failure::Partial(why),
            why => Failure::Ssh {
                needs_login: ssh::needs_login(&why),
                hint: ssh::hint(&why, &case.name),
                why,
            },
        })?;

        // A local queue lives in its one adapter, and to list it is to give it a turn.
        let is_local = matches!(spec.scheduler, Scheduler::Local(_));
        case.local_conf = self.local_conf(&spec.scheduler).await;
        let uid = if visit.as_poller { cluster.access.poller } else { Some(caller.owner().uid) };
        let adapter_with = |deadline| -> Arc<dyn Adapter> {
            if is_local {
                return Arc::clone(&cluster.adapter);
            }
            self.broker
                .clusters
                .adapters
                .adapter(Target { deadline, ..cluster.access.target(&cluster.name, uid) })
        };
        let hasty = adapter_with(runner.deadline.min(PROBE_DEADLINE));
        let adapter = adapter_with(runner.deadline);
        let probe = async {
            match adapter.diagnostics() {
                Some(diagnostics) => diagnostics.probe().await,
                None => (Host::default(), None),
            }
        };
        let (first, probed) = tokio::join!(hasty.describe(), probe);
        (case.host, case.slurm) = probed;
        // An adapter learns from its own description, and one that is only slow gets its full time.
        let described = match (first, case.slurm.as_ref().map(|slurm| &slurm.ping)) {
            (Ok(_), None) | (Err(_), Some(Ping::Up)) => adapter.describe().await,
            (first, _) => first,
        };
        let followed_up = async {
            match adapter.diagnostics().zip(case.slurm.as_mut()) {
                Some((diagnostics, evidence)) => {
                    diagnostics.follow_up(evidence, described.as_ref().ok()).await
                }
                None => Ok(()),
            }
        };
        let description = match &described {
            Ok(description) => description,
            Err(AdapterError(why)) => {
                followed_up.await.map_err(partial)?;
                return Err(Failure::Silent(why.clone()));
            }
        };
        let listing = async {
            match cluster.poll() {
                _ if !is_local => adapter.list(ListQuery::ALL).await.map(Arc::new),
                Poll::Answered(listing) => Ok(listing),
                Poll::Silent(why) => Err(AdapterError(why)),
                Poll::NotAsked => {
                    Ok(Arc::new(Listing::new(onequeue_clock::wall(), Vec::new(), false)))
                }
            }
        };
        let (listing, layout, ()) =
            tokio::try_join!(listing, adapter.nodes(true), followed_up).map_err(partial)?;

        let asker = if visit.as_poller { caller.owner() } else { &account.owner };
        let is_shown = |row: &&Row| {
            row.state.as_state().is_some_and(|state| state.is_waiting())
                && (caller.is_admin || row.owner.is(asker))
        };
        let native_ids = id_range::numbers(&listing).chain(description.next_job_id);
        let native_ids = native_ids.filter(|_| !is_local).collect();
        let first_id =
            u64::from(self.broker.clusters.snapshot().config.settings.first_job_id.get());
        let last_id =
            self.broker.jobs.ledger.read(|records| records.last_id()).await.unwrap_or_default();
        Ok(Answer {
            native_ids,
            own_ids: (first_id, last_id.max(first_id)),
            identity: identity(description),
            siblings: description.siblings.clone(),
            layout: Arc::new(layout),
            waiting: listing.rows().iter().filter(is_shown).cloned().collect(),
            ids: self.waiting_ids(caller, &case.name, &listing),
        })
    }

    fn waiting_ids(
        &self,
        caller: &Caller,
        cluster: &str,
        listing: &Listing,
    ) -> HashMap<String, String> {
        let jobs =
            self.broker.jobs.ledger.open_jobs(|job| job.state.is_waiting() && caller.sees(job));
        let ids = jobs.iter().filter_map(|job| {
            let attempt = job
                .live_attempts()
                .find(|attempt| attempt.submitted_to == cluster || attempt.cluster == cluster)?;
            Some((listing.find(attempt, &job.owner)?.native_id.clone(), job.label()))
        });
        ids.collect()
    }
}

fn partial(AdapterError(why): AdapterError) -> Failure {
    Failure::Partial(why)
}
