//! What `scontrol show` prints of jobs, nodes and partitions.

use std::collections::HashMap;

use jiff::Timestamp;
use onequeue_slurm_syntax::hostlist;

use super::{Query, Request, job};
use crate::inventory::{Inventory, NEXT_LINE, Record};
use crate::size::is_over_limit;
use crate::{JobRow, Origin, Output, json};

impl Query {
    fn record(&self, text: &str) -> String {
        if self.is_one_line { text.replace(NEXT_LINE, " ") + "\n" } else { format!("{text}\n\n") }
    }

    pub fn jobs(&self, rows: Vec<JobRow<'_>>, origin: &Origin) -> Output {
        let mut rows = JobRow::gather(rows);
        // As in Slurm, an array's waiting tasks come first, and then its other tasks, highest
        // first.
        rows.sort_by_key(|row| (row.base, !row.is_range, std::cmp::Reverse(row.sort_key().1)));
        let mut records = String::new();
        if self.is_json {
            json::push_all(&mut records, rows.iter().map(json::job::record));
            let now = Some(self.style.now.timestamp());
            return Output::of(json::document("jobs", &records, &["show", "job"], origin, now));
        }
        for row in &rows {
            if is_over_limit(&records) {
                break;
            }
            records += &self.record(&job::record(row, &self.style));
        }
        Output::of(if records.is_empty() { "No jobs in the system\n".to_owned() } else { records })
    }

    /// Formats a record, converting its times from seconds since 1970.
    fn readable(&self, Record { text, .. }: &Record) -> String {
        let is_detail =
            |line: &&str| ["GresDrain=", "GresUsed="].iter().any(|key| line.starts_with(key));
        let time = |text: &str| {
            Timestamp::from_second(text.parse().ok().filter(|seconds| *seconds > 100_000_000)?).ok()
        };
        let word = |word: &str| match word.trim_end_matches(']').rsplit_once(['=', '@']) {
            Some((key, seconds))
                if let Some(time) =
                    time(seconds).filter(|_| key.ends_with("Time") || key.starts_with('[')) =>
            {
                word.replace(seconds, &self.style.time(time))
            }
            _ => word.to_owned(),
        };
        let lines = text.split(NEXT_LINE).filter(|line| self.has_details || !is_detail(line));
        self.record(
            &lines
                .map(|line| line.split(' ').map(word).collect::<Vec<_>>().join(" "))
                .collect::<Vec<_>>()
                .join(NEXT_LINE),
        )
    }

    /// Prints the nodes or the partitions, whichever the request asks for.
    pub fn records(&self, clusters: &[&Inventory]) -> Output {
        let (kind, names, records): (_, _, fn(&Inventory) -> &[Record]) = match &self.request {
            Request::Nodes(list) => (
                "Node",
                list.as_ref().map(|list| hostlist::expand(list).unwrap_or(vec![list.clone()])),
                |inventory| &inventory.nodes,
            ),
            Request::Partitions(name) => {
                ("Partition", name.clone().map(|name| vec![name]), |inventory| {
                    &inventory.partitions
                })
            }
            _ => return Output::default(),
        };
        let all = || clusters.iter().flat_map(|inventory| records(inventory));
        let key = format!("{kind}Name");
        let Some(names) = names else {
            return Output::of(all().map(|record| self.readable(record)).collect());
        };
        let mut by_name: HashMap<&str, Vec<&Record>> = HashMap::new();
        for record in all() {
            by_name.entry(record.or(&key, "")).or_default().push(record);
        }
        let mut output = Output::default();
        for name in names.iter().take(100_000) {
            if is_over_limit(&output.stdout) {
                break;
            }
            let found: String = by_name
                .get(name.as_str())
                .into_iter()
                .flatten()
                .map(|record| self.readable(record))
                .collect();
            output.code |= u8::from(found.is_empty());
            output.stdout += &if found.is_empty() {
                format!("{kind} {} not found\n", onequeue_model::text::printable(name))
            } else {
                found
            };
        }
        output
    }
}
