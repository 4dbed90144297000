//! The jobs and nodes that the commands are run on.

use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::array::Array;
use onequeue_model::{
    Attribute, FileName, Job, JobId, JobKind, Owner, Placement, Spool, State, TimeLimit,
};
use onequeue_shims::inventory::Inventory;
use onequeue_shims::{JobRow, SelectedJob};

/// The user who runs the commands.
pub const ME: &str = "ann";

/// Returns a time of day on Sunday, 9 March 2031, in UTC.
pub fn at(time: &str) -> Timestamp {
    format!("2031-03-09T{time}Z").parse().unwrap()
}

pub fn now() -> Timestamp {
    at("14:00:00")
}

/// What the tests say about a job.
#[derive(Clone, Copy)]
pub struct Spec {
    pub id: u64,
    pub name: &'static str,
    pub user: (&'static str, u32),
    pub state: State,
    pub reason: Option<&'static str>,
    pub exit_code: Option<i32>,
    pub priority: u32,
    /// The job's submit, start and end, as far as they have happened.
    pub times: &'static [&'static str],
    pub partition: &'static str,
    pub nodes: Option<&'static str>,
    pub cpus: u32,
    pub limit: TimeLimit,
    pub attributes: &'static [(Attribute, &'static str)],
    /// Makes the job an array with these indices, of which these still wait, two at a time.
    pub array: Option<(&'static str, &'static str)>,
    /// Makes the job a task of this array, with this index.
    pub task: Option<(u64, u32)>,
}

pub const WAITING: Spec = Spec {
    id: 1,
    name: "job",
    user: (ME, 1000),
    state: State::Pending,
    reason: None,
    exit_code: None,
    priority: 1,
    times: &["13:00:00"],
    partition: "defq",
    nodes: None,
    cpus: 1,
    limit: TimeLimit::Minutes(10),
    attributes: &[(Attribute::Account, "research")],
    array: None,
    task: None,
};

/// The only place where these tests build a [`Job`].
pub fn job(spec: Spec) -> SelectedJob {
    let time = |index: usize| spec.times.get(index).copied().map(at);
    let array = |(all, waiting): (&str, &str)| Array {
        indices: all.parse().unwrap(),
        unexpanded: waiting.parse().unwrap(),
        limit: Some(2),
        unexpanded_state: State::Pending,
        ..Array::default()
    };
    let spool = Spool::default();
    let kind = match (spec.array, spec.task) {
        (Some(indices), _) => JobKind::own(spool, Some(array(indices))),
        (None, Some((id, index))) => JobKind::Task { spool, array_id: JobId(id), index },
        (None, None) => JobKind::Adopted,
    };
    SelectedJob::from(Arc::new(Job {
        id: JobId(spec.id),
        kind,
        name: spec.name.to_owned(),
        owner: Owner { name: spec.user.0.to_owned(), uid: spec.user.1 },
        cluster: "alpha".to_owned(),
        state: spec.state,
        reason: spec.reason.map(str::to_owned),
        exit_code: spec.exit_code,
        priority: Some(spec.priority),
        submitted_at: time(0).unwrap(),
        started_at: time(1),
        ended_at: time(2),
        placement: Placement {
            partition: Some(spec.partition.to_owned()),
            nodes: spec.nodes.map(str::to_owned),
            cpus: Some(spec.cpus),
            time_limit: Some(spec.limit),
        },
        listed: spec.attributes.iter().copied().collect(),
        workdir: "/work".to_owned(),
        stdout: Some(FileName::plain("/work/job.out")),
        ..Job::default()
    }))
}

