//! Reads what jobs have used from the server's history. That has only each job's last run.

use std::ops::Range;

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_config::{AccountOption, PbsKeys};
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Allocation, Period, Reading, Run, Source, Tres, Used};

use super::Pbs;
use super::search::{Trace, ids_in};
use super::status::Status;
use super::submit::gpu_resource;
use crate::AdapterError;
use crate::capabilities::{UsageQuery, UsageRecords};
use crate::qsub::units;

fn allocation(job: &Status, keys: &PbsKeys) -> Allocation {
    let asked = |resource: &str| job.text(&format!("/Resource_List/{resource}"));
    let count = |resource: &str| asked(resource)?.parse().ok();
    let placement = job.placement();
    let given = [
        (Tres::CPUS, count("ncpus")),
        (Tres::MEMORY, asked("mem").and_then(units::megabytes)),
        (Tres::GPUS, count(gpu_resource(keys))),
        (Tres::NODES, placement.nodes.as_ref().map(|hosts| hosts.split(',').count() as u64)),
    ];
    let given: Tres = given.into_iter().collect();
    let project = job.text("/project").filter(|name| *name != "_pbs_project_default");
    let account = match keys.account_option {
        Some(AccountOption::Project) => project,
        _ => job.text("/Account_Name"),
    };
    Allocation {
        partition: placement.partition,
        account: account.map(str::to_owned),
        qos: None,
        nodes: placement.nodes,
        time_limit: placement.time_limit,
        requested: given.clone(),
        given,
    }
}

pub(super) fn record(job: &Status, keys: &PbsKeys) -> Option<AccountedRun> {
    let row = job.row(false)?;
    let end = row.record()?;
    // PBS counts whole seconds, and has a zero for what it never sampled.
    let seconds =
        job.text("/resources_used/cput").and_then(units::seconds).filter(|time| *time > 0);
    let used = Used {
        cpu_ms: seconds.map(|seconds| 1000 * u64::from(seconds)),
        peak_bytes: job.text("/resources_used/mem").and_then(units::bytes).filter(|size| *size > 0),
        ..Used::default()
    };
    let run = Run {
        label: job.id.clone(),
        native_id: Some(job.id.clone()),
        owner: row.owner,
        name: row.name,
        state: Some(end.ending.into()),
        exit_code: end.exit_code,
        submitted_at: row.submitted_at,
        period: Period {
            started_at: end.started_at,
            ended_at: end.ended_at?,
            suspended_seconds: 0,
        },
        allocation: allocation(job, keys),
        accounted: Some(Reading::new(Source::Pbs, used)),
        fields: [("WorkDir".to_owned(), row.workdir)].into(),
        ..Run::default()
    };
    Some(AccountedRun { run, steps: Vec::new(), submission_id: row.submission_id })
}

impl Pbs {
    async fn records_of(&self, ids: &[&str]) -> Result<Vec<AccountedRun>, AdapterError> {
        let mut records = Vec::new();
        for trace in self.history(ids).await.into_values() {
            match trace {
                Trace::Found(job) => records.extend(record(&job, &self.keys)),
                Trace::Unknown(Some(why)) => return Err(AdapterError(why)),
                Trace::Gone(_) | Trace::Unknown(None) => {}
            }
        }
        Ok(records)
    }
}

#[async_trait]
impl UsageRecords for Pbs {
    async fn runs_of(&self, jobs: &[UsageQuery]) -> Result<Vec<AccountedRun>, AdapterError> {
        let mut ids: Vec<&str> = jobs.iter().map(|job| job.native_id.as_str()).collect();
        ids.sort_unstable();
        ids.dedup();
        self.records_of(&ids).await
    }

    async fn runs_ending(
        &self,
        period: Range<Timestamp>,
        user: Option<&str>,
    ) -> Result<Vec<AccountedRun>, AdapterError> {
        // A job was created before its end, and last modified at its end or later.
        let modified = period.start.strftime("-tm.ge.%Y%m%d%H%M.%S").to_string();
        let created = period.end.strftime("-tc.le.%Y%m%d%H%M.%S").to_string();
        let mut arguments = vec!["-x", "-T", "-s", "FX", &modified, &created];
        arguments.extend(user.into_iter().flat_map(|user| ["-u", user]));
        let selected = self.client.query("qselect", &arguments).await?;
        let ids: Vec<&str> = ids_in(&selected).filter(|id| !id.contains("[]")).collect();
        self.records_of(&ids).await
    }
}
