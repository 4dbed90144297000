//! Parses what a controller reports about itself.

use std::collections::BTreeMap;

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub name: String,
    /// `HOST:PORT` of the primary controller.
    pub controller: String,
    pub version: Option<String>,
    pub booted_at: Option<Timestamp>,
    pub has_accounting: bool,
    /// The exit codes after which the controller requeues a job, as a list with ranges.
    pub requeue_codes: String,
    /// How many seconds an ended job stays listed. Zero means for ever.
    pub min_job_age: Option<u32>,
    pub appends_output: bool,
    /// One more than the highest index that an array may have.
    pub max_array_size: u32,
    pub has_submit_plugin: bool,
    pub kills_invalid_dependencies: bool,
    pub hides_jobs: bool,
    pub mail_program: Option<String>,
    /// In a federation, this includes the member's own prefix.
    pub next_job_id: Option<u64>,
}

/// Reads `scontrol show config`.
pub fn config(output: &str) -> Option<Config> {
    let pairs = output.lines().filter_map(|line| line.split_once('='));
    let values: BTreeMap<&str, &str> =
        pairs.map(|(key, value)| (key.trim(), value.trim())).collect();
    let value = |key| values.get(key).copied();
    Some(Config {
        name: value("ClusterName")?.to_owned(),
        controller: format!("{}:{}", value("SlurmctldHost[0]")?, value("SlurmctldPort")?),
        version: value("SLURM_VERSION").map(str::to_owned),
        requeue_codes: ["RequeueExit", "RequeueExitHold"]
            .into_iter()
            .filter_map(|key| value(key).and_then(super::present))
            .collect::<Vec<_>>()
            .join(","),
        booted_at: value("BOOT_TIME").and_then(super::time),
        has_accounting: value("AccountingStorageType").is_some_and(|t| t.ends_with("slurmdbd")),
        min_job_age: value("MinJobAge").and_then(|age| age.split(' ').next()?.parse().ok()),
        max_array_size: value("MaxArraySize").and_then(|size| size.parse().ok()).unwrap_or(0),
        has_submit_plugin: value("JobSubmitPlugins").and_then(super::present).is_some(),
        kills_invalid_dependencies: ["DependencyParameters", "SchedulerParameters"]
            .into_iter()
            .any(|key| value(key).is_some_and(|list| list.contains("kill_invalid_depend"))),
        hides_jobs: value("PrivateData")
            .is_some_and(|list| list.split(',').any(|item| item == "jobs")),
        mail_program: value("MailProg").and_then(super::present).map(str::to_owned),
        next_job_id: value("NEXT_JOB_ID").and_then(|id| id.parse().ok()),
        appends_output: value("JobFileAppend").is_some_and(|v| matches!(v, "1" | "yes" | "Yes")),
    })
}

/// Reads `sacctmgr show config`, which prints slurm.conf's settings and then slurmdbd's own.
pub fn database_hides_jobs(output: &str) -> Option<bool> {
    let (_, of_database) = output.split_once("SlurmDBD configuration")?;
    let mut pairs = of_database.lines().filter_map(|line| line.split_once('='));
    let (_, list) = pairs.find(|(key, _)| key.trim() == "PrivateData")?;
    Some(list.split(',').any(|item| item.trim() == "jobs"))
}

/// Reads `scontrol show federation`. Returns the federation's name and this controller's siblings,
/// if there is a federation.
pub fn federation(output: &str) -> Option<(String, Vec<String>)> {
    let values = |key| output.lines().filter_map(move |line| Some(line.strip_prefix(key)?.trim()));
    let siblings = values("Sibling:").filter_map(|line| Some(line.split_once(':')?.0.to_owned()));
    Some((values("Federation:").next()?.to_owned(), siblings.collect()))
}
