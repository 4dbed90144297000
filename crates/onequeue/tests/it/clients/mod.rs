//! Real Slurm clients, unchanged, on the drop-in commands. `SLURM_CLIENTS_DIR` and
//! `MORE_CLIENTS_DIR` name their virtual environments.

mod cases;
mod client;
mod efficiency;
mod more;
mod stopped_slurm;

use crate::support::Home;
use crate::support::cells::Cells;
use crate::support::lab::Lab;

/// `$rig` is an installation with one cluster, or something that dereferences to one.
macro_rules! run_on {
    ($scheduler:ident, $needs:literal, $rig:expr; $($case:ident)*) => {
        mod $scheduler {
            use super::*;
            $(
                #[test]
                #[ignore = $needs]
                fn $case() {
                    cases::$case(&$rig);
                }
            )*
        }
    };
}

run_on!(local, "needs the clients", Home::new();
    submitit_gets_the_outcomes_of_a_job_and_of_an_arrays_tasks
    submitit_resumes_a_requeued_job_from_its_checkpoint
    snakemake_runs_each_rule_as_a_step_of_a_job
    snakemake_ends_its_run_when_a_job_is_cancelled_from_outside
    dask_computes_on_a_worker_and_ends_its_job
    parsl_runs_an_app_on_a_worker_and_ends_its_job
    parsl_does_not_take_a_new_job_for_completed
    psij_tells_each_end_apart_and_none_stalls_its_other_jobs
);
run_on!(slurm, "needs the clients and the lab", Lab::sharing(&[cases::ON_SLURM]);
    submitit_gets_the_outcomes_of_a_job_and_of_an_arrays_tasks
    submitit_resumes_a_requeued_job_from_its_checkpoint
    snakemake_runs_each_rule_as_a_step_of_a_job
    snakemake_ends_its_run_when_a_job_is_cancelled_from_outside
    dask_computes_on_a_worker_and_ends_its_job
    parsl_runs_an_app_on_a_worker_and_ends_its_job
    parsl_does_not_take_a_new_job_for_completed
    psij_tells_each_end_apart_and_none_stalls_its_other_jobs
);
run_on!(sge, "needs the clients and the cells", Cells::sharing();
    submitit_gets_the_outcomes_of_a_job_and_of_an_arrays_tasks
    submitit_resumes_a_requeued_job_from_its_checkpoint
    snakemake_runs_each_rule_as_a_step_of_a_job
    snakemake_ends_its_run_when_a_job_is_cancelled_from_outside
);
