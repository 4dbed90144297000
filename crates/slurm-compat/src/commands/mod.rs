//! One module for each drop-in command that the daemon answers.

mod sacct;
mod sacctmgr;
mod scancel;
mod scontrol;
mod scontrol_update;
mod seff;
mod sinfo;
mod sprio;
mod squeue;

// Slurm's own messages, which scripts match on.
const ACCESS_DENIED: &str = "Access/permission denied";
const ALREADY_FINISHED: &str = "Job has already finished";
const ALREADY_STARTED: &str = "Job is no longer pending execution";
