//! `squeue`'s options and output.

mod fields;
mod steps;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use onequeue_model::State;

use self::fields::{FIELDS, Fill};
use crate::columns::{Field, Format, sort_keys};
use crate::getopt::{Grammar, items};
use crate::size::MAX_OUTPUT_BYTES;
use crate::style::SizeUnit;
use crate::{Environment, Filter, Id, JobRow, Origin, Output, Style, json, select};

const GRAMMAR: Grammar = Grammar {
    command: "squeue",
    options: "account|accounts|A= all|a array|r clusters|cluster|M= federation format|o= Format|O= \
        jobs|j? licenses|L= local long|l me name|n= noconvert nodelist|nodes|w= noheader|h notme iterate|i= \
        only-job-state partition|partitions|p= qos|q= reservation|R= sibling sort|S= start \
        states|t= user|users|u= !array-unique !autocomplete= !expand-patterns !hide \
        json? !priority|P steps|s? !verbose|v !yaml?",
    variables: "SLURM_CLUSTERS=clusters SQUEUE_ACCOUNT=account SQUEUE_ARRAY=array SQUEUE_FORMAT2=Format \
        SQUEUE_FORMAT=format SQUEUE_LICENSES=licenses SQUEUE_LOCAL=local SQUEUE_NAMES=name \
        SQUEUE_PARTITION=partition SQUEUE_QOS=qos SQUEUE_SORT=sort SQUEUE_STATES=states SQUEUE_USERS=user",
};
const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
/// The letters that `%all` stands for.
const ALL: &str = "abcdefghijklmnopqrtuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const UNFINISHED: [State; 5] =
    [State::Pending, State::Held, State::Running, State::Suspended, State::Ending];

pub struct Query {
    pub ids: Option<Vec<Id>>,
    pub clusters: Option<Vec<String>>,
    /// Whether to list only the home cluster.
    pub local: bool,
    pub filter: Filter,
    pub each_task: bool,
    /// The seconds between two listings, if the command is to repeat its listing.
    pub interval: Option<u64>,
    pub has_header: bool,
    pub is_json: bool,
    /// Present if steps are listed instead of jobs.
    step_format: Option<Format<steps::Fill>>,
    is_long: bool,
    format: Format<Fill>,
    sort: Vec<(&'static Field<Fill>, bool)>,
    pub style: Style,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Number(i64, Option<u32>),
    Word(&'a str),
    Text(String),
}

fn key<'a>(field: &Field<Fill>, job: &JobRow<'a>, style: &Style) -> Key<'a> {
    let number = |value: i64| Key::Number(value, None);
    let now = style.now.timestamp();
    let time = |time: Option<Timestamp>| number(time.map_or(i64::MAX, |time| time.as_second()));
    match field.letter {
        'i' | 'F' => Key::Number(job.sort_key().0.cast_signed(), job.sort_key().1),
        'P' => Key::Word(job.partition()),
        't' => Key::Word(job.state_code()),
        'p' | 'Q' => number(job.priority().into()),
        'M' => number(job.elapsed(now)),
        'l' => number(job.time_limit().unwrap_or(i64::MAX)),
        'L' => number(job.time_limit().map_or(i64::MAX, |limit| limit - job.elapsed(now))),
        'S' => time(job.start_time()),
        'e' => time(job.end_time()),
        'V' => time(Some(job.job.submitted_at)),
        _ => {
            let mut text = String::new();
            (field.value)(job, &Style { sizes: SizeUnit::Megabytes, ..style.clone() }, &mut text);
            let digits =
                if matches!(field.letter, 'm' | 'd') { text.trim_end_matches('M') } else { &text };
            match digits.parse() {
                Ok(value) if field.letter != 'j' => number(value),
                _ => Key::Text(text),
            }
        }
    }
}

