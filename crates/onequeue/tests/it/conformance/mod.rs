//! What every adapter must do. A scheduler joins with one line at the end of this file.

mod promises;
mod submitter;
mod usage;

use std::ops::Deref;

use crate::support::Home;
use crate::support::cells::Cells;
use crate::support::lab::Lab;
use crate::support::pbs::FakePbs;

mod suite {
    pub use super::promises::*;
    pub use super::usage::*;
}

/// `$rig` is an installation with one cluster, or something that dereferences to one.
macro_rules! conforms {
    ($(#[$mark:meta])? $scheduler:ident, $rig:expr) => {
        conforms!(@each [$(#[$mark])?] $scheduler, $rig;
            script_gets_its_arguments_and_files_and_its_exit_code_is_the_outcome
            script_gets_its_submitters_variables_and_slurms
            drop_in_job_gets_the_missing_directories_of_its_output
            any_name_is_kept_and_stays_text
            held_job_waits_until_it_is_released
            job_that_is_cancelled_while_it_waits_never_runs
            cancelled_job_is_cancelled_even_if_its_script_exits_with_0
            each_task_of_an_array_runs_once_and_has_its_own_outcome
            requeued_job_runs_again_under_its_id
            job_runs_once_wherever_its_submit_is_cut_short
            job_that_ends_while_the_daemon_is_dead_has_its_true_outcome
            job_that_no_node_could_hold_is_refused_with_the_cause
            job_of_known_size_reads_within_a_tenth
            array_has_the_spread_of_its_tasks
            running_job_has_figures_and_keeps_them_after_a_requeue
            process_that_leaves_its_parent_is_measured_too
            job_that_never_ran_has_no_figures
        );
    };
    (@each $marks:tt $scheduler:ident, $rig:expr; $($promise:ident)*) => {
        mod $scheduler {
            use super::*;
            $(conforms!(@one $marks $promise, $rig);)*
        }
    };
    (@one [$(#[$mark:meta])?] $promise:ident, $rig:expr) => {
        #[test]
        $(#[$mark])?
        fn $promise() {
            suite::$promise(&$rig);
        }
    };
}

/// The fake, unless `PBS_LAB_EXEC` names the installation of a real PBS that may be used.
fn any_pbs() -> Box<dyn Deref<Target = Home>> {
    let Ok(exec) = std::env::var("PBS_LAB_EXEC") else { return Box::new(FakePbs::new(true)) };
    let home = Home::new();
    home.cluster("pbs", &format!("adapter: pbspro, exec: {exec}"));
    Box::new(Box::new(home))
}

conforms!(local, Home::new());
conforms!(
    #[ignore = "needs the lab"]
    slurm,
    Lab::sharing(&["dev"])
);
conforms!(
    #[ignore = "needs the cells"]
    sge,
    Cells::sharing()
);
conforms!(pbs, any_pbs());
conforms!(pbs_without_history, FakePbs::new(false));
