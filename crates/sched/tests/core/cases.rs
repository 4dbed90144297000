use onequeue_model::Resources;
use onequeue_sched::Decision::{self, Resume, Start};
use onequeue_sched::Preempt::{self, Cancel, Requeue, Suspend};
use onequeue_sched::{Id, Job, Phase, Scheduler, Usage, Wait};
use onequeue_slurm_syntax::units;

use crate::{job, request, setup, submit};

const TIERS: &str = "PreemptType=preempt/partition_prio
PartitionName=DEFAULT Nodes=ALL
PartitionName=low PriorityTier=100 PreemptMode=CANCEL
PartitionName=slow PriorityTier=100 PreemptMode=CANCEL GraceTime=30
PartitionName=nap PriorityTier=100 PreemptMode=SUSPEND
PartitionName=safe PriorityTier=100 PreemptMode=OFF
PartitionName=mid PriorityTier=200 PreemptMode=REQUEUE
PartitionName=top PriorityTier=300 PreemptMode=REQUEUE
";

/// Returns a scheduler in which these jobs are running, with ids from 0.
fn running(more: &str, jobs: &[(&str, u32)]) -> Scheduler {
    let mut scheduler = Scheduler::new(setup(&format!("{more}\n{TIERS}")), Usage::default());
    for (partition, cpus) in jobs {
        let id = submit(&mut scheduler, &request(partition, *cpus, 60), 0);
        assert_eq!(scheduler.pass(0, true), [Start(id)]);
    }
    scheduler
}

fn victims(decisions: &[Decision]) -> Vec<(Id, Preempt)> {
    let victim = |decision: &Decision| match *decision {
        Decision::Preempt { victim, how, .. } => Some((victim, how)),
        _ => None,
    };
    let mut victims: Vec<_> = decisions.iter().filter_map(victim).collect();
    victims.sort_by_key(|(id, _)| *id);
    victims
}

fn victims_of(nodes: &str, jobs: &[(&str, u32)], asked: &Resources) -> Vec<(Id, Preempt)> {
    let mut scheduler = running(nodes, jobs);
    submit(&mut scheduler, asked, 1);
    victims(&scheduler.pass(1, true))
}

#[test]
fn each_victim_meets_its_own_partitions_mode() {
    let found = victims_of(
        "NodeName=n CPUs=3",
        &[("low", 1), ("mid", 1), ("nap", 1)],
        &request("top", 3, 5),
    );
    assert_eq!(found, [(0, Cancel), (1, Requeue), (2, Suspend)]);
}

#[test]
fn equal_tiers_and_partitions_that_are_off_are_never_preempted() {
    assert_eq!(victims_of("NodeName=n CPUs=1", &[("mid", 1)], &request("mid", 1, 5)), []);
    assert_eq!(
        victims_of("NodeName=n CPUs=2", &[("safe", 1), ("low", 1)], &request("top", 2, 5)),
        []
    );
}

#[test]
fn lowest_tier_goes_first_and_then_the_fewest() {
    let jobs = [("mid", 2), ("low", 1), ("low", 1)];
    assert_eq!(
        victims_of("NodeName=n CPUs=4", &jobs, &request("top", 2, 5)),
        [(1, Cancel), (2, Cancel)]
    );
    let jobs = [("low", 1), ("low", 1), ("low", 2)];
    assert_eq!(victims_of("NodeName=n[1-2] CPUs=2", &jobs, &request("top", 2, 5)), [(2, Cancel)]);
}

#[test]
fn among_many_runs_the_node_with_the_fewest_is_cleared() {
    let jobs = [vec![("low", 1); 160], vec![("low", 4), ("low", 2), ("low", 2)]].concat();
    let found = victims_of("NodeName=n[1-21] CPUs=8", &jobs, &request("top", 8, 5));
    assert_eq!(found, [(160, Cancel), (161, Cancel), (162, Cancel)]);
}

