//! Reads Slurm's accounting, through sacct and sacctmgr.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_model::{Record, Row};
use onequeue_slurm_syntax::replies::{Delimiters, cluster, history, sacct};
use onequeue_spool::random_id;

use super::{IDS_AT_ONCE, Slurm, whole_of};
use crate::AdapterError;
use crate::capabilities::{Accounting, AccountingQuery, History};
use crate::error::parse_blocking;

impl Slurm {
    /// Returns what sacct prints of this cluster alone.
    pub(super) async fn sacct(
        &self,
        filter: &[&str],
        format: &[String],
    ) -> Result<String, AdapterError> {
        let mut arguments = filter.to_vec();
        if self.client.settings.cluster.is_none() {
            arguments.push("--local");
        }
        arguments.extend(format.iter().map(String::as_str));
        self.client.text("sacct", &arguments).await
    }

    /// The ended jobs that sacct lists with the arguments in `filter`.
    async fn ended_jobs(&self, filter: &[&str]) -> Result<Vec<Row>, AdapterError> {
        let marks = Delimiters::new(&random_id());
        let format = history::format(&marks);
        let output = self.sacct(filter, &format).await?;
        parse_blocking(move || Ok(history::parse(&output, &marks))).await
    }
}

#[async_trait]
impl Accounting for Slurm {
    async fn final_records(
        &self,
        attempts: &[AccountingQuery],
    ) -> Result<Vec<Option<Record>>, AdapterError> {
        // Tasks that never started share one row, which only the array's id finds.
        let whole = attempts.iter().map(|attempt| whole_of(&attempt.native_id));
        let ids: Vec<&str> = whole.collect::<BTreeSet<_>>().into_iter().collect();
        let mut runs = Vec::new();
        for ids in ids.chunks(IDS_AT_ONCE) {
            let marks = Delimiters::new(&random_id());
            let format = sacct::format(&marks);
            let output = self.sacct(&["--allusers", "-j", &ids.join(",")], &format).await?;
            let parsed = sacct::parse(output.as_bytes(), &marks);
            runs.extend(parsed.map_err(|error| AdapterError(format!("sacct: {error}")))?);
        }
        let mut by_id: HashMap<&str, Vec<&sacct::RunRecord>> = HashMap::new();
        for run in &runs {
            by_id.entry(&run.native_id).or_default().push(run);
        }
        let record = |attempt: &AccountingQuery| {
            let token = attempt.token.as_ref();
            let submitted = attempt.submitted.clone();
            let identity = sacct::Identity { uid: attempt.owner.uid, token, submitted };
            sacct::last_record(by_id.get(attempt.native_id.as_str())?, &identity)
        };
        Ok(attempts.iter().map(record).collect())
    }
}

#[async_trait]
impl History for Slurm {
    async fn ended_with_id(&self, native_id: &str) -> Result<Vec<Row>, AdapterError> {
        self.ended_jobs(&["--allusers", "-j", native_id]).await
    }

    async fn ended_since(
        &self,
        since: Timestamp,
        users: Option<&[String]>,
    ) -> Result<Vec<Row>, AdapterError> {
        // A relative time needs no time zone. The seconds are rounded up.
        let seconds = onequeue_clock::wall().duration_since(since).as_secs().max(0) + 1;
        let users =
            users.map_or("--allusers".into(), |users| format!("--user={}", users.join(",")));
        self.ended_jobs(&[&users, &format!("--starttime=now-{seconds}")]).await
    }

    async fn hides_jobs(&self) -> Result<bool, AdapterError> {
        let config = self.client.for_cluster(None).text("sacctmgr", &["show", "config"]).await?;
        cluster::database_hides_jobs(&config).ok_or_else(|| {
            AdapterError("sacctmgr: its answer lacks slurmdbd's settings".to_owned())
        })
    }
}
