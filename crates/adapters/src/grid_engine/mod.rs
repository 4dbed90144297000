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
mod xml;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_config::{Commands, GridEngineKeys};
use onequeue_doctor::evidence::{Host, Slurm};
use onequeue_exec::Runner;
use onequeue_model::advance::Instruction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::order::JobAction;
use onequeue_model::{Listing, NativeOption, Problem, Record, Resources};
use parking_lot::Mutex;

use self::cell::Cell;
use self::details::Details;
use self::qstat::Entry;
use crate::capabilities::{Accounting, AccountingQuery, Diagnostics};
use crate::error::parse_blocking;
use crate::qsub::options::{Syntax, is_plain};
use crate::qsub::{Client, Phrases, complaint};
use crate::{
    Adapter, AdapterError, ListQuery, Refusal, SchedulerInfo, SubmitRequest, cancel_waiting,
};

/// Ids for one command. The details of more jobs than this are asked for with `*`.
const IDS_AT_ONCE: usize = 500;
/// For `qstat -u`, which itself puts the name of the user who asks in place of `$user`.
const ALL_USERS: &str = "*";
const OWN_USER: &str = "$user";
/// Each parallel environment takes two commands to read, and they rarely change.
const ENVIRONMENTS_KEPT: Duration = Duration::from_secs(600);
/// The variables that choose a cell.
const AIMS: [&str; 4] = ["SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_CLUSTER_NAME"];

const SYNTAX: Syntax = Syntax {
    own_option: "sge",
    reserved: "-@ -b -C -clear -clearp -cwd -e -h -help -i -j -N -now -o -S -sync -t -terse -V -verify -w -wd",
    without_value: "-hard -notify -soft",
    with_two_values: "-pe",
    joins_values: false,
};

const PHRASES: Phrases = Phrases {
    astray: &[
        "commlib error",
        "unable to send message to qmaster",
        "unable to contact qmaster",
        "failed receiving gdi",
        "reading answer list",
    ],
    for_now: &["jobs are allowed per"],
    verdict: &["Unable to run job", "qsub: "],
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
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    cell: Cell,
    environments_read: Option<Instant>,
    /// By job number: how the job looked in the listing for which its details were read.
    looks: HashMap<String, u64>,
    details: HashMap<String, Details>,
    /// The native ids that took up slots in the latest listing.
    occupants: HashSet<String>,
    lists_own_only: bool,
}

/// Differs whenever a job's details may have, or its number has gone to another job.
fn looks(entries: &[Entry], now: Timestamp) -> HashMap<String, u64> {
    let mut hashers = HashMap::<_, DefaultHasher>::new();
    for entry in entries {
        (entry, entry.age_class(now)).hash(hashers.entry(&entry.number).or_default());
    }
    hashers.into_iter().map(|(number, hasher)| (number.clone(), hasher.finish())).collect()
}

/// The line in which a command refuses its order for one job. `id` is as Grid Engine writes it.
fn refusal_of(id: &str, said: &str) -> Option<String> {
    let names_it = |line: &&str| line.split([' ', '"']).any(|word| word == id);
    let refuses = |line: &&str| {
        ["denied", "permission", "privileges", "not rerunable"].iter().any(|it| line.contains(it))
    };
    // The next listing will show that a job is gone.
    let mut lines = said.lines().filter(|line| !line.contains("does not exist"));
    lines.find(|line| names_it(line) && refuses(line)).map(str::to_owned)
}

impl GridEngine {
    pub fn new(name: &str, commands: &Commands, keys: &GridEngineKeys, runner: Runner) -> Self {
        // A file that chooses its cell must not get the port of the cell that the daemon began in.
        let is_aimed =
            ["SGE_CELL", "SGE_QMASTER_PORT"].iter().any(|it| commands.env.contains_key(*it));
        let inherited: &[&str] = if is_aimed { &["SGE_ROOT"] } else { &AIMS };
        let client = Client { commands: commands.clone(), inherited, runner };
        Self { name: name.to_owned(), client, keys: keys.clone(), memory: Mutex::default() }
    }