#[test]
fn only_the_job_that_has_the_gpu_makes_way_for_one() {
    let mut scheduler = running("NodeName=n CPUs=4 Gres=gpu:a100:1", &[("low", 1)]);
    let with_gpu =
        |partition| Resources { gres: units::gres("gpu:1"), ..request(partition, 1, 60) };
    let holder = submit(&mut scheduler, &with_gpu("low"), 0);
    scheduler.pass(0, true);
    submit(&mut scheduler, &with_gpu("top"), 0);
    assert_eq!(victims(&scheduler.pass(0, true)), [(holder, Cancel)]);
}

#[test]
fn job_that_may_not_be_requeued_is_cancelled() {
    let mut scheduler = running("NodeName=n CPUs=1", &[]);
    scheduler.submit(&Job { requeue: Some(false), ..job(&request("mid", 1, 5), 0) }, 0).unwrap();
    scheduler.pass(0, true);
    submit(&mut scheduler, &request("top", 1, 5), 0);
    assert_eq!(victims(&scheduler.pass(0, true)), [(0, Cancel)]);
}

#[test]
fn room_is_kept_and_nobody_else_is_preempted_during_a_grace_time() {
    let mut scheduler = running("NodeName=n CPUs=3", &[("slow", 1), ("slow", 1)]);
    let top = submit(&mut scheduler, &request("top", 2, 5), 10);
    submit(&mut scheduler, &request("low", 1, 60), 10);
    let expected = Decision::Preempt { victim: 0, how: Cancel, at: 40, by: top, partition: 5 };
    assert_eq!(scheduler.pass(10, true), [expected]);
    assert_eq!((scheduler.pass(20, true), scheduler.wait(top)), (vec![], Wait::Victims));
    scheduler.remove(0, 40);
    assert_eq!(scheduler.pass(40, true), [Start(top)]);
}

#[test]
fn preemptors_share_the_room_that_is_being_left_and_take_no_victim_twice() {
    let mut scheduler = running("NodeName=n[1-6] CPUs=4", &[("slow", 4); 6]);
    let tops = [3, 4, 1, 2, 2, 3].map(|cpus| submit(&mut scheduler, &request("top", cpus, 5), 10));
    assert_eq!(victims(&scheduler.pass(10, true)).len(), 4);
    assert_eq!(scheduler.pass(20, true), []);
    assert_eq!(tops.map(|id| scheduler.wait(id)), [Wait::Victims; 6]);
    (0..4).for_each(|victim| scheduler.remove(victim, 40));
    assert_eq!(scheduler.pass(40, true), tops.map(Start));
}

#[test]
fn victim_is_still_to_end_when_its_preemptor_is_withdrawn() {
    let mut scheduler = running("NodeName=n CPUs=1", &[("slow", 1)]);
    let top = submit(&mut scheduler, &request("top", 1, 5), 10);
    scheduler.pass(10, true);
    scheduler.remove(top, 20);
    assert_eq!(scheduler.pass(20, true), []);
    assert_eq!(scheduler.allocation(0).unwrap().phase, Phase::Leaving(40));
}

#[test]
fn suspended_job_resumes_before_its_tier_starts_another() {
    let mut scheduler = running("NodeName=n CPUs=2", &[("nap", 2)]);
    let top = submit(&mut scheduler, &request("top", 1, 5), 9);
    let next = submit(&mut scheduler, &request("nap", 1, 5), 9);
    assert_eq!(victims(&scheduler.pass(9, true)), [(0, Suspend)]);
    assert_eq!(scheduler.pass(9, true), [Start(top)]);
    scheduler.remove(top, 100);
    assert_eq!(scheduler.pass(100, true), [Resume(0)]);
    assert_eq!(scheduler.wait(next), Wait::Room(Some(100 + 3600 - 9)));
}

