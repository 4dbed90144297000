//! Turns a run into a job, so that the commands that print jobs can print it.

use super::{Run, Tres};
use crate::{
    Attempt, Attribute, Attributes, Job, JobId, JobKind, NativeId, Numbering, Placement, State,
};

impl Run {
    /// Returns the job as it was at this run's end. `job` is the ledger's record, if it has one. A job
    /// has no state for a requeue, so such a run is given as cancelled.
    pub fn to_job(&self, job: Option<&Job>) -> Job {
        let mut job = job.cloned().unwrap_or_else(|| self.imported_job());
        let allocation = &self.allocation;
        let tres =
            if allocation.given.is_empty() { &allocation.requested } else { &allocation.given };
        let field = |name: &str| self.fields.get(name).cloned();
        let eligible = field("Eligible").filter(|time| time.parse::<u64>().is_ok());
        let attributes = [
            (Attribute::Account, allocation.account.clone()),
            (Attribute::Eligible, eligible),
            (Attribute::Group, field("Group")),
            (Attribute::GroupId, field("GID")),
            (Attribute::Nodes, Some(allocation.node_count().to_string())),
            (Attribute::Qos, allocation.qos.clone()),
            (Attribute::Reservation, field("Reservation")),
            (Attribute::Tres, Some(tres.to_string())),
            (Attribute::Wckey, field("WCKey")),
        ];
        let known: Attributes =
            attributes.into_iter().filter_map(|(which, text)| Some((which, text?))).collect();
        job.listed.extend(known.iter());
        Job {
            cluster: self.cluster.clone(),
            state: self.state.unwrap_or(State::Cancelled),
            exit_code: self.exit_code,
            is_by_signal: self.is_by_signal,
            started_at: self.period.started_at,
            ended_at: Some(self.period.ended_at),
            restarts: self.restarts.unwrap_or(0),
            placement: Placement {
                partition: allocation.partition.clone(),
                nodes: allocation.nodes.clone(),
                cpus: tres.get(Tres::CPUS).and_then(|cpus| cpus.try_into().ok()),
                time_limit: allocation.time_limit,
            },
            ..job
        }
    }

    fn imported_job(&self) -> Job {
        let native_id = NativeId::from(self.native_id.as_deref().unwrap_or_default());
        let number = native_id.number().unwrap_or_default();
        let raw_id = self.fields.get("JobIDRaw").and_then(|id| id.parse().ok());
        let attempt = Attempt {
            submitted_to: self.cluster.clone(),
            cluster: self.cluster.clone(),
            native_id: self.native_id.clone(),
            ..Attempt::default()
        };
        Job {
            id: JobId(raw_id.unwrap_or(number)),
            numbering: Numbering::Native(number),
            kind: JobKind::adopted(native_id.task_index()),
            name: self.name.clone(),
            comment: self.fields.get("Comment").cloned(),
            owner: self.owner.clone(),
            submitted_to: self.cluster.clone(),
            submitted_at: self.submitted_at,
            workdir: self.fields.get("WorkDir").cloned().unwrap_or_default(),
            attempts: vec![attempt],
            closed: true,
            ..Job::default()
        }
    }
}
