//! What the script sees. The values for "not set" are those of Slurm's `slurm.h`.

use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use onequeue_policy::ScriptInput;
use serde_json::json;

use crate::{accept, input, tests};

tests![
    option_that_is_not_given_is_nil_or_no_val,
    options_appear_in_slurms_units,
    memory_per_cpu_is_flagged_in_pn_min_memory,
    gpus_appear_as_tres,
    flags_appear_as_numbers,
    arguments_count_from_zero,
    partitions_clusters_and_submitter_are_visible,
];

/// Asserts that each Lua expression is true of the job.
fn assert_all(job: ScriptInput, expressions: &[&str]) {
    let check =
        |expression| format!("if not ({expression}) then slurm.user_msg[[{expression} ]] end\n");
    let checks: String = expressions.iter().map(check).collect();
    let source = input("", &format!("{checks}return slurm.SUCCESS")).source;
    let untrue = accept(&ScriptInput { source, ..job }).for_user;
    assert!(untrue.is_empty(), "{untrue:#?}");
}

fn option_that_is_not_given_is_nil_or_no_val() {
    let expressions = [
        "slurm.NO_VAL == 4294967294 and slurm.NO_VAL16 == 65534",
        "job_desc.partition == nil and job_desc.account == nil and job_desc.gres == nil",
        "job_desc.min_mem_per_node == nil and job_desc.min_mem_per_cpu == nil",
        "job_desc.time_limit == slurm.NO_VAL and job_desc.num_tasks == slurm.NO_VAL",
        "job_desc.nice == slurm.NO_VAL and job_desc.priority == slurm.NO_VAL",
        "job_desc.cpus_per_task == slurm.NO_VAL16 and job_desc.shared == slurm.NO_VAL16",
        "job_desc.pn_min_memory == slurm.NO_VAL64",
        "job_desc.min_cpus == 1 and job_desc.begin_time == 0",
    ];
    assert_all(input("", ""), &expressions);
}

fn options_appear_in_slurms_units() {
    let job = input("-p gpu -A lab -C big -t 1-0:30 -N 2-4 -n 6 -c 3 --mem=2G -a 1-9%2", "");
    let expressions = [
        "job_desc.partition == 'gpu' and job_desc.account == 'lab'",
        "job_desc.features == 'big' and job_desc.array_inx == '1-9%2'",
        "job_desc.time_limit == 1470",
        "job_desc.min_nodes == 2 and job_desc.max_nodes == 4",
        "job_desc.num_tasks == 6 and job_desc.cpus_per_task == 3 and job_desc.min_cpus == 18",
        "job_desc.min_mem_per_node == 2048 and job_desc.pn_min_memory == 2048",
    ];
    assert_all(job, &expressions);
    assert_all(input("-t UNLIMITED", ""), &["job_desc.time_limit == 4294967295"]);
}

fn memory_per_cpu_is_flagged_in_pn_min_memory() {
    let expressions = [
        "job_desc.min_mem_per_cpu == 4096 and job_desc.min_mem_per_node == nil",
        "slurm.MEM_PER_CPU == 2^63 and job_desc.pn_min_memory - slurm.MEM_PER_CPU == 4096",
    ];
    assert_all(input("--mem-per-cpu=4G", ""), &expressions);
}

fn gpus_appear_as_tres() {
    let job = input("--gres=gpu:a100:2,scratch:9 --gpus=4 --gpus-per-task=1 --mem-per-gpu=1G", "");
    let expressions = [
        "job_desc.tres_per_node == 'gres/gpu:a100:2,gres/scratch:9'",
        "job_desc.gres == job_desc.tres_per_node",
        "job_desc.tres_per_job == 'gres/gpu:4' and job_desc.tres_per_task == 'gres/gpu:1'",
        "job_desc.mem_per_tres == 'gres/gpu:1024'",
    ];
    assert_all(job, &expressions);
}

fn flags_appear_as_numbers() {
    let expressions = [
        "job_desc.shared == slurm.JOB_SHARED_NONE and job_desc.requeue == 0",
        "job_desc.priority == 0 and job_desc.nice == 2147483648 + 5",
    ];
    assert_all(input("--exclusive --no-requeue --hold --nice=5", ""), &expressions);
    let expressions = ["job_desc.shared == slurm.JOB_SHARED_OK and job_desc.requeue == 1"];
    assert_all(input("--oversubscribe --requeue", ""), &expressions);
}

fn arguments_count_from_zero() {
    let job = ScriptInput { argv: vec!["job.sh".into(), "in.dat".into()], ..input("", "") };
    let expressions =
        ["job_desc.argc == 2", "job_desc.argv[0] == 'job.sh' and job_desc.argv[1] == 'in.dat'"];
    assert_all(job, &expressions);
}

fn partitions_clusters_and_submitter_are_visible() {
    let size = Room { cpus: 8, ..Room::default() };
    let node = Node { name: "n".into(), features: Vec::new(), free: size.clone(), size, up: true };
    let layout = ClusterLayout { nodes: vec![node; 3], ..ClusterLayout::default() };
    let partition = Partition {
        name: "short".into(),
        is_default: true,
        max_minutes: Some(60),
        nodes: vec![0, 2],
        ..Partition::default()
    };
    let job = ScriptInput {
        part_list: [("short".into(), onequeue_policy::describe_partition(&partition, &layout))]
            .into(),
        clusters: [("beta".into(), json!({"idle_cpus": 7}))].into(),
        home: Some("alpha".into()),
        submit_uid: 1234,
        ..input("", "")
    };
    let expressions = [
        "part_list.short.flag_default == 1 and part_list.short.max_time == 60",
        "part_list.short.default_time == slurm.NO_VAL",
        "part_list.short.max_nodes == slurm.INFINITE",
        "part_list.short.total_nodes == 2 and part_list.short.total_cpus == 16",
        "slurm.CLUSTER_NAME == 'alpha' and slurm.clusters.beta.idle_cpus == 7",
        "submit_uid == 1234 and next(slurm.jobs) == nil",
    ];
    assert_all(job, &expressions);
    assert_all(input("", ""), &["slurm.CLUSTER_NAME == nil"]);
}
