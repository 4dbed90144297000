//! Merges the options of all sources, and checks the values that Onequeue acts on.

use jiff::ZonedDateTime;
use onequeue_model::dependency::Dependency;
use onequeue_model::pattern::Patterns;
use onequeue_model::routing::Route;
use onequeue_model::text::suggestion;
use onequeue_model::{Export, Indices, JobIds, JobRef, NativeOption, Resources, limits};

use super::error::{ErrorKind, SbatchError};
use super::{COMMAND_LINE, dependency, resources};
use crate::time_spec::{self, Tense};

/// Slurm's own limit for a name or a comment.
const MAX_LABEL_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub name: Option<String>,
    pub comment: Option<String>,
    /// The value of `-M`, and where it was given.
    pub clusters: Option<(String, String)>,
    pub chdir: Option<(String, String)>,
    pub cluster_constraint: Option<(String, String)>,
    pub route: Option<Route>,
    pub job_ids: Option<JobIds>,
    /// The job needs no files from the host that it is submitted on.
    pub no_local_files: bool,
    /// The array's indices, and the most tasks that may run at once.
    pub array: Option<(Indices, Option<u32>)>,
    pub dependency: Option<(Dependency<JobRef>, String)>,
    pub files: Patterns,
    pub append: Option<bool>,
    pub export: Export,
    /// The variables that `--export` names, each with its value if it gives one.
    pub named_variables: Vec<NamedVariable>,
    pub hold: bool,
    /// The opposite of `--kill-on-invalid-dep`, if that is given.
    pub outlives_failed_dependency: Option<bool>,
    /// The umask that a `#PBS` line asks for.
    pub umask: Option<u32>,
    /// The submitter waits for the job to end.
    pub wait: bool,
    /// `--ignore-pbs`: do not read other schedulers' directives.
    pub ignore_foreign: bool,
    pub resources: Resources,
    /// The options to pass on to the scheduler, in order of rising precedence.
    pub native: Vec<NativeOption>,
}

/// Returns the options that take effect. `sources` are in order of rising precedence.
pub fn merge(
    sources: impl IntoIterator<Item = Vec<NativeOption>>,
) -> Result<Vec<NativeOption>, SbatchError> {
    let is_memory = |option: &&NativeOption| option.is_memory();
    let mut chosen: Vec<NativeOption> = Vec::new();
    for source in sources {
        // The ways of asking for memory exclude each other, so a later source replaces them all.
        if let Some(first) = source.iter().find(is_memory) {
            if let Some(other) = source.iter().filter(is_memory).find(|o| o.name != first.name) {
                return Err(
                    ErrorKind::Conflict(first.name.clone(), other.name.clone()).at(&other.place)
                );
            }
            chosen.retain(|option| !is_memory(&option));
        }
        chosen.extend(source);
    }
    // The last option of each name wins. Mail types, files to copy and other schedulers' options
    // accumulate.
    let mut names = std::collections::HashSet::new();
    for option in chosen.iter_mut().filter(|option| option.name == "cluster") {
        option.name.push('s');
    }
    chosen.reverse();
    let adds_up = |option: &NativeOption| {
        matches!(option.name.as_str(), "mail-type" | "copy-in" | "copy-out")
            || option.addressee().is_some()
    };
    let name = |option: &NativeOption| option.name.replace("no-requeue", "requeue");
    chosen.retain(|option| adds_up(option) || names.insert(name(option)));
    chosen.reverse();

    // Scripts write `--dependency=$MAYBE` and the like. sbatch treats the empty value as not given.
    let may_be_empty = ["dependency", "job-name", "output", "error", "input", "export"];
    chosen.retain(|option| {
        option.value.as_deref() != Some("") || !may_be_empty.contains(&option.name.as_str())
    });
    Ok(chosen)
}

/// Makes `--begin` and `--deadline` absolute, since the job may reach a scheduler much later. A
/// value that cannot be read is left for the scheduler to judge.
pub fn fix_times(options: &mut [NativeOption], now: &ZonedDateTime) {
    for option in options.iter_mut().filter(|option| matches!(&*option.name, "begin" | "deadline"))
    {
        let text = option.value.as_deref().unwrap_or_default();
        if let Some(time) = time_spec::parse(text, now, Tense::Future) {
            option.value = Some(format!("uts{}", time.as_second()));
        }
    }
}

/// Who acts on an option.
#[derive(PartialEq)]
enum Audience {
    Onequeue,
    Scheduler,
}

fn route(text: &str) -> Result<Route, ErrorKind> {
    Route::ALL.into_iter().find(|route| route.as_str().eq_ignore_ascii_case(text)).ok_or_else(
        || {
            let names = Route::ALL.map(Route::as_str);
            let hint = format!("{}the routes are {}", suggestion(text, names), names.join(", "));
            ErrorKind::Expression {
                option: "route",
                why: format!("'{text:.40}' is not a route"),
                hint,
            }
        },
    )
}

fn array(text: &str) -> Result<(Indices, Option<u32>), ErrorKind> {
    let hint = "write, for example, 1-100, 0-15:4, 1,3,7, or 1-100%10 for ten at a time";
    let invalid = |why| ErrorKind::Expression { option: "array", why, hint: hint.to_owned() };
    let bare = text.strip_prefix('[').map_or(text.to_owned(), |rest| rest.replacen(']', "", 1));
    let (list, limit) = bare.split_once('%').unwrap_or((&bare, "0"));
    let limit: u32 =
        limit.parse().map_err(|_| invalid(format!("'%{limit:.40}' is not a limit")))?;
    let indices = list.parse().map_err(|error| invalid(format!("in '{text:.60}', {error}")))?;
    Ok((indices, Some(limit).filter(|limit| *limit > 0)))
}

