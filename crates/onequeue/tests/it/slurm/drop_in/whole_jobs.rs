//! The same script, submitted with Slurm's sbatch and with Onequeue's, sees and does the same.

use std::collections::BTreeSet;

use super::with_shims;
use crate::support::lab::{DIR, Lab};
use crate::support::until;

const SHELL_BODY: &str = "srun /bin/echo direct\n./probe $1";
const PYTHON_BODY: &str = "import subprocess, sys
subprocess.run(['srun', '/bin/echo', 'direct'])
subprocess.run(['./probe', sys.argv[1]])";
/// Each script's name, head and body.
const SCRIPTS: [(&str, &str, &str); 8] = [
    ("bash", "#!/bin/bash", SHELL_BODY),
    ("login", "#!/bin/bash -l", SHELL_BODY),
    ("sh", "#!/bin/sh -l", SHELL_BODY),
    ("zsh", "#!/bin/zsh", SHELL_BODY),
    ("tcsh", "#!/bin/tcsh", SHELL_BODY),
    ("python", "#!/usr/bin/python3", PYTHON_BODY),
    ("none", "#!/bin/bash\n#SBATCH --export=NONE", SHELL_BODY),
    ("module", "#!/bin/bash -l\nmodule use $LAB_MODULES; module load slurm", SHELL_BODY),
];
/// Variables that differ between any two jobs, or that only say which program ran last.
const INCIDENTAL: &str = "_ HOSTNAME SLURMD_NODENAME SLURM_NODELIST SLURM_JOB_NODELIST SLURM_TOPOLOGY_ADDR SLURM_TASK_PID SLURM_JOB_START_TIME SLURM_JOB_END_TIME SLURM_JOB_SLUID LAB_SCRATCH";
/// Variables that the translation of a job's id needs.
const FOR_TRANSLATION: &str = "BASH_ENV __LMOD_Priority_PATH __LMOD_REF_COUNT_PATH";

/// Submits each script from a shell with modules, limits, a group and odd variables of its own.
fn submit(lab: &Lab, side: &str, options: &str) -> Vec<String> {
    let each = SCRIPTS.map(|(name, ..)| {
        format!(
            "sbatch --parsable -o {side}-{name}.%a --lab-image 'a b' --lab-flag {options} \
             {name}.sh {side}-{name}"
        )
    });
    let conf = lab.conf("dev");
    let first = if side == "ours" { "shims" } else { "path" };
    lab.write(
        "submit",
        format!(
            "#!/bin/bash -e\n. /etc/profile.d/lmod.sh\nulimit -Ss 12345 -Sn 777 -Sc 3; umask 027\n\
             greet() {{ echo hello; }}; export -f greet\n\
             export SLURM_CONF={conf} LAB_MODULES={}/site/modules LAB_THREADS=7 LAB_TOOLS=/tools LC_ALL=C.UTF-8 \
             PYTHONPATH=/py LD_LIBRARY_PATH=/ld SBATCH_TIMELIMIT=9 TEXT=$'a\\nb,\\xff' PATH=$PWD/{first}:$PATH\n{}\n",
            *DIR,
            each.join("\n")
        ),
    );
    lab.ok("sg labgroup -c 'exec ./submit'").lines().map(str::to_owned).collect()
}

