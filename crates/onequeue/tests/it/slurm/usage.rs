//! What jobs used, on a Slurm with accounting.

use serde_json::Value;

use crate::support::lab::{DIR, Lab};
use crate::support::until;
use crate::support::usage::{assert_near, measured, true_sizes, write_burn};

fn teach() -> Lab {
    let lab = Lab::sharing(&["teach"]);
    write_burn(&lab);
    lab.ok("onequeue shims install shims");
    lab
}

/// Waits until the drop-in `sacct` and the real one agree on the job, and returns their rows.
fn same_rows(lab: &Lab, id: &str, options: &str) -> String {
    let native = lab.native_id(id);
    let mut rows = Default::default();
    let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        until("both print the same rows", || {
            let own = lab.ok(&format!("shims/sacct -nP -j {id} {options}")).replace(id, &native);
            rows = (own, lab.slurm("teach", &format!("sacct -nP -j {native} {options}")));
            rows.0 == rows.1
        });
    }));
    assert_eq!((&rows.0, waited.is_ok()), (&rows.1, true));
    rows.0
}

#[test]
#[ignore = "needs the lab"]
fn short_job_reads_within_a_tenth_and_slurms_own_accounting_has_its_cpu_time() {
    let lab = teach();
    let id = lab.submit("--mem=1000M --wrap './burn 300 2'");
    same_rows(&lab, &measured(&lab, &id)["id"].to_string(), "-o jobid,state,totalcpu");
    let [(seconds, bytes)] = true_sizes(&lab)[..] else { panic!() };
    let job = lab.show(&id);
    assert_near(&job["usage"]["cpu_seconds"], seconds);
    assert_near(&job["usage"]["max_rss_bytes"], bytes);
    assert_eq!(job["usage"]["account"], "research");
    assert_near(&job["steps"][0]["cpu_seconds"], seconds);
}

#[test]
#[ignore = "needs the lab"]
fn sacct_has_slurms_own_rows_for_steps_and_earlier_runs() {
    let lab = teach();
    let script = "srun -J first ./burn 50 2; srun -J second ./job.sh";
    let id = lab.submit(&format!("--acctg-freq=1 --mem=500M --wrap '{script}'"));
    lab.until_runs(1);
    let steps = || lab.ok(&format!("shims/squeue -hs -j {id} -o '%i %j'"));
    until("the step is listed", || steps().contains(&format!("{id}.1 second")));
    lab.slurm("teach", &format!("scontrol requeue {}", lab.native_id(&id)));
    lab.restart_soon("teach", &lab.native_id(&id));
    lab.until_runs(2);
    let comment = format!("scontrol update job={} AdminComment=JS1:abc", lab.native_id(&id));
    lab.slurm_as("root", "teach", &comment);
    lab.let_jobs_end();
    measured(&lab, &id);
    let fields = "-o jobid,jobname,exitcode,elapsed,ncpus,ntasks,totalcpu,usercpu,systemcpu,cputimeraw,\
        maxrss,averss,maxvmsize,reqmem,alloctres,tresusageintot,account,admincomment";
    for (options, rows) in [("", 4), ("--units=M", 4), ("-D", 8)] {
        assert_eq!(same_rows(&lab, &id, &format!("{options} {fields}")).lines().count(), rows);
    }
    assert_eq!(same_rows(&lab, &id, "-X -o jobname,maxrss,admincomment"), "wrap||JS1:abc");
    let start = lab.slurm("teach", &format!("sacct -nX -o start -j {}", lab.native_id(&id)));
    let period = format!("-S {0} -E $(date -d '{0}Z 1 second' +%FT%T)", start.trim());
    assert_eq!(same_rows(&lab, &id, &format!("-XT {period} -o elapsed")), "00:00:01");
    assert!(lab.ok(&format!("shims/sacct -B -j {id}")).contains(script));
    assert!(lab.ok(&format!("shims/seff {id}")).contains("CPU Efficiency: "));
}

#[test]
#[ignore = "needs the lab"]
fn batch_step_of_a_script_that_a_signal_killed_has_the_signal() {
    let lab = teach();
    let id = lab.submit("--wrap 'kill -9 $$'");
    lab.until_job(&id, "accounted", |job| job["steps"][0].is_object());
    let rows = lab.ok(&format!("shims/sacct -nP -j {id} -o state,exitcode"));
    assert_eq!(rows, "FAILED|0:9\nCANCELLED|0:9");
}

mod exclusive {
    use super::*;

    /// Changes the job's record in Slurm's database, and gives it an id that the controller does not know.
    /// The cluster's own start moves back too, since sreport counts nothing before that.
    fn move_back_five_hours(lab: &Lab, native: &str) {
        let state = format!("sacct -nP -o state -j {native}");
        until("it is accounted", || lab.slurm("teach", &state) == "COMPLETED\nCOMPLETED");
        let back = |table, times: &[&str]| -> String {
            times
                .iter()
                .map(|time| format!("{table}.time_{time} = {table}.time_{time} - 18000, "))
                .collect()
        };
        let times =
            back("job", &["submit", "eligible", "start", "end"]) + &back("step", &["start", "end"]);
        let update = format!(
            "UPDATE teach_job_table job JOIN teach_step_table step USING (job_db_inx) \
             SET {times} id_job = id_job + 900000 WHERE id_job = {native}; \
             UPDATE teach_event_table SET time_start = time_start - 86400 \
             WHERE node_name = \"\" ORDER BY time_start LIMIT 1"
        );
        let client = format!("mariadb --no-defaults --socket={}/mariadb/socket", *DIR);
        lab.slurm_as("root", "teach", &format!("{client} slurm_acct_db -e '{update}'"));
    }

    fn cpu_seconds(report: &Value) -> u64 {
        (3600.0 * report["total"]["cpu_hours"].as_f64().unwrap()).round() as u64
    }

    #[test]
    #[ignore = "needs the lab"]
    fn jobs_from_before_the_first_start_are_imported_and_the_totals_are_sreports() {
        let lab = Lab::owning(&["teach"]);
        write_burn(&lab);
        let native = lab.sbatch("teach", "-W -c2 -J earlier --wrap './burn 1 2'");
        // Accounting alone knows of jobs that are older than MinJobAge, and sreport counts whole hours
        // that are over.
        move_back_five_hours(&lab, &native);
        let period = "-S $(date -d '6 hours ago' +%FT%H:00) -E $(date -d '3 hours ago' +%FT%H:00)";
        let period = lab.ok(&format!("echo {period}"));
        let [_, start, _, end] = period.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let sreport = format!(
            "sreport -nP -t seconds cluster UserUtilizationByAccount user=labuser1 \
             start={start} end={end} format=used"
        );
        lab.slurm_as("root", "teach", &format!("sacctmgr -i roll {start} {end}"));
        let expected: u64 = lab.slurm("teach", &sreport).parse().unwrap();
        assert!(expected >= 4, "{expected}");

        lab.ok("onequeue shims install shims");
        let report = || lab.json(&format!("onequeue report --json --by cluster {period}"));
        until("the import is complete", || report()["notes"].as_array().unwrap().is_empty());
        assert_eq!(cpu_seconds(&report()), expected);
        let list = format!("sacct -nP {period} -o jobname,start,elapsed,totalcpu,ncpus,state");
        assert_eq!(lab.ok(&format!("shims/{list}")), lab.slurm("teach", &list));
        lab.ok("onequeue stop");
        assert_eq!(cpu_seconds(&report()), expected);
    }
}
