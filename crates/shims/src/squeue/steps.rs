//! `squeue --steps`

use std::fmt::Write;

use onequeue_model::usage::{Step, Tres};

use super::Query;
use crate::columns::Kind::{Plain, Text, Untruncated};
use crate::columns::{Field, field};
use crate::sacct::entry::Entry;
use crate::style::write_duration;
use crate::{Id, JobRow, Style};

pub(super) const DEFAULT_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";

pub(super) type Fill = fn(&Entry<'_>, &Step, &Style) -> String;

fn duration(seconds: i64) -> String {
    let mut text = String::new();
    write_duration(seconds, &mut text);
    text
}

fn step_id(entry: &Entry<'_>, step: &Step, _: &Style) -> String {
    let mut id = entry.row.id();
    let _ = write!(id, ".{}", step.id);
    id
}

#[rustfmt::skip]
pub(super) const FIELDS: &[Field<Fill>] = &[
    field(' ', "Cluster", "CLUSTER", Plain, |entry, _, _| entry.row.job.cluster.clone()),
    field(' ', "JobID", "JOBID", Untruncated, |entry, _, _| entry.row.raw_id.to_string()),
    field('N', "Nodes", "NODELIST", Untruncated, |_, step, _| step.nodes.clone().unwrap_or_default()),
    field(' ', "NumCPUs", "CPUS", Plain, |_, step, _| step.given.get(Tres::CPUS).unwrap_or(0).to_string()),
    field('A', "NumTasks", "TASKS", Plain, |_, step, _| step.tasks.unwrap_or(1).to_string()),
    field('P', "Partition", "PARTITION", Text, |entry, _, _| entry.row.partition().to_owned()),
    field('S', "StartTime", "START_TIME", Untruncated, |_, step, style| style.time_or(step.period.started_at, "N/A")),
    field('i', "StepID", "STEPID", Untruncated, step_id),
    field('j', "StepName", "NAME", Text, |_, step, _| step.name.clone()),
    field(' ', "StepState", "STATE", Plain, |_, step, _| step.state.clone()),
    field('M', "TimeUsed", "TIME", Untruncated, |entry, step, style| duration(entry.elapsed_in(step, style.now.timestamp()))),
    field('U', "UserID", "UID", Plain, |entry, _, _| entry.row.job.owner.uid.to_string()),
    field('u', "UserName", "USER", Plain, |entry, _, _| entry.row.job.owner.name.clone()),
];

impl Query {
    /// Prints the running steps of rows that have passed the filter, by partition and id.
    pub(super) fn print_steps(
        &self,
        format: &crate::columns::Format<Fill>,
        mut rows: Vec<JobRow<'_>>,
        out: &mut String,
    ) {
        rows.sort_by_key(|row| (row.partition(), row.sort_key()));
        if self.has_header {
            format.header(out);
        }
        for row in rows.into_iter().filter(|row| !row.state.is_final()) {
            let entry = Entry::new(row.clone(), row.latest_run());
            let named = Id::steps_of(self.ids.as_deref(), &row);
            let is_asked = |step: &&Step| named.as_ref().is_none_or(|ids| ids.contains(&&*step.id));
            let mut steps: Vec<&Step> = entry.steps.iter().filter(is_asked).collect();
            // Slurm numbers the steps that have names above all the others.
            steps.sort_by_key(|step| step.id.parse::<u32>().unwrap_or(u32::MAX));
            for step in steps {
                format.row(out, |column, cell| {
                    *cell = (column.field.value)(&entry, step, &self.style)
                });
            }
        }
    }
}
