//! `seff`, which prints how much of its allocation one job used. The labels are those of Slurm's own
//! script, which scripts search for.

use jiff::Timestamp;
use onequeue_model::usage::Tres;
use onequeue_model::{Attribute, State};

use crate::getopt::Grammar;
use crate::sacct::entry::Entry;
use crate::style::clock;
use crate::{Environment, Id, JobRow, Output};

const GRAMMAR: Grammar = Grammar {
    command: "seff",
    options: "clusters|cluster|M= help|h version|v",
    variables: "SLURM_CLUSTERS=clusters",
};
const UNKNOWN: &str = "unknown";

pub struct Query {
    pub id: Id,
    pub clusters: Option<Vec<String>>,
}

fn size(bytes: u64) -> String {
    let power = (bytes.max(1 << 10).ilog(1024)).min(5);
    let unit = ["KB", "MB", "GB", "TB", "PB"][power as usize - 1];
    format!("{:.2} {unit}", bytes as f64 / 1024_f64.powi(power.cast_signed()))
}

fn percent(part: Option<u64>, whole: u64) -> String {
    let fraction = part.filter(|_| whole > 0).map(|part| 100.0 * part as f64 / whole as f64);
    fraction.map_or(UNKNOWN.to_owned(), |fraction| format!("{fraction:.2}%"))
}

fn efficiency(entry: &Entry<'_>, now: Timestamp) -> Vec<String> {
    let row = &entry.row;
    let used = entry.run.map(|run| run.figures().used).unwrap_or_default();
    let cpu_seconds = used.cpu_ms.map(|time| (time + 500) / 1000);
    let elapsed = entry.elapsed(now);
    let had = elapsed.saturating_mul(row.cpus().cast_signed());
    let memory =
        entry.tres(true).get(Tres::MEMORY).map(|megabytes| megabytes.saturating_mul(1 << 20));
    let of_memory = |bytes: u64| {
        let (parts, part) = match row.is_memory_per_cpu() {
            true => (row.cpus(), "core"),
            false => (row.node_count().into(), "node"),
        };
        let each = size(bytes / parts.max(1));
        format!("{} of {} ({each}/{part})", percent(used.peak_bytes, bytes), size(bytes))
    };
    let known = |text: Option<String>| text.unwrap_or(UNKNOWN.to_owned());
    vec![
        format!("CPU Utilized: {}", known(cpu_seconds.map(|time| clock(time.cast_signed())))),
        format!(
            "CPU Efficiency: {} of {} core-walltime",
            percent(cpu_seconds, had.unsigned_abs()),
            clock(had)
        ),
        format!("Job Wall-clock time: {}", clock(elapsed)),
        format!("Memory Utilized: {}", known(used.peak_bytes.map(size))),
        format!("Memory Efficiency: {}", known(memory.map(of_memory))),
    ]
}

impl Query {
    pub fn read(words: &[String], environment: &Environment) -> Result<Self, Output> {
        let arguments = GRAMMAR.read(words, environment)?;
        let id = match &arguments.operands[..] {
            [text] => Id::parse(text),
            _ => None,
        };
        let id = id.ok_or_else(|| Output::failure("Usage: seff [-M CLUSTER] JOB_ID"))?;
        Ok(Self { id, clusters: arguments.list("clusters") })
    }

    /// An array's own id stands for its last task, as in Slurm.
    pub fn print(&self, rows: Vec<JobRow<'_>>, now: Timestamp) -> Output {
        let Some(row) = rows.into_iter().max_by_key(|row| (row.sort_key(), row.job.ended_at))
        else {
            return Output { code: 2, ..Output::failure("Job not found.") };
        };
        let entry = Entry::new(row.clone(), row.latest_run());
        let mut lines = vec![format!("Job ID: {}", row.raw_id)];
        lines.extend((!row.indices.is_empty()).then(|| format!("Array Job ID: {}", row.id())));
        lines.push(format!("Cluster: {}", row.job.cluster));
        lines.push(format!("User/Group: {}/{}", row.job.owner.name, row.or(Attribute::Group, "")));
        let code = row.state.is_final().then(|| format!(" (exit code {})", row.exit().0));
        lines.push(format!("State: {}{}", row.state_name(), code.unwrap_or_default()));
        lines.extend(match (row.cpus(), u64::from(row.node_count()).max(1)) {
            (1, _) => vec!["Cores: 1".to_owned()],
            (cpus, nodes) => {
                vec![format!("Nodes: {nodes}"), format!("Cores per node: {}", cpus / nodes)]
            }
        });
        match row.state {
            State::Pending | State::Held => {
                lines.push("The job has not started, so it has no efficiency yet.".into())
            }
            _ => lines.extend(efficiency(&entry, now)),
        }
        if !row.state.is_final() && !row.state.is_waiting() {
            lines.push(format!(
                "The job has not ended. 'onequeue show {}' has its usage so far.",
                row.id()
            ));
        }
        Output::of(
            lines
                .iter()
                .map(|line| format!("{}\n", onequeue_model::text::printable(line)))
                .collect(),
        )
    }
}
