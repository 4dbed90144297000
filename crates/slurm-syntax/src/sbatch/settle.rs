//! Turns the options of all sources into one set, and checks the values that Onequeue acts on.

use onequeue_model::{Export, NativeOption, Resources, TimeLimit};

use super::COMMAND_LINE;
use super::error::{Fault, SbatchError};
use crate::units;

const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
/// Slurm's own limit for a name or a comment.
const MAX_LABEL_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub name: Option<String>,
    pub comment: Option<String>,
    pub partition: Option<String>,
    /// The value of `-M`, and where it was given.
    pub clusters: Option<(String, String)>,
    pub chdir: Option<(String, String)>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub append: Option<bool>,
    pub export: Export,
    /// The `NAME=VALUE` parts of `--export`.
    pub assignments: Vec<(String, String)>,
    pub hold: bool,
    /// The submitter is to wait for the job's end.
    pub wait: bool,
    pub ignore_foreign: bool,
    pub resources: Resources,
    /// What is left for the scheduler, in order of rising precedence.
    pub native: Vec<NativeOption>,
}

/// `sources` are in order of rising precedence.
pub(super) fn settle(sources: [Vec<NativeOption>; 3]) -> Result<Options, SbatchError> {
    let is_memory = |option: &&NativeOption| MEMORY.contains(&option.name.as_str());
    let mut chosen: Vec<NativeOption> = Vec::new();
    for source in sources {
        // The ways of asking for memory exclude each other, so a later source replaces them all.
        if let Some(first) = source.iter().find(is_memory) {
            if let Some(other) = source.iter().filter(is_memory).find(|o| o.name != first.name) {
                return Err(
                    Fault::Conflict(first.name.clone(), other.name.clone()).at(&other.place)
                );
            }
            chosen.retain(|option| !is_memory(&option));
        }
        chosen.extend(source);
    }
    // The last of a name wins; mail types add up.
    let mut names = std::collections::HashSet::new();
    chosen.reverse();
    chosen.retain(|option| option.name == "mail-type" || names.insert(option.name.clone()));
    chosen.reverse();

    // Scripts write such as --dependency=$MAYBE, which sbatch takes as not given.
    let may_be_empty = ["dependency", "job-name", "output", "error", "input", "export"];
    chosen
        .retain(|it| it.value.as_deref() != Some("") || !may_be_empty.contains(&it.name.as_str()));

    let mut options = Options::default();
    for option in chosen {
        if options.take(&option).map_err(|fault| fault.at(&option.place))? == Audience::Scheduler {
            options.native.push(option);
        }
    }
    Ok(options)
}

#[derive(PartialEq)]
enum Audience {
    Onequeue,
    Scheduler,
}

fn refusal(name: &str) -> Option<Fault> {
    let adopted = "submit it with Slurm's sbatch; Onequeue will adopt and follow it";
    let (what, hint) = match name {
        "array" => ("job arrays (--array) are", adopted),
        "dependency" => ("dependencies (--dependency) are", "use 'onequeue wait ID && ...'"),
        "test-only" => ("--test-only is", "ask the cluster with Slurm's own sbatch"),
        "uid" | "gid" => ("--uid and --gid are", "submit the job as the user who is to run it"),
        _ => return None,
    };
    Some(Fault::Unsupported { what, hint })
}