    /// The file's parallel environments, or else all that some queue offers.
    async fn environments(&self) -> Result<Vec<(String, String)>, AdapterError> {
        let mut names = self.keys.parallel_environments.clone();
        if names.is_empty() {
            let listed = self.ask_unless_none("qconf", &["-spl"]).await?;
            for name in listed.lines().filter(|line| is_plain(line)) {
                let queues = self.ask_unless_none("qselect", &["-pe", name]).await.ok();
                names.extend(queues.is_none_or(|it| it.contains('@')).then(|| name.to_owned()));
            }
        }
        let mut environments = Vec::new();
        for name in names {
            let settings = self.ask_unless_none("qconf", &["-sp", &name]).await?;
            let rule = cell::setting(&settings, "allocation_rule");
            environments.extend(rule.map(|rule| (name, rule.to_owned())));
        }
        Ok(environments)
    }

    /// For a query that fails when it has nothing to list.
    async fn ask_unless_none(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> Result<String, AdapterError> {
        let output = self.client.run(program, arguments).await?;
        match PHRASES.is_communication_failure(&output) {
            true => Err(AdapterError(complaint(program, &output))),
            false => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        }
    }

    async fn details_of(&self, numbers: &[&str]) -> Result<HashMap<String, Details>, AdapterError> {
        let which = match numbers.len() {
            0 => return Ok(HashMap::new()),
            1..=IDS_AT_ONCE => numbers.join(","),
            _ => "*".to_owned(),
        };
        let output = self.client.ask("qstat", &["-xml", "-j", &which]).await?;
        parse_blocking(move || details::parse(&output)).await
    }

    /// Gives all that the command said, which has its refusals.
    async fn order(&self, command: &[&str], ids: &[String]) -> Result<String, AdapterError> {
        let Some((program, options)) = command.split_first() else { return Ok(String::new()) };
        let words: Vec<_> = options.iter().copied().chain(ids.iter().map(String::as_str)).collect();
        let output = self.client.run(program, &words).await?;
        if output.code != Some(0) && PHRASES.is_communication_failure(&output) {
            return Err(AdapterError(complaint(program, &output)));
        }
        Ok(format!("{}\n{}", String::from_utf8_lossy(&output.stdout), output.stderr))
    }

    /// `users` is the value for `qstat -u`.
    async fn list_for(&self, users: &'static str) -> Result<Listing, AdapterError> {
        let asked_at = onequeue_clock::now();
        let output = self.client.ask("qstat", &["-xml", "-r", "-s", "a", "-u", users]).await?;
        let entries = parse_blocking(move || qstat::parse(&output)).await?;
        let looks = looks(&entries.each, onequeue_clock::wall());
        let mut details = {
            let mut memory = self.memory.lock();
            let mut known = std::mem::take(&mut memory.details);
            known.retain(|number, _| {
                looks.contains_key(number) && memory.looks.get(number) == looks.get(number)
            });
            known
        };
        let new = looks.keys().filter(|number| !details.contains_key(*number));
        let read = self.details_of(&new.map(String::as_str).collect::<Vec<_>>()).await;
        let trouble = read.map(|read| details.extend(read)).err().map(|silence| silence.0);

        let occupants = entries.each.iter().filter_map(Entry::occupant).collect();
        let rows =
            move || Ok((qstat::listing(entries, &details, trouble.as_deref(), asked_at), details));
        let (mut listing, details) = parse_blocking(rows).await?;
        let mut memory = self.memory.lock();
        (memory.looks, memory.details, memory.occupants) = (looks, details, occupants);
        listing.is_own_only = users == OWN_USER;
        memory.lists_own_only = listing.is_own_only;
        Ok(listing)
    }
}

/// qacct reads its whole file whatever it is asked, so one question serves all the copies.
fn qacct_arguments(attempts: &[AccountingQuery]) -> Option<Vec<String>> {
    let numbers: BTreeSet<_> =
        attempts.iter().filter_map(|it| it.native_id.split('_').next()).collect();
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
        self.demands(asked, options, scheduler).map(drop)
    }

