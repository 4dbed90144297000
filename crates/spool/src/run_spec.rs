//! Copies on their way to a scheduler: what any adapter needs to start them.

use std::path::Path;

use onequeue_model::{Bytes, Export, Job, Request, SubmissionId, array};

use crate::Description;
use crate::steps::{self, Place};

/// Marks every process of a run.
pub(crate) const COPY_VARIABLE: &str = "ONEQUEUE_JOB_COPY";

pub struct Launch<'a> {
    /// Its directory is already staged.
    pub job: &'a Job,
    /// To send a native array, its tasks: the job, and others of its array and block.
    pub tasks: &'a [Job],
    /// In the cluster's own names.
    pub request: &'a Request,
    pub token: &'a SubmissionId,
    pub scheduler: &'a Description,
    /// The members of its native federation to keep the copy to, unless it may go to any.
    pub pin: &'a [String],
    /// The cluster may not have the working directory.
    pub needs_staging: bool,
}

pub(crate) fn directory(job: &Job) -> &Path {
    Path::new(job.spool.as_ref().map_or("", |spool| &spool.dir))
}

/// Where a job runs on a cluster that lacks its working directory, relative to the home there. Its
/// files must not meet those of other jobs, but the tasks of an array share it, as they would have.
/// It lies outside the spool, so no clean-up removes the job's results.
pub fn own_directory(job: &Job) -> String {
    let name = directory(job).file_prefix().unwrap_or_default();
    format!("onequeue-jobs/{}", name.display())
}

pub fn native_index(task: &Job) -> Option<u32> {
    task.array_index.map(|index| index % array::BLOCK)
}

impl Launch<'_> {
    /// What starts the script. Naming the interpreter works on a spool mounted `noexec` too.
    pub(crate) fn interpreter(&self) -> impl Iterator<Item = Bytes> {
        self.request.interpreter().into_iter().map(|word| Bytes(word.to_vec()))
    }

    pub(crate) fn appends_output(&self) -> bool {
        self.request.append.unwrap_or(self.scheduler.appends_output)
    }

    /// The drop-in `sbatch` does as Slurm has since 23.02. submitit makes a job's directory only
    /// when it has the id, and a job may start sooner than that.
    pub(crate) fn makes_output_directories(&self) -> bool {
        self.request.drop_in || self.scheduler.makes_output_directories
    }

    /// Variables that a job gets whatever `--export` says, and over what the scheduler sets.
    pub(crate) fn variables(&self, job: &Job, place: Place<'_>) -> Vec<(String, String)> {
        // srun in the job follows this.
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
            (COPY_VARIABLE, Some(self.token.to_string())),
            ("SLURM_JOB_NAME", Some(job.name.clone())),
            ("SLURM_SUBMIT_DIR", Some(self.request.submit_dir.clone())),
            ("SLURM_EXPORT_ENV", export),
            ("SLURM_OPEN_MODE", self.request.append.filter(|it| *it).map(|_| "a".to_owned())),
            ("SLURM_ARRAY_JOB_ID", job.array_id.map(|id| id.to_string())),
            ("SLURM_ARRAY_TASK_ID", job.array_index.map(|index| index.to_string())),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        own.chain(self.request.variables.iter().cloned()).collect()
    }
}
