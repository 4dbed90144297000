//! `sprio`

use onequeue_model::Particular;
use onequeue_model::line::Factor;

use crate::columns::Kind::{Plain, Text, Whole};
use crate::columns::{Field, Format, sort_keys};
use crate::getopt::{Arguments, Grammar, items};
use crate::{Environment, Filter, Id, Output, Shown};

const GRAMMAR: Grammar = Grammar {
    command: "sprio",
    options: "clusters|cluster|M= federation format|o= jobs|j? local long|l noheader|h norm|n partition|p= \
        sibling sort|S= user|users|u= weights|w !verbose|v",
    variables: "SLURM_CLUSTERS=clusters SPRIO_FORMAT=format SPRIO_LOCAL=local SPRIO_SORT=sort",
};
/// In the order of the weights, each with the letter of its points.
const FACTORS: [(&str, char); 6] = [
    ("age", 'A'),
    ("fair_share", 'F'),
    ("size", 'J'),
    ("partition", 'P'),
    ("qos", 'Q'),
    ("association", 'B'),
];

/// A waiting job's priority.
pub struct Ranked<'a> {
    pub shown: Shown<'a>,
    pub cluster: &'a str,
    pub partition: &'a str,
    pub priority: u32,
    pub factors: &'a [Factor],
}

impl Ranked<'_> {
    fn factor(&self, name: &str) -> (f64, f64) {
        self.factors
            .iter()
            .find(|it| it.name == name)
            .map_or((0.0, 0.0), |it| (it.value.unwrap_or(0.0), it.points))
    }

    fn value(&self, name: &str) -> String {
        format!("{:.7}", self.factor(name).0)
    }

    fn points(&self, name: &str) -> String {
        format!("{:.0}", self.factor(name).1)
    }
}

type Value = fn(&Ranked<'_>) -> String;

#[rustfmt::skip]
static FIELDS: &[Field<Value>] = &[
    Field('a', "", "AGE", Plain, |j| j.value("age")),
    Field('A', "", "AGE", Plain, |j| j.points("age")),
    Field('b', "", "ASSOC", Plain, |j| j.value("association")),
    Field('B', "", "ASSOC", Plain, |j| j.points("association")),
    Field('c', "", "CLUSTER", Plain, |j| j.cluster.to_owned()),
    Field('f', "", "FAIRSHARE", Plain, |j| j.value("fair_share")),
    Field('F', "", "FAIRSHARE", Plain, |j| j.points("fair_share")),
    Field('i', "", "JOBID", Whole, |j| j.shown.raw_id.to_string()),
    Field('j', "", "JOBSIZE", Plain, |j| j.value("size")),
    Field('J', "", "JOBSIZE", Plain, |j| j.points("size")),
    Field('n', "", "QOSNAME", Text, |j| j.shown.or(Particular::Qos, "(null)").to_owned()),
    Field('N', "", "NICE", Plain, |j| format!("{:.0}", 0.0 - j.factor("nice").1)),
    Field('o', "", "ACCOUNT", Text, |j| j.shown.or(Particular::Account, "(null)").to_owned()),
    Field('p', "", "PARTITION", Plain, |j| j.value("partition")),
    Field('P', "", "PARTITION", Plain, |j| j.points("partition")),
    Field('q', "", "QOS", Plain, |j| j.value("qos")),
    Field('Q', "", "QOS", Plain, |j| j.points("qos")),
    Field('r', "", "PARTITION", Plain, |j| j.partition.to_owned()),
    Field('S', "", "SITE", Plain, |j| j.points("site")),
    Field('T', "", "TRES", Plain, |j| {
        Some(j.points("tres")).filter(|it| it != "0").unwrap_or_default()
    }),
    Field('u', "", "USER", Plain, |j| j.shown.job.owner.name.clone()),
    Field('y', "", "PRIORITY", Plain, |j| {
        format!("{:.14}", f64::from(j.priority) / f64::from(u32::MAX))
    }),
    Field('Y', "", "PRIORITY", Plain, |j| j.priority.to_string()),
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
        let (arguments, error) = (GRAMMAR.read(words, environment)?, |what| {
            Output::failure(format_args!("sprio: error: {what}"))
        });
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
        unknown
            .first()
            .map_or(Ok(query), |it| Err(error(format!("Invalid job format specification: {it}"))))
    }

    fn format(&self, weights: [u32; 6]) -> Format<Value> {
        let (is_long, is_normal) = (self.arguments.has("long"), self.arguments.has("norm"));
        let mut letters: Vec<char> = FACTORS
            .iter()
            .zip(weights)
            .filter(|(_, it)| is_long || *it > 0)
            .map(|(it, _)| it.1)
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
        let usual = format!(
            "%.15i %9r{owner} {}{factors}{more}",
            if is_normal { "%10y" } else { "%.10Y %.10S" }
        );
        Format::short(self.arguments.value("format").unwrap_or(&usual), FIELDS)
    }

    pub fn print(&self, mut jobs: Vec<Ranked<'_>>, weights: [u32; 6], out: &mut String) {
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
            return format.row(out, |column, cell| match column.field.0 {
                'i' => *cell += "Weights",
                'S' => *cell += "1",
                letter => cell.extend(
                    FACTORS
                        .iter()
                        .zip(weights)
                        .find(|(it, _)| it.1 == letter.to_ascii_uppercase())
                        .map(|(_, it)| it.to_string()),
                ),
            });
        }
        jobs.sort_by_key(|job| job.shown.raw_id);
        jobs.dedup_by_key(|job| job.shown.raw_id);
        for (letter, descends) in
            sort_keys(self.arguments.value("sort").unwrap_or_default()).into_iter().rev()
        {
            let Some(field) = FIELDS.iter().find(|field| field.0 == letter) else { continue };
            let key = |job: &Ranked<'_>| {
                field.4(job)
                    .parse::<f64>()
                    .map_or((0, field.4(job)), |it| ((it * 1e9) as i128, String::new()))
            };
            if descends {
                jobs.sort_by_cached_key(|it| std::cmp::Reverse(key(it)))
            } else {
                jobs.sort_by_cached_key(key)
            }
        }
        jobs.iter().for_each(|job| format.row(out, |column, cell| *cell += &column.field.4(job)));
    }
}
