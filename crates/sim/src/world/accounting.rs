//! slurmdbd, and Grid Engine's accounting file. Both lag behind the queue.

use std::sync::Arc;

use super::node::KILLED;
use super::{ClusterId, End, NativeJob, NativeKey, Submission, World};
use crate::time::{MINUTE, Millis, SECOND};

/// Debian's `flush_time` for Grid Engine.
const GRID_ENGINE_LAG: Millis = 15 * SECOND;

#[derive(Clone, Copy, Debug)]
pub struct AccountingRecord {
    pub end: End,
    pub exit_code: Option<i32>,
    pub started_at: Option<Millis>,
    pub ended_at: Millis,
    pub could_not_open_log: bool,
}

pub(super) struct AccountingRow {
    key: NativeKey,
    submission: Arc<Submission>,
    submitted_at: Millis,
    /// `None` for a run that has started, or that was requeued with no end.
    record: Option<AccountingRecord>,
    pub arrives_at: Millis,
}

impl World {
    pub fn accounting_lag(&self, cluster: ClusterId) -> Millis {
        if self.clusters[cluster].is_slurm() { 0 } else { GRID_ENGINE_LAG }
    }

    /// Sends accounting a row about the job's current run.
    pub(super) fn account_for(
        &mut self,
        cluster: ClusterId,
        key: NativeKey,
        job: &NativeJob,
        end: Option<End>,
    ) {
        let lag = self.rng.i64(20..self.accounting_lag(cluster).max(300));
        let state = &mut self.clusters[cluster];
        // Grid Engine records every kill alike, except one for a limit.
        let end = end.map(|end| match end {
            _ if state.is_slurm() => end,
            _ if job.exit_code == Some(0) => End::Completed,
            End::Cancelled | End::Preempted | End::NodeFail => End::Failed,
            end => end,
        });
        let record = end.map(|end| AccountingRecord {
            end,
            // sacct prints 0:0 for a job that Slurm stopped.
            exit_code: match end {
                End::Cancelled | End::Timeout | End::Preempted if state.is_slurm() => Some(0),
                _ => job.exit_code.or((!state.is_slurm()).then_some(KILLED)),
            },
            started_at: job.started_at,
            ended_at: job.ended_at.unwrap_or(self.now),
            could_not_open_log: job.could_not_open_log,
        });
        self.histories[job.submission.script].records.extend(record);
        state.accounting.push(AccountingRow {
            key,
            submission: Arc::clone(&job.submission),
            submitted_at: job.submitted_at,
            record,
            arrives_at: state.accounting_down_until.max(self.now) + lag,
        });
    }

    pub fn is_accounting_down(&self, cluster: ClusterId) -> bool {
        self.now < self.clusters[cluster].accounting_down_until
    }

    /// Whether accounting is down, or has yet to get rows that waited for it.
    pub fn is_accounting_behind(&self, cluster: ClusterId) -> bool {
        let until = self.clusters[cluster].accounting_down_until;
        until > 0 && self.now < until + MINUTE
    }

    /// The record of a job's last run, if that has ended. `is_the_job` gets a submission and its time.
    pub fn last_record(
        &self,
        cluster: ClusterId,
        key: NativeKey,
        is_the_job: impl Fn(&Submission, Millis) -> bool,
    ) -> Option<AccountingRecord> {
        let arrived =
            self.clusters[cluster].accounting.iter().filter(|row| row.arrives_at <= self.now);
        let rows: Vec<_> = arrived.filter(|row| row.key == key).collect();
        let first = rows.iter().find(|row| is_the_job(&row.submission, row.submitted_at))?;
        rows.iter().rfind(|row| Arc::ptr_eq(&row.submission, &first.submission))?.record
    }
}
