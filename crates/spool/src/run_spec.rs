//! Everything that decides how an attempt runs once a scheduler starts it.

use std::path::{Path, PathBuf};

use onequeue_model::{Bytes, Export, Job, Request, SubmissionId, array};

use crate::steps::{self, Place};

/// The variable that marks every process of a run with its attempt's submission id.
pub const ATTEMPT_VARIABLE: &str = "ONEQUEUE_JOB_COPY";

pub struct RunSpec<'a> {
    /// The job, whose directory is already staged.
    pub job: &'a Job,
    /// All tasks of a native array, `job` among them. Empty for any other submit.
    pub tasks: &'a [Job],
    /// The job's request, in the cluster's own names.
    pub request: &'a Request,
    pub token: &'a SubmissionId,
    /// The cluster may not have the job's working directory.
    pub needs_staging: bool,
    /// The run appends to its output files, and does not truncate them.
    pub appends_output: bool,
    /// The run creates the missing directories of its output files.
    pub makes_output_directories: bool,
    /// The path of the `onequeue` binary, which the job's `scontrol` calls if the node has it.
    pub program: Option<PathBuf>,
}

pub fn job_directory(job: &Job) -> &Path {
    Path::new(job.spool().map_or("", |spool| &spool.dir))
}

/// Returns the directory, relative to the user's home, in which a job runs on a cluster that lacks
/// its working directory. Each job has its own, but the tasks of an array share one, as they share
/// their working directory. It lies outside the spool, so no clean-up removes the job's results.
pub fn remote_workdir(job: &Job) -> String {
    let name = job_directory(job).file_prefix().unwrap_or_default();
    format!("onequeue-jobs/{}", name.display())
}

pub fn native_index(task: &Job) -> Option<u32> {
    task.array_index().map(|index| index % array::BLOCK)
}

impl RunSpec<'_> {
    /// The words that start the script. Naming the interpreter also works on a spool that is
    /// mounted `noexec`.
    pub fn interpreter(&self) -> impl Iterator<Item = Bytes> {
        self.request.interpreter().into_iter().map(|word| Bytes(word.to_vec()))
    }

    /// The variables that a job gets whatever `--export` says. They override those that the
    /// scheduler sets.
    pub fn variables(&self, job: &Job, place: Place<'_>) -> Vec<(String, String)> {
        // An srun inside the job reads this setting from `SLURM_EXPORT_ENV`.
        let export = match &self.request.export {
            Export::All => None,
            Export::None => Some("NONE".to_owned()),
            Export::Nil => Some("NIL".to_owned()),
            Export::Named(names) => Some(names.join(",")),
        };
        let bin =
            place.gives_commands(self.request).then(|| steps::directory(job).display().to_string());
        let own = [
            (steps::BIN_VARIABLE, bin),
            ("ONEQUEUE_JOB_ID", Some(job.id.to_string())),
            (ATTEMPT_VARIABLE, Some(self.token.to_string())),
            ("SLURM_JOB_NAME", Some(job.name.clone())),
            ("SLURM_SUBMIT_DIR", Some(self.request.submit_dir.clone())),
            ("SLURM_EXPORT_ENV", export),
            (
                "SLURM_OPEN_MODE",
                self.request.append.filter(|append| *append).map(|_| "a".to_owned()),
            ),
            ("SLURM_ARRAY_JOB_ID", job.array_id().map(|id| id.to_string())),
            ("SLURM_ARRAY_TASK_ID", job.array_index().map(|index| index.to_string())),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        own.chain(self.request.variables.iter().cloned()).collect()
    }
}
