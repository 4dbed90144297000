//! Puts the broker's own routing decisions to the simulated clusters, which always answer at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_model::route::{
    self, ClusterSnapshot, ClusterSnapshots, Freshness, Load, NameMap, Policy, Route, Routing,
};
use onequeue_model::{Attempt, Job, NativeState, Placement, Row, Spool, State, TimeLimit};

use crate::engine::World;

const POLICY: Policy = Policy {
    move_after: SignedDuration::MAX,
    race_limit: Policy::USUAL_RACE_LIMIT,
    clock_lead: SignedDuration::ZERO,
};

pub(crate) struct Router {
    route: Route,
    chooses_once: bool,
    /// The jobs that have not ended, by their order of arrival, each with its place in the workload.
    /// Only one that may yet move has a record.
    open: BTreeMap<usize, (usize, Option<Job>)>,
    arrived: usize,
    /// When waiting jobs' patience runs out.
    alarms: BTreeSet<i64>,
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}

impl Router {
    pub fn new(route: Option<Route>) -> Self {
        let (chooses_once, route) = (route.is_none(), route.unwrap_or(Route::Earliest));
        Self { route, chooses_once, open: BTreeMap::new(), arrived: 0, alarms: BTreeSet::new() }
    }

    pub fn next_alarm(&mut self, now: i64) -> Option<i64> {
        self.alarms = self.alarms.split_off(&(now + 1));
        self.alarms.first().copied()
    }

    pub fn take(&mut self, world: &World<'_>, work: usize) {
        let candidates = world.clusters.iter().map(|it| it.name.clone()).collect();
        let routing = Routing {
            route: self.route,
            resources: world.resources(work),
            candidates,
            ..Routing::default()
        };
        let job =
            Job { routing: Box::new(routing), spool: Some(Spool::default()), ..Job::default() };
        self.open.insert(self.arrived, (work, Some(job)));
        self.arrived += 1;
    }

    /// The load that a listing of the cluster would give.
    fn load(&self, world: &World<'_>, cluster: usize) -> Load {
        let scheduler = &world.queues[cluster].scheduler;
        let (layout, mut rows, mut waiting) = (scheduler.layout(), Vec::new(), Vec::new());
        for (work, _) in self.open.values() {
            let Some((_, id)) = world.attempts[*work].iter().find(|(own, _)| *own == cluster)
            else {
                continue;
            };
            let Some(run) = scheduler.run(*id) else {
                waiting.push(world.resources(*work));
                continue;
            };
            let placement = Placement {
                partition: run.partition.map(|place| layout.partitions[place].name.clone()),
                nodes: None,
                cpus: run.cpus().try_into().ok(),
                time_limit: run
                    .limit
                    .and_then(|it| (it / 60).try_into().ok())
                    .map(TimeLimit::Minutes),
            };
            let started_at = Some(time(run.since - run.ran));
            rows.push(Row { state: NativeState::Running, started_at, placement, ..Row::default() });
        }
        let mut load = Load::new(Arc::new(layout), &rows, |_| None, time(world.now));
        waiting.iter().for_each(|asked| load.book(asked, time(world.now)));
        load.raced = if self.route == Route::Race {
            waiting.len().try_into().unwrap_or(u32::MAX)
        } else {
            0
        };
        load
    }

    pub fn steer(&mut self, world: &mut World<'_>) {
        self.open.retain(|_, (work, job)| {
            let is_settled = |job: &mut Job| self.chooses_once && !job.attempts.is_empty();
            job.take_if(|job| is_settled(job) || !world.fates[*work].spans.is_empty());
            !world.fates[*work].state.is_final()
        });
        if self.open.values().all(|(_, job)| job.is_none()) {
            return;
        }
        let (clusters, now, name_map) = (world.clusters, time(world.now), &NameMap::default());
        let mut loads: Vec<Load> =
            (0..clusters.len()).map(|cluster| self.load(world, cluster)).collect();
        let snapshot = |load| ClusterSnapshot {
            name_map,
            gate: (None, None),
            unavailability: None,
            news: Freshness::Fresh,
            load: Some(load),
            siblings: Vec::new(),
        };
        let names = clusters.iter().map(|it| it.name.as_str());
        let mut snapshots: ClusterSnapshots<'_> =
            names.zip(loads.iter_mut().map(snapshot)).collect();
        for (work, job) in
            self.open.values_mut().filter_map(|(work, job)| Some((*work, job.as_mut()?)))
        {
            while let Some((steered, _)) = route::steer(job, &mut snapshots, &POLICY, now) {
                *job = steered;
                dispatch(world, work, job);
                self.alarms.insert(world.now + route::patience(job.routing.moves).as_secs());
            }
        }
    }
}

/// Does at once what dispatchers and reconcilers would.
fn dispatch(world: &mut World<'_>, work: usize, job: &mut Job) {
    let clusters = world.clusters;
    for attempt in job.attempts.extract_if(.., |attempt| attempt.unwanted.is_some()) {
        world.withdraw(work, |cluster| clusters[cluster].name == attempt.submitted_to);
    }
    for name in std::mem::take(&mut job.routing.targets) {
        let Some(cluster) = clusters.iter().position(|it| it.name == name) else { continue };
        match world.submit(work, cluster) {
            Ok(()) => {
                let (sent_at, native_state) = (time(world.now), Some(NativeState::Pending));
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
                    (job.state, job.reason) = (State::Failed, Some(why));
                }
            }
        }
    }
    if job.state.is_final() {
        world.refuse(work, job.reason.clone().unwrap_or_default());
    }
}
