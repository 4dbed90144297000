//! Times one scheduling pass over a long queue on a large cluster.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use onequeue_model::{Problem, Resources, TimeLimit};
use onequeue_sched::{Decision, Job, Scheduler, Setup, Usage};
use onequeue_slurm_syntax::conf::Conf;

const WAITING: usize = 100_000;
const PREEMPTORS: usize = 1000;
const HEAD: &str = "\
PreemptType=preempt/partition_prio
PriorityWeightAge=1000 PriorityWeightFairshare=10000 PriorityWeightJobSize=1000
NodeName=n[1-5000] CPUs=64 RealMemory=256000
PartitionName=windfall Nodes=ALL PriorityTier=100 PreemptMode=CANCEL
PartitionName=defq Nodes=ALL PriorityTier=200 PreemptMode=REQUEUE
";

fn submit(scheduler: &mut Scheduler, partitions: &[&str], now: i64) {
    for n in 0..WAITING {
        let pick = |salt: usize, among: usize| (n * salt + n / 7) % among;
        let (nodes, cpus) =
            [(1, 1), (1, 1), (1, 4), (1, 8), (1, 16), (1, 64), (4, 64)][pick(31, 7)];
        let resources = Resources {
            partition: Some(partitions[pick(13, partitions.len())].to_owned()),
            min_nodes: Some(nodes),
            cpus_per_task: Some(cpus),
            memory_per_cpu_mb: Some(500 << pick(17, 3)),
            time_limit: Some(TimeLimit::Minutes(30 + 30 * pick(101, 96) as u32)),
            ..Resources::default()
        };
        let user = format!("u{}", pick(37, 500));
        let queued_at = now;
        let job = Job { user: &user, resources: &resources, qos: None, requeue: None, queued_at };
        let _ = scheduler.submit(&job, now);
    }
}

/// Times a scheduler's first pass, which has to calculate every priority.
fn time(what: &str, setup: &Arc<Setup>, running: &[&str], waiting: &[&str]) {
    let mut times = Vec::new();
    let mut starts = 0;
    let mut victims = 0;
    for _ in 0..9 {
        let mut scheduler = Scheduler::new(Arc::clone(setup), Usage::default());
        if !running.is_empty() {
            let mut earlier = Scheduler::new(Arc::clone(setup), Usage::default());
            submit(&mut earlier, running, 0);
            earlier.pass(0, false);
            let resources = &Resources::default();
            let job = Job { user: "u0", resources, qos: None, requeue: None, queued_at: 0 };
            (0..WAITING)
                .filter_map(|id| earlier.allocation(id))
                .for_each(|allocation| _ = scheduler.restore(&job, allocation.clone()));
        }
        submit(&mut scheduler, waiting, 0);
        let began = Instant::now();
        let decisions = scheduler.pass(600, true);
        times.push(began.elapsed().as_millis());
        starts = decisions.iter().filter(|decision| matches!(decision, Decision::Start(_))).count();
        victims = decisions.len() - starts;
    }
    times.sort_unstable();
    println!(
        "{what}: median {} ms, most {} ms; {starts} started, {victims} preempted",
        times[4], times[8]
    );
}

/// A pass in which each preemptor only waits for its victim's grace time to end.
fn time_grace(setup: &Arc<Setup>) {
    let mut scheduler = Scheduler::new(Arc::clone(setup), Usage::default());
    for (partition, count) in [("windfall", setup.layout.nodes.len()), ("defq", PREEMPTORS)] {
        let partition = Some(partition.to_owned());
        let cpus_per_task = Some(64);
        let resources = &Resources { partition, cpus_per_task, ..Resources::default() };
        let job = Job { user: "u0", resources, qos: None, requeue: None, queued_at: 0 };
        (0..count).for_each(|_| _ = scheduler.submit(&job, 0));
        while !scheduler.pass(0, false).is_empty() {}
    }
    let mut times = [(); 9].map(|()| {
        let began = Instant::now();
        scheduler.pass(1, true);
        began.elapsed().as_micros()
    });
    times.sort_unstable();
    println!(
        "{PREEMPTORS} preemptors in a grace time: median {} µs, most {} µs",
        times[4], times[8]
    );
}

fn setup(text: &str) -> Result<Arc<Setup>, Problem> {
    Setup::of(&Conf::read(Path::new("bench"), text, &|_| Err(String::new()))).map(Arc::new)
}

fn main() -> Result<(), Problem> {
    let groups = (0..20).map(|n| {
        format!("PartitionName=g{n} Nodes=n[{}-{}] PriorityTier=300\n", n * 8 + 1, n * 8 + 8)
    });
    let text = HEAD.to_owned() + &groups.collect::<String>();
    let with_grace = setup(&text.replace("CANCEL", "CANCEL GraceTime=60"))?;
    let setup = setup(&text)?;
    println!("{WAITING} waiting jobs, {} nodes", setup.layout.nodes.len());
    time("empty cluster", &setup, &[], &["defq", "windfall"]);
    time("full cluster", &setup, &["defq"], &["defq", "windfall"]);
    time("full cluster, preempting", &setup, &["windfall"], &["defq", "windfall", "defq", "g3"]);
    time_grace(&with_grace);
    Ok(())
}
