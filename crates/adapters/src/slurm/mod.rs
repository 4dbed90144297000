//! Slurm, from 22.05 on, through its own commands.

mod accounting;
mod client;
mod diagnostics;
mod environment;
mod listing;
mod node;
mod node_access;
mod submit;
mod usage;
#[cfg(test)]
mod wrapper_tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use onequeue_config::SlurmSettings;
use onequeue_exec::Runner;
use onequeue_model::control::JobAction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::lifecycle::CommandKind;
use onequeue_model::queue_order::Score;
use onequeue_model::text::last_words;
use onequeue_model::{Listing, NativeId, NativeOption, Problem, Record};
use onequeue_slurm_syntax::replies::{Delimiters, cluster, layout, messages, reasons, sprio};
use onequeue_slurm_syntax::sbatch;
use onequeue_spool::random_id;
use parking_lot::Mutex;

use self::client::Client;
use self::listing::Filter;
use crate::capabilities::{
    Accounting, Diagnostics, FairShare, Federation, History, Inventory, InventoryText, JobUpdate,
    JobUpdates, Messages, NodeAccess, Priorities, UsageRecords,
};
use crate::{
    Adapter, AdapterError, ListQuery, Refusal, SchedulerInfo, SubmitRequest, cancel_waiting,
};

/// The most ids for one command, which stays far below the limit on an argument's length.
const IDS_AT_ONCE: usize = 500;

/// The id of the whole job, given that of an array's task or of a heterogeneous job's part.
fn whole_of(native_id: &str) -> &str {
    native_id.split(['_', '+']).next().unwrap_or(native_id)
}

/// Returns a list of ids in which each array's tasks are one item, which Slurm changes in one call.
fn with_task_ranges(native_ids: &[String]) -> String {
    let mut tasks = BTreeMap::<&str, Vec<u32>>::new();
    for id in native_ids {
        tasks.entry(whole_of(id)).or_default().extend(NativeId::from(id.as_str()).task_index());
    }
    let item = |(whole, mut indices): (&str, Vec<u32>)| {
        indices.sort_unstable();
        let list: Vec<String> = indices.iter().map(u32::to_string).collect();
        if list.is_empty() { whole.to_owned() } else { format!("{whole}_[{}]", list.join(",")) }
    };
    tasks.into_iter().map(item).collect::<Vec<_>>().join(",")
}

pub(crate) struct Slurm {
    client: Client,
    /// What scontrol last printed of the partitions and the reservations.
    partitions_and_reservations: Mutex<Option<(String, String)>>,
}

impl Slurm {
    pub fn new(settings: SlurmSettings, runner: Runner) -> Self {
        Self::through(Client { settings, runner })
    }

    fn through(client: Client) -> Self {
        Self { client, partitions_and_reservations: Mutex::default() }
    }
}

