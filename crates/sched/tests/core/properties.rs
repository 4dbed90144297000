use std::collections::HashMap;
use std::sync::Arc;

use onequeue_model::layout::Room;
use onequeue_model::route::Shape;
use onequeue_model::{Resources, TimeLimit};
use onequeue_sched::{Decision, Id, Phase, Preempt, Run, Scheduler, Setup, Usage, Wait};
use onequeue_slurm_syntax::units;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{job, setup};

/// A job, its submit time, and the percentage of its limit that it runs for.
type Work = (Resources, i64, i64);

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

fn workloads() -> impl Strategy<Value = Vec<Work>> {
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

/// Runs a workload to its end, and shows each pass with the runs from before it.
struct World {
    setup: Arc<Setup>,
    scheduler: Scheduler,
    works: Vec<Work>,
    done: Vec<bool>,
    requeues: HashMap<Id, bool>,
    now: i64,
}

impl World {
    fn runs(&self) -> HashMap<Id, Run> {
        (0..self.works.len()).filter_map(|id| Some((id, self.scheduler.run(id)?.clone()))).collect()
    }

    fn tier(&self, partition: usize) -> u32 {
        self.setup.layout.partitions[partition].tier
    }

    /// When the run ends, and whether that is by itself.
    fn end(&self, id: Id, run: &Run) -> Option<(i64, bool)> {
        let own = run.since + (run.limit.unwrap() * self.works[id].2 / 100).max(1) - run.ran;
        match run.phase {
            Phase::Leaving(at) if at < own => Some((at, false)),
            Phase::Suspended => None,
            _ => Some((own, true)),
        }
    }

    fn play(
        conf: &str,
        mut works: Vec<Work>,
        mut watch: impl FnMut(&Self, &HashMap<Id, Run>, &[Decision]),
    ) -> Self {
        let (setup, requeues) = (setup(conf), HashMap::new());
        let scheduler = Scheduler::new(Arc::clone(&setup), Usage::default());
        let mut world = Self { setup, scheduler, works: vec![], done: vec![], requeues, now: 0 };
        works.sort_by_key(|work| -work.1);
        for _ in 0..10_000 {
            for (id, run) in world.runs() {
                let Some((_, by_itself)) = world.end(id, &run).filter(|it| it.0 <= world.now)
                else {
                    continue;
                };
                world.done[id] = by_itself || !world.requeues[&id];
                (if world.done[id] { Scheduler::remove } else { Scheduler::requeue })(
                    &mut world.scheduler,
                    id,
                    world.now,
                );
            }
            while let Some(work) = works.pop_if(|work| work.1 <= world.now) {
                if world.scheduler.submit(&job(&work.0, world.now), world.now).is_ok() {
                    world.works.push(work);
                    world.done.push(false);
                }
            }
            let (before, decisions) = (world.runs(), world.scheduler.pass(world.now, true));
            for decision in &decisions {
                if let Decision::Preempt { victim, how, .. } = *decision {
                    world.requeues.insert(victim, how == Preempt::Requeue);
                }
            }
            watch(&world, &before, &decisions);
            let ends: Vec<i64> =
                world.runs().iter().filter_map(|(id, run)| Some(world.end(*id, run)?.0)).collect();
            match ends.into_iter().chain(works.last().map(|work| work.1)).min() {
                _ if !decisions.is_empty() => {}
                Some(next) => world.now = next,
                None => return world,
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
    fn no_node_is_oversubscribed_and_every_job_gets_its_run(conf in confs(&[0, 0, 90]), works in workloads()) {
        let world = World::play(&conf, works, |world, _, _| {
            let mut used = vec![Room::default(); 4];
            for (id, run) in world.runs() {
                let (asked, partition) = (&world.works[id].0, &world.setup.layout.partitions[run.partition.unwrap()]);
                assert!(run.cpus() >= Shape::of(asked).cpus());
                assert_eq!(run.shares.iter().map(|it| gpus(&it.1)).sum::<u64>(), asked.gpus.as_ref().map_or((asked.gres.len() * run.shares.len()) as u64, |it| it.count));
                for (node, share) in &run.shares {
                    assert!(partition.nodes.contains(node) && share.memory_mb >= asked.memory_mb.unwrap_or(0));
                    let cpus = if run.phase == Phase::Suspended { 0 } else { share.cpus };
                    used[*node].add(&Room { cpus, ..share.clone() });
                }
            }
            for (used, node) in used.iter().zip(&world.setup.layout.nodes) {
                assert!(used.cpus <= node.size.cpus && used.memory_mb <= node.size.memory_mb && gpus(used) <= gpus(&node.size));
            }
        });
        prop_assert!(world.done.iter().all(|done| *done));
    }

    #[test]
    fn nothing_is_preempted_upward_or_sideways(conf in confs(&[0, 90]), works in workloads()) {
        World::play(&conf, works, |world, before, decisions| {
            for decision in decisions {
                let Decision::Preempt { victim, how, partition, at, .. } = *decision else { continue };
                let own = before[&victim].partition.unwrap();
                let rules = &world.setup.rules[own];
                assert!(world.tier(own) < world.tier(partition));
                assert_eq!(how, rules.preempt);
                assert!(how == Preempt::Suspend || at == world.now + i64::from(rules.grace_seconds));
            }
        });
    }

    /// Judged for a pass's first decision, when no room is promised to another job.
    #[test]
    fn no_smaller_set_of_victims_and_no_lower_tier_would_do(conf in confs(&[0]), works in workloads()) {
        World::play(&conf, works, |world, before, decisions| {
            let Some(&Decision::Preempt { by, partition, .. }) = decisions.first() else { return };
            let others_wait = (0..world.works.len()).any(|id| id != by && !world.done[id] && before.get(&id).is_none_or(|run| run.phase != Phase::Running));
            if others_wait || before.len() > 12 {
                return;
            }
            let tier = |id: &Id| world.tier(before[id].partition.unwrap());
            let mode = |id: &Id| world.setup.rules[before[id].partition.unwrap()].preempt;
            let lower: Vec<Id> = before.keys().copied().filter(|id| tier(id) < world.tier(partition) && mode(id) != Preempt::Off).collect();
            let cost = |set: &[Id]| (set.iter().map(tier).max(), set.len());
            let layout = &world.setup.layout;
            let best = (0..1 << lower.len()).filter_map(|mask| {
                let set: Vec<Id> = lower.iter().enumerate().filter(|(at, _)| mask >> at & 1 == 1).map(|(_, id)| *id).collect();
                let mut free: Vec<Room> = layout.nodes.iter().map(|node| node.size.clone()).collect();
                for (id, run) in before.iter().filter(|(id, _)| !set.contains(id) || mode(id) == Preempt::Suspend) {
                    for (node, share) in &run.shares {
                        free[*node].subtract(&Room { cpus: if set.contains(id) { 0 } else { share.cpus }, ..share.clone() });
                    }
                }
                let nodes = layout.nodes_of(&layout.partitions[partition]).map(|(at, node)| (at, node, &free[at]));
                Shape::of(&world.works[by].0).place(nodes).map(|_| cost(&set))
            });
            let chosen: Vec<Id> = decisions.iter().filter_map(|it| match *it { Decision::Preempt { victim, .. } => Some(victim), _ => None }).collect();
            assert!(world.works[by].0.partition.as_ref().unwrap().contains(',') || best.min() == Some(cost(&chosen)));
        });
    }

    /// The time that the first of all waiting jobs is promised never slips while it stays first.
    #[test]
    fn backfill_never_delays_the_reserved_job(conf in confs(&[0]), works in workloads()) {
        let mut promised: Option<(Id, i64)> = None;
        // A suspended job has no end to plan by.
        World::play(&conf.replace("SUSPEND", "CANCEL"), works, |world, before, decisions| {
            let waiting = (0..world.works.len()).filter(|id| !world.done[*id] && !before.contains_key(id));
            let first = waiting.min_by_key(|id| {
                let (partition, priority, _) = world.scheduler.standing(*id)[0];
                (std::cmp::Reverse((world.tier(partition), priority)), *id)
            });
            let start = first.map(|id| match world.scheduler.wait(id) {
                _ if decisions.contains(&Decision::Start(id)) => world.now,
                Wait::Room(start) => start.unwrap(),
                wait => { assert_eq!(wait, Wait::Victims); world.now }
            });
            if let Some(((_, was), start)) = promised.filter(|it| Some(it.0) == first).zip(start) {
                assert!(start <= was, "job {first:?} was promised {was}, and now {start}");
            }
            promised = first.zip(start).filter(|(id, _)| world.scheduler.standing(*id).len() == 1);
        });
    }
}
