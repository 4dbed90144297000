//! The faults of an episode.

use fastrand::Rng;

use super::{Action, FAULTS_END, Scenario, chance, pick, rate};
use crate::daemon::{Operation, Stall};
use crate::time::{MINUTE, Millis, SECOND};
use crate::world::{Fault, Flakiness, Kind};

/// Most outages are over between two polls or soon after. A few outlast `lost_after_seconds`.
fn length(rng: &mut Rng) -> Millis {
    match rng.u8(..20) {
        0..8 => rng.i64(SECOND..4 * SECOND),
        8..19 => rng.i64(4 * SECOND..25 * SECOND),
        _ => rng.i64(25 * SECOND..3 * MINUTE),
    }
}

/// The times of one kind of fault: none unless the episode has that kind, and then 1 to `most`.
fn times(rng: &mut Rng, probability: f64, most: usize) -> Vec<Millis> {
    let count = if chance(rng, probability) { rng.usize(1..=most) } else { 0 };
    (0..count).map(|_| rng.i64(0..FAULTS_END)).collect()
}

pub(super) fn add(scenario: &mut Scenario, rng: &mut Rng) {
    let is_flaky = rng.bool();
    if is_flaky {
        scenario.flakiness = Flakiness {
            refusals: rate(rng, 0.15),
            errors_after_accepting: rate(rng, 0.3),
            launch_failures: rate(rng, 0.1),
            slow_messages: rate(rng, 0.05),
            unreadable_rows: rate(rng, 0.1),
            crashes_after_stops: rate(rng, 0.4),
        };
    }
    add_to_clusters(scenario, rng);
    add_to_spool(scenario, rng);
    add_to_daemon(scenario, rng);
}

fn add_to_clusters(scenario: &mut Scenario, rng: &mut Rng) {
    let site = &scenario.site;
    let mut faults = Vec::new();
    for at in times(rng, 0.6, 5) {
        let cluster = site.random_cluster(rng);
        let has_backup = site.clusters[cluster].kind == Kind::Slurm && chance(rng, 0.3);
        let fault = if has_backup { Fault::Failover } else { Fault::Crash };
        faults.push((at, fault(cluster, length(rng))));
    }
    for at in times(rng, 0.25, 3) {
        faults.push((at, Fault::Freeze(site.random_cluster(rng), length(rng))));
    }
    for at in times(rng, 0.2, 2) {
        let cluster = site.random_cluster(rng);
        if site.clusters[cluster].has_accounting {
            faults.push((at, Fault::AccountingDown(cluster, length(rng))));
        }
    }
    for (cluster, _) in site.clusters.iter().enumerate().filter(|(_, setup)| setup.is_remote) {
        for at in times(rng, 0.7, 4) {
            faults.push((at, Fault::SshDown(cluster, length(rng))));
        }
    }
    for at in times(rng, 0.4, 15) {
        faults.push((at, Fault::Preemption(site.random_cluster(rng))));
    }
    for at in times(rng, 0.15, 3) {
        faults.push((at, Fault::NodeFailure(site.random_cluster(rng))));
    }
    scenario.actions.extend(faults.into_iter().map(|(at, fault)| (at, Action::Fault(fault))));
}

fn add_to_spool(scenario: &mut Scenario, rng: &mut Rng) {
    let mut faults = Vec::new();
    for at in times(rng, 0.15, 2) {
        faults.push((at, Fault::SpoolFull(length(rng))));
    }
    for at in times(rng, 0.1, 2) {
        faults.push((at, Fault::SpoolStale(length(rng))));
    }
    for at in times(rng, 0.1, 2) {
        faults.push((at, Fault::SpoolPurge(pick(rng, &[0.2, 1.0]))));
    }
    scenario.actions.extend(faults.into_iter().map(|(at, fault)| (at, Action::Fault(fault))));
}

fn add_to_daemon(scenario: &mut Scenario, rng: &mut Rng) {
    let actions = &mut scenario.actions;
    for at in times(rng, 0.6, 5) {
        let downtime = if rng.bool() { rng.i64(100..SECOND) } else { length(rng) };
        actions.push((at, Action::Kill { after_steps: rng.u32(1..60), downtime }));
    }
    for at in times(rng, 0.15, 2) {
        let has_no_room_at_all = rng.bool();
        actions.push((at, Action::FillLedgerDisk { length: length(rng), has_no_room_at_all }));
    }
    for at in times(rng, 0.15, 2) {
        let size = pick(rng, &[3 * SECOND, 40 * SECOND, 10 * MINUTE, 120 * MINUTE]);
        actions.push((at, Action::StepClock(if rng.bool() { size } else { -size })));
        actions.push((at + length(rng), Action::StepClock(0)));
    }
    for at in times(rng, 0.1, 1) {
        actions.push((at / 2, Action::BackUp { as_plain_copy: rng.bool() }));
        actions.push((at / 2 + length(rng), Action::Restore));
    }
    // With a generator of their own, stalls change no episode that has none.
    let rng = &mut Rng::with_seed(!rng.get_seed());
    for at in times(rng, 0.3, 6) {
        let during = pick(rng, &Operation::ALL);
        let takeover = rng.i64(7 * SECOND..15 * SECOND);
        actions.push((at, Action::Stall(Stall { during, takeover, lateness: length(rng) })));
    }
}
