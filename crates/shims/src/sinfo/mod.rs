//! `sinfo`'s options and output. Nodes share a row if they agree in every field that is shown.

mod fields;
mod json;
mod state;

use std::collections::{HashMap, HashSet};

use onequeue_slurm_syntax::hostlist;

use self::fields::{FIELDS, Member, Source};
use self::state::State;
use crate::columns::{Format, sort_keys};
use crate::getopt::Grammar;
use crate::inventory::Inventory;
use crate::{Environment, Origin, Output, Style};

const GRAMMAR: Grammar = Grammar {
    command: "sinfo",
    options: "all|a clusters|cluster|M= dead|d exact|e federation format|o= Format|O= list-reasons|R \
        local long|l noconvert Node|N nodes|n= noheader|h partition|p= responding|r sort|S= states|t= \
        summarize|s !future|F !helpformat !helpFormat !helpstate !hide !iterate|i= json? \
        !reservation|T !verbose|v !yaml?",
    variables: "SINFO_ALL=all SINFO_FORMAT=format SINFO_LOCAL=local SINFO_PARTITION=partition SINFO_SORT=sort \
        SLURM_CLUSTERS=clusters",
};

/// A cluster to list.
pub struct Listed<'a> {
    pub name: &'a str,
    pub inventory: &'a Inventory,
    /// Whether a job that names no cluster may go there. Only then is its default partition marked.
    pub is_home: bool,
}

pub struct Query {
    pub clusters: Option<Vec<String>>,
    pub local: bool,
    pub has_header: bool,
    is_json: bool,
    arguments: crate::getopt::Arguments,
    states: Option<Vec<String>>,
    style: Style,
}

/// The nodes of one row.
type Group<'a> = Vec<Member<'a>>;

impl Query {
    pub fn read(
        words: &[String],
        environment: &Environment,
        now: jiff::Timestamp,
    ) -> Result<Self, Output> {
        let arguments = GRAMMAR.read(words, environment)?;
        let implied = arguments
            .has("list-reasons")
            .then(|| ["down", "drain", "fail"].map(str::to_owned).into());
        let states = arguments.list("states").or(implied);
        if let Some(word) = states.iter().flatten().find(|word| State::of("").is(word).is_none()) {
            return Err(Output::failure(format_args!(
                "sinfo: error: Bad state string: \"{word}\""
            )));
        }
        let clusters = arguments.list("clusters");
        let local = arguments.has("local");
        let is_json = crate::json::is_wanted("sinfo", &arguments)?;
        let has_header = !arguments.has("noheader") && !is_json;
        let query = Self {
            clusters,
            local,
            has_header,
            is_json,
            arguments,
            states,
            style: Style::new(environment, now),
        };
        let mut unknown = query.format(&[]).unknown;
        unknown.extend(
            query
                .sort()
                .iter()
                .filter(|(letter, _)| {
                    *letter != '#' && FIELDS.iter().all(|field| field.letter != *letter)
                })
                .map(|key| key.0.into()),
        );
        match unknown.first() {
            Some(name) => Err(Output::failure(format_args!(
                "sinfo: error: Invalid node format specification: {name}"
            ))),
            None => Ok(query),
        }
    }

    fn sort(&self) -> Vec<(char, bool)> {
        sort_keys(self.arguments.value("sort").unwrap_or(if self.arguments.has("Node") {
            "N"
        } else {
            "#P,-t"
        }))
    }

