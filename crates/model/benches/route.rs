//! Times the router's decision for one job, while a burst fills large clusters.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use onequeue_model::routing::{ClusterSnapshot, Freshness, Load, NameMap, Policy, Routing, place};
use onequeue_model::{Job, JobKind, Resources, Spool};

const CLUSTERS: usize = 5;
const NODES: usize = 2000;
const JOBS: usize = 20_000;

fn main() {
    let room = Room { cpus: 64, memory_mb: 256_000, gres: Vec::new() };
    let features = vec!["ib".to_owned(), "avx512".to_owned()];
    let node = Node { size: room.clone(), free: room, features, up: true, ..Node::default() };
    let partition =
        Partition { is_default: true, nodes: (0..NODES).collect(), ..Partition::default() };
    let layout = Arc::new(ClusterLayout {
        nodes: vec![node; NODES],
        partitions: vec![partition],
        ..ClusterLayout::default()
    });
    let name_map = NameMap::default();
    let now = Timestamp::now();
    let candidates: Vec<String> = (0..CLUSTERS).map(|n| format!("c{n}")).collect();
    let mut loads = vec![Load::new(layout, &[], |_| None, now); CLUSTERS];
    let mut snapshots = (candidates.iter().zip(&mut loads))
        .map(|(name, load)| {
            let gate_storage = (None, None);
            let freshness = Freshness::Fresh;
            let load = Some(load);
            (
                name.as_str(),
                ClusterSnapshot {
                    name_map: &name_map,
                    gate_storage,
                    unavailability: None,
                    next_drain: None,
                    freshness,
                    load,
                    siblings: vec![],
                },
            )
        })
        .collect();

    let resources = Resources {
        min_nodes: Some(2),
        tasks: Some(64),
        memory_per_cpu_mb: Some(2000),
        constraint: Some("ib&avx512".to_owned()),
        ..Resources::default()
    };
    let routing =
        Box::new(Routing { candidates: candidates.clone(), resources, ..Routing::default() });
    let job = Job { routing, kind: JobKind::own(Spool::default(), None), ..Job::default() };
    let policy = Policy {
        move_after: SignedDuration::ZERO,
        race_limit: 0,
        clock_lead: SignedDuration::ZERO,
    };
    let decide = |_| {
        let began = Instant::now();
        place(&job, &mut snapshots, &policy, now).map(|_| began.elapsed())
    };
    let mut times: Vec<Duration> = (0..JOBS).filter_map(decide).collect();
    times.sort_unstable();
    let at = |percent: usize| times.get(times.len() * percent / 100).map_or(0, Duration::as_micros);
    let count = times.len();
    let median = at(50);
    let high = at(99);
    println!(
        "{count} jobs, {CLUSTERS} clusters of {NODES} nodes: median {median} µs, 99th percentile {high} µs"
    );
}