/// Returns the lines of a job's output, without what must differ between two jobs.
fn seen(lab: &Lab, side: &str, name: &str, id: &str, is_moved: bool) -> BTreeSet<String> {
    let output = lab.ok(&format!("cat {side}-{name}.* link-{side}-{name}"));
    let own =
        output.lines().find_map(|line| line.strip_prefix("variable SLURM_JOB_ID=")).unwrap_or(id);
    let is_compared = |line: &&str| {
        let name =
            line.strip_prefix("variable ").and_then(|entry| entry.split('=').next()).unwrap_or("-");
        let is_in = |list: &str| list.split(' ').any(|listed| listed == name);
        !(name.starts_with("ONEQUEUE_")
            || is_in(INCIDENTAL)
            || (is_moved && is_in(FOR_TRANSLATION)))
    };
    let general = |line: &str| {
        let line = line.replace(side, "SIDE").replace("/shims", "/path");
        let words = line.split_inclusive(|c: char| !c.is_ascii_digit());
        let mut general = String::new();
        for word in words {
            let number = word.trim_end_matches(|c: char| !c.is_ascii_digit());
            let is_id = ["JOB_ID=", "JOBID=", "step ", "squeue ", "ID ", &format!("{name}-")];
            match (number == id || number == own)
                && is_id.iter().any(|before| general.ends_with(before))
            {
                true => {
                    general +=
                        &word.replacen(number, if number == id { "ID" } else { "TASK ID" }, 1)
                }
                false => general += word,
            }
        }
        let directories = general.split_inclusive([':', '=']);
        directories.filter(|part| !(is_moved && part.contains("/oq/spool/"))).collect()
    };
    output.lines().filter(is_compared).map(general).collect()
}

/// `prepare` returns each side's options, and `start` is given the ids of Onequeue's jobs.
fn compare(lab: Lab, options: impl Fn(&Lab, &str) -> String, start: impl Fn(&Lab, &[String])) {
    let lab = with_shims(lab);
    lab.settings("default: dev");
    lab.write("probe", include_str!("probe.bash"));
    for (name, head, body) in SCRIPTS {
        lab.write(&format!("{name}.sh"), format!("{head}\n{body}\n"));
    }
    let [ours, slurms] = ["ours", "slurms"].map(|side| submit(&lab, side, &options(&lab, side)));
    start(&lab, &ours);
    let is_moved = lab.sh("test -e moved").code == 0;
    // A link that ignored its dependency would run while the others are still being submitted.
    until("each job has submitted its next link", || {
        lab.ok("cat ours-* slurms-* 2>/dev/null | grep -c ^scancel || true")
            == (2 * SCRIPTS.len()).to_string()
    });
    lab.let_jobs_end();
    until("each chain has ended", || {
        lab.ok("ls | grep -c '^link-[a-z-]*$' || true") == (2 * SCRIPTS.len()).to_string()
    });
    let mut differences = Vec::new();
    for (((name, ..), ours), slurms) in SCRIPTS.iter().zip(ours).zip(slurms) {
        let ours = seen(&lab, "ours", name, &ours, is_moved);
        let slurms = seen(&lab, "slurms", name, &slurms, is_moved);
        for expected in
            ["direct", "sbcast", "Comment=changed", "GroupId=labgroup", &format!("end-SIDE-{name}")]
        {
            assert!(slurms.contains(expected), "{name} lacks {expected}: {slurms:#?}");
        }
        differences
            .extend(ours.difference(&slurms).map(|line| format!("{name}, Onequeue: {line:.300}")));
        differences
            .extend(slurms.difference(&ours).map(|line| format!("{name}, Slurm:    {line:.300}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn plain_job_is_as_under_slurm() {
        compare(Lab::owning(&["dev"]), |_, _| String::new(), |_, _| ());
    }

    #[test]
    #[ignore = "needs the lab"]
    fn array_task_is_as_under_slurm() {
        compare(Lab::owning(&["dev"]), |_, _| "-a 4%1".to_owned(), |_, _| ());
    }

    #[test]
    #[ignore = "needs the lab"]
    fn dependent_job_is_as_under_slurm() {
        let lab = Lab::owning(&["dev"]);
        let parent = lab.sbatch("dev", "-H job.sh");
        compare(
            lab,
            |_, _| format!("-d afterany:{parent}"),
            |lab, _| {
                assert_eq!(lab.ok("find . -name 'ours-*'"), "");
                lab.slurm("dev", &format!("scancel {parent}"));
            },
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn moved_job_is_as_under_slurm() {
        let lab = Lab::owning(&["dev", "teach"]);
        lab.write("moved", "");
        let held_elsewhere =
            |_: &Lab, side: &str| if side == "ours" { "-H -M teach" } else { "" }.to_owned();
        compare(lab, held_elsewhere, |lab, ids| {
            let ids = ids.join(" ");
            lab.ok(&format!("onequeue move -M dev {ids} && onequeue release {ids}"));
        });
    }
}