    fn format(&self, groups: &[Group<'_>]) -> Format<Source> {
        let widest = |least: usize, width: fn(&Member<'_>) -> usize| {
            groups.iter().flatten().map(width).fold(least, usize::max)
        };
        let node_width = widest(8, |member| member.name().len()) + 1;
        let partition_width = widest(9, |member| member.partition_label().len());
        let has = |name| self.arguments.has(name);
        let is_long = self.arguments.has("long");
        let text = match self.arguments.last_of(&["format", "Format"]) {
            Some(("Format", text)) => return Format::long(text, FIELDS),
            Some((_, text)) => text.to_owned(),
            None if has("summarize") => format!("%{partition_width}P %.5a %.10l %.16F %N"),
            None if has("Node") && is_long => {
                format!(
                    "%{node_width}N %.6D %.{partition_width}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
                )
            }
            None if has("Node") => format!("%{node_width}N %.6D %.{partition_width}P %6t"),
            None if has("list-reasons") && is_long => "%20E %12U %19H %6t %N".to_owned(),
            None if has("list-reasons") => "%20E %9u %19H %N".to_owned(),
            None if is_long => {
                format!("%{partition_width}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N")
            }
            None => format!("%{partition_width}P %.5a %.10l %.6D %.6t %N"),
        };
        Format::short(&text, FIELDS)
    }

    fn groups<'a>(&self, clusters: &[Listed<'a>]) -> Vec<Group<'a>> {
        let format = self.format(&[]);
        let has = |name| self.arguments.has(name);
        let named: Option<HashSet<String>> = self
            .arguments
            .value("nodes")
            .map(|list| hostlist::expand(list).into_iter().flatten().collect());
        let passes = |member: &Member<'_>| {
            let state = member.state();
            named.as_ref().is_none_or(|named| named.contains(member.name()))
                && self
                    .states
                    .as_ref()
                    .is_none_or(|all| all.iter().any(|word| state.is(word) == Some(true)))
                && !(has("dead") && state.responds() || has("responding") && !state.responds())
        };
        let partitions = self.arguments.list("partition");
        let mut groups = Vec::<Group<'a>>::new();
        let mut indices = HashMap::new();
        let mut rank = 0;
        for Listed { name: cluster, inventory, is_home } in clusters {
            for partition in &inventory.partitions {
                let name = partition.or("PartitionName", "");
                let is_hidden = partition.or("Hidden", "") == "YES" && !has("all");
                if partitions
                    .as_ref()
                    .map_or(is_hidden, |all| all.iter().all(|wanted| wanted != name))
                {
                    continue;
                }
                rank += 1;
                let member = |node| Member {
                    cluster,
                    is_home: *is_home,
                    partition,
                    rank,
                    node,
                    style: self.style.clone(),
                };
                let members = inventory.nodes.iter().filter(|node| {
                    node.or("Partitions", "").split(',').any(|member| member == name)
                });
                let mut members: Vec<_> =
                    members.map(|node| member(Some(node))).filter(passes).collect();
                if members.is_empty() && !has("Node") && format.has(&["Partition", "PartitionName"])
                {
                    members.push(member(None));
                }
                for member in members {
                    let shared = format.columns.iter().filter_map(|column| {
                        column.field.value.grouping_key(&member, has("exact"))
                    });
                    let separate_row = has("Node").then(|| format!("{rank} {}", member.name()));
                    let key: Vec<_> = match member.node.filter(|_| self.is_json) {
                        Some(node) => {
                            let values = json::GROUPED_BY.map(|key| node.or(key, "").to_owned());
                            values
                                .into_iter()
                                .chain([rank.to_string()])
                                .chain(separate_row)
                                .collect()
                        }
                        None => shared.chain(separate_row).collect(),
                    };
                    let index = *indices.entry(key).or_insert(groups.len());
                    groups.resize_with(groups.len().max(index + 1), Vec::new);
                    groups[index].push(member);
                }
            }
        }
        for group in &mut groups {
            let mut seen = HashSet::new();
            group.retain(|member| seen.insert((member.cluster, member.name())));
        }
        groups
    }

    /// Returns the whole answer, given all that [`Self::print`] has written.
    pub fn finish(&self, printed: String, origin: &Origin) -> String {
        if self.is_json {
            crate::json::document("sinfo", &printed, &["sinfo"], origin, None)
        } else {
            printed
        }
    }

    pub fn print(&self, clusters: &[Listed<'_>], out: &mut String) {
        let mut groups = self.groups(clusters);
        let keys = self.sort();
        for (index, (letter, descends)) in keys.iter().enumerate().rev() {
            let Some(field) = FIELDS.iter().find(|field| field.letter == *letter) else { continue };
            let key = |group: &Group<'_>| match letter {
                'P' if index > 0 && keys[index - 1].0 == '#' => (group[0].rank, String::new(), 0),
                't' | 'T' => (group[0].state().rank(), String::new(), 0),
                'N' => {
                    let (prefix, length, name) = hostlist::sort_key(group[0].name());
                    (0, format!("{prefix} {length:03}{name}"), 0)
                }
                _ => {
                    let text = field.value.text(group);
                    text.trim_end_matches('+')
                        .parse()
                        .map_or((0, text, 0), |number: u64| (0, String::new(), number))
                }
            };
            if *descends {
                groups.sort_by_cached_key(|group| std::cmp::Reverse(key(group)))
            } else {
                groups.sort_by_cached_key(key)
            }
        }
        if self.is_json {
            return crate::json::push_all(
                out,
                groups.iter().filter_map(|group| json::record(group)),
            );
        }
        let format = self.format(&groups);
        if self.has_header {
            if self.arguments.has("long") {
                out.push_str(&self.style.date_line());
            }
            format.header(out);
        }
        for group in &groups {
            format.row(out, |column, cell| {
                *cell += &column.field.value.text(group);
                // A truncated name keeps the `*` that marks the default partition.
                if column.field.letter == 'P'
                    && cell.ends_with('*')
                    && let Some(kept) = column.width.checked_sub(1)
                {
                    *cell = cell.trim_end_matches('*').chars().take(kept).chain(['*']).collect();
                }
            });
        }
    }
}
