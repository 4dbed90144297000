//! `sinfo`. Nodes make one row for as long as they are alike in all that is shown of them.

mod fields;
mod state;

use std::collections::{HashMap, HashSet};

use onequeue_slurm_syntax::hostlist;

use self::fields::{FIELDS, Seat, Source};
use self::state::State;
use crate::columns::{Format, sort_keys};
use crate::getopt::Grammar;
use crate::inventory::Inventory;
use crate::{Environment, Output, Style};

const GRAMMAR: Grammar = Grammar {
    command: "sinfo",
    options: "all|a clusters|cluster|M= dead|d exact|e federation format|o= Format|O= list-reasons|R \
        local long|l noconvert Node|N nodes|n= noheader|h partition|p= responding|r sort|S= states|t= \
        summarize|s !future|F !helpformat !helpFormat !helpstate !hide !iterate|i= !json? \
        !reservation|T !verbose|v !yaml?",
    variables: "SINFO_ALL=all SINFO_FORMAT=format SINFO_LOCAL=local SINFO_PARTITION=partition SINFO_SORT=sort \
        SLURM_CLUSTERS=clusters",
};

/// A cluster to list.
pub struct Listed<'a> {
    pub name: &'a str,
    pub inventory: &'a Inventory,
    /// A job that names no cluster may go there, so that its default partition is one.
    pub is_home: bool,
}

pub struct Query {
    pub clusters: Option<Vec<String>>,
    pub local: bool,
    pub has_header: bool,
    arguments: crate::getopt::Arguments,
    states: Option<Vec<String>>,
    style: Style,
}

/// The nodes of one row. A partition that has none that pass the filters is there alone.
type Group<'a> = Vec<Seat<'a>>;