#[test]
fn job_is_not_suspended_for_memory_that_it_would_keep() {
    let mut scheduler = running("NodeName=n CPUs=1 RealMemory=100", &[]);
    let with_memory = |partition| Resources { memory_mb: Some(60), ..request(partition, 1, 60) };
    submit(&mut scheduler, &with_memory("nap"), 0);
    scheduler.pass(0, true);
    let top = submit(&mut scheduler, &with_memory("top"), 0);
    assert_eq!((scheduler.pass(0, true), scheduler.wait(top)), (vec![], Wait::Room(Some(3600))));
}

#[test]
fn backfill_starts_what_ends_in_time_or_fits_beside_the_reserved_job() {
    let started = |more: &str| {
        let mut scheduler = running(&format!("NodeName=n CPUs=8 \n{more}"), &[("mid", 4)]);
        for (cpus, minutes) in [(7, 5), (2, 61), (1, 600), (1, 600), (2, 60)] {
            submit(&mut scheduler, &request("mid", cpus, minutes), 0);
        }
        scheduler.pass(0, true)
    };
    assert_eq!(started(""), [Start(3), Start(5)]);
    assert_eq!(started("SchedulerType=sched/builtin"), []);
}

#[test]
fn job_whose_nodes_are_down_keeps_no_other_waiting() {
    let nodes = "NodeName=a CPUs=1\nNodeName=b CPUs=4 State=DOWN\nSchedulerType=sched/builtin";
    let mut scheduler = running(nodes, &[]);
    let big = submit(&mut scheduler, &request("mid", 4, 5), 0);
    let small = submit(&mut scheduler, &request("mid", 1, 5), 0);
    assert_eq!((scheduler.pass(0, true), scheduler.wait(big)), (vec![Start(small)], Wait::Nodes));
}

#[test]
fn user_who_has_had_less_goes_first() {
    let mut scheduler = running("NodeName=n CPUs=1\nPriorityWeightFairshare=1000", &[("mid", 1)]);
    let again = submit(&mut scheduler, &request("mid", 1, 5), 1);
    let other = scheduler.submit(&Job { user: "bob", ..job(&request("mid", 1, 5), 2) }, 2).unwrap();
    scheduler.remove(0, 600);
    assert_eq!(scheduler.pass(600, true), [Start(other)]);
    assert_eq!(scheduler.priorities(again), [(4, 500, 1)]);
}

#[test]
fn tier_goes_before_any_priority() {
    let mut scheduler =
        running("NodeName=n CPUs=1\nPriorityWeightAge=9999\nPriorityMaxAge=10", &[("top", 1)]);
    let old = submit(&mut scheduler, &request("low", 1, 5), 0);
    let new = submit(&mut scheduler, &request("mid", 1, 5), 600);
    scheduler.remove(0, 600);
    assert_eq!(scheduler.pass(600, true), [Start(new)]);
    assert_eq!(scheduler.priorities(old), [(0, 9999, 1)]);
}

#[test]
fn much_use_long_ago_counts_for_less_than_some_use_just_now() {
    let conf = "NodeName=n CPUs=1\nPriorityWeightFairshare=1000\nPriorityDecayHalfLife=1-0";
    let mut scheduler = running(conf, &[]);
    let asked = request("mid", 1, 600);
    let submit = |scheduler: &mut Scheduler, user, now| {
        let id = scheduler.submit(&Job { user, ..job(&asked, now) }, now).unwrap();
        scheduler.pass(now, true);
        id
    };
    for (user, from, to) in [("a", 1, 20_001), ("b", 500_000, 510_000)] {
        let id = submit(&mut scheduler, user, from);
        scheduler.remove(id, to);
    }
    let [c, _, a] = [("c", 510_000), ("b", 510_100), ("a", 510_101)]
        .map(|(user, now)| submit(&mut scheduler, user, now));
    scheduler.remove(c, 511_000);
    assert_eq!(scheduler.pass(511_000, true), [Start(a)]);
}
