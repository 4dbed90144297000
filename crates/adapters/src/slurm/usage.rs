//! Reads what jobs have used, through sacct, sstat, squeue and sshare.

use std::collections::BTreeSet;
use std::ops::Range;

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Reading, Share, Source};
use onequeue_slurm_syntax::replies::{Delimiters, sshare, usage};
use onequeue_spool::random_id;

use super::{IDS_AT_ONCE, Slurm};
use crate::AdapterError;
use crate::capabilities::{FairShare, RunningStep, UsageQuery, UsageRecords};
use crate::error::parse_blocking;

impl Slurm {
    /// Returns the runs that sacct lists with the arguments in `filter`, ended or not.
    async fn accounted_runs(&self, filter: &[&str]) -> Result<Vec<AccountedRun>, AdapterError> {
        let marks = Delimiters::new(&random_id());
        let format = usage::format(&marks);
        let output = self.sacct(filter, &format).await?;
        let parse = move || usage::parse(&output, &marks);
        parse_blocking(move || parse().map_err(|error| AdapterError(format!("sacct: {error}"))))
            .await
    }
}

fn has_ended(record: &AccountedRun) -> bool {
    record.run.period.ended_at != Timestamp::UNIX_EPOCH
}

#[async_trait]
impl UsageRecords for Slurm {
    async fn runs_of(&self, jobs: &[UsageQuery]) -> Result<Vec<AccountedRun>, AdapterError> {
        let ids: BTreeSet<&str> = jobs.iter().map(|job| job.native_id.as_str()).collect();
        let mut runs = Vec::new();
        for ids in Vec::from_iter(ids).chunks(IDS_AT_ONCE) {
            runs.extend(self.accounted_runs(&["--allusers", "-j", &ids.join(",")]).await?);
        }
        runs.retain(has_ended);
        Ok(runs)
    }

    async fn runs_ending(
        &self,
        period: Range<Timestamp>,
        user: Option<&str>,
    ) -> Result<Vec<AccountedRun>, AdapterError> {
        // A relative time needs no time zone. The margin allows for another host's clock.
        let ago = |time: Timestamp| onequeue_clock::wall().duration_since(time).as_secs();
        let start = format!("--starttime=now-{}", ago(period.start).max(0) + 60);
        let end = format!("--endtime=now-{}", (ago(period.end) - 60).max(0));
        let users = user.map_or("--allusers".to_owned(), |user| format!("--user={user}"));
        self.accounted_runs(&[&users, &start, &end]).await
    }

    async fn usage_so_far(&self, native_id: &str) -> Result<Option<Reading>, AdapterError> {
        // sstat has no -M, so it would ask about another cluster's job.
        if self.client.settings.cluster.is_some() {
            return Ok(None);
        }
        let running =
            self.client.text("sstat", &[&usage::SSTAT[..], &["-j", native_id]].concat()).await?;
        let recorded = self.accounted_runs(&["--allusers", "-j", native_id]).await;
        let current = recorded.ok().and_then(|runs| runs.into_iter().rfind(|run| !has_ended(run)));
        let ended = current.and_then(|current| current.run.accounted).map(|reading| reading.used);
        let mut used = usage::used_by(usage::running_steps(&running).chain(ended));
        // Only accounting has the steps that have ended.
        used.cpu_ms.take_if(|_| ended.is_none());
        Ok(Some(Reading { is_partial: true, ..Reading::new(Source::Sstat, used) }))
    }

    async fn running_steps(&self) -> Result<Vec<RunningStep>, AdapterError> {
        let marks = Delimiters::new(&random_id());
        let format = usage::steps_format(&marks);
        let output = self
            .client
            .text("squeue", &["--local", "--all", "--noheader", "--steps", &format])
            .await?;
        Ok(usage::listed_steps(&output, &marks)
            .map(|(native_id, step)| RunningStep { native_id, step })
            .collect())
    }
}

#[async_trait]
impl FairShare for Slurm {
    async fn shares(&self) -> Result<Vec<Share>, AdapterError> {
        Ok(sshare::parse(&self.client.text("sshare", &sshare::OPTIONS).await?))
    }
}
