//! Reads what jobs have used from `qacct -j`.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use onequeue_config::{AccountOption, GridEngineKeys};
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Allocation, Period, Reading, Run, Source, Tres, Used};
use onequeue_model::{Owner, TimeLimit};

use super::cell::{Cell, Counted};
use super::{GridEngine, name, qacct};
use crate::AdapterError;
use crate::capabilities::{UsageQuery, UsageRecords};
use crate::error::parse_blocking;
use crate::qsub::units;

/// Where qacct can select jobs only by their start, a longer run than this is found only by its id.
const LONGEST_RUN: SignedDuration = SignedDuration::from_hours(31 * 24);
const MINUTE: SignedDuration = SignedDuration::from_mins(1);

fn minute(time: Timestamp) -> String {
    time.strftime("%Y%m%d%H%M").to_string()
}

fn used(launch: &qacct::Run<'_>, memory_resource: &str) -> Used {
    let milliseconds = |key| {
        let seconds = launch.text(key).trim_end_matches('s').parse::<f64>().ok()?;
        Some((seconds * 1000.0).round() as u64)
    };
    let bytes = |key| units::bytes(launch.text(key)).filter(|size| *size > 0);
    // This figure is in kilobytes, even where qacct prints it with the units of bytes.
    let largest_process = bytes("ru_maxrss").map(|kilobytes| kilobytes.saturating_mul(1024));
    Used {
        cpu_ms: milliseconds("cpu").filter(|time| *time > 0),
        system_ms: milliseconds("ru_stime"),
        peak_bytes: largest_process.max(bytes("maxrss")),
        limited_bytes: bytes("maxvmem").filter(|_| matches!(memory_resource, "h_vmem" | "h_data")),
        ..Used::default()
    }
}

fn allocation(launch: &qacct::Run<'_>, cell: &Cell, keys: &GridEngineKeys) -> Allocation {
    let slots = launch.text("slots").parse::<u64>().ok();
    let total = |resource: &str, each: u64| match cell.resources.get(resource) {
        Some(Counted::PerJob | Counted::PerHost) => each,
        Some(Counted::Not) if !resource.starts_with("h_") => each,
        _ => each.saturating_mul(slots.unwrap_or(1)),
    };
    let memory = [cell.memory(keys), "h_vmem"]
        .into_iter()
        .find_map(|resource| Some(total(resource, units::megabytes(launch.asked(resource)?)?)));
    let gpus =
        cell.gpus(keys).and_then(|name| Some(total(name, launch.asked(name)?.parse().ok()?)));
    let given: Tres =
        [(Tres::CPUS, slots), (Tres::MEMORY, memory), (Tres::GPUS, gpus)].into_iter().collect();
    let named = |key| Some(launch.text(key)).filter(|name| !matches!(*name, "" | "NONE" | "sge"));
    let account = match keys.account_option {
        Some(AccountOption::Project) => named("project"),
        _ => named("account"),
    };
    let limit = launch.asked("h_rt").and_then(units::seconds);
    Allocation {
        partition: named("qname").map(str::to_owned),
        account: account.map(str::to_owned),
        qos: None,
        nodes: named("hostname").map(str::to_owned),
        time_limit: limit.map(|seconds| TimeLimit::Minutes(seconds.div_ceil(60).max(1))),
        requested: given.clone(),
        given,
    }
}

/// Returns a record for each launch that ran.
pub(super) fn records(output: &str, cell: &Cell, keys: &GridEngineKeys) -> Vec<AccountedRun> {
    let record = |native_id: &String, launch: &qacct::Run<'_>| {
        let (name, submission_id) = name::split(launch.text("jobname"));
        let end = launch.record().filter(|_| !launch.left_job_queued());
        let used = used(launch, cell.memory(keys));
        let run = Run {
            label: native_id.clone(),
            native_id: Some(native_id.clone()),
            owner: Owner::named(launch.text("owner")),
            name: name.to_owned(),
            state: end.as_ref().map(|end| end.ending.into()),
            exit_code: launch.number("exit_status"),
            submitted_at: launch.time("qsub_time")?,
            period: Period {
                started_at: Some(launch.time("start_time")?),
                ended_at: launch.time("end_time")?,
                suspended_seconds: 0,
            },
            allocation: allocation(launch, cell, keys),
            accounted: Some(Reading::new(Source::Qacct, used)),
            ..Run::default()
        };
        Some(AccountedRun { run, steps: Vec::new(), submission_id })
    };
    let by_id: HashMap<_, _> = qacct::parse(output);
    let launches =
        by_id.iter().flat_map(|(id, launches)| launches.iter().map(move |one| (id, one)));
    launches.filter_map(|(native_id, launch)| record(native_id, launch)).collect()
}

impl GridEngine {
    /// Only Son of Grid Engine's qacct can select jobs by their end.
    async fn selects_by_end(&self) -> Result<bool, AdapterError> {
        let help = self.client.run("qacct", &["-help"]).await?;
        Ok(String::from_utf8_lossy(&help.stdout).contains("[-E]") || help.stderr.contains("[-E]"))
    }

    async fn records_in(&self, output: String) -> Result<Vec<AccountedRun>, AdapterError> {
        let cell = self.cache.lock().cell.clone();
        let keys = self.keys.clone();
        parse_blocking(move || Ok(records(&output, &cell, &keys))).await
    }
}

#[async_trait]
impl UsageRecords for GridEngine {
    /// qacct reads its whole file for any query, so one query serves all the jobs.
    async fn runs_of(&self, jobs: &[UsageQuery]) -> Result<Vec<AccountedRun>, AdapterError> {
        let numbers: BTreeSet<_> =
            jobs.iter().filter_map(|job| job.native_id.split('_').next()).collect();
        let first = |time: fn(&UsageQuery) -> Timestamp| {
            minute(jobs.iter().map(time).min().unwrap_or_default())
        };
        let output = match Vec::from_iter(numbers)[..] {
            [number] => self.qacct(&["-j", number]).await?,
            _ if self.selects_by_end().await? => {
                self.qacct(&["-E", "-b", &first(|job| job.ended_after), "-j"]).await?
            }
            _ => self.qacct(&["-b", &first(|job| job.started_after), "-j"]).await?,
        };
        self.records_in(output).await
    }

    async fn runs_ending(
        &self,
        period: Range<Timestamp>,
        user: Option<&str>,
    ) -> Result<Vec<AccountedRun>, AdapterError> {
        let has_ends = self.selects_by_end().await?;
        let margin = if has_ends { SignedDuration::ZERO } else { LONGEST_RUN };
        let begin = minute(period.start.checked_sub(margin).unwrap_or(period.start));
        let end = minute(period.end.checked_add(MINUTE).unwrap_or(period.end));
        let mut arguments = vec!["-b", &begin, "-e", &end];
        arguments.extend(has_ends.then_some("-E"));
        arguments.extend(user.into_iter().flat_map(|user| ["-o", user]));
        arguments.push("-j");
        self.records_in(self.qacct(&arguments).await?).await
    }
}
