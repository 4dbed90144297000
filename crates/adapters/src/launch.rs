//! One copy on its way to a scheduler: what any adapter needs to start it.

use std::path::Path;

use onequeue_model::{Bytes, Export, Job, Request, Token};

use crate::{Description, spool};

/// Marks every process of a run.
pub(crate) const COPY_VARIABLE: &str = "ONEQUEUE_JOB_COPY";

pub struct Launch<'a> {
    pub job: &'a Job,
    pub request: &'a Request,
    pub token: &'a Token,
    /// The job's directory, already staged.
    pub dir: &'a Path,
    pub scheduler: &'a Description,
    /// Keep the copy on this member of its native federation.
    pub pin: bool,
}

impl Launch<'_> {
    /// What starts the script. Naming the interpreter works on a spool mounted `noexec` too.
    pub(crate) fn command(&self) -> Vec<Bytes> {
        let script = self.dir.join(spool::SCRIPT);
        let words = self.request.interpreter().into_iter();
        (words.chain([script.as_os_str().as_encoded_bytes()]).map(|word| Bytes(word.to_vec())))
            .chain(self.request.arguments.iter().cloned())
            .collect()
    }

    pub(crate) fn appends_output(&self) -> bool {
        self.request.append.unwrap_or(self.scheduler.appends_output)
    }

    /// Variables that the job gets whatever `--export` says, and over what the scheduler sets.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = vec![
            ("ONEQUEUE_JOB_ID", self.job.id.to_string()),
            (COPY_VARIABLE, self.token.to_string()),
            ("SLURM_JOB_NAME", self.job.name.clone()),
            ("SLURM_SUBMIT_DIR", self.request.submit_dir.clone()),
        ];
        // srun in the job follows this.
        match &self.request.export {
            Export::All => {}
            Export::None => variables.push(("SLURM_EXPORT_ENV", "NONE".to_owned())),
            Export::Nil => variables.push(("SLURM_EXPORT_ENV", "NIL".to_owned())),
            Export::Named(names) => variables.push(("SLURM_EXPORT_ENV", names.join(","))),
        }
        variables
    }
}