#[async_trait]
impl Adapter for Slurm {
    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        let unknown = options.iter().filter(|option| !sbatch::is_known(&option.name));
        let warn = |option: &NativeOption| {
            let message = format!("--{} is not one of sbatch's usual options", option.name);
            let hint = "it is passed on as it is; check its spelling unless your site adds it";
            Problem::new(message, hint).at(&option.place)
        };
        Ok(unknown.map(warn).collect())
    }

    fn is_slurm(&self) -> bool {
        true
    }

    async fn option_takes_value(&self, name: &str) -> bool {
        // Without a script, sbatch submits nothing.
        let arguments = vec!["--test-only".to_owned(), format!("--{name}")];
        let output = self.client.run("sbatch", arguments, Vec::new()).await;
        output.is_ok_and(|output| output.stderr.contains("requires an argument"))
    }

    async fn describe(&self) -> Result<SchedulerInfo, AdapterError> {
        let (config, federation) = tokio::try_join!(
            self.client.text("scontrol", &["show", "config"]),
            self.client.text("scontrol", &["show", "federation"]),
        )?;
        let config = cluster::config(&config).ok_or_else(|| {
            AdapterError("scontrol: its answer is not a configuration".to_owned())
        })?;
        let (federation, siblings) = cluster::federation(&federation).unzip();
        Ok(SchedulerInfo {
            name: config.name,
            controller: config.controller,
            makes_output_directories: config.version.as_deref() >= Some("23.02"),
            version: config.version,
            booted_at: config.booted_at,
            requeue_codes: config.requeue_codes,
            has_accounting: config.has_accounting,
            lists_ended_seconds: config
                .min_job_age
                .map_or(0, |s| if s == 0 { u32::MAX } else { s }),
            appends_output: config.appends_output,
            max_array_size: config.max_array_size,
            keeps_hopeless_jobs: !config.kills_invalid_dependencies,
            rewrites_jobs: config.has_submit_plugin,
            hides_jobs: config.hides_jobs,
            mail_program: config.mail_program,
            next_job_id: config.next_job_id.map(|id| id - id % 100_000),
            federation,
            siblings: siblings.unwrap_or_default(),
            ..SchedulerInfo::default()
        })
    }

    async fn nodes(&self, full: bool) -> Result<ClusterLayout, AdapterError> {
        let marks = Delimiters::new(&random_id());
        let known = self.partitions_and_reservations.lock().clone();
        let partitions_and_reservations = async {
            match known.filter(|_| !full) {
                Some(partitions_and_reservations) => Ok(partitions_and_reservations),
                None => tokio::try_join!(
                    self.client.text("scontrol", &["--local", "-o", "-a", "show", "partition"]),
                    self.client.text("scontrol", &["-o", "show", "reservation"]),
                ),
            }
        };
        let arguments = ["--local", "-a", "-N", "-O", &layout::nodes_format(&marks)];
        let (nodes, partitions_and_reservations) =
            tokio::try_join!(self.client.text("sinfo", &arguments), partitions_and_reservations)?;
        let layout = layout::parse(
            &nodes,
            &marks,
            &partitions_and_reservations.0,
            &partitions_and_reservations.1,
        );
        *self.partitions_and_reservations.lock() = Some(partitions_and_reservations);
        layout.map_err(|error| AdapterError(format!("sinfo: {error}")))
    }

    async fn list(&self, query: ListQuery<'_>) -> Result<Listing, AdapterError> {
        let filter = if query.own_only { Filter::Mine } else { Filter::All };
        let mut listing = listing::own_jobs(&self.client, filter).await?;
        listing.is_own_only = query.own_only;
        Ok(listing)
    }

    async fn list_by_id(&self, native_ids: &[String]) -> Result<Option<Listing>, AdapterError> {
        let asked_at = onequeue_clock::now();
        let listing = match native_ids {
            [id] => match listing::own_jobs(&self.client, Filter::Id(whole_of(id))).await {
                Err(AdapterError(why)) if messages::knows_no_such_job(&why) => {
                    Ok(Listing::new(asked_at, Vec::new(), true))
                }
                listing => listing,
            },
            // For several ids, squeue fetches all jobs anyway.
            _ => self.list(ListQuery::ALL).await,
        };
        listing.map(Some)
    }

    async fn submit(&self, submit: &SubmitRequest<'_>) -> Submitted {
        submit::submit(&self.client, submit).await
    }

    async fn control(
        &self,
        instruction: &CommandKind,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        let mut refusals = Vec::new();
        let narrows = matches!(instruction, CommandKind::KeepTo(_));
        let only_waiting = *instruction == CommandKind::CancelWaiting;
        // Given a filter and one waiting task, the scancel of Slurm 22.05 cancels all tasks that
        // wait with that task.
        let mut direct = native_ids.to_vec();
        direct.retain(|id| !only_waiting || NativeId::from(id.as_str()).task_index().is_none());
        for ids in direct.chunks(if narrows { 1 } else { IDS_AT_ONCE }) {
            let (program, arguments) = match instruction {
                CommandKind::Apply(JobAction::Cancel) => ("scancel", ids.to_vec()),
                CommandKind::CancelWaiting => {
                    ("scancel", [&["--quiet".into(), "--state=PENDING".into()], ids].concat())
                }
                CommandKind::Apply(action) => ("scontrol", vec![action.to_string(), ids.join(",")]),
                CommandKind::Unpark(begin) => {
                    let begin = begin.map_or("now".to_owned(), |second| format!("uts{second}"));
                    let jobs = format!("jobid={}", with_task_ranges(ids));
                    ("scontrol", vec!["update".into(), jobs, format!("starttime={begin}")])
                }
                CommandKind::KeepTo(members) => {
                    let job = ids.concat();
                    let members = members.join(",");
                    (
                        "scontrol",
                        vec!["update".into(), format!("job={job}"), format!("clusters={members}")],
                    )
                }
            };
            let output = self.client.run(program, arguments, Vec::new()).await?;
            // A job that has started can no longer be restricted. The next listing shows where it
            // runs.
            if output.code == Some(0) || (narrows && output.stderr.contains("no longer pending")) {
                continue;
            }
            if output.code.is_none() || messages::is_communication_failure(&output.stderr) {
                return Err(AdapterError(last_words(&output.stderr)));
            }
            refusals.extend(ids.iter().filter_map(|id| {
                let why = messages::refusal_of(id, &output.stderr, ids.len() == 1)?;
                Some(Refusal { native_id: id.clone(), why })
            }));
        }
        if only_waiting {
            // Single tasks remain, and so do attempts on a sibling that scancel's merged view
            // hides.
            let mut rest = native_ids.to_vec();
            rest.retain(|id| refusals.iter().all(|refusal| refusal.native_id != *id));
            refusals.extend(cancel_waiting::by_holding(self, &rest).await?);
        }
        Ok(refusals)
    }

    fn accounting(&self) -> Option<&dyn Accounting> {
        Some(self)
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self)
    }

    fn usage_records(&self) -> Option<&dyn UsageRecords> {
        Some(self)
    }

    fn fair_share(&self) -> Option<&dyn FairShare> {
        Some(self)
    }

    fn inventory(&self) -> Option<&dyn Inventory> {
        Some(self)
    }

    fn priorities(&self) -> Option<&dyn Priorities> {
        Some(self)
    }

    fn federation(&self) -> Option<&dyn Federation> {
        Some(self)
    }

    fn job_updates(&self) -> Option<&dyn JobUpdates> {
        Some(self)
    }

    fn messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        Some(self)
    }

    fn node_access(&self) -> &dyn NodeAccess {
        self
    }
}

