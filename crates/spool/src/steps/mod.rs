//! The commands that a job finds first on its PATH, so that it sees one id and has an `srun`
//! wherever it runs. They are bash, since a node need not have Onequeue.

use std::path::{Path, PathBuf};

use onequeue_model::{Bytes, Job, Request, TimeLimit};
use onequeue_slurm_syntax::units;

use crate::wrapper::words;
use crate::{RunSpec, job_directory};

/// Names the directory of a job's commands.
pub const BIN_VARIABLE: &str = "ONEQUEUE_JOB_BIN";
/// Tells a drop-in command that the real command is meant. The value counts the drop-in commands
/// that have passed the call on.
pub const WANTS_REAL: &str = "ONEQUEUE_WANTS_REAL";
/// A file that marks a directory of drop-in commands.
pub const SHIMS_MARK: &str = ".onequeue-shims";
/// The `srun` of a job whose scheduler is not Slurm.
pub const LAUNCHER: &str = concat!(include_str!("options.bash"), include_str!("elsewhere.bash"));
const ON_SLURM: &str = concat!(include_str!("options.bash"), include_str!("slurm.bash"));

/// The kind of scheduler that a job runs under, as far as its commands differ.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// Slurm, with the directory of its commands if the cluster file names one.
    Slurm(Option<&'a Path>),
    Elsewhere,
}

pub fn directory(job: &Job) -> PathBuf {
    job_directory(job).join("bin")
}

/// Returns a new file name. Creating that file asks a job that is not on Slurm to signal its
/// processes.
pub fn signal_file(job: &Job) -> PathBuf {
    directory(job).join(format!("signal.{}", crate::random_id()))
}

fn is_array(request: &Request) -> bool {
    request.variables.iter().any(|(name, _)| name == "SLURM_ARRAY_TASK_COUNT")
}

impl Place<'_> {
    pub fn gives_commands(self, request: &Request) -> bool {
        match self {
            // Even with native ids, a task's `SLURM_ARRAY_JOB_ID` is Onequeue's.
            Self::Slurm(_) => request.has_own_ids() || is_array(request),
            Self::Elsewhere => request.has_steps(),
        }
    }

    /// Returns the words that go before the script's command line, and install the job's commands.
    pub fn prelude(self, run: &RunSpec<'_>) -> Vec<Bytes> {
        let request = run.request;
        if !self.gives_commands(request) {
            return Vec::new();
        }
        let path =
            |path: Option<&Path>| words(path.map(|path| path.as_os_str().as_encoded_bytes()));
        let (code, settings) = match self {
            Self::Slurm(bin) => {
                let (keeps_native, commands) = match request.has_own_ids() {
                    true => (0, ".prolog sacct sbcast scancel scontrol squeue srun sstat"),
                    false => (1, "scancel scontrol"),
                };
                (
                    ON_SLURM,
                    format!(
                        "_oq_on_slurm=1 _oq_keeps_native={keeps_native} _oq_limit=0 _oq_slurm_bin={}\n_oq_commands=({commands})",
                        path(bin)
                    ),
                )
            }
            Self::Elsewhere => {
                let signal = request.options.iter().rfind(|option| option.name == "signal");
                let warning =
                    signal.and_then(|option| units::warning_signal(option.value.as_deref()?));
                let warning = warning.map(|(batch, name, seconds)| {
                    format!("{} {name} {seconds}", if batch { "batch" } else { "steps" })
                });
                let limit = if let Some(TimeLimit::Minutes(minutes)) = request.resources.time_limit
                {
                    60 * u64::from(minutes)
                } else {
                    0
                };
                let home = std::env::var_os("ONEQUEUE_HOME");
                let settings = format!(
                    "_oq_on_slurm=0 _oq_keeps_native=0 _oq_limit={limit} _oq_warning=({}) _oq_program={} _oq_home={}\n_oq_commands=(.signals scontrol srun)",
                    warning.unwrap_or_default(),
                    path(run.program.as_deref()),
                    path(home.as_deref().map(Path::new)),
                );
                (LAUNCHER, settings)
            }
        };
        let prelude = format!("{settings}\n{}", include_str!("prelude.bash"));
        ["/bin/bash", "--norc", "-pc", &prelude, "onequeue", code].map(Bytes::from).into()
    }
}
