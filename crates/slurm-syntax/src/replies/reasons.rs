//! Classifies and explains the reasons that Slurm gives for a pending job.

use onequeue_model::PendingReason::{self, LaunchFailure, Limit, OwnOptions, Queue, Refusal};

const NOT_ALLOWED: &str = "its account or QOS may not use the partition";

/// The start of each reason, its class and its explanation.
const REASONS: [(&str, PendingReason, &str); 27] = [
    ("Resources", Queue, "it is next in line, and waits for nodes to become free"),
    ("Priority", Queue, "jobs of higher priority are ahead of it"),
    (
        "Nodes required for job",
        Queue,
        "its nodes are down, drained, or kept for a partition of higher priority",
    ),
    // Slurm says this of ordinary waiting jobs where it has no accounting.
    ("InvalidAccount", Queue, "Slurm does not know its account, or keeps no accounts"),
    (
        "BeginTime",
        OwnOptions,
        "its start time has not come; after a requeue that takes about two minutes",
    ),
    ("Dependency", OwnOptions, "it waits for other jobs"),
    ("JobHeldUser", OwnOptions, "it is held"),
    ("JobHeldAdmin", OwnOptions, "an admin holds it, and only an admin can release it"),
    ("JobArrayTaskLimit", OwnOptions, "as many tasks of its array run as its limit allows"),
    ("Configuring", OwnOptions, "its nodes are being made ready"),
    ("launch failed", LaunchFailure, "a node failed to launch it, so Slurm holds it"),
    (
        "user env retrieval failed",
        LaunchFailure,
        "a node could not load its login environment, so Slurm holds it",
    ),
    ("PartitionTimeLimit", Refusal, "it asks for more time than the partition allows"),
    (
        "PartitionNodeLimit",
        Refusal,
        "it asks for a number of nodes that the partition does not allow",
    ),
    ("PartitionConfig", Refusal, "it asks for more than the partition has or allows"),
    ("BadConstraints", Refusal, "no set of nodes has what it asks for"),
    ("Job's account not permitted", Refusal, NOT_ALLOWED),
    ("Job's QOS not permitted", Refusal, NOT_ALLOWED),
    // 24.11 queues a job that 22.05 rejects: "uid 1000 not in group permitted to use this partition".
    ("uid ", Refusal, "its user is in no group that may use the partition"),
    ("AccountNotAllowed", Refusal, NOT_ALLOWED),
    ("QOSNotAllowed", Refusal, NOT_ALLOWED),
    ("InvalidQOS", Refusal, "its account may not use that QOS"),
    ("PartitionDown", Limit, "its partition is down"),
    ("PartitionInactive", Limit, "its partition is inactive"),
    (
        "ReqNodeNotAvail",
        Limit,
        "nodes that it needs are down, drained, or reserved before it could end",
    ),
    ("Licenses", Limit, "it waits for licences"),
    ("Reservation", Limit, "it waits for its reservation"),
];

/// Returns the class of a reason, and its explanation if one is known.
pub fn read(reason: &str) -> (PendingReason, Option<&'static str>) {
    if let Some((_, kind, meaning)) = REASONS.iter().find(|(start, ..)| reason.starts_with(start)) {
        return (*kind, Some(meaning));
    }
    match ["Assoc", "QOS", "Max"].iter().any(|start| reason.starts_with(start)) {
        true if reason.contains("PerJob") || reason.starts_with("QOSMin") => {
            (Refusal, Some("it is outside a limit that its account or QOS sets for one job"))
        }
        true => (
            Limit,
            Some("its user, account or QOS has reached a limit, which frees up as jobs end"),
        ),
        // Since Slurm 26.05, reasons about topology appear in place of `Resources`.
        false if reason.contains("topology") => (Queue, None),
        false => (Limit, None),
    }
}
