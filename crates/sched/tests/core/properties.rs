use std::collections::HashMap;
use std::sync::Arc;

use onequeue_model::layout::Room;
use onequeue_model::routing::Shape;
use onequeue_model::{Resources, TimeLimit};
use onequeue_sched::{Allocation, Decision, Id, Phase, Preempt, Scheduler, Setup, Usage, Wait};
use onequeue_slurm_syntax::units;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{job, setup};

/// A job, its submit time, and the percentage of its limit that it runs for.
type TestJob = (Resources, i64, i64);

fn confs(graces: &'static [u32]) -> impl Strategy<Value = String> {
    let node = (1..7_u32, 1..5_u32, 0..3_u32);
    let partition =
        (1..4_u32, select(&["OFF", "CANCEL", "REQUEUE", "SUSPEND"][..]), select(graces), 1..16_u32);
    (vec(node, 4), vec(partition, 4), 0..2_u32).prop_map(|(nodes, partitions, weight)| {
        let mut text = format!("PreemptType=preempt/partition_prio\nPriorityWeightJobSize={weight}000\n");
        for (n, (cpus, memory, gpus)) in nodes.iter().enumerate() {
            text += &format!("NodeName=n{n} CPUs={cpus} RealMemory={memory}00 Gres=gpu:{gpus}\n");
        }
        for (p, (tier, mode, grace, mask)) in partitions.iter().enumerate() {
            let nodes: Vec<_> = (0..4).filter(|n| (mask | mask >> 1) >> n & 1 == 1).map(|n| format!("n{n}")).collect();
            let nodes = nodes.join(",");
            text += &format!("PartitionName=p{p} Nodes={nodes} PriorityTier={tier} PreemptMode={mode} GraceTime={grace}\n");
        }
        text
    })
}

fn workloads() -> impl Strategy<Value = Vec<TestJob>> {
    let size =
        (1..5_u32, 1..3_u32, select(&[None, None, Some(50), Some(150), Some(0)][..]), 0..12_u32);
    let one =
        (select(&["p0", "p1", "p2", "p3", "p0,p1"][..]), size, 1..30_u32, 0..2000_i64, 1..101_i64);
    let one = one.prop_map(|(partition, (tasks, cpus, memory_mb, kind), minutes, submit, part)| {
        let resources = Resources {
            partition: Some(partition.to_owned()),
            tasks: Some(tasks),
            cpus_per_task: Some(cpus),
            memory_mb,
            time_limit: Some(TimeLimit::Minutes(minutes)),
            gres: units::gres(if kind == 0 { "gpu:1" } else { "" }),
            gpus: units::gres(if kind == 1 { "gpu:2" } else { "" }).pop(),
            exclusive: kind == 2,
            max_nodes: (kind > 8).then_some(1),
            ..Resources::default()
        };
        (resources, submit, part)
    });
    vec(one, 1..40)
}

/// Runs a workload to its end, and shows a callback each pass and the allocations from before the
/// pass.
struct Simulation {
    setup: Arc<Setup>,
    scheduler: Scheduler,
    jobs: Vec<TestJob>,
    done: Vec<bool>,
    requeues: HashMap<Id, bool>,
    now: i64,
}

impl Simulation {
    fn allocations(&self) -> HashMap<Id, Allocation> {
        (0..self.jobs.len())
            .filter_map(|id| Some((id, self.scheduler.allocation(id)?.clone())))
            .collect()
    }

    fn tier(&self, partition: usize) -> u32 {
        self.setup.layout.partitions[partition].tier
    }

    /// Returns when the job's run ends, and whether it ends by itself rather than by preemption.
    fn end(&self, id: Id, allocation: &Allocation) -> Option<(i64, bool)> {
        let natural_end = allocation.since
            + (allocation.limit.unwrap() * self.jobs[id].2 / 100).max(1)
            - allocation.ran;
        match allocation.phase {
            Phase::Leaving(at) if at < natural_end => Some((at, false)),
            Phase::Suspended => None,
            _ => Some((natural_end, true)),
        }
    }

