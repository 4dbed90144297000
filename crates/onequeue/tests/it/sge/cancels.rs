//! Cancels that Grid Engine's own commands and records do not tell apart.

use crate::support::cells::Cells;
use crate::support::{assert_has, until};

const EXITS_WHEN_WARNED: &str = "trap 'exit 0' USR2; ./job.sh & wait";

#[test]
#[ignore = "needs the cells"]
fn adopted_notify_job_is_completed_only_if_qmasters_log_shows_no_deletion() {
    let cells = Cells::sharing();
    let (native_id, deleted) = cells.adopted("scc", "-notify", EXITS_WHEN_WARNED);
    let (_, undisturbed) = cells.adopted("scc", "-notify", "true");
    cells.ok(&format!("onequeue release {deleted} {undisturbed}"));
    cells.ends(&undisturbed, "completed", Some(0));
    cells.until_runs(1);
    // No poll may see the deletion under way.
    cells.ok("onequeue stop");
    cells.native("scc", &format!("qdel {native_id}"));
    until("it has left", || {
        cells.native("scc", &format!("qstat | awk '$1 == {native_id}'")).is_empty()
    });
    assert_has(&cells.until_state(&deleted, "cancelled").to_string(), &["qmaster's log"]);
}

#[test]
#[ignore = "needs the cells"]
fn adopted_notify_job_is_not_called_completed_without_qmasters_log() {
    let cells = Cells::sharing();
    // The cell's own commands get the true root back, and the search for the log does not.
    let root = cells.native("scc", "echo $SGE_ROOT");
    let programs = ["qacct", "qconf", "qhold", "qmod", "qrls", "qselect", "qstat"];
    cells.wrap_commands("scc", &programs, &format!("SGE_ROOT={root} exec $real \"$@\""));
    cells.ok(&format!("sed -i 's|sge_root: {root}|sge_root: /nowhere|' oq/clusters.d/scc.yml"));
    let (_, notified) = cells.adopted("scc", "-notify", "true");
    let (_, plain) = cells.adopted("scc", "", "true");
    cells.ok(&format!("onequeue release {notified} {plain}"));
    assert_has(
        &cells.ends(&notified, "lost", Some(0)).to_string(),
        &["a -notify job that was deleted"],
    );
    cells.ends(&plain, "completed", Some(0));
}

#[test]
#[ignore = "needs the cells"]
fn cancel_of_waiting_tasks_spares_one_that_starts_just_before_the_command() {
    let cells = Cells::sharing();
    cells.settings("command_timeout_seconds: 900");
    let delay =
        r#"touch reached; until [[ -e runs || ! -e oq ]]; do sleep 0.1; done; exec $real "$@""#;
    cells.wrap_commands("scc", &["qdel", "qhold"], delay);
    let array = cells.native("scc", "qsub -terse -h -cwd -j y -t 1-3 job.sh | cut -d. -f1");
    let task = |index: u32| format!("scc:{array}_{index}");
    cells.until_state(&task(3), "held");
    let line = format!("onequeue cancel --state pending,held scc:{array} >said 2>&1");
    let mut cancel = cells.command(&line).spawn().unwrap();
    cells.until_file("reached");
    cells.native("scc", &format!("qrls {array}.1"));
    assert!(cancel.wait().unwrap().success());
    for index in [2, 3] {
        cells.ends(&task(index), "cancelled", None);
    }
    cells.let_jobs_end();
    cells.ends(&task(1), "completed", Some(0));
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the cells"]
    fn term_within_a_job_is_no_sign_of_a_cancel_unless_the_cell_stops_jobs_with_it() {
        let cells = Cells::owning(&["ood"]);
        let submit = || cells.submit("--wrap 'trap \"\" TERM; kill 0'");
        cells.ends(&submit(), "completed", Some(0));
        let set = "qconf -mattr queue terminate_method SIGTERM all.q";
        let _method = cells.change("ood", set, "qconf -mattr queue terminate_method NONE all.q");
        cells.ends(&submit(), "lost", Some(0));
    }
}
