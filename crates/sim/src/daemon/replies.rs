//! Puts a simulated scheduler's state in the terms in which the real adapters report theirs.

use onequeue_adapters::SchedulerInfo;
use onequeue_model::early_submit::PARKED_UNTIL;
use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use onequeue_model::{Attribute, NativeState, Owner, PendingReason, Placement, Record, Row};

use crate::time::{Millis, SECOND, whole_seconds};
use crate::world::{
    AccountingRecord, ClusterId, End, NEVER, NativeJob, NativeKey, Sequel, Status, World,
};

const PARTITION: &str = "batch";

fn names(world: &World, clusters: impl IntoIterator<Item = ClusterId>) -> Vec<String> {
    clusters.into_iter().map(|cluster| world.clusters[cluster].setup.name.clone()).collect()
}

pub fn printed_time(world: &World, cluster: ClusterId, time: Millis) -> jiff::Timestamp {
    whole_seconds(time + world.clusters[cluster].setup.clock_skew)
}

pub fn describe(world: &World, id: ClusterId) -> SchedulerInfo {
    let cluster = &world.clusters[id];
    let setup = &cluster.setup;
    let seconds = |time: Millis| u32::try_from(time / SECOND).unwrap_or(0);
    SchedulerInfo {
        name: setup.name.clone(),
        controller: format!("{}:6817", setup.name),
        booted_at: cluster.is_slurm().then(|| printed_time(world, id, cluster.booted_at)),
        has_accounting: setup.has_accounting,
        accounting_has_gaps: !cluster.is_slurm(),
        accounting_lag_seconds: seconds(world.accounting_lag(id)),
        lists_ended_seconds: seconds(setup.lists_ended_for),
        max_array_size: 1001,
        arrays_are_ranges: !cluster.is_slurm(),
        federation: (!setup.federation.is_empty()).then(|| "fed".to_owned()),
        siblings: names(world, setup.federation.iter().copied().filter(|member| *member != id)),
        ..SchedulerInfo::default()
    }
}

pub fn layout(world: &World, id: ClusterId) -> ClusterLayout {
    let cluster = &world.clusters[id];
    let room =
        |cpus: usize| Room { cpus: cpus as u32, memory_mb: 1000 * cpus as u64, ..Room::default() };
    let node = Node {
        name: "n1".to_owned(),
        size: room(cluster.setup.slots),
        free: room(cluster.free_slots()),
        up: true,
        ..Node::default()
    };
    let partition = Partition {
        name: PARTITION.to_owned(),
        is_default: true,
        nodes: vec![0],
        ..Partition::default()
    };
    ClusterLayout { nodes: vec![node], partitions: vec![partition], ..ClusterLayout::default() }
}

fn state(
    world: &World,
    cluster: ClusterId,
    job: &NativeJob,
) -> (NativeState, PendingReason, Option<&'static str>) {
    let unexplained = |state| (state, PendingReason::default(), None);
    match job.status {
        Status::Pending if !job.viable.contains(&cluster) => unexplained(NativeState::Elsewhere),
        Status::Pending if job.eligible_at > world.now => {
            (NativeState::Pending, PendingReason::OwnOptions, Some("BeginTime"))
        }
        Status::Pending => (NativeState::Pending, PendingReason::default(), Some("Resources")),
        Status::Held => (NativeState::Held, PendingReason::OwnOptions, Some("JobHeldUser")),
        Status::HeldAfterFailedLaunch => {
            (NativeState::Held, PendingReason::LaunchFailure, Some("launch failed requeued held"))
        }
        Status::Running => unexplained(NativeState::Running),
        // Grid Engine marks only a job that is being deleted.
        Status::Completing(sequel)
            if !world.clusters[cluster].is_slurm() && sequel != Sequel::End(End::Cancelled) =>
        {
            unexplained(NativeState::Running)
        }
        Status::Completing(_) => unexplained(NativeState::Finishing),
        Status::Revoked(_) => unexplained(NativeState::Elsewhere),
        Status::Ended(end) => unexplained(NativeState::Ended(end.into())),
    }
}

pub fn row(
    world: &World,
    cluster: ClusterId,
    key: NativeKey,
    job: &NativeJob,
    owner: &Owner,
) -> Row {
    let (state, pending_reason, reason) = state(world, cluster, job);
    let time = |time| printed_time(world, cluster, time);
    let has_ended = matches!(job.status, Status::Ended(_));
    let mut row = Row {
        native_id: key.to_string().into(),
        array_index: key.index,
        submission_id: job
            .submission
            .wrapping
            .as_ref()
            .map(|wrapping| wrapping.submission_id.clone()),
        owner: owner.clone(),
        name: job.submission.name.clone(),
        state,
        reason: reason.map(str::to_owned),
        pending_reason,
        exit_code: job.exit_code,
        launch_failed: job.could_not_open_log,
        restarts: job.restarts,
        requeueable: world.scripts[job.submission.script].is_requeueable,
        submitted_at: time(job.submitted_at),
        restamped: !world.clusters[cluster].is_slurm() && job.restarts > 0,
        started_at: job.started_at.map(time),
        ended_at: job.ended_at.filter(|_| has_ended).map(time),
        placement: Placement {
            partition: Some(PARTITION.to_owned()),
            nodes: job.started_at.map(|_| "n1".to_owned()),
            cpus: Some(1),
            time_limit: None,
        },
        ..Row::default()
    };
    if job.eligible_at == NEVER {
        row.attributes = [(Attribute::Eligible, PARKED_UNTIL.to_string())].into_iter().collect();
    }
    if !world.clusters[cluster].setup.federation.is_empty() {
        row.origin = names(world, [job.origin]).pop();
        row.from_sibling = job.origin != cluster;
        row.viable = names(world, job.viable.iter().copied());
        row.active = match job.status {
            Status::Revoked(sibling) => names(world, [sibling]),
            Status::Pending => row.viable.clone(),
            _ => names(world, [cluster]),
        };
    }
    row
}

pub fn record(world: &World, cluster: ClusterId, record: AccountingRecord) -> Record {
    let is_slurm = world.clusters[cluster].is_slurm();
    let end = record.end;
    Record {
        exit_code: record.exit_code,
        started_at: record.started_at.map(|time| printed_time(world, cluster, time)),
        ended_at: Some(printed_time(world, cluster, record.ended_at)),
        hides_cancel: !is_slurm && end != End::Timeout,
        launch_failed: record.could_not_open_log,
        ..Record::of(end.into())
    }
}
