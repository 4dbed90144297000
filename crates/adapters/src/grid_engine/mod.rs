//! One cell of Grid Engine, through its own commands.

mod cell;
mod deletions;
mod details;
pub(crate) mod fuzz;
mod name;
mod qacct;
mod qstat;
mod queues;
mod resources;
mod submit;
mod usage;
mod xml;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_config::{Commands, GridEngineKeys};
use onequeue_doctor::evidence::{Host, Slurm};
use onequeue_exec::Runner;
use onequeue_model::control::JobAction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::lifecycle::CommandKind;
use onequeue_model::{Listing, NativeOption, Problem, Record, Resources};
use parking_lot::Mutex;

use self::cell::Cell;
use self::details::Details;
use self::qstat::Entry;
use crate::capabilities::{Accounting, AccountingQuery, Diagnostics, UsageRecords};
use crate::error::parse_blocking;
use crate::qsub::options::{Syntax, is_plain};
use crate::qsub::{Client, Phrases, error_message};
use crate::{
    Adapter, AdapterError, ListQuery, Refusal, SchedulerInfo, SubmitRequest, cancel_waiting,
};

/// The most ids for one command. The details of more jobs than this are requested with `*`.
const IDS_AT_ONCE: usize = 500;
/// The values for `qstat -u`. qstat itself replaces `$user` with the name of the user who asks.
const ALL_USERS: &str = "*";
const OWN_USER: &str = "$user";
/// Each parallel environment takes two commands to read, and they rarely change.
const ENVIRONMENTS_KEPT: Duration = Duration::from_secs(600);
/// The variables that choose a cell.
const CELL_VARIABLES: [&str; 4] = ["SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_CLUSTER_NAME"];

const SYNTAX: Syntax = Syntax {
    own_option: "sge",
    reserved: "-@ -b -C -clear -clearp -cwd -e -h -help -i -j -N -now -o -S -sync -t -terse -V -verify -w -wd",
    without_value: "-hard -notify -soft",
    with_two_values: "-pe",
    joins_values: false,
};

const PHRASES: Phrases = Phrases {
    communication_failure: &[
        "commlib error",
        "unable to send message to qmaster",
        "unable to contact qmaster",
        "failed receiving gdi",
        "reading answer list",
    ],
    temporary_refusal: &["jobs are allowed per"],
    rejection: &["Unable to run job", "qsub: "],
    // An array's id is followed by its range.
    id_in: |line| {
        let is_reply = line.bytes().all(|byte| byte.is_ascii_digit() || b".-:".contains(&byte));
        let (id, range) = line.split_once('.').unwrap_or((line, ":"));
        (is_reply && range.contains(':') && id.parse::<u64>().is_ok()).then_some(id)
    },
};

pub(crate) struct GridEngine {
    name: String,
    client: Client,
    keys: GridEngineKeys,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    cell: Cell,
    environments_read: Option<Instant>,
    /// By job number, the job's fingerprint in the listing for which its details were read.
    fingerprints: HashMap<String, u64>,
    details: HashMap<String, Details>,
    /// The native ids that took up slots in the latest listing.
    running_ids: HashSet<String>,
    lists_own_only: bool,
}

/// Returns a hash for each job number. It changes whenever the job's details may have changed, or
/// the number has gone to another job.
fn fingerprints(entries: &[Entry], now: Timestamp) -> HashMap<String, u64> {
    let mut hashers = HashMap::<_, DefaultHasher>::new();
    for entry in entries {
        (entry, entry.age_class(now)).hash(hashers.entry(&entry.number).or_default());
    }
    hashers.into_iter().map(|(number, hasher)| (number.clone(), hasher.finish())).collect()
}

/// Returns the line of `said` that refuses a control request for one job. `id` is in Grid Engine's
/// own form.
fn refusal_of(id: &str, said: &str) -> Option<String> {
    let names_it = |line: &&str| line.split([' ', '"']).any(|word| word == id);
    let refuses = |line: &&str| {
        ["denied", "permission", "privileges", "not rerunable"]
            .iter()
            .any(|phrase| line.contains(phrase))
    };
    // The next listing will show that a job is gone.
    let mut lines = said.lines().filter(|line| !line.contains("does not exist"));
    lines.find(|line| names_it(line) && refuses(line)).map(str::to_owned)
}