impl Options {
    /// Interprets options that have been [merged](merge).
    pub fn of(given: &[NativeOption]) -> Result<Self, SbatchError> {
        let mut options = Self::default();
        for option in given {
            if options.apply(option).map_err(|kind| kind.at(&option.place))? == Audience::Scheduler
            {
                options.native.push(option.clone());
            }
        }
        Ok(options)
    }

    fn apply(&mut self, option: &NativeOption) -> Result<Audience, ErrorKind> {
        let name = option.name.as_str();
        let text = option.value.as_deref().unwrap_or_default();
        let bad = |expected| {
            let value = text.chars().take(80).collect();
            ErrorKind::BadValue { option: name.to_owned(), value, expected }
        };
        let non_empty =
            |expected| if text.is_empty() { Err(bad(expected)) } else { Ok(text.to_owned()) };
        // Slurm takes "none" for a file that is not wanted.
        let file = || {
            non_empty("a file name")
                .map(|file| if file == "none" { "/dev/null".into() } else { file })
        };
        match name {
            "uid" | "gid" => {
                let hint = "submit the job as the user who is to run it";
                return Err(ErrorKind::Unsupported { what: "--uid and --gid are", hint });
            }
            _ if text.contains('\0') => return Err(bad("text without a NUL byte")),
            "job-name" | "comment" if text.len() > MAX_LABEL_BYTES => {
                return Err(bad("at most 1024 bytes"));
            }
            "job-name" => self.name = Some(non_empty("a name")?),
            "clusters" => self.clusters = Some((non_empty("a cluster")?, option.place.clone())),
            "cluster-constraint" => {
                self.cluster_constraint =
                    Some((non_empty("a list of features")?, option.place.clone()));
            }
            "route" => self.route = Some(route(text)?),
            "job-ids" => {
                self.job_ids = Some(match text {
                    "onequeue" => JobIds::Onequeue,
                    "native" => JobIds::Native,
                    _ => return Err(bad("onequeue or native")),
                });
            }
            "no-local-files" => self.no_local_files = true,
            "array" => self.array = Some(array(text)?),
            "dependency" if text == "0" => {}
            "dependency" => {
                self.dependency = Some((dependency::parse(text)?, option.place.clone()))
            }
            "comment" => {
                self.comment = Some(text.to_owned());
                return Ok(Audience::Scheduler);
            }
            "chdir" => self.chdir = Some((non_empty("a directory")?, option.place.clone())),
            "input" => self.files.stdin = Some(file()?),
            "output" => self.files.stdout = Some(file()?),
            "error" => self.files.stderr = Some(file()?),
            "copy-in" | "copy-out" => {
                let is_inside = |file: &str| file.split('/').all(|part| !matches!(part, "" | ".."));
                if !text.split(',').all(is_inside) {
                    return Err(bad(
                        "names of files within the working directory, such as a.dat,sub/b.dat",
                    ));
                }
                let Patterns { copy_in, copy_out, .. } = &mut self.files;
                if name == "copy-in" { copy_in } else { copy_out }
                    .extend(text.split(',').map(str::to_owned));
            }
            "open-mode" => {
                self.append = Some(match text.chars().next() {
                    Some('a' | 'A') => true,
                    Some('t' | 'T') => false,
                    _ => return Err(bad("append or truncate")),
                });
            }
            "export" => {
                (self.export, self.named_variables) = export(text)
                    .ok_or_else(|| bad("ALL, NONE, or a list such as ALL,A=1 or A,B"))?;
            }
            "hold" => self.hold = true,
            "wait" => self.wait = true,
            "ignore-pbs" => self.ignore_foreign = true,
            "kill-on-invalid-dep" => {
                self.outlives_failed_dependency = match text.to_ascii_lowercase().as_str() {
                    "yes" => Some(false),
                    "no" => Some(true),
                    _ => return Err(bad("yes or no")),
                };
            }
            "umask" => {
                let mask = u32::from_str_radix(text, 8).ok().filter(|mask| *mask <= 0o777);
                self.umask = Some(mask.ok_or_else(|| bad("an octal mask, such as 027"))?);
            }
            "propagate" if option.value.is_some() && limits::selected(text).is_none() => {
                return Err(bad("ALL, NONE, or a list such as STACK,NOFILE"));
            }
            "parsable" | "quiet" | "verbose" => {}
            "wrap" | "export-file" | "test-only" | "help" | "usage" | "version" => {
                return Err(match option.place.as_str() {
                    COMMAND_LINE => ErrorKind::Stray(format!("--{name}")),
                    _ => ErrorKind::CommandLineOnly(name.to_owned()),
                });
            }
            _ => {
                resources::apply(&mut self.resources, name, text).map_err(bad)?;
                return Ok(Audience::Scheduler);
            }
        }
        Ok(Audience::Onequeue)
    }
}

type NamedVariable = (String, Option<String>);

/// Parses `--export`. A value may be quoted, so that it can hold commas.
fn export(text: &str) -> Option<(Export, Vec<NamedVariable>)> {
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
    let mut named = Vec::new();
    for item in items.iter().filter(|item| !is(item, "ALL") && !is(item, "NONE")) {
        let (name, value) = item.split_once('=').map_or((*item, None), |(n, v)| (n, Some(v)));
        if name.is_empty() {
            return None;
        }
        let unquoted = |value: &str| {
            let inside = ['"', '\''].iter().find_map(|q| value.strip_prefix(*q)?.strip_suffix(*q));
            inside.unwrap_or(value).to_owned()
        };
        named.push((name.to_owned(), value.map(unquoted)));
    }
    let names = named.iter().map(|(name, _)| name.clone()).collect();
    let all = items.iter().any(|item| is(item, "ALL"));
    Some((if all { Export::All } else { Export::Named(names) }, named))
}
