//! The pages for jobs: the list, one job, its output, and cancelling, holding and requeueing.

pub(crate) mod control;
pub(crate) mod detail;
pub(crate) mod list;
pub(crate) mod output;
