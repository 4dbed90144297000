//! The spool: the directory of each job, and the code that runs on a node around a job's script.
//!
//! - [`JobFiles`] is everything that the broker does to job directories and to a job's other files.
//! - [`directory`] defines a job directory's layout, and works on one on this host.
//! - [`FileOp`] is one such operation as data, so that an agent or a remote shell can perform it.
//! - [`wrapper`] writes the batch script, which passes the start gate and leaves the receipt.
//! - [`steps`] has `srun` and the other commands that a job finds first on its `PATH`.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod directory;
mod file_op;
pub mod inherited;
mod job_files;
mod run_spec;
pub mod steps;
pub mod wrapper;

use onequeue_model::SubmissionId;

pub use self::file_op::FileOp;
pub use self::job_files::{Chunk, JobFiles, JobFilesFactory, Login};
pub use self::run_spec::{ATTEMPT_VARIABLE, RunSpec, job_directory, native_index, remote_workdir};

/// A new random id: an attempt's submission id, or any other value that must be unguessable.
pub fn random_id() -> SubmissionId {
    SubmissionId::from_random(rand::random())
}
