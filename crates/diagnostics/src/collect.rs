//! Gathers fresh evidence from one cluster.

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_adapters::{self as adapters, Adapter, AdapterError, ListQuery, PROBE_DEADLINE};
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{ManagedCluster, Role};
use onequeue_doctor::evidence::{ClusterEvidence, Failure, Host, Ping, SchedulerState};
use onequeue_exec::ssh;
use onequeue_model::routing::Unavailability;
use onequeue_model::{Listing, Poll, Row, id_range};
use onequeue_spool::JobFiles;
use tokio::time::{Instant, timeout_at};

use crate::targets::{Target, identity};
use crate::{Doctor, RUN_TIMEOUT};

impl Doctor {
    /// Returns the evidence about one cluster. At the deadline, it returns what it has gathered so
    /// far.
    pub(crate) async fn collect(
        &self,
        caller: &Caller,
        target: &Target<'_>,
        deadline: Instant,
    ) -> ClusterEvidence {
        let ManagedCluster { spec, cluster } = target.managed;
        let timed_out = format!("the doctor gave up after {} s", RUN_TIMEOUT.as_secs());
        let mut case = ClusterEvidence {
            name: cluster.name.clone(),
            via: if let Role::Sibling { via } = &spec.role { Some(via.clone()) } else { None },
            closed: match target.managed.unavailability() {
                Some(Unavailability::Drained(drain)) => {
                    Some(format!("it is drained{} ({})", drain.end_clause(), drain.reason))
                }
                Some(Unavailability::Quarantined(why)) => Some(why),
                _ => None,
            },
            host: Host::default(),
            answer: Err(Failure::Partial(timed_out)),
            slurm: None,
            local_conf: None,
            history: Default::default(),
        };
        if let Ok(answer) = timeout_at(deadline, self.examine(caller, target, &mut case)).await {
            case.answer = answer;
        }
        case.host.name = cluster.access.host.clone();
        self.add_history(&mut case, target.as_poller).await;
        case
    }

    /// Queries the cluster. Facts about the host and about Slurm go into `case` as they arrive, so
    /// they survive a later failure or a timeout.
    async fn examine(
        &self,
        caller: &Caller,
        target: &Target<'_>,
        case: &mut ClusterEvidence,
    ) -> Result<SchedulerState, Failure> {
        let ManagedCluster { spec, cluster } = target.managed;
        let runner = &target.runner;
        // A sibling shares the connection of the cluster whose file it uses, so only that cluster
        // reconnects.
        let login =
            if case.via.is_none() { runner.reconnect().await } else { runner.login().await };
        let login = login.map_err(|error| match error.to_string() {
            why if cluster.access.host.is_none() => Failure::Partial(why),
            why => Failure::Ssh {
                needs_login: ssh::needs_login(&why),
                hint: ssh::hint(&why, &case.name),
                why,
            },
        })?;

        // The `local` scheduler keeps its state in the cluster's own adapter, and a listing runs a
        // scheduling pass. So the doctor uses that adapter, and reads the last poll instead of
        // listing.
        let is_local = spec.scheduler.is_embedded();
        case.local_conf = self.local_conf(&spec.scheduler).await;
        let uid = if target.as_poller { cluster.access.poller } else { Some(caller.owner().uid) };
        let adapter_with = |deadline| -> Arc<dyn Adapter> {
            if is_local {
                return Arc::clone(&cluster.adapter);
            }
            let usual = cluster.access.target(&cluster.name, uid);
            self.broker.clusters.adapters.adapter(adapters::Target { deadline, ..usual })
        };
        let quick_adapter = adapter_with(runner.deadline.min(PROBE_DEADLINE));
        let adapter = adapter_with(runner.deadline);
        let probe = async {
            match adapter.diagnostics() {
                Some(diagnostics) => diagnostics.probe().await,
                None => (Host::default(), None),
            }
        };
        let (quick_answer, probed) = tokio::join!(quick_adapter.describe(), probe);
        (case.host, case.slurm) = probed;
        // The first query had a short timeout. It is repeated in two cases. An adapter other than
        // Slurm's needs to have read its own description, and a Slurm controller that answers a
        // ping may be slow.
        let described = match (&quick_answer, case.slurm.as_ref().map(|slurm| &slurm.ping)) {
            (Ok(_), None) | (Err(_), Some(Ping::Up)) => adapter.describe().await,
            _ => quick_answer,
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
                return Err(Failure::Unreachable(why.clone()));
            }
        };
        let listing = async {
            match cluster.poll() {
                _ if !is_local => adapter.list(ListQuery::ALL).await.map(Arc::new),
                Poll::Answered(listing) => Ok(listing),
                Poll::Unreachable(why) => Err(AdapterError(why)),
                Poll::NotAsked => {
                    Ok(Arc::new(Listing::new(onequeue_clock::wall(), Vec::new(), false)))
                }
            }
        };
        let (listing, layout, ()) =
            tokio::try_join!(listing, adapter.nodes(true), followed_up).map_err(partial)?;

        // The caller can have another name on the cluster's host.
        let asker = if target.as_poller { caller.owner() } else { &login.owner };
        let is_shown = |row: &&Row| {
            row.state.as_state().is_some_and(|state| state.is_waiting())
                && (caller.is_admin || row.owner.is(asker))
        };
        let native_ids = if is_local {
            Vec::new()
        } else {
            id_range::numbers(&listing).chain(description.next_job_id).collect()
        };
        let first_id =
            u64::from(self.broker.clusters.snapshot().config.settings.first_job_id.get());
        let last_id =
            self.broker.jobs.ledger.read(|records| records.last_id()).await.unwrap_or_default();
        Ok(SchedulerState {
            native_ids,
            own_ids: (first_id, last_id.max(first_id)),
            identity: identity(description),
            siblings: description.siblings.clone(),
            layout: Arc::new(layout),
            waiting: listing.rows().iter().filter(is_shown).cloned().collect(),
            ids: self.waiting_ids(caller, &case.name, &listing),
        })
    }

    /// Maps the native ids of the waiting jobs that the caller may see to Onequeue's ids.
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
            Some((listing.find(attempt, &job.owner)?.native_id.to_string(), job.label()))
        });
        ids.collect()
    }
}

fn partial(AdapterError(why): AdapterError) -> Failure {
    Failure::Partial(why)
}
