//! Applies the broker's own routing decisions to the simulated clusters, which always answer at
//! once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_model::routing::{
    self, ClusterSnapshot, ClusterSnapshots, Freshness, Load, NameMap, Policy, Route, Routing,
};
use onequeue_model::{Attempt, Job, JobKind, NativeState, Placement, Row, Spool, State, TimeLimit};

use crate::engine::Simulation;

const POLICY: Policy = Policy {
    move_after: SignedDuration::MAX,
    race_limit: Policy::USUAL_RACE_LIMIT,
    clock_lead: SignedDuration::ZERO,
};

pub(crate) struct Router {
    route: Route,
    chooses_once: bool,
    /// The unfinished jobs in order of arrival, each with its index in the workload. Only a job
    /// that may still be moved has a `Job` record.
    open: BTreeMap<usize, (usize, Option<Job>)>,
    arrived: usize,
    /// The times at which a waiting job has waited long enough to be moved.
    wake_times: BTreeSet<i64>,
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}

impl Router {
    pub fn new(route: Option<Route>) -> Self {
        let chooses_once = route.is_none();
        let route = route.unwrap_or(Route::Earliest);
        Self { route, chooses_once, open: BTreeMap::new(), arrived: 0, wake_times: BTreeSet::new() }
    }

    pub fn next_wake_time(&mut self, now: i64) -> Option<i64> {
        self.wake_times = self.wake_times.split_off(&(now + 1));
        self.wake_times.first().copied()
    }

    pub fn add(&mut self, simulation: &Simulation<'_>, job_index: usize) {
        let candidates = simulation.clusters.iter().map(|cluster| cluster.name.clone()).collect();
        let routing = Routing {
            route: self.route,
            resources: simulation.resources(job_index),
            candidates,
            ..Routing::default()
        };
        let job = Job {
            routing: Box::new(routing),
            kind: JobKind::own(Spool::default(), None),
            ..Job::default()
        };
        self.open.insert(self.arrived, (job_index, Some(job)));
        self.arrived += 1;
    }

    /// Returns the load that a poll of the cluster would report.
    fn load(&self, simulation: &Simulation<'_>, cluster: usize) -> Load {
        let scheduler = &simulation.queues[cluster].scheduler;
        let layout = scheduler.layout();
        let mut rows = Vec::new();
        let mut waiting = Vec::new();
        for (job_index, _) in self.open.values() {
            let Some((_, id)) =
                simulation.attempts[*job_index].iter().find(|(other, _)| *other == cluster)
            else {
                continue;
            };
            let Some(run) = scheduler.allocation(*id) else {
                waiting.push(simulation.resources(*job_index));
                continue;
            };
            let placement = Placement {
                partition: run.partition.map(|index| layout.partitions[index].name.clone()),
                nodes: None,
                cpus: run.cpus().try_into().ok(),
                time_limit: run
                    .limit
                    .and_then(|seconds| (seconds / 60).try_into().ok())
                    .map(TimeLimit::Minutes),
            };
            let started_at = Some(time(run.since - run.ran));
            rows.push(Row { state: NativeState::Running, started_at, placement, ..Row::default() });
        }
        let mut load = Load::new(Arc::new(layout), &rows, |_| None, time(simulation.now));
        waiting.iter().for_each(|asked| load.book(asked, time(simulation.now)));
        load.raced = if self.route == Route::Race {
            waiting.len().try_into().unwrap_or(u32::MAX)
        } else {
            0
        };
        load
    }

    pub fn place_jobs(&mut self, simulation: &mut Simulation<'_>) {
        self.open.retain(|_, (job_index, job)| {
            let is_settled = |job: &mut Job| self.chooses_once && !job.attempts.is_empty();
            job.take_if(|job| is_settled(job) || !simulation.outcomes[*job_index].spans.is_empty());
            !simulation.outcomes[*job_index].state.is_final()
        });
        if self.open.values().all(|(_, job)| job.is_none()) {
            return;
        }
        let clusters = simulation.clusters;
        let now = time(simulation.now);
        let name_map = &NameMap::default();
        let mut loads: Vec<Load> =
            (0..clusters.len()).map(|cluster| self.load(simulation, cluster)).collect();
        let snapshot = |load| ClusterSnapshot {
            name_map,
            gate_storage: (None, None),
            unavailability: None,
            next_drain: None,
            freshness: Freshness::Fresh,
            load: Some(load),
            siblings: Vec::new(),
        };
        let names = clusters.iter().map(|cluster| cluster.name.as_str());
        let mut snapshots: ClusterSnapshots<'_> =
            names.zip(loads.iter_mut().map(snapshot)).collect();
        for (job_index, job) in
            self.open.values_mut().filter_map(|(job_index, job)| Some((*job_index, job.as_mut()?)))
        {
            while let Some((steered, _)) = routing::place(job, &mut snapshots, &POLICY, now) {
                *job = steered;
                dispatch(simulation, job_index, job);
                self.wake_times
                    .insert(simulation.now + routing::move_delay(job.routing.moves).as_secs());
            }
        }
    }
}

/// Submits and withdraws the job's attempts at once, as the broker's dispatchers and reconcilers
/// would.
fn dispatch(simulation: &mut Simulation<'_>, job_index: usize, job: &mut Job) {
    let clusters = simulation.clusters;
    for attempt in job.attempts.extract_if(.., |attempt| attempt.unwanted.is_some()) {
        simulation.withdraw(job_index, |cluster| clusters[cluster].name == attempt.submitted_to);
    }
    for name in std::mem::take(&mut job.routing.targets) {
        let Some(cluster) = clusters.iter().position(|cluster| cluster.name == name) else {
            continue;
        };
        match simulation.submit(job_index, cluster) {
            Ok(()) => {
                let sent_at = time(simulation.now);
                let native_state = Some(NativeState::Pending);
                job.attempts.push(Attempt {
                    submitted_to: name.clone(),
                    sent_at,
                    native_state,
                    ..Attempt::default()
                });
                job.submitted_to = name;
            }
            Err(why) => {
                job.routing.candidates.retain(|other| *other != name);
                if job.routing.candidates.is_empty() {
                    job.state = State::Failed;
                    job.reason = Some(why);
                }
            }
        }
    }
    if job.state.is_final() {
        simulation.refuse(job_index, job.reason.clone().unwrap_or_default());
    }
}
