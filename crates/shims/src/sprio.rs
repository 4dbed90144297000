//! `sprio`'s options and output.

use onequeue_model::Attribute;
use onequeue_model::queue_order::Factor;

use crate::columns::Kind::{Plain, Text, Untruncated};
use crate::columns::{Field, Format, field, sort_keys};
use crate::getopt::{Arguments, Grammar, items};
use crate::{Environment, Filter, Id, JobRow, Output};

const GRAMMAR: Grammar = Grammar {
    command: "sprio",
    options: "clusters|cluster|M= federation format|o= jobs|j? local long|l noheader|h norm|n partition|p= \
        sibling sort|S= user|users|u= weights|w !verbose|v",
    variables: "SLURM_CLUSTERS=clusters SPRIO_FORMAT=format SPRIO_LOCAL=local SPRIO_SORT=sort",
};
/// The factors in the order of their weights, each with the format letter of its weighted value.
const FACTORS: [(&str, char); 6] = [
    ("age", 'A'),
    ("fair_share", 'F'),
    ("size", 'J'),
    ("partition", 'P'),
    ("qos", 'Q'),
    ("association", 'B'),
];

/// A waiting job's priority.
pub struct JobPriority<'a> {
    pub row: JobRow<'a>,
    pub cluster: &'a str,
    pub partition: &'a str,
    pub priority: u32,
    pub factors: &'a [Factor],
}

impl JobPriority<'_> {
    fn factor(&self, name: &str) -> (f64, f64) {
        self.factors
            .iter()
            .find(|factor| factor.name == name)
            .map_or((0.0, 0.0), |factor| (factor.value.unwrap_or(0.0), factor.points))
    }

    fn value(&self, name: &str) -> String {
        format!("{:.7}", self.factor(name).0)
    }

    fn points(&self, name: &str) -> String {
        format!("{:.0}", self.factor(name).1)
    }
}