impl Options {
    fn take(&mut self, option: &NativeOption) -> Result<Audience, Fault> {
        let name = option.name.as_str();
        let text = option.value.as_deref().unwrap_or_default();
        let bad = |expected| {
            let value = text.chars().take(80).collect();
            Fault::BadValue { option: name.to_owned(), value, expected }
        };
        let some =
            |expected| if text.is_empty() { Err(bad(expected)) } else { Ok(text.to_owned()) };
        // Slurm takes "none" for a file that is not wanted.
        let file = || some("a file name").map(|f| if f == "none" { "/dev/null".into() } else { f });
        if let Some(fault) = refusal(name) {
            return Err(fault);
        }
        match name {
            _ if text.contains('\0') => return Err(bad("text without a NUL byte")),
            "job-name" | "comment" if text.len() > MAX_LABEL_BYTES => {
                return Err(bad("at most 1024 bytes"));
            }
            "job-name" => self.name = Some(some("a name")?),
            "clusters" | "cluster" => {
                self.clusters = Some((some("a cluster")?, option.place.clone()))
            }
            "chdir" => self.chdir = Some((some("a directory")?, option.place.clone())),
            "input" => self.stdin = Some(file()?),
            "output" => self.stdout = Some(file()?),
            "error" => self.stderr = Some(file()?),
            "open-mode" => {
                self.append = Some(match text.chars().next() {
                    Some('a' | 'A') => true,
                    Some('t' | 'T') => false,
                    _ => return Err(bad("append or truncate")),
                });
            }
            "export" => {
                (self.export, self.assignments) = export(text)
                    .ok_or_else(|| bad("ALL, NONE, or a list such as ALL,A=1 or A,B"))?;
            }
            "hold" => self.hold = true,
            "wait" => self.wait = true,
            "ignore-pbs" => self.ignore_foreign = true,
            "parsable" | "quiet" | "verbose" => {}
            "wrap" | "export-file" | "help" | "usage" | "version" => {
                return Err(match option.place.as_str() {
                    COMMAND_LINE => Fault::Stray(format!("--{name}")),
                    _ => Fault::CommandLineOnly(name.to_owned()),
                });
            }
            _ => return self.take_resource(name, text).map(|()| Audience::Scheduler).map_err(bad),
        }
        Ok(Audience::Onequeue)
    }

    /// Fails with what was expected.
    fn take_resource(&mut self, name: &str, text: &str) -> Result<(), &'static str> {
        let count = || units::count(text).map(Some).ok_or("a whole number of at least 1");
        let size = || units::megabytes(text).map(Some).ok_or("a whole number, as in 500M or 4G");
        let resources = &mut self.resources;
        match name {
            "comment" => self.comment = Some(text.to_owned()),
            "partition" => self.partition = Some(text.to_owned()),
            "nodes" => {
                resources.min_nodes = Some(units::min_nodes(text).ok_or("a count, or MIN-MAX")?);
            }
            "ntasks" => resources.tasks = count()?,
            "ntasks-per-node" | "tasks-per-node" => resources.tasks_per_node = count()?,
            "cpus-per-task" => resources.cpus_per_task = count()?,
            "mem" => resources.memory_mb = size()?,
            "mem-per-cpu" => resources.memory_per_cpu_mb = size()?,
            "exclusive" => resources.exclusive = true,
            "oversubscribe" => resources.exclusive = false,
            "time" => {
                let limit = units::time_limit(text).filter(|limit| *limit != TimeLimit::Partition);
                let forms = "minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS";
                resources.time_limit = Some(limit.ok_or(forms)?);
            }
            _ => {}
        }
        Ok(())
    }
}

/// A value may be quoted, to hold commas.
fn export(text: &str) -> Option<(Export, Vec<(String, String)>)> {
    let mut quote = None;
    let items = text.split(|c| {
        match quote {
            Some(open) if c == open => quote = None,
            None if matches!(c, '"' | '\'') => quote = Some(c),
            _ => {}
        }
        c == ',' && quote.is_none()
    });
    let items: Vec<&str> = items.filter(|item| !item.is_empty()).collect();
    let is = |item: &str, word| item.eq_ignore_ascii_case(word);
    match items[..] {
        [] => return None,
        [item] if is(item, "NONE") => return Some((Export::None, Vec::new())),
        [item] if is(item, "NIL") => return Some((Export::Nil, Vec::new())),
        _ => {}
    }
    let (mut names, mut assignments) = (Vec::new(), Vec::new());
    for item in items.iter().filter(|item| !is(item, "ALL") && !is(item, "NONE")) {
        let (name, value) = item.split_once('=').map_or((*item, None), |(n, v)| (n, Some(v)));
        if name.is_empty() {
            return None;
        }
        names.push(name.to_owned());
        if let Some(value) = value {
            let unquoted =
                ['"', '\''].iter().find_map(|q| value.strip_prefix(*q)?.strip_suffix(*q));
            assignments.push((name.to_owned(), unquoted.unwrap_or(value).to_owned()));
        }
    }
    let all = items.iter().any(|item| is(item, "ALL"));
    Some((if all { Export::All } else { Export::Named(names) }, assignments))
}