impl Query {
    pub fn read(
        words: &[String],
        environment: &Environment,
        now: jiff::Timestamp,
    ) -> Result<Self, Output> {
        let arguments = GRAMMAR.read(words, environment)?;
        let usual = arguments
            .has("list-reasons")
            .then(|| ["down", "drain", "fail"].map(str::to_owned).into());
        let states = arguments.list("states").or(usual);
        if let Some(word) = states.iter().flatten().find(|word| State::of("").is(word).is_none()) {
            return Err(Output::failure(format_args!(
                "sinfo: error: Bad state string: \"{word}\""
            )));
        }
        let (clusters, local, has_header) =
            (arguments.list("clusters"), arguments.has("local"), !arguments.has("noheader"));
        let query = Self {
            clusters,
            local,
            has_header,
            arguments,
            states,
            style: Style::new(environment, now),
        };
        let mut unknown = query.format(&[]).unknown;
        unknown.extend(
            query
                .sort()
                .iter()
                .filter(|(it, _)| *it != '#' && FIELDS.iter().all(|own| own.0 != *it))
                .map(|it| it.0.into()),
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
        let widest = |least: usize, width: fn(&Seat<'_>) -> usize| {
            groups.iter().flatten().map(width).fold(least, usize::max)
        };
        let (n, p) =
            (widest(8, |it| it.name().len()) + 1, widest(9, |it| it.partition_label().len()));
        let (has, is_long) = (|name| self.arguments.has(name), self.arguments.has("long"));
        let text = match self.arguments.last_of(&["format", "Format"]) {
            Some(("Format", text)) => return Format::long(text, FIELDS),
            Some((_, text)) => text.to_owned(),
            None if has("summarize") => format!("%{p}P %.5a %.10l %.16F %N"),
            None if has("Node") && is_long => {
                format!("%{n}N %.6D %.{p}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E")
            }
            None if has("Node") => format!("%{n}N %.6D %.{p}P %6t"),
            None if has("list-reasons") && is_long => "%20E %12U %19H %6t %N".to_owned(),
            None if has("list-reasons") => "%20E %9u %19H %N".to_owned(),
            None if is_long => {
                format!("%{p}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N")
            }
            None => format!("%{p}P %.5a %.10l %.6D %.6t %N"),
        };
        Format::short(&text, FIELDS)
    }

    fn groups<'a>(&self, clusters: &[Listed<'a>]) -> Vec<Group<'a>> {
        let (format, has) = (self.format(&[]), |name| self.arguments.has(name));
        let named: Option<HashSet<String>> = self
            .arguments
            .value("nodes")
            .map(|it| hostlist::expand(it).into_iter().flatten().collect());
        let passes = |seat: &Seat<'_>| {
            let state = seat.state();
            named.as_ref().is_none_or(|named| named.contains(seat.name()))
                && self
                    .states
                    .as_ref()
                    .is_none_or(|all| all.iter().any(|it| state.is(it) == Some(true)))
                && !(has("dead") && state.responds() || has("responding") && !state.responds())
        };
        let partitions = self.arguments.list("partition");
        let (mut groups, mut places, mut rank) = (Vec::<Group<'a>>::new(), HashMap::new(), 0);
        for Listed { name: cluster, inventory, is_home } in clusters {
            for partition in &inventory.partitions {
                let name = partition.or("PartitionName", "");
                let is_hidden = partition.or("Hidden", "") == "YES" && !has("all");
                if partitions.as_ref().map_or(is_hidden, |all| all.iter().all(|it| it != name)) {
                    continue;
                }
                rank += 1;
                let seat = |node| Seat {
                    cluster,
                    is_home: *is_home,
                    partition,
                    rank,
                    node,
                    style: self.style.clone(),
                };
                let members = inventory
                    .nodes
                    .iter()
                    .filter(|node| node.or("Partitions", "").split(',').any(|it| it == name));
                let mut seats: Vec<_> =
                    members.map(|node| seat(Some(node))).filter(passes).collect();
                if seats.is_empty() && !has("Node") && format.has(&["Partition", "PartitionName"]) {
                    seats.push(seat(None));
                }
                for seat in seats {
                    let alike = format
                        .columns
                        .iter()
                        .filter_map(|it| it.field.4.likeness(&seat, has("exact")));
                    let own = has("Node").then(|| format!("{rank} {}", seat.name()));
                    let place =
                        *places.entry(alike.chain(own).collect::<Vec<_>>()).or_insert(groups.len());
                    groups.resize_with(groups.len().max(place + 1), Vec::new);
                    groups[place].push(seat);
                }
            }
        }
        for group in &mut groups {
            let mut seen = HashSet::new();
            group.retain(|seat| seen.insert((seat.cluster, seat.name())));
        }
        groups
    }

    pub fn print(&self, clusters: &[Listed<'_>], out: &mut String) {
        let (mut groups, keys) = (self.groups(clusters), self.sort());
        for (place, (letter, descends)) in keys.iter().enumerate().rev() {
            let Some(field) = FIELDS.iter().find(|field| field.0 == *letter) else { continue };
            let key = |group: &Group<'_>| match letter {
                'P' if place > 0 && keys[place - 1].0 == '#' => (group[0].rank, String::new(), 0),
                't' | 'T' => (group[0].state().rank(), String::new(), 0),
                'N' => {
                    let (prefix, length, name) = hostlist::sort_key(group[0].name());
                    (0, format!("{prefix} {length:03}{name}"), 0)
                }
                _ => {
                    let text = field.4.text(group);
                    text.trim_end_matches('+')
                        .parse()
                        .map_or((0, text, 0), |number: u64| (0, String::new(), number))
                }
            };
            if *descends {
                groups.sort_by_cached_key(|it| std::cmp::Reverse(key(it)))
            } else {
                groups.sort_by_cached_key(key)
            }
        }
        let format = self.format(&groups);
        if self.has_header {
            out.extend(self.arguments.has("long").then(|| self.style.dateline()));
            format.header(out);
        }
        for group in &groups {
            format.row(out, |column, cell| {
                *cell += &column.field.4.text(group);
                // The default's mark outlasts the name.
                let kept = column.width.checked_sub(1).filter(|_| column.field.0 == 'P');
                if let Some(kept) = kept.filter(|_| cell.ends_with('*')) {
                    *cell = cell.trim_end_matches('*').chars().take(kept).chain(['*']).collect();
                }
            });
        }
    }
}