impl GridEngine {
    pub fn new(name: &str, commands: &Commands, keys: &GridEngineKeys, runner: Runner) -> Self {
        // A cluster file that names its cell must not inherit the port of the cell in the daemon's
        // environment.
        let is_explicit = ["SGE_CELL", "SGE_QMASTER_PORT"]
            .iter()
            .any(|variable| commands.env.contains_key(*variable));
        let inherited: &[&str] = if is_explicit { &["SGE_ROOT"] } else { &CELL_VARIABLES };
        let client = Client { commands: commands.clone(), inherited, runner };
        Self { name: name.to_owned(), client, keys: keys.clone(), cache: Mutex::default() }
    }

    /// Returns the parallel environments with their allocation rules: those that the cluster file
    /// names, or else all that some queue offers.
    async fn environments(&self) -> Result<Vec<(String, String)>, AdapterError> {
        let mut names = self.keys.parallel_environments.clone();
        if names.is_empty() {
            let listed = self.query_list("qconf", &["-spl"]).await?;
            for name in listed.lines().filter(|line| is_plain(line)) {
                let queues = self.query_list("qselect", &["-pe", name]).await.ok();
                names.extend(
                    queues.is_none_or(|queues| queues.contains('@')).then(|| name.to_owned()),
                );
            }
        }
        let mut environments = Vec::new();
        for name in names {
            let settings = self.query_list("qconf", &["-sp", &name]).await?;
            let rule = cell::setting(&settings, "allocation_rule");
            environments.extend(rule.map(|rule| (name, rule.to_owned())));
        }
        Ok(environments)
    }

    /// Runs a query that exits with an error when it has nothing to list.
    async fn query_list(&self, program: &str, arguments: &[&str]) -> Result<String, AdapterError> {
        let output = self.client.run(program, arguments).await?;
        match PHRASES.is_communication_failure(&output) {
            true => Err(AdapterError(error_message(program, &output))),
            false => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        }
    }

    async fn details_of(&self, numbers: &[&str]) -> Result<HashMap<String, Details>, AdapterError> {
        let which = match numbers.len() {
            0 => return Ok(HashMap::new()),
            1..=IDS_AT_ONCE => numbers.join(","),
            _ => "*".to_owned(),
        };
        let output = self.client.query("qstat", &["-xml", "-j", &which]).await?;
        parse_blocking(move || details::parse(&output)).await
    }

    /// Runs a control command, and returns its stdout and stderr, which hold any refusals.
    async fn run_control(&self, command: &[&str], ids: &[String]) -> Result<String, AdapterError> {
        let Some((program, options)) = command.split_first() else { return Ok(String::new()) };
        let words: Vec<_> = options.iter().copied().chain(ids.iter().map(String::as_str)).collect();
        let output = self.client.run(program, &words).await?;
        if output.code != Some(0) && PHRASES.is_communication_failure(&output) {
            return Err(AdapterError(error_message(program, &output)));
        }
        Ok(format!("{}\n{}", String::from_utf8_lossy(&output.stdout), output.stderr))
    }