    fn play(
        conf: &str,
        mut jobs: Vec<TestJob>,
        mut watch: impl FnMut(&Self, &HashMap<Id, Allocation>, &[Decision]),
    ) -> Self {
        let setup = setup(conf);
        let requeues = HashMap::new();
        let scheduler = Scheduler::new(Arc::clone(&setup), Usage::default());
        let mut simulation =
            Self { setup, scheduler, jobs: vec![], done: vec![], requeues, now: 0 };
        jobs.sort_by_key(|test_job| -test_job.1);
        for _ in 0..10_000 {
            for (id, allocation) in simulation.allocations() {
                let Some((_, by_itself)) =
                    simulation.end(id, &allocation).filter(|end| end.0 <= simulation.now)
                else {
                    continue;
                };
                simulation.done[id] = by_itself || !simulation.requeues[&id];
                (if simulation.done[id] { Scheduler::remove } else { Scheduler::requeue })(
                    &mut simulation.scheduler,
                    id,
                    simulation.now,
                );
            }
            while let Some(test_job) = jobs.pop_if(|test_job| test_job.1 <= simulation.now) {
                if simulation
                    .scheduler
                    .submit(&job(&test_job.0, simulation.now), simulation.now)
                    .is_ok()
                {
                    simulation.jobs.push(test_job);
                    simulation.done.push(false);
                }
            }
            let before = simulation.allocations();
            let decisions = simulation.scheduler.pass(simulation.now, true);
            for decision in &decisions {
                if let Decision::Preempt { victim, how, .. } = *decision {
                    simulation.requeues.insert(victim, how == Preempt::Requeue);
                }
            }
            watch(&simulation, &before, &decisions);
            let ends: Vec<i64> = simulation
                .allocations()
                .iter()
                .filter_map(|(id, allocation)| Some(simulation.end(*id, allocation)?.0))
                .collect();
            match ends.into_iter().chain(jobs.last().map(|test_job| test_job.1)).min() {
                _ if !decisions.is_empty() => {}
                Some(next) => simulation.now = next,
                None => return simulation,
            }
        }
        unreachable!("the workload does not end")
    }
}

