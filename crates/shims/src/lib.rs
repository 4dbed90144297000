//! The drop-in commands' options and output, which follow Slurm 24.11. The only I/O is reading time
//! zones.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod allocation;
mod columns;
mod getopt;
pub mod inventory;
mod job_row;
mod json;
pub mod own_job;
pub mod sacct;
pub mod sacctmgr;
pub mod scancel;
pub mod scontrol;
pub mod seff;
mod select;
pub mod sinfo;
pub mod size;
pub mod sprio;
pub mod squeue;
pub mod srun;
mod style;
mod table;

use std::collections::BTreeMap;
use std::fmt::Display;

pub use getopt::usage;
pub use job_row::{JobRow, SelectedJob};
pub use json::Origin;
use onequeue_model::text::printable;
pub use select::{Filter, Id};
pub use style::{Style, write_duration};

pub const COMMANDS: [&str; 13] = [
    "sacct", "sacctmgr", "salloc", "sbatch", "sbcast", "scancel", "scontrol", "seff", "sinfo",
    "sprio", "squeue", "srun", "sstat",
];
/// How many seconds a job stays listed after its end.
pub const MIN_JOB_AGE: i64 = 3600;
/// The message by which Slurm's clients know that they have learned nothing about their jobs.
pub const UNREACHABLE: &str = "Unable to contact slurm controller (connect failure)";
pub const NO_SUCH_JOB: &str = "Invalid job id specified";

pub type Environment = BTreeMap<String, String>;

/// What a command prints, and its exit code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    pub code: u8,
    /// The command failed only because Onequeue lacks something that Slurm's own command has.
    pub needs_real: bool,
}

impl Output {
    pub fn of(stdout: String) -> Self {
        Self { stdout, ..Self::default() }
    }

    pub fn failure(line: impl Display) -> Self {
        Self::default().failing(line)
    }

    /// Adds a line to stderr.
    pub fn say(&mut self, line: impl Display) {
        self.stderr += &printable(&line.to_string());
        self.stderr.push('\n');
    }

    /// Adds a line to stderr, and sets the exit code to 1.
    pub fn failing(mut self, line: impl Display) -> Self {
        self.say(line);
        Self { code: 1, ..self }
    }

    /// Refuses an option or a request that Slurm has and the drop-in command lacks.
    pub fn unsupported(command: &str, what: impl Display) -> Self {
        let line =
            format_args!("{command}: error: {what} is not supported by Onequeue's {command}");
        Self { needs_real: true, ..Self::failure(line) }
    }

    pub fn unknown_cluster(command: &str, name: &str) -> Self {
        Self::failure(format_args!("{command}: error: No cluster '{name}' known by database."))
            .failing(format_args!(
                "{command}: error: '{name}' can't be reached now, or it is an invalid entry for --cluster.  Use 'onequeue clusters' to see available clusters."
            ))
            .failing(format_args!("{command}: fatal: Could not get cluster information"))
    }

    /// Fails a command that got no answer about its jobs. `why` follows on a line of its own.
    pub fn unreachable(command: &str, why: impl Display) -> Self {
        let lead = match command {
            "squeue" | "scontrol" | "sprio" => "slurm_load_jobs error".to_owned(),
            "sinfo" => "slurm_load_partitions".to_owned(),
            "sbatch" => "sbatch: error: Batch job submission failed".to_owned(),
            _ => format!("{command}: error"),
        };
        Self::failure(format_args!("{lead}: {UNREACHABLE}"))
            .failing(format_args!("{command}: {}", harmless(&why.to_string())))
    }
}

/// Rewords the phrases in a scheduler's message that make clients submit again or give a job up.
pub fn harmless(text: &str) -> String {
    text.replace("Socket timed out", "No answer came").replace(NO_SUCH_JOB, "It knows no such job")
}

/// Whether a variable affects a command that the daemon answers.
pub fn is_setting(name: &str) -> bool {
    let prefixes = ["SQUEUE_", "SACCT_", "SINFO_", "SPRIO_", "SCANCEL_", "SCONTROL_", "SALLOC_"];
    let names = [
        "TZ",
        "SLURM_TIME_FORMAT",
        "SLURM_ACCOUNT",
        "SLURM_PARTITION",
        "SLURM_QOS",
        "SLURM_TIMELIMIT",
        "SLURM_CLUSTERS",
        "SLURM_CLUSTER_NAME",
        "SLURM_JOB_ID",
        "SLURM_ARRAY_JOB_ID",
        "ONEQUEUE_JOB_ID",
        "ONEQUEUE_JOB_SLURM_ID",
        "ONEQUEUE_JOB_CLUSTER",
        "ONEQUEUE_CLUSTER",
    ];
    names.contains(&name) || prefixes.iter().any(|prefix| name.starts_with(prefix))
}
