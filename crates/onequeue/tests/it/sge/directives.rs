//! Scripts that were written for Grid Engine, and a job that asks about itself.

use crate::support::assert_has;
use crate::support::cells::Cells;

#[test]
#[ignore = "needs the cells"]
fn directives_are_obeyed_through_either_command() {
    let cells = Cells::sharing();
    cells.ok("onequeue shims install path");
    cells.write(
        "a.sh",
        "#!/bin/bash\n#$ -N sweep -cwd -j y -o $JOB_NAME.$TASK_ID\n#$ -t 1001-1002 -l h_rt=600\n#$ -pe smp 2\n\
         echo $SGE_TASK_ID of $SGE_TASK_LAST with $NSLOTS",
    );
    for submit in ["sbatch --parsable", "onequeue submit"] {
        let id = cells.ok(&format!("rm -f sweep.*; {submit} -W a.sh"));
        assert_eq!(
            cells.ok("cat sweep.1001 sweep.1002"),
            "1001 of 1002 with 2\n1002 of 1002 with 2"
        );
        assert_eq!(cells.show(&format!("{id}_1001"))["time_limit_minutes"], 10);
    }
}

#[test]
#[ignore = "needs the cells"]
fn job_that_asks_about_itself_in_its_first_line_is_running() {
    let cells = Cells::sharing();
    // With the default settings, the pause between two polls can outlast a command's wait for one.
    cells.write("oq/onequeue.yml", "");
    cells.ok("onequeue shims install path");
    for _ in 0..6 {
        // With --wait, the daemon would watch the job's directory and so learn of the start anyway.
        cells.ok("rm -f out; sbatch -o out --wrap 'squeue -h -o %T -j $SLURM_JOB_ID'");
        crate::support::until("it has answered", || !cells.read("out").is_empty());
        assert_has(&cells.read("out"), &["RUNNING"]);
    }
}
