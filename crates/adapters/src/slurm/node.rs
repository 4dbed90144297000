//! The part of the wrapper that is specific to Slurm.

use std::path::Path;

use onequeue_spool::RunSpec;
use onequeue_spool::steps::Place;
use onequeue_spool::wrapper::{Node, assignments, quote};

use crate::SchedulerInfo;

/// Describes a run on Slurm. `code` comes from [`code`].
pub(super) fn describe<'a>(code: &'a [&'a str], bin: Option<&'a Path>) -> Node<'a> {
    Node {
        native_id: "$SLURM_JOB_ID",
        task: ("${SLURM_ARRAY_JOB_ID}", "$SLURM_ARRAY_TASK_ID"),
        code,
        place: Place::Slurm(bin),
    }
}

/// Returns the bash code for a run on Slurm, whose commands are in `bin` or else on the PATH.
pub(super) fn code(bin: Option<&Path>, scheduler: &SchedulerInfo, run: &RunSpec<'_>) -> String {
    // A requeue in a federation shows first at the job's origin.
    let scope = if scheduler.federation.is_some() { "--sibling" } else { "--local" };
    let settings = assignments(&[
        ("slurm_bin", quote(bin.map_or(&[], |bin| bin.as_os_str().as_encoded_bytes()))),
        ("is_whole_array", u8::from(run.is_whole_array).to_string()),
        ("has_own_ids", u8::from(run.request.has_own_ids(true)).to_string()),
        ("has_accounting", u8::from(scheduler.has_accounting).to_string()),
        ("scope", scope.to_owned()),
        ("requeue_codes", quote(scheduler.requeue_codes.as_bytes())),
    ]);
    settings + include_str!("node.bash")
}
