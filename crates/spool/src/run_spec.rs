//! Everything that decides how an attempt runs once a scheduler starts it.

use std::path::{Path, PathBuf};

use onequeue_model::{Attempt, Bytes, Export, Job, Request, SubmissionId, array};

/// The variable that marks every process of a run with its attempt's submission id.
pub const ATTEMPT_VARIABLE: &str = "ONEQUEUE_JOB_COPY";

pub struct RunSpec<'a> {
    /// The job, whose directory is already staged.
    pub job: &'a Job,
    /// All tasks of a native array, `job` among them. Empty for any other submit.
    pub tasks: &'a [Job],
    /// The tasks are their whole array, under their own indices.
    pub is_whole_array: bool,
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

    /// The variables that a job gets whatever `--export` says, as far as all tasks of an array share
    /// them. They override those that the scheduler sets.
    pub fn shared_variables(&self) -> Vec<(String, String)> {
        let Self { job, request, .. } = self;
        // An srun inside the job reads this setting from `SLURM_EXPORT_ENV`.
        let export = match &request.export {
            Export::All => None,
            Export::None => Some("NONE".to_owned()),
            Export::Nil => Some("NIL".to_owned()),
            Export::Named(names) => Some(names.join(",")),
        };
        // A job that was moved may have left the clusters of its home.
        let home = request.home.as_ref().filter(|_| job.routing.former.is_empty());
        let attempt = self.attempt();
        let cluster = attempt.map_or(&job.submitted_to, |attempt| &attempt.submitted_to);
        let own = [
            (ATTEMPT_VARIABLE, Some(self.token.to_string())),
            ("ONEQUEUE_CLUSTER", Some(home.unwrap_or(cluster).clone())),
            ("ONEQUEUE_JOB_CLUSTER", Some(cluster.clone())),
            ("SLURM_SUBMIT_DIR", Some(request.submit_dir.clone())),
            ("SLURM_EXPORT_ENV", export),
            ("SLURM_OPEN_MODE", request.append.filter(|append| *append).map(|_| "a".to_owned())),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        own.chain(request.variables.iter().cloned()).collect()
    }

    /// The variables of that kind which differ between tasks, except for those that hold ids.
    pub fn own_variables(&self, job: &Job) -> Vec<(String, String)> {
        let has_both = self.request.variables.iter().any(|(name, _)| name == "SGE_TASK_FIRST");
        let names = ["SLURM_ARRAY_TASK_ID"].into_iter().chain(has_both.then_some("SGE_TASK_ID"));
        let index =
            names.filter_map(|name| Some((name.to_owned(), job.array_index()?.to_string())));
        [("SLURM_JOB_NAME".to_owned(), job.name.clone())].into_iter().chain(index).collect()
    }

    /// The attempt that is being submitted.
    pub fn attempt(&self) -> Option<&Attempt> {
        self.job.attempts.iter().find(|attempt| attempt.submission_id.as_ref() == Some(self.token))
    }
}
