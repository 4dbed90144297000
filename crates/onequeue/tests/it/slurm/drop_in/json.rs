//! `--json`, compared field by field with a Slurm that has `data_parser/v0.0.42`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::until;
use crate::support::usage::measured;

/// The fields whose values may differ, as parts of their paths. Each must still be there.
const MAY_DIFFER: &[&str] = &[
    // These describe the call, or change between two calls.
    "/meta/",
    "/last_update/",
    "/last_backfill/",
    "/memory/free/",
    "/cpus/load/",
    // Only a controller or its database knows these.
    "/association_id/",
    "/association/id/",
    "/jobs/0/flags/",
    "/job_resources/nodes/allocation/",
    "/select_type/",
    "/last_sched_evaluation/",
    "/preemptable_time/",
    // sacct prints milliseconds.
    "/microseconds/",
];

fn add_leaves(path: String, value: &Value, leaves: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields
                .iter()
                .for_each(|(key, value)| add_leaves(format!("{path}/{key}"), value, leaves));
        }
        Value::Array(items)
            if items.first().is_some_and(Value::is_object) && !may_differ(&path) =>
        {
            for (index, item) in items.iter().enumerate() {
                add_leaves(format!("{path}/{index}"), item, leaves);
            }
        }
        _ => drop(leaves.insert(path, value.clone())),
    }
}

fn may_differ(path: &str) -> bool {
    MAY_DIFFER.iter().any(|part| format!("{path}/").contains(part))
}

fn differences(lab: &Lab, line: &str) -> Vec<String> {
    let [own, real] = [lab.ok(&shimmed(line)), lab.slurm("teach", line)].map(|text| {
        let mut leaves = BTreeMap::new();
        add_leaves(String::new(), &serde_json::from_str(&text).unwrap(), &mut leaves);
        leaves
    });
    assert!(real.len() > 100, "{line}: {real:?}");
    let paths: BTreeSet<_> = own.keys().chain(real.keys()).collect();
    let differs = |path: &&String| match (own.get(*path), real.get(*path)) {
        (Some(own), Some(real)) => own != real && !may_differ(path),
        _ => true,
    };
    let show = |value: Option<&Value>| value.map_or("nothing".to_owned(), Value::to_string);
    let describe =
        |path| format!("{line}: {path} is {}, not {}", show(own.get(path)), show(real.get(path)));
    paths.into_iter().filter(differs).map(describe).collect()
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab, with Slurm 24.11 or later"]
    fn later_slurm_prints_the_same_json() {
        let lab = with_shims(Lab::owning(&["teach"]));
        let done =
            lab.sbatch("teach", "-W -c2 -t 5 --mem=1G -o out --wrap 'srun true; exit 3' || true");
        let running = lab.sbatch("teach", "-c2 -t 30 --mem=500M --comment=hello -o out job.sh");
        let held = lab.sbatch("teach", "-H -a 1-3 -p windfall -o out job.sh");
        lab.until_runs(1);
        until("it is adopted", || lab.sh(&format!("onequeue show teach:{done}")).code == 0);
        measured(&lab, &format!("teach:{done}"));
        lab.until_state(&format!("teach:{running}"), "running");
        let lines = [
            format!("squeue --json=v0.0.42 -j {running}"),
            format!("squeue --json=v0.0.42 -j {held}"),
            format!("scontrol --json=v0.0.42 show job {running}"),
            format!("scontrol --json=v0.0.42 show job {done}"),
            format!("sacct --json=v0.0.42 -j {done}"),
            "sinfo --json=v0.0.42".to_owned(),
        ];
        let found: Vec<_> = lines.iter().flat_map(|line| differences(&lab, line)).collect();
        lab.slurm("teach", &format!("scancel {running} {held}"));
        assert!(found.is_empty(), "{}", found.join("\n"));
    }
}
