//! `sacct`'s options and output.

pub(crate) mod entry;
mod fields;
mod print;
mod step_fields;

use jiff::Timestamp;

pub use self::print::Lines;
use crate::getopt::{Grammar, items};
use crate::style::SizeUnit;
use crate::table::{self, Table};
use crate::{Environment, Filter, Id, Output, Style, json, select};
use onequeue_slurm_syntax::time_spec::{self, Tense};

const GRAMMAR: Grammar = Grammar {
    command: "sacct",
    options: "account|accounts|A= allclusters|L allocations|X allusers|a array brief|b \
        clusters|cluster|M= delimiter= endtime|E= federation format|fields|o= group|gid|g= help|h \
        helpformat|help-fields|e jobs|j= local long|l name= noconvert nodelist|N= noheader|n \
        parsable|p parsable2|P partition|r= qos|q= starttime|S= state|s= units= user|uid|u= \
        wckey|wckeys|W= !associations|x= batch-script|B !completion|c !constraints|C= duplicates|D \
        !env-vars !expand-patterns !file|f= !flags|F= !helpreason !helpstate json? !ncpus|I= \
        !nnodes|i= !reason|R= !timelimit-max|K= !timelimit-min|k= truncate|T !use-local-uid \
        !verbose|v !whole-hetjob? !yaml?",
    variables: "SACCT_FORMAT=format SACCT_LOCAL=local SLURM_CLUSTERS=clusters",
};
const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,\
    MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,\
    MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,\
    ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,\
    MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,\
    TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,\
    TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,\
    TRESUsageOutAve,TRESUsageOutTot";

pub struct Query {
    pub ids: Option<Vec<Id>>,
    pub clusters: Option<Vec<String>>,
    pub local: bool,
    pub filter: Filter,
    pub each_task: bool,
    pub since: Timestamp,
    pub detail: Detail,
    pub shows_steps: bool,
    pub shows_scripts: bool,
    shows_earlier_runs: bool,
    /// The states that are asked for include `REQUEUED`, which no job has.
    wants_requeued: bool,
    is_truncated: bool,
    is_json: bool,
    until: Timestamp,
    table: Table,
    style: Style,
}

/// How much has to be known of each job. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Jobs,
    Runs,
    Steps,
    /// The answer has figures, so accounting's record of a run that has just ended is worth a wait.
    Usage,
}

fn help_format() -> Output {
    let names: Vec<String> = fields::all().map(|(name, _)| format!("{name:19}")).collect();
    Output::of(names.chunks(4).map(|line| line.join(" ") + "\n").collect())
}

impl Query {
    /// Parses the command line of the user `me`. Root sees all users' jobs by default.
    pub fn read(
        words: &[String],
        environment: &Environment,
        me: &str,
        now: Timestamp,
    ) -> Result<Self, Output> {
        let arguments = GRAMMAR.read(words, environment)?;
        let mut style = Style::new(environment, now);
        let failure = |what: String| Output::failure(format_args!("sacct: {what}"));
        if arguments.has("helpformat") {
            return Err(help_format());
        }
        if !arguments.operands.is_empty() {
            let each = arguments.operands.iter().map(|word| format!("sacct: error:  {word}"));
            return Err(each.fold(failure("error: Unknown arguments:".into()), Output::failing));
        }
        let id = |text: &String| {
            Id::parse(text).ok_or_else(|| failure(format!("fatal: Bad job/step specified: {text}")))
        };
        let ids: Option<Vec<Id>> =
            arguments.lists("jobs").map(|all| all.iter().map(id).collect()).transpose()?;
        let state = |words: Vec<String>| {
            select::states(&words)
                .map_err(|word| failure(format!("fatal: unrecognized job state value '{word}'")))
        };
        let mut filter = Filter {
            states: arguments.lists("state").map(state).transpose()?,
            ..Filter::of(&arguments, me)
        };
        let is_everyone = arguments.has("allusers") || ids.is_some() || me == "root";
        filter.users = arguments.lists("user");
        if filter.users.is_none() && !is_everyone {
            filter.users = Some(vec![me.to_owned()]);
        }

        let time = |name| {
            let read = |text| {
                time_spec::parse(text, &style.now, Tense::Present).ok_or_else(|| {
                    Output::failure(format_args!("Invalid time specification (pos=0): {text}"))
                })
            };
            arguments.value(name).map(read).transpose()
        };
        let start = time("starttime")?;
        let end = time("endtime")?;
        let midnight = style.now.start_of_day().map_or(now, |start| start.timestamp());
        let is_instant = filter.states.is_some() && ids.is_none();
        let since = start.unwrap_or(if ids.is_some() {
            Timestamp::UNIX_EPOCH
        } else if is_instant {
            now
        } else {
            midnight
        });
        let until = end.unwrap_or(if is_instant { since } else { Timestamp::MAX });

        let preset = arguments
            .last_of(&["brief", "long"])
            .map(|(name, _)| if name == "long" { LONG_FORMAT } else { "JobID,State,ExitCode" });
        let names = [preset.map(items), arguments.lists("format")]
            .into_iter()
            .flatten()
            .reduce(|a, b| [a, b].concat());
        let mut columns = Vec::new();
        for name in names
            .unwrap_or_else(|| items(DEFAULT_FORMAT))
            .iter()
            .flat_map(|item| item.split(' '))
            .take(1000)
        {
            let unknown = || {
                failure(format!(
                    "error: Invalid field requested: \"{}\"",
                    name.split('%').next().unwrap_or(name)
                ))
            };
            match name.eq_ignore_ascii_case("all") {
                true => columns.extend(fields::all()),
                false => columns.push(table::column(name, fields::named).ok_or_else(unknown)?),
            }
        }
        style.sizes = match arguments.value("units") {
            Some(unit) => SizeUnit::named(unit).ok_or_else(|| {
                failure(format!("error: Invalid unit type '{unit}'. Possible options are 'KMGTP'"))
            })?,
            None if arguments.has("noconvert") => SizeUnit::Megabytes,
            None => SizeUnit::Auto,
        };
        let clusters = arguments
            .lists("clusters")
            .filter(|all| !arguments.has("allclusters") && all.iter().all(|name| name != "-1"));
        let local = arguments.has("local");
        let each_task = arguments.has("array");
        let is_json = json::is_wanted("sacct", &arguments)?;
        let shows_steps = !arguments.has("allocations");
        let shows_earlier_runs = arguments.has("duplicates");
        let shows_scripts = arguments.has("batch-script");
        if shows_scripts && ids.is_none() {
            return Err(failure(
                "fatal: Options --batch-script and --env-vars require -j".to_owned(),
            ));
        }
        let detail = match () {
            () if is_json || columns.iter().any(|(name, _)| fields::is_usage(name)) => {
                Detail::Usage
            }
            () if shows_steps => Detail::Steps,
            () if shows_earlier_runs => Detail::Runs,
            () => Detail::Jobs,
        };
        let is_requeued =
            |word: &String| ["rq", "requeued"].contains(&word.to_lowercase().as_str());
        Ok(Self {
            ids,
            clusters,
            local,
            filter,
            each_task,
            since,
            detail,
            shows_steps,
            shows_scripts,
            shows_earlier_runs,
            wants_requeued: arguments.lists("state").iter().flatten().any(is_requeued),
            is_truncated: arguments.has("truncate"),
            is_json,
            until,
            table: Table::new(&arguments, columns),
            style,
        })
    }
}