/// Two ended jobs, two running, two waiting, and an array with one running task.
pub fn queue() -> Vec<SelectedJob> {
    let bob =
        Spec { user: ("bob", 1001), attributes: &[(Attribute::Account, "vision")], ..WAITING };
    let sweep = Spec { name: "sweep", priority: 200, ..WAITING };
    let mut jobs = [
        Spec {
            id: 101,
            name: "done",
            state: State::Completed,
            exit_code: Some(0),
            times: &["12:00:00", "12:01:00", "12:02:30"],
            nodes: Some("n1"),
            ..WAITING
        },
        Spec {
            id: 102,
            name: "failed",
            state: State::Failed,
            exit_code: Some(3),
            times: &["12:10:00", "12:10:00", "12:10:05"],
            nodes: Some("n1"),
            cpus: 2,
            ..WAITING
        },
        Spec {
            id: 103,
            name: "simulations",
            state: State::Running,
            priority: 500,
            times: &["12:30:00", "12:55:30"],
            nodes: Some("n[1-2]"),
            cpus: 4,
            limit: TimeLimit::Minutes(26 * 60),
            attributes: &[
                (Attribute::Account, "research"),
                (Attribute::BatchHost, "n1"),
                (Attribute::Command, "/work/job.sh"),
                // 12:30:00
                (Attribute::Eligible, "1930825800"),
                (Attribute::Group, "lab"),
                (Attribute::GroupId, "100"),
                (Attribute::Memory, "1024M"),
                (Attribute::Nodes, "2"),
                (Attribute::Qos, "normal"),
                (Attribute::SubmitHost, "login1"),
                (Attribute::Tasks, "4"),
                (Attribute::Tres, "cpu=4,mem=2048M,node=2"),
            ],
            ..WAITING
        },
        Spec {
            id: 104,
            name: "train",
            state: State::Running,
            priority: 300,
            times: &["13:50:00", "13:58:55"],
            partition: "gpu",
            nodes: Some("g1"),
            cpus: 16,
            limit: TimeLimit::Unlimited,
            ..bob
        },
        Spec {
            id: 105,
            name: "next",
            reason: Some("Resources"),
            priority: 400,
            times: &["13:51:00"],
            ..bob
        },
        Spec { id: 106, name: "held", state: State::Held, times: &["13:52:00"], ..WAITING },
        Spec { id: 110, array: Some(("1-5", "2-5")), times: &["13:53:00"], ..sweep },
        Spec {
            id: 111,
            task: Some((110, 1)),
            state: State::Running,
            times: &["13:53:00", "13:59:50"],
            nodes: Some("n3"),
            ..sweep
        },
    ]
    .map(job);
    jobs[7].parent = Some(Arc::clone(&jobs[6].job));
    jobs.into()
}

/// Returns the rows that pass a filter, as the daemon collects them.
pub fn rows<'a>(
    jobs: &'a [SelectedJob],
    each_task: bool,
    passes: impl Fn(&JobRow<'_>) -> bool,
) -> Vec<JobRow<'a>> {
    let mut rows = Vec::new();
    for job in jobs {
        JobRow::of(job, None, each_task, |row| rows.push(row));
    }
    rows.retain(passes);
    rows
}

/// Returns a cluster as `scontrol show` describes it, with times in seconds since 1970.
pub fn cluster() -> Inventory {
    let node = |name: &str, partition: &str, allocated: u32, memory: u32, state: &str| {
        format!(
            "NodeName={name} CoresPerSocket=4 \n   CPUAlloc={allocated} CPUTot=8\n   \
             GresUsed=(null)\n   RealMemory={memory} Sockets=2\n   Partitions={partition} \n   \
             State={state}\n\n"
        )
    };
    let nodes = [
        node("n1", "defq", 8, 16000, "ALLOCATED"),
        node("n2", "defq", 2, 16000, "MIXED"),
        node("n3", "defq", 0, 16000, "IDLE"),
        node("n4", "defq", 0, 32000, "IDLE"),
        node("n5", "defq", 0, 16000, "IDLE+DRAIN\n   Reason=bad disk [root@1930825800]"),
        node("g1", "gpu,secret", 0, 64000, "IDLE"),
    ];
    let partitions = "PartitionName=defq\n   Default=YES Hidden=NO\n   MaxTime=2-00:00:00 State=UP\n\n\
        PartitionName=gpu\n   Default=NO Hidden=NO\n   MaxTime=UNLIMITED State=UP\n\n\
        PartitionName=secret\n   Default=NO Hidden=YES\n   MaxTime=00:30:00 State=DOWN\n\n";
    let config = "ClusterName             = alpha\nMaxArraySize            = 1001\n\
        MinJobAge               = 300 sec\n";
    Inventory::new(&nodes.concat(), partitions, config, &Default::default())
}
