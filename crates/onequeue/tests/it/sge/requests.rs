//! sbatch's options, as a cell gets them.

use crate::support::cells::Cells;
use crate::support::{assert_has, until};

#[test]
#[ignore = "needs the cells"]
fn option_that_a_cell_does_not_support_rules_it_out_by_name() {
    let cells = Cells::sharing();
    for (options, cause) in [
        ("--qos high", "scc  does not support --qos"),
        ("--exclusive", "scc  has no resource for --exclusive"),
        ("--gres gpu:1", "has no GPUs"),
        ("-N 2", "2 nodes"),
        ("--sge '-t 1-9'", "-t is Onequeue's to set"),
        ("-t 10 --sge '-l h_rt=5'", "both -l h_rt in --sge and sbatch's --time"),
        ("-c 2 --sge '-pe smp 3'", "both -pe in --sge and sbatch's resources"),
        ("--mem 1M --sge '-pe smp 3'", "both -pe in --sge"),
        ("--mem 1M --sge '-l arch=x,mf=2M'", "both -l mem_free in --sge"),
        (
            "-p all.q --sge '-soft -l a=x -hard -q all.q'",
            "both -q in --sge and sbatch's --partition",
        ),
        ("--sge other.sh", "'other.sh' is not an option"),
        ("--sge '-l nosuch=1'", "unknown resource \"nosuch\""),
    ] {
        cells.sh(&format!("onequeue submit {options} job.sh")).refused(&[cause]);
    }
    let apart = cells.submit("-H -t 10 -p all.q --sge '-pe smp 2 -soft -q all.q' job.sh");
    cells.ok(&format!("onequeue cancel {apart}"));
    cells.cluster("here", "adapter: local");
    let id = cells.submit("-M scc,here --exclusive --hold job.sh");
    assert_eq!(cells.viable(&id), "here");
    assert_has(&cells.why(&id), &["scc", "--exclusive"]);
    let result = cells.sh("onequeue submit -M here --sge=-notify --wrap true");
    assert_has(&result.stderr, &["--sge has no effect on here"]);
}

#[test]
#[ignore = "needs the cells"]
fn array_is_a_native_one_whose_tasks_can_be_controlled_one_by_one() {
    let cells = Cells::sharing();
    let id =
        cells.submit("--sge '-tc 1' -a 2-8:2 --wrap 'echo $SLURM_ARRAY_TASK_ID >>ran; ./job.sh'");
    let task = |index| format!("{id}_{index}");
    let native_id = cells.native_id(&task(2));
    let array = native_id.strip_suffix("_2").unwrap();
    assert_eq!(cells.native_id(&task(8)), format!("{array}_8"));
    // Grid Engine may start the waiting tasks in another order once some of them have been changed.
    cells.until_state(&task(2), "running");
    cells.ok(&format!("onequeue cancel scc:{array}_4 && onequeue hold {}", task(8)));
    cells.until_state(&task(8), "held");
    cells.let_jobs_end();
    cells.ends(&task(6), "completed", Some(0));
    assert_eq!(cells.ok("xargs <ran"), "2 6");
    cells.ok(&format!("onequeue release {}", task(8)));
    cells.ends(&task(8), "completed", Some(0));
    cells.ends(&task(4), "cancelled", None);
}

#[test]
#[ignore = "needs the cells"]
fn job_that_the_cell_passes_over_waits_with_the_cells_reason() {
    let cells = Cells::sharing();
    let id = cells.submit("--sge '-l arch=vax' job.sh");
    cells.until_job(&id, "explained", |job| job["reason"].to_string().contains("arch=vax"));
    cells.ok(&format!("onequeue cancel {id}"));
}

#[test]
#[ignore = "needs the cells"]
fn job_has_its_submitters_directory_and_path_in_the_cells_own_variables() {
    let cells = Cells::sharing();
    let line = "PATH=/mine:$PATH onequeue run -- printenv SGE_O_WORKDIR SGE_O_PATH";
    let seen = cells.ok(&format!("onequeue clusters >/dev/null; {line}"));
    assert!(seen.starts_with(&format!("{}\n/mine:", cells.dir())), "{seen}");
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the cells"]
    fn request_reaches_the_cell_in_the_sites_own_names() {
        let cells = Cells::owning(&["ood"]);
        let add = "qconf -sc >before; (cat before; echo 'cards cards INT <= YES JOB 0 0') >after
        qconf -Mc after && qconf -mattr exechost complex_values cards=2 localhost";
        let _cards = cells.change(
            "ood",
            add,
            "qconf -dattr exechost complex_values cards localhost; qconf -Mc before",
        );
        let keys =
            "partitions: {normal: all.q}, sge: {memory_resource: h_vmem, gpu_resource: cards}";
        cells.cluster_file("ood", "", keys);
        let options =
            "-J solve -p normal -A chem -c 2 -t 90 --mem 3G -G 1 --mail-type END --sge '-p -7'";
        let shown = "NSLOTS JOB_NAME SLURM_CPUS_ON_NODE SLURM_JOB_PARTITION SLURM_CLUSTER_NAME";
        let wrap = format!("--wrap 'printenv {shown}; ./job.sh'");
        let id = cells.ok(&format!("SECRET=hush NSLOTS=9 onequeue submit {options} -o out {wrap}"));
        cells.until_runs(1);
        let detail = cells.native("ood", &format!("qstat -j {} | tr -s ' '", cells.native_id(&id)));
        let resources =
            ["h_rt=5400", "h_vmem=1536M", "cards=1", "smp range: 2", "hard_queue_list: all.q"];
        assert_has(&detail, &resources);
        assert_has(
            &detail,
            &["job_name: solve.oq-", "account: chem", "mail_options: e", "priority: -7"],
        );
        assert!(!detail.contains("hush"));
        assert_eq!(cells.read("out"), "2\nsolve\n2\nall.q\nood\n");
    }

    #[test]
    #[ignore = "needs the cells"]
    fn large_adopted_array_gets_ids_in_turn_delays_no_other_job_and_is_controlled_as_a_whole() {
        let cells = Cells::owning(&["ood"]);
        let submitted = cells.native("ood", "qsub -terse -h -t 1-75000 -l arch=vax -b y true");
        let number = submitted.split('.').next().unwrap();
        let array = format!("ood:{number}");
        cells.until_state(&format!("{array}_1000"), "held");
        assert_eq!(cells.jobs("").len(), 1000);
        assert_has(&cells.why(&array), &["74000 more waiting"]);
        cells.sh(&format!("onequeue submit -d afterok:{array} job.sh")).refused(&["74000 tasks"]);
        cells.ok("onequeue run -- true");

        cells.ok(&format!("onequeue release {array}"));
        until("no task is held", || !cells.native("ood", "qstat").contains("hqw"));
        cells.ok(&format!("onequeue cancel {array}_1"));
        cells.until_state(&format!("{array}_1001"), "pending");
        cells.ok(&format!("onequeue cancel {array}"));
        until("no task is left", || cells.native("ood", "qstat").is_empty());
        cells.ends(&format!("{array}_1001"), "cancelled", None);
    }
}
