//! Open OnDemand's command lines, with a job that runs on another cluster than the one it names.

use super::{ood_formats, shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

/// The id and the state code of each row, read as the portal reads them, with `-o` and with `-O`.
fn cards(lab: &Lab, filter: &str) -> [Vec<(String, String)>; 2] {
    let (letters, names) = ood_formats();
    let ask = |format: String| {
        lab.sh(&shimmed(&format!(
            "squeue --all --states=all --noconvert {format} {filter} -M alpha"
        )))
    };
    let card = |record: &str, columns: usize| {
        let fields: Vec<&str> = record.split('\x1f').collect();
        assert_eq!(fields.len(), columns, "{record:?}");
        (fields[1].to_owned(), fields[34].to_owned())
    };
    let short = ask(format!("-o '{letters}'")).ok();
    let long = ask(format!("-O '{names}'")).ok();
    let (_, rows) = long.split_once("\x1f\n").unwrap_or_default();
    [
        short.split('\x1e').skip(2).map(|row| card(row.trim(), 49)).collect(),
        rows.lines().map(|row| card(row, 51)).collect(),
    ]
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn job_on_a_sibling_is_running_and_stays_so_while_the_sibling_is_down() {
        let lab = with_shims(Lab::owning(&["alpha", "beta"]));
        lab.settings("federations: {main: {clusters: [alpha, beta]}}\ndefault: main");
        lab.fill("alpha");
        let submit = "sbatch -D $PWD -J sys/dashboard/sys/nb -o $PWD/output.log -t 00:10:00 --export NONE \
        -N 1 --parsable -M main <job.sh";
        let id = lab.ok(&shimmed(submit));
        lab.runs_on(&id, "beta");
        let shows = |code: &str| {
            let card = vec![(id.clone(), code.to_owned())];
            cards(&lab, &format!("-j {id}")) == [card.clone(), card]
        };
        assert!(shows("R"));

        lab.control("stop", "beta");
        lab.until_job(&id, "stale", |job| job["stale"] == true);
        assert!(shows("R"));
        let batchspawner = lab.ok(&shimmed(&format!("squeue -h -j {id} -o '%T %B'")));
        assert_has(&batchspawner, &["RUNNING beta"]);
        assert_eq!(lab.ok(&shimmed(&format!("sacct -nXP -o state -j {id}"))), "RUNNING");

        lab.control("start", "beta");
        lab.ok(&shimmed(&format!("scancel {id} -M alpha")));
        until("the card is closed", || shows("CA"));
    }
}