    fn own_option(&self) -> Option<&'static str> {
        Some(SYNTAX.own_option)
    }

    async fn describe(&self) -> Result<SchedulerInfo, AdapterError> {
        let (configuration, complexes, host, help) = tokio::try_join!(
            self.client.ask("qconf", &["-sconf"]),
            self.client.ask("qconf", &["-sc"]),
            self.ask_unless_none("qconf", &["-sss"]),
            self.ask_unless_none("qstat", &["-help"]),
        )?;
        let setting = |key| cell::setting(&configuration, key);
        let max_tasks = setting("max_aj_tasks").and_then(|it| it.parse::<u32>().ok());
        let max_tasks = max_tasks
            .ok_or_else(|| AdapterError("qconf: its answer is not a configuration".into()))?;
        let read_at = self.memory.lock().environments_read;
        if read_at.is_none_or(|at| at.elapsed() > ENVIRONMENTS_KEPT) {
            let environments = self.environments().await?;
            let mut memory = self.memory.lock();
            (memory.cell.environments, memory.environments_read) =
                (environments, Some(Instant::now()));
        }
        let mut memory = self.memory.lock();
        memory.cell.resources = cell::resources(&complexes);
        memory.cell.shortcuts = cell::shortcuts(&complexes);

        let aim = |name: &str| self.client.commands.env.get(name).map(String::as_str);
        let (host, root) = (host.lines().last().unwrap_or_default(), aim("SGE_ROOT"));
        let version = help.lines().take_while(|line| !line.starts_with("usage:")).last();
        let lag = cell::accounting_lag(&configuration);
        Ok(SchedulerInfo {
            name: aim("SGE_CELL").unwrap_or("default").to_owned(),
            controller: format!("sge:{host}:{:?}:{root:?}", aim("SGE_QMASTER_PORT")),
            version: version.and_then(|line| Some(line.split_once(' ')?.1.to_owned())),
            has_accounting: lag.is_some(),
            accounting_has_gaps: true,
            accounting_lag_seconds: lag.unwrap_or(0),
            max_array_size: if max_tasks == 0 { u32::MAX } else { max_tasks },
            arrays_are_ranges: true,
            rewrites_jobs: setting("jsv_url").is_some_and(|url| !url.eq_ignore_ascii_case("none")),
            adapter_state: serde_json::to_value(&memory.cell).unwrap_or_default(),
            ..SchedulerInfo::default()
        })
    }

    async fn nodes(&self, _full: bool) -> Result<ClusterLayout, AdapterError> {
        let (cell, occupants, users) = {
            let memory = self.memory.lock();
            // Only the jobs that the listing could have had are held against it.
            let users = if memory.lists_own_only { OWN_USER } else { ALL_USERS };
            (memory.cell.clone(), memory.occupants.clone(), users)
        };
        let (keys, wanted) = (self.keys.clone(), queues::wanted(&cell, &self.keys));
        let output =
            self.client.ask("qstat", &["-xml", "-F", &wanted, "-s", "rs", "-u", users]).await?;
        parse_blocking(move || queues::parse(&output, &cell, &keys, &occupants)).await
    }

    async fn list(&self, query: ListQuery<'_>) -> Result<Listing, AdapterError> {
        self.list_for(if query.own_only { OWN_USER } else { ALL_USERS }).await
    }

    async fn submit(&self, submit: &SubmitRequest<'_>) -> Submitted {
        self.send(submit)
            .await
            .unwrap_or_else(|it| Submitted::Rejected(format!("it {}", it.message)))
    }

    async fn control(
        &self,
        what: &Instruction,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        let commands: &[&[&str]] = match what {
            Instruction::Order(JobAction::Cancel) => &[&["qdel"]],
            Instruction::Order(JobAction::Hold) => &[&["qhold"]],
            // A job in the error state counts as held. After qrls, an error could be a new one.
            Instruction::Order(JobAction::Release) => &[&["qmod", "-cj"], &["qrls"]],
            Instruction::Order(JobAction::Requeue) => &[&["qmod", "-rj"]],
            Instruction::CancelWaiting => {
                return cancel_waiting::by_holding(self, native_ids).await;
            }
            Instruction::KeepTo(_) => &[],
        };
        let mut refusals = Vec::new();
        for native_ids in native_ids.chunks(IDS_AT_ONCE) {
            let ids: Vec<String> = native_ids.iter().map(|id| id.replace('_', ".")).collect();
            let mut said = String::new();
            for command in commands {
                said += &self.order(command, &ids).await?;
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
        let output = self.client.run("qacct", &arguments).await?;
        // The file is made when the cell's first job ends.
        let has_none = output.stderr.lines().any(|line| {
            line.ends_with("accounting: No such file or directory")
                || (line.starts_with("error: job ") && line.ends_with(" not found"))
        });
        if output.code != Some(0) && !has_none {
            return Err(AdapterError(complaint("qacct", &output)));
        }
        let wanted = attempts.to_vec();
        let read = parse_blocking(move || {
            let text = String::from_utf8_lossy(&output.stdout);
            let runs = qacct::parse(&text);
            Ok(wanted.iter().map(|it| qacct::last_record(runs.get(&it.native_id)?, it)).collect())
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
