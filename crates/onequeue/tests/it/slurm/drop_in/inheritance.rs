//! What a job takes from its script, its command line and its submitter.

use super::{shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::{assert_has, until};

/// Asserts that Slurm records the same for a held job from either sbatch. `line` has `SBATCH` in the
/// command's place.
fn assert_same_record(lab: &Lab, line: &str) -> String {
    let keys = "JobName|Account|TimeLimit|Partition|ReqNodeList|NumNodes|NumCPUs|NumTasks|CPUs/Task|Nice|\
                MinCPUsNode|MinMemory\\w+|OverSubscribe|MailType|MailUser|Requeue|ReqB:S:C:T|NtasksPerN:B:S:C";
    let record = |sbatch: &str| {
        let id = lab.slurm("teach", &line.replace("SBATCH ", &format!("{sbatch} --parsable -H ")));
        lab.slurm("teach", &format!("scontrol show job {id} | grep -oE '\\b({keys})=\\S+'"))
    };
    let ours = record("shims/sbatch");
    assert_eq!(ours, record("sbatch"), "{line}");
    ours
}

#[test]
#[ignore = "needs the lab"]
fn directives_of_other_schedulers_mean_what_they_mean_to_sbatch() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    for (head, expected) in [
        (
            "#SBATCH -t 5\n#PBS -N pbs -l nodes=2:ppn=3,walltime=1:30:00 -l mem=2gb -j oe -m ae",
            "NumTasks=6",
        ),
        ("#PBS -q lab1 -l select=1:ncpus=4:mpiprocs=2 -A research -p 5", "CPUs/Task=2"),
        ("#BSUB -J lsf -n 2,4 -W 20\n#BSUB -x -m \"teach1 teach2\"", "NumTasks=4"),
        ("#SBATCH --ignore-pbs\n#PBS -l walltime=9:00", "TimeLimit=UNLIMITED"),
        ("#$ -l h_rt=60 -N sge", "JobName=a.sh"),
    ] {
        lab.write("a.sh", format!("#!/bin/sh\n{head}\ntrue\n"));
        assert_has(&assert_same_record(&lab, "SBATCH a.sh"), &[expected]);
    }
    let native_id = lab.native_id(&lab.submit("-H a.sh"));
    assert_eq!(lab.slurm("teach", &format!("squeue -h -j {native_id} -o '%j %l'")), "sge 1:00");
}

#[test]
#[ignore = "needs the lab"]
fn option_wins_over_a_variable_that_conflicts_with_it() {
    let lab = with_shims(Lab::sharing(&["teach"]));
    for line in [
        "SBATCH_EXCLUSIVE=exclusive SBATCH --oversubscribe job.sh",
        "SLURM_HINT=nomultithread SBATCH --threads-per-core=1 job.sh",
        "SBATCH_MEM_PER_NODE=1G SBATCH --mem-per-cpu=200 job.sh",
        "SBATCH_NO_REQUEUE=1 SBATCH_PARTITION=lab1 SBATCH --requeue job.sh",
    ] {
        assert_same_record(&lab, line);
    }
}

#[test]
#[ignore = "needs the lab"]
fn value_of_a_sites_option_is_not_taken_for_the_script_or_the_command() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    lab.write(
        "a.sh",
        "#!/bin/sh\n#SBATCH --lab-image in-script -o out\necho $LAB_IMAGE $LAB_FLAG $1",
    );
    for (line, expected) in [
        ("sbatch -W a.sh", "in-script\n"),
        ("sbatch -W --lab-image job.sh --lab-flag a.sh x", "job.sh 1 x\n"),
        ("onequeue submit -W --lab-flag --lab-image y a.sh", "y 1\n"),
        ("srun --lab-image z --lab-flag ./a.sh >out", "z 1\n"),
    ] {
        lab.ok(&shimmed(line));
        assert_eq!(lab.read("out"), expected, "{line}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn limits_are_the_submitters_as_far_as_propagate_says_and_never_the_daemons() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    lab.ok("ulimit -Sn 555 -Ss 5555; onequeue clusters");
    let limits = |option: &str| {
        let line = format!(
            "ulimit -Sn 777 -Ss unlimited; sbatch -W {option} -o out --wrap 'ulimit -n; ulimit -s'"
        );
        lab.ok(&shimmed(&line));
        lab.read("out")
    };
    assert_eq!(limits(""), "777\nunlimited\n");
    let only_stack = limits("--propagate=STACK");
    assert!(
        only_stack.ends_with("\nunlimited\n") && !only_stack.starts_with(['7', '5']),
        "{only_stack}"
    );
}

#[test]
#[ignore = "needs the lab"]
fn daemon_that_was_started_under_another_group_gives_that_group_to_no_job() {
    let lab = with_shims(Lab::sharing(&["dev"]));
    lab.cluster("here", "adapter: local");
    lab.ok("sg labgroup -c 'onequeue clusters'");
    for cluster in ["dev", "here"] {
        let line = format!("onequeue run -M {cluster} -- id -gn");
        assert_eq!(lab.ok(&format!("{line}; sg labgroup -c '{line}'")), "labuser1\nlabgroup");
    }
}

#[test]
#[ignore = "needs the lab"]
fn relative_times_count_from_the_submit_and_burst_buffer_lines_reach_slurm() {
    let lab = Lab::sharing(&["dev"]);
    lab.write("a.sh", "#!/bin/sh\n#DW jobdw capacity=1GB\n#BB_LUA pool=a\ntrue");
    let parent = lab.submit("job.sh");
    let now = || jiff::Timestamp::now().as_second();
    let earliest = now();
    let child = lab.submit(&format!("-d afterok:{parent} --begin=now+1hour job.sh"));
    let latest = now();
    until("two seconds have passed", || now() > latest + 1);
    lab.let_jobs_end();
    let line =
        format!("SLURM_TIME_FORMAT=%s squeue -h -O EligibleTime -j {}", lab.native_id(&child));
    let begin: i64 = lab.slurm("dev", &line).trim().parse().unwrap();
    assert!((earliest..=latest).contains(&(begin - 3600)), "{begin} {earliest}");

    lab.wrap_command("dev", "sbatch", "tee wrapper | sbatch \"$@\"");
    lab.sh("onequeue submit -H a.sh");
    assert_eq!(lab.ok("sed -n 2,3p wrapper"), "#DW jobdw capacity=1GB\n#BB_LUA pool=a");
}
