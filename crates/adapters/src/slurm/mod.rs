//! Slurm, from 22.05 on, through its own commands.

mod client;
pub(crate) mod examine;
mod shell;
mod submit;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_config::SlurmSettings;
use onequeue_model::advance::Instruction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::line::Score;
use onequeue_model::order::JobAction;
use onequeue_model::tasks::task_of;
use onequeue_model::text::last_words;
use onequeue_model::{Listing, NativeOption, Problem, Record, Row};
use onequeue_slurm_syntax::replies::{
    Delimiters, cluster, history, layout, messages, reasons, sacct, sprio, squeue,
};
use onequeue_slurm_syntax::sbatch;
use parking_lot::Mutex;

use self::client::Client;
use crate::{
    Adapter, AdapterError, Command, Description, JobUpdate, Launch, Lookup, Refusal, Runner, Shown,
    TrackedJob, cancel_waiting, random_id, read_aside,
};

/// Ids for one command: far below the limit on one argument's length.
const IDS_AT_ONCE: usize = 500;

/// The id of the whole job, given that of an array's task or of a heterogeneous job's part.
fn whole_of(native_id: &str) -> &str {
    native_id.split(['_', '+']).next().unwrap_or(native_id)
}

pub(crate) struct Slurm {
    client: Client,
    /// What scontrol last printed of the partitions and the reservations.
    plans: Mutex<Option<(String, String)>>,
}

impl Slurm {
    pub fn new(settings: SlurmSettings, runner: Runner) -> Self {
        Self::through(Client { settings, runner })
    }

    fn through(client: Client) -> Self {
        Self { client, plans: Mutex::default() }
    }

    /// `only` picks one member's rows out of a listing that has several.
    async fn squeue(
        client: &Client,
        scope: &[&str],
        only: Option<&str>,
    ) -> Result<Listing, AdapterError> {
        let (asked_at, marks) = (onequeue_clock::now(), Delimiters::new(&random_id()));
        let arguments = ["-a", "-t", "all", "--noconvert", "-O", &squeue::format(&marks)];
        let output = client.ask("squeue", &[scope, &arguments].concat()).await?;
        let only = only.map(str::to_owned);
        let parse = move || {
            squeue::parse(&output, &marks, only.as_deref())
                .map_err(|error| AdapterError(format!("squeue: {error}")))
        };
        let rows = read_aside(parse).await?;
        let mut listing = Listing::new(asked_at, rows.rows, rows.complete);
        listing.left_out = rows.left_out;
        Ok(listing)
    }

    /// The ended jobs that sacct lists with the arguments in `filter`.
    async fn ended_jobs(&self, filter: &[&str]) -> Result<Vec<Row>, AdapterError> {
        let marks = Delimiters::new(&random_id());
        let (format, mut arguments) = (history::format(&marks), filter.to_vec());
        arguments.extend(self.client.settings.cluster.is_none().then_some("--local"));
        arguments.extend(format.iter().map(String::as_str));
        let output = self.client.text("sacct", &arguments).await?;
        read_aside(move || Ok(history::parse(&output, &marks))).await
    }

