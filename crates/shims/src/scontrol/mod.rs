//! `scontrol`'s command line.

mod job;
mod print;
pub mod update;

use jiff::Timestamp;
use onequeue_model::control::JobAction;
use onequeue_slurm_syntax::hostlist;

use crate::getopt::{Grammar, abbreviates, items};
use crate::{Environment, Output, Style, json};

const GRAMMAR: Grammar = Grammar {
    command: "scontrol",
    options: "all|a clusters|cluster|M= details|d federation help|h local oneliner|o quiet|Q sibling \
        !future|F !hide json? !uid|u= !verbose|v !yaml?",
    variables: "SLURM_CLUSTERS=clusters",
};
/// Subcommands that only the real scontrol has, and whose operand is a job.
const JOB_SUBCOMMANDS: [&str; 8] =
    ["listpids", "notify", "pidinfo", "requeuehold", "resume", "suspend", "top", "wait_job"];

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Jobs(Option<String>),
    Nodes(Option<String>),
    Partitions(Option<String>),
    Config,
    Ping,
    Control(JobAction, Vec<String>),
    /// The job's id, and the other `KEY=VALUE` words.
    Update(String, Vec<String>),
    /// `write batch_script`, with the job's id and the file to write.
    BatchScript(String, Option<String>),
    /// A request for the real command, with the operand that may be a job's id.
    Real(Option<String>),
}

pub struct Query {
    pub request: Request,
    pub clusters: Option<Vec<String>>,
    pub local: bool,
    pub is_json: bool,
    is_one_line: bool,
    has_details: bool,
    style: Style,
}

/// Answers `show hostnames`, `show hostlist` and `show hostlistsorted`, which need no daemon.
fn hosts(entity: &str, list: Option<&str>, environment: &Environment) -> Output {
    let of_job = || {
        environment
            .get("SLURM_JOB_NODELIST")
            .or(environment.get("SLURM_NODELIST"))
            .map(String::as_str)
    };
    let mut output = Output::default();
    match list
        .or_else(of_job)
        .map(|list| hostlist::expand(&list.replace(char::is_whitespace, ",")).map_err(|_| list))
    {
        None => output.say("scontrol: error: host list is empty"),
        Some(Err(list)) => output.say(format_args!("Invalid hostlist: {list}")),
        Some(Ok(names)) if abbreviates(entity, "hostnames", 5) => {
            output.stdout = names.into_iter().map(|name| name + "\n").collect()
        }
        Some(Ok(mut names)) => {
            if !abbreviates(entity, "hostlist", 5) {
                names.sort_by(|a, b| hostlist::sort_key(a).cmp(&hostlist::sort_key(b)));
            }
            output.stdout = hostlist::compress(names.iter().map(String::as_str)) + "\n";
        }
    }
    output
}

fn show(words: &[String], environment: &Environment) -> Result<Request, Output> {
    let first =
        words.first().ok_or_else(|| Output::failure("too few arguments for keyword:show"))?;
    let (entity, name) = first
        .split_once('=')
        .map_or((first.as_str(), words.get(1).map(String::as_str)), |(entity, name)| {
            (entity, Some(name))
        });
    let owned = name.map(str::to_owned);
    Ok(match () {
        () if abbreviates(entity, "hostnames", 5) || abbreviates(entity, "hostlistsorted", 5) => {
            return Err(hosts(entity, name, environment));
        }
        () if abbreviates(entity, "jobs", 1) || abbreviates(entity, "jobid", 1) => {
            Request::Jobs(owned)
        }
        () if abbreviates(entity, "nodes", 1) || abbreviates(entity, "nodename", 1) => {
            Request::Nodes(owned)
        }
        () if abbreviates(entity, "partitions", 1) || abbreviates(entity, "partitionname", 1) => {
            Request::Partitions(owned)
        }
        () if abbreviates(entity, "config", 1) => Request::Config,
        () => Request::Real(owned.filter(|_| abbreviates(entity, "steps", 2))),
    })
}

impl Query {
    /// Parses the command line. If the answer needs no daemon, it is returned as the error.
    pub fn read(
        words: &[String],
        environment: &Environment,
        now: Timestamp,
    ) -> Result<Self, Output> {
        let arguments = GRAMMAR.scan(words, environment, true)?;
        let (verb, rest) = arguments
            .operands
            .split_first()
            .map_or(("", &[][..]), |(verb, rest)| (verb.as_str(), rest));
        let control = |action| {
            if rest.is_empty() {
                return Err(Output::failure(format_args!("too few arguments for keyword:{verb}")));
            }
            // An operand is a list of ids, with or without `JobId=` before it.
            let ids = |word: &String| {
                let key = word.split('=').next().unwrap_or(word);
                let value = word.rsplit('=').next().unwrap_or(word);
                items(if abbreviates(key, "jobid", 3) { value } else { word })
            };
            Ok(Request::Control(action, rest.iter().flat_map(ids).collect()))
        };
        let names_job = |word: &String| {
            word.split_once('=').is_some_and(|(key, _)| abbreviates(key, "jobid", 3))
        };
        let request = match () {
            () if abbreviates(verb, "show", 3) => show(rest, environment)?,
            () if abbreviates(verb, "hold", 4) || abbreviates(verb, "uhold", 5) => {
                control(JobAction::Hold)?
            }
            () if abbreviates(verb, "release", 3) => control(JobAction::Release)?,
            () if abbreviates(verb, "requeue", 3) => control(JobAction::Requeue)?,
            () if abbreviates(verb, "ping", 3) => Request::Ping,
            () if abbreviates(verb, "version", 4) => {
                return Err(crate::usage("scontrol", "version", ""));
            }
            () if abbreviates(verb, "update", 1) && rest.iter().any(names_job) => {
                let (jobs, others): (Vec<_>, _) = rest.iter().cloned().partition(names_job);
                Request::Update(
                    jobs.last()
                        .and_then(|word| word.rsplit('=').next())
                        .unwrap_or_default()
                        .to_owned(),
                    others,
                )
            }
            () if let [what, id, file @ ..] = rest
                && abbreviates(verb, "write", 5)
                && abbreviates(what, "batch_script", 5) =>
            {
                Request::BatchScript(id.clone(), file.first().cloned())
            }
            () if JOB_SUBCOMMANDS.iter().any(|full| abbreviates(verb, full, 3)) => {
                Request::Real(rest.first().cloned())
            }
            () => Request::Real(None),
        };
        let has_details = arguments.has("details");
        let wants_job_details = has_details && matches!(request, Request::Jobs(_));
        let is_json = json::is_wanted("scontrol", &arguments).unwrap_or(false)
            && matches!(request, Request::Jobs(_));
        let unsupported = (arguments.unsupported)
            .or(wants_job_details.then_some("details"))
            .or((arguments.has("json") && !is_json).then_some("json"));
        let request = match (unsupported, request) {
            (None, request) | (_, request @ (Request::Real(_) | Request::BatchScript(..))) => {
                request
            }
            (_, Request::Jobs(job)) => Request::Real(job),
            (_, Request::Update(job, _)) => Request::Real(Some(job)),
            (_, Request::Control(_, jobs)) => Request::Real(Some(jobs.join(","))),
            _ => Request::Real(None),
        };
        let clusters = arguments.list("clusters");
        let local = arguments.has("local");
        let is_one_line = arguments.has("oneliner");
        Ok(Self {
            request,
            clusters,
            local,
            is_json,
            is_one_line,
            has_details,
            style: Style::new(environment, now),
        })
    }
}