    async fn qacct(&self, arguments: &[&str]) -> Result<String, AdapterError> {
        let output = self.client.run("qacct", arguments).await?;
        // The accounting file is created only when the cell's first job ends.
        let has_none = output.stderr.lines().any(|line| {
            line.ends_with("accounting: No such file or directory")
                || (line.starts_with("error: job ") && line.ends_with(" not found"))
        });
        if output.code != Some(0) && !has_none {
            return Err(AdapterError(error_message("qacct", &output)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// `users` is the value for `qstat -u`.
    async fn list_for(&self, users: &'static str) -> Result<Listing, AdapterError> {
        let asked_at = onequeue_clock::now();
        let output = self.client.query("qstat", &["-xml", "-r", "-s", "a", "-u", users]).await?;
        let entries = parse_blocking(move || qstat::parse(&output)).await?;
        let fingerprints = fingerprints(&entries.each, onequeue_clock::wall());
        let mut details = {
            let mut cache = self.cache.lock();
            let mut known = std::mem::take(&mut cache.details);
            known.retain(|number, _| {
                fingerprints.contains_key(number)
                    && cache.fingerprints.get(number) == fingerprints.get(number)
            });
            known
        };
        let new = fingerprints.keys().filter(|number| !details.contains_key(*number));
        let read = self.details_of(&new.map(String::as_str).collect::<Vec<_>>()).await;
        let failure = read.map(|read| details.extend(read)).err().map(|failure| failure.0);

        let running_ids = entries.each.iter().filter_map(Entry::running_id).collect();
        let rows =
            move || Ok((qstat::listing(entries, &details, failure.as_deref(), asked_at), details));
        let (mut listing, details) = parse_blocking(rows).await?;
        let mut cache = self.cache.lock();
        (cache.fingerprints, cache.details, cache.running_ids) =
            (fingerprints, details, running_ids);
        listing.is_own_only = users == OWN_USER;
        cache.lists_own_only = listing.is_own_only;
        Ok(listing)
    }
}

/// qacct reads its whole file for any query, so one query serves all the attempts.
fn qacct_arguments(attempts: &[AccountingQuery]) -> Option<Vec<String>> {
    let numbers: BTreeSet<_> =
        attempts.iter().filter_map(|attempt| attempt.native_id.split('_').next()).collect();
    if numbers.len() == 1 {
        return Some(vec!["-j".to_owned(), (*numbers.first()?).to_owned()]);
    }
    let since = attempts.iter().map(|attempt| *attempt.submitted.start()).min()?;
    let mut arguments = vec!["-b".to_owned(), since.strftime("%Y%m%d%H%M").to_string()];
    let owner = &attempts.first()?.owner.name;
    if attempts.iter().all(|attempt| attempt.owner.name == *owner) {
        arguments.extend(["-o".to_owned(), owner.clone()]);
    }
    arguments.push("-j".to_owned());
    Some(arguments)
}

#[async_trait]
impl Adapter for GridEngine {
    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        SYNTAX.check(options).map(|()| Vec::new())
    }

    fn check_resources(
        &self,
        asked: &Resources,
        options: &[NativeOption],
        scheduler: &SchedulerInfo,
    ) -> Result<(), Problem> {
        self.scheduling_options(asked, options, scheduler).map(drop)
    }

    fn own_option(&self) -> Option<&'static str> {
        Some(SYNTAX.own_option)
    }

    async fn describe(&self) -> Result<SchedulerInfo, AdapterError> {
        let (configuration, complexes, host, help) = tokio::try_join!(
            self.client.query("qconf", &["-sconf"]),
            self.client.query("qconf", &["-sc"]),
            self.query_list("qconf", &["-sss"]),
            self.query_list("qstat", &["-help"]),
        )?;
        let setting = |key| cell::setting(&configuration, key);
        let max_tasks = setting("max_aj_tasks").and_then(|text| text.parse::<u32>().ok());
        let max_tasks = max_tasks
            .ok_or_else(|| AdapterError("qconf: its answer is not a configuration".into()))?;
        let read_at = self.cache.lock().environments_read;
        if read_at.is_none_or(|at| at.elapsed() > ENVIRONMENTS_KEPT) {
            let environments = self.environments().await?;
            let mut cache = self.cache.lock();
            (cache.cell.environments, cache.environments_read) =
                (environments, Some(Instant::now()));
        }
        let mut cache = self.cache.lock();
        cache.cell.resources = cell::resources(&complexes);
        cache.cell.shortcuts = cell::shortcuts(&complexes);

        let variable = |name: &str| self.client.commands.env.get(name).map(String::as_str);
        let host = host.lines().last().unwrap_or_default();
        let root = variable("SGE_ROOT");
        let version = help.lines().take_while(|line| !line.starts_with("usage:")).last();
        let lag = cell::accounting_lag(&configuration);
        Ok(SchedulerInfo {
            name: variable("SGE_CELL").unwrap_or("default").to_owned(),
            controller: format!("sge:{host}:{:?}:{root:?}", variable("SGE_QMASTER_PORT")),
            version: version.and_then(|line| Some(line.split_once(' ')?.1.to_owned())),
            has_accounting: lag.is_some(),
            accounting_has_gaps: true,
            accounting_lag_seconds: lag.unwrap_or(0),
            max_array_size: if max_tasks == 0 { u32::MAX } else { max_tasks },
            arrays_are_ranges: true,
            rewrites_jobs: setting("jsv_url").is_some_and(|url| !url.eq_ignore_ascii_case("none")),
            adapter_state: serde_json::to_value(&cache.cell).unwrap_or_default(),
            ..SchedulerInfo::default()
        })
    }

    async fn nodes(&self, _full: bool) -> Result<ClusterLayout, AdapterError> {
        let (cell, running_ids, users) = {
            let cache = self.cache.lock();
            // The running jobs are compared with the last listing, so they must be those of the
            // same users.
            let users = if cache.lists_own_only { OWN_USER } else { ALL_USERS };
            (cache.cell.clone(), cache.running_ids.clone(), users)
        };
        let keys = self.keys.clone();
        let wanted = queues::wanted(&cell, &self.keys);
        let output =
            self.client.query("qstat", &["-xml", "-F", &wanted, "-s", "rs", "-u", users]).await?;
        parse_blocking(move || queues::parse(&output, &cell, &keys, &running_ids)).await
    }

    async fn list(&self, query: ListQuery<'_>) -> Result<Listing, AdapterError> {
        self.list_for(if query.own_only { OWN_USER } else { ALL_USERS }).await
    }

    async fn submit(&self, submit: &SubmitRequest<'_>) -> Submitted {
        self.send(submit)
            .await
            .unwrap_or_else(|problem| Submitted::Rejected(format!("it {}", problem.message)))
    }

    async fn control(
        &self,
        instruction: &CommandKind,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        let commands: &[&[&str]] = match instruction {
            CommandKind::Apply(JobAction::Cancel) => &[&["qdel"]],
            CommandKind::Apply(JobAction::Hold) => &[&["qhold"]],
            // A job in the error state counts as held. After qrls, an error could be a new one.
            CommandKind::Apply(JobAction::Release) => &[&["qmod", "-cj"], &["qrls"]],
            CommandKind::Apply(JobAction::Requeue) => &[&["qmod", "-rj"]],
            CommandKind::CancelWaiting => {
                return cancel_waiting::by_holding(self, native_ids).await;
            }
            CommandKind::KeepTo(_) | CommandKind::Unpark(_) => &[],
        };
        let mut refusals = Vec::new();
        for native_ids in native_ids.chunks(IDS_AT_ONCE) {
            let ids: Vec<String> = native_ids.iter().map(|id| id.replace('_', ".")).collect();
            let mut said = String::new();
            for command in commands {
                said += &self.run_control(command, &ids).await?;
            }
            refusals.extend(native_ids.iter().zip(&ids).filter_map(|(native_id, id)| {
                let why =
                    refusal_of(id, &said).or_else(|| refusal_of(id.split_once('.')?.0, &said));
                Some(Refusal { native_id: native_id.clone(), why: why? })
            }));
        }
        Ok(refusals)
    }

    fn accounting(&self) -> Option<&dyn Accounting> {
        Some(self)
    }

    fn usage_records(&self) -> Option<&dyn UsageRecords> {
        Some(self)
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        Some(self)
    }
}

#[async_trait]
impl Accounting for GridEngine {
    async fn final_records(
        &self,
        attempts: &[AccountingQuery],
    ) -> Result<Vec<Option<Record>>, AdapterError> {
        let Some(arguments) = qacct_arguments(attempts) else { return Ok(Vec::new()) };
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let text = self.qacct(&arguments).await?;
        let wanted = attempts.to_vec();
        let read = parse_blocking(move || {
            let runs = qacct::parse(&text);
            Ok(wanted
                .iter()
                .map(|attempt| qacct::last_record(runs.get(&attempt.native_id)?, attempt))
                .collect())
        });
        let mut records: Vec<Option<Record>> = read.await?;
        deletions::check(&self.client, attempts, &mut records).await?;
        Ok(records)
    }
}

#[async_trait]
impl Diagnostics for GridEngine {
    async fn probe(&self) -> (Host, Option<Slurm>) {
        (self.client.probe_host(&["qsub", "qstat", "qdel", "qconf", "qacct"]).await, None)
    }
}

#[cfg(test)]
mod tests;
