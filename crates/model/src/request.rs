//! What a user asked for: all that is needed to submit the job to any cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Bytes;
use crate::limits::{self, Limits};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// Begins with `#!`, and has no byte-order mark and no CRLF.
    pub script: Bytes,
    pub arguments: Vec<Bytes>,
    /// The variables that the job gets, already chosen by `export`.
    pub environment: BTreeMap<String, Bytes>,
    /// Variables that the job gets over those that the scheduler sets.
    pub variables: Vec<(String, String)>,
    pub export: Export,
    pub submit_dir: String,
    pub umask: Option<u32>,
    pub limits: Limits,
    /// The group that the job runs under, if that is not the one that it would get anyway.
    pub group: Option<String>,
    /// The job's `-M` or its home. The jobs that it submits have this as their home.
    pub home: Option<String>,
    /// The submitter's `TZ`, in which options such as `--begin` are meant.
    pub time_zone: Option<String>,
    /// Whether output files are appended to, if the user said.
    pub append: Option<bool>,
    pub resources: Resources,
    /// The `--cluster-constraint`, which selects among the members of a native federation by their
    /// features.
    pub cluster_constraint: Option<String>,
    /// The job came through the drop-in `sbatch` or `srun`.
    pub drop_in: bool,
    pub job_ids: Option<JobIds>,
    /// Every option that is the scheduler's business, in order of rising precedence.
    pub options: Vec<NativeOption>,
    /// The command line's options as the submitter gave them, so that the job can be submitted
    /// again.
    pub words: Option<Vec<String>>,
    /// The request for each cluster, by name. An app is rendered for each of its clusters, and can
    /// run on no other.
    pub variants: BTreeMap<String, Request>,
    /// Where a variant's files were put, on storage that lacks the job's directory.
    pub directory: Option<String>,
}

/// The id that a job on Slurm has in `SLURM_JOB_ID`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobIds {
    Onequeue,
    Native,
}

impl Request {
    /// Returns the request that an attempt on `cluster` is made from.
    pub fn on(&self, cluster: &str) -> Option<&Self> {
        if self.variants.is_empty() { Some(self) } else { self.variants.get(cluster) }
    }

    /// Whether the job's `SLURM_JOB_ID` on Slurm is the id that users see, even if the native id is
    /// another. No submitter is given a task's own id, so by default a task has the native one.
    pub fn has_own_ids(&self, is_task: bool) -> bool {
        self.job_ids.map_or(self.drop_in && !is_task, |ids| ids == JobIds::Onequeue)
    }

    /// Returns the submitter's limits that `--propagate` leaves, and whether it names them.
    pub fn propagated_limits(&self) -> (Limits, bool) {
        let option = self.options.iter().rfind(|option| option.name == "propagate");
        let names =
            option.and_then(|option| limits::selected(option.value.as_deref().unwrap_or("ALL")));
        let mut limits = self.limits.clone();
        limits.retain(|name, _| names.as_ref().is_none_or(|names| names.contains(&name.as_str())));
        (limits, names.is_some())
    }

    /// Whether the job gets Onequeue's `srun` and signals on a scheduler other than Slurm.
    pub fn has_steps(&self) -> bool {
        self.drop_in
            || self.has_own_ids(false)
            || self.options.iter().any(|option| option.name == "signal")
    }

    /// The interpreter of the `#!` line and its one optional argument, split as the kernel does.
    pub fn interpreter(&self) -> Vec<&[u8]> {
        let line = self.script.split(|b| *b == b'\n').next().unwrap_or_default();
        let line = line.strip_prefix(b"#!").unwrap_or(line).trim_ascii();
        let mut words = line.splitn(2, |b| matches!(b, b' ' | b'\t'));
        words.next().into_iter().chain(words.map(<[u8]>::trim_ascii)).collect()
    }
}

/// What `--export` asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Export {
    #[default]
    All,
    /// The user's login environment only.
    None,
    /// No environment at all.
    Nil,
    /// These variables, over the user's login environment.
    Named(Vec<String>),
}

/// An sbatch option under its full long name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeOption {
    pub name: String,
    pub value: Option<String>,
    /// Where the user wrote the option.
    pub place: String,
}

impl NativeOption {
    /// Whether the scheduler may start the job again, if one of the options says.
    pub fn requeues(options: &[Self]) -> Option<bool> {
        options.iter().rev().find_map(|option| match option.name.as_str() {
            "requeue" => Some(true),
            "no-requeue" => Some(false),
            _ => None,
        })
    }

    /// Whether the option is one of the ways of asking for memory, which exclude each other.
    pub fn is_memory(&self) -> bool {
        matches!(self.name.as_str(), "mem" | "mem-per-cpu" | "mem-per-gpu")
    }

    /// Returns the scheduler that the option is passed through to, unless the option is Slurm's.
    pub fn addressee(&self) -> Option<&'static str> {
        match self.name.as_str() {
            "sge" => Some("Grid Engine"),
            "pbs" => Some("PBS"),
            _ => None,
        }
    }

    /// Returns the option as one word of a command line.
    pub fn word(&self) -> String {
        match &self.value {
            Some(value) => format!("--{}={value}", self.name),
            None => format!("--{}", self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// A list, separated by commas.
    pub partition: Option<String>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    /// The memory on each node. Zero asks for all of a node's memory.
    pub memory_mb: Option<u64>,
    pub memory_per_cpu_mb: Option<u64>,
    pub time_limit: Option<TimeLimit>,
    /// The shortest time limit that the job accepts (`--time-min`), in minutes.
    pub least_time: Option<u32>,
    pub exclusive: bool,
    /// The job's tasks may share CPUs.
    pub overcommit: bool,
    /// The generic resources on each node.
    pub gres: Vec<Gres>,
    pub gpus: Option<Gres>,
    pub gpus_per_task: Option<Gres>,
    /// The nodes' features, in the syntax of `--constraint`.
    pub constraint: Option<String>,
    /// The job names a QOS or a reservation, either of which can lift a partition's limits.
    pub has_qos: bool,
    pub has_reservation: bool,
}

/// An amount of a generic resource, such as `gpu`, and optionally its model.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gres {
    pub name: String,
    pub model: Option<String>,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeLimit {
    /// Never zero.
    Minutes(u32),
    Unlimited,
    /// Whatever the partition allows.
    Partition,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpreter_line_has_at_most_one_argument() {
        let words = |script: &str| {
            let request = Request { script: script.into(), ..Request::default() };
            request.interpreter().iter().map(|w| w.escape_ascii().to_string()).collect::<Vec<_>>()
        };
        assert_eq!(words("#!/bin/sh\nx y"), ["/bin/sh"]);
        assert_eq!(words("#! /usr/bin/env  -S bash -e \n"), ["/usr/bin/env", "-S bash -e"]);
    }
}