type Value = fn(&JobPriority<'_>) -> String;

#[rustfmt::skip]
static FIELDS: &[Field<Value>] = &[
    field('a', "", "AGE", Plain, |job| job.value("age")),
    field('A', "", "AGE", Plain, |job| job.points("age")),
    field('b', "", "ASSOC", Plain, |job| job.value("association")),
    field('B', "", "ASSOC", Plain, |job| job.points("association")),
    field('c', "", "CLUSTER", Plain, |job| job.cluster.to_owned()),
    field('f', "", "FAIRSHARE", Plain, |job| job.value("fair_share")),
    field('F', "", "FAIRSHARE", Plain, |job| job.points("fair_share")),
    field('i', "", "JOBID", Untruncated, |job| job.row.raw_id.to_string()),
    field('j', "", "JOBSIZE", Plain, |job| job.value("size")),
    field('J', "", "JOBSIZE", Plain, |job| job.points("size")),
    field('n', "", "QOSNAME", Text, |job| job.row.or(Attribute::Qos, "(null)").to_owned()),
    field('N', "", "NICE", Plain, |job| format!("{:.0}", 0.0 - job.factor("nice").1)),
    field('o', "", "ACCOUNT", Text, |job| job.row.or(Attribute::Account, "(null)").to_owned()),
    field('p', "", "PARTITION", Plain, |job| job.value("partition")),
    field('P', "", "PARTITION", Plain, |job| job.points("partition")),
    field('q', "", "QOS", Plain, |job| job.value("qos")),
    field('Q', "", "QOS", Plain, |job| job.points("qos")),
    field('r', "", "PARTITION", Plain, |job| job.partition.to_owned()),
    field('S', "", "SITE", Plain, |job| job.points("site")),
    field('T', "", "TRES", Plain, |job| {
        Some(job.points("tres")).filter(|points| points != "0").unwrap_or_default()
    }),
    field('u', "", "USER", Plain, |job| job.row.job.owner.name.clone()),
    field('y', "", "PRIORITY", Plain, |job| {
        format!("{:.14}", f64::from(job.priority) / f64::from(u32::MAX))
    }),
    field('Y', "", "PRIORITY", Plain, |job| job.priority.to_string()),
];

pub struct Query {
    pub ids: Option<Vec<Id>>,
    pub clusters: Option<Vec<String>>,
    pub local: bool,
    pub filter: Filter,
    pub has_header: bool,
    arguments: Arguments,
}

impl Query {
    pub fn read(words: &[String], environment: &Environment) -> Result<Self, Output> {
        let arguments = GRAMMAR.read(words, environment)?;
        let error = |what| Output::failure(format_args!("sprio: error: {what}"));
        let listed = arguments.value("jobs").or(arguments.operands.first().map(String::as_str));
        let id =
            |text: &String| Id::parse(text).ok_or_else(|| error(format!("Invalid job id: {text}")));
        let query = Self {
            ids: listed.map(|list| items(list).iter().map(id).collect()).transpose()?,
            clusters: arguments.list("clusters"),
            local: arguments.has("local"),
            filter: Filter::of(&arguments, ""),
            has_header: !arguments.has("noheader"),
            arguments,
        };
        let unknown = query.format([0; 6]).unknown;
        unknown.first().map_or(Ok(query), |letter| {
            Err(error(format!("Invalid job format specification: {letter}")))
        })
    }

    fn format(&self, weights: [u32; 6]) -> Format<Value> {
        let is_long = self.arguments.has("long");
        let is_normal = self.arguments.has("norm");
        let mut letters: Vec<char> = FACTORS
            .iter()
            .zip(weights)
            .filter(|(_, weight)| is_long || *weight > 0)
            .map(|(factor, _)| factor.1)
            .collect();
        letters.sort_unstable();
        let column = |letter: char| {
            let name = if is_long && letter == 'Q' { " %.10n" } else { "" };
            if is_normal {
                format!("{name} %10{}", letter.to_ascii_lowercase())
            } else {
                format!("{name} %.10{letter}")
            }
        };
        let factors: String = letters.into_iter().map(column).collect();
        let (owner, more) = if is_long {
            (" %.8u %.8o", " %.11N %.20T")
        } else {
            (if self.filter.users.is_some() { " %.8u" } else { "" }, "")
        };
        let default = format!(
            "%.15i %9r{owner} {}{factors}{more}",
            if is_normal { "%10y" } else { "%.10Y %.10S" }
        );
        Format::short(self.arguments.value("format").unwrap_or(&default), FIELDS)
    }

    pub fn print(&self, mut jobs: Vec<JobPriority<'_>>, weights: [u32; 6], out: &mut String) {
        let format = self.format(weights);
        if jobs.is_empty()
            && (self.ids.is_some() || self.filter.users.is_some())
            && !self.arguments.has("weights")
        {
            return out.push_str("Unable to find jobs matching user/id(s) specified\n");
        }
        if self.has_header {
            format.header(out);
        }
        if self.arguments.has("weights") {
            return format.row(out, |column, cell| match column.field.letter {
                'i' => *cell += "Weights",
                'S' => *cell += "1",
                letter => cell.extend(
                    FACTORS
                        .iter()
                        .zip(weights)
                        .find(|(factor, _)| factor.1 == letter.to_ascii_uppercase())
                        .map(|(_, weight)| weight.to_string()),
                ),
            });
        }
        jobs.sort_by_key(|job| job.row.raw_id);
        jobs.dedup_by_key(|job| job.row.raw_id);
        for (letter, descends) in
            sort_keys(self.arguments.value("sort").unwrap_or_default()).into_iter().rev()
        {
            let Some(field) = FIELDS.iter().find(|field| field.letter == letter) else { continue };
            let key = |job: &JobPriority<'_>| {
                (field.value)(job).parse::<f64>().map_or((0, (field.value)(job)), |number| {
                    ((number * 1e9) as i128, String::new())
                })
            };
            if descends {
                jobs.sort_by_cached_key(|job| std::cmp::Reverse(key(job)))
            } else {
                jobs.sort_by_cached_key(key)
            }
        }
        jobs.iter()
            .for_each(|job| format.row(out, |column, cell| *cell += &(column.field.value)(job)));
    }
}
