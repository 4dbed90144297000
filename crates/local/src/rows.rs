//! The local queue's jobs as a scheduler lists them.

use jiff::Timestamp;
use onequeue_model::queue_order::Score;
use onequeue_model::routing::Shape;
use onequeue_model::text::roughly;
use onequeue_model::{Ending, NativeState, PendingReason, Placement, Row, TimeLimit};
use onequeue_sched::{Id, Preempt, Scheduler, Setup, Wait};

use crate::cycle::{Progress, Queued};
use crate::spec::{JobSpec, Preemption, RunState};

/// The state after a scheduling cycle, from which the jobs' rows and reasons are built.
pub(crate) struct RowBuilder<'a> {
    pub setup: &'a Setup,
    pub scheduler: &'a Scheduler,
    pub now: Timestamp,
}

/// Returns the reason to show for a job that has been preempted but still has its nodes.
fn preemption_reason(RunState { displaced, preemptor, .. }: &RunState) -> Option<String> {
    let (Preemption { how, at }, by) = displaced.zip(preemptor.as_ref())?;
    let at = at.strftime("%FT%TZ");
    Some(match how {
        Preempt::Suspend => format!("it made way for {by}"),
        Preempt::Requeue => format!("it is to be requeued at {at}, for {by}"),
        _ => format!("it is to be ended at {at}, for {by}"),
    })
}

impl RowBuilder<'_> {
    fn reason(&self, id: Id, spec: &JobSpec) -> (PendingReason, String) {
        let asked = &spec.resources;
        let Setup { layout, weights, .. } = self.setup;
        let asks_gres =
            !asked.gres.is_empty() || asked.gpus.is_some() || asked.gpus_per_task.is_some();
        let needs = if asks_gres { "CPUs, memory or GPUs" } else { "CPUs or memory" };
        let is_plain = layout.partitions.len() == 1
            && weights.fair_share == 0
            && weights.size == 0
            && weights.qos == 0;
        let text = match self.scheduler.wait(id) {
            Wait::Room(start) => {
                let left = start
                    .map(|start| start - self.now.as_second())
                    .filter(|seconds| *seconds < 365 * 86400);
                let left =
                    left.map(|left| format!(", for at most {} by the time limits", roughly(left)));
                format!("waiting for free {needs}{}", left.unwrap_or_default())
            }
            Wait::Victims => "waiting for preempted jobs to end".to_owned(),
            Wait::Behind if is_plain => "waiting behind earlier jobs".to_owned(),
            Wait::Behind => "waiting behind other jobs".to_owned(),
            Wait::Partition => {
                return (PendingReason::Limit, "its partition starts no jobs".to_owned());
            }
            Wait::Nodes => {
                return (
                    PendingReason::Limit,
                    "nodes that it needs are down or missing".to_owned(),
                );
            }
        };
        (PendingReason::Queue, text)
    }

    pub fn row(&self, Queued { spec, run_state, progress, id }: &Queued) -> Row {
        let RunState { grant, restarts, preemptor, .. } = run_state;
        let mut row = Row {
            native_id: spec.native_id().into(),
            submission_id: Some(spec.token.clone()),
            owner: spec.owner.clone(),
            name: spec.name.clone(),
            submitted_at: spec.submitted_at,
            restarts: *restarts,
            preemptor: preemptor.clone(),
            placement: Placement {
                partition: spec.resources.partition.clone(),
                nodes: None,
                cpus: Shape::of(&spec.resources).cpus().try_into().ok(),
                time_limit: spec.resources.time_limit,
            },
            ..Row::default()
        };
        match (progress, id) {
            (Progress::Waiting, Some(Ok(id))) => {
                let (pending_reason, reason) = self.reason(*id, spec);
                (row.pending_reason, row.reason) = (pending_reason, Some(reason));
                row.priority =
                    self.scheduler.priorities(*id).first().map(|(_, priority, _)| *priority);
            }
            (Progress::Waiting, Some(Err((pending_reason, reason)))) => {
                (row.pending_reason, row.reason) = (*pending_reason, Some(reason.clone()));
            }
            (Progress::Waiting, None) => row.pending_reason = PendingReason::Limit,
            (Progress::Held, _) => {
                (row.state, row.reason) =
                    (NativeState::Held, Some("held until it is released".to_owned()));
            }
            (Progress::Running(since), _) => {
                row.state = if run_state.is_suspended() {
                    NativeState::Suspended
                } else {
                    NativeState::Running
                };
                (row.started_at, row.reason) = (Some(*since), preemption_reason(run_state));
                if let Some(Err((_, fault))) = id.as_ref().filter(|_| run_state.is_suspended()) {
                    let before = row.reason.map(|reason| reason + ", and ").unwrap_or_default();
                    row.reason = Some(format!("{before}it cannot resume: {fault}"));
                }
            }
            (Progress::Ended(record), _) => {
                let by = preemptor.as_ref().filter(|_| record.ending == Ending::Preempted);
                row.state = NativeState::Ended(record.ending);
                row.reason = by.map(|by| format!("by {by}")).or(record.detail.clone());
                (row.exit_code, row.started_at, row.ended_at) =
                    (record.exit_code, record.started_at, record.ended_at);
            }
        }
        if row.started_at.is_some() {
            let minutes = grant.limit_seconds.and_then(|seconds| u32::try_from(seconds / 60).ok());
            row.placement = Placement {
                partition: Some(grant.partition.clone()),
                nodes: Some(grant.nodes()),
                cpus: Some(grant.cpus()),
                time_limit: minutes.map(TimeLimit::Minutes).or(spec.resources.time_limit),
            };
        }
        row
    }

    pub fn score(&self, job: &Queued) -> Option<Score> {
        let (Progress::Waiting, Some(Ok(id))) = (&job.progress, &job.id) else { return None };
        let (index, priority, _) = *self.scheduler.priorities(*id).first()?;
        Some(Score {
            native_id: job.spec.native_id(),
            partition: self.setup.layout.partitions[index].name.clone(),
            priority,
            factors: self.scheduler.factors(*id, index, self.now.as_second()),
        })
    }
}
