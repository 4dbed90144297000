//! Choosing between cells, and between Grid Engine and Slurm.

use crate::support::cells::Cells;
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

const FIRST_FIT: &str =
    "default: site\nfederations: {site: {clusters: [ood, scc], route: first-fit}}";

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the cells"]
    fn first_fit_fills_the_small_cell_and_no_further_even_in_a_burst() {
        let cells = Cells::owning(&["ood", "scc"]);
        cells.settings(FIRST_FIT);
        // The cell takes this job, can never start it, and runs others past it.
        cells.native("ood", "qsub -pe smp 99 -b y true");
        let ids = ["ood", "ood", "scc"].map(|cell| {
            let id = cells.submit("job.sh");
            cells.runs_on(&id, cell);
            id
        });
        // A cell lists a job as running before its script has started.
        cells.until_runs(3);
        cells.ok(&format!("onequeue cancel {}", ids.join(" ")));
        ids.iter().for_each(|id| drop(cells.until_state(id, "cancelled")));

        let burst = cells.ok("seq 10 | xargs -P10 -I@ onequeue submit job.sh");
        burst.lines().for_each(|id| drop(cells.native_id(id)));
        cells.until_runs(3 + 6);
        let count = |cell| cells.native(cell, "qstat -xml").matches("<JB_name>job.sh").count();
        assert_eq!((count("ood"), count("scc")), (2, 8));
        cells.let_jobs_end();
        cells.ok(&format!("onequeue wait --timeout 120 {}", burst.replace('\n', " ")));
        assert_eq!(cells.runs(), 3 + 10);
    }

    #[test]
    #[ignore = "needs the cells"]
    fn first_fit_passes_over_a_cell_that_has_free_slots_and_would_not_start_the_job() {
        let cells = Cells::owning(&["ood", "scc"]);
        cells.settings(FIRST_FIT);
        cells.write("quota", "{\nname one\nenabled TRUE\nlimit users {*} to slots=1\n}\n");
        let _quota = cells.change("ood", "qconf -Arqs quota", "qconf -drqs one");
        cells.runs_on(&cells.submit("job.sh"), "ood");
        let id = cells.submit("job.sh");
        cells.runs_on(&id, "scc");
        assert_has(
            &cells.ok(&format!("onequeue show {id}")),
            &["would not start at once", "one/1"],
        );
        assert_eq!(cells.show(&id)["copies"].as_array().unwrap().len(), 1);
    }

    #[test]
    #[ignore = "needs the cells and the lab"]
    fn script_that_is_raced_between_slurm_and_grid_engine_runs_once() {
        let lab = Lab::owning(&["dev"]);
        let cells = Cells::owning(&["ood"]);
        lab.write("oq/clusters.d/ood.yml", cells.read("oq/clusters.d/ood.yml"));
        lab.write(
            "a.sh",
            "#!/bin/bash\n#SBATCH -M ood,dev --route race -c 2 -t 5\necho $1 >>runs; echo $1",
        );
        let submit = |n: usize| lab.submit(&format!("-o out.{n} a.sh {n}"));
        let filler = lab.fill("dev");
        let closed = cells.change("ood", "qmod -d all.q", "qmod -e all.q");
        let mut ids = vec![submit(0)];
        ["dev", "ood"].iter().for_each(|cluster| drop(lab.queued_on(&ids[0], cluster)));
        drop(closed);
        assert_eq!(lab.ends(&ids[0], "completed", Some(0))["cluster"], "ood");

        let closed = cells.change("ood", "qmod -d all.q", "qmod -e all.q");
        ids.push(submit(1));
        ["dev", "ood"].iter().for_each(|cluster| drop(lab.queued_on(&ids[1], cluster)));
        lab.slurm("dev", &format!("scancel {filler}"));
        assert_eq!(lab.ends(&ids[1], "completed", Some(0))["cluster"], "dev");
        drop(closed);

        // With no daemon to withdraw the losers, the gate alone keeps them out.
        ids.extend((2..8).map(submit));
        lab.kill_daemon();
        let are_empty = || lab.queue("dev").is_empty() && cells.native("ood", "qstat").is_empty();
        until("every attempt has been launched", are_empty);
        for (n, id) in ids.iter().enumerate() {
            lab.ends(id, "completed", Some(0));
            assert_eq!(lab.read(&format!("out.{n}")), format!("{n}\n"));
        }
        until("no attempt is left", are_empty);
        assert_eq!(lab.ok("sort runs | xargs"), "0 1 2 3 4 5 6 7");
    }
}