fn gpus(room: &Room) -> u64 {
    room.gres.iter().map(|gres| gres.count).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_node_is_oversubscribed_and_every_job_gets_its_run(conf in confs(&[0, 0, 90]), jobs in workloads()) {
        let simulation = Simulation::play(&conf, jobs, |simulation, _, _| {
            let mut used = vec![Room::default(); 4];
            for (id, allocation) in simulation.allocations() {
                let asked = &simulation.jobs[id].0;
                let partition = &simulation.setup.layout.partitions[allocation.partition.unwrap()];
                assert!(allocation.cpus() >= Shape::of(asked).cpus());
                assert_eq!(allocation.shares.iter().map(|share| gpus(&share.1)).sum::<u64>(), asked.gpus.as_ref().map_or((asked.gres.len() * allocation.shares.len()) as u64, |gpus| gpus.count));
                for (node, share) in &allocation.shares {
                    assert!(partition.nodes.contains(node) && share.memory_mb >= asked.memory_mb.unwrap_or(0));
                    let cpus = if allocation.phase == Phase::Suspended { 0 } else { share.cpus };
                    used[*node].add(&Room { cpus, ..share.clone() });
                }
            }
            for (used, node) in used.iter().zip(&simulation.setup.layout.nodes) {
                assert!(used.cpus <= node.size.cpus && used.memory_mb <= node.size.memory_mb && gpus(used) <= gpus(&node.size));
            }
        });
        prop_assert!(simulation.done.iter().all(|done| *done));
    }

    #[test]
    fn nothing_is_preempted_upward_or_sideways(conf in confs(&[0, 90]), jobs in workloads()) {
        Simulation::play(&conf, jobs, |simulation, before, decisions| {
            for decision in decisions {
                let Decision::Preempt { victim, how, partition, at, .. } = *decision else { continue };
                let victim_partition = before[&victim].partition.unwrap();
                let rules = &simulation.setup.rules[victim_partition];
                assert!(simulation.tier(victim_partition) < simulation.tier(partition));
                assert_eq!(how, rules.preempt);
                assert!(how == Preempt::Suspend || at == simulation.now + i64::from(rules.grace_seconds));
            }
        });
    }

    /// Only a pass's first decision is checked, since nothing is reserved for another job then.
    #[test]
    fn no_smaller_set_of_victims_and_no_lower_tier_would_do(conf in confs(&[0]), jobs in workloads()) {
        Simulation::play(&conf, jobs, |simulation, before, decisions| {
            let Some(&Decision::Preempt { by, partition, .. }) = decisions.first() else { return };
            let others_wait = (0..simulation.jobs.len()).any(|id| id != by && !simulation.done[id] && before.get(&id).is_none_or(|allocation| allocation.phase != Phase::Running));
            if others_wait || before.len() > 12 {
                return;
            }
            let tier = |id: &Id| simulation.tier(before[id].partition.unwrap());
            let mode = |id: &Id| simulation.setup.rules[before[id].partition.unwrap()].preempt;
            let lower: Vec<Id> = before.keys().copied().filter(|id| tier(id) < simulation.tier(partition) && mode(id) != Preempt::Off).collect();
            let cost = |set: &[Id]| (set.iter().map(tier).max(), set.len());
            let layout = &simulation.setup.layout;
            let best = (0..1 << lower.len()).filter_map(|mask| {
                let set: Vec<Id> = lower.iter().enumerate().filter(|(at, _)| mask >> at & 1 == 1).map(|(_, id)| *id).collect();
                let mut free: Vec<Room> = layout.nodes.iter().map(|node| node.size.clone()).collect();
                for (id, allocation) in before.iter().filter(|(id, _)| !set.contains(id) || mode(id) == Preempt::Suspend) {
                    for (node, share) in &allocation.shares {
                        free[*node].subtract(&Room { cpus: if set.contains(id) { 0 } else { share.cpus }, ..share.clone() });
                    }
                }
                let nodes = layout.nodes_of(&layout.partitions[partition]).map(|(at, node)| (at, node, &free[at]));
                Shape::of(&simulation.jobs[by].0).place(nodes).map(|_| cost(&set))
            });
            let chosen: Vec<Id> = decisions.iter().filter_map(|decision| match *decision { Decision::Preempt { victim, .. } => Some(victim), _ => None }).collect();
            assert!(simulation.jobs[by].0.partition.as_ref().unwrap().contains(',') || best.min() == Some(cost(&chosen)));
        });
    }

    /// The reserved start of the first waiting job never slips while that job stays first.
    #[test]
    fn backfill_never_delays_the_reserved_job(conf in confs(&[0]), jobs in workloads()) {
        let mut reservation: Option<(Id, i64)> = None;
        // A suspended job has no end to plan by.
        Simulation::play(&conf.replace("SUSPEND", "CANCEL"), jobs, |simulation, before, decisions| {
            let waiting = (0..simulation.jobs.len()).filter(|id| !simulation.done[*id] && !before.contains_key(id));
            let first = waiting.min_by_key(|id| {
                let (partition, priority, _) = simulation.scheduler.priorities(*id)[0];
                (std::cmp::Reverse((simulation.tier(partition), priority)), *id)
            });
            let start = first.map(|id| match simulation.scheduler.wait(id) {
                _ if decisions.contains(&Decision::Start(id)) => simulation.now,
                Wait::Room(start) => start.unwrap(),
                wait => { assert_eq!(wait, Wait::Victims); simulation.now }
            });
            if let Some(((_, was), start)) = reservation.filter(|reserved| Some(reserved.0) == first).zip(start) {
                assert!(start <= was, "job {first:?} was to start at {was}, and now at {start}");
            }
            reservation = first.zip(start).filter(|(id, _)| simulation.scheduler.priorities(*id).len() == 1);
        });
    }
}
