//! A job as `squeue --json` and `scontrol --json show job` print it.

use onequeue_model::Attribute::{self, *};
use onequeue_model::State;
use onequeue_slurm_syntax::units;
use serde_json::{Value, json};

use super::{exit_code, limit, number, object, seconds, unset};
use crate::JobRow;
use crate::style::SizeUnit;

const EMPTY_TEXTS: &str = "admin_comment batch_features burst_buffer burst_buffer_state cluster_features \
    container container_id cpus_per_tres cron extra failed_node federation_origin \
    federation_siblings_active federation_siblings_viable het_job_id_set mcs_label memory_per_tres \
    network prefer selinux_context state_description system_comment tres_bind tres_freq tres_per_socket";
const EMPTY_LISTS: &str = "flags gres_detail job_size_str priority_by_partition";
const ZEROS: &str = "association_id maximum_switch_wait_time required_switches sockets_per_board";
const SET_ZEROS: &str = "deadline delay_boot last_sched_evaluation max_cpus pre_sus_time preempt_time \
    preemptable_time resize_time suspend_time tasks_per_board tasks_per_tres time_minimum";
const UNSET: &str = "cpu_frequency_governor cpu_frequency_maximum cpu_frequency_minimum";
const INFINITE: &str = "tasks_per_core tasks_per_socket";

impl JobRow<'_> {
    pub(crate) fn count(&self, attribute: Attribute) -> Option<u64> {
        self.get(attribute)?.parse().ok()
    }

    /// Returns the megabytes for each CPU and for each node, of which a job asks for one.
    pub(crate) fn memory(&self) -> [Value; 2] {
        let megabytes = self.get(Memory).and_then(units::megabytes);
        match self.is_memory_per_cpu() {
            true => [number(megabytes), unset()],
            false => [unset(), number(megabytes.or(Some(0)))],
        }
    }

    /// Returns the task's index, or else the indices of the waiting tasks.
    pub(crate) fn tasks(&self) -> (Option<u32>, String) {
        let mut list = String::new();
        if self.is_range {
            self.write_indices(&mut list);
        }
        (self.indices.first().map(|(index, _)| *index).filter(|_| !self.is_range), list)
    }

    pub(crate) fn array_number(&self) -> u64 {
        if self.indices.is_empty() { 0 } else { self.base }
    }

    pub(crate) fn minutes(&self) -> Value {
        limit(self.time_limit().map(|seconds| seconds / 60))
    }
}

fn identity(row: &JobRow<'_>) -> Value {
    let job = row.job;
    let (index, waiting) = row.tasks();
    let mail = job.mail.as_ref();
    json!({
        "job_id": row.raw_id,
        "array_job_id": number(Some(row.array_number())),
        "array_task_id": number(index),
        "array_task_string": waiting,
        "array_max_tasks": number(row.limit.or(Some(0))),
        "het_job_id": number(Some(job.component().map_or(0, |_| row.base))),
        "het_job_offset": number(job.component().or(Some(0))),
        "name": job.name,
        "comment": job.comment.as_deref().unwrap_or_default(),
        "cluster": job.cluster,
        "account": row.or(Account, ""),
        "qos": row.or(Qos, ""),
        "wckey": row.or(Wckey, ""),
        "user_id": job.owner.uid,
        "user_name": job.owner.name,
        "group_id": row.count(GroupId).unwrap_or(0),
        "group_name": row.or(Group, ""),
        "mail_type": mail.map(|mail| mail.types.clone()).unwrap_or_default(),
        "mail_user": mail.map_or(&job.owner.name, |mail| &mail.to),
        "allocating_node": row.or(SubmitHost, ""),
        "command": row.or(Command, ""),
        "current_working_directory": job.workdir,
        "standard_input": row.stdin(),
        "standard_output": row.stdout(),
        "standard_error": row.path(job.stderr.as_ref()).unwrap_or_else(|| row.stdout()),
    })
}