#[async_trait]
impl Inventory for Slurm {
    async fn show(&self) -> Result<InventoryText, AdapterError> {
        let (nodes, partitions, config) = tokio::try_join!(
            self.client.text("scontrol", &["--local", "-a", "-d", "show", "node"]),
            self.client.text("scontrol", &["--local", "-a", "show", "partition"]),
            self.client.text("scontrol", &["show", "config"]),
        )?;
        Ok(InventoryText { nodes, partitions, config })
    }

    fn has_associations(&self) -> bool {
        true
    }

    async fn associations(&self, user: &str, format: &str) -> Result<String, AdapterError> {
        let client = self.client.for_cluster(None);
        let user = format!("user={user}");
        client.text("sacctmgr", &["-nP", "show", "associations", format, "where", &user]).await
    }
}

#[async_trait]
impl Priorities for Slurm {
    async fn scores(&self) -> Result<Vec<Score>, AdapterError> {
        let config = self.client.text("scontrol", &["show", "config"]).await?;
        let Some(weights) = sprio::weights(&config) else { return Ok(Vec::new()) };
        let output = self.client.text("sprio", &["--local", "-o", sprio::FORMAT]).await?;
        sprio::parse(&output, weights).map_err(|error| AdapterError(format!("sprio: {error}")))
    }
}

impl Federation for Slurm {
    fn sibling(&self, name: &str) -> Arc<dyn Adapter> {
        Arc::new(Self::through(self.client.for_cluster(Some(name))))
    }
}

#[async_trait]
impl JobUpdates for Slurm {
    async fn update(&self, native_id: &str, update: &JobUpdate) -> Result<(), AdapterError> {
        let (program, words) = match update {
            JobUpdate::Signal(name, reach) => {
                let reach = (*reach != "steps").then(|| format!("--{reach}"));
                (
                    "scancel",
                    [format!("--signal={name}"), native_id.to_owned()]
                        .into_iter()
                        .chain(reach)
                        .collect(),
                )
            }
            JobUpdate::Update(words) => (
                "scontrol",
                [&["update".into(), format!("jobid={native_id}")], &words[..]].concat(),
            ),
            // Slurm takes a limit that names one task, and does nothing with it.
            JobUpdate::Throttle(limit) => (
                "scontrol",
                vec![
                    "update".into(),
                    format!("jobid={}", whole_of(native_id)),
                    format!("arraytaskthrottle={}", limit.unwrap_or(0)),
                ],
            ),
        };
        match self
            .client
            .query(program, &words.iter().map(String::as_str).collect::<Vec<_>>())
            .await
        {
            // Slurm sets the limit, and then complains of each task that has ended.
            Err(why)
                if matches!(update, JobUpdate::Throttle(_))
                    && why.0.contains("already finished") =>
            {
                Ok(())
            }
            answer => answer.map(drop),
        }
    }
}

impl Messages for Slurm {
    fn stated_end(&self, messages: &str) -> Option<Record> {
        messages::stated_end(messages)
    }

    fn explain(&self, reason: &str) -> Option<&'static str> {
        reasons::read(reason).1
    }
}