impl Query {
    pub fn read(
        words: &[String],
        environment: &Environment,
        me: &str,
        now: Timestamp,
    ) -> Result<Self, Output> {
        let arguments = GRAMMAR.read(words, environment)?;
        let error = |what| Output::failure(format_args!("squeue: error: {what}"));
        let mut operands = arguments.operands.iter();
        let mut list_of = |option| {
            arguments
                .has(option)
                .then(|| arguments.value(option).or_else(|| operands.next().map(String::as_str)))?
        };
        let listed = list_of("jobs").or_else(|| list_of("steps"));
        if let Some(operand) = operands.next() {
            return Err(error(format!("Unrecognized option: {operand}")));
        }
        let id =
            |text: &String| Id::parse(text).ok_or_else(|| error(format!("Invalid job id: {text}")));
        let ids = listed.map(|list| items(list).iter().map(id).collect()).transpose()?;

        let seconds = |text: &str| {
            let seconds = text.parse().ok().filter(|seconds| *seconds > 0);
            seconds.ok_or_else(|| error(format!("--iterate={text}")))
        };
        let interval = arguments.value("iterate").map(seconds).transpose()?;
        let is_long = arguments.has("long");
        let starts = arguments.has("start");
        let states = match arguments.list("states") {
            Some(words) => select::states(&words).map_err(|word| {
                let mut output = error(format!("Invalid job state specified: {word}"));
                output.say(format_args!(
                    "squeue: error: Valid job states include: {}",
                    select::state_names()
                ));
                output.failing("")
            })?,
            None if starts => vec![State::Pending, State::Held],
            // Slurm's JSON has all that the controller holds.
            None if arguments.has("json") => State::ALL.into(),
            None => UNFINISHED.into(),
        };
        let is_json = json::is_wanted("squeue", &arguments)?;
        let step_format =
            arguments.has("steps").then(|| match arguments.last_of(&["format", "Format"]) {
                Some(("Format", text)) => Format::long(text, steps::FIELDS),
                given => Format::short(
                    given.map_or(steps::DEFAULT_FORMAT, |(_, text)| text),
                    steps::FIELDS,
                ),
            });
        if step_format
            .as_ref()
            .is_some_and(|format| is_json || arguments.has("sort") || !format.unknown.is_empty())
        {
            return Err(Output::unsupported("squeue", "--steps with that format or order"));
        }
        let format =
            match arguments.last_of(&["format", "Format"]).filter(|_| step_format.is_none()) {
                Some(("Format", text)) => Format::long(text, FIELDS),
                Some((_, "%all")) => Format::short(
                    &ALL.chars().map(|letter| format!("%{letter}")).collect::<Vec<_>>().join("|"),
                    FIELDS,
                ),
                Some((_, text)) => Format::short(text, FIELDS),
                None if arguments.has("only-job-state") => Format::short("%.18i %.2t", FIELDS),
                None => Format::short(
                    if starts {
                        START_FORMAT
                    } else if is_long {
                        LONG_FORMAT
                    } else {
                        DEFAULT_FORMAT
                    },
                    FIELDS,
                ),
            };
        if let Some(name) = format.unknown.first() {
            // Slurm's own squeue has more fields.
            let refusal = error(format!("Invalid job format specification: {name}"));
            return Err(Output { needs_real: true, ..refusal });
        }
        let field = |(letter, descends): (char, bool)| {
            let field = FIELDS.iter().find(|field| field.letter == letter && letter != ' ');
            Ok((
                field.ok_or_else(|| error(format!("Invalid sort specification: {letter}")))?,
                descends,
            ))
        };
        let mut sort =
            sort_keys(arguments.value("sort").unwrap_or(if starts { "S" } else { "P,t,-p" }));
        // A repeated sort key has no effect.
        let mut seen = HashSet::new();
        sort.retain(|(letter, _)| seen.insert(*letter));
        let sizes = if arguments.has("noconvert") { SizeUnit::Megabytes } else { SizeUnit::Auto };
        Ok(Self {
            ids,
            clusters: arguments.list("clusters"),
            local: arguments.has("local"),
            filter: Filter { states: Some(states), ..Filter::of(&arguments, me) },
            interval,
            each_task: arguments.has("array"),
            has_header: !arguments.has("noheader") && !is_json,
            is_json,
            step_format,
            is_long,
            format,
            sort: sort.into_iter().map(field).collect::<Result<_, Output>>()?,
            style: Style { sizes, ..Style::new(environment, now) },
        })
    }

    pub fn shows_steps(&self) -> bool {
        self.step_format.is_some()
    }

    /// Returns the whole answer, given all that [`Self::print`] has written.
    pub fn finish(&self, printed: String, origin: &Origin) -> String {
        let now = Some(self.style.now.timestamp());
        if self.is_json {
            json::document("jobs", &printed, &["squeue"], origin, now)
        } else {
            printed
        }
    }

    /// Prints rows that have passed the filter.
    pub fn print(&self, rows: Vec<JobRow<'_>>, out: &mut String) {
        if let Some(format) = &self.step_format {
            return self.print_steps(format, rows, out);
        }
        let rows = JobRow::gather(rows);
        let mut order: Vec<&JobRow<'_>> = rows.iter().rev().collect();
        order.sort_by_key(|row| (Reverse(row.sort_key().0), row.sort_key().1));
        // Rows are sorted by one field at a time, the least significant first, so that only the
        // distinct values of one field are in memory at once.
        for (field, descends) in self.sort.iter().rev() {
            let mut groups = BTreeMap::<Key<'_>, Vec<&JobRow<'_>>>::new();
            for row in order {
                groups.entry(key(field, row, &self.style)).or_default().push(row);
            }
            let groups = groups.into_values();
            order = if *descends {
                groups.rev().flatten().collect()
            } else {
                groups.flatten().collect()
            };
        }
        if self.is_json {
            return json::push_all(out, order.into_iter().map(json::job::record));
        }
        if self.has_header {
            if self.is_long {
                out.push_str(&self.style.date_line());
            }
            self.format.header(out);
        }
        out.reserve((rows.len() * 90).min(MAX_OUTPUT_BYTES));
        for row in order {
            self.format.row(out, |column, cell| (column.field.value)(row, &self.style, cell));
        }
    }
}