    /// Its own jobs, narrowed by the arguments in `filter`.
    async fn own_jobs(&self, filter: &[&str]) -> Result<Listing, AdapterError> {
        let listing = Self::squeue(&self.client, &[&["--local"], filter].concat(), None).await;
        match (listing, &self.client.settings.cluster) {
            // -M needs the accounting database; a federation's view of its members does not. That
            // view drops a silent member without a word, so only a member with rows has answered.
            (Err(silence), Some(name)) if messages::lacked_database(&silence.0) => {
                let listing =
                    Self::squeue(&self.client.aimed_at(None), &["--sibling"], Some(name)).await;
                listing.ok().filter(|listing| !listing.rows().is_empty()).ok_or(silence)
            }
            (listing, _) => listing,
        }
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

    async fn describe(&self) -> Result<Description, AdapterError> {
        let (config, federation) = tokio::try_join!(
            self.client.text("scontrol", &["show", "config"]),
            self.client.text("scontrol", &["show", "federation"]),
        )?;
        let config = cluster::config(&config).ok_or_else(|| {
            AdapterError("scontrol: its answer is not a configuration".to_owned())
        })?;
        let (federation, siblings) = cluster::federation(&federation).unzip();
        Ok(Description {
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
            rewrites_jobs: config.has_submit_plugin,
            hides_jobs: config.hides_jobs,
            next_job_id: config.next_job_id.map(|id| id - id % 100_000),
            federation,
            siblings: siblings.unwrap_or_default(),
            ..Description::default()
        })
    }

    async fn survey(&self, full: bool) -> Result<ClusterLayout, AdapterError> {
        let (marks, known) = (Delimiters::new(&random_id()), self.plans.lock().clone());
        let plans = async {
            match known.filter(|_| !full) {
                Some(plans) => Ok(plans),
                None => tokio::try_join!(
                    self.client.text("scontrol", &["--local", "-o", "-a", "show", "partition"]),
                    self.client.text("scontrol", &["-o", "show", "reservation"]),
                ),
            }
        };
        let arguments = ["--local", "-a", "-N", "-O", &layout::nodes_format(&marks)];
        let (nodes, plans) = tokio::try_join!(self.client.text("sinfo", &arguments), plans)?;
        let layout = layout::parse(&nodes, &marks, &plans.0, &plans.1);
        *self.plans.lock() = Some(plans);
        layout.map_err(|error| AdapterError(format!("sinfo: {error}")))
    }

    async fn list(&self) -> Result<Listing, AdapterError> {
        self.own_jobs(&[]).await
    }

    async fn list_own(
        &self,
        _: &(dyn Fn() -> Vec<TrackedJob> + Sync),
    ) -> Result<Listing, AdapterError> {
        // For one user, squeue has the controller send only that user's jobs.
        let mut listing = self.own_jobs(&["--me"]).await?;
        listing.is_own_only = true;
        Ok(listing)
    }

    async fn list_anew(&self, native_ids: &[String]) -> Result<Option<Listing>, AdapterError> {
        let asked_at = onequeue_clock::now();
        let listing = match native_ids {
            [id] => match self.own_jobs(&["-j", whole_of(id)]).await {
                Err(AdapterError(why)) if messages::knows_no_such_job(&why) => {
                    Ok(Listing::new(asked_at, Vec::new(), true))
                }
                listing => listing,
            },
            // For several ids, squeue fetches all jobs anyway.
            _ => self.list().await,
        };
        listing.map(Some)
    }

    async fn submit(&self, launch: &Launch<'_>) -> Submitted {
        submit::submit(&self.client, launch).await
    }

    async fn tell(
        &self,
        what: &Instruction,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        let (mut refusals, narrows) = (Vec::new(), matches!(what, Instruction::KeepTo(_)));
        let only_waiting = *what == Instruction::CancelWaiting;
        // With a filter, the scancel of Slurm 22.05 takes one waiting task for all that wait with it.
        let mut direct = native_ids.to_vec();
        direct.retain(|id| !only_waiting || task_of(id).is_none());
        for ids in direct.chunks(if narrows { 1 } else { IDS_AT_ONCE }) {
            let (program, arguments) = match what {
                Instruction::Order(JobAction::Cancel) => ("scancel", ids.to_vec()),
                Instruction::CancelWaiting => {
                    ("scancel", [&["--quiet".into(), "--state=PENDING".into()], ids].concat())
                }
                Instruction::Order(verb) => ("scontrol", vec![verb.to_string(), ids.join(",")]),
                Instruction::KeepTo(members) => {
                    let (job, members) = (ids.concat(), members.join(","));
                    (
                        "scontrol",
                        vec!["update".into(), format!("job={job}"), format!("clusters={members}")],
                    )
                }
            };
            let output = self.client.run(program, arguments, Vec::new()).await?;
            // The next listing shows where a job has started that could no longer be narrowed.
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
            // That leaves single tasks, and copies on a sibling that scancel's merged view hides.
            let mut rest = native_ids.to_vec();
            rest.retain(|id| refusals.iter().all(|refusal| refusal.native_id != *id));
            refusals.extend(cancel_waiting::by_holding(self, &rest).await?);
        }
        Ok(refusals)
    }

    async fn account(&self, attempts: &[Lookup]) -> Result<Vec<Option<Record>>, AdapterError> {
        // Tasks that never started have one row for them all, found only by the array's id.
        let whole = attempts.iter().map(|attempt| whole_of(&attempt.native_id));
        let ids: Vec<&str> = whole.collect::<BTreeSet<_>>().into_iter().collect();
        let mut runs = Vec::new();
        for ids in ids.chunks(IDS_AT_ONCE) {
            let marks = Delimiters::new(&random_id());
            let (format, ids) = (sacct::format(&marks), ids.join(","));
            let mut arguments = vec!["--allusers", "-j", &ids];
            arguments.extend(self.client.settings.cluster.is_none().then_some("--local"));
            arguments.extend(format.iter().map(String::as_str));
            let parsed = sacct::parse(&self.client.ask("sacct", &arguments).await?, &marks);
            runs.extend(parsed.map_err(|error| AdapterError(format!("sacct: {error}")))?);
        }
        let mut by_id: HashMap<&str, Vec<&sacct::RunRecord>> = HashMap::new();
        for run in &runs {
            by_id.entry(&run.native_id).or_default().push(run);
        }
        let record = |attempt: &Lookup| {
            let (token, submitted) = (attempt.token.as_ref(), attempt.submitted.clone());
            let identity = sacct::Identity { uid: attempt.account.uid, token, submitted };
            sacct::last_record(by_id.get(attempt.native_id.as_str())?, &identity)
        };
        Ok(attempts.iter().map(record).collect())
    }

    async fn scores(&self) -> Result<Vec<Score>, AdapterError> {
        let config = self.client.text("scontrol", &["show", "config"]).await?;
        let Some(weights) = sprio::weights(&config) else { return Ok(Vec::new()) };
        let output = self.client.text("sprio", &["--local", "-o", sprio::FORMAT]).await?;
        sprio::parse(&output, weights).map_err(|error| AdapterError(format!("sprio: {error}")))
    }

    async fn show(&self) -> Result<Shown, AdapterError> {
        let (nodes, partitions, config) = tokio::try_join!(
            self.client.text("scontrol", &["--local", "-a", "-d", "show", "node"]),
            self.client.text("scontrol", &["--local", "-a", "show", "partition"]),
            self.client.text("scontrol", &["show", "config"]),
        )?;
        Ok(Shown { nodes, partitions, config })
    }

    async fn associations(&self, user: &str, format: &str) -> Result<String, AdapterError> {
        let (client, user) = (self.client.aimed_at(None), format!("user={user}"));
        client.text("sacctmgr", &["-nP", "show", "associations", format, "where", &user]).await
    }

    async fn addresses(&self, nodes: &[String]) -> Result<Vec<Vec<String>>, AdapterError> {
        let list = onequeue_slurm_syntax::hostlist::compress(nodes.iter().map(String::as_str));
        let listed =
            self.client.text("sinfo", &["--local", "-ahN", "-n", &list, "-o", "%N %n %o"]).await?;
        let names_of = |node: &String| {
            let line = listed.lines().find(|it| it.split(' ').next() == Some(node));
            line.unwrap_or(node).split_whitespace().map(str::to_owned).collect()
        };
        Ok(nodes.iter().map(names_of).collect())
    }

    async fn recall(&self, native_id: &str) -> Result<Vec<Row>, AdapterError> {
        self.ended_jobs(&["--allusers", "-j", native_id]).await
    }

    async fn accounting_hides_jobs(&self) -> Result<bool, AdapterError> {
        let config = self.client.aimed_at(None).text("sacctmgr", &["show", "config"]).await?;
        cluster::database_hides_jobs(&config).ok_or_else(|| {
            AdapterError("sacctmgr: its answer lacks slurmdbd's settings".to_owned())
        })
    }

    async fn ended_since(
        &self,
        since: Timestamp,
        users: Option<&[String]>,
    ) -> Result<Vec<Row>, AdapterError> {
        // A relative time needs no time zone. It is rounded up.
        let seconds = onequeue_clock::wall().duration_since(since).as_secs().max(0) + 1;
        let users =
            users.map_or("--allusers".into(), |users| format!("--user={}", users.join(",")));
        self.ended_jobs(&[&users, &format!("--starttime=now-{seconds}")]).await
    }

    async fn amend(&self, native_id: &str, what: &JobUpdate) -> Result<bool, AdapterError> {
        let (program, words) = match what {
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
        };
        self.client
            .ask(program, &words.iter().map(String::as_str).collect::<Vec<_>>())
            .await
            .map(|_| true)
    }

    async fn shell(&self, native_id: &str, node: &str, dir: &str) -> Result<Command, AdapterError> {
        shell::command(&self.client, native_id, node, dir).await
    }

    fn stated_end(&self, messages: &str) -> Option<Record> {
        messages::stated_end(messages)
    }

    fn explain(&self, reason: &str) -> Option<&'static str> {
        reasons::read(reason).1
    }

    fn sibling(&self, name: &str) -> Option<Arc<dyn Adapter>> {
        Some(Arc::new(Self::through(self.client.aimed_at(Some(name)))))
    }
}
