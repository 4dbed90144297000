//! How the script's changes to `job_desc` become options.

use onequeue_model::{NativeOption, Problem};
use onequeue_slurm_syntax::sbatch::Options;

use crate::{accept, input, options, tests};

tests![
    script_that_changes_nothing_leaves_every_option_alone,
    changed_field_replaces_its_option,
    unset_field_removes_its_option,
    one_way_of_asking_for_memory_replaces_the_others,
    field_that_cannot_be_set_gives_a_warning,
    invalid_value_is_blamed_on_the_policy,
];

fn amend(option_line: &str, statement: &str) -> (Vec<NativeOption>, Vec<Problem>) {
    let job = input(option_line, &format!("{statement} return slurm.SUCCESS"));
    onequeue_policy::amend(options(option_line), &job.job_desc, &accept(&job).job_desc).unwrap()
}

/// Each case is the job's options, a Lua statement, and the options that must result.
fn assert_amended(cases: &[(&str, &str, &str)]) {
    let sorted = |options: Vec<NativeOption>| {
        let mut pairs: Vec<_> =
            options.into_iter().map(|option| (option.name, option.value)).collect();
        pairs.sort();
        pairs
    };
    for (before, statement, after) in cases {
        let (amended, warnings) = amend(before, statement);
        assert_eq!(sorted(amended), sorted(options(after)), "{before}: {statement}");
        assert_eq!(warnings, [], "{statement}");
    }
}

fn script_that_changes_nothing_leaves_every_option_alone() {
    let line = "-p a -t 1:30 -N 2 --mem-per-cpu=1001 --gpus-per-node=2 --nice -H --site-option=x";
    assert_eq!(amend(line, ""), (options(line), vec![]));
    assert_eq!(amend(line, "job_desc.time_limit = 2.0"), (options(line), vec![]));
}

fn changed_field_replaces_its_option() {
    assert_amended(&[
        ("-p a -A lab", "job_desc.partition = 'b'", "-p b -A lab"),
        ("", "job_desc.clusters = 'alpha,beta'", "-M alpha,beta"),
        ("-t 45", "job_desc.time_limit = job_desc.time_limit / 2", "-t 22"),
        ("-t 45", "job_desc.time_limit = slurm.INFINITE", "-t UNLIMITED"),
        ("-N 2-8", "job_desc.max_nodes = 4", "-N 2-4"),
        ("", "job_desc.max_nodes = 4", "-N 1-4"),
        ("", "job_desc.min_nodes = 3", "-N 3"),
        ("", "job_desc.cpus_per_task = 2", "-c 2"),
        ("--gpus-per-node=4", "job_desc.tres_per_node = 'gres/gpu:1'", "--gres=gpu:1"),
        ("", "job_desc.gres = 'gres:gpu:a100:1'", "--gres=gpu:a100:1"),
        ("--gpus=4", "job_desc.tres_per_job = 'gres/gpu:2'", "--gpus=2"),
        ("--exclusive", "job_desc.shared = slurm.JOB_SHARED_OK", "--oversubscribe"),
        ("--requeue", "job_desc.requeue = 0", "--no-requeue"),
        ("", "job_desc.nice = slurm.NICE_OFFSET + 100", "--nice=100"),
        ("--priority=9", "job_desc.priority = 0", "--hold"),
    ]);
}

fn unset_field_removes_its_option() {
    assert_amended(&[
        ("-q high", "job_desc.qos = nil", ""),
        ("-q high", "job_desc.qos = ''", ""),
        ("-t 5", "job_desc.time_limit = slurm.NO_VAL", ""),
        ("-c 2", "job_desc.cpus_per_task = slurm.NO_VAL16", ""),
        ("--mem=1G", "job_desc.pn_min_memory = slurm.NO_VAL64", ""),
        ("--exclusive", "job_desc.shared = slurm.NO_VAL16", ""),
        ("--hold", "job_desc.priority = slurm.NO_VAL", ""),
    ]);
}

fn one_way_of_asking_for_memory_replaces_the_others() {
    assert_amended(&[
        ("--mem=1G", "job_desc.min_mem_per_cpu = 500", "--mem-per-cpu=500"),
        ("--mem-per-cpu=1G", "job_desc.min_mem_per_node = 500", "--mem=500"),
        ("--mem=1G", "job_desc.pn_min_memory = slurm.MEM_PER_CPU + 4096", "--mem-per-cpu=4096"),
        ("--mem=1G", "job_desc.mem_per_tres = 'gres/gpu:800'", "--mem-per-gpu=800"),
        (
            "--mem=1G",
            "job_desc.min_mem_per_node = nil job_desc.min_mem_per_cpu = 9",
            "--mem-per-cpu=9",
        ),
    ]);
}

fn field_that_cannot_be_set_gives_a_warning() {
    let (amended, warnings) = amend("-p a", "job_desc.min_cpus = 4 job_desc.partiton = 'b'");
    assert_eq!(amended, options("-p a"));
    assert_eq!(
        warnings.iter().map(Problem::to_string).collect::<Vec<_>>(),
        [
            "policy.lua, job_desc.min_cpus: setting this field has no effect",
            "policy.lua, job_desc.partiton: setting this field has no effect",
        ]
    );
}

fn invalid_value_is_blamed_on_the_policy() {
    let (amended, _) = amend("-p a", "job_desc.time_limit = 'soon'");
    let place = Options::of(&amended).unwrap_err().place;
    assert_eq!(place, "policy.lua, job_desc.time_limit");
    assert!(onequeue_policy::is_policy_place(&place));
    assert!(!onequeue_policy::is_policy_place("policy.lua:3"));
}