fn progress(row: &JobRow<'_>) -> Value {
    let time = |time| number(Some(seconds(time)));
    let dependency = row.dependency();
    // Slurm gives a job that is being ended its final state beside this flag, and that is not known yet.
    let state = if row.state == State::Ending {
        vec!["RUNNING", "COMPLETING"]
    } else {
        vec![row.state_name()]
    };
    json!({
        "job_state": state,
        "state_reason": row.reason(),
        "hold": row.state == State::Held,
        "priority": number(Some(row.priority())),
        "nice": row.get(Nice).and_then(|nice| nice.parse::<i64>().ok()).unwrap_or(0),
        "dependency": if dependency == "(null)" { "" } else { &dependency },
        "requeue": row.get(Requeue) != Some("0"),
        "restart_cnt": row.job.restarts,
        "exit_code": exit_code(row.exit()),
        "derived_exit_code": exit_code((0, 0)),
        "submit_time": time(Some(row.job.submitted_at)),
        "eligible_time": time(row.eligible_at()),
        "accrue_time": time(row.eligible_at()),
        "start_time": time(row.start_time()),
        "end_time": time(row.end_time()),
        "time_limit": row.minutes(),
        "batch_flag": true,
        "reboot": false,
        "power": { "flags": [] },
        "profile": ["NOT_SET"],
    })
}

fn request(row: &JobRow<'_>) -> Value {
    let [per_cpu, per_node] = row.memory();
    let or = |attribute, default| number(row.count(attribute).or(Some(default)));
    let shared = match row.get(Oversubscribe) {
        Some("NO") => vec!["none"],
        Some("YES") => vec!["oversubscribe"],
        Some("USER") => vec!["user"],
        _ => Vec::new(),
    };
    json!({
        "partition": row.partition(),
        "cpus": number(Some(row.cpus())),
        "node_count": number(Some(row.node_count())),
        "max_nodes": number(Some(if row.state.is_waiting() { row.node_count() } else { 0 })),
        "tasks": or(Tasks, 1),
        "tasks_per_node": or(TasksPerNode, 0),
        "cpus_per_task": or(CpusPerTask, 1),
        "minimum_cpus_per_node": or(MinCpus, 1),
        "minimum_tmp_disk_per_node": number(row.get(TmpDisk).and_then(units::megabytes).or(Some(0))),
        "memory_per_cpu": per_cpu,
        "memory_per_node": per_node,
        "sockets_per_node": number(row.count(Sockets)),
        "cores_per_socket": number(row.count(Cores)),
        "threads_per_core": number(row.count(Threads)),
        "core_spec": row.count(CoreSpec).unwrap_or(0),
        "thread_spec": 32766,
        "contiguous": row.get(Contiguous) == Some("1"),
        "shared": shared,
        "features": row.or(Features, ""),
        "licenses": row.or(Licenses, ""),
        "resv_name": row.or(Reservation, ""),
        "required_nodes": row.or(RequiredNodes, ""),
        "excluded_nodes": row.or(ExcludedNodes, ""),
        "tres_per_job": row.or(TresPerJob, ""),
        "tres_per_node": row.or(TresPerNode, ""),
        "tres_per_task": row.or(TresPerTask, ""),
    })
}

fn allocation(row: &JobRow<'_>) -> Value {
    let has_run = row.started_at().is_some();
    let tres = SizeUnit::Auto.tres(&row.tres()).join(",");
    let billing = onequeue_model::usage::Tres::parse(&tres).get("billing").filter(|_| has_run);
    let resources = json!({
        "cpus": row.cpus(),
        "select_type": [],
        "threads_per_core": unset(),
        "nodes": { "count": row.node_count(), "list": row.nodes(), "whole": false, "select_type": [], "allocation": [] },
    });
    json!({
        "nodes": row.nodes(),
        "batch_host": row.batch_host().unwrap_or_default(),
        "scheduled_nodes": row.row.and_then(|row| row.expected_nodes.as_deref()).unwrap_or_default(),
        "job_resources": has_run.then_some(resources),
        "billable_tres": json!({ "set": billing.is_some(), "infinite": false, "number": billing.unwrap_or(0) as f64 }),
        "tres_alloc_str": if has_run { &tres } else { "" },
        "tres_req_str": tres,
    })
}

pub(crate) fn record(row: &JobRow<'_>) -> Value {
    let defaults = [
        (EMPTY_TEXTS, json!("")),
        (EMPTY_LISTS, json!([])),
        (ZEROS, json!(0)),
        (SET_ZEROS, number(Some(0))),
        (UNSET, unset()),
        (INFINITE, limit(None::<u64>)),
    ];
    object([identity(row), progress(row), request(row), allocation(row)], &defaults)
}
