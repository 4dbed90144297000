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

/// Whether the job with this directory has called the `srun` of `elsewhere.bash`.
pub fn has_run_step(dir: &Path) -> bool {
    dir.join("bin/.step.0").exists()
}

/// Returns a new file name. Creating that file asks a job that is not on Slurm to signal its
/// processes.
pub fn signal_file(job: &Job) -> PathBuf {
    directory(job).join(format!("signal.{}", crate::random_id()))
}

/// Whether the script's first line makes its interpreter a login shell.
fn has_login_shell(request: &Request) -> bool {
    let line = String::from_utf8_lossy(&request.interpreter().join(&b' ')).into_owned();
    let is_shell = |word: &&str| {
        matches!(word.rsplit('/').next(), Some("bash" | "dash" | "ksh" | "sh" | "zsh"))
    };
    let mut options = line.split_whitespace().skip_while(|word| !is_shell(word)).skip(1);
    options.any(|word| {
        word == "--login"
            || (word.starts_with('-') && !word.starts_with("--") && word.contains('l'))
    })
}

impl Place<'_> {
    /// Whether the job may need commands of its own. On Slurm, it does without them if its ids turn
    /// out to be the native ones.
    pub fn gives_commands(self, run: &RunSpec<'_>) -> bool {
        match self {
            Self::Slurm(_) => run.job.array_id().is_some() || run.request.has_own_ids(false),
            Self::Elsewhere => run.request.has_steps(),
        }
    }

    /// Returns a bash word for the id that Slurm gave a task, if `%j` stands for that id.
    pub fn task_id(self, run: &RunSpec<'_>) -> &'static str {
        let is_slurms = matches!(self, Self::Slurm(_))
            && run.job.array_id().is_some()
            && run.request.drop_in
            && !run.request.has_own_ids(true);
        if is_slurms { "$SLURM_JOB_ID" } else { "" }
    }

    /// Returns the words that go before the script's command line, and install the job's commands.
    pub fn prelude(self, run: &RunSpec<'_>) -> Vec<Bytes> {
        let request = run.request;
        if !self.gives_commands(run) {
            return Vec::new();
        }
        let path =
            |path: Option<&Path>| words(path.map(|path| path.as_os_str().as_encoded_bytes()));
        let (code, settings) = match self {
            Self::Slurm(bin) => {
                let keeps_native = !request.has_own_ids(run.job.array_id().is_some());
                let for_steps =
                    if keeps_native && !request.drop_in { "" } else { ".prolog sbcast srun sstat" };
                let settings = format!(
                    "_oq_on_slurm=1 _oq_keeps_native={} _oq_is_whole_array={} _oq_limit=0 _oq_slurm_bin={}\n\
                     _oq_commands=(sacct sbatch scancel scontrol squeue {for_steps})",
                    u8::from(keeps_native),
                    u8::from(run.is_whole_array),
                    path(bin)
                );
                (ON_SLURM, settings)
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
                let settings = format!(
                    "_oq_on_slurm=0 _oq_keeps_native=0 _oq_limit={limit} _oq_warning=({})\n_oq_commands=(.signals scontrol srun)",
                    warning.unwrap_or_default(),
                );
                (LAUNCHER, settings)
            }
        };
        let home = std::env::var_os("ONEQUEUE_HOME");
        let prelude = format!(
            "{settings}\n_oq_program={} _oq_home={} _oq_is_login={}\n{}",
            path(run.program.as_deref()),
            path(home.as_deref().map(Path::new)),
            u8::from(has_login_shell(request)),
            include_str!("prelude.bash")
        );
        ["/bin/bash", "--norc", "-pc", &prelude, "onequeue", code].map(Bytes::from).into()
    }
}
