//! A script cannot tell the wrapper from Slurm itself.

use crate::support::lab::Lab;
use crate::support::{assert_has, until};

/// Runs a job through Onequeue and through sbatch. Returns their output, which must be the same.
#[track_caller]
fn same_output(lab: &Lab, before: &str, args: &str) -> String {
    lab.slurm(
        "teach",
        &format!("{before}; onequeue submit -W -o ours {args} && sbatch -o slurms {args} >reply"),
    );
    let native_id = lab.read("reply").split_whitespace().last().unwrap().to_owned();
    lab.until_native("teach", &native_id, "COMPLETED");
    assert_eq!(lab.read("ours"), lab.read("slurms"));
    lab.read("ours")
}

#[test]
#[ignore = "needs the lab"]
fn interpreter_line_arguments_and_stdin_reach_the_script() {
    let lab = Lab::sharing(&["teach"]);
    lab.write("in", "first line\n");
    lab.write("a.pl", "#!/usr/bin/perl -l\nprint for $^W, map({ \"[$_]\" } @ARGV), scalar <STDIN>");
    let output =
        same_output(&lab, ":", r#"-i in a.pl 'two words' '' '$(x)' "it's" $'\n\xff' --hold"#);
    assert_has(&output, &["[two words]\n[]\n[$(x)]\n[it's]\n[\n\u{fffd}]\n[--hold]\nfirst line"]);
}

#[test]
#[ignore = "needs the lab"]
fn environment_functions_umask_and_signal_settings_are_slurms_own() {
    let lab = Lab::sharing(&["teach"]);
    let differing = "_|LAB_SCRATCH|SLURM_(JOB_?ID|JOB_SLUID|TASK_PID|JOB_(START|END)_TIME)|ONEQUEUE_(CLUSTER|JOB_.*)";
    lab.write(
        "look.sh",
        format!(
            "#!/bin/bash\n#SBATCH -w teach1\nmodule load x; umask; pwd; cat; ls /proc/self/fd\n\
             grep -E 'Sig(Ign|Blk)' /proc/self/status; env | grep -avE '^({differing})=' | sort"
        ),
    );
    let before = r#"module() { echo "module $*"; }; ln() { false; }; export -f module ln
        export ODD=$'a\nb\xff' now=kept; umask 027"#;
    let output = same_output(&lab, before, "look.sh");
    assert_has(&output, &["module load x\n0027\n", "\nnow=kept\n", "SLURM_JOB_NAME=look.sh"]);
}

#[test]
#[ignore = "needs the lab"]
fn export_chooses_the_variables_as_sbatch_does() {
    let lab = Lab::sharing(&["teach"]);
    lab.write("abc.sh", "#!/bin/bash\necho \"$A/$B/$C/$SLURM_EXPORT_ENV\"");
    for (export, expected) in [("ALL,B=9", "1/9//"), ("A,C=3", "1//3/"), ("NONE", "///NONE")] {
        lab.slurm("teach", &format!("A=1 B=2 onequeue submit -W -o out --export={export} abc.sh"));
        assert!(lab.read("out").starts_with(expected), "{export}: {}", lab.read("out"));
    }
}

#[test]
#[ignore = "needs the lab"]
fn srun_starts_the_jobs_tasks_on_its_nodes() {
    let lab = Lab::sharing(&["teach"]);
    let args = "-N2 -n2 --wrap 'srun printenv SLURMD_NODENAME MINE | sort'";
    assert_eq!(same_output(&lab, "export MINE=x", args), "teach1\nteach2\nx\nx\n");
}

#[test]
#[ignore = "needs the lab"]
fn each_signal_reaches_the_script_once() {
    let lab = Lab::sharing(&["teach"]);
    let traps = "for s in USR1 USR2 INT QUIT HUP TSTP 34 TERM; do trap \"echo $s >>got\" $s; done";
    lab.write("listen.sh", format!("#!/bin/bash\n{traps}\n{}", crate::support::JOB));
    let id = lab.submit("listen.sh");
    let native_id = lab.native_id(&id);
    let mut expected = String::new();
    lab.until_runs(1);
    for (scope, signal) in [
        ("-b", "USR1"),
        ("-f", "USR2"),
        ("-b", "INT"),
        ("-f", "HUP"),
        ("-b", "QUIT"),
        ("-b", "TSTP"),
        ("-b", "34"),
        ("-b", "TERM"),
    ] {
        lab.slurm("teach", &format!("scancel {scope} -s {signal} {native_id}"));
        expected += &format!("{signal}\n");
        until(format_args!("{signal} has come"), || lab.read("got").len() >= expected.len());
    }
    lab.slurm("teach", &format!("scancel {native_id}"));
    lab.until_state(&id, "cancelled");
    assert_eq!(lab.read("got"), expected + "TERM\n");
}

#[test]
#[ignore = "needs the lab"]
fn job_that_a_job_submits_inherits_nothing_that_describes_its_parent() {
    let lab = Lab::sharing(&["dev", "teach"]);
    let look =
        "printenv SLURM_CLUSTER_NAME KEPT SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE; srun echo step";
    lab.write("child.sh", format!("#!/bin/sh\n{look}"));
    let parent = "KEPT=yes onequeue run -M dev -c2 --mem=300 --";
    lab.ok(&format!("{parent} onequeue submit -W -M teach -o child.out child.sh"));
    assert_eq!(lab.read("child.out"), "teach\nyes\nstep\n");
}
